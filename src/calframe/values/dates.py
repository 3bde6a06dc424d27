"""Dates and times that are stored as text. 03/04/2026 is never guessed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from calframe.messages.errors import CalframeError, quote
from calframe.values.numbers import is_missing

_UNAMBIGUOUS = [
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
    """One way to read a column as times: `strptime` patterns, which are tried in turn."""

    spellings: tuple[str, ...]
    is_users_own: bool = False
    """Whether the user gave the pattern. It is then applied to the text as it stands, with no tidying."""
    one_zone: bool = False
    """Whether the times' offsets from UTC are all within an hour, as in one zone with daylight saving."""

    @property
    def has_times(self) -> bool:
        return any(":" in spelling for spelling in self.spellings)

    @property
    def has_offsets(self) -> bool:
        return any(spelling.endswith("z") for spelling in self.spellings)

    def parse(self, value: pl.Expr) -> pl.Expr:
        """Text as times with no zone: the clock as written, or UTC if zones are mixed.

        Text that does not fit gives null.
        """
        if not self.one_zone:
            return self.parse_in_utc(value)
        spellings = dict.fromkeys(re.sub(" ?%#z", "", spelling) for spelling in self.spellings)
        return DateFormat(tuple(spellings)).parse(_trim(value).str.replace(_OFFSET, "$1"))

    def parse_in_utc(self, value: pl.Expr) -> pl.Expr:
        text = _trim(value) if self.is_users_own else _normalise(_trim(value))
        return pl.coalesce(_parse(text, spelling) for spelling in self.spellings)


@dataclass(frozen=True)
class DateReading:
    """The format chosen for a whole column, and any values that speak against it."""

    format: DateFormat
    misfit: str | None = None
    """A value that the format cannot read."""
    ambiguous: str | None = None
    """A value that could have the day or the month first, where no other value tells which."""
    choices: tuple[str, ...] = ()
    """The two patterns that would fit that value."""
    word: str | None = None
    """A value with no digit, such as pending, that does not mean missing."""


def find_date_formats(sample: pl.Series, given: str | None = None) -> list[DateFormat]:
    """The formats that fit these distinct values.

    There are none unless most values are dates, and two if either the day or the month could come first.
    """
    text = pl.col("text")
    texts = sample.to_frame().select(text=_trim(pl.first())).filter(~is_missing(text)).unique()
    if given is not None:
        try:
            texts.select(_parse(text, given))
        except pl.exceptions.PolarsError as error:
            raise CalframeError(f"Cannot read dates as {quote(given)}. Write a format such as '%d/%m/%Y'.") from error
        return [DateFormat((given,), is_users_own=True)]
    with_digits = texts.filter(text.str.contains(r"\d"))
    if with_digits.height <= texts.height / 2 or _are_dotted_versions(with_digits["text"]):
        return []
    times = _TIMES if with_digits["text"].str.contains(":").any() else [""]
    spellings = [date + time for date in (*_UNAMBIGUOUS, *_DAY_FIRST, *_MONTH_FIRST) for time in times] + _MONTHS
    parsed_counts = with_digits.select(_normalise(text)).select(
        _parse(text, each).count().alias(each) for each in spellings
    )
    orders = [
        tuple(each for each in spellings if parsed_counts[each].item() and not each.startswith(tuple(other)))
        for other in (_MONTH_FIRST, _DAY_FIRST)
    ]
    counts = {order: with_digits.select(DateFormat(order).parse(text).count()).item() for order in orders if order}
    best = [order for order, count in counts.items() if count == max(counts.values()) > texts.height / 2]
    return [DateFormat(order, one_zone=_has_one_zone(with_digits, order)) for order in best]


def find_misfits(value: pl.Expr, formats: Sequence[DateFormat]) -> list[pl.Expr]:
    """Aggregates a column: a value that each format cannot read, then one that two formats read differently."""
    text, times = _trim(value), [each.parse(value) for each in formats]
    unread = [text.filter(time.is_null() & ~is_missing(text)).max() for time in times]
    return [*unread, text.filter(times[0] != times[-1]).max()]


def choose_format(formats: Sequence[DateFormat], found: Sequence[str | None]) -> DateReading:
    """The format that reads every value, or else the first, from what `find_misfits` found."""
    *unread, ambiguous = found
    best = unread.index(None) if None in unread else 0
    if ambiguous is None or unread.count(None) == 1:
        return DateReading(formats[best], unread[best])
    choices = (next(each for each in own.spellings if each[:2] in ("%d", "%m")) for own in formats)
    return DateReading(formats[best], unread[best], ambiguous, tuple(choices))


def parse_one_time(text: str, column: DateFormat | None = None) -> list[datetime]:
    """The times that one value could mean: none, one, or two if its column does not say whether the day comes first."""
    with suppress(ValueError):
        return [datetime.fromisoformat(text.strip())]
    if not re.search(r"\d{4}|\d\D+\d", text):
        return []
    times = []
    own = [column] if column and pl.select(column.parse(pl.lit(text))).item() and not column.has_offsets else []
    for each in own or find_date_formats(pl.Series([text])):
        time = pl.select(each.parse_in_utc(pl.lit(text))).item()
        times.append(time.replace(tzinfo=UTC) if each.has_offsets else time)
    return list(dict.fromkeys(times))


def _are_dotted_versions(texts: pl.Series) -> bool:
    """Whether values such as 1.2.10 are version numbers.

    Versions vary most in their last part, and dates in their first.
    """
    parts = texts.str.extract_groups(r"^(\d+)\.\d+\.(\d\d?)$").struct.unnest().drop_nulls()
    if parts.height < len(texts) / 2 or texts.str.contains(r"^\d{4}\.|^0\d\.|\.0\d").any():
        return False
    first, last = parts.get_columns()
    return (last.str.len_bytes() == 1).any() or first.n_unique() <= last.n_unique()


def _has_one_zone(texts: pl.DataFrame, spellings: tuple[str, ...]) -> bool:
    """Whether the times' offsets from UTC lie within an hour of each other, as summer time would explain."""
    local = DateFormat(spellings, one_zone=True)
    if not local.has_offsets:
        return False
    offset = local.parse(pl.first()) - local.parse_in_utc(pl.first())
    return bool(texts.select(offset.max() - offset.min() <= timedelta(hours=1)).item())


def _trim(value: pl.Expr) -> pl.Expr:
    return value.cast(pl.String).str.strip_chars()


def _normalise(text: pl.Expr) -> pl.Expr:
    """Remove what no pattern allows for: ISO's T, ordinals such as 1st, commas, a closing UTC and repeated spaces."""
    return (
        text.str.replace(r"(\d)T(\d)", "$1 $2")
        .str.replace_all(r"(\d)(?:st|nd|rd|th)\b|,| UTC$", "$1")
        .str.replace_all(r"\s+", " ")
    )


def _parse(text: pl.Expr, spelling: str) -> pl.Expr:
    # Parsing needs a day, so a month alone gets its first.
    text, spelling = (text + " 1", spelling + " %d") if spelling in _MONTHS else (text, spelling)
    time = text.str.to_datetime(spelling, time_unit="us", strict=False).dt.replace_time_zone(None)
    # %Y would take the 03 of 03/04/26 for a year.
    return pl.when(time.dt.year().is_between(1000, 2999)).then(time)
