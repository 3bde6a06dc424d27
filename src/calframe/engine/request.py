"""What an analysis asks of the executor, and what it gets back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from calframe.core.binning import Binning
from calframe.core.columns import Role
from calframe.core.grids import BLOCK, Grid
from calframe.core.reduce import Cells, SplitTest
from calframe.core.rows import CLUSTER_HASH, SCORE
from calframe.core.stored import Contents
from calframe.core.sums import WEIGHTS, Sum
from calframe.core.tally import merge_cells
from calframe.core.weights import has_weight_sums, with_outcome_weights

PART = pl.col("part")
LEAST_CLUSTER_HASH = Sum("least_cluster_hash", CLUSTER_HASH, power=0, fold="min")
GREATEST_CLUSTER_HASH = Sum("greatest_cluster_hash", CLUSTER_HASH, power=0, fold="max")


@dataclass(frozen=True, eq=False)
class Refinement:
    """Asks for cells in the order of a value, which are split until no test wants any split further.

    See `refiner.py`.
    """

    tests: tuple[SplitTest, ...]
    value: pl.Expr = SCORE
    ends: tuple[float, float] | None = None
    """For any value but the score: roughly its least and its greatest, to which the first cells are fitted."""
    first_bits: int | None = None
    """As in `Order`. None asks for an exact answer, which usually takes further scans."""

    @property
    def sums(self) -> tuple[Sum, Sum]:
        """Each cell's least and greatest value, which it carries beside the sums that were asked for."""
        return Sum("lowest", self.value, power=0, fold="min"), Sum("highest", self.value, power=0, fold="max")


@dataclass(frozen=True, eq=False)
class Request:
    """What to tally for each group."""

    sums: tuple[Sum, ...]
    grid: Grid = field(default_factory=Grid)
    binning: Binning | None = None
    """Adds the dimension `bin`."""
    refinement: Refinement | None = None
    """Adds the dimension `order`."""
    part: Role | None = None
    """Adds one more key, called `part`: whatever an analysis compares, such as the model, the period or the slice."""
    prepare: tuple[Callable[[pl.LazyFrame], pl.LazyFrame], ...] = ()
    """Changes to make to the plain rows first. They are made once, and so for every request of the same scan."""
    where: pl.Expr | None = None
    """Keeps only some of the plain rows. Beside a refinement, it must keep only valid ones."""
    most_cells: int = 0
    """How many cells it may make, where an earlier tally has shown that. Requests share a scan only if they fit."""
    most_groups: float = math.inf
    """With clearly more than this many, the scan gives up early with a `TooManyGroupsError`."""
    takes_codes: bool = False
    """Whether text keys may come as codes, by which millions of cells group three times faster. See `decode_keys`."""

    def keys(self, group_keys: Sequence[str]) -> list[str]:
        return [*group_keys, "part"] if self.part else list(group_keys)

    @property
    def part_column(self) -> str:
        """What the plain rows call the part, since each request of a scan may have its own."""
        return f"part: {self.part.name}" if self.part else ""

    @property
    def dimensions(self) -> list[str]:
        first = [*(["order"] if self.refinement else []), *(["bin"] if self.binning else [])]
        return list(dict.fromkeys([*first, *self.grid]))

    @property
    def has_quantile_bins(self) -> bool:
        return self.binning is not None and self.binning.strategy == "quantile"

    @property
    def usually_takes_one_scan(self) -> bool:
        return not self.has_quantile_bins and (self.refinement is None or self.refinement.first_bits is not None)

    def with_sums(self, *more: Sum) -> Self:
        return replace(self, sums=tuple(dict.fromkeys((*self.sums, *more))))

    def by_block(self) -> Self:
        """The request, also split by `block` of the rows' clusters or ids."""
        return replace(self, grid=Grid(**self.grid, block=BLOCK))

    def by_cluster(self, cluster: Role | None) -> Self:
        """If there is a cluster: the request split by `block`, with the sums that show whether the clusters are
        too few.
        """
        return self.by_block().with_sums(WEIGHTS, LEAST_CLUSTER_HASH, GREATEST_CLUSTER_HASH) if cluster else self


@dataclass(frozen=True, eq=False)
class Tally:
    """The answer to a request, for all the groups or for a shard of them."""

    request: Request
    keys: list[str]
    cells: pl.DataFrame
    """The keys, the request's dimensions, `count`, `dropped` and the sums."""
    binning: Binning | None = None
    """The request's binning; or that of stored tallies, which cannot be cut again."""
    edges: pl.DataFrame | None = None
    """For quantile bins: the keys, and each group's own `edges`."""
    contents: Contents = field(default_factory=Contents)
    """For stored tallies: what their rows were."""

    @classmethod
    def concatenate(cls, shards: Sequence[Self]) -> Self:
        edges = [shard.edges for shard in shards if shard.edges is not None]
        cells = pl.concat(shard.cells for shard in shards)
        return replace(shards[0], cells=cells, edges=pl.concat(edges) if edges else None)

    def cells_along(self, dimension: str, level: float = 0.95) -> Cells:
        """The cells along one dimension, added up over all the others except `block`."""
        request = self.request.with_sums(*self.request.refinement.sums) if self.request.refinement else self.request
        cells, sums, dimensions = self.cells.lazy(), request.sums, request.dimensions
        kept = [name for name in dimensions if name in (dimension, "block")]
        if kept != dimensions:
            cells = merge_cells(cells, [*self.keys, *kept], sums).collect().lazy()
        cells, bins = cells.rename({dimension: "cell"}), self.binning.count if self.binning else None
        blocks = cells if "block" in kept else None
        whole = cells if blocks is None else merge_cells(blocks, [*self.keys, "cell"], sums)
        return Cells(
            with_outcome_weights(whole, self.keys, sums),
            self.keys,
            level,
            bins,
            blocks,
            has_weight_sums(sums),
            bool(self.contents.is_clustered),
        )
