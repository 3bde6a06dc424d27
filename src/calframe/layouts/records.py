"""Class vectors as a list of `{label, score}` records, which BigQuery ML and Hugging Face's pipelines write.

The records' order differs from row to row, so they are sorted before they are used as a vector.
"""

import re
from collections.abc import Sequence

import polars as pl

from calframe.core.columns import col
from calframe.layouts.layout import Evidence
from calframe.messages.errors import quote, quote_list, spell_option, warn
from calframe.values.order import as_natural_key

_LABEL = pl.element().struct.field("label").cast(pl.String)
_NUMBERED = r"^(LABEL_)?-?\d+(\.0)?$"
"""Labels that are positions, as a model with no names for its classes writes them."""


def holds_records(dtype: pl.DataType | None) -> bool:
    return _score_field(dtype) is not None


def _score_field(dtype: pl.DataType | None) -> str | None:
    item = dtype.inner if isinstance(dtype, pl.List | pl.Array) else None
    fields = item.to_schema() if isinstance(item, pl.Struct) else {}
    return next((name for name in ("prob", "score") if set(fields) == {"label", name}), None)


def scores_of_records(column: str, dtype: pl.DataType, classes: Sequence[object]) -> pl.Expr:
    """The scores in the order of `classes`. Unless all the labels are among those, they go by number, then by name."""
    position = _LABEL.replace_strict(list(map(str, classes)), range(len(classes)), default=None, return_dtype=pl.Int64)
    position = pl.when(position.is_not_null().all()).then(position)
    numbered = pl.when(_LABEL.str.contains(_NUMBERED)).then(as_natural_key(_LABEL))
    score = pl.element().struct.field(str(_score_field(dtype))).cast(pl.Float64, strict=False)
    return col(column).list.eval(score.sort_by(position, _LABEL.cast(pl.Float64, strict=False), numbered, _LABEL))


def warn_of_guessed_order(column: str, classes: Sequence[object], evidence: Evidence) -> None:
    """Records that are neither numbered nor named by `classes` go by the alphabet, which may be wrong."""
    first = evidence.peek_at_source(lambda rows: rows.select(col(column)).drop_nulls().head(1))
    labels = sorted(first.select(pl.first().list.eval(_LABEL).explode().drop_nulls()).to_series())
    if set(labels) != set(map(str, classes)) and not all(re.match(_NUMBERED, label) for label in labels):
        warn(
            f"The records of {quote(column)} are taken in the order {quote_list(labels, 6)}. If the true classes are "
            f"numbered otherwise, list these names in that order in {spell_option('classes')}."
        )
