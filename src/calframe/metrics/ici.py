"""The integrated calibration index (Austin and Steyerberg): the mean gap between a loess curve and the score."""

from typing import TYPE_CHECKING, Any

import polars as pl

from calframe.core.reduce import CELL, Cells, Metric, Order
from calframe.core.sums import BASIC, OUTCOMES, SCORES, WEIGHTS, mean
from calframe.metrics.regression import is_too_coarse_for_a_curve

if TYPE_CHECKING:
    from calframe.metrics.logistic import Floats

_SPAN = 0.75
"""The share of the rows that each local line is fitted to."""
_ANCHORS = 50
"""The curve is fitted at every 1/50 of the scores' range and of the rows, and is straight in between."""
_RUNS = 250
"""Cells are merged until the scores or the rows have advanced by one part in this many."""
_PAIRS_AT_ONCE = 500_000
_SCORE = SCORES.col / WEIGHTS.col


def _merge_into_runs(cells: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """Merge neighbouring cells, under the first one's number.

    They may be as fine as AUC needs, which a smooth curve does not.
    """
    rows_so_far = (WEIGHTS.col.cum_sum() / WEIGHTS.col.sum()).over(keys, order_by="cell")
    steps = {"rows_step": (rows_so_far * _RUNS + 1e-7).floor(), "score_step": (_SCORE * _RUNS + 1e-7).floor()}
    runs = cells.filter(WEIGHTS.col > 0).with_columns(**steps).group_by(*keys, *steps)
    return runs.agg(CELL.min(), *(each.col.sum() for each in BASIC)).drop(*steps)


def _with_curve(cells: Cells) -> pl.LazyFrame:
    """Add `ici_gap`: the weight of a run of cells, times the gap between the curve and its score."""
    import numpy as np

    keys = cells.keys
    runs = _merge_into_runs(cells.frame, keys)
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
    # Each group's scores are offset by 4, so that one sorted array serves them all and no window spans two groups.
    place = np.maximum.accumulate(score + 4.0 * used["group"].to_numpy())
    fitted = _fit_local_lines(place, score, weight, rate, np.flatnonzero(anchor))
    gaps = pl.Series(np.abs(np.interp(place, place[anchor], fitted) - score))
    curve = used.select(*keys, "cell", ici_gap=WEIGHTS.col * gaps)
    return cells.frame.join(curve.lazy(), on=[*keys, "cell"], how="left", nulls_equal=True)


def _fit_local_lines(place: "Floats", score: "Floats", weight: "Floats", rate: "Floats", anchors: Any) -> "Floats":
    """Loess: at each anchor, the height of a line fitted with tricube weights to the nearest `_SPAN` of the rows."""
    import numpy as np

    weight_so_far, centre = np.r_[0, weight.cumsum()], place[anchors]
    low, high = np.zeros(len(anchors)), np.ones(len(anchors))

    def window(radius: "Floats") -> tuple[Any, Any]:
        return place.searchsorted(centre - radius), place.searchsorted(centre + radius, "right")

    # Find by bisection how far each anchor's window must reach.
    for _ in range(36):
        first, last = window(middle := (low + high) / 2)
        enough = weight_so_far[last] - weight_so_far[first] >= _SPAN - 1e-9
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    first, last = window(high)
    sizes, fitted = last - first, np.empty(len(anchors))
    # Every pair of an anchor and a cell in its window is laid out flat, a bounded number of pairs at a time.
    for batch in np.split(np.arange(len(anchors)), np.flatnonzero(np.diff(sizes.cumsum() // _PAIRS_AT_ONCE)) + 1):
        window_sizes = sizes[batch]
        starts = window_sizes.cumsum() - window_sizes
        neighbours = np.arange(window_sizes.sum()) + (first[batch] - starts).repeat(window_sizes)
        distance = (score[neighbours] - score[anchors[batch]].repeat(window_sizes)) / high[batch].repeat(window_sizes)
        kernel = np.maximum(1 - np.abs(distance) * distance * distance, 1e-6)
        point_weight = weight[neighbours] * kernel * kernel * kernel
        weighted_distance, point_rate = point_weight * distance, rate[neighbours]
        total, sum_distance, sum_squares, sum_rate, sum_products = (
            np.add.reduceat(each, starts)
            for each in (
                point_weight,
                weighted_distance,
                weighted_distance * distance,
                point_weight * point_rate,
                weighted_distance * point_rate,
            )
        )
        spread = sum_squares - sum_distance**2 / total
        slope = np.divide(
            sum_products - sum_distance * sum_rate / total,
            spread,
            out=np.zeros(len(batch)),
            where=spread > 1e-10 * total,
        )
        fitted[batch] = (sum_rate - slope * sum_distance) / total
    return fitted


_mean_gap = mean(pl.col("ici_gap"))
ICI = Metric(
    "ici", _mean_gap, BASIC, _with_curve, "order", order=Order(is_too_coarse_for_a_curve, first_bits=5), better="lower"
)
