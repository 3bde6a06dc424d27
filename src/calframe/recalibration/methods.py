"""The ways to fit a map: no change, temperature, Platt, beta and isotonic. docs/recalibration.md has the formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from calframe.core.rows import LARGE_LOGIT, LOGIT, SCORE
from calframe.core.sums import COUNT, OUTCOMES, WEIGHTS
from calframe.metrics.corp import with_isotonic_fit
from calframe.metrics.logistic import Regressions

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.01, 100.0
"""Bounds on a temperature, which keep separable and hopeless data finite."""

_FURTHEST_KNOT = 1e12
"""Stands for an infinite logit."""
_PENALTY = 1e-10
"""A ridge penalty towards the identity.

It is too weak to matter unless there are too few distinct scores to fix the slopes.
"""


@dataclass(frozen=True, eq=False)
class Method:
    """One way to fit a map."""

    name: str
    parameters: Mapping[str, pl.DataType]
    fit: Callable[[pl.DataFrame], pl.DataFrame]
    """Takes points with `set`, `score`, `logit`, `count`, `weight` and `sum_outcome`.

    Gives each `set` and its parameters.
    """
    shape: Mapping[str, pl.Expr]
    """Its parameters as those of a curve, or as knots. See `maps.py`."""
    is_valid: pl.Expr
    """Whether a row of parameters could have come from `fit`. A stored file is checked by it."""

    @property
    def is_curve(self) -> bool:
        return "slope" in self.shape


def log_sigmoid(logit: pl.Expr) -> pl.Expr:
    """The log of the score, finite for any finite logit."""
    return logit.clip(upper_bound=0) - (-logit.abs()).exp().log1p()


def _build_regressions(
    points: pl.DataFrame, outcomes: pl.Expr, variables: Sequence[pl.Expr], penalty: float
) -> tuple[pl.DataFrame, Regressions, Any]:
    """The sets, the logistic regression of each, and the coefficients to start from."""
    import numpy as np

    named = {f"variable_{at}": variable for at, variable in enumerate(variables)}
    points, total = points.with_columns(**named, events=outcomes), WEIGHTS.col.sum()
    sets = points.group_by("set", maintain_order=True).agg(
        pl.len(),
        total,
        (pl.col("events").sum() / total),
        (pl.col(*named) * pl.col("events")).sum() / total,
        size=LOGIT.abs().mean(),
    )
    sizes = sets["len"].to_numpy().astype(int)
    weights = points["weight"].to_numpy() / sets["weight"].to_numpy().repeat(sizes)
    columns, event_sums = [points[name].to_numpy() for name in named], sets.select("events", *named).to_numpy()
    # Huge logits would start the search where the loss is flat.
    slope = 3 / sets["size"].to_numpy().clip(3)
    start = np.column_stack([np.zeros(sets.height), *(slope for _ in named)])
    return sets.select("set"), Regressions(sizes, columns, weights, event_sums, penalty), start


def _fit_temperature(points: pl.DataFrame) -> pl.DataFrame:
    """Temperature scaling (Guo et al.): a logistic regression on the logit, with no intercept."""
    sets, regressions, start = _build_regressions(points, OUTCOMES.col, [LOGIT], penalty=0)
    line, _ = regressions.solve(start, free=[False, True])
    # If every score is on the correct side of 0.5, the loss flattens out and the slope never stops growing.
    wrong = pl.when(LOGIT > 0).then(WEIGHTS.col - OUTCOMES.col).otherwise(OUTCOMES.col) * LOGIT.abs()
    none_wrong = wrong.sum() < 1e-14 * (WEIGHTS.col * LOGIT.abs()).sum()
    separated = points.group_by("set", maintain_order=True).agg(separated=none_wrong)["separated"]
    fitted = 1 / pl.Series(line[:, 1], dtype=pl.Float64).clip(1 / MAX_TEMPERATURE, 1 / MIN_TEMPERATURE)
    return sets.with_columns(temperature=pl.when(separated).then(MIN_TEMPERATURE).otherwise(fitted))


def _with_targets(points: pl.DataFrame) -> pl.DataFrame:
    """Add `target`: the events.

    If a threshold separates the outcomes, the slope would grow without end, so Platt's smoothed targets are used.
    """
    hits, misses = OUTCOMES.col, WEIGHTS.col - OUTCOMES.col
    hit_logits, miss_logits = (pl.when(side > 1e-12 * WEIGHTS.col).then(LOGIT) for side in (hits, misses))
    overlap = (hit_logits.min() < miss_logits.max()) & (miss_logits.min() < hit_logits.max())
    rows = {name: (COUNT * side / WEIGHTS.col).sum() for name, side in (("hit_rows", hits), ("miss_rows", misses))}
    points = points.join(points.group_by("set").agg(**rows, overlap=overlap), on="set", maintain_order="left")
    softened = hits * (pl.col("hit_rows") + 1) / (pl.col("hit_rows") + 2) + misses / (pl.col("miss_rows") + 2)
    return points.with_columns(target=pl.when("overlap").then(hits).otherwise(softened))


def _fit_platt(points: pl.DataFrame) -> pl.DataFrame:
    """Platt scaling: a logistic regression on the logit."""
    sets, regressions, start = _build_regressions(_with_targets(points), pl.col("target"), [LOGIT], _PENALTY)
    line, _ = regressions.solve(start)
    return sets.with_columns(slope=pl.Series(line[:, 1]), intercept=pl.Series(line[:, 0]))


def _fit_beta(points: pl.DataFrame) -> pl.DataFrame:
    """Beta calibration (Kull et al.). A negative slope would bend the map back, so it is held at 0."""
    import numpy as np

    variables = [log_sigmoid(LOGIT), -log_sigmoid(-LOGIT)]
    sets, regressions, start = _build_regressions(_with_targets(points), pl.col("target"), variables, _PENALTY)
    free = np.ones(start.shape, bool)
    found, _ = regressions.solve(start)
    while (refit := (found[:, 1:] < 0).any(axis=1)).any():
        free[refit, 1 + found[refit, 1:].argmin(axis=1)] = False
        found[refit], _ = regressions.subset(refit).solve((start * free)[refit], free[refit])
    return sets.with_columns(pl.DataFrame(found, ["beta_c", "beta_a", "beta_b"], orient="row"))


def _fit_isotonic(points: pl.DataFrame) -> pl.DataFrame:
    """Isotonic regression: the best rising map, linear between its knots as in scikit-learn.

    The knots are `scores`. But where logits are so large that their scores run together, they are `logits`.
    """
    step, knot = pl.col("step"), pl.col("knot")
    on_logits = ((LOGIT.abs() > LARGE_LOGIT) & ~pl.col("is_end")).any().over("set")
    logit = pl.when("is_end").then(LOGIT.sign() * _FURTHEST_KNOT).otherwise(LOGIT.clip(-_FURTHEST_KNOT, _FURTHEST_KNOT))
    points = points.with_columns(on_logits=on_logits, knot=pl.when(on_logits).then(logit).otherwise(SCORE))
    points = points.group_by("set", "on_logits", "knot").agg(COUNT.sum(), WEIGHTS.col.sum(), OUTCOMES.col.sum())
    # A run of n right answers does not prove certainty, and a value of 1 would make one miss cost infinity.
    margin = 1 / (2 * (COUNT.sum().over("set") + 1))
    return (
        with_isotonic_fit(points.sort("set", "knot"), ["set"])
        .with_columns(pl.col("fitted").clip(margin, 1 - margin))
        .filter(step.is_first_distinct() | step.is_last_distinct())
        .group_by("set", "on_logits", maintain_order=True)
        # The running maximum only undoes rounding between steps of equal height.
        .agg(knot, values=pl.col("fitted").cum_max())
        .select(
            "set",
            scores=pl.when(~pl.col("on_logits")).then(knot),
            logits=pl.when("on_logits").then(knot),
            values="values",
        )
    )


def _fit_nothing(points: pl.DataFrame) -> pl.DataFrame:
    return points.select(pl.col("set").unique(maintain_order=True))


def _rises(name: str, low: float = 0, high: float = 1) -> pl.Expr:
    knots = pl.element()
    return (
        pl.col(name)
        .list.eval(knots.is_between(low, high).fill_null(False) & (knots.diff().fill_null(0) >= 0))
        .list.all()
    )


def _float_parameters(*names: str) -> dict[str, pl.DataType]:
    return dict.fromkeys(names, pl.Float64())


_temperature, _slope, _intercept = map(pl.col, ("temperature", "slope", "intercept"))
_a, _b, _c = map(pl.col, ("beta_a", "beta_b", "beta_c"))
_scores, _logits, _values = map(pl.col, ("scores", "logits", "values"))
_knots_pair_up = (_values.list.len() > 0) & (pl.coalesce(_scores, _logits).list.len() == _values.list.len())
_knots_rise = (
    pl.when(_logits.is_null())
    .then(_rises("scores"))
    .otherwise(_scores.is_null() & _rises("logits", -_FURTHEST_KNOT, _FURTHEST_KNOT))
)

NO_CHANGE = Method(
    "none", {}, _fit_nothing, {"scores": pl.lit([0.0, 1.0]), "values": pl.lit([0.0, 1.0])}, is_valid=pl.lit(True)
)
TEMPERATURE = Method(
    "temperature",
    _float_parameters("temperature"),
    _fit_temperature,
    {"slope": 1 / _temperature, "intercept": pl.lit(0.0), "skew": pl.lit(0.0)},
    is_valid=_temperature.is_finite() & (_temperature > 0),
)
PLATT = Method(
    "platt",
    _float_parameters("slope", "intercept"),
    _fit_platt,
    {"slope": _slope, "intercept": _intercept, "skew": pl.lit(0.0)},
    is_valid=(_slope + _intercept).is_finite(),
)
BETA = Method(
    "beta",
    _float_parameters("beta_a", "beta_b", "beta_c"),
    _fit_beta,
    {"slope": _b, "intercept": _c, "skew": _a - _b},
    is_valid=(_a + _b + _c).is_finite() & (_a >= 0) & (_b >= 0),
)
ISOTONIC = Method(
    "isotonic",
    dict.fromkeys(("scores", "logits", "values"), pl.List(pl.Float64)),
    _fit_isotonic,
    {"scores": _scores, "logits": _logits, "values": _values},
    is_valid=_knots_pair_up & _knots_rise & _rises("values"),
)
METHODS = {method.name: method for method in (NO_CHANGE, TEMPERATURE, PLATT, BETA, ISOTONIC)}
"""From the simplest to the most flexible."""

_linear_parameters: dict[str, pl.DataType] = {
    "weights": pl.List(pl.Float64),
    "biases": pl.List(pl.Float64),
    "floor": pl.Float64(),
}
_classes = pl.col("biases").list.len().cast(pl.Int64)
_is_linear_map = pl.all_horizontal(
    (pl.col("weights").list.len() == _classes) | (pl.col("weights").list.len() == _classes**2),
    pl.col("floor").is_between(0, 1, closed="none"),
    pl.col("weights", "biases").list.eval(pl.element().is_finite().fill_null(False)).list.all(),
)
DIRICHLET, VECTOR_TEMPERATURE = (
    Method(name, _linear_parameters, _fit_nothing, {}, _is_linear_map) for name in ("dirichlet", "vector_temperature")
)
"""Maps of the whole vector, which `dirichlet.py` fits and `vector_maps.py` serves."""
STORED_METHODS = METHODS | {method.name: method for method in (DIRICHLET, VECTOR_TEMPERATURE)}
AUTO = "auto"
"""The name that tries every method."""


def methods_tried_by(name: str) -> list[Method]:
    return list(METHODS.values()) if name == AUTO else [STORED_METHODS[name]]
