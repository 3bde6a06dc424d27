"""The one profile of a column of text: whether it holds truth words, numbers, dates, or just text."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import polars as pl

from calframe.values.dates import DateFormat, DateReading, choose_format, find_date_formats, find_misfits
from calframe.values.keys import is_text
from calframe.values.numbers import COMMA_THOUSANDS, IDENTIFIER, INTEGER, LONG_ID, as_number, is_missing
from calframe.values.order import VERSION, are_versions
from calframe.values.truth import as_boolean

Query: TypeAlias = Callable[[pl.LazyFrame], pl.LazyFrame]
RunQuery: TypeAlias = Callable[[Query], pl.DataFrame]
"""Runs a query on all the rows of a table."""

TEXT = pl.col("text")
IS_NUMBER = as_number(TEXT, decimal_comma=True).is_not_null()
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
    first_values: pl.Series | None = None
    """Some of its values, if they have been read already."""

    @classmethod
    def of(cls, values: pl.Series) -> Self:
        return cls(TEXT, lambda query: query(values.to_frame("text").lazy()).collect(), values)

    @property
    def text(self) -> pl.Expr:
        return self.value.cast(pl.String)

    @cached_property
    def first_rows(self) -> pl.DataFrame:
        """The first values that are not missing, as the column `TEXT`."""
        source = self if self.first_values is None else TextColumn.of(self.first_values)
        return source._query(lambda texts: texts.filter(~is_missing(TEXT)).head(_FIRST_ROWS))

    @cached_property
    def sample(self) -> pl.Series:
        """The first distinct values that are not missing."""
        return self.first_rows.to_series().unique(maintain_order=True).head(_SAMPLE)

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
    def share_of_numbers(self) -> float:
        """The share of the sample's values that are numbers. 0 if any is an id that a float would change."""
        if self._count_in_sample(TEXT.str.contains(LONG_ID)):
            return 0.0
        return self._count_in_sample(IS_NUMBER) / len(self.sample) if len(self.sample) else 1.0

    @property
    def share_of_rows_with_numbers(self) -> float:
        """Like `share_of_numbers`, but each of the first rows counts, so that one rare word counts for little."""
        return self.first_rows.filter(IS_NUMBER).height / max(self.first_rows.height, 1)

    @cached_property
    def number_type(self) -> pl.DataType | None:
        """The type that holds every value exactly, if all are numbers. Codes such as 007 and versions are not."""
        is_other = as_number(TEXT).is_null() | TEXT.str.contains(IDENTIFIER)
        if self.sample.is_empty() or self._count_in_sample(is_other | are_versions(TEXT)):
            return None
        facts = {"has_other": is_other.any(), "has_fractions": (~TEXT.str.contains(INTEGER)).any()}
        has_other, has_fractions = (
            self._query(lambda texts: texts.filter(~is_missing(TEXT)).select(**facts)).max().row(0)
        )
        return None if has_other else pl.Float64() if has_fractions else pl.Int64()

    @cached_property
    def holds_versions(self) -> bool:
        """Whether the sample is like v2, 1.2.3, or 3.9 beside 3.10."""
        if self._count_in_sample(~TEXT.str.contains(f"^{VERSION}$")):
            return False
        return bool(self._count_in_sample(as_number(TEXT).is_null() | are_versions(TEXT)))

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Whether the sample has a number such as 0,5, whose comma cannot be a thousands separator."""
        comma = TEXT.str.contains(r"^[^.]*,[^.]*$") & ~TEXT.str.contains(COMMA_THOUSANDS)
        return bool(self._count_in_sample(comma & as_number(TEXT).is_not_null()))

    @cached_property
    def dates(self) -> DateReading | None:
        """How to read it as dates. None unless most of the values that have a digit are dates."""
        return self.read_dates()

    def read_dates(self, given_format: str | None = None) -> DateReading | None:
        """`dates`, or the same in the user's own format."""
        could_be_date = _HAS_DIGIT | (given_format is not None)
        sample = self.sample.to_frame().filter(could_be_date).to_series()
        formats = find_date_formats(sample, given_format)
        while formats:
            word, *found = self._find_misfits(formats, could_be_date)
            # A value that fits no format may show a spelling that the sample lacked.
            sample = pl.concat([sample, pl.Series("text", found, pl.String)])
            tried, formats = formats, find_date_formats(sample, given_format)
            if formats in (tried, []):
                return replace(choose_format(tried, found), word=word)
        return None

    def _find_misfits(self, formats: list[DateFormat], could_be_date: pl.Expr) -> tuple[str | None, ...]:
        """A word among all the values, and then what `find_misfits` gives for the others."""
        word = TEXT.filter(~could_be_date & ~is_missing(TEXT)).max()
        misfits = find_misfits(pl.when(could_be_date).then(TEXT), formats)
        found = [each.alias(str(position)) for position, each in enumerate([word, *misfits])]
        # There may be a row for each partition.
        return self._query(lambda texts: self._deduplicate(texts).select(found)).max().row(0)

    def _count_in_sample(self, condition: pl.Expr) -> int:
        return self.sample.to_frame().filter(condition).height

    def _deduplicate(self, texts: pl.LazyFrame) -> pl.LazyFrame:
        """Each value once, unless there may be too many distinct ones to hold."""
        return texts.unique() if len(self.sample) < _SAMPLE else texts

    def _query(self, query: Query) -> pl.DataFrame:
        return self.run_query(lambda rows: query(rows.select(text=self.text).drop_nulls()))
