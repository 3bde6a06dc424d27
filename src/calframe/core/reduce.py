"""From a tally to figures. A metric is the sums that it needs, and an expression that reduces them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

import polars as pl

from calframe.core.grids import Grid
from calframe.core.sums import COUNT, EqualByName, Sum

CELL = pl.col("cell")

SplitTest: TypeAlias = Callable[[pl.DataFrame, list[str]], pl.Series]
"""Says which cells must be split further. It gets the cells in order, with `lowest` and `highest`, and their keys."""
InAMean: TypeAlias = Literal["mean", "variance", "total", "p value", "undefined"]
"""How a metric goes into a mean over runs and categories.

Runs share their examples, so the first three are all averaged over runs. Over K categories, a `variance` is then
divided by K, and a `total` multiplied by it.
"""
_NOISE_IN_A_MEAN: dict[str, InAMean] = {
    "variance": "variance",
    "freedom": "total",
    "bias": "mean",
    "floor": "variance",
    "most_freedom": "total",
}


@dataclass(frozen=True, eq=False)
class Cells:
    """A tally along one dimension, which is named `cell` here, ready to be reduced. Some cells may be empty."""

    frame: pl.LazyFrame
    """A row for each group and cell."""
    keys: list[str]
    level: float = 0.95
    """The confidence level of any intervals."""
    bins: int | None = None
    """How many bins there are, occupied or not."""
    blocks: pl.LazyFrame | None = None
    """Where rows come in clusters: the same sums, split by `block`."""
    is_weighted: bool = False
    hides_clusters: bool = False
    """Whether the rows came in clusters that the sums do not show. Their noise is then unknown."""

    @property
    def tail(self) -> float:
        """The probability that lies beyond each end of an interval."""
        return (1 - self.level) / 2


@dataclass(frozen=True, eq=False)
class Metric(EqualByName):
    """A figure for each group: the sums that it needs, and the expression that reduces them."""

    name: str
    figure: pl.Expr
    """Aggregates one group's cells."""
    sums: tuple[Sum, ...]
    prepare: Callable[[Cells], pl.LazyFrame] | None = None
    """Adds columns to the cells before they are aggregated. If metrics share one, it runs once."""
    grid: Grid | Literal["bin", "order", "any"] = "bin"
    """Which cells it needs: a grid of its own, the user's bins, cells in the order of the scores, or any cells."""
    dtype: pl.DataType = field(default_factory=pl.Float64)
    clusters: Literal["ignored", "used", "undefined"] = "ignored"
    """What clustered rows do to it: nothing, they enter its variance, or they leave it undefined."""
    needs_iid_rows: bool = False
    """Whether it holds only for independent, unweighted rows in bins that were fixed in advance."""
    needs_vectors: bool = False
    """Whether it is about a row's whole class vector, and not one score."""
    unbounded: bool = False
    """Whether one wrong score of exactly 0 or 1 makes it infinite."""
    limits: tuple[float, float] = (0.0, 1.0)
    """The least and the greatest value that it can have. A gate's limit must lie between them."""
    better: Literal["lower", "higher"] | None = None
    """Which way a model should move it, if there is such a way."""
    needs_only_gaps: bool = False
    """Whether it needs of each bin only its gap, beside the group's weight. An expression then sums a third as much."""
    in_a_mean: InAMean = "mean"
    spread_of: "Metric | None" = None
    """Set if it is the standard deviation of another metric between runs."""
    caveats: tuple["Caveat", ...] = ()
    comparison: "ComparisonRule | None" = None
    """Present if models can be compared on it."""
    order: "Order | None" = None
    """Present if its grid is "order"."""

    @property
    def depends_on_clusters(self) -> bool:
        return self.clusters != "ignored" or self.needs_iid_rows


@dataclass(frozen=True)
class Order:
    """How finely a metric needs the rows to be ordered by score."""

    needs_split: SplitTest
    first_bits: int | None = None
    """For a metric that need not be exact: how fine the first cells are, which is usually fine enough for one scan."""


@dataclass(frozen=True, eq=False)
class Caveat:
    """A note or warning that goes with a metric. It applies to the groups in which `metric` is above 0."""

    metric: Metric
    tell: Callable[[pl.DataFrame, str], None]
    """Gives the message. It gets those groups' figures, and words such as " in 2 of 5 groups ('a', 'b')"."""
    makes_null: bool = False
    """Whether the metric does not hold in those groups."""


@dataclass(frozen=True, eq=False)
class ComparisonRule:
    """What it takes to tell a difference in a metric from noise."""

    noise: tuple[Metric, ...]
    """Five metrics of one model, by name:
    - `variance`, its degrees of `freedom`, and its upward `bias`;
    - `floor`, the least variance that a difference can have, and `most_freedom`, the most degrees of freedom.
    """
    shifts: Callable[[Cells], pl.LazyFrame]
    """For the jackknife: the keys, `block`, its `weight`, and the `shift` in the metric when that block is left out."""
    floor_follows_scores: bool = False
    """Whether the least variance of a paired difference shrinks as the two models' scores come closer together."""

    @classmethod
    def of(
        cls,
        noise: Mapping[str, pl.Expr],
        as_metric: Callable[[str, pl.Expr], Metric],
        shifts: Callable[[Cells], pl.LazyFrame],
        floor_follows_scores: bool = False,
    ) -> Self:
        metrics = (replace(as_metric(name, noise[name]), in_a_mean=rule) for name, rule in _NOISE_IN_A_MEAN.items())
        return cls(tuple(metrics), shifts, floor_follows_scores)


def sums_of(metrics: Iterable[Metric]) -> tuple[Sum, ...]:
    """The sums that these metrics need, each once."""
    return tuple(dict.fromkeys(wanted for metric in metrics for wanted in metric.sums))


def reduce(cells: Cells, metrics: Sequence[Metric]) -> pl.LazyFrame:
    """The keys, `count`, `dropped` and the metrics, which must share a dimension."""
    for prepare in dict.fromkeys(metric.prepare for metric in metrics if metric.prepare):
        cells = replace(cells, frame=prepare(cells))
    figures = (metric.figure.cast(metric.dtype).alias(metric.name) for metric in metrics)
    return cells.frame.group_by(cells.keys).agg(COUNT.sum(), pl.col("dropped").sum(), *figures)
