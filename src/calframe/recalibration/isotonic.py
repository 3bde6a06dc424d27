"""Isotonic regression: the best rising map, linear between its knots as in scikit-learn."""

import polars as pl

from calframe.core.lookup import count_below
from calframe.core.rows import SCORE
from calframe.core.sums import COUNT
from calframe.metrics.isotonic import with_isotonic_fit
from calframe.recalibration.method import Method, parameter

_KNOTS = pl.List(pl.Float64)


def _fit(points: pl.DataFrame) -> pl.DataFrame:
    step = pl.col("step")
    # A run of n right answers does not prove certainty, and a value of 1 would make one miss cost infinity.
    margin = 1 / (2 * (COUNT.sum().over("set") + 1))
    return (
        with_isotonic_fit(points, ["set"])
        .with_columns(pl.col("fitted").clip(margin, 1 - margin))
        .filter(step.is_first_distinct() | step.is_last_distinct())
        .group_by("set", maintain_order=True)
        # The running maximum only undoes rounding between steps of equal height.
        .agg(scores=SCORE, values=pl.col("fitted").cum_max())
    )


def _apply(rows: pl.LazyFrame, maps: pl.DataFrame) -> pl.LazyFrame:
    lengths = maps["scores"].list.len().cast(pl.Int32)
    runs = pl.DataFrame({"length": lengths, "start": lengths.cum_sum() - lengths})
    scores, values = maps["scores"].explode(), maps["values"].explode()
    start, length, below = map(pl.col, ("start", "length", "below"))
    rows = rows.with_columns(start=parameter(runs, "start"), length=parameter(runs, "length"))
    rows = count_below(rows, SCORE, scores, start=start, length=length, longest=max(lengths))
    sides = (start + (below - 1).clip(lower_bound=0), start + pl.min_horizontal(below, length - 1))
    (x0, x1), (y0, y1) = ([pl.lit(knots).gather(side) for side in sides] for knots in (scores, values))
    return rows.with_columns(calibrated=pl.when(x1 > x0).then(y0 + (y1 - y0) * (SCORE - x0) / (x1 - x0)).otherwise(y0))


def _rises_within_unit(name: str) -> pl.Expr:
    knots = pl.element()
    return pl.col(name).list.eval(knots.is_between(0, 1).fill_null(False) & (knots.diff().fill_null(0) >= 0)).list.all()


_lengths = pl.col("scores").list.len()
_sound = (
    (_lengths > 0)
    & (_lengths == pl.col("values").list.len())
    & _rises_within_unit("scores")
    & _rises_within_unit("values")
)
ISOTONIC = Method("isotonic", {"scores": _KNOTS, "values": _KNOTS}, _fit, _apply, _sound, splits_outcomes=False)
