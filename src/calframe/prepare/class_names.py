"""Matching classes to numbers, where the names and the types alone cannot say which number is which class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from calframe.core.columns import col, sql_name
from calframe.core.steps import Derive, Step
from calframe.io.dataset import Dataset
from calframe.io.named_arrays import describe_disagreement
from calframe.io.runner import peek
from calframe.layouts.agreement import Agreement
from calframe.layouts.layout import Named
from calframe.layouts.patterns import match_columns
from calframe.layouts.vector_steps import VectorStep
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, quote, quote_list
from calframe.messages.suggestions import Fix
from calframe.prepare.join import list_numbered_columns, list_tables
from calframe.recognition.names import filter_conventional
from calframe.values.class_names import (
    as_position,
    categories_of,
    has_rival_numbers,
    has_word_names,
    is_far_more,
    list_positions,
    list_spelled_numbers,
)
from calframe.values.sql.syntax import spell_recoding

_SAMPLE_ROWS = 20_000
_MOST_RECODED = 30
"""A suggestion spells out at most this many classes."""


def with_flags_as_numbers(dataset: Dataset, named: Named) -> Dataset:
    """Read a column as the 0 and 1 that its file stores, if it is an outcome and its classes are words.

    So a `correct` column of the classes wrong and right is still an outcome.
    """
    schema = dataset.columns
    flags = [name for name in list_numbered_columns(dataset) if has_word_names(schema[name])]
    if not flags:
        return dataset
    outcomes = [str(named.get("correct")), str(named.get("target")), *filter_conventional("correct", flags)]
    labels = match_columns(named["label"], schema) if "label" in named else []
    if "multilabel" in named or len(labels) > 1:
        outcomes += labels or [name for name in flags if len(categories_of(schema[name])) == 2]
    for name in (name for name in flags if name in outcomes and [name] != labels):
        dataset = dataset.with_step(Derive(as_position(col(name)), name))
    return dataset


def list_vector_classes(dataset: Dataset, column: str) -> list[tuple[str, ...]]:
    """The different lists of class names that the files, joined or not, store for a column of arrays."""
    return next(filter(None, (table.vector_classes.get(column) for table in list_tables(dataset))), [])


def take_archives_classes(named: Named, dataset: Dataset) -> Named:
    """Fill in `classes` from the names that are stored with the vectors, unless the labels are positions."""
    schema, vectors = dataset.columns, named.get("probs") or named.get("logits")
    column = next((name for name in vectors or schema if list_vector_classes(dataset, name)), None)
    if column is None or {"classes", "multilabel"} & set(named):
        return named
    scalars = [name for name, dtype in schema.items() if not dtype.is_nested()]
    if not vectors and (
        {"score", "target", "predicted", "positive"} & set(named) or filter_conventional("score", scalars)
    ):
        return named
    classes, *others = list_vector_classes(dataset, column)
    discrete = [name for name in scalars if not schema[name].is_float()]
    labels = named.get("label") or filter_conventional("label", scalars) or discrete
    for label in (name for name in labels if name in scalars):
        values = _list_distinct_labels(label, dataset)
        are_classes, are_positions = values <= set(classes), values <= set(list_positions(classes))
        if values.isdisjoint(classes) and not are_positions:
            continue
        if others:
            raise CalframeError(f"{describe_disagreement(column, [classes, *others])} Measure each on its own.")
        if list(classes) == list_positions(classes) or (are_positions and not are_classes):
            return named
        if are_positions:
            what = (
                f"The labels in {quote(label)} could be the classes {quote_list(classes)}, or their positions from 0."
            )
            as_classes = Fix("If they are the classes", {"classes": list(classes)})
            as_positions = Fix("If they are positions", {"classes": list(range(len(classes)))})
            raise Doubt(what, [as_classes, as_positions], "classes").error()
        return {**named, "classes": list(classes)}
    return named


def with_classes_matched(steps: Sequence[Step], dataset: Dataset) -> Iterator[Step]:
    """A layout's steps. Any that compares an Enum of classes with numbers is told what those stand for."""
    for position, step in enumerate(steps):
        if any(categories_of(dataset.schema.get(name)) for name in step.inputs):
            rows = dataset
            for earlier in steps[:position]:
                rows = rows.with_step(earlier)
            if isinstance(step, VectorStep) and len(step.vectors.labels) == 1:
                step = _with_categories_as_classes(_match_vectors(step, rows), rows.schema)
            elif isinstance(step, Agreement) and step.predicted is not None:
                step = _match_prediction(step, rows)
        yield step


