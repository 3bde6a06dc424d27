"""Fitting a curve to scores of which some are exactly 0 or 1, the *ends*.

Their logits are infinite, so any finite stand-in would decide the curve. Each end gets a value of its own instead. See
docs/methods.md, under "Scores of exactly 0 and 1".
"""

import polars as pl

from calframe.core.rows import LOGIT, SCORE, logit_of
from calframe.core.sums import COUNT, OUTCOMES, WEIGHTS
from calframe.recalibration.maps import ENDS, IS_END, MARGIN, clip_to_margin, with_calibrated
from calframe.recalibration.methods import Method

_FEW_ROWS = 10
"""A curve through fewer rows than this says too little to bound the ends."""
_IDENTITY = {"temperature": 1.0, "slope": 1.0, "intercept": 0.0, "beta_a": 1.0, "beta_b": 1.0, "beta_c": 0.0}


def fit_curves(method: Method, points: pl.DataFrame) -> pl.DataFrame:
    """For each `set`: `method`, its parameters, and `at_zero` and `at_one`, which are null if it has no row at
    either end.
    """
    sets = points.group_by("set", maintain_order=True).agg(has_ends=IS_END.any())
    curves = sets.join(method.fit(points.filter(~IS_END)), on="set", how="left", maintain_order="left").with_columns(
        *(pl.col(name).fill_null(_IDENTITY[name]) for name in method.parameters), method=pl.lit(method.name)
    )
    with_ends = curves.filter("has_ends")
    ends = _fit_ends(with_ends, points.join(with_ends, on="set", how="semi", maintain_order="left"))
    return curves.drop("has_ends").join(ends, on="set", how="left", maintain_order="left")


def _fit_ends(curves: pl.DataFrame, points: pl.DataFrame) -> pl.DataFrame:
    """Each end's value: its event rate, smoothed by one imagined row that has the curve's value at the nearest
    other score.
    """
    events, furthest = COUNT * OUTCOMES.col / WEIGHTS.col, -logit_of(pl.lit(MARGIN))
    zeros, ones, others = IS_END & (LOGIT < 0), IS_END & (LOGIT > 0), LOGIT.filter(~IS_END)
    rate = OUTCOMES.col.sum() / WEIGHTS.col.sum()
    sets = points.group_by("set", maintain_order=True).agg(
        zero_rows=COUNT.filter(zeros).sum(),
        zero_events=events.filter(zeros).sum(),
        one_rows=COUNT.filter(ones).sum(),
        one_events=events.filter(ones).sum(),
        other_rows=COUNT.filter(~IS_END).sum(),
        rate=(rate * COUNT.sum() + 0.5) / (COUNT.sum() + 1),
        rises=(SCORE * (OUTCOMES.col - rate * WEIGHTS.col)).sum() >= 0,
        lowest=others.min(),
        highest=others.max(),
    )

    def curve_at(logit: pl.Expr) -> pl.Expr:
        rows = sets.lazy().with_columns(logit=logit, is_end=False, map=pl.int_range(pl.len()))
        values = with_calibrated(rows, curves).select("calibrated").collect().to_series()
        return pl.when(pl.col("other_rows") >= _FEW_ROWS).then(values).otherwise("rate")

    nearest = {"zero": curve_at(pl.col("lowest")), "one": curve_at(pl.col("highest"))}
    # An end without rows keeps what the curve gives there.
    unseen = {"zero": curve_at(-furthest), "one": curve_at(furthest)}
    values = []
    for name, end, is_lower in zip(ENDS, nearest, (pl.col("rises"), ~pl.col("rises")), strict=True):
        rows = pl.col(f"{end}_rows")
        own = pl.when(rows > 0).then((pl.col(f"{end}_events") + nearest[end]) / (rows + 1)).otherwise(unseen[end])
        # The curve is clipped to the two end values, so each must lie outside the curve's own range.
        bounded = [own, *nearest.values()]
        values.append(
            clip_to_margin(
                pl.when(is_lower).then(pl.min_horizontal(bounded)).otherwise(pl.max_horizontal(bounded))
            ).alias(name)
        )
    return sets.select("set", *values)
