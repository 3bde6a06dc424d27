"""Dates and times that are stored as text. 03/04/2026 is never guessed."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from calframe.errors import CalframeError, listed, option, shown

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
_ISO = {"": r"^\d{4}-\d\d-\d\d$", **{mark: rf"^\d{{4}}-\d\d-\d\d($|{mark}\d\d:\d\d)" for mark in "T "}}
"""By what stands before the time of day. Exports often write midnight as the date alone."""


@dataclass(frozen=True)
class DateFormat:
    """One way to read a column."""

    spellings: tuple[str, ...]
    given: bool = False
    """Whether the user gave it, for the text just as it is."""
    iso_separator: str | None = None
    """If the text sorts as its dates do: what stands before the time of day, or "" where there is none."""

    def parse(self, value: pl.Expr) -> pl.Expr:
        """Times with no zone, or null for what is spelled otherwise."""
        text = _trimmed(value) if self.given else _tidied(_trimmed(value))
        return pl.coalesce(_parsed(text, spelling) for spelling in self.spellings)


def date_formats(sample: pl.Series, given: str | None = None) -> list[DateFormat]:
    """The ways to read these distinct values: none unless most are dates, and two if day or month could come first."""
    texts = sample.to_frame().select(text=_trimmed(pl.first())).drop_nulls().unique()
    text = pl.col("text")
    if given is not None:
        try:
            texts.select(_parsed(text, given))
        except pl.exceptions.PolarsError as error:
            raise CalframeError(f"Cannot read dates as {shown(given)}. Write a format such as '%d/%m/%Y'.") from error
        return [DateFormat((given,), given=True)]
    numbered = texts.filter(text.str.contains(r"\d"))
    if numbered.height <= texts.height / 2:
        return []
    times = _TIMES if numbered["text"].str.contains(":").any() else [""]
    spellings = [date + time for date in (*_CLEAR, *_DAY_FIRST, *_MONTH_FIRST) for time in times] + _MONTHS
    found = numbered.select(_tidied(text)).select(_parsed(text, each).count().alias(each) for each in spellings)
    orders = [
        tuple(each for each in spellings if found[each].item() and not each.startswith(tuple(other)))
        for other in (_MONTH_FIRST, _DAY_FIRST)
    ]
    if max(sum(found[each].item() for each in order) for order in orders) <= texts.height / 2:
        return []
    fitting = {mark: numbered["text"].str.contains(iso).sum() for mark, iso in _ISO.items()}
    best = max(fitting, key=fitting.__getitem__)
    # A few strays, such as a placeholder for no date, do not spoil the order of the rest.
    separator = best if fitting[best] >= 0.9 * numbered.height else None
    return [DateFormat(order, iso_separator=separator) for order in dict.fromkeys(orders) if order]


def misfits(value: pl.Expr, formats: Sequence[DateFormat]) -> list[pl.Expr]:
    """Aggregates: for each format a value that it cannot read, and last a value that two of them read differently."""
    text, times = _trimmed(value), [each.parse(value) for each in formats]
    unread = [text.filter(time.is_null() & (text != "")).max() for time in times]
    return [*unread, text.filter(times[0] != times[-1]).max()]


def choose_format(name: str, formats: Sequence[DateFormat], found: Sequence[str | None]) -> tuple[DateFormat, str]:
    """From what `misfits` found in a column: the format to take, and why it cannot be trusted if that is so."""
    *unread, unclear = found
    if None not in unread:
        mend = f"Mend that, or pass {option('date_format')}."
        return formats[0], f"{shown(name)} holds dates, but not {listed(dict.fromkeys(unread))}. {mend}"
    if unclear is not None and not any(unread):
        spellings = (next(each for each in own.spellings if each[:2] in ("%d", "%m")) for own in formats)
        either = " or ".join(option("date_format", spelling) for spelling in spellings)
        return formats[0], f"{shown(unclear)} in {shown(name)} could have the day or the month first. Pass {either}."
    return formats[unread.index(None)], ""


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
