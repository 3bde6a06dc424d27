"""What a column of text holds: truth words, numbers, dates, or just text."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import polars as pl

from calframe.values.dates import DateFormat, DateReading, choose_format, find_date_formats, find_misfits
from calframe.values.keys import is_text
from calframe.values.numbers import COMMA_THOUSANDS, LONG_ID, as_number, is_missing
from calframe.values.order import VERSION, are_versions
from calframe.values.truth import as_boolean

Query: TypeAlias = Callable[[pl.LazyFrame], pl.LazyFrame]
RunQuery: TypeAlias = Callable[[Query], pl.DataFrame]
"""Runs a query on all the rows of a table."""

TEXT = pl.col("text")
_HAS_DIGIT = TEXT.str.contains(r"\d")
_FIRST_ROWS = 50_000
_SAMPLE = 2_000


def as_float(value: pl.Expr, dtype: pl.DataType, from_text: Callable[[pl.Expr], pl.Expr] = as_number) -> pl.Expr:
    """A number as a Float64, whether or not it is stored as text. Anything else gives null."""
    return from_text(value.cast(pl.String)) if is_text(dtype) else value.cast(pl.Float64, strict=False)


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A column of text, and facts about its values.

    Each fact is read when it is first needed. It comes from the first values, or from all of them where one more could
    overturn it.
    """

    value: pl.Expr
    run_query: RunQuery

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

    def has_any(self, condition: pl.Expr) -> bool:
        """Whether any value meets a condition on `TEXT`."""
        if self._count_in_sample(condition):
            return True
        return not self._query(lambda texts: self._deduplicate(texts).filter(condition).head(1)).is_empty()

    @cached_property
    def holds_truth(self) -> bool:
        """Whether every value is a truth word, 0, 1 or missing. A mix such as T, F and N is three classes."""
        letters = set(self.sample.str.to_lowercase())
        if letters & {"t", "f"} and letters & {"y", "n"}:
            return False
        return not self.has_any(as_boolean(TEXT).is_null() & ~is_missing(TEXT))

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether at least half of the sample are numbers, and none is an id that a float would change."""
        numbers = self._count_in_sample(as_number(TEXT, decimal_comma=True).is_not_null())
        return numbers >= len(self.sample) / 2 and not self._count_in_sample(TEXT.str.contains(LONG_ID))

    @cached_property
    def holds_versions(self) -> bool:
        """Whether the sample is like v2, 1.2.3, or 3.9 beside 3.10."""
        if self._count_in_sample(~TEXT.str.contains(f"^{VERSION}$")):
            return False
        return bool(self._count_in_sample(as_number(TEXT).is_null() | are_versions(TEXT)))

    @cached_property
    def present(self) -> pl.Expr:
        """The text, with null for words such as NA where they stand among numbers, truth words or dates."""
        is_typed = self.holds_numbers or self.holds_truth or find_date_formats(self.sample)
        return pl.when(~is_missing(self.text)).then(self.text) if is_typed and len(self.sample) else self.text

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Whether the sample has a number such as 0,5, whose comma cannot be a thousands separator."""
        comma = TEXT.str.contains(r"^[^.]*,[^.]*$") & ~TEXT.str.contains(COMMA_THOUSANDS)
        return bool(self._count_in_sample(comma & as_number(TEXT).is_not_null()))

    @cached_property
    def dates(self) -> DateReading | None:
        """How to read it as dates. None unless most of the values that have a digit are dates."""
        sample = self.sample.to_frame().filter(_HAS_DIGIT).to_series()
        formats = find_date_formats(sample)
        while formats:
            found = self._find_misfits(formats)
            # A value that fits no format may show a spelling that the sample lacked.
            sample = pl.concat([sample, pl.Series("text", found, pl.String)])
            tried, formats = formats, find_date_formats(sample)
            if formats in (tried, []):
                return choose_format(tried, found)
        return None

    def _find_misfits(self, formats: list[DateFormat]) -> tuple[str | None, ...]:
        """Run `find_misfits` on all the values that have a digit."""
        misfits = [each.alias(str(position)) for position, each in enumerate(find_misfits(TEXT, formats))]
        return self._query(lambda texts: self._deduplicate(texts).filter(_HAS_DIGIT).select(misfits)).row(0)

    def _count_in_sample(self, condition: pl.Expr) -> int:
        return self.sample.to_frame().filter(condition).height

    def _deduplicate(self, texts: pl.LazyFrame) -> pl.LazyFrame:
        """Each value once, unless there may be too many distinct ones to hold."""
        return texts.unique() if len(self.sample) < _SAMPLE else texts

    def _query(self, query: Query) -> pl.DataFrame:
        return self.run_query(lambda rows: query(rows.select(text=self.text).drop_nulls()))
