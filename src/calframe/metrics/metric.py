"""What a metric is: the sums it needs, and an expression that reduces them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from calframe.core.sums import COUNT, Sum
from calframe.core.tally import Grid, pool


@dataclass(frozen=True, eq=False)
class Cells:
    """A tally, ready to be reduced. Some of its cells may be empty."""

    frame: pl.LazyFrame
    """A row for each group and cell."""
    keys: list[str]
    level: float = 0.95
    clusters: pl.LazyFrame | None = None
    """The same sums for each block of clusters, where rows are not independent."""

    @classmethod
    def of(cls, tally: pl.DataFrame, keys: list[str], sums: Iterable[Sum], level: float) -> "Cells":
        if "block" not in tally.columns:
            return cls(tally.lazy(), keys, level)
        return cls(pool(tally.lazy(), [*keys, "cell"], sums).collect().lazy(), keys, level, tally.lazy())


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    figure: pl.Expr
    """Aggregates one group's cells."""
    sums: tuple[Sum, ...]
    prepare: Callable[[Cells], pl.LazyFrame] | None = None
    """Adds columns to the cells first. Metrics that share one run it once."""
    grid: Grid | None = None
    """Cells of its own, in place of the user's bins. Each grid takes a pass over the rows."""
    dtype: pl.DataType = field(default_factory=pl.Float64)
    uses_clusters: bool = False
    needs_independence: bool = False
    """Whether it has no valid form for clustered rows."""


def sums_of(metrics: Iterable[Metric]) -> tuple[Sum, ...]:
    return tuple(dict.fromkeys(wanted for metric in metrics for wanted in metric.sums))


def reduce_cells(cells: Cells, metrics: Sequence[Metric]) -> pl.DataFrame:
    """The keys, `count`, `dropped` and the metrics, which must share a grid."""
    for prepare in dict.fromkeys(metric.prepare for metric in metrics if metric.prepare):
        cells = replace(cells, frame=prepare(cells))
    figures = (metric.figure.cast(metric.dtype).alias(metric.name) for metric in metrics)
    return cells.frame.group_by(cells.keys).agg(COUNT.sum(), pl.col("dropped").sum(), *figures).collect()
