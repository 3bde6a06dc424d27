"""One type for each column of several files, which holds all its values."""

from collections.abc import Collection, Sequence

import polars as pl

from calframe.core.columns import col
from calframe.io.reader import VERBATIM, Reader
from calframe.values.class_names import are_numbers_in_doubt, has_word_names
from calframe.values.keys import EXACT_INTEGERS, common_type, is_text


def choose_type(
    name: str, types: list[pl.DataType], readers: Sequence[Reader], keys: Collection[str]
) -> pl.DataType | None:
    """One type for a column that the files store in these. None if there is no such type."""
    if name.startswith(VERBATIM) and not _is_alike_in_all(name, readers):
        return None
    if len(types) > 1 and (times := [dtype for dtype in types if dtype == pl.Datetime]):
        types = [dtype for dtype in types if not is_text(dtype)] if name in keys else types
        return common_type(types or times)
    if are_numbers_in_doubt(types):
        return None
    if any(map(has_word_names, types)):
        # Whole numbers beside an Enum of words are its positions.
        types = [dtype for dtype in types if not dtype.is_integer()]
    dtype = common_type(types)
    if dtype == pl.Null and any(reader.syntax == "csv" and name in reader.schema for reader in readers):
        # An empty CSV column gets a real type, since few other programs read Null.
        return pl.String() if name in keys else pl.Float64()
    if dtype == pl.Float64 and any(map(_may_be_too_long, types)) and _has_long_numbers(name, readers):
        return pl.String()
    return dtype


def _is_alike_in_all(verbatim: str, readers: Sequence[Reader]) -> bool:
    """Whether every file with the column has its verbatim copy too. Otherwise the copy would lack their values."""
    name = verbatim.removeprefix(VERBATIM)
    with_values = [reader for reader in readers if reader.schema.get(name, pl.Null()) != pl.Null]
    stored = {reader.stored_types.get(name) for reader in with_values}
    return len(stored) <= 1


def _may_be_too_long(dtype: pl.DataType) -> bool:
    return dtype in (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128) or dtype.is_decimal()


def _has_long_numbers(name: str, readers: Sequence[Reader]) -> bool:
    """Whether a column holds numbers, such as ids, with too many digits for a Float64, which would change them."""

    def would_change(dtype: pl.DataType) -> pl.Expr:
        if dtype.is_decimal():
            return col(name).cast(pl.String).str.replace_all(r"\D", "").str.strip_chars("0").str.len_bytes() > 15
        return col(name).cast(pl.Float64).abs() >= EXACT_INTEGERS

    return any(
        reader.scan().select(would_change(dtype).any()).collect().item()
        for reader in readers
        if _may_be_too_long(dtype := reader.schema.get(name, pl.Null()))
        and not reader.syntax
        and name not in reader.conversions
    )
