"""How to read a column of text that SQL compares with constants. The constants show what is being asked of it."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from calframe.messages.errors import CalframeError, quote, quote_list
from calframe.values.dates import DateFormat, DateReading, find_date_formats, parse_one_time
from calframe.values.keys import as_label
from calframe.values.numbers import CODE, IDENTIFIER, LONG_ID, as_number, is_measurement, is_missing
from calframe.values.order import VERSION, as_natural_key, natural_key
from calframe.values.sql.constants import parse_number, unclear_date_error
from calframe.values.sql.syntax import Constant, Relation, spell_text
from calframe.values.text import IS_NUMBER, TEXT, TextColumn
from calframe.values.truth import as_boolean, as_outcome

_THOUSANDS = r"^-?[1-9]\d{0,2}(,\d{3})+$"
_COMPACT_DAY = r"(19|20)\d\d[01]\d[0-3]\d"
_ISO_START = r"\d{4}(-(0\d|1[0-2])?(-[0-3]?\d?([T ].*)?)?)?"
_ISO_DAY = r"^\d{4}-\d\d-\d\d$"
_LEAST_SHARE_OF_NUMBERS = 0.5
"""The formula already uses the column as a number, so it takes only half of its values to agree."""


class TextSide(NamedTuple):
    """What to put in place of the two sides of a comparison."""

    value: pl.Expr | None = None
    """What replaces the column. None leaves it as it is."""
    texts: Sequence[str] | None = None
    """What replaces the constants, if the comparison is still one of text."""
    date_format: DateFormat | None = None


def holds_numbers(column: TextColumn) -> bool:
    return column.share_of_numbers >= _LEAST_SHARE_OF_NUMBERS


def read_present(column: TextColumn) -> pl.Expr:
    """The text, with null for words such as NA where they stand among numbers, truth words or dates."""
    is_typed = holds_numbers(column) or column.holds_truth or find_date_formats(column.sample)
    return pl.when(~is_missing(column.text)).then(column.text) if is_typed and len(column.sample) else column.text


def read_value(column: TextColumn, name: str) -> pl.Expr | None:
    """The truth values, numbers or times that a column of text stands for. None if it is just text."""
    if column.holds_truth and column.has_any(as_boolean(TEXT).is_not_null() & as_number(TEXT).is_null()):
        return as_boolean(column.text)
    if holds_numbers(column):
        return _read_numbers(column, name)
    return read_times(column, column.dates, name) if column.dates else None


def read_for_comparison(column: TextColumn, name: str, relation: Relation, constants: Sequence[Constant]) -> TextSide:
    """Read a column as whatever the constants are: truth values, dates, numbers, versions or plain text."""
    kinds = {each.kind for each in constants}
    if relation == "is":
        if kinds == {"truth"}:
            return TextSide(as_boolean(column.text))
        return TextSide(read_present(column))
    constants = [each for each in constants if each.kind != "null"]
    numbers = [parse_number(each) for each in constants]
    could_be_dates = None in numbers or all(re.fullmatch(_COMPACT_DAY, each.text) for each in constants)
    if could_be_dates and kinds != {"number"} and (side := _read_for_dates(column, name, relation, constants)):
        return side
    if relation != "ordered":
        return _read_for_equality(column, name, constants)
    if kinds == {"text"}:
        return _read_for_quoted_range(column, name, constants)
    _require_numbers(column, name, constants)
    if column.sample.str.contains(LONG_ID).any() and not column.has_any(TEXT.str.contains(r"\d[.,eE]")):
        return TextSide(column.text.cast(pl.Int128, strict=False))
    return TextSide(_read_numbers(column, name))


def _read_for_quoted_range(column: TextColumn, name: str, constants: Sequence[Constant]) -> TextSide:
    """For `<` and the like against quoted text.

    Versions go by their parts and numbers by their size. Words, and codes such as 007, go by their letters.
    """
    texts = [each.text for each in constants]
    if all(re.fullmatch(VERSION, text) for text in texts) and column.holds_versions:
        return TextSide(as_natural_key(column.text), list(map(natural_key, texts)))
    _refuse_ordering_dates_by_letters(column, name, texts)
    numbers = [parse_number(each) for each in constants]
    if None in numbers or not holds_numbers(column) or column.sample.str.contains(CODE).any():
        return TextSide()
    # A value that is not a number is compared as text. It counts as +inf if it sorts after every constant, and as -inf
    # if before them all.
    word = read_present(column)
    beyond = pl.when(word > max(texts)).then(math.inf).when(word < min(texts)).then(-math.inf)
    return TextSide(_read_numbers(column, name).fill_null(beyond.when(word.is_not_null()).then(numbers[0])))


def _refuse_ordering_dates_by_letters(column: TextColumn, name: str, texts: Sequence[str]) -> None:
    """Refuse a bare year or an impossible date, unless the column's dates start with the year as it does.

    Only then do the letters sort as the dates would.
    """
    for text in (each for each in texts if re.fullmatch(_ISO_START, each)):
        year_first = r"^\d{4}-" if "-" in text else r"^\d{4}"
        if not column.sample.str.contains(year_first).any() and column.dates:
            raise unclear_date_error(name, text)


def _read_numbers(column: TextColumn, name: str) -> pl.Expr:
    if column.holds_truth:
        return as_outcome(column.text).fill_nan(None)
    if not column.has_decimal_commas and column.has_any(TEXT.str.contains(_THOUSANDS)):
        raise CalframeError(
            f"{quote(name)} holds numbers with a comma that could be a decimal mark or a thousands separator. "
            f"For thousands, write REPLACE({name}, ',', '') in its place."
        )
    return as_number(column.text, decimal_comma=column.has_decimal_commas).fill_nan(None)


def _require_numbers(column: TextColumn, name: str, constants: Sequence[Constant]) -> None:
    if not (column.holds_truth or column.has_any(IS_NUMBER)):
        raise CalframeError(
            f"{quote(name)} holds text such as {quote_list(column.sample, 3)}, which cannot be compared with "
            f"{constants[0].text}. Compare it with text in single quotes."
        )


def _read_for_equality(column: TextColumn, name: str, constants: Sequence[Constant]) -> TextSide:
    """For `=` and `IN`.

    A number first matches its own spelling, so 1.10 does not match 1.1 if the column has both. Failing that, it matches
    any spelling of that number.
    """
    unquoted = [each for each in constants if each.kind != "text" or _is_true_or_false(each, column)]
    if not unquoted:
        return TextSide()
    label, text_by_number = as_label(column.text, pl.String()), {}
    texts = [
        _normalise_label(each.text) if each.kind != "text" or len(unquoted) < len(constants) else each.text
        for each in constants
    ]
    for constant, text in zip(constants, texts, strict=True):
        if constant not in unquoted or re.match(IDENTIFIER, text):
            continue
        if constant.kind != "number" or column.holds_truth or is_measurement(name):
            text_by_number[parse_number(constant)] = text
        elif not column.has_any(as_label(TEXT, pl.String()) == text):
            _require_numbers(column, name, [constant])
            text_by_number[parse_number(constant)] = text
    number = as_outcome(column.text) if any(each.kind != "number" for each in unquoted) else _read_numbers(column, name)
    respelled = number.replace_strict(
        pl.Series(list(text_by_number), dtype=pl.Float64),
        pl.Series(text_by_number.values(), dtype=pl.String),
        default=None,
    )
    present = ~is_missing(column.text) | label.is_in(texts)
    return TextSide(pl.coalesce(respelled, pl.when(present).then(label)), texts)


def _is_true_or_false(constant: Constant, column: TextColumn) -> bool:
    """Whether a quoted 'true' or 'false' means the truth value. It does on a CSV, so it must on other formats."""
    return constant.text.lower() in ("true", "false") and column.holds_truth


def _normalise_label(text: str) -> str:
    return str(pl.select(as_label(pl.lit(text), pl.String())).item())


def _read_for_dates(
    column: TextColumn, name: str, relation: Relation, constants: Sequence[Constant]
) -> TextSide | None:
    """For constants that are dates. None if the column should be compared as text after all."""
    times = [parse_one_time(each.text) for each in constants]
    is_typed_as_time = any(each.kind == "time" for each in constants)
    if not (all(times) or is_typed_as_time or (relation == "ordered" and not _are_words_or_iso_prefixes(constants))):
        return None
    is_iso = all(times) and all(re.match(_ISO_DAY, each.text) for each in constants)
    if is_iso and not column.has_any(~TEXT.str.contains(_ISO_DAY)):
        # Such text sorts as its dates do. Left as it is, it lets polars skip folders and row groups.
        return TextSide(texts=[each.text for each in constants])
    if (dates := column.dates) is None:
        if is_typed_as_time:
            raise CalframeError(f"{quote(name)} holds no dates, but text such as {quote_list(column.sample, 3)}.")
        return None
    if relation != "ordered" and not is_typed_as_time and dates.ambiguous and not is_iso:
        return None
    clock = read_times(column, dates, name)
    if dates.format.has_offsets and all(own and own[0].tzinfo for own in times):
        return TextSide(dates.format.parse_in_utc(column.text).dt.replace_time_zone("UTC"))
    return TextSide(clock, date_format=dates.format)


def _are_words_or_iso_prefixes(constants: Sequence[Constant]) -> bool:
    """Whether they are words, or the start of a date such as '2026-05-04T09', by which text can be ordered as it is."""
    return all(each.kind == "text" and re.fullmatch(rf"\D*|{_ISO_START}", each.text) for each in constants)


def read_times(column: TextColumn, dates: DateReading, name: str) -> pl.Expr:
    """A column of text as dates or times. One that is ambiguous is refused."""
    if dates.ambiguous:
        either = " or ".join(f"STRPTIME({name}, '{spelling}')" for spelling in dates.choices)
        raise CalframeError(
            f"{quote(dates.ambiguous)} in {quote(name)} could have the day or the month first. "
            f"In its place write {either}."
        )
    if dates.misfit:
        raise CalframeError(
            f"{quote(name)} holds dates, but also values such as {quote(dates.misfit)}, which is none. Mend those. "
            f"If it stands for no date, write NULLIF({name}, {spell_text(dates.misfit)}) in its place."
        )
    times = dates.format.parse(column.text)
    return times if dates.format.has_times else times.dt.date()
