"""Exact quantiles per group, in a few passes and without holding the rows.

Each pass is a tally on the leading bits of the values. It shows which cell holds each wanted
rank, and the next pass splits only those cells.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import polars as pl

from calframe.core.grids import Grid, count_below
from calframe.core.rows import VALID, WEIGHT
from calframe.core.sums import TOTAL, Sum
from calframe.core.tally import CELL

Histogram: TypeAlias = Callable[[Grid, tuple[Sum, ...]], pl.DataFrame]

_FIRST_SHIFT = 49
_CELLS_PER_PASS = 100_000
_RANK, _MASS = pl.col("rank"), pl.col("mass")


@dataclass(frozen=True, eq=False)
class QuantileSearch:
    """Finds the quantiles of one column of the plain rows."""

    keys: list[str]
    value: pl.Expr
    ordinal: Callable[[pl.Expr], pl.Expr]
    weighted: bool

    def edges(self, histogram: Histogram, probabilities: Sequence[float]) -> pl.DataFrame:
        """The keys and `edges`: a list of quantiles, equal to `numpy.percentile`'s.

        A weight counts as that many rows. Where a group has weights below 1, its lightest row
        counts as one, so that weights which sum to 1 work too.
        """
        sums = (TOTAL, Sum("low", self.value, 0, "min"), Sum("high", self.value, 0, "max"))
        lightest = Sum("lightest", WEIGHT, 0, "min")
        shift = _FIRST_SHIFT
        cells = histogram(Grid(partial(self._cells, shift)), (*sums, lightest) if self.weighted else sums)
        unit = lightest.col.min().clip(upper_bound=1) if self.weighted else pl.lit(1.0)
        groups = cells.group_by(self.keys).agg(TOTAL.col.sum(), unit=unit).with_row_index("group")
        wanted = _wanted_ranks(groups, probabilities)
        groups, parent, found = groups.drop("weight"), pl.lit(0, pl.Int64), []
        while True:
            located = _locate(wanted, cells.join(groups, on=self.keys, nulls_equal=True), parent)
            found.append(located.drop_nulls("value").select("group", "edge", "upper", "fraction", "value"))
            located = located.filter(pl.col("value").is_null())
            wanted = located.select(*wanted.drop("parent").columns, parent=CELL)
            if wanted.is_empty():
                return groups.join(_interpolate(pl.concat(found)), on="group").select(*self.keys, "edges")
            parents = wanted.select("group", "parent").unique().join(groups, on="group")
            few_left = located.unique(["group", "cell"])["count"].sum() <= 10 * _CELLS_PER_PASS
            step = shift if few_left else min(shift, max(6, (_CELLS_PER_PASS // parents.height).bit_length()))
            shift, parent = shift - step, CELL // 2**step
            cells = histogram(Grid(partial(self._children, shift, parent, parents)), sums)

    def _cells(self, shift: int, rows: pl.LazyFrame) -> pl.LazyFrame:
        counted = VALID & self.value.is_finite() & ((WEIGHT > 0) if self.weighted else True)
        return rows.filter(counted).with_columns(cell=self.ordinal(self.value) // 2**shift)

    def _children(self, shift: int, parent: pl.Expr, parents: pl.DataFrame, rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = self._cells(shift, rows).with_columns(parent=parent)
        # Most rows are in no group's wanted cell, which is much cheaper to tell than to join on the keys.
        rows = rows.filter(pl.col("parent").is_in(parents["parent"].unique().implode()))
        return rows.join(parents.lazy(), on=[*self.keys, "parent"], how="semi", nulls_equal=True)


def quantile_grid(edges: pl.DataFrame, keys: list[str], value: pl.Expr, bins: int) -> Grid:
    """Put rows in their own group's right-closed bins, so that equal values are never split."""
    inner = edges["edges"].list.slice(1, bins - 1).explode()
    starts = edges.select(*keys, start=pl.int_range(pl.len(), dtype=pl.Int32) * (bins - 1))

    def grid(rows: pl.LazyFrame) -> pl.LazyFrame:
        if inner.is_empty():
            return rows.with_columns(cell=pl.lit(0, pl.Int32))
        rows = rows.join(starts.lazy(), on=keys, how="left", nulls_equal=True)
        rows = count_below(rows, value, inner, start=pl.col("start"), length=pl.lit(bins - 1), longest=bins - 1)
        return rows.rename({"below": "cell"})

    return Grid(grid, bins)


def _in_units(weight: pl.Expr) -> pl.Expr:
    # Rounded, so that ten weights of 0.1 make ten rows and not 9.999999999999998.
    return (weight / pl.col("unit")).round(6)


def _wanted_ranks(groups: pl.DataFrame, probabilities: Sequence[float]) -> pl.DataFrame:
    """The two ranks that each quantile lies between."""
    # scikit-learn goes through percentages, and the rounding on the way can move an edge past a score.
    levels = pl.DataFrame({"level": [p * 100 / 100 for p in probabilities]}).with_row_index("edge")
    last = _in_units(TOTAL.col) - 1
    position = last * pl.col("level")
    return (
        groups.select("group", "weight", "unit")
        .join(levels, how="cross")
        .join(pl.DataFrame({"upper": [False, True]}), how="cross")
        .select(
            "group",
            "edge",
            "upper",
            fraction=position - position.floor(),
            rank=pl.min_horizontal(position.floor() + pl.col("upper"), last),
            parent=pl.lit(0, pl.Int64),
        )
    )


def _locate(wanted: pl.DataFrame, cells: pl.DataFrame, parent: pl.Expr) -> pl.DataFrame:
    """Find each rank's cell and its rank within it, and its `value` where the cell gives that away."""
    cells = (
        cells.select("group", "cell", "count", "low", "high", parent=parent, mass=_in_units(TOTAL.col))
        .sort("cell")
        .with_columns(before=(_MASS.cum_sum() - _MASS).over("group", "parent").round(6))
    )
    low, high = pl.col("low"), pl.col("high")
    return (
        wanted.sort("rank")
        .join_asof(cells, left_on="rank", right_on="before", by=["group", "parent"], check_sortedness=False)
        .with_columns(rank=(_RANK - pl.col("before")).round(6))
        .with_columns(value=pl.when((low == high) | (_RANK < 1)).then(low).when(_RANK >= _MASS - 1).then(high))
    )


def _interpolate(found: pl.DataFrame) -> pl.DataFrame:
    """Blend each pair of neighbours from the nearer one, as NumPy does, to agree to the last bit."""
    low, high, fraction = pl.col("low"), pl.col("high"), pl.col("fraction")
    blend = pl.when(fraction < 0.5).then(low + (high - low) * fraction).otherwise(high - (high - low) * (1 - fraction))
    return (
        found.group_by("group", "edge")
        .agg(fraction.first(), low=pl.col("value").min(), high=pl.col("value").max())
        .sort("group", "edge")
        .group_by("group", maintain_order=True)
        .agg(edges=blend)
    )
