"""Applying a table of maps to rows.

Whatever its method, a map has one of two shapes, so whatever applies maps needs to know only these:

- a curve, `sigmoid(slope · logit(s) + skew · ln(s) + intercept)`, kept between its ends `at_zero` and `at_one`;
- knots, `scores` or `logits` with their `values`, with straight lines between them and flat ones beyond.
"""

import math

import polars as pl

from calframe.core.grids import search_sorted_runs
from calframe.core.rows import LOGIT, SCORE, logit_of, sigmoid
from calframe.recalibration.methods import STORED_METHODS, log_sigmoid

MARGIN = 1e-12
"""Scores are kept this far from 0 and 1 wherever a logit is taken, so that everything stays finite."""
ENDS = ("at_zero", "at_one")
MAP = pl.col("map")
"""A row number in the table of maps."""
IS_END = pl.col("is_end")

_SHAPE = dict.fromkeys(("slope", "skew", "intercept", *ENDS), pl.Float64()) | dict.fromkeys(
    ("scores", "logits", "values"), pl.List(pl.Float64)
)


def clip_to_margin(score: pl.Expr) -> pl.Expr:
    return score.clip(MARGIN, 1 - MARGIN)


def finite_logit(exact: bool) -> pl.Expr:
    """A row's logit, kept finite by `MARGIN`.

    With `exact`, a finite logit that the data gave keeps its size, however large.
    """
    from_score = logit_of(clip_to_margin(SCORE))
    return pl.when(LOGIT.is_finite()).then(LOGIT).otherwise(from_score) if exact else from_score


def is_end(exact: bool) -> pl.Expr:
    """Whether a score is exactly 0 or 1. One that only rounded to that, from a finite logit, is not."""
    return LOGIT.is_infinite() if exact else (SCORE == 0) | (SCORE == 1)


def map_parameter(maps: pl.DataFrame, name: str) -> pl.Expr:
    """A column of the table of maps, looked up for each row's `map`."""
    return pl.lit(maps[name]).gather(MAP)


def to_shapes(maps: pl.DataFrame) -> pl.DataFrame:
    """From each map's `method` and parameters to the columns of its shape. The other shape's are null."""
    numbered = maps.with_row_index("map")
    parts = [
        rows.select("map", *(name for name in ENDS if name in maps.columns), **STORED_METHODS[str(method)].shape)
        for (method,), rows in numbered.group_by("method")
    ]
    return pl.concat([pl.DataFrame(schema={**_SHAPE, "map": pl.get_index_type()}), *parts], how="diagonal").sort("map")


def with_calibrated(rows: pl.LazyFrame, maps: pl.DataFrame) -> pl.LazyFrame:
    """Add `calibrated` to rows with `score`, a finite `logit`, `is_end` and `map`."""
    shapes, values = to_shapes(maps), []
    if shapes["slope"].count():
        values.append(_on_curve(shapes))
    if shapes["values"].count():
        rows = _with_interpolated(rows, shapes)
        values.append(pl.col("interpolated"))
    return rows.with_columns(calibrated=pl.coalesce(*values, pl.lit(None, pl.Float64)))


def _on_curve(shapes: pl.DataFrame) -> pl.Expr:
    logit = LOGIT * map_parameter(shapes, "slope") + map_parameter(shapes, "intercept")
    if (shapes["skew"] != 0).any():
        logit += log_sigmoid(LOGIT) * map_parameter(shapes, "skew")
    value = clip_to_margin(sigmoid(logit))
    if not shapes["at_zero"].count():
        return value
    at_zero, at_one = (map_parameter(shapes, name) for name in ENDS)
    # A null bound, of a map that has no ends, clips nothing.
    between = value.clip(pl.min_horizontal(at_zero, at_one), pl.max_horizontal(at_zero, at_one))
    return pl.coalesce(pl.when(IS_END, LOGIT < 0).then(at_zero).when(IS_END).then(at_one), between)


def _with_interpolated(rows: pl.LazyFrame, shapes: pl.DataFrame) -> pl.LazyFrame:
    # A map that is a curve counts as one null knot, which gives its rows a null here.
    lengths = shapes["values"].list.len().fill_null(1).cast(pl.Int32)
    runs = shapes.select(length=lengths, start=lengths.cum_sum() - lengths, on_logits=pl.col("logits").is_not_null())
    knots, values = (own.explode(keep_nulls=True) for own in shapes.select(pl.coalesce("scores", "logits"), "values"))
    start, length, below, x = map(pl.col, ("start", "length", "below", "x"))
    logit = pl.when(IS_END).then(LOGIT * math.inf).otherwise(LOGIT)
    rows = rows.with_columns(
        start=map_parameter(runs, "start"),
        length=map_parameter(runs, "length"),
        x=pl.when(map_parameter(runs, "on_logits")).then(logit).otherwise(SCORE) if runs["on_logits"].any() else SCORE,
    )
    rows = search_sorted_runs(rows, x, knots, start=start, length=length, longest=max(lengths))
    sides = (start + (below - 1).clip(lower_bound=0), start + pl.min_horizontal(below, length - 1))
    (x0, x1), (y0, y1) = ([pl.lit(own).gather(side) for side in sides] for own in (knots, values))
    return rows.with_columns(interpolated=pl.when(x1 > x0).then(y0 + (y1 - y0) * (x - x0) / (x1 - x0)).otherwise(y0))
