"""From a column of dates, times, numbers or text to periods in order."""

import math
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

import polars as pl

from calframe.calls import Evaluation, Executor
from calframe.core.columns import Role
from calframe.engine.profile import Profile, kind_of, profile_columns
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, note, quote, spell_option
from calframe.messages.suggestions import Fix
from calframe.values.dates import DateReading
from calframe.values.keys import cast_key, is_text
from calframe.values.order import sort_naturally

MAX_PERIODS = 5_000
_USUAL_PERIODS = 60
_DAYS_IN = {
    "1m": 1 / 1440,
    "15m": 1 / 96,
    "1h": 1 / 24,
    "6h": 1 / 4,
    "1d": 1,
    "1w": 7,
    "1mo": 30.4,
    "1q": 91.3,
    "1y": 365,
}
_DURATION = re.compile(r"[1-9]\d*(s|m|h|d|w|mo|q|y)")


class TimeAxis(NamedTuple):
    """The column that a trend runs over, and the options that cut it into periods."""

    column: Role
    every: str | float | None
    date_format: str | None


@dataclass(frozen=True, eq=False)
class Periods:
    key: Role
    """The start of each row's period, or its name."""
    as_text: bool = False
    """Whether they are times or numbers that were parsed from text, and are shown as text again."""

    def in_order(self, found: pl.Series) -> pl.DataFrame:
        """Each `part` with its `period` as shown, and its `position`, which is null for rows with no period."""
        values = sort_naturally(found.drop_nulls())
        if len(values) > MAX_PERIODS:
            raise CalframeError(
                f"That makes over {MAX_PERIODS:,} periods, the limit. Pass a longer {spell_option('every')}."
            )
        period = pl.col("part")
        if self.as_text and values.dtype == pl.Datetime:
            period = period.dt.to_string("%F" if (values == values.dt.truncate("1d")).all() else "%F %T")
        elif self.as_text:
            period = period.cast(pl.String)
        table = values.to_frame("part").with_columns(period=period, position=pl.int_range(pl.len()))
        return pl.concat([table, table.clear(1)])


def period_type(dtype: pl.DataType) -> pl.DataType:
    if not (is_text(dtype) or dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)):
        raise CalframeError(f"A trend runs over dates, times, numbers or text, and not over {dtype}.")
    return {"text": pl.String(), "whole": pl.Int64(), "real": pl.Float64()}.get(kind_of(dtype), dtype)


def choose_periods(
    evaluation: Evaluation, executor: Executor, over: Role, every: str | float | None, date_format: str | None
) -> Periods:
    evaluation, every = evaluation.prepare_columns(keys=[over]), None if every is None else str(every).strip().lower()
    column = Profile(over, over.dtype(evaluation.dataset.schema), None)
    if every is None or column.kind == "text":
        (column,) = profile_columns(
            evaluation, executor, [over], most_values=_USUAL_PERIODS, most_texts=MAX_PERIODS, date_format=date_format
        )
    if column.dates:
        _refuse_doubtful_dates(over.name, column.dates)
    as_text, few = is_text(column.dtype), column.values is not None and len(column.values) <= _USUAL_PERIODS
    if column.kind == "temporal":
        start = column.parse(over.expr).dt.truncate(_choose_duration(column, every))
        return Periods(replace(over, expr=start, is_column=False), as_text)
    if column.number_type and every is None and few:
        return Periods(over)
    if column.kind != "text":
        return Periods(_numeric_periods(column, every, few), as_text)
    if every is not None:
        raise CalframeError(
            f"{quote(over.name)} holds neither dates nor numbers, so it takes no {spell_option('every')}."
        )
    if column.values is None:
        raise CalframeError(
            f"{quote(over.name)} has over {MAX_PERIODS:,} values, the limit. If they are dates, "
            f"pass {spell_option('date_format')}."
        )
    return Periods(over)


def _refuse_doubtful_dates(name: str, dates: DateReading) -> None:
    if dates.misfit is not None:
        raise CalframeError(
            f"{quote(name)} holds dates, but {quote(dates.misfit)} does not fit their format. Mend it, or give the "
            f"right format with {spell_option('date_format')}."
        )
    if dates.ambiguous is not None:
        what = f"{quote(dates.ambiguous)} in {quote(name)} could have the day or the month first."
        readings = [Fix(f"If it is spelled {each}", {"date_format": each}) for each in dates.choices]
        raise Doubt(what, readings, "date_format").error()


def _choose_duration(column: Profile, every: str | None) -> str:
    """The length of a period: `every`, checked; or the shortest usual one that gives at most `_USUAL_PERIODS`."""
    if every is None:
        ends = [] if column.ends is None else column.ends.to_list()
        days = (ends[1] - ends[0]) / timedelta(days=1) if ends else 0
        only_dates = all(getattr(end, "hour", 0) == getattr(end, "minute", 0) == 0 for end in ends)
        usable = (
            name
            for name, length in _DAYS_IN.items()
            if days / length <= _USUAL_PERIODS and (length >= 1 or not only_dates)
        )
        every = next(usable, "1y")
        note(f"Taking periods of {every}; {spell_option('every')} changes that.")
    if not _DURATION.fullmatch(every):
        raise CalframeError(
            f"For dates and times, {spell_option('every')} takes a length such as 1d, 1w or 1mo; got {quote(every)}."
        )
    return every


def _numeric_periods(column: Profile, every: str | None, has_few_values: bool) -> Role:
    """Periods of a column of numbers: each value, if there are few, or else steps of a round size."""
    over, is_whole = column.role, column.kind == "whole"
    value = column.parse(over.expr)
    real = cast_key(value, column.dtype, pl.Float64())
    number = value.cast(pl.Int64) if is_whole else pl.when(real.is_finite()).then(real)
    if every is None:
        if has_few_values or column.ends is None:
            return over if is_whole else replace(over, expr=number, is_column=False)
        low, high = column.ends
        least = (high - low) / (_USUAL_PERIODS / 2)
        step = next(size for digit in (1, 2, 5, 10) if (size := digit * 10 ** math.floor(math.log10(least))) >= least)
        note(f"Taking periods of {step:g}; {spell_option('every')} changes that.")
    else:
        step = float(every) if re.fullmatch(r"\d*\.?\d+(e-?\d+)?", every) else 0
        if not step or (is_whole and step % 1):
            noun = "whole number" if is_whole else "number"
            raise CalframeError(
                f"{quote(over.name)} holds {noun}s, so {spell_option('every')} must be a positive {noun}, "
                f"not {quote(every)}. If they stand for dates, make them text with {spell_option('derive')}."
            )
    # Rounded, so that 0.3 is three steps of 0.1.
    start = (
        number // int(step) * int(step) if is_whole else ((number / step).round(9).floor() * step).round_sig_figs(12)
    )
    return replace(over, expr=start, is_column=False)
