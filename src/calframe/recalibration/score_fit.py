"""Fitting and judging maps of single scores, all from one tally on a fine grid."""

import polars as pl

from calframe.core.binning import Binning
from calframe.core.grids import Grid, fine_cell
from calframe.core.hashing import bucket
from calframe.core.rows import LOGIT, OUTCOME, SCORE, UNIT, PlainRows, sigmoid
from calframe.core.sums import BASIC, LOG_LOSSES, OUTCOMES, OUTCOMES_SQUARED, SCORES, SQUARED_ERRORS, TOTAL, Sum
from calframe.core.tally import CELL
from calframe.recalibration.folds import FOLD, FOLDS, dealt, serving_map, training_sets
from calframe.recalibration.methods import Method, finite_logit, inside

_FEW_ROWS = 500_000
_FINE_BITS, _COARSE_BITS = 20, 7
"""Few rows can afford about a cell each, and need it: pooling neighbours moves a fit most where rows are sparse."""

JUDGED_SUMS = (*BASIC, SQUARED_ERRORS, LOG_LOSSES)
LOGITS = Sum("sum_logit", LOGIT)
_POINT_SUMS = [each.name for each in (*BASIC, LOGITS)]


def fitting_grid(plain: PlainRows, method: Method, binning: Binning, rows: int) -> Grid:
    """Cells that are narrow in the logit, and never mix bins, hits with misses, or the folds of clusters.

    Keeping bins apart makes the figures before recalibration exact.
    """
    bits = _FINE_BITS if rows <= _FEW_ROWS else _COARSE_BITS
    fine = fine_cell(inside(SCORE), bits)
    if plain.logit and method.on_logits:
        # By the distance to the nearer end, which a logit still tells when the score has rounded to 1.
        fine = fine_cell(sigmoid(-LOGIT.abs()), bits) * 2 + (LOGIT > 0)
    side = (fine * binning.count + binning.index(SCORE)) * 2 + (OUTCOME.cast(pl.Float64) > 0.5)
    cell = side * FOLDS + (bucket(UNIT, FOLDS) if plain.unit else 0)
    return Grid(lambda rows: rows.with_columns(logit=finite_logit(plain.logit is not None)).with_columns(cell=cell))


def unpacked(cells: pl.DataFrame, binning: Binning) -> pl.DataFrame:
    """Add `fold`, `side` and `point`, and leave the user's bin as the `cell`."""
    side = CELL // FOLDS
    return cells.with_columns(fold=CELL % FOLDS, side=side, point=side // 2, cell=side // 2 % binning.count)


def fit_and_hold_out(
    cells: pl.DataFrame, members: pl.DataFrame, method: Method, binning: Binning, clustered: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The maps, and the cells as the maps that did not see them would score them."""
    soft = [OUTCOMES_SQUARED.name] if OUTCOMES_SQUARED.name in cells.columns else []
    cells = cells.filter(TOTAL.col > 0)
    cells = cells if clustered else dealt(cells, [*_POINT_SUMS, *soft])
    sets = training_sets(
        cells.drop("owner"), members, ["side" if method.on_logits else "point"], ["count", *_POINT_SUMS]
    )
    maps = pl.concat(method.fit(points.with_columns(**_MEANS)) for points in sets)
    rows = cells.lazy().with_columns(**_MEANS, map=serving_map(maps, FOLD)).drop_nulls("map")
    q, weight, hits = pl.col("calibrated"), TOTAL.col, OUTCOMES.col
    squares = OUTCOMES_SQUARED.col if soft else hits
    held_out = method.apply(rows, maps).with_columns(
        (weight * q).alias(SCORES.name),
        (squares - 2 * q * hits + weight * q.pow(2)).alias(SQUARED_ERRORS.name),
        (-hits * q.log() - (weight - hits) * (1 - q).log()).alias(LOG_LOSSES.name),
        cell=binning.index(q),
    )
    return maps, held_out.collect()


# Rounded, so that cells of one repeated score agree on it to the last bit, as separability needs.
_MEANS = {
    "score": (SCORES.col / TOTAL.col).round_sig_figs(14).clip(0, 1),
    "logit": (LOGITS.col / TOTAL.col).round(11),
}
