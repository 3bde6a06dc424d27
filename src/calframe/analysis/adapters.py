"""Calls that give rows rather than figures: the layouts as adapters, and a check of scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from calframe.calls.public import data_call
from calframe.core.columns import Column, as_role, col
from calframe.core.rows import PlainRows
from calframe.io.dataset import Dataset
from calframe.io.runner import Runner, peek
from calframe.layouts.patterns import match_columns
from calframe.layouts.stacking import StackModels
from calframe.layouts.vector_steps import IS_VALID_VECTOR, OneVsRest, TopLabel, VectorStep
from calframe.layouts.vectors import Vectors
from calframe.messages.errors import CalframeError, check_choice, hide_own_frames, quote
from calframe.messages.suggestions import current_call, use_call
from calframe.prepare.advice import list_row_rules
from calframe.prepare.bad_rows import check_rules, check_steps
from calframe.prepare.class_names import take_archives_classes, with_classes_matched
from calframe.prepare.inputs import (
    NO_DATA,
    Data,
    Eager,
    Frame,
    Table,
    as_dataset,
    as_kind_of,
    open_all_columns,
    remember_origin,
)
from calframe.prepare.spec import Invalid, LayoutOptions, Spec
from calframe.prepare.tallies import holds_tallies


@data_call
def top_label(
    data: Frame | Eager = NO_DATA,
    *,
    probs: str | Sequence[str] | None = None,
    logits: str | Sequence[str] | None = None,
    label: str = "label",
    classes: Sequence[str] | Sequence[int] | None = None,
    invalid: Invalid = "raise",
) -> Frame:
    """Score each row by its most likely class.

    Parameters
    ----------
    data
        As in `summary`.
    probs, logits
        One of the two: a List or Array column; or a column per class, as a list of names or a pattern
        such as ``"p_*"``, where each name's ending is its class. A single number per row is the probability of the
        second of two classes. Log-probabilities work as logits. The softmax runs in Float64.
    label
        The true class: its position, or its name.
    classes
        The names of the vector's positions.
    invalid
        ``"drop"`` gives a bad vector or label a null score, for a later ``invalid="drop"`` to count.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The data with ``score``, ``correct`` and ``predicted``, which replace columns of those names.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"p": [[0.25, 0.65, 0.1], [0.05, 0.2, 0.75]], "label": [1, 0]})
    >>> cf.top_label(rows, probs="p", label="label").select("score", "correct", "predicted").rows()
    [(0.65, True, 1), (0.75, False, 2)]
    """
    return _apply_vector_step(TopLabel, data, invalid, probs=probs, logits=logits, label=label, classes=classes)


@data_call
def one_vs_rest(
    data: Frame | Eager = NO_DATA,
    *,
    probs: str | Sequence[str] | None = None,
    logits: str | Sequence[str] | None = None,
    label: str = "label",
    classes: Sequence[str] | Sequence[int] | None = None,
    invalid: Invalid = "raise",
) -> Frame:
    """Make a row for each class, scored by that class's probability.

    Group the result by ``class``; the mean of those ECEs is the classwise ECE.

    Parameters
    ----------
    data, probs, logits, label, classes, invalid
        As in `top_label`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The data with ``class``, ``score`` and ``correct`` in place of the vectors.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"p_cat": [0.25], "p_dog": [0.75], "label": ["dog"]})
    >>> cf.one_vs_rest(rows, probs="p_*").select("class", "score", "correct").rows()
    [('cat', 0.25, False), ('dog', 0.75, True)]
    """
    return _apply_vector_step(OneVsRest, data, invalid, probs=probs, logits=logits, label=label, classes=classes)


@data_call
def stack_models(data: Frame | Eager = NO_DATA, *, scores: str | Sequence[str]) -> Frame:
    """Turn one score column per model into one row per model.

    Parameters
    ----------
    data
        As in `summary`.
    scores
        Column names, or a pattern such as ``"score_*"``.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The data with ``model`` (the column's name) and ``score`` in place of those columns.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> cf.stack_models(pl.DataFrame({"old": [0.5], "new": [0.9], "correct": [1]}), scores=["old", "new"]).rows()
    [(1, 'old', 0.5), (1, 'new', 0.9)]
    """
    dataset = open_all_columns(data)
    step = StackModels(tuple(match_columns(scores, dataset.columns)))
    if step.into in dataset.schema and step.into not in step.columns:
        raise CalframeError(
            f"The data has a column {quote(step.into)} already, which stacking would replace. Rename it."
        )
    return _return_rows(data, dataset.with_step(step))


@data_call
def check_scores(data: Data = NO_DATA, *, score: Column = "score") -> None:
    """Refuse scores that are null, NaN or outside [0, 1]. It reads the rows at once, even lazy ones.

    Parameters
    ----------
    data, score
        As in `summary`.

    Raises
    ------
    CalframeError
        With the first bad value, how many there are, and the likely fix.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> try:
    ...     cf.check_scores(pl.DataFrame({"score": [95.0, 80.0, 0.5]}))
    ... except cf.CalframeError as error:
    ...     print(error)
    Column 'score' must hold scores in [0, 1], but 2 of 3 rows do not. The first bad value is 95.0. If these
    are percentages, divide them by 100.
    """
    dataset, rows = as_dataset(data), PlainRows(as_role(score))
    if holds_tallies(dataset):
        raise CalframeError("Checking scores needs the rows, and a tally holds only sums per bin.")
    dataset = replace(
        dataset.verify_types().prepare_columns(rows.score.inputs), needs_whole_table=not rows.score.is_column
    )
    check_steps(dataset, Runner(), strict_only=True)
    check_rules(dataset, list_row_rules(rows, dataset.schema), Runner(), may_drop=False)


def _apply_vector_step(step_type: type[VectorStep], data: Frame | Eager, invalid: Invalid, **options: Any) -> Frame:
    check_choice("invalid", invalid, ("raise", "drop"))
    dataset, named = open_all_columns(data), Spec.of(options, LayoutOptions).named
    if ("probs" in named) == ("logits" in named):
        raise CalframeError("Give the class vectors as either probs or logits.")
    vectors = Vectors.of(take_archives_classes(named, dataset), dataset.columns)
    (step,) = with_classes_matched([step_type(vectors, strict=invalid == "raise")], dataset)
    # A label that names a class is read as it was typed, so that `yes` is not taken for true.
    return _return_rows(data, dataset.with_step(step, vectors.labels if vectors.has_named_classes else ()))


def _return_rows(data: Frame | Eager, dataset: Dataset) -> Frame:
    """The dataset's rows, lazy if `data` was. A bad vector raises when they are computed."""
    call = current_call()

    @hide_own_frames
    def refuse_bad_vectors(is_valid: pl.Series) -> pl.Series:
        if not is_valid.all():
            with use_call(call):
                check_steps(dataset, Runner(), strict_only=True)
        return is_valid

    def select_users_columns(rows: pl.LazyFrame) -> pl.LazyFrame:
        if any(step.strict for step in dataset.steps):
            # A filter that keeps every row, so that it runs whichever columns are asked for.
            rows = rows.filter(
                IS_VALID_VECTOR.expr.map_batches(refuse_bad_vectors, pl.Boolean, is_elementwise=True).is_not_null()
            )
        return rows.select(map(col, dataset.columns))

    rows: Table
    if isinstance(data, pl.LazyFrame):
        rows = remember_origin(select_users_columns(dataset.scan()), dataset)
    else:
        for step in dataset.steps:
            step.prepare()
        rows = peek(dataset, select_users_columns)
    return as_kind_of(data, rows)
