"""From a column of dates, times, numbers or text to periods in order."""

import math
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import polars as pl

from calframe.analysis.slicing.ranges import distinct_values
from calframe.core.columns import Role
from calframe.engine.evaluation import Evaluation
from calframe.errors import CalframeError, listed, note, option, shown
from calframe.values.keys import is_text

MAX_PERIODS = 5_000
_USUAL_PERIODS = 60
_DAYS = {"1m": 1 / 1440, "15m": 1 / 96, "1h": 1 / 24, "6h": 1 / 4, "1d": 1, "1w": 7, "1mo": 30.4, "1q": 91.3, "1y": 365}
_DURATION = re.compile(r"[1-9]\d*(s|m|h|d|w|mo|q|y)")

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


@dataclass(frozen=True, eq=False)
class Periods:
    key: Role
    as_text: bool = False
    """Whether they are times that were parsed from text, and go back to it."""

    def in_order(self, found: pl.Series) -> pl.DataFrame:
        """Each `part` with its `period` as shown, and its `position`, which is null for rows with no period."""
        values = found.drop_nulls().unique().sort()
        if len(values) > MAX_PERIODS:
            raise CalframeError(f"That makes over {MAX_PERIODS:,} periods, the limit. Pass a longer {option('every')}.")
        if is_text(values.dtype):
            values = pl.Series(sorted(values, key=_natural), dtype=values.dtype)
        period = pl.col("part")
        if self.as_text:
            period = period.dt.to_string("%F" if (values == values.dt.truncate("1d")).all() else "%F %T")
        table = values.to_frame("part").with_columns(period=period, position=pl.int_range(pl.len()))
        return pl.concat([table, table.clear(1)])


def period_type(dtype: pl.DataType) -> pl.DataType:
    if not (is_text(dtype) or dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)):
        raise CalframeError(f"A trend runs over dates, times, numbers or text, and not over {dtype}.")
    return (
        pl.String()
        if is_text(dtype)
        else pl.Int64()
        if dtype.is_integer()
        else dtype
        if dtype.is_temporal()
        else pl.Float64()
    )


def periods_of(evaluation: Evaluation, over: Role, every: str | float | None, date_format: str | None) -> Periods:
    dtype = over.dtype(evaluation.split_by(over).dataset.schema)
    value, every = over.expr, None if every is None else str(every).strip().lower()
    if is_text(dtype):
        text = value.cast(pl.String).str.strip_chars()
        if (parsed := _as_times(evaluation, replace(over, expr=text, plain=False), date_format)) is not None:
            return Periods(_by_time(evaluation, replace(over, expr=parsed, plain=False), every), as_text=True)
        if every is not None:
            raise CalframeError(
                f"{shown(over.name)} holds neither dates nor numbers, so it takes no {option('every')}."
            )
        if distinct_values(evaluation, over, MAX_PERIODS) is None:
            raise CalframeError(
                f"{shown(over.name)} has over {MAX_PERIODS:,} values, the limit. If they are dates, "
                f"pass {option('date_format')}."
            )
        return Periods(over)
    if dtype.is_temporal():
        return Periods(_by_time(evaluation, over, every))
    return Periods(_by_number(evaluation, over, every, dtype.is_integer()))


def _ends(evaluation: Evaluation, role: Role) -> tuple[Any, Any]:
    whole = evaluation.with_rows(extras={"value": role}) if evaluation.has_rows else evaluation
    ends = pl.concat(whole.each_partition(lambda rows: rows.select(low=role.expr.min(), high=role.expr.max())))
    return ends["low"].min(), ends["high"].max()


def _by_time(evaluation: Evaluation, over: Role, every: str | None) -> Role:
    if every is None:
        low, high = _ends(evaluation, over)
        days = 0 if low is None else (high - low) / timedelta(days=1)
        only_dates = low is None or all(
            getattr(end, "hour", 0) == getattr(end, "minute", 0) == 0 for end in (low, high)
        )
        usable = (
            name
            for name, length in _DAYS.items()
            if days / length <= _USUAL_PERIODS and (length >= 1 or not only_dates)
        )
        every = next(usable, "1y")
        note(f"Taking periods of {every}; {option('every')} changes that.")
    if not _DURATION.fullmatch(every):
        raise CalframeError(
            f"For dates and times, {option('every')} takes a length such as 1d, 1w or 1mo; got {shown(every)}."
        )
    return replace(over, expr=over.expr.dt.truncate(every), plain=False)


