"""Hashes of ids that do not depend on the type that the id is stored in."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import xor

import polars as pl

from calframe.core.columns import Role
from calframe.values.keys import is_text

BLOCKS = 256
"""Clusters are hashed into this many blocks.

The jackknife leaves out a block at a time, so its memory does not grow with the number of clusters.
"""


def stable_hash(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A UInt64 that is the same for every integer width, and for String, Categorical and Enum."""
    if dtype.is_integer():
        return _mix(value.cast(pl.UInt64, wrap_numerical=True))
    if dtype.is_float():
        # pandas stores integer ids as floats as soon as one is missing.
        whole = value.cast(pl.Int64, strict=False)
        as_integer = stable_hash(whole, pl.Int64())
        return pl.when(whole == value).then(as_integer).otherwise(value.cast(pl.Float64).hash())
    return (value.cast(pl.String) if is_text(dtype) else value).hash()


def hash_id(id: Role, schema: pl.Schema) -> pl.Expr:
    """An id's `stable_hash`, or null if it is missing: rows without an id are not the same example."""
    return pl.when(id.expr.is_not_null()).then(stable_hash(id.expr, id.dtype(schema)))


def hash_together(roles: Sequence[Role], schema: pl.Schema) -> pl.Expr:
    """One `stable_hash` for several columns."""
    hashes = [stable_hash(role.expr, role.dtype(schema)).alias(str(at)) for at, role in enumerate(roles)]
    return pl.struct(hashes).hash() if hashes[1:] else hashes[0]


def hash_keys(keys: Iterable[str], schema: pl.Schema) -> pl.Expr:
    """A UInt64 for each group, which is the same in every process."""
    # A Categorical hashes by its code, which differs between processes.
    values = (pl.col(key).cast(pl.String) if schema[key] == pl.Categorical else pl.col(key) for key in keys)
    return reduce(xor, (value.hash(seed).fill_null(0) for seed, value in enumerate(values)))


def hash_to_bucket(hashed: pl.Expr, buckets: int) -> pl.Expr:
    """A number from 0 to `buckets - 1`. It is taken from the hash's high bits, which are the best mixed."""
    return (hashed // pl.lit(2**64 // buckets + 1, pl.UInt64)).cast(pl.Int32, wrap_numerical=True)


def _mix(bits: pl.Expr) -> pl.Expr:
    """Scramble an integer: multiply, fold the halves together, and multiply again.

    One multiplication would leave consecutive ids in a pattern.
    """
    spread = bits * pl.lit(0x9E3779B97F4A7C15, pl.UInt64)
    return (spread ^ (spread // pl.lit(2**32, pl.UInt64))) * pl.lit(0xD6E8FEB86659FD93, pl.UInt64)
