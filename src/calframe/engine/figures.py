"""Metrics of an evaluation, with a pass for each grid that they need."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.grids import Grid
from calframe.core.reduce import Cells, Metric, on_tally, reduce, sums_of
from calframe.core.rows import UNIT
from calframe.core.stored import STORED_SUMS
from calframe.core.sums import TOTAL, Sum
from calframe.engine.evaluation import Evaluation
from calframe.engine.refinement import refined_cells
from calframe.errors import CalframeError, counted, option, shown, warn

FEW_CLUSTERS = 30

_FIRST_UNIT = Sum("first_unit", UNIT, power=0, fold="min")
_LAST_UNIT = Sum("last_unit", UNIT, power=0, fold="max")


def by_grid(metrics: Sequence[Metric]) -> dict[Grid | None, list[Metric]]:
    """None stands for the user's bins. Metrics that suit any grid ride on the first that takes one pass."""
    grids = [metric.grid for metric in metrics if metric.grid != "any" and not metric.unsettled] or ["bins"]
    passes: dict[Grid | None, list[Metric]] = {}
    for metric in metrics:
        grid = grids[0] if metric.grid == "any" else metric.grid
        passes.setdefault(grid if isinstance(grid, Grid) else None, []).append(metric)
    return passes


def check_metrics(evaluation: Evaluation, metrics: Iterable[Metric], name: str | None = None) -> None:
    """Refuse metrics that this evaluation cannot give."""
    rows = evaluation.rows
    for metric in metrics:
        called = f"The metric {name or metric.name}"
        if isinstance(metric.grid, Grid) or not set(metric.sums) <= set(STORED_SUMS):
            evaluation.require_rows(called)
        if metric.plain_only and (rows.unit or rows.weight or evaluation.spec.binning.strategy == "quantile"):
            raise CalframeError(f"{called} is not proven for clusters, weights or quantile bins. Leave those out.")
        if metric.needs_vectors and not evaluation.layout.has_vectors:
            raise CalframeError(
                f"{called} needs whole class vectors and their labels, a row an example. "
                f"Pass {option('probs')} or {option('logits')} with {option('label')}."
            )


def cells_of(
    evaluation: Evaluation,
    grid: Grid | None,
    sums: tuple[Sum, ...],
    *,
    blocks: bool,
    clustered: bool = True,
    max_groups: float = math.inf,
) -> Iterator[Cells]:
    """The cells, a share of the groups at a time; with `blocks` of clusters or, if not `clustered`, of ids."""
    clustered = blocks and clustered
    kept = tuple(dict.fromkeys((*sums, TOTAL, _FIRST_UNIT, _LAST_UNIT))) if clustered else sums
    for tally in evaluation.tallies(grid, kept, blocks=blocks, max_groups=max_groups):
        if clustered:
            tally = watched(evaluation, tally, partial(_warn_of_few_clusters, evaluation))
        yield Cells.of(tally, evaluation.keys, sums, evaluation.spec.level, evaluation.bin_count)


def figures(evaluation: Evaluation, metrics: Sequence[Metric]) -> pl.LazyFrame:
    """The keys, `count`, `dropped` and the metrics."""
    return _reduced(
        evaluation, [(sharing, _cells_for(evaluation, grid, sharing)) for grid, sharing in by_grid(metrics).items()]
    )


def figures_at_levels(evaluation: Evaluation, metrics: Sequence[Metric]) -> Callable[[float], pl.DataFrame]:
    """The same as a function of the confidence level, which reads the rows only once."""
    passes = [(sharing, list(_cells_for(evaluation, grid, sharing))) for grid, sharing in by_grid(metrics).items()]
    return lambda level: _reduced(
        evaluation, [(sharing, [replace(cells, level=level) for cells in parts]) for sharing, parts in passes]
    ).collect()


