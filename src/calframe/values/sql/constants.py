"""Constants in SQL, spelled in the type and the time zone of the column that they are compared with."""

import re
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import polars as pl

from calframe.messages.errors import CalframeError, quote
from calframe.values.dates import DateFormat, parse_one_time
from calframe.values.numbers import as_number
from calframe.values.sql.syntax import Constant
from calframe.values.truth import TRUTH_WORDS


def parse_number(constant: Constant) -> float | None:
    """The number that a constant stands for, if any. A truth word stands for 0 or 1."""
    text = constant.text.strip()
    if text.lower() in TRUTH_WORDS:
        return TRUTH_WORDS[text.lower()]
    if re.fullmatch(r"[-+]?[0-9]+", text):
        return int(text)
    if constant.kind == "number":
        return float(text)
    return pl.select(as_number(pl.lit(text))).item() if re.search(r"\d|nan|inf", text, re.I) else None


def spell_number(number: float, dtype: pl.DataType) -> str:
    """A number as SQL, for comparing with a column of this type."""
    if dtype == pl.Boolean and number in (0, 1):
        return str(bool(number))
    if dtype == pl.Float32:
        # As a Float64, 0.7 would be greater than the column's own 0.7.
        return f"CAST('{number}' AS REAL)"
    return repr(number) if abs(number) < float("inf") else f"CAST('{number}' AS DOUBLE)"


def spell_time(constant: Constant, name: str, dtype: pl.DataType, column_format: DateFormat | None = None) -> str:
    """A constant as a SQL date or time, for comparing with the column `name`.

    If the column has a time zone, the result is in UTC. `column_format` is its own format, if it is text.
    """
    times = parse_one_time(constant.text, column_format)
    if len(times) != 1:
        raise unclear_date_error(name, constant.text, is_ambiguous=bool(times))
    moment = times[0]
    if zone := getattr(dtype, "time_zone", None):
        moment = (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))).astimezone(UTC)
    elif moment.tzinfo:
        raise CalframeError(
            f"{quote(constant.text)} has a time zone and {quote(name)} has none, so they cannot be compared. "
            f"Write the time as {quote(name)} does, without a zone."
        )
    return _time_literal(moment.replace(tzinfo=None), dtype)


def unclear_date_error(name: str, text: str, *, is_ambiguous: bool = False) -> CalframeError:
    """For a constant that cannot be compared with the dates of the column `name`."""
    problem = "could have the day or the month first" if is_ambiguous else "is not a date"
    return CalframeError(f"{quote(name)} holds dates, and {quote(text)} {problem}. Write it as '2026-05-04'.")


def _time_literal(moment: datetime, dtype: pl.DataType) -> str:
    is_day = dtype == pl.Date and moment.time() == time()
    return f"DATE '{moment.date()}'" if is_day else f"TIMESTAMP '{moment}'"
