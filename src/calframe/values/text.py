"""What a column of text holds: truth words, numbers, dates, or just text."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import polars as pl

from calframe.values.dates import Dates, choose_format, date_formats, misfits
from calframe.values.keys import is_text
from calframe.values.numbers import COMMA_THOUSANDS, LONG_ID, as_number, is_missing
from calframe.values.order import VERSION, are_versions
from calframe.values.truth import as_boolean

Query: TypeAlias = Callable[[pl.LazyFrame], pl.LazyFrame]
Look: TypeAlias = Callable[[Query], pl.DataFrame]
"""Runs a query on all the rows of a table."""

TEXT = pl.col("text")
_FIRST_ROWS = 50_000
_SAMPLE = 2_000


def as_float(value: pl.Expr, dtype: pl.DataType, from_text: Callable[[pl.Expr], pl.Expr] = as_number) -> pl.Expr:
    """A number as a Float64, whether or not it is stored as text. Anything else gives null."""
    return from_text(value.cast(pl.String)) if is_text(dtype) else value.cast(pl.Float64, strict=False)


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Each fact is read when it is first asked for: from the first values, and from all if one more could undo it."""

    value: pl.Expr
    look: Look

    @classmethod
    def of(cls, values: pl.Series) -> Self:
        return cls(TEXT, lambda query: query(values.to_frame("text").lazy()).collect())

    @property
    def text(self) -> pl.Expr:
        return self.value.cast(pl.String)

    @cached_property
    def sample(self) -> pl.Series:
        """The first distinct values that are not missing."""
        first = self._query(lambda texts: texts.filter(~is_missing(TEXT)).head(_FIRST_ROWS))
        return first.to_series().unique(maintain_order=True).head(_SAMPLE)

    def has(self, condition: pl.Expr) -> bool:
        """Whether any value meets a condition on `TEXT`."""
        if self._in_sample(condition):
            return True
        return not self._query(lambda texts: self._thinned(texts).filter(condition).head(1)).is_empty()

    @cached_property
    def holds_truth(self) -> bool:
        """Whether every value is a truth word, 0, 1 or missing. T, F and N together are three classes."""
        letters = set(self.sample.str.to_lowercase())
        if letters & {"t", "f"} and letters & {"y", "n"}:
            return False
        return not self.has(as_boolean(TEXT).is_null() & ~is_missing(TEXT))

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether at least half of the sample are numbers, and none is an id that a float would change."""
        numbers = self._in_sample(as_number(TEXT, decimal_comma=True).is_not_null())
        return numbers >= len(self.sample) / 2 and not self._in_sample(TEXT.str.contains(LONG_ID))

    @cached_property
    def holds_versions(self) -> bool:
        """Whether the sample is like v2, 1.2.3, or 3.9 beside 3.10."""
        if self._in_sample(~TEXT.str.contains(f"^{VERSION}$")):
            return False
        return bool(self._in_sample(as_number(TEXT).is_null() | are_versions(TEXT)))

    @cached_property
    def present(self) -> pl.Expr:
        """The text, with null for words such as NA where they stand among numbers, truth words or dates."""
        is_typed = self.holds_numbers or self.holds_truth or date_formats(self.sample)
        return pl.when(~is_missing(self.text)).then(self.text) if is_typed and len(self.sample) else self.text

    @cached_property
    def has_decimal_commas(self) -> bool:
        comma = TEXT.str.contains(r"^[^.]*,[^.]*$") & ~TEXT.str.contains(COMMA_THOUSANDS)
        return bool(self._in_sample(comma & as_number(TEXT).is_not_null()))

    @cached_property
    def dates(self) -> Dates | None:
        """None unless most of the values that have a digit are dates."""
        numbered = TEXT.str.contains(r"\d")
        sample = self.sample.to_frame().filter(numbered).to_series()
        formats = date_formats(sample)
        while formats:
            trial = [each.alias(str(at)) for at, each in enumerate(misfits(TEXT, formats))]
            found = self._query(lambda texts, trial=trial: self._thinned(texts).filter(numbered).select(trial)).row(0)  # type: ignore[misc]
            # A value that fits no format may show a spelling that the sample lacked.
            sample = pl.concat([sample, pl.Series("text", found, pl.String)])
            tried, formats = formats, date_formats(sample)
            if formats in (tried, []):
                return choose_format(tried, found)
        return None

    def _in_sample(self, condition: pl.Expr) -> int:
        return self.sample.to_frame().filter(condition).height

    def _thinned(self, texts: pl.LazyFrame) -> pl.LazyFrame:
        """Each value once, unless there may be too many to hold."""
        return texts.unique() if len(self.sample) < _SAMPLE else texts

    def _query(self, query: Query) -> pl.DataFrame:
        return self.look(lambda rows: query(rows.select(text=self.text).drop_nulls()))