def used_once(
    evaluation: Evaluation,
    cells: Cells,
    compute: Callable[[Cells], pl.LazyFrame],
    sums: Sequence[Sum],
    within: Sequence[str] = (),
) -> pl.LazyFrame:
    """`compute(cells)`, which has a row for each of the keys and `within`.

    Standard errors join blocks to their own totals. In the caller's plan, that would keep a filter from the scan.
    """
    if cells.blocks is None or not evaluation.planning:
        return compute(cells)

    def on_whole(tally: pl.DataFrame) -> pl.DataFrame:
        return compute(Cells.of(tally.lazy(), cells.keys, sums, cells.level, cells.bins)).collect()

    schema = compute(cells).collect_schema()
    found = cells.blocks.map_batches(
        on_whole, schema=schema, predicate_pushdown=True, projection_pushdown=False, slice_pushdown=False
    )
    # The grouping changes nothing, but lets only a filter on the keys through.
    return found.group_by(*cells.keys, *within).first()


def watched(evaluation: Evaluation, table: pl.LazyFrame, watch: Callable[[pl.DataFrame], None]) -> pl.LazyFrame:
    """Show a table to `watch`: now, or when the caller's plan runs."""

    def seen(whole: pl.DataFrame) -> pl.DataFrame:
        watch(whole)
        return whole

    return on_tally(table, seen) if evaluation.planning else seen(table.collect()).lazy()


def warn_of_certain_misses(table: pl.DataFrame, columns: Iterable[str]) -> None:
    for column in columns:
        if infinite := int(table[column].is_infinite().sum()):
            warn(f"{column} is infinite in {counted(infinite, 'group')}: a score of exactly 0 or 1 was wrong.")


def _cells_for(evaluation: Evaluation, grid: Grid | None, metrics: Sequence[Metric]) -> Iterator[Cells]:
    if any(metric.unsettled for metric in metrics):
        return refined_cells(evaluation, metrics)
    blocks = evaluation.rows.unit is not None and any(metric.clusters == "used" for metric in metrics)
    return cells_of(evaluation, grid, sums_of(metrics), blocks=blocks)


def _reduced(evaluation: Evaluation, passes: Sequence[tuple[Sequence[Metric], Iterable[Cells]]]) -> pl.LazyFrame:
    table, metrics = None, [metric for sharing, _ in passes for metric in sharing]
    for sharing, parts in passes:
        # Each share is reduced before the next is tallied, so that only one is held.
        plans = (used_once(evaluation, cells, partial(reduce, metrics=sharing), sums_of(sharing)) for cells in parts)
        found = pl.concat(plan if evaluation.planning else plan.collect().lazy() for plan in plans)
        if table is not None:
            found = table.join(found.drop("count", "dropped"), on=evaluation.keys, nulls_equal=True)
        table = found
    assert table is not None
    undefined = [metric for metric in metrics if metric.clusters == "undefined" and evaluation.rows.unit]
    losses = [metric.name for metric in metrics if metric.unbounded]

    def remark(whole: pl.DataFrame) -> None:
        for metric in undefined:
            warn(f"{metric.name} is null: it assumes independent rows, and these are clustered.")
        warn_of_certain_misses(whole, losses)

    table = table.with_columns(pl.lit(None, metric.dtype).alias(metric.name) for metric in undefined)
    return watched(evaluation, table, remark) if undefined or losses else table


def _warn_of_few_clusters(evaluation: Evaluation, tally: pl.DataFrame) -> None:
    """Unequal clusters count for fewer. A block whose least and greatest hash differ holds at least two."""
    weight, clusters = TOTAL.col, pl.col("clusters")
    shared = _FIRST_UNIT.col.min() != _LAST_UNIT.col.max()
    blocks = (
        tally.filter(weight > 0).group_by(*evaluation.keys, "block").agg(weight.sum(), clusters=1 + shared.cast(int))
    )
    worth = blocks.group_by(evaluation.keys).agg(worth=weight.sum().pow(2) / (weight.pow(2) / clusters).sum())
    if few := worth.filter(pl.col("worth").round() < FEW_CLUSTERS).height:
        keys = " and ".join(map(shown, evaluation.key_names))
        where = f" in {counted(few, 'group')} by {keys}" if keys else ""
        warn(
            f"There are fewer than {FEW_CLUSTERS} clusters{where}, counting unequal ones for less. "
            "So few give a rough interval, and one gives none."
        )