def _match_vectors(step: VectorStep, dataset: Dataset) -> VectorStep:
    vectors, schema = step.vectors, dataset.schema
    (label,), names = vectors.labels, categories_of(schema[vectors.labels[0]])
    are_words, are_listed = has_word_names(schema[label]), vectors.positional
    if vectors.has_named_classes or (are_listed and are_words) or not _has_rival_order(schema[label]):
        return step
    dataset, values = dataset.prepare_columns(vectors.inputs), vectors.values(schema)
    width = peek(dataset, lambda rows: rows.head(_SAMPLE_ROWS).select(values.list.len().max())).item() or 0
    numbers = set(vectors.classes or range(width))
    fits_names, fits_positions = set(list_spelled_numbers(names)) <= numbers, set(range(len(names))) <= numbers
    by_position: bool | None = not fits_names
    if are_words or (fits_names and fits_positions):
        by_position = _is_position_by_scores(label, vectors.class_at(values.list.arg_max()), dataset)
        if are_listed:
            # Listed classes are names, unless the scores plainly show positions.
            by_position = None if by_position else False
    if by_position is not None:
        return replace(step, vectors=replace(vectors, by_position=by_position))
    in_own_order, rival = (
        Fix(f"If they are {quote_list(order, 6)} in that order", {"classes": order}) for order in (names, sorted(names))
    )
    if not are_words:
        rival = Fix("If they are the classes' names", adds={"derive": {label: f"CAST({sql_name(label)} AS VARCHAR)"}})
    if vectors.columns[1:] and set(names) == set(map(str, numbers)):
        # `classes` would match these columns by their endings, so it is the label that must be renumbered.
        renumbered = spell_recoding(sql_name(label), {name: at for at, name in enumerate(names)})
        in_own_order = Fix(in_own_order.meaning, adds={"derive": {label: renumbered}})
    raise _unclear_order_error(
        label,
        names,
        f"the positions of {vectors.name}",
        "classes",
        (rival, in_own_order) if are_words else (in_own_order, rival),
    )


def _with_categories_as_classes(step: VectorStep, schema: pl.Schema) -> VectorStep:
    """Name the positions of plain vectors after the label's categories, so that `class` and `predicted` are names."""
    vectors, label_type = step.vectors, schema[step.vectors.labels[0]]
    if vectors.classes or vectors.ragged or not has_word_names(label_type):
        return step
    named = replace(vectors, classes=tuple(categories_of(label_type)), by_position=False, gives_enum=True)
    return replace(step, vectors=named)


def _match_prediction(step: Agreement, dataset: Dataset) -> Agreement:
    schema = dataset.schema
    label, other = sorted(step.inputs, key=lambda name: schema[name] != pl.Enum)
    names, are_words = categories_of(schema[label]), has_word_names(schema[label])
    may_hold_positions = schema[other].is_numeric() or (schema[other] == pl.String and not are_words)
    if not (may_hold_positions and _has_rival_order(schema[label])):
        return step
    dataset = dataset.prepare_columns(step.inputs)
    if not are_words:
        values = _list_distinct_labels(other, dataset) - {"-1", "-100"}
        fits_names = values <= {f"{number:g}" for number in list_spelled_numbers(names) if number is not None}
        fits_positions = values <= set(list_positions(names))
        if not (fits_names and fits_positions and schema[other].is_numeric()):
            return replace(step, by_position=fits_positions and not fits_names)
    if (by_position := _is_position_by_scores(label, col(other), dataset)) is not None:
        return replace(step, by_position=by_position)

    def recode(order: list[str]) -> Fix:
        formula = spell_recoding(sql_name(other), dict(enumerate(order)))
        return Fix(f"If the numbers from 0 stand for {quote_list(order, 6)}", adds={"derive": {other: formula}})

    as_text = f"CAST(CAST({sql_name(other)} AS BIGINT) AS VARCHAR)"
    rival = recode(sorted(names)) if are_words else Fix("If they are names", adds={"derive": {other: as_text}})
    likeliest_first = (rival, recode(names)) if are_words else (recode(names), rival)
    fixes = likeliest_first if len(names) <= _MOST_RECODED else ()
    raise _unclear_order_error(label, names, f"the numbers in {quote(other)}", "derive", fixes)


def _has_rival_order(dtype: pl.DataType) -> bool:
    """Whether it is an Enum whose classes a model may have numbered in another way than by their positions."""
    return has_rival_numbers(dtype) or (has_word_names(dtype) and categories_of(dtype) != sorted(categories_of(dtype)))


def _is_position_by_scores(label: str, chosen: pl.Expr, dataset: Dataset) -> bool | None:
    """Whether the numbers that the model has `chosen` are positions in the label's Enum. None if that is in doubt.

    Words such as low and high go by position, unless the model is far better in their sorted order, as scikit-learn
    numbers them. That is a doubt. For names that are numbers, one of the two readings must be far better.
    """
    names, position = categories_of(dataset.schema[label]), as_position(col(label))
    are_words = has_word_names(dataset.schema[label])
    ranks = {name: rank for rank, name in enumerate(sorted(names))}
    numbers = [ranks[name] for name in names] if are_words else list_spelled_numbers(names)
    rival = position.replace_strict(range(len(names)), numbers, return_dtype=pl.Float64)
    # Only the rows that one reading alone gets right count, since a large class often has one position in both.
    first, second = chosen == position, chosen == rival
    alone = {"first": (first & ~second).sum(), "second": (second & ~first).sum()}
    by_position, by_rival = peek(dataset, lambda rows: rows.head(_SAMPLE_ROWS).select(**alone)).row(0)
    if is_far_more(by_rival, by_position):
        return None if are_words else False
    return True if are_words or is_far_more(by_position, by_rival) else None


def _unclear_order_error(label: str, names: list[str], what: str, option: str, fixes: Sequence[Fix]) -> CalframeError:
    cause = f"{quote(label)} lists its classes as {quote_list(names, 6)}, but {what} may not follow that order."
    return Doubt(cause, fixes, option).error()


def _list_distinct_labels(column: str, dataset: Dataset) -> set[str]:
    """A column's values as text, with 2.0 as 2."""
    rows = dataset.prepare_columns([column])
    values = peek(rows, lambda frame: frame.select(col(column).unique().cast(pl.String).str.strip_suffix(".0")))
    return set(values.to_series().drop_nulls()) - {"NaN"}
