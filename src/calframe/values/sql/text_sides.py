"""How to read text for a comparison. The constants on the other side say what is asked of it."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from calframe.errors import CalframeError, quote, quote_list, warn
from calframe.values.dates import DateFormat, Dates, times_meant
from calframe.values.keys import as_label
from calframe.values.numbers import CODE, IDENTIFIER, LONG_ID, as_number, is_measurement, is_missing
from calframe.values.order import VERSION, natural_key, natural_keys
from calframe.values.sql.constants import number_meant
from calframe.values.sql.syntax import Constant, Relation
from calframe.values.text import TEXT, TextColumn
from calframe.values.truth import as_boolean, as_outcome

_THOUSANDS = r"^-?[1-9]\d{0,2}(,\d{3})+$"
_COMPACT_DAY = r"(19|20)\d\d[01]\d[0-3]\d"
_ISO_START = r"\d{4}(-(0\d|1[0-2])?(-[0-3]?\d?([T ].*)?)?)?"
_ISO_DAY = r"^\d{4}-\d\d-\d\d$"


class Side(NamedTuple):
    value: pl.Expr | None = None
    """What to compare in place of the text, if anything."""
    texts: Sequence[str] | None = None
    """What to compare it with in place of the constants, if it is still text."""
    date_format: DateFormat | None = None


def value_of(column: TextColumn, name: str) -> pl.Expr | None:
    """What the text stands for, where no constant says what is asked. None if it is just text."""
    if column.holds_truth and column.has(as_boolean(TEXT).is_not_null() & as_number(TEXT).is_null()):
        return as_boolean(column.text)
    if column.holds_numbers:
        return _numbers(column, name)
    return times_of(column, column.dates, name) if column.dates else None


def side_for(column: TextColumn, name: str, relation: Relation, constants: Sequence[Constant]) -> Side:
    kinds = {each.kind for each in constants}
    if relation == "is":
        if kinds == {"truth"}:
            return Side(as_boolean(column.text))
        return Side(column.present)
    constants = [each for each in constants if each.kind != "null"]
    numbers = [number_meant(each) for each in constants]
    could_be_dates = None in numbers or all(re.fullmatch(_COMPACT_DAY, each.text) for each in constants)
    if could_be_dates and kinds != {"number"} and (side := _as_dates(column, name, relation, constants)):
        return side
    if relation != "ordered":
        return _as_equals(column, name, constants)
    if kinds == {"text"}:
        return _in_quoted_range(column, name, constants)
    _require_numbers(column, name, constants)
    if column.sample.str.contains(LONG_ID).any() and not column.has(TEXT.str.contains(r"\d[.,eE]")):
        return Side(column.text.cast(pl.Int128, strict=False))
    return Side(_numbers(column, name))


def _in_quoted_range(column: TextColumn, name: str, constants: Sequence[Constant]) -> Side:
    """Versions go by their parts and numbers by their size. Words and codes such as 007 go by their letters."""
    texts = [each.text for each in constants]
    if all(re.fullmatch(VERSION, text) for text in texts) and column.holds_versions:
        return Side(natural_keys(column.text), list(map(natural_key, texts)))
    numbers = [number_meant(each) for each in constants]
    if None in numbers or not column.holds_numbers or column.sample.str.contains(CODE).any():
        return Side()
    word = column.present
    beyond = pl.when(word > max(texts)).then(math.inf).when(word < min(texts)).then(-math.inf)
    return Side(_numbers(column, name).fill_null(beyond.when(word.is_not_null()).then(numbers[0])))


def _numbers(column: TextColumn, name: str) -> pl.Expr:
    if column.holds_truth:
        return as_outcome(column.text).fill_nan(None)
    if not column.has_decimal_commas and column.has(TEXT.str.contains(_THOUSANDS)):
        raise CalframeError(
            f"{quote(name)} holds numbers with a comma that could be a decimal mark or a thousands separator. "
            f"For thousands, write REPLACE({name}, ',', '') in its place."
        )
    return as_number(column.text, decimal_comma=column.has_decimal_commas).fill_nan(None)


def _require_numbers(column: TextColumn, name: str, constants: Sequence[Constant]) -> None:
    if not (column.holds_truth or column.has(as_number(TEXT, decimal_comma=True).is_not_null())):
        raise CalframeError(
            f"{quote(name)} holds text such as {quote_list(column.sample, 3)}, which cannot be compared with "
            f"{constants[0].text}. Compare it with text in single quotes."
        )


def _as_equals(column: TextColumn, name: str, constants: Sequence[Constant]) -> Side:
    """A number means the value that is spelled just so, as 1.10 is beside 1.1. If none is, it means any spelling."""
    unquoted = [each for each in constants if each.kind != "text" or _is_true_or_false(each, column)]
    if not unquoted:
        return Side()
    label, respell = as_label(column.text, pl.String()), {}
    texts = [
        _label(each.text) if each.kind != "text" or len(unquoted) < len(constants) else each.text for each in constants
    ]
    for constant, text in zip(constants, texts, strict=True):
        if constant not in unquoted or re.match(IDENTIFIER, text):
            continue
        if constant.kind != "number" or column.holds_truth or is_measurement(name):
            respell[number_meant(constant)] = text
        elif not column.has(as_label(TEXT, pl.String()) == text):
            _require_numbers(column, name, [constant])
            respell[number_meant(constant)] = text
    number = as_outcome(column.text) if any(each.kind != "number" for each in unquoted) else _numbers(column, name)
    meant = number.replace_strict(
        pl.Series(list(respell), dtype=pl.Float64), pl.Series(respell.values(), dtype=pl.String), default=None
    )
    present = ~is_missing(column.text) | label.is_in(texts)
    return Side(pl.coalesce(meant, pl.when(present).then(label)), texts)


def _is_true_or_false(constant: Constant, column: TextColumn) -> bool:
    """A CSV's True is a Boolean, which 'true' matches, so the same text from any other format must match too."""
    return constant.text.lower() in ("true", "false") and column.holds_truth


