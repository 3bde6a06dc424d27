"""The integrated calibration index (Austin and Steyerberg): the mean gap between a loess curve and the score."""

from typing import TYPE_CHECKING, Any

import polars as pl

from calframe.core.reduce import CELL, Cells, Metric, Order
from calframe.core.sums import BASIC, OUTCOMES, SCORES, WEIGHTS, mean
from calframe.metrics.regression import is_too_coarse_for_a_curve

if TYPE_CHECKING:
    from calframe.metrics.logistic import Floats

_SPAN = 0.75
_ANCHORS = 50
"""The curve is fitted each time the scores or the rows advance by one part in this many, and is straight between."""
_RUNS = 250
_PAIRS_AT_ONCE = 500_000
_SCORE = SCORES.col / WEIGHTS.col


def _in_runs(cells: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """Neighbouring cells merged under the first of them, since AUC's are finer than a smooth curve needs."""
    rows_so_far = (WEIGHTS.col.cum_sum() / WEIGHTS.col.sum()).over(keys, order_by="cell")
    steps = {"rows_step": (rows_so_far * _RUNS + 1e-7).floor(), "score_step": (_SCORE * _RUNS + 1e-7).floor()}
    runs = cells.filter(WEIGHTS.col > 0).with_columns(**steps).group_by(*keys, *steps)
    return runs.agg(CELL.min(), *(each.col.sum() for each in BASIC)).drop(*steps)


def _with_curve(cells: Cells) -> pl.LazyFrame:
    """Add `ici_gap`: the weight of a run of cells, times the gap between the curve and its score."""
    import numpy as np

    keys = cells.keys
    runs = _in_runs(cells.frame, keys)
    share = WEIGHTS.col / WEIGHTS.col.sum().over("group")
    steps = [(each * _ANCHORS + 1e-7).floor() for each in (_SCORE, share.cum_sum().over("group"))]
    # Both sides of each step, so that a gap in the scores or a heavy cell has its own fit.
    marks = (each.ne_missing(each.shift(side)) for each in (*steps, pl.col("group")) for side in (1, -1))
    used = (
        runs.sort(*keys, "cell")
        .with_columns(group=pl.struct(keys).rle_id())
        .with_columns(score=_SCORE, share=share, rate=OUTCOMES.col / WEIGHTS.col, anchor=pl.any_horizontal(marks))
        .collect()
    )
    if used.is_empty():
        return cells.frame.with_columns(ici_gap=pl.lit(None, pl.Float64))
    score, weight, rate, anchor = (used[name].to_numpy() for name in ("score", "share", "rate", "anchor"))
    # Groups lie on one line, too far apart for any window to reach another.
    place = np.maximum.accumulate(score + 4.0 * used["group"].to_numpy())
    fitted = _local_lines(place, score, weight, rate, np.flatnonzero(anchor))
    gaps = pl.Series(np.abs(np.interp(place, place[anchor], fitted) - score))
    curve = used.select(*keys, "cell", ici_gap=WEIGHTS.col * gaps)
    return cells.frame.join(curve.lazy(), on=[*keys, "cell"], how="left", nulls_equal=True)


def _local_lines(place: "Floats", score: "Floats", weight: "Floats", rate: "Floats", anchors: Any) -> "Floats":
    """At each anchor, the height of a line fitted with tricube weights to the nearest three quarters of the rows."""
    import numpy as np

    held, centre = np.r_[0, weight.cumsum()], place[anchors]
    low, high = np.zeros(len(anchors)), np.ones(len(anchors))

    def window(reach: "Floats") -> tuple[Any, Any]:
        return place.searchsorted(centre - reach), place.searchsorted(centre + reach, "right")

    for _ in range(36):
        first, last = window(middle := (low + high) / 2)
        enough = held[last] - held[first] >= _SPAN - 1e-9
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    first, last = window(high)
    sizes, fitted = last - first, np.empty(len(anchors))
    for part in np.split(np.arange(len(anchors)), np.flatnonzero(np.diff(sizes.cumsum() // _PAIRS_AT_ONCE)) + 1):
        own = sizes[part]
        starts = own.cumsum() - own
        near = np.arange(own.sum()) + (first[part] - starts).repeat(own)
        d = (score[near] - score[anchors[part]].repeat(own)) / high[part].repeat(own)
        kernel = np.maximum(1 - np.abs(d) * d * d, 1e-6)
        w = weight[near] * kernel * kernel * kernel
        wd, y = w * d, rate[near]
        total, sum_d, sum_dd, sum_y, sum_dy = (np.add.reduceat(each, starts) for each in (w, wd, wd * d, w * y, wd * y))
        spread = sum_dd - sum_d**2 / total
        slope = np.divide(sum_dy - sum_d * sum_y / total, spread, out=np.zeros(len(part)), where=spread > 1e-10 * total)
        fitted[part] = (sum_y - slope * sum_d) / total
    return fitted


_mean_gap = mean(pl.col("ici_gap"))
ICI = Metric("ici", _mean_gap, BASIC, _with_curve, "order", order=Order(is_too_coarse_for_a_curve, first_bits=5))
