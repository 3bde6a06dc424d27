"""The calibration intercept and slope: a logistic regression of the outcome on the score's logit.

Scores of exactly 0 or 1 are left out. They have no logit, and clipping them would decide the slope.
"""

import math
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.reduce import Caveat, Cells, Metric, Order
from calframe.core.rows import LOGIT, OUTCOME, sigmoid
from calframe.core.sums import COUNT, OUTCOMES, OUTCOMES_TWICE_WEIGHTED, WEIGHTS, WEIGHTS_SQUARED, Sum, ratio
from calframe.core.weights import effective_row_weight
from calframe.errors import note, pluralize
from calframe.metrics.clusters import influence_shifts, jackknife_of, occupied_blocks, with_jackknife
from calframe.metrics.distributions import critical_at
from calframe.metrics.logistic import Problems
from calframe.metrics.rare_clusters import FEW_EVENTFUL_CLUSTERS

_FINITE_LOGIT = pl.when(LOGIT.is_finite()).then(LOGIT).otherwise(0.0)
_LOGITS = Sum("sum_logit", _FINITE_LOGIT)
_LOGITS_SQUARED = Sum("sum_logit_squared", _FINITE_LOGIT * _FINITE_LOGIT)
_EVENT_LOGITS = Sum("sum_event_logit", _FINITE_LOGIT * OUTCOME.cast(pl.Float64))
_LOWEST, _HIGHEST = Sum("lowest_logit", LOGIT, power=0, fold="min"), Sum("highest_logit", LOGIT, power=0, fold="max")
_SUMS = (
    *(WEIGHTS, OUTCOMES, WEIGHTS_SQUARED, OUTCOMES_TWICE_WEIGHTED),
    *(_LOGITS, _LOGITS_SQUARED, _EVENT_LOGITS, _LOWEST, _HIGHEST),
)

_IS_SATURATED = _LOWEST.col.is_infinite() | _HIGHEST.col.is_infinite()
_USED = ~_IS_SATURATED & (WEIGHTS.col > 0)
_MEAN_LOGIT = (_LOGITS.col / WEIGHTS.col).clip(_LOWEST.col, _HIGHEST.col)
_LARGEST_SHARE = 1 / 20


