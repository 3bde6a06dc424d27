"""The calibration intercept and slope: a logistic regression of the outcome on the score's logit.

The intercept is fitted with the slope held at 1. Scores of exactly 0 or 1 are left out: they have no logit, and
clipping them would decide the slope. The intervals are in docs/methods.md, under "Other metrics".
"""

import math
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.reduce import Caveat, Cells, Metric, Order
from calframe.core.rows import LOGIT, OUTCOME, sigmoid
from calframe.core.sums import COUNT, OUTCOMES, OUTCOMES_TWICE_WEIGHTED, WEIGHTS, WEIGHTS_SQUARED, Sum, ratio
from calframe.core.weights import effective_row_weight
from calframe.messages.errors import note, pluralize
from calframe.metrics.clusters import get_jackknife, influence_shifts, occupied_blocks, with_jackknife
from calframe.metrics.distributions import group_critical_value
from calframe.metrics.logistic import Regressions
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
_IS_USED = ~_IS_SATURATED & (WEIGHTS.col > 0)
_MEAN_LOGIT = (_LOGITS.col / WEIGHTS.col).clip(_LOWEST.col, _HIGHEST.col)
_LARGEST_SHARE = 1 / 20


def is_too_coarse_for_a_curve(cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    """Which cells to split: those with a large share of the rows or of the outcomes' variance, as when scores
    are narrow.
    """
    variance = ratio(OUTCOMES.col * (WEIGHTS.col - OUTCOMES.col), WEIGHTS.col)
    return cells.select(
        pl.any_horizontal(each > _LARGEST_SHARE * each.sum().over(keys) for each in (WEIGHTS.col, variance))
    ).to_series()


def _needs_split(cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    return is_too_coarse_for_a_curve(cells, keys) | cells.select(_IS_SATURATED).to_series()


_ORDER = Order(_needs_split, first_bits=5)


def _fit_line(name: str, keys: list[str], cells: pl.DataFrame) -> pl.DataFrame:
    """Fit the intercept or the slope. Add the group's `NAME_value` and each cell's fitted `NAME_chance`.

    Both are null where the rows do not determine them.
    """
    import numpy as np

    centre, scale = pl.col("centre"), pl.col("scale")
    used = cells.filter(_IS_USED).sort(keys).with_columns(centre=0.0, scale=1.0)
    hits, misses = (side > 1e-12 * WEIGHTS.col for side in (OUTCOMES.col, WEIGHTS.col - OUTCOMES.col))
    is_determined = hits.any() & misses.any()
    if name == "slope":
        # Standardised, since the slope of narrow scores is otherwise lost to rounding.
        distance = (_MEAN_LOGIT - centre).abs().median().over(keys)
        used = used.with_columns(centre=_MEAN_LOGIT.median().over(keys))
        used = used.with_columns(scale=pl.when(distance > 0).then(distance).otherwise(1.0))
        # If a threshold separates the outcomes, the best slope is infinite.
        is_determined = pl.all_horizontal(
            pl.when(one).then(_LOWEST.col).min() + 1e-13 < pl.when(other).then(_HIGHEST.col).max()
            for one, other in ((hits, misses), (misses, hits))
        ).fill_null(False)
    event_logits = ((_EVENT_LOGITS.col - centre * OUTCOMES.col) / scale).sum()
    groups = used.group_by(keys, maintain_order=True).agg(
        pl.len(),
        WEIGHTS.col.sum(),
        OUTCOMES.col.sum(),
        centre.first(),
        scale.first(),
        event_logits=event_logits,
        is_determined=is_determined,
    )
    sizes, weight, events = (groups[each].to_numpy() for each in ("len", WEIGHTS.name, OUTCOMES.name))
    # Each cell enters as two points, which have its mean logit and its spread.
    variance = _LOGITS_SQUARED.col / WEIGHTS.col - _MEAN_LOGIT.pow(2)
    spread = variance.clip(0).sqrt().clip(upper_bound=(_HIGHEST.col - _LOWEST.col) / 2)
    points = used.select(low=(_MEAN_LOGIT - centre - spread) / scale, high=(_MEAN_LOGIT - centre + spread) / scale)
    logits, halves = points.to_numpy(order="c").ravel(), used["weight"].to_numpy().repeat(2) / 2
    regressions = Regressions(
        2 * sizes.astype(int), [logits], halves, np.column_stack([events, groups["event_logits"]])
    )
    rate = (events / weight).clip(1e-12, 1 - 1e-12)
    flat = np.column_stack([np.log(rate / (1 - rate)), np.zeros(groups.height)])
    line, converged = regressions.solve(flat) if name == "slope" else regressions.solve([0, 1], free=[True, False])
    lines = groups.select(*keys, centre, intercept=pl.Series(line[:, 0]), slope=pl.Series(line[:, 1]) / scale)
    lines = lines.filter(converged & groups["is_determined"].to_numpy())
    fit = {
        f"{name}_value": pl.col(name),
        f"{name}_chance": pl.when(_IS_USED).then(
            sigmoid(pl.col("intercept") + pl.col("slope") * (_MEAN_LOGIT - centre))
        ),
    }
    return (
        cells.join(lines, on=keys, how="left", nulls_equal=True)
        .with_columns(**fit)
        .drop("centre", "intercept", "slope")
    )


def _with_fit(name: str, cells: Cells) -> pl.LazyFrame:
    """Add the fit, its jackknife, and `NAME_influence`: how far one unit of a cell's residual moves the coefficient."""
    keys, chance = cells.keys, pl.col(f"{name}_chance")
    frame = _fit_line(name, keys, cells.frame.collect()).lazy()
    information = WEIGHTS.col * chance * (1 - chance)
    if name == "slope":
        logit = pl.when(_IS_USED).then(_MEAN_LOGIT)
        frame = frame.with_columns(slope_influence=logit - ((information * logit).sum() / information.sum()).over(keys))
        influence = ratio(pl.col("slope_influence"), (information * pl.col("slope_influence").pow(2)).sum().over(keys))
    else:
        influence = ratio(chance.is_not_null().cast(pl.Float64), information.sum().over(keys))
    frame = frame.with_columns(influence.alias(f"{name}_influence"))
    return with_jackknife(frame, replace(cells, frame=frame), name, partial(_coefficient_shifts, name))


def _coefficient_shifts(name: str, cells: Cells) -> pl.LazyFrame:
    index, chance, influence = [*cells.keys, "cell"], f"{name}_chance", f"{name}_influence"
    blocks = occupied_blocks(cells).join(
        cells.frame.select(*index, chance, influence).drop_nulls(chance), on=index, nulls_equal=True
    )
    return influence_shifts(blocks, cells.keys, (OUTCOMES.col - WEIGHTS.col * pl.col(chance)) * pl.col(influence))


def _note_saturated(groups: pl.DataFrame, where: str) -> None:
    rows, among = (int(groups[name].sum()) for name in (SATURATED.name, "count"))
    note(
        f"The slope and the intercept leave out {pluralize(rows, 'row')} of {among:,}{where}: "
        "a score of exactly 0 or 1 has no logit."
    )


def _coefficient_metrics(name: str) -> tuple[Metric, ...]:
    """A coefficient and its interval, from the largest of Wald's, the sandwich and the jackknife's variance."""
    value, chance, influence = pl.col(f"{name}_value").first(), pl.col(f"{name}_chance"), pl.col(f"{name}_influence")
    squares, event_squares = WEIGHTS_SQUARED.col, OUTCOMES_TWICE_WEIGHTED.col
    wald = (influence.pow(2) * WEIGHTS.col * effective_row_weight(chance) * chance * (1 - chance)).sum()
    # Wald's variance holds only if the logistic curve fits, which noisy labels are enough to prevent.
    sandwich = (
        influence.pow(2) * (event_squares * (1 - chance).pow(2) + (squares - event_squares) * chance.pow(2))
    ).sum()
    jackknife, freedom = get_jackknife(name)
    half_width = group_critical_value(freedom) * pl.max_horizontal(wald, sandwich, jackknife).sqrt()
    metric = partial(Metric, sums=_SUMS, prepare=partial(_with_fit, name), grid="order", clusters="used", order=_ORDER)
    return (
        metric(name, value, caveats=(Caveat(SATURATED, _note_saturated),), limits=(-math.inf, math.inf)),
        metric(f"{name}_low", value - half_width, caveats=(FEW_EVENTFUL_CLUSTERS,)),
        metric(f"{name}_high", value + half_width, caveats=(FEW_EVENTFUL_CLUSTERS,)),
    )


_SATURATED_ROWS = Sum("saturated_rows", LOGIT.is_infinite(), power=0)
_saturated = pl.when(COUNT.sum() > 0).then(_SATURATED_ROWS.col.sum().round())
SATURATED = Metric("saturated", _saturated, (_SATURATED_ROWS,), grid="any", dtype=pl.Int64(), in_a_mean="total")
INTERCEPT, SLOPE = _coefficient_metrics("intercept"), _coefficient_metrics("slope")
