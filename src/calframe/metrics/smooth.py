"""Smooth ECE (Błasiok and Nakkiran): residuals under a reflected Gaussian as wide as the result."""

from typing import TYPE_CHECKING

import polars as pl

from calframe.core.grids import Dimension, Grid
from calframe.core.reduce import CELL, Cells, Metric
from calframe.core.rows import SCORE
from calframe.core.sums import BASIC, GAP, RESIDUAL, WEIGHTS, Sum

if TYPE_CHECKING:
    from calframe.metrics.logistic import Floats

_STEPS = 1024
_GROUPS_AT_ONCE = 2048
_BISECTIONS = 22

_cell = (SCORE * _STEPS).cast(pl.Int32, wrap_numerical=True).clip(upper_bound=_STEPS - 1)
_UPPER_RESIDUALS = Sum("upper_residual", RESIDUAL * (SCORE * _STEPS - _cell))
"""Each residual is shared between the two ends of its cell, by nearness. This sums the upper end's shares."""


def _with_smooth_error(cells: Cells) -> pl.LazyFrame:
    import numpy as np

    total = WEIGHTS.col.sum().over(cells.keys)
    frame = cells.frame.sort(cells.keys).with_columns(group=pl.struct(cells.keys).rle_id()).collect()
    points = frame.filter(WEIGHTS.col > 0).select(
        "group", CELL, lower=(GAP - _UPPER_RESIDUALS.col) / total, upper=_UPPER_RESIDUALS.col / total
    )
    errors = np.zeros(frame["group"].n_unique())
    for first in range(0, len(errors), _GROUPS_AT_ONCE):
        chunk = errors[first : first + _GROUPS_AT_ONCE]
        inside = points.filter(pl.col("group").is_between(first, first + len(chunk), closed="left"))
        group, cell, lower, upper = (column.to_numpy() for column in inside)
        masses = np.zeros((len(chunk), _STEPS + 1))
        masses[group - first, cell] = lower
        masses[group - first, cell + 1] += upper
        chunk[:] = _solve_bandwidth(masses)
    return frame.lazy().with_columns(smooth=pl.lit(pl.Series(errors)).gather(pl.col("group")))


def _solve_bandwidth(masses: "Floats") -> "Floats":
    """For each row of residual masses: the smoothed error at the bandwidth that equals it, found by bisection.

    Smoothing by a Gaussian that is reflected at 0 and 1 only damps each term of the masses' cosine transform.
    """
    import numpy as np
    from scipy.fft import dct, idct

    # The end points stand for half a step each, in the transform and in the integral.
    widths = np.r_[0.5, np.ones(_STEPS - 1), 0.5]
    cosines, frequencies = dct(masses / widths, type=1), np.pi * np.arange(_STEPS + 1)
    low, high = np.zeros(len(masses)), np.ones(len(masses))
    error = low
    for _ in range(_BISECTIONS):
        sigma = (low + high) / 2
        error = np.abs(idct(cosines * np.exp(-0.5 * np.outer(sigma, frequencies) ** 2), type=1)) @ widths
        low, high = np.where(error > sigma, sigma, low), np.where(error > sigma, high, sigma)
    return error


_figure = pl.when(WEIGHTS.col.sum() > 0).then(pl.col("smooth").first())
SMOOTH_ECE = Metric(
    "smooth_ece",
    _figure,
    (*BASIC, _UPPER_RESIDUALS),
    _with_smooth_error,
    Grid(step=Dimension(_cell, _STEPS)),
    better="lower",
)
