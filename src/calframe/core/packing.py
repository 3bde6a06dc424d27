"""Grouping by one integer in place of a cell and several text keys.

polars groups by one integer a sixth faster than by two strings, and three times faster once there
are a few hundred thousand cells. The cell takes the integer's lowest bits, and each key's code the next few.
"""

from collections.abc import Collection, Mapping

import polars as pl

from calframe.values.keys import is_text

_BITS = 63


def grouped(
    rows: pl.LazyFrame,
    keys: list[str],
    cell: pl.Expr,
    aggregates: Mapping[str, pl.Expr],
    *,
    packable: Collection[str],
    cells: int | None,
    most_rows: int | None,
) -> pl.LazyFrame:
    """`rows.group_by(*keys, cell).agg(aggregates)`, for a cell from -1 to `cells - 1`, or any if that is None.

    A key has no more values than there are rows, so `most_rows` bounds the bits that its codes need.
    """
    schema = rows.collect_schema()
    cell_bits = 0 if cells is None else cells.bit_length()
    # Room is left for null, and for codes that threads reserve and do not use.
    key_bits = 33 if most_rows is None else (most_rows + most_rows // 64 + 64).bit_length()
    texts = [key for key in keys if key in packable and is_text(schema[key])][: (_BITS - cell_bits) // key_bits]
    if len(texts) + (cells is not None) < 2:
        return rows.group_by(*keys, cell.alias("cell")).agg(**aggregates)
    # Unpacking needs cells from 0, so 1 is added: after grouping, where it is done once a cell and not once a row.
    word, null = pl.col("word") + int(cells is not None), (1 << key_bits) - 1
    dtype = pl.Int32 if cell_bits + len(texts) * key_bits < 32 else pl.Int64
    packed = pl.lit(0, dtype) if cells is None else cell.cast(dtype)
    unpacked = {} if cells is None else {"cell": (word % (1 << cell_bits) - 1).cast(pl.Int32)}
    for position, key in enumerate(texts):
        # A dictionary of its own keeps the codes small, and is freed with the query.
        coded, step = pl.Categorical(pl.Categories.random()), 1 << (cell_bits + position * key_bits)
        code = pl.col(key).cast(pl.String).cast(coded).to_physical().cast(dtype, wrap_numerical=True)
        packed += code.fill_null(null) * step
        found = word // step % (1 << key_bits)
        text = pl.when(found != null).then(found).cast(pl.UInt32).cat.to(coded).cast(pl.String)
        unpacked[key] = text.cast(schema[key])
    others: list[str | pl.Expr] = [key for key in keys if key not in texts]
    others += [cell.alias("cell")] if cells is None else []
    return rows.group_by(*others, packed.alias("word")).agg(**aggregates).with_columns(**unpacked).drop("word")
