"""The CORP decomposition: Brier score = miscalibration − discrimination + uncertainty."""

import polars as pl

from calframe.core.grids import DISTINCT_SCORES
from calframe.core.reduce import Cells, Metric, on_tally
from calframe.core.sums import OUTCOMES, OUTCOMES_SQUARED, SQUARED_ERRORS, TOTAL, mean
from calframe.metrics.isotonic import with_isotonic_fit


def _with_fit(cells: Cells) -> pl.LazyFrame:
    def fitted(whole: pl.DataFrame) -> pl.DataFrame:
        return with_isotonic_fit(whole.sort(*cells.keys, "cell"), cells.keys)

    return on_tally(cells.frame, fitted, {"fitted": pl.Float64()})


# Each step's fitted value is its mean outcome, so Σ(y − q)² = Σy² − Σqy.
_recalibrated = mean(OUTCOMES_SQUARED.col) - mean(pl.col("fitted") * OUTCOMES.col)
_constant = mean(OUTCOMES_SQUARED.col) - mean(OUTCOMES.col).pow(2)
_SUMS = (TOTAL, OUTCOMES, OUTCOMES_SQUARED)

MCB = Metric(
    "mcb", (mean(SQUARED_ERRORS.col) - _recalibrated).clip(0), (*_SUMS, SQUARED_ERRORS), _with_fit, DISTINCT_SCORES
)
DSC = Metric("dsc", (_constant - _recalibrated).clip(0), _SUMS, _with_fit, DISTINCT_SCORES)
UNC = Metric("unc", _constant.clip(0), _SUMS, grid="any")
