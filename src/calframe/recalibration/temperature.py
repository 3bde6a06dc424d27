"""Temperature scaling of single scores: divide the logit by one positive number."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from calframe.adapters.binary import sigmoid
from calframe.core.rows import SCORE
from calframe.core.sums import OUTCOMES, TOTAL
from calframe.recalibration.method import Method, each_set, inside, logit, parameter

REACH = math.log(100)
"""Temperatures stay from 0.01 to 100, which keeps separable and hopeless data finite."""


def temperature_at_root(slope: Callable[[float], Any], low: float = -REACH, high: float = REACH) -> float:
    """Minimise log loss, given its rising slope as a function of −log(temperature)."""
    from scipy.optimize import brentq

    at_low, at_high = slope(low), slope(high)
    if at_low == at_high == 0:
        return 1.0
    return math.exp(-(low if at_low >= 0 else high if at_high <= 0 else brentq(slope, low, high, xtol=1e-10)))


def _fit(points: pl.DataFrame) -> pl.DataFrame:
    from scipy.special import expit

    def slope(z: Any, weight: Any, outcome: Any, at: float) -> float:
        return float(z @ (weight * expit(math.exp(at) * z) - outcome))

    sets = each_set(points, logit(SCORE), TOTAL.col, OUTCOMES.col)
    fitted = [(number, temperature_at_root(partial(slope, *arrays))) for number, arrays in sets]
    return pl.DataFrame(fitted, {"set": pl.Int64, "temperature": pl.Float64}, orient="row")


def _apply(rows: pl.LazyFrame, maps: pl.DataFrame) -> pl.LazyFrame:
    return rows.with_columns(calibrated=inside(sigmoid(logit(SCORE) / parameter(maps, "temperature"))))


_temperature = pl.col("temperature")
TEMPERATURE = Method(
    "temperature", {"temperature": pl.Float64()}, _fit, _apply, _temperature.is_finite() & (_temperature > 0)
)