def _label(text: str) -> str:
    return str(pl.select(as_label(pl.lit(text), pl.String())).item())


def _as_dates(column: TextColumn, name: str, relation: Relation, constants: Sequence[Constant]) -> Side | None:
    times = [times_meant(each.text) for each in constants]
    is_asked = any(each.kind == "time" for each in constants)
    if not (all(times) or is_asked or (relation == "ordered" and not _is_quoted_start(constants))):
        return None
    is_iso = all(times) and all(re.match(_ISO_DAY, each.text) for each in constants)
    if is_iso and not column.has(~TEXT.str.contains(_ISO_DAY)):
        # Such text sorts as its dates do. Left as it is, it lets polars skip folders and row groups.
        return Side(texts=[each.text for each in constants])
    if (dates := column.dates) is None:
        if is_asked:
            raise CalframeError(f"{quote(name)} holds no dates, but text such as {quote_list(column.sample, 3)}.")
        return None
    if relation != "ordered" and not is_asked and dates.unclear and not is_iso:
        return None
    clock = times_of(column, dates, name)
    if dates.format.has_offsets and all(own and own[0].tzinfo for own in times):
        return Side(dates.format.parse_in_utc(column.text).dt.replace_time_zone("UTC"))
    return Side(clock, date_format=dates.format)


def _is_quoted_start(constants: Sequence[Constant]) -> bool:
    """Whether they are words, or the start of a date such as '2026-05-04T09', by which text can be ordered as it is."""
    return all(each.kind == "text" and re.fullmatch(rf"\D*|{_ISO_START}", each.text) for each in constants)


def times_of(column: TextColumn, dates: Dates, name: str) -> pl.Expr:
    if dates.unclear:
        either = " or ".join(f"STRPTIME({name}, '{spelling}')" for spelling in dates.choices)
        raise CalframeError(
            f"{quote(dates.unclear)} in {quote(name)} could have the day or the month first. "
            f"In its place write {either}."
        )
    if dates.misfit:
        warn(f"{quote(name)} holds dates, but also values such as {quote(dates.misfit)}, which count as missing here.")
    times = dates.format.parse(column.text)
    return times if dates.format.has_times else times.dt.date()