def is_too_coarse_for_a_curve(cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    """No cell may hold much of the rows, or of the doubt about their outcomes, as one does if scores are narrow."""
    doubt = ratio(OUTCOMES.col * (WEIGHTS.col - OUTCOMES.col), WEIGHTS.col)
    return cells.select(
        pl.any_horizontal(each > _LARGEST_SHARE * each.sum().over(keys) for each in (WEIGHTS.col, doubt))
    ).to_series()


def _is_unsettled(cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    return is_too_coarse_for_a_curve(cells, keys) | cells.select(_IS_SATURATED).to_series()


_ORDER = Order(_is_unsettled, first_bits=5)


def _fitted(name: str, keys: list[str], cells: pl.DataFrame) -> pl.DataFrame:
    """Add the group's `NAME_value` and each cell's fitted chance `NAME_p`; null where the rows do not fix them."""
    import numpy as np

    centre, scale = pl.col("centre"), pl.col("scale")
    used = cells.filter(_USED).sort(keys).with_columns(centre=0.0, scale=1.0)
    hits, misses = (side > 1e-12 * WEIGHTS.col for side in (OUTCOMES.col, WEIGHTS.col - OUTCOMES.col))
    fixed = hits.any() & misses.any()
    if name == "slope":
        # Standardised, since the slope of narrow scores is otherwise lost to rounding.
        distance = (_MEAN_LOGIT - centre).abs().median().over(keys)
        used = used.with_columns(centre=_MEAN_LOGIT.median().over(keys))
        used = used.with_columns(scale=pl.when(distance > 0).then(distance).otherwise(1.0))
        # If a threshold separates the outcomes, the best slope is infinite.
        fixed = pl.all_horizontal(
            pl.when(one).then(_LOWEST.col).min() + 1e-13 < pl.when(other).then(_HIGHEST.col).max()
            for one, other in ((hits, misses), (misses, hits))
        ).fill_null(False)
    event_x = ((_EVENT_LOGITS.col - centre * OUTCOMES.col) / scale).sum()
    groups = used.group_by(keys, maintain_order=True).agg(
        pl.len(), WEIGHTS.col.sum(), OUTCOMES.col.sum(), centre.first(), scale.first(), event_x=event_x, fixed=fixed
    )
    sizes, weight, events = (groups[each].to_numpy() for each in ("len", WEIGHTS.name, OUTCOMES.name))
    # Each cell stands as two points, which keep its mean and its spread.
    variance = _LOGITS_SQUARED.col / WEIGHTS.col - _MEAN_LOGIT.pow(2)
    spread = variance.clip(0).sqrt().clip(upper_bound=(_HIGHEST.col - _LOWEST.col) / 2)
    points = used.select(low=(_MEAN_LOGIT - centre - spread) / scale, high=(_MEAN_LOGIT - centre + spread) / scale)
    x, halves = points.to_numpy(order="c").ravel(), used["weight"].to_numpy().repeat(2) / 2
    problems = Problems(2 * sizes.astype(int), [x], halves, np.column_stack([events, groups["event_x"]]))
    rate = (events / weight).clip(1e-12, 1 - 1e-12)
    flat = np.column_stack([np.log(rate / (1 - rate)), np.zeros(groups.height)])
    line, settled = problems.solve(flat) if name == "slope" else problems.solve([0, 1], free=[True, False])
    found = groups.select(*keys, centre, a=pl.Series(line[:, 0]), b=pl.Series(line[:, 1]) / scale)
    found = found.filter(settled & groups["fixed"].to_numpy())
    fit = {
        f"{name}_value": pl.col("b" if name == "slope" else "a"),
        f"{name}_p": pl.when(_USED).then(sigmoid(pl.col("a") + pl.col("b") * (_MEAN_LOGIT - centre))),
    }
    return cells.join(found, on=keys, how="left", nulls_equal=True).with_columns(**fit).drop("centre", "a", "b")


def _with_fit(name: str, cells: Cells) -> pl.LazyFrame:
    """Add the fit, and the `NAME_lever` of each cell's residuals on the figure."""
    keys, p = cells.keys, pl.col(f"{name}_p")
    frame = _fitted(name, keys, cells.frame.collect()).lazy()
    bend = WEIGHTS.col * p * (1 - p)
    if name == "slope":
        logit = pl.when(_USED).then(_MEAN_LOGIT)
        frame = frame.with_columns(slope_lever=logit - ((bend * logit).sum() / bend.sum()).over(keys))
        lever = ratio(pl.col("slope_lever"), (bend * pl.col("slope_lever").pow(2)).sum().over(keys))
    else:
        lever = ratio(p.is_not_null().cast(pl.Float64), bend.sum().over(keys))
    frame = frame.with_columns(lever.alias(f"{name}_lever"))
    return with_jackknife(frame, replace(cells, frame=frame), name, partial(_shifts, name))


def _shifts(name: str, cells: Cells) -> pl.LazyFrame:
    index, p, lever = [*cells.keys, "cell"], f"{name}_p", f"{name}_lever"
    blocks = occupied_blocks(cells).join(cells.frame.select(*index, p, lever).drop_nulls(p), on=index, nulls_equal=True)
    return influence_shifts(blocks, cells.keys, (OUTCOMES.col - WEIGHTS.col * pl.col(p)) * pl.col(lever))


def _note_saturated(groups: pl.DataFrame, where: str) -> None:
    rows, among = (int(groups[name].sum()) for name in (SATURATED.name, "count"))
    note(
        f"The slope and the intercept leave out {pluralize(rows, 'row')} of {among:,}{where}: "
        "a score of exactly 0 or 1 has no logit."
    )


def _metrics(name: str) -> tuple[Metric, ...]:
    value, p, lever = pl.col(f"{name}_value").first(), pl.col(f"{name}_p"), pl.col(f"{name}_lever")
    squares, event_squares = WEIGHTS_SQUARED.col, OUTCOMES_TWICE_WEIGHTED.col
    by_model = (lever.pow(2) * WEIGHTS.col * effective_row_weight(p) * p * (1 - p)).sum()
    # Wald's variance holds only if the logistic curve fits, which noisy labels are enough to prevent.
    observed = (lever.pow(2) * (event_squares * (1 - p).pow(2) + (squares - event_squares) * p.pow(2))).sum()
    jackknife, freedom = jackknife_of(name)
    half = critical_at(freedom) * pl.max_horizontal(by_model, observed, jackknife).sqrt()
    metric = partial(Metric, sums=_SUMS, prepare=partial(_with_fit, name), grid="order", clusters="used", order=_ORDER)
    return (
        metric(name, value, caveats=(Caveat(SATURATED, _note_saturated),), limits=(-math.inf, math.inf)),
        metric(f"{name}_low", value - half, caveats=(FEW_EVENTFUL_CLUSTERS,)),
        metric(f"{name}_high", value + half, caveats=(FEW_EVENTFUL_CLUSTERS,)),
    )


_SATURATED_ROWS = Sum("saturated_rows", LOGIT.is_infinite(), power=0)
_saturated = pl.when(COUNT.sum() > 0).then(_SATURATED_ROWS.col.sum().round())
SATURATED = Metric("saturated", _saturated, (_SATURATED_ROWS,), grid="any", dtype=pl.Int64())
INTERCEPT, SLOPE = _metrics("intercept"), _metrics("slope")
