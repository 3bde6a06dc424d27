"""Temperature scaling of whole class vectors.

A vector's loss cannot be pooled on a grid of scores. Instead each scan sums the loss's slope at a
few trial temperatures, for every group and fold at once, and halves the range around each root.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl

from calframe.calls import Request
from calframe.core.columns import Role
from calframe.core.grids import Dimension, Grid
from calframe.core.hashing import hash_to_bucket, stable_hash
from calframe.core.rows import CLUSTER_HASH, SCORE, VALID
from calframe.core.sums import WEIGHTS, Sum
from calframe.layouts.vector_steps import VALUES
from calframe.layouts.vectors import Vectors
from calframe.recalibration.folds import FOLD, FOLDS, build_training_sets
from calframe.recalibration.methods import MAX_TEMPERATURE, TEMPERATURE

_STEPS = 128
_LOG_MAX_TEMPERATURE = math.log(MAX_TEMPERATURE)
_LOGITS = pl.col("logits")
_IMPOSSIBLE_LOGIT = -1e6
"""Stands in for the logit of an impossible class, where −inf times 0 would be NaN."""


def with_folds(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add `fold`.

    A cluster stays in one. Other rows go by a hash of their content, which no order or storage changes.
    """
    if "cluster_hash" in rows.collect_schema():
        return rows.with_columns(fold=hash_to_bucket(CLUSTER_HASH, FOLDS))
    content = SCORE.reinterpret(dtype=pl.Int64) + pl.col("truth").fill_null(0)
    return rows.with_columns(fold=hash_to_bucket(stable_hash(content, pl.Int64()), FOLDS))


def shifted_logits(vectors: Vectors) -> Role:
    """Float64 logits whose largest is 0."""
    values = VALUES.expr.cast(pl.List(pl.Float64))
    logits = values if vectors.logits else values.list.eval(pl.element().log())
    return Role(
        "logits",
        (logits - logits.list.max()).list.eval(pl.element().clip(lower_bound=_IMPOSSIBLE_LOGIT)),
        VALUES.inputs,
    )


def top_probability(logits: pl.Expr, temperature: pl.Expr) -> pl.Expr:
    return 1 / (logits / temperature).list.eval(pl.element().exp()).list.sum()


def fit_temperatures(tally: Callable[[Request], pl.DataFrame], members: pl.DataFrame) -> pl.DataFrame:
    """A temperature for each `set`. `tally` gives cells with `group`, from rows that carry `logits` and `truth`."""
    import numpy as np
    from scipy.interpolate import CubicSpline

    lattice = np.linspace(-_LOG_MAX_TEMPERATURE, _LOG_MAX_TEMPERATURE, _STEPS + 1)
    slopes: dict[int, pl.Series] = {}
    trials = [0, _STEPS // 2, _STEPS]
    while trials:
        sums = tuple(Sum(f"slope_{trial}", pl.col(f"slope_{trial}")) for trial in trials)
        with_slopes = partial(_with_slopes, sums, lattice[trials].tolist())
        cells = tally(Request((WEIGHTS, *sums), Grid(fold=Dimension(FOLD, FOLDS)), prepare=(with_slopes,)))
        sets = pl.concat(build_training_sets(cells, members, [], [each.name for each in sums]))
        slopes |= {trial: sets[each.name] for trial, each in zip(trials, sums, strict=True)}
        known = np.array(sorted(slopes))
        curves = np.column_stack([slopes[trial] for trial in known])
        above = (curves < 0).sum(axis=1).clip(1, len(known) - 1)
        low, high = known[above - 1], known[above]
        # The last halving also takes the points just outside, for the spline to be as good on both sides.
        last = high - low == 2
        wanted = np.concatenate([(low + high) // 2, low[last] - 1, high[last] + 1]).clip(0, _STEPS)
        trials = np.setdiff1d(wanted, known).tolist()
    splines = (CubicSpline(lattice[known], curve) for curve in curves)
    temperatures = [_temperature_at_root(*each) for each in zip(splines, lattice[low], lattice[high], strict=True)]
    return sets.select("set", method=pl.lit(TEMPERATURE.name), temperature=pl.Series(temperatures, dtype=pl.Float64))


def _temperature_at_root(slope: Callable[[float], Any], low: float, high: float) -> float:
    """The temperature of least log loss.

    `slope` is the loss's rising derivative, as a function of −log(temperature).
    """
    from scipy.optimize import brentq

    at_low, at_high = slope(low), slope(high)
    if at_low == at_high == 0:
        return 1.0
    return math.exp(-(low if at_low >= 0 else high if at_high <= 0 else brentq(slope, low, high, xtol=1e-10)))


def _with_slopes(sums: Sequence[Sum], trials: Sequence[float], rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add each row's d(loss)/d(1/temperature) at each trial, which is its expected logit less its true class's."""
    true, masses = pl.col("true"), pl.col("masses")
    rows = with_folds(rows).with_columns(true=_LOGITS.list.get(pl.when(VALID).then("truth"), null_on_oob=True))
    for each, trial in zip(sums, trials, strict=True):
        rows = rows.with_columns(masses=_LOGITS.list.eval((pl.element() * math.exp(trial)).exp()))
        slope = (masses * _LOGITS).list.sum() / masses.list.sum() - true
        # A true class of probability 0 costs infinity at every temperature, so it cannot favour one.
        rows = rows.with_columns(pl.when(true > _IMPOSSIBLE_LOGIT).then(slope).otherwise(0.0).alias(each.name))
    return rows
