"""The forms that a map can take: temperature, Platt and isotonic."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from calframe.core.grids import count_below
from calframe.core.rows import LOGIT, SCORE, logit_of, sigmoid
from calframe.core.sums import COUNT, OUTCOMES, TOTAL
from calframe.metrics.isotonic import with_isotonic_fit
from calframe.metrics.logistic import Problems

MARGIN = 1e-12
"""Scores are kept this far from 0 and 1 wherever a logit is taken, so that everything stays finite."""
COLDEST, HOTTEST = 0.01, 100.0
"""Bounds on a temperature, which keep separable and hopeless data finite."""
MAP = pl.col("map")

_PULL = 1e-10
"""A pull towards the identity, too weak to matter unless all the scores are equal and the slope is free."""
_KNOTS = dict.fromkeys(("scores", "values"), pl.List(pl.Float64))


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    parameters: Mapping[str, pl.DataType]
    fit: Callable[[pl.DataFrame], pl.DataFrame]
    """From points with `set`, `score`, `logit`, `count`, `weight` and `sum_outcome`, to `set` and the parameters."""
    apply: Callable[[pl.LazyFrame, pl.DataFrame], pl.LazyFrame]
    """Adds `calibrated` to rows with `score`, a finite `logit`, and `map`: a row number in the table of parameters."""
    sound: pl.Expr
    """Whether a row of parameters could have come from `fit`."""
    on_logits: bool = True
    """Whether it maps the logit. Nearby hits and misses then stay separate points, each at its own mean."""


def inside(score: pl.Expr) -> pl.Expr:
    return score.clip(MARGIN, 1 - MARGIN)


def finite_logit(exact: bool) -> pl.Expr:
    """Logits that the data gave keep their size, however large."""
    from_score = logit_of(inside(SCORE))
    return pl.when(LOGIT.is_finite()).then(LOGIT).otherwise(from_score) if exact else from_score


def parameter(maps: pl.DataFrame, name: str) -> pl.Expr:
    return pl.lit(maps[name]).gather(MAP)


def _solved(points: pl.DataFrame, outcomes: pl.Expr, *, shifts: bool) -> tuple[pl.DataFrame, Any, Any]:
    """The sets, and the intercept and slope that minimise each one's log loss."""
    total = TOTAL.col.sum()
    points = points.with_columns(y=outcomes)
    means = {"events": pl.col("y").sum() / total, "event_x": (pl.col("y") * LOGIT).sum() / total}
    sets = points.group_by("set", maintain_order=True).agg(pl.len(), total, **means, size=LOGIT.abs().mean())
    sizes, weight, events, event_x, size = (each.to_numpy() for each in sets.drop("set"))
    weights = points["weight"].to_numpy() / weight.repeat(sizes)
    problems = Problems(sizes.astype(int), points["logit"].to_numpy(), weights, events, event_x)
    # Huge logits would start the search where the loss is flat.
    a, b, _ = problems.solve(0 * size, 3 / size.clip(3), "both" if shifts else "b", _PULL if shifts else 0.0)
    return sets.select("set"), a, b


def _fit_temperature(points: pl.DataFrame) -> pl.DataFrame:
    sets, _, slope = _solved(points, OUTCOMES.col, shifts=False)
    # With every row on its right side of a half, the loss flattens out and the slope never stops growing.
    wrong = pl.when(LOGIT > 0).then(TOTAL.col - OUTCOMES.col).otherwise(OUTCOMES.col) * LOGIT.abs()
    none_wrong = wrong.sum() < 1e-14 * (TOTAL.col * LOGIT.abs()).sum()
    separated = points.group_by("set", maintain_order=True).agg(separated=none_wrong)["separated"]
    fitted = 1 / pl.Series(slope, dtype=pl.Float64).clip(1 / HOTTEST, 1 / COLDEST)
    return sets.with_columns(temperature=pl.when(separated).then(COLDEST).otherwise(fitted))


def _apply_temperature(rows: pl.LazyFrame, maps: pl.DataFrame) -> pl.LazyFrame:
    return rows.with_columns(calibrated=inside(sigmoid(LOGIT / parameter(maps, "temperature"))))


def _fit_platt(points: pl.DataFrame) -> pl.DataFrame:
    """Where a threshold separates right from wrong, the best slope is infinite. Use Platt's softened targets there."""
    hits, misses = OUTCOMES.col, TOTAL.col - OUTCOMES.col
    hit_x, miss_x = (pl.when(side > 1e-12 * TOTAL.col).then(LOGIT) for side in (hits, misses))
    overlap = (hit_x.min() < miss_x.max()) & (miss_x.min() < hit_x.max())
    rows = {name: (COUNT * side / TOTAL.col).sum() for name, side in (("hit_rows", hits), ("miss_rows", misses))}
    points = points.join(points.group_by("set").agg(**rows, overlap=overlap), on="set", maintain_order="left")
    softened = hits * (pl.col("hit_rows") + 1) / (pl.col("hit_rows") + 2) + misses / (pl.col("miss_rows") + 2)
    sets, intercept, slope = _solved(points, pl.when("overlap").then(hits).otherwise(softened), shifts=True)
    return sets.with_columns(slope=pl.Series(slope), intercept=pl.Series(intercept))


def _apply_platt(rows: pl.LazyFrame, maps: pl.DataFrame) -> pl.LazyFrame:
    logit = LOGIT * parameter(maps, "slope") + parameter(maps, "intercept")
    return rows.with_columns(calibrated=inside(sigmoid(logit)))


def _fit_isotonic(points: pl.DataFrame) -> pl.DataFrame:
    """The best rising map, linear between its knots as in scikit-learn."""
    step = pl.col("step")
    # A run of n right answers does not prove certainty, and a value of 1 would make one miss cost infinity.
    margin = 1 / (2 * (COUNT.sum().over("set") + 1))
    return (
        with_isotonic_fit(points.sort("set", "score"), ["set"])
        .with_columns(pl.col("fitted").clip(margin, 1 - margin))
        .filter(step.is_first_distinct() | step.is_last_distinct())
        .group_by("set", maintain_order=True)
        # The running maximum only undoes rounding between steps of equal height.
        .agg(scores=SCORE, values=pl.col("fitted").cum_max())
    )


def _apply_isotonic(rows: pl.LazyFrame, maps: pl.DataFrame) -> pl.LazyFrame:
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


_lengths, _temperature = pl.col("scores").list.len(), pl.col("temperature")
_knots_pair_up = (_lengths > 0) & (_lengths == pl.col("values").list.len())
_rising = _knots_pair_up & _rises_within_unit("scores") & _rises_within_unit("values")
_is_positive = _temperature.is_finite() & (_temperature > 0)
_is_finite = (pl.col("slope") + pl.col("intercept")).is_finite()
METHODS = {
    method.name: method
    for method in (
        Method("temperature", {"temperature": pl.Float64()}, _fit_temperature, _apply_temperature, _is_positive),
        Method("platt", {"slope": pl.Float64(), "intercept": pl.Float64()}, _fit_platt, _apply_platt, _is_finite),
        Method("isotonic", _KNOTS, _fit_isotonic, _apply_isotonic, _rising, on_logits=False),
    )
}
