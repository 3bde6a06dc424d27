"""Norms of the gaps between accuracy and confidence in each bin."""

import polars as pl

from calframe.core import curve
from calframe.core.binning import Binning
from calframe.core.reduce import Metric
from calframe.core.rows import SCORE
from calframe.core.sums import BASIC, COUNT, OUTCOMES, OUTCOMES_SQUARED, WEIGHTS, WEIGHTS_SQUARED, Sum, mean, ratio
from calframe.metrics.interval import ECE_COMPARISON

ECE = Metric("ece", curve.ECE, BASIC, comparison=ECE_COMPARISON)
MCE = Metric("mce", curve.MCE, BASIC)
MCE_COUNT = Metric("mce_count", COUNT.filter(curve.BIN_GAP == curve.MCE).max(), BASIC, dtype=pl.Int64())
L2 = Metric("l2", mean(WEIGHTS.col * curve.BIN_GAP.pow(2)).sqrt(), BASIC)

# For outcomes of 0 and 1 this is ȳ(1 − ȳ); written so, it holds for soft targets too.
_outcome_variance = ratio(OUTCOMES_SQUARED.col, WEIGHTS.col) - ratio(OUTCOMES.col, WEIGHTS.col).pow(2)
_spare_rows = curve.EFFECTIVE_ROWS - 1
_debiased = pl.when(_spare_rows > 1e-9).then(curve.BIN_GAP.pow(2) - _outcome_variance / _spare_rows)
DEBIASED_L2 = Metric(
    "debiased_l2", mean(WEIGHTS.col * _debiased).clip(0).sqrt(), (*BASIC, OUTCOMES_SQUARED, WEIGHTS_SQUARED)
)

_NEAR = 1e-7
"""Wide enough for a Float32, whose 0.7 is a little under the edge."""


def on_edges(binning: Binning) -> Metric:
    """The share of scores that tools with different edge rules would bin differently."""
    below, above = (binning.index((SCORE + step).clip(0, 1)) for step in (-_NEAR, _NEAR))
    rows = Sum("on_edges", (below != above) & (binning.strategy == "uniform"), power=0)
    return Metric("on_edges", ratio(rows.col.sum(), COUNT.sum()), (rows,))
