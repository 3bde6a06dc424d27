"""Keys and labels: as text to show, and matched across the types that they are stored in."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import polars as pl

from calframe.values.class_names import as_position, categories_of, has_word_names
from calframe.values.numbers import IDENTIFIER
from calframe.values.truth import as_boolean

EXACT_INTEGERS = 2**53
"""From here on a Float64 no longer tells neighbouring integers apart."""
_EXPONENT = r"^-?\d+(\.\d+)?[eE][-+]\d+$"
"""A number with a signed exponent, as programs print it. The sign keeps out hexadecimal ids such as 12e45."""
_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d"
_RANGE = re.compile(r"[\[(](-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?)), (-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?))[\])]")
_BOOLEANS = {word: word.lower() for word in ("True", "TRUE", "False", "FALSE")}


def is_text(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def is_numberlike(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def as_text(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Any single value as text, including those that polars will not cast."""
    if dtype == pl.Duration:
        return value.dt.to_string("polars")
    if dtype == pl.Binary:
        return value.map_elements(lambda raw: raw.decode(errors="backslashreplace"), pl.String)
    return value.cast(pl.String)


def as_label(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A value as text that is the same whichever program printed it.

    So 0, 0.0 and -0.0 agree, as do 1e-05 and 0.00001, True and true, and one time at any precision or offset. But 007
    stays apart from 7, and 1.10 from 1.1, since people mean those differently.
    """
    text = as_text(value, dtype)
    if is_text(dtype):
        exponent = pl.when(text.str.contains(_EXPONENT)).then(text)
        text = pl.coalesce(_reprint_number(exponent), text.replace(_BOOLEANS))
    if is_text(dtype) or dtype == pl.Datetime:
        text = pl.coalesce(_normalise_time(pl.when(text.str.contains(_ISO_TIME)).then(text)), text)
    return text.str.replace(r"^-(0)\.0+$|^(-?\d+)\.0+$", "${1}${2}")


def as_number_label(value: pl.Expr) -> pl.Expr:
    """Like `as_label`, for text that must match stored numbers. Like them, it does not tell 0.50 from 0.5."""
    text = value.cast(pl.String)
    number = pl.when(~text.str.contains(IDENTIFIER)).then(text)
    return as_label(pl.coalesce(_reprint_number(number), text), pl.String())


def _reprint_number(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False).cast(pl.String)


def _normalise_time(iso: pl.Expr) -> pl.Expr:
    """An ISO time in UTC if it has an offset, and without trailing zeros. Midnight becomes the date alone."""
    spaced = iso.str.replace("T", " ", literal=True)
    in_utc = spaced.str.to_datetime("%F %T%.f%#z", time_unit="ns", strict=False).dt.to_string("%F %T%.f")
    short = pl.coalesce(in_utc, spaced).str.replace(r"(\.\d*[1-9])0+$|\.0+$", "${1}")
    return short.str.replace(r"( \d\d:\d\d):00$", "${1}").str.strip_suffix(" 00:00")


def as_display_text(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A key as it is shown to people. A null is shown as null, so the word "null" itself gains quotes."""
    return as_text(value, dtype).replace("null", '"null"').fill_null("null")


def common_type(stored: Iterable[pl.DataType]) -> pl.DataType | None:
    """A type that holds the values of all these, if there is such a type."""
    types = list(dict.fromkeys(stored))
    types = [dtype for dtype in types if dtype != pl.Null] or types
    if len(types) == 1:
        return types[0]
    if any(dtype.is_nested() for dtype in types):
        return _common_nested_type(types)
    if all(dtype == pl.Enum for dtype in types):
        return _common_enum(types)
    # polars would take a date beside an integer for its number of days.
    kinds = {pl.Datetime if dtype == pl.Date else dtype.base_type() for dtype in types if not is_text(dtype)}
    if len(kinds) > 1 and any(dtype.is_temporal() for dtype in types):
        return None
    # And it would take a date beside a time with a zone for midnight in UTC.
    if pl.Date in types and any(getattr(dtype, "time_zone", None) for dtype in types):
        return None
    try:
        frames = [pl.LazyFrame(schema={"value": pl.String() if is_text(dtype) else dtype}) for dtype in types]
        common = pl.concat(frames, how="vertical_relaxed").collect_schema()["value"]
    except pl.exceptions.PolarsError:
        return None
    # It would also take the coarser unit of time.
    units = {getattr(dtype, "time_unit", None) for dtype in types}
    finest: Literal["ns", "us", "ms"] = "ns" if "ns" in units else "us" if "us" in units else "ms"
    if isinstance(common, pl.Datetime):
        return pl.Datetime(finest, common.time_zone)
    return pl.Duration(finest) if common == pl.Duration else common


def _common_nested_type(types: list[Any]) -> pl.DataType | None:
    if all(dtype in (pl.List, pl.Array) for dtype in types):
        inner = common_type(dtype.inner for dtype in types)
        return None if inner is None else pl.List(inner)
    if not all(dtype == pl.Struct for dtype in types):
        return None
    schemas = [dtype.to_schema() for dtype in types]
    names = dict.fromkeys(name for schema in schemas for name in schema)
    fields: dict[str, Any] = {name: common_type(own[name] for own in schemas if name in own) for name in names}
    return None if any(dtype is None for dtype in fields.values()) else pl.Struct(fields)


def _common_enum(types: list[pl.DataType]) -> pl.DataType:
    """The Enum that has all the others' categories in their order, or all of pandas' intervals. Otherwise text."""
    every = dict.fromkeys(name for dtype in types for name in categories_of(dtype))
    if all(ranges := [_RANGE.fullmatch(name) for name in every]) and ranges:
        return pl.Enum([own[0] for own in sorted(filter(None, ranges), key=lambda own: list(map(float, own.groups())))])
    longest = max(map(categories_of, types), key=len)
    position = {name: at for at, name in enumerate(longest)}
    orders = ([position.get(name, -1) for name in categories_of(dtype)] for dtype in types)
    agree = all(-1 not in order and order == sorted(order) for order in orders)
    return pl.Enum(longest) if agree else pl.String()


def cast_key(value: pl.Expr, stored: pl.DataType, wanted: pl.DataType) -> pl.Expr:
    """Cast a key to a wider type. A Float32 goes by way of text, so that its 0.1 becomes a Float64's 0.1."""
    return (value.cast(pl.String) if stored == pl.Float32 else value).cast(wanted)


def align_keys(*keys: tuple[pl.Expr, pl.DataType]) -> list[pl.Expr]:
    """Convert keys of different types, each given with its type, so that equal values compare equal."""
    if any(dtype.is_numeric() or dtype == pl.Boolean for _, dtype in keys):
        keys = tuple((as_position(key[0]), pl.Int64()) if has_word_names(key[1]) else key for key in keys)
    types = [dtype for _, dtype in keys]
    if len(set(types)) == 1 and not is_text(types[0]):
        return [value for value, _ in keys]
    if all(dtype in (pl.Date, pl.Datetime) for dtype in types):
        return [_as_common_time(value, dtype, types) for value, dtype in keys]
    if all(map(is_numberlike, types)) and (common := common_type(types)) is not None:
        return [_as_common_number(value, dtype, common) for value, dtype in keys]
    return [_as_common_label(value, dtype, types) for value, dtype in keys]


def _as_common_time(value: pl.Expr, dtype: pl.DataType, types: Sequence[pl.DataType]) -> pl.Expr:
    """Times that all have a zone are compared as instants. Otherwise each goes by its own clock."""
    unit: Literal["ns", "us"] = "ns" if any(getattr(each, "time_unit", None) == "ns" for each in types) else "us"
    zones = [getattr(each, "time_zone", None) for each in types]
    if all(zones):
        return value.dt.convert_time_zone(str(zones[0])).dt.cast_time_unit(unit)
    return (value.dt.replace_time_zone(None) if dtype == pl.Datetime else value).cast(pl.Datetime(unit))


def _as_common_number(value: pl.Expr, dtype: pl.DataType, common: pl.DataType) -> pl.Expr:
    number = cast_key(value, dtype, common)
    if common.is_float() and not dtype.is_float():
        # An id too long for a float must match nothing, rather than its neighbour.
        return pl.when(number.abs() < EXACT_INTEGERS).then(number)
    return number


def _as_common_label(value: pl.Expr, dtype: pl.DataType, types: Sequence[pl.DataType]) -> pl.Expr:
    if is_text(dtype) and pl.Boolean in types:
        return pl.coalesce(as_boolean(value).cast(pl.String), value.cast(pl.String))
    if (is_text(dtype) or dtype.is_decimal()) and any(each.is_float() or each.is_decimal() for each in types):
        return as_number_label(value)
    return as_label(value, dtype)
