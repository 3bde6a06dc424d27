"""Metrics of a study, with a pass for each grid that they need."""

import math
from collections.abc import Iterator, Sequence

import polars as pl

from calframe.api.study import Study
from calframe.core.sums import TOTAL, Sum
from calframe.core.tally import Grid
from calframe.errors import counted, shown, warn
from calframe.metrics.clusters import CLUSTER_SUMS, FEW_CLUSTERS, groups_with_few_clusters
from calframe.metrics.metric import Cells, Metric, reduce_cells, sums_of


def cells_of(
    study: Study,
    grid: Grid | None,
    sums: tuple[Sum, ...],
    level: float,
    *,
    blocks: bool,
    clustered: bool = True,
    max_groups: float = math.inf,
) -> Iterator[Cells]:
    """The study's cells, a share of its groups at a time; with `blocks` of clusters or, if not `clustered`, of ids."""
    few, clustered = 0, blocks and clustered
    kept = tuple(dict.fromkeys((*sums, TOTAL, *CLUSTER_SUMS))) if clustered else sums
    for tally in study.tallies(grid, kept, blocks=blocks, max_groups=max_groups):
        few += groups_with_few_clusters(tally, study.keys) if clustered else 0
        yield Cells.of(tally, study.keys, sums, level)
    if few:
        keys = " and ".join(shown(key.name) for key in study.roles.keys)
        where = f" in {counted(few, 'group')} by {keys}" if keys else ""
        warn(f"There are fewer than {FEW_CLUSTERS} clusters{where}. So few give a rough interval, and one gives none.")


def figures(study: Study, metrics: Sequence[Metric], level: float = 0.95) -> pl.DataFrame:
    """The keys, `count`, `dropped` and the metrics."""
    clustered = study.roles.unit is not None
    table = None
    for grid in dict.fromkeys(metric.grid for metric in metrics):
        sharing = [metric for metric in metrics if metric.grid is grid]
        blocks = clustered and any(metric.uses_clusters for metric in sharing)
        parts = cells_of(study, grid, sums_of(sharing), level, blocks=blocks)
        found = pl.concat(reduce_cells(cells, sharing) for cells in parts)
        table = found if table is None else table.join(found.drop("count", "dropped"), on=study.keys, nulls_equal=True)
    assert table is not None
    for metric in metrics:
        if clustered and metric.needs_independence:
            warn(f"{metric.name} is null: it assumes independent rows, and these are clustered.")
            table = table.with_columns(pl.lit(None, metric.dtype).alias(metric.name))
    warn_of_certain_misses(table, "log_loss")
    return table


def warn_of_certain_misses(table: pl.DataFrame, column: str) -> None:
    if column in table.columns and (infinite := int(table[column].is_infinite().sum())):
        warn(f"{column} is infinite in {counted(infinite, 'group')}: a score of exactly 0 or 1 was wrong.")
