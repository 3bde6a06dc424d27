"""Grouping by one integer in place of several dimensions and text keys.

polars groups by one integer a sixth faster than by two strings, and three times faster once there
are a few hundred thousand cells. The dimensions take the integer's lowest bits, and each key's code the next few.
"""

from collections.abc import Collection, Mapping

import polars as pl

from calframe.core.grids import Grid
from calframe.core.rows import VALID
from calframe.values.keys import is_text

BAD_CELL = -1
"""The index that a bad row has in every dimension."""

_OUR_CODES = "calframe"
_BITS = 63
_BITS_FOR_UNKNOWN_ROWS = 29
MOST_CELLS = 500_000_000
"""With fewer cells than this, no key can have had more values than those bits hold."""


def group_by_cell(
    rows: pl.LazyFrame,
    keys: list[str],
    grid: Grid,
    aggregates: Mapping[str, pl.Expr],
    *,
    packable: Collection[str],
    most_rows: int | None,
    keeps_codes: bool = False,
) -> pl.LazyFrame:
    """The same as `rows.group_by(*keys, **grid).agg(aggregates)`, but faster.

    `packable` names the keys that may be packed. A key has no more values than there are rows, so `most_rows` bounds
    the bits that its codes need. With `keeps_codes`, text that was packed stays in codes, until `decode_keys`.
    """
    schema, packed = rows.collect_schema(), _dimensions_that_fit(grid)
    cell_bits = packed.size.bit_length()
    # Room is left for null, and for codes that threads reserve and do not use.
    key_bits = _BITS_FOR_UNKNOWN_ROWS if most_rows is None else (most_rows + most_rows // 64 + 64).bit_length()
    text_keys = [key for key in keys if key in packable and is_text(schema[key])][: (_BITS - cell_bits) // key_bits]
    dtype = _integer_type(2 ** (cell_bits + len(text_keys) * key_bits) - 1)
    # A bad row's cell is -1, which would borrow from the keys' bits. Adding 1 undoes that, and is done after grouping,
    # once for each cell.
    grouped, null_code = pl.col("packed") + 1, (1 << key_bits) - 1
    packed_index, unpacked = _pack(packed).cast(dtype), _unpack(grouped % (1 << cell_bits) - 1, packed)
    for position, key in enumerate(text_keys):
        # A dictionary of its own keeps the codes small, and is freed with the query.
        dictionary, place_value = (
            pl.Categorical(pl.Categories.random(_OUR_CODES)),
            1 << (cell_bits + position * key_bits),
        )
        code = pl.col(key).cast(pl.String).cast(dictionary).to_physical().cast(dtype, wrap_numerical=True)
        packed_index += code.fill_null(null_code) * place_value
        grouped_code = grouped // place_value % (1 << key_bits)
        coded = pl.when(grouped_code != null_code).then(grouped_code).cast(pl.UInt32).cat.to(dictionary)
        unpacked[key] = coded if keeps_codes and schema[key] == pl.String else coded.cast(pl.String).cast(schema[key])
    columns = {name: _mark_bad_rows(dimension.index) for name, dimension in grid.items() if name not in packed}
    columns |= {"packed": packed_index} if packed or text_keys else {}
    others = [key for key in keys if key not in text_keys]
    cells = rows.group_by(*others, *(each.alias(name) for name, each in columns.items())).agg(**aggregates)
    return cells.with_columns(**unpacked).drop("packed", strict=False)


def decode_keys(table: pl.DataFrame) -> pl.DataFrame:
    """The table with text again in the keys that kept their codes."""
    types = ((name, dtype) for name, dtype in table.schema.items() if isinstance(dtype, pl.Categorical))
    return table.cast({name: pl.String for name, dtype in types if dtype.categories.namespace() == _OUR_CODES})


def _dimensions_that_fit(grid: Grid) -> Grid:
    """The dimensions of known size that fit in one integer together."""
    fitting = Grid()
    for name, dimension in grid.items():
        if dimension.size and fitting.size * dimension.size < 2 ** (_BITS - 1):
            fitting[name] = dimension
    return fitting


def _pack(grid: Grid) -> pl.Expr:
    """The dimensions as the digits of one number, the first of them highest."""
    cell = None
    for dimension in grid.values():
        index = dimension.index.cast(_integer_type(grid.size), wrap_numerical=True)
        cell = index if cell is None else cell * dimension.size + index
    return pl.lit(0) if cell is None else _mark_bad_rows(cell)


def _unpack(cell: pl.Expr, grid: Grid) -> dict[str, pl.Expr]:
    """Each dimension's index, from the number that `_pack` made."""
    indices, stride = {}, grid.size
    for name, dimension in grid.items():
        size = dimension.size or 1
        stride //= size
        index = pl.when(cell == BAD_CELL).then(BAD_CELL).otherwise(cell // stride % size)
        indices[name] = index.cast(_integer_type(size))
    return indices


def _mark_bad_rows(index: pl.Expr) -> pl.Expr:
    return pl.when(VALID).then(index).otherwise(BAD_CELL)


def _integer_type(greatest: int) -> pl.DataType:
    return pl.Int32() if greatest < 2**31 else pl.Int64()
