"""Exact quantiles of each group. The refiner splits cells until each that holds an edge has only one value."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.grids import Dimension, Grid, search_sorted_runs
from calframe.core.packing import BAD_CELL
from calframe.core.rows import SCORE, WEIGHT
from calframe.core.sums import COUNT, WEIGHTS, Sum
from calframe.core.tally import merge_cells
from calframe.engine.refiner import LOWEST
from calframe.engine.request import Refinement, Request, Tally
from calframe.messages.errors import CalframeError, spell_option

MAX_QUANTILE_BINS = 20_000_000
"""Over the groups that are tallied together. Unlike other bins, even an empty one takes memory, for its edges."""

_LIGHTEST = Sum("lightest", pl.when(WEIGHT > 0).then(WEIGHT), power=0, fold="min")


def quantile_sums(weighted: bool) -> tuple[Sum, ...]:
    return (WEIGHTS, _LIGHTEST) if weighted else (WEIGHTS,)


def refine_at_quantiles(levels: Sequence[float]) -> Refinement:
    return Refinement((partial(_holds_an_edge, levels),))


def quantile_edges(levels: Sequence[float], cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """From settled cells to the keys and `edges`, which equal `numpy.percentile`'s. A group of no weight has none."""
    low, high = (pl.lit(cells["lowest"]).gather(pl.col(side)) for side in ("below", "above"))
    fraction = pl.col("fraction")
    # From the nearer neighbour, as NumPy does, to agree to the last bit.
    blend = pl.when(fraction < 0.5).then(low + (high - low) * fraction).otherwise(high - (high - low) * (1 - fraction))
    found = _find_neighbours(levels, cells, keys).with_columns(edges=blend)
    edges = found.group_by("group", maintain_order=True).agg(pl.col("below").first(), "edges")
    return cells[edges["below"]].select(*keys, edges["edges"])


def merge_into_bins(request: Request, settled: Tally) -> Tally:
    """Add up refined cells by quantile bin.

    No edge passes through a cell, so each goes whole to its lowest score's bin.
    """
    assert request.binning is not None
    cells, keys = settled.cells, settled.keys
    edges = quantile_edges(request.binning.edges, cells, keys)
    binned = _with_bin(edges, LOWEST, "bin", cells.lazy())
    binned = binned.with_columns(bin=pl.when(COUNT > 0).then("bin").otherwise(BAD_CELL))
    return Tally(request, keys, merge_cells(binned, [*keys, "bin"], request.sums).collect(), request.binning, edges)


def with_known_edges(request: Request, edges: pl.DataFrame) -> Request:
    """A request for quantile bins as a plain one, once their edges are known."""
    assert request.binning is not None
    column = f"{request.binning} {request.part_column}"
    with_bin = partial(_with_bin, edges.rename({"part": request.part_column}, strict=False), SCORE, column)
    grid = Grid(bin=Dimension(pl.col(column), request.binning.count), **request.grid)
    return replace(request, grid=grid, binning=None, prepare=(*request.prepare, with_bin))


def _with_bin(edges: pl.DataFrame, value: pl.Expr, name: str, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Put each value in its own group's right-closed bin, so that equal values are never split."""
    keys, own = edges.drop("edges").columns, pl.col("edges")
    inner = edges.select(own.list.slice(1, own.list.len() - 2).explode()).to_series()
    if not inner.count():
        return rows.with_columns(pl.lit(0, pl.Int32).alias(name))
    per_group = len(inner) // edges.height
    starts = edges.select(*keys, start=pl.int_range(pl.len(), dtype=pl.Int32) * per_group)
    rows = rows.join(starts.lazy(), on=keys, how="left", nulls_equal=True)
    rows = search_sorted_runs(rows, value, inner, start=pl.col("start"), length=pl.lit(per_group), longest=per_group)
    return rows.rename({"below": name}).drop("start")


def _holds_an_edge(levels: Sequence[float], cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    """Which cells to split: those of each edge's two neighbouring rows, and any between them, whose rows have
    no weight.
    """
    spans = _find_neighbours(levels, cells, keys).select(pl.int_ranges("below", pl.col("above") + 1))
    return pl.repeat(False, cells.height, eager=True).scatter(spans.to_series().explode(), True)


def _find_neighbours(levels: Sequence[float], cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """For each `group` and level: the positions of the cells `below` and `above` it, and its `fraction` between.

    A weight counts as that many rows. Where a group has weights below 1, its lightest row counts as one,
    so that weights which sum to 1 work too.
    """
    weight_of_a_row = _LIGHTEST.col.min().over("group").clip(upper_bound=1) if _LIGHTEST.name in cells else pl.lit(1.0)
    # Rounded, so that ten weights of 0.1 make ten rows and not 9.999999999999998.
    ranked = (
        cells.with_row_index("position")
        .filter(WEIGHTS.col > 0)
        .with_columns(group=pl.struct(keys).rle_id().set_sorted())
        .select("group", "position", rows_so_far=(WEIGHTS.col.cum_sum().over("group") / weight_of_a_row).round(6))
        .with_columns(first_rank=pl.col("rows_so_far").shift(fill_value=0).over("group"))
    )
    # scikit-learn goes through percentages, and the rounding on the way can move an edge past a score.
    wanted = pl.DataFrame({"level": [level * 100 / 100 for level in levels]})
    last = pl.col("rows_so_far") - 1
    place = last * pl.col("level")
    if (groups := ranked["group"].n_unique()) * (len(levels) - 1) > MAX_QUANTILE_BINS:
        raise CalframeError(
            f"{len(levels) - 1:,} quantile bins in each of {groups:,} groups are more than {MAX_QUANTILE_BINS:,}, the "
            f"limit. Pass fewer {spell_option('bins')}, or use fewer groups."
        )
    found = (
        ranked.group_by("group", maintain_order=True)
        .agg(pl.col("rows_so_far").last())
        .join(wanted, how="cross", maintain_order="left_right")
        .select("group", below=place.floor(), above=pl.min_horizontal(place.floor() + 1, last), fraction=place % 1)
    )

    def cell_of(rank: str) -> pl.Series:
        located = found.join_asof(ranked, left_on=rank, right_on="first_rank", by="group", check_sortedness=False)
        return located["position"]

    return found.with_columns(below=cell_of("below"), above=cell_of("above"))
