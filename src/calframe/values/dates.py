"""Dates and times that are stored as text. 03/04/2026 is never guessed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from calframe.errors import CalframeError, quote
from calframe.values.numbers import is_missing

_CLEAR = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d %B %Y",
    "%B %d %Y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%d %B %y",
    "%A %d %B %Y",
    "%A %B %d %Y",
]
_MONTHS = ["%Y-%m", "%B %Y"]
_DAY_FIRST = [f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")]
_MONTH_FIRST = [f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")]
_TIMES = ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S%.f%#z", " %H:%M:%S%.f %#z", " %H:%M%#z"]
_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"


@dataclass(frozen=True)
class DateFormat:
    """One way to read a column."""

    spellings: tuple[str, ...]
    given: bool = False
    """Whether the user gave it, for the text just as it is."""
    one_zone: bool = False
    """Whether the times end in offsets from UTC that differ by no more than summer time does."""

    @property
    def has_times(self) -> bool:
        return any(":" in spelling for spelling in self.spellings)

    @property
    def has_offsets(self) -> bool:
        return any(spelling.endswith("z") for spelling in self.spellings)

    def parse(self, value: pl.Expr) -> pl.Expr:
        """Times with no zone: the clock as written, or UTC if zones are mixed. What is spelled otherwise gives null."""
        if not self.one_zone:
            return self.parse_in_utc(value)
        spellings = dict.fromkeys(re.sub(" ?%#z", "", spelling) for spelling in self.spellings)
        return DateFormat(tuple(spellings)).parse(_trimmed(value).str.replace(_OFFSET, "$1"))

    def parse_in_utc(self, value: pl.Expr) -> pl.Expr:
        text = _trimmed(value) if self.given else _tidied(_trimmed(value))
        return pl.coalesce(_parsed(text, spelling) for spelling in self.spellings)


@dataclass(frozen=True)
class Dates:
    """How a whole column spells its dates, and what speaks against that."""

    format: DateFormat
    misfit: str | None = None
    """A value that it cannot read."""
    unclear: str | None = None
    """A value that could have the day or the month first, where no other value tells."""
    choices: tuple[str, ...] = ()
    """The two spellings that this value could have."""


def date_formats(sample: pl.Series, given: str | None = None) -> list[DateFormat]:
    """The ways to read these distinct values: none unless most are dates, and two if day or month could come first."""
    text = pl.col("text")
    texts = sample.to_frame().select(text=_trimmed(pl.first())).filter(~is_missing(text)).unique()
    if given is not None:
        try:
            texts.select(_parsed(text, given))
        except pl.exceptions.PolarsError as error:
            raise CalframeError(f"Cannot read dates as {quote(given)}. Write a format such as '%d/%m/%Y'.") from error
        return [DateFormat((given,), given=True)]
    numbered = texts.filter(text.str.contains(r"\d"))
    if numbered.height <= texts.height / 2 or _are_versions(numbered["text"]):
        return []
    times = _TIMES if numbered["text"].str.contains(":").any() else [""]
    spellings = [date + time for date in (*_CLEAR, *_DAY_FIRST, *_MONTH_FIRST) for time in times] + _MONTHS
    found = numbered.select(_tidied(text)).select(_parsed(text, each).count().alias(each) for each in spellings)
    orders = [
        tuple(each for each in spellings if found[each].item() and not each.startswith(tuple(other)))
        for other in (_MONTH_FIRST, _DAY_FIRST)
    ]
    read = {order: numbered.select(DateFormat(order).parse(text).count()).item() for order in orders if order}
    best = [order for order, count in read.items() if count == max(read.values()) > texts.height / 2]
    return [DateFormat(order, one_zone=_has_one_zone(numbered, order)) for order in best]


def misfits(value: pl.Expr, formats: Sequence[DateFormat]) -> list[pl.Expr]:
    """Aggregates: for each format a value that it cannot read, and last a value that two of them read differently."""
    text, times = _trimmed(value), [each.parse(value) for each in formats]
    unread = [text.filter(time.is_null() & ~is_missing(text)).max() for time in times]
    return [*unread, text.filter(times[0] != times[-1]).max()]


def choose_format(formats: Sequence[DateFormat], found: Sequence[str | None]) -> Dates:
    """From what `misfits` found in a column."""
    *unread, unclear = found
    best = unread.index(None) if None in unread else 0
    if unclear is None or unread.count(None) == 1:
        return Dates(formats[best], unread[best])
    choices = (next(each for each in own.spellings if each[:2] in ("%d", "%m")) for own in formats)
    return Dates(formats[best], unread[best], unclear, tuple(choices))


def times_meant(text: str, column: DateFormat | None = None) -> list[datetime]:
    """What one value could mean: nothing, one time, or two if its column does not say whether the day comes first."""
    with suppress(ValueError):
        return [datetime.fromisoformat(text.strip())]
    if not re.search(r"\d{4}|\d\D+\d", text):
        return []
    times = []
    own = [column] if column and pl.select(column.parse(pl.lit(text))).item() and not column.has_offsets else []
    for each in own or date_formats(pl.Series([text])):
        time = pl.select(each.parse_in_utc(pl.lit(text))).item()
        times.append(time.replace(tzinfo=UTC) if each.has_offsets else time)
    return list(dict.fromkeys(times))


def _are_versions(texts: pl.Series) -> bool:
    """1.2.10 could be a day in 2010. But versions vary most in their last part, and such days in their first."""
    parts = texts.str.extract_groups(r"^(\d+)\.\d+\.(\d\d?)$").struct.unnest().drop_nulls()
    if parts.height < len(texts) / 2 or texts.str.contains(r"^\d{4}\.|^0\d\.|\.0\d").any():
        return False
    first, last = parts.get_columns()
    return (last.str.len_bytes() == 1).any() or first.n_unique() <= last.n_unique()


def _has_one_zone(texts: pl.DataFrame, spellings: tuple[str, ...]) -> bool:
    local = DateFormat(spellings, one_zone=True)
    if not local.has_offsets:
        return False
    offset = local.parse(pl.first()) - local.parse_in_utc(pl.first())
    return bool(texts.select(offset.max() - offset.min() <= timedelta(hours=1)).item())


def _trimmed(value: pl.Expr) -> pl.Expr:
    return value.cast(pl.String).str.strip_chars()


def _tidied(text: pl.Expr) -> pl.Expr:
    return (
        text.str.replace(r"(\d)T(\d)", "$1 $2")
        .str.replace_all(r"(\d)(?:st|nd|rd|th)\b|,| UTC$", "$1")
        .str.replace_all(r"\s+", " ")
    )


def _parsed(text: pl.Expr, spelling: str) -> pl.Expr:
    # A day is needed to parse, and is the first where a spelling has none.
    text, spelling = (text + " 1", spelling + " %d") if spelling in _MONTHS else (text, spelling)
    time = text.str.to_datetime(spelling, time_unit="us", strict=False).dt.replace_time_zone(None)
    # %Y would take the 03 of 03/04/26 for a year.
    return pl.when(time.dt.year().is_between(1000, 2999)).then(time)
