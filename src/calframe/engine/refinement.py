"""Figures that rest on the order of every score, exactly, without a cell for every score.

The first pass is on a coarse grid. A metric says which cells could change it if they were split,
and each further pass splits only those. A cell is named by its least ordinal, so all sort together.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from calframe.core.grids import COARSE_SHIFT, SCORE_ORDER, Grid, ordinal_cell
from calframe.core.reduce import Cells, Metric, sums_of
from calframe.core.rows import SCORE, VALID
from calframe.core.sums import COUNT, LOWEST, Sum
from calframe.core.tally import CELL
from calframe.engine.evaluation import Evaluation

CELLS_PER_PASS = 250_000

_HIGHEST = Sum("highest", SCORE, power=0, fold="max")


def refined_cells(evaluation: Evaluation, metrics: Sequence[Metric]) -> Iterator[Cells]:
    keys, sums = evaluation.keys, (*sums_of(metrics), LOWEST, _HIGHEST)
    tests = dict.fromkeys(metric.unsettled for metric in metrics if metric.unsettled)
    for share in evaluation.tallies(SCORE_ORDER, sums):
        shift = COARSE_SHIFT
        cells = share.with_columns(shift=shift).sort(*keys, "cell").collect()
        while True:
            # A cell that was settled once stays so, whatever rounding now says.
            splittable = (pl.col("shift") == shift) & (LOWEST.col < _HIGHEST.col)
            unsettled = (splittable & pl.any_horizontal(test(cells, keys) for test in tests)).fill_null(False)
            if (parents := cells.filter(unsettled)).is_empty():
                break
            coarser, shift = shift, _next_shift(parents, shift)
            grid = Grid(partial(_children, parents.select(*keys, "cell"), coarser, shift))
            children = evaluation.unchecked_tally(grid, sums).with_columns(dropped=0, shift=shift)
            cells = pl.concat([cells.filter(~unsettled), children], how="diagonal_relaxed").sort(*keys, "cell")
        yield Cells(cells.lazy(), keys, evaluation.spec.level)


def _next_shift(parents: pl.DataFrame, shift: int) -> int:
    """The finest grid on which these cells make no more than a pass should; but at least four times finer."""
    sizes = parents.select(COUNT.clip(upper_bound=2**step).sum().alias(str(step)) for step in range(1, shift + 1))
    return max(0, shift - max(2, sum(size <= CELLS_PER_PASS for size in sizes.row(0))))


def _children(parents: pl.DataFrame, shift: int, finer: int, rows: pl.LazyFrame) -> pl.LazyFrame:
    rows = rows.filter(VALID).with_columns(cell=ordinal_cell(SCORE, shift))
    rows = rows.filter(CELL.is_in(parents["cell"].unique().implode()))
    rows = rows.join(parents.lazy(), on=parents.columns, how="semi", nulls_equal=True)
    return rows.with_columns(cell=ordinal_cell(SCORE, finer))
