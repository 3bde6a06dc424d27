"""Keys and labels: as text to show, and matched across the types that they are stored in."""

from collections.abc import Iterable

import polars as pl

EXACT_INTEGERS = 2**53
"""From here on a Float64 no longer tells neighbouring integers apart."""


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
    """Text under which 0 and 0.0 agree, to compare labels or keys that are stored in different types."""
    return as_text(value, dtype).str.replace(r"^(-?\d+)\.0+$", "${1}")


def as_name(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Text to show a key by. A null reads null, so the word itself gains quotes."""
    return as_text(value, dtype).replace("null", '"null"').fill_null("null")


def common_type(stored: Iterable[pl.DataType]) -> pl.DataType | None:
    """A type that holds the values of all these, if there is such a type."""
    types = list(dict.fromkeys(stored))
    types = [dtype for dtype in types if dtype != pl.Null] or types
    if len(types) == 1:
        return types[0]
    loose = [pl.String() if is_text(t) else pl.List(t.inner) if isinstance(t, pl.Array) else t for t in types]
    if len({dtype.is_nested() for dtype in loose}) > 1:
        return None
    try:
        frames = [pl.LazyFrame(schema={"value": dtype}) for dtype in loose]
        return pl.concat(frames, how="vertical_relaxed").collect_schema()["value"]
    except pl.exceptions.PolarsError:
        return None


def cast_key(value: pl.Expr, stored: pl.DataType, wanted: pl.DataType) -> pl.Expr:
    """A Float32 goes by way of text, since widened bit by bit its 0.1 would not be a Float64's 0.1."""
    return (value.cast(pl.String) if stored == pl.Float32 else value).cast(wanted)


def align_keys(*keys: tuple[pl.Expr, pl.DataType]) -> list[pl.Expr]:
    """Each of these keys, given with its type, in a form in which equal values of theirs compare equal."""
    types = [dtype for _, dtype in keys]
    if len(set(types)) == 1 and not is_text(types[0]):
        return [value for value, _ in keys]
    common = common_type(types) if all(map(is_numberlike, types)) else None
    if common is None:
        return [as_label(value, dtype) for value, dtype in keys]

    def as_number(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        number = cast_key(value, dtype, common)
        if common.is_float() and not dtype.is_float():
            # An id too long for a float must match nothing, rather than its neighbour.
            return pl.when(number.abs() < EXACT_INTEGERS).then(number)
        return number

    return [as_number(value, dtype) for value, dtype in keys]
