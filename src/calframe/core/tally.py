"""The tally: sums per group and cell, which merge by addition.

A cell is a bin, or a step of a finer grid. Bad rows go to a cell of their own, so the pass that
sums the good rows also counts the bad ones.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import xor
from typing import TypeAlias

import polars as pl

from calframe.core.hashing import BLOCKS, bucket
from calframe.core.packing import grouped
from calframe.core.rows import UNIT, VALID, WEIGHT, Roles
from calframe.core.sums import COUNT, Sum

CELL = pl.col("cell")
BAD_CELL = -1

Grid: TypeAlias = Callable[[pl.LazyFrame], pl.LazyFrame]
"""Adds the integer column `cell` to plain rows."""


def grid_of(cell: pl.Expr) -> Grid:
    return lambda rows: rows.with_columns(cell=cell)


@dataclass(frozen=True)
class Share:
    """The groups whose `keys` hash to one of `count` parts."""

    keys: tuple[str, ...]
    position: int
    count: int

    def of(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        schema = rows.collect_schema()
        # A Categorical hashes by its code, which differs between processes.
        values = (pl.col(key).cast(pl.String) if schema[key] == pl.Categorical else pl.col(key) for key in self.keys)
        hashed = reduce(xor, (value.hash(seed).fill_null(0) for seed, value in enumerate(values)))
        return rows.filter(hashed % self.count == self.position)


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to tally any shard of a dump."""

    roles: Roles
    grid: Grid
    sums: tuple[Sum, ...]
    blocks: bool = False
    """Whether to split each cell by a hash of the unit, for standard errors."""
    cells: int | None = None
    """How many cells the grid has, if that is known and few."""
    share: Share | None = None

    @property
    def index(self) -> list[str]:
        return [*self.roles.key_columns, "cell", *(["block"] if self.blocks else [])]

    def tally(
        self, frame: pl.LazyFrame, constants: Mapping[str, object] | None = None, most_rows: int | None = None
    ) -> pl.LazyFrame:
        """The keys, `cell`, `block` if asked for, `count` and the sums.

        `constants` are columns known to hold one value, which need be neither decoded nor hashed.
        `most_rows`, where known, allows narrow counters and codes, which are faster.
        """
        rows = self.roles.rows(frame)
        fixed = self._fixed_keys(rows.collect_schema(), constants or {})
        rows = rows.with_columns(**fixed)
        rows = self.grid(self.share.of(rows) if self.share else rows)
        cell = pl.when(VALID).then(CELL).otherwise(BAD_CELL)
        if self.blocks:
            # One packed key is much cheaper to group by than two.
            cell = pl.when(VALID).then(CELL * BLOCKS + bucket(UNIT, BLOCKS)).otherwise(BAD_CELL)
        aggregates, copies = self._aggregates(bounded=most_rows is not None and most_rows < 2**32)
        free = [key for key in self.roles.key_columns if key not in fixed]
        span = self.cells and self.cells * (BLOCKS if self.blocks else 1)
        cells = grouped(rows, free, cell, aggregates, cells=span, most_rows=most_rows).with_columns(**fixed, **copies)
        if self.blocks:
            cells = cells.with_columns(cell=CELL // BLOCKS, block=(CELL % BLOCKS).cast(pl.UInt8))
        return cells.select(*self.index, COUNT.cast(pl.Int64), *(s.col.cast(pl.Float64) for s in self.sums))

    def merge(self, tallies: list[pl.DataFrame]) -> pl.DataFrame:
        if len(tallies) == 1:
            return tallies[0]
        return pool(pl.concat(tallies).lazy(), self.index, self.sums).collect()

    def _fixed_keys(self, schema: pl.Schema, constants: Mapping[str, object]) -> dict[str, pl.Expr]:
        if not self.roles.keys:
            return self.roles.key_expressions
        return {
            column: pl.lit(constants[key.name]).cast(schema[column])
            for column, key in zip(self.roles.key_columns, self.roles.keys, strict=True)
            if key.plain and key.name in constants
        }

    def _aggregates(self, bounded: bool) -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
        """The aggregations to run, and the sums that merely equal one of them when no row has a weight."""
        aggregates = {"count": pl.len() if bounded else VALID.is_null().is_not_null().cast(pl.Int64).sum()}
        copies: dict[str, pl.Expr] = {}
        computed = {(id(None), "sum"): "count"}
        for wanted in self.sums:
            term = wanted.term
            if self.roles.weight and wanted.power:
                factor = WEIGHT.pow(wanted.power)
                # An infinite loss of weight 0 counts for nothing; the product would be NaN.
                term = factor if term is None else pl.when(WEIGHT > 0).then(factor * term).otherwise(0.0)
            elif (twin := computed.setdefault((id(term), wanted.fold), wanted.name)) != wanted.name:
                copies[wanted.name] = pl.col(twin)
                continue
            assert term is not None
            aggregates[wanted.name] = wanted.folded(term if bounded else term.cast(pl.Float64))
        return aggregates, copies


def pool(cells: pl.LazyFrame, index: Iterable[str], sums: Iterable[Sum]) -> pl.LazyFrame:
    """Add up the cells that agree on `index`."""
    counters = [name for name in ("count", "dropped") if name in cells.collect_schema()]
    return cells.group_by(*index).agg(pl.col(counters).sum(), *(s.folded(s.col) for s in sums))


def set_bad_rows_aside(cells: pl.DataFrame, sums: Iterable[Sum]) -> pl.DataFrame:
    """Move the bad cells' counts to `dropped`.

    The cells stay, empty, so that a group with only bad rows still has a row in the result.
    """
    good = CELL != BAD_CELL
    return cells.with_columns(
        *(pl.when(good).then(s.col).otherwise(0.0 if s.fold == "sum" else None) for s in sums),
        count=pl.when(good).then(COUNT).otherwise(0),
        dropped=pl.when(good).then(0).otherwise(COUNT),
    )
