"""From a tally to figures. A metric is the sums that it needs, and an expression that reduces them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import polars as pl

from calframe.core.grids import Grid
from calframe.core.sums import COUNT, KnownByName, Sum
from calframe.core.tally import merge


@dataclass(frozen=True, eq=False)
class Cells:
    """A tally, ready to be reduced. Some of its cells may be empty."""

    frame: pl.LazyFrame
    """A row for each group and cell."""
    keys: list[str]
    level: float = 0.95
    bins: pl.Expr | None = None
    """How many bins there are, occupied or not."""
    blocks: pl.LazyFrame | None = None
    """The same sums for each block of clusters, where rows are not independent."""

    @classmethod
    def of(cls, tally: pl.LazyFrame, keys: list[str], sums: Iterable[Sum], level: float, bins: pl.Expr | None) -> Self:
        if "block" not in tally.collect_schema():
            return cls(tally, keys, level, bins)
        return cls(merge(tally, [*keys, "cell"], sums), keys, level, bins, tally)

    def coarsened(self, cell: pl.Expr, sums: Sequence[Sum]) -> Self:
        """On a grid whose cells are unions of these."""
        finest, index = (self.frame, ["cell"]) if self.blocks is None else (self.blocks, ["cell", "block"])
        return self.of(
            merge(finest.with_columns(cell=cell), [*self.keys, *index], sums), self.keys, sums, self.level, self.bins
        )

    @property
    def tail(self) -> float:
        return (1 - self.level) / 2


@dataclass(frozen=True, eq=False)
class Metric(KnownByName):
    name: str
    figure: pl.Expr
    """Aggregates one group's cells."""
    sums: tuple[Sum, ...]
    prepare: Callable[[Cells], pl.LazyFrame] | None = None
    """Adds columns to the cells first. Metrics that share one run it once."""
    grid: Grid | Literal["bins", "any"] = "bins"
    """The cells that it needs. Each grid takes a pass over the rows."""
    dtype: pl.DataType = field(default_factory=pl.Float64)
    clusters: Literal["ignored", "used", "undefined"] = "ignored"
    """What becomes of it when rows are not independent."""
    plain_only: bool = False
    """Whether it holds only for independent, unweighted rows in bins that were fixed in advance."""
    needs_vectors: bool = False
    """Whether it is about a row's whole class vector, and not one score."""
    unbounded: bool = False
    """Whether one wrong score of exactly 0 or 1 makes it infinite."""
    comparison: "Comparison | None" = None
    """Present if models can be compared on it."""
    unsettled: Callable[[pl.DataFrame, list[str]], pl.Series] | None = None
    """On `SCORE_ORDER`: which of these sorted cells could change the figure, if they were split."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """What it takes to tell a difference in a metric from noise."""

    better: Literal["lower", "higher"]
    noise: tuple[Metric, ...]
    """Gives one model's `variance`, its degrees of `freedom` and its upward `bias`; the `floor` of a difference's
    variance; and the `most_freedom` that a difference can have."""
    shifts: Callable[[Cells], pl.LazyFrame]
    """The keys, `block`, its `weight`, and the `shift` in the metric when that block is left out."""


def sums_of(metrics: Iterable[Metric]) -> tuple[Sum, ...]:
    return tuple(dict.fromkeys(wanted for metric in metrics for wanted in metric.sums))


def reduce(cells: Cells, metrics: Sequence[Metric]) -> pl.LazyFrame:
    """The keys, `count`, `dropped` and the metrics, which must share a grid."""
    for prepare in dict.fromkeys(metric.prepare for metric in metrics if metric.prepare):
        cells = replace(cells, frame=prepare(cells))
    figures = (metric.figure.cast(metric.dtype).alias(metric.name) for metric in metrics)
    return cells.frame.group_by(cells.keys).agg(COUNT.sum(), pl.col("dropped").sum(), *figures)


def on_tally(
    cells: pl.LazyFrame,
    function: Callable[[pl.DataFrame], pl.DataFrame],
    adds: Mapping[str, pl.DataType] | None = None,
) -> pl.LazyFrame:
    """Run Python on a whole tally from within a plan: to refuse bad rows, to warn, or to call a solver.

    A tally is small. The function must treat each group alone, since a filter on a key passes through it to the scan.
    """
    schema = pl.Schema({**cells.collect_schema(), **(adds or {})})
    return cells.map_batches(
        lambda whole: function(whole).select(schema.names()).cast(schema),
        schema=schema,
        predicate_pushdown=True,
        projection_pushdown=False,
        slice_pushdown=False,
    )
