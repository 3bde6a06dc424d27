"""The calibration intercept and slope: a logistic regression of the outcome on the score's logit.

Scores of exactly 0 or 1 are left out. They have no logit, and clipping them would decide the slope.
"""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.reduce import Cells, Metric
from calframe.core.rows import sigmoid
from calframe.core.sums import COUNT, OUTCOMES, OUTCOMES_TWICE_WEIGHTED, TOTAL, TOTAL_SQUARED, ratio
from calframe.metrics.clusters import influence_shifts, jackknife_of, occupied_blocks, with_jackknife
from calframe.metrics.distributions import critical_at
from calframe.metrics.logistic import Problems
from calframe.metrics.logit_grid import EVENT_LOGITS, LOGIT_GRID, LOGITS, LOGITS_SQUARED, SATURATED_CELL

_SUMS = (TOTAL, OUTCOMES, LOGITS, LOGITS_SQUARED, EVENT_LOGITS, TOTAL_SQUARED, OUTCOMES_TWICE_WEIGHTED)
_USED = ~SATURATED_CELL & (TOTAL.col > 0)
_X = LOGITS.col / TOTAL.col


def _fitted(name: str, keys: list[str], cells: pl.DataFrame) -> pl.DataFrame:
    """Add the group's `NAME_a` and `NAME_b`, which are null where the rows do not fix them."""
    import numpy as np

    used = cells.filter(_USED).sort(keys)
    # Each cell stands as two points, which keep its mean and its spread.
    spread = (LOGITS_SQUARED.col / TOTAL.col - _X.pow(2)).clip(0).sqrt()
    hits, misses = (side > 1e-12 * TOTAL.col for side in (OUTCOMES.col, TOTAL.col - OUTCOMES.col))
    # If a threshold separates the outcomes, the best slope is infinite.
    overlap = pl.all_horizontal(
        pl.when(one).then(_X - spread).min() + 1e-5 < pl.when(other).then(_X + spread).max()
        for one, other in ((hits, misses), (misses, hits))
    )
    fixed = overlap.fill_null(False) if name == "slope" else hits.any() & misses.any()
    groups = used.group_by(keys, maintain_order=True).agg(pl.len(), *(each.col.sum() for each in _SUMS), fixed=fixed)
    sizes, weight, events, event_x = (
        groups[each].to_numpy() for each in ("len", "weight", OUTCOMES.name, EVENT_LOGITS.name)
    )
    x = used.select(low=_X - spread, high=_X + spread).to_numpy(order="c").ravel()
    problems = Problems(2 * sizes.astype(int), x, used["weight"].to_numpy().repeat(2) / 2, events, event_x)
    rate = (events / weight).clip(1e-12, 1 - 1e-12)
    start, ones = np.log(rate / (1 - rate)), np.ones(groups.height)
    a, b, settled = problems.solve(start, 0 * ones, "both") if name == "slope" else problems.solve(0 * ones, ones, "a")
    found = groups.select(keys).with_columns(pl.Series(f"{name}_a", a), pl.Series(f"{name}_b", b))
    return cells.join(found.filter(settled & groups["fixed"].to_numpy()), on=keys, how="left", nulls_equal=True)


def _with_fit(name: str, cells: Cells) -> pl.LazyFrame:
    """Add the fit, each cell's fitted chance `NAME_p`, and the `NAME_lever` of its residuals on the figure."""
    keys, p = cells.keys, pl.col(f"{name}_p")
    chance = pl.when(_USED).then(sigmoid(pl.col(f"{name}_a") + pl.col(f"{name}_b") * _X))
    frame = _fitted(name, keys, cells.frame.collect()).lazy().with_columns(chance.alias(f"{name}_p"))
    bend = TOTAL.col * p * (1 - p)
    if name == "slope":
        centred = _X - ((bend * _X).sum() / bend.sum()).over(keys)
        frame = frame.with_columns(slope_lever=centred)
        lever = ratio(pl.col("slope_lever"), (bend * pl.col("slope_lever").pow(2)).sum().over(keys))
    else:
        lever = ratio(p.is_not_null().cast(pl.Float64), bend.sum().over(keys))
    frame = frame.with_columns(lever.alias(f"{name}_lever"))
    return with_jackknife(frame, replace(cells, frame=frame), name, partial(_shifts, name))


def _shifts(name: str, cells: Cells) -> pl.LazyFrame:
    index, p, lever = [*cells.keys, "cell"], f"{name}_p", f"{name}_lever"
    blocks = occupied_blocks(cells).join(cells.frame.select(*index, p, lever).drop_nulls(p), on=index, nulls_equal=True)
    return influence_shifts(blocks, cells.keys, (OUTCOMES.col - TOTAL.col * pl.col(p)) * pl.col(lever))


def _metrics(name: str, parameter: str) -> tuple[Metric, ...]:
    value, p, lever = pl.col(f"{name}_{parameter}").first(), pl.col(f"{name}_p"), pl.col(f"{name}_lever")
    squares, event_squares = TOTAL_SQUARED.col, OUTCOMES_TWICE_WEIGHTED.col
    by_model = (lever.pow(2) * squares * p * (1 - p)).sum()
    observed = (lever.pow(2) * (event_squares * (1 - p).pow(2) + (squares - event_squares) * p.pow(2))).sum()
    if name == "slope":
        # Wald's variance holds unless rows are weighted. The intercept's model, with its slope fixed, is usually wrong.
        weighted = squares.sum() * COUNT.sum() > (1 + 1e-9) * TOTAL.col.sum().pow(2)
        observed = pl.when(weighted).then(observed).otherwise(0.0)
    jackknife, freedom = jackknife_of(name)
    half = critical_at(freedom) * pl.max_horizontal(by_model, observed, jackknife).sqrt()
    prepare = partial(_with_fit, name)
    figures = {name: value, f"{name}_low": value - half, f"{name}_high": value + half}
    return tuple(Metric(*each, _SUMS, prepare, LOGIT_GRID, clusters="used") for each in figures.items())


INTERCEPT, SLOPE = _metrics("intercept", "a"), _metrics("slope", "b")
_saturated = pl.when(COUNT.sum() > 0).then(COUNT.filter(SATURATED_CELL).sum())
SATURATED = Metric("saturated", _saturated, (), grid=LOGIT_GRID, dtype=pl.Int64())
