"""Fitting and judging maps of single scores, all from one tally on a fine grid."""

import polars as pl

from calframe.core.binning import Binning
from calframe.core.ordinals import fine_cell
from calframe.core.rows import OUTCOME, SCORE
from calframe.core.sums import BASIC, LOG_LOSSES, OUTCOMES, OUTCOMES_SQUARED, SCORES, SQUARED_ERRORS, TOTAL
from calframe.core.tally import CELL, Grid
from calframe.recalibration.folds import FOLD, FOLDS, serving_map, training_sets, with_folds
from calframe.recalibration.method import Method, inside

_FEW_ROWS = 500_000
_FINE_BITS, _COARSE_BITS = 20, 7
"""Few rows can afford about a cell each, and need it: pooling neighbours moves a fit most where rows are sparse."""

JUDGED_SUMS = (*BASIC, SQUARED_ERRORS, LOG_LOSSES)


def fitting_grid(binning: Binning, rows: int) -> Grid:
    """Cells that are narrow in the logit, and never mix bins, folds, or hits with misses.

    Keeping bins apart makes the figures before recalibration exact.
    """
    point = fine_cell(inside(SCORE), _FINE_BITS if rows <= _FEW_ROWS else _COARSE_BITS) * binning.count + binning.index(
        SCORE
    )
    cell = (point * 2 + (OUTCOME.cast(pl.Float64) > 0.5)) * FOLDS + FOLD
    return lambda rows: with_folds(rows).with_columns(cell=cell)


def unpacked(cells: pl.DataFrame, binning: Binning) -> pl.DataFrame:
    """Add `fold`, `side` and `point`, and leave the user's bin as the `cell`."""
    side = CELL // FOLDS
    return cells.with_columns(fold=CELL % FOLDS, side=side, point=side // 2, cell=side // 2 % binning.count)


def fit_maps(cells: pl.DataFrame, groups: pl.DataFrame, method: Method) -> pl.DataFrame:
    index = "side" if method.splits_outcomes else "point"
    sets = training_sets(cells, groups, [index], ["count", *(each.name for each in BASIC)])
    return pl.concat(method.fit(points.with_columns(score=_mean_score()).sort("set", "score")) for points in sets)


def held_out(cells: pl.DataFrame, maps: pl.DataFrame, method: Method, binning: Binning) -> pl.DataFrame:
    """The cells as the maps that did not see them would score them. Cells that no map serves are left out."""
    rows = cells.lazy().filter(TOTAL.col > 0).with_columns(map=serving_map(maps, FOLD), score=_mean_score())
    q, weight, hits = pl.col("calibrated"), TOTAL.col, OUTCOMES.col
    squares = OUTCOMES_SQUARED.col if OUTCOMES_SQUARED.name in cells.columns else hits
    return (
        method.apply(rows.drop_nulls("map"), maps)
        .with_columns(
            (weight * q).alias(SCORES.name),
            (squares - 2 * q * hits + weight * q.pow(2)).alias(SQUARED_ERRORS.name),
            (-hits * q.log() - (weight - hits) * (1 - q).log()).alias(LOG_LOSSES.name),
            cell=binning.index(q),
        )
        .collect()
    )


def _mean_score() -> pl.Expr:
    # Rounded, so that cells of one repeated score agree on it to the last bit, as separability needs.
    return (SCORES.col / TOTAL.col).round_sig_figs(14).clip(0, 1)
