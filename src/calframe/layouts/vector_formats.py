"""The ways in which tools store a vector in a table, each read as a list of floats."""

import re
from collections.abc import Sequence

import polars as pl

from calframe.core.columns import col
from calframe.messages.errors import CalframeError, quote
from calframe.values.keys import is_text
from calframe.values.order import as_natural_key
from calframe.values.text import as_float
from calframe.values.truth import as_outcome

FLOATS = pl.List(pl.Float64)

_LABEL = pl.element().struct.field("label").cast(pl.String)
_NUMBERED = r"^(LABEL_)?-?\d+(\.0)?$"
"""Labels that are positions, as a model with no names for its classes writes them."""


def is_vector(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Struct):
        # Spark's vector. In JSON, a dense one has no size and no indices.
        return set(dtype.to_schema()) in ({"type", "values"}, {"type", "size", "indices", "values"})
    if not isinstance(dtype, pl.List | pl.Array):
        return False
    return dtype.inner.is_numeric() or dtype.inner in (pl.Null, pl.Boolean) or holds_records(dtype)


def as_lists(columns: Sequence[str], schema: pl.Schema, classes: Sequence[object] = ()) -> pl.Expr:
    """A vector column in any of its spellings, or a column per class, as lists of floats. `classes` orders records."""
    first, dtype = col(columns[0]), schema[columns[0]]
    if len(columns) > 1 and not any(schema[column].is_nested() for column in columns):
        return pl.concat_list(as_float(col(column), schema[column]) for column in columns)
    if len(columns) == 1 and is_text(dtype):
        return split_printed_vector(first).cast(FLOATS, strict=False)
    if isinstance(dtype, pl.Struct) and is_vector(dtype):
        if "indices" not in dtype.to_schema():
            return first.struct.field("values").cast(FLOATS, strict=False)
        # Spark's vector, which is sparse where its type is 0.
        kind, size, indices, values = (first.struct.field(name) for name in ("type", "size", "indices", "values"))
        # For each position, a 0/1 mask of the indices that equal it picks out its value.
        here = (indices.cast(pl.List(pl.Int64)) - pl.element()).list.eval((pl.element() == 0).cast(pl.Float64))
        dense = pl.int_ranges(pl.when(kind == 0).then(size).otherwise(0)).list.eval((here * values).list.sum())
        return pl.when(kind == 0).then(dense).otherwise(values.cast(FLOATS))
    if len(columns) == 1 and isinstance(dtype, pl.List | pl.Array):
        if holds_records(dtype):
            return _scores_of_records(columns[0], dtype, classes)
        if is_vector(dtype):
            return first.cast(pl.List(dtype.inner) if dtype.inner in (pl.Float32, pl.Float64) else FLOATS)
        if columns[0].endswith("resps") and isinstance(dtype.inner, pl.List):
            # lm-evaluation-harness pairs each log-likelihood with whether it was the greedy choice.
            return first.list.eval(pl.element().list.first().cast(pl.Float64, strict=False))
    raise CalframeError(
        f"Column {quote(columns[0])} holds {dtype}, but needs a value for every class: one list of numbers per row, "
        "or one column per class."
    )


def as_label_lists(columns: Sequence[str], schema: pl.Schema) -> pl.Expr:
    """Like `as_lists`, for labels that are 0 or 1. Text may spell those as truth words."""
    if not any(is_text(schema[column]) for column in columns):
        return as_lists(columns, schema)
    if len(columns) == 1:
        return split_printed_vector(col(columns[0])).list.eval(as_outcome(pl.element()))
    return pl.concat_list(as_outcome(col(column).cast(pl.String)) for column in columns)


def split_printed_vector(text: pl.Expr) -> pl.Expr:
    """The items of a vector as pandas and NumPy print it into a CSV cell."""
    return text.cast(pl.String).str.extract_all(r"[^\s,;\[\]()]+")


def holds_records(dtype: pl.DataType | None) -> bool:
    """Whether it is a list of `{label, score}` records. Their order differs from row to row."""
    return _score_field(dtype) is not None


def _score_field(dtype: pl.DataType | None) -> str | None:
    item = dtype.inner if isinstance(dtype, pl.List | pl.Array) else None
    fields = item.to_schema() if isinstance(item, pl.Struct) else {}
    return next((name for name in ("prob", "score") if set(fields) == {"label", name}), None)


def _scores_of_records(column: str, dtype: pl.DataType, classes: Sequence[object]) -> pl.Expr:
    """The scores in the order of `classes`. Unless all the labels are among those, they go by number, then by name."""
    position = _LABEL.replace_strict(list(map(str, classes)), range(len(classes)), default=None, return_dtype=pl.Int64)
    position = pl.when(position.is_not_null().all()).then(position)
    numbered = pl.when(_LABEL.str.contains(_NUMBERED)).then(as_natural_key(_LABEL))
    score = pl.element().struct.field(str(_score_field(dtype))).cast(pl.Float64, strict=False)
    return col(column).list.eval(score.sort_by(position, _LABEL.cast(pl.Float64, strict=False), numbered, _LABEL))


def list_unordered_records(vectors: pl.Series, classes: Sequence[object]) -> list[str]:
    """The labels of some records, sorted. Empty if they are numbered, or `classes` gives their order."""
    labels = sorted(vectors.list.eval(_LABEL).explode().drop_nulls().unique())
    is_ordered = set(labels) <= set(map(str, classes)) or all(re.match(_NUMBERED, label) for label in labels)
    return [] if is_ordered else labels