def _by_number(evaluation: Evaluation, over: Role, every: str | None, whole: bool) -> Role:
    number = over.expr.cast(pl.Int64) if whole else pl.when(over.expr.is_finite()).then(over.expr.cast(pl.Float64))
    if every is None:
        if distinct_values(evaluation, over, _USUAL_PERIODS) is not None:
            return over if whole else replace(over, expr=number, plain=False)
        low, high = _ends(evaluation, replace(over, expr=number, plain=False))
        least = (high - low) / (_USUAL_PERIODS / 2)
        step = next(size for digit in (1, 2, 5, 10) if (size := digit * 10 ** math.floor(math.log10(least))) >= least)
        note(f"Taking periods of {step:g}; {option('every')} changes that.")
    else:
        step = float(every) if re.fullmatch(r"\d*\.?\d+(e-?\d+)?", every) else 0
        if not step or (whole and step % 1):
            raise CalframeError(
                f"{shown(over.name)} holds {'whole ' * whole}numbers, so {option('every')} must be one above 0, not "
                f"{shown(every)}. If they stand for dates, make them text with {option('derive')}."
            )
    # Rounded, so that 0.3 is three steps of 0.1.
    start = number // int(step) * int(step) if whole else ((number / step).round(9).floor() * step).round_sig_figs(12)
    return replace(over, expr=start, plain=False)


def _as_times(evaluation: Evaluation, text: Role, date_format: str | None) -> pl.Expr | None:
    """Text as times; or None if it is not dates. Every row is checked, and 03/04/2026 is never guessed."""
    whole = evaluation.with_rows(extras={"value": text}) if evaluation.has_rows else evaluation
    sample = (
        pl.concat(whole.each_partition(lambda rows: rows.select(text=text.expr).unique().head(2000)))
        .drop_nulls()
        .unique()
    )
    if date_format is not None:
        readings = [_parsed(text.expr, date_format)]
    else:
        # Of the spellings, only those that occur in the sample are tried on every row.
        spellings = [date + time for date in (*_CLEAR, *_DAY_FIRST, *_MONTH_FIRST) for time in _TIMES] + _MONTHS
        timed = sample["text"].str.contains(":").any()
        spellings = [each for each in spellings if timed or ":" not in each]
        found = sample.select(text=_tidied(pl.col("text"))).select(
            _parsed(pl.col("text"), each).count().alias(each) for each in spellings
        )
        orders = [
            [each for each in spellings if found[each].item() and not each.startswith(tuple(other))]
            for other in (_MONTH_FIRST, _DAY_FIRST)
        ]
        if max(sum(found[each].item() for each in order) for order in orders) <= sample.height / 2:
            return None
        readings = [
            pl.coalesce(_parsed(_tidied(text.expr), each) for each in order)
            for order in dict.fromkeys(map(tuple, orders))
            if order
        ]
    failures = {
        str(at): text.expr.filter(each.is_null() & (text.expr != "")).first() for at, each in enumerate(readings)
    }
    try:
        checks = pl.concat(
            whole.each_partition(
                lambda rows: rows.select(**failures, unclear=text.expr.filter(readings[0] != readings[-1]).first())
            )
        )
    except pl.exceptions.PolarsError as error:
        raise CalframeError(f"Cannot read dates as {shown(date_format)}. Write a format such as '%d/%m/%Y'.") from error
    *failed, unclear = checks.max().row(0)
    if all(each is not None for each in failed):
        raise CalframeError(
            f"{shown(text.name)} holds dates, but not {listed(dict.fromkeys(failed))}. Mend that, "
            f"or pass {option('date_format')}."
        )
    if unclear is not None and not any(failed):
        formats = " or ".join(
            option("date_format", next(each for each in order if each[:2] in ("%d", "%m"))) for order in orders
        )
        raise CalframeError(
            f"{shown(unclear)} in {shown(text.name)} could have the day or the month first. Pass {formats}."
        )
    return readings[failed.index(None)]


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


def _natural(text: str) -> list[Any]:
    """So that ckpt-900 comes before ckpt-1000, and 0.25 before 0.5."""
    try:
        return ["", float(text), text]
    except ValueError:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", text))]
