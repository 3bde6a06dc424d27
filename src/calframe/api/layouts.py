"""`cf.top_label`, `cf.one_vs_rest` and `cf.stack_models`."""

from collections.abc import Iterator, Sequence

import polars as pl

from calframe.adapters.classes import OneVsRest, TopLabel, VectorStep
from calframe.adapters.patterns import matching_columns
from calframe.adapters.stacking import StackModels
from calframe.adapters.vectors import Vectors
from calframe.api.inputs import Data, Table, as_dump, deferred_rows, reading_carefully, remembered, table_call
from calframe.api.study import Invalid
from calframe.core.columns import col
from calframe.errors import check_choice
from calframe.execution.diagnosis import check_steps
from calframe.execution.runner import Runner
from calframe.io.dump import Dump


@table_call
def top_label(
    data: Data,
    *,
    probs: str | Sequence[str] | None = None,
    logits: str | Sequence[str] | None = None,
    label: str = "label",
    classes: Sequence[str] | Sequence[int] | None = None,
    invalid: Invalid = "raise",
) -> Table:
    """Score each row by its most likely class.

    Parameters
    ----------
    data
        As in `summary`.
    probs, logits
        One of the two: a List or Array column; or a column a class, as a list of names or a pattern
        such as ``"p_*"``, where each name's ending is its class. A single number a row is the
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
    return _through_vectors(TopLabel, data, probs, logits, label, classes, invalid)


@table_call
def one_vs_rest(
    data: Data,
    *,
    probs: str | Sequence[str] | None = None,
    logits: str | Sequence[str] | None = None,
    label: str = "label",
    classes: Sequence[str] | Sequence[int] | None = None,
    invalid: Invalid = "raise",
) -> Table:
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
    return _through_vectors(OneVsRest, data, probs, logits, label, classes, invalid)


@table_call
def stack_models(data: Data, *, scores: str | Sequence[str]) -> Table:
    """Turn one score column a model into one row a model.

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
    dump = as_dump(data).pinned()
    return _rows(data, dump.then(StackModels(tuple(matching_columns(scores, dump.schema)))))


def with_vectors(dump: Dump, step: VectorStep) -> Dump:
    """A label that names a class is read as it was typed, so that `yes` is not taken for true."""
    vectors = step.vectors
    return dump.then(step, keys=[vectors.label] if vectors.named and vectors.label else [])


def _through_vectors(
    kind: type[VectorStep],
    data: Data,
    probs: str | Sequence[str] | None,
    logits: str | Sequence[str] | None,
    label: str,
    classes: Sequence[str] | Sequence[int] | None,
    invalid: Invalid,
) -> Table:
    check_choice("invalid", invalid, ("raise", "drop"))
    dump = as_dump(data).pinned()
    vectors = Vectors.of(dump.schema, probs, logits, label, classes)
    return _rows(data, with_vectors(dump, kind(vectors, strict=invalid == "raise")))


def _rows(data: Data, dump: Dump) -> Table:
    def checked(primed: Dump, rows: pl.DataFrame) -> pl.DataFrame:
        if any(step.strict for step in dump.steps) and rows["score"].has_nulls():
            check_steps(primed, Runner(), strict_only=True)
        return rows

    def batches(columns: list[str]) -> Iterator[pl.DataFrame]:
        primed = dump.primed()
        wanted = primed.scan().select(map(col, dict.fromkeys([*columns, "score"])))
        return (checked(primed, batch) for batch in wanted.collect_batches())

    schema = dump.schema
    if not isinstance(data, pl.LazyFrame):
        return reading_carefully(dump, lambda primed: checked(primed, primed.scan().collect()))
    has_vectors = any(isinstance(step, VectorStep) for step in dump.steps)
    return remembered(deferred_rows(schema, batches) if has_vectors else dump.scan(), dump)
