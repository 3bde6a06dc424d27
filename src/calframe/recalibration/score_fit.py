"""Fitting maps of single scores, and scoring held-out rows by them, all from one tally on a fine grid."""

from collections.abc import Sequence

import polars as pl

from calframe.calls import Request
from calframe.core.binning import Binning
from calframe.core.grids import Dimension, Grid, fine_dimension, logit_dimension
from calframe.core.hashing import hash_to_bucket
from calframe.core.rows import CLUSTER_HASH, OUTCOME, SCORE, PlainRows
from calframe.core.sums import BASIC, LOG_LOSSES, OUTCOMES, OUTCOMES_SQUARED, SCORES, SQUARED_ERRORS, WEIGHTS, Sum
from calframe.core.tally import merge_cells
from calframe.metrics.corp import with_isotonic_fit
from calframe.recalibration.ends import fit_curves
from calframe.recalibration.folds import FOLD, FOLDS, build_training_sets, deal_into_folds, serving_map
from calframe.recalibration.maps import clip_to_margin, finite_logit, is_end, map_parameter, with_calibrated
from calframe.recalibration.methods import NO_CHANGE, Method

_FINE_BITS, _COARSE_BITS = 20, 7
_FEW_ROWS, _MOST_ROWS_FOR_EXACT_STEPS = 50_000, 500_000
"""Merging neighbours distorts a fit most where rows are sparse, so few rows get about a cell each. More get those
fine cells only to find an isotonic map's steps."""

REPORT_SUMS = (*BASIC, SQUARED_ERRORS, LOG_LOSSES)
_POINT_SUMS = ["count", *(each.name for each in BASIC), "sum_logit", "rows_at_ends"]
_POINT = ["step", "end", "bin"]
"""The dimensions that say where a cell's scores lie. With `hit` and the fold they identify the cell."""
_POINT_MEANS = {
    # Rounded, so that cells of one repeated score agree on it to the last bit, as separability needs.
    "score": (SCORES.col / WEIGHTS.col).round_sig_figs(14).clip(0, 1),
    "logit": (pl.col("sum_logit") / WEIGHTS.col).round(11),
    "is_end": pl.col("rows_at_ends") > 0,
}


def choose_bits(rows: int) -> int:
    """How fine the cells are: two to this power for each halving of the distance to 0 or 1."""
    return _FINE_BITS if rows <= _MOST_ROWS_FOR_EXACT_STEPS else _COARSE_BITS


def build_fitting_request(plain_rows: PlainRows, binning: Binning, bits: int, fold: pl.Expr | None = None) -> Request:
    """Ask for cells that are narrow in the logit, and never mix bins, hits with misses, or folds that are known.

    Keeping bins apart makes the figures before recalibration exact. See docs/methods.md, under "The grid".
    """
    exact = plain_rows.logit is not None
    logit = finite_logit(exact)
    if fold is None:
        fold = hash_to_bucket(CLUSTER_HASH, FOLDS) if plain_rows.cluster else pl.lit(0)
    grid = Grid(
        step=logit_dimension(logit, bits) if exact else fine_dimension(clip_to_margin(SCORE), bits),
        end=Dimension(is_end(exact), 2),
        hit=Dimension(OUTCOME.cast(pl.Float64) > 0.5, 2),
        fold=Dimension(fold, FOLDS),
    )
    sums = (*REPORT_SUMS, Sum("sum_logit", logit), *([OUTCOMES_SQUARED] if plain_rows.has_soft_outcomes else []))
    return Request(sums, grid, binning)


def merge_within_steps(cells: pl.DataFrame, sums: Sequence[Sum], bits: int) -> pl.DataFrame:
    """Merge fine cells into coarse ones, except the first and the last of each step of a `group`'s isotonic fit.

    That fit stays exactly as it was, and everything else has far fewer cells to work on.
    """
    if bits != _FINE_BITS or cells["count"].sum() <= _FEW_ROWS:
        return cells
    cells = cells.filter(WEIGHTS.col > 0).rename({"step": "fine"}).sort("group", "fine")
    cells = cells.with_columns(point=pl.struct("group", "fine").rle_id().set_sorted())
    points = cells.group_by("point", maintain_order=True).agg(
        pl.first("group", "fine"), WEIGHTS.col.sum(), OUTCOMES.col.sum()
    )
    step, coarse = pl.col("step"), pl.col("fine") // 2 ** (_FINE_BITS - _COARSE_BITS)
    is_at_an_end = step.ne_missing(step.shift(1)) | step.ne_missing(step.shift(-1))
    run = pl.struct(step, coarse, own=pl.when(is_at_an_end).then("point")).rle_id()
    runs = with_isotonic_fit(points, ["group"]).select(pl.col("fine").first().over(run)).to_series()
    merged = cells.with_columns(step=runs.gather(cells["point"])).lazy()
    return merge_cells(merged, ["group", *_POINT, "hit", "fold"], sums).collect()


def assign_folds(cells: pl.DataFrame, clustered: bool) -> pl.DataFrame:
    """The cells that have weight, each in one fold. Clustered rows were given theirs by the tally."""
    cells = cells.filter(WEIGHTS.col > 0).with_columns(rows_at_ends=pl.col("end").cast(pl.Int64) * pl.col("count"))
    sums = [each.name for each in (*REPORT_SUMS, OUTCOMES_SQUARED) if each.name in cells.columns]
    return cells if clustered else deal_into_folds(cells.sort("group", *_POINT, "hit"), [*sums, "sum_logit"])


def fit_maps(cells: pl.DataFrame, members: pl.DataFrame, methods: Sequence[Method]) -> list[pl.DataFrame]:
    """For each method, a map for every training set."""
    found: dict[Method, list[pl.DataFrame]] = {method: [] for method in methods}
    # For a curve, nearby hits and misses stay separate points, each at its own mean.
    for is_curve in {method.is_curve for method in methods}:
        index = [*_POINT, "hit"] if is_curve else _POINT
        for sums in build_training_sets(cells.drop("owner", strict=False), members, index, _POINT_SUMS):
            points = sums.with_columns(**_POINT_MEANS)
            for method in (each for each in methods if each.is_curve == is_curve):
                maps = fit_curves(method, points) if is_curve else method.fit(points)
                found[method].append(maps.with_columns(method=pl.lit(method.name)))
    return [pl.concat(parts) for parts in found.values()]


def score_held_out(cells: pl.DataFrame, maps: pl.DataFrame, binning: Binning) -> pl.LazyFrame:
    """The cells with the sums that they would have under their `owner`'s map that was trained without their fold."""
    rows = cells.lazy().with_columns(**_POINT_MEANS, map=serving_map(maps, FOLD)).drop_nulls("map")
    score, weight, hits = pl.col("calibrated"), WEIGHTS.col, OUTCOMES.col
    squares = OUTCOMES_SQUARED.col if OUTCOMES_SQUARED.name in cells.columns else hits
    rescored = {
        SCORES.name: weight * score,
        SQUARED_ERRORS.name: squares - 2 * score * hits + weight * score.pow(2),
        LOG_LOSSES.name: -hits * score.log() - (weight - hits) * (1 - score).log(),
        "bin": binning.index(score),
    }
    # Where nothing changes, the tally's own sums are exact.
    changes = map_parameter(maps.select(changes=pl.col("method") != NO_CHANGE.name), "changes")
    return with_calibrated(rows, maps).with_columns(
        pl.when(changes).then(value).otherwise(name).alias(name) for name, value in rescored.items()
    )
