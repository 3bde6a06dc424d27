"""ECE, MCE and the L2 error: norms of the gaps between accuracy and confidence in each bin."""

import polars as pl

from calframe.core import curve
from calframe.core.binning import Binning
from calframe.core.reduce import Metric
from calframe.core.rows import SCORE
from calframe.core.sums import (
    BASIC,
    COUNT,
    OBSERVED_VARIANCE,
    OUTCOMES,
    OUTCOMES_SQUARED,
    WEIGHTS,
    WEIGHTS_SQUARED,
    Sum,
    mean,
    ratio,
)
from calframe.metrics.clusters import DESIGN_EFFECT, mean_unless_clusters_are_hidden, with_design_effects
from calframe.metrics.interval import ECE_COMPARISON

ECE = Metric("ece", curve.ECE, BASIC, better="lower", needs_only_gaps=True, comparison=ECE_COMPARISON)
MCE = Metric("mce", curve.MCE, BASIC, better="lower")
MCE_COUNT = Metric(
    "mce_count", COUNT.filter(curve.BIN_GAP == curve.MCE).max(), BASIC, dtype=pl.Int64(), in_a_mean="undefined"
)
L2 = Metric("l2", mean(WEIGHTS.col * curve.BIN_GAP.pow(2)).sqrt(), BASIC, better="lower")

# The debiased L2 error (Kumar et al.) takes each bin's sampling variance off its squared gap. For outcomes of 0 and 1
# the variance is ȳ(1 − ȳ); in this form it holds for soft targets too.
_outcome_variance = ratio(OUTCOMES_SQUARED.col, WEIGHTS.col) - ratio(OUTCOMES.col, WEIGHTS.col).pow(2)
_freedom = curve.EFFECTIVE_ROWS - 1
_debiased = pl.when(_freedom > 1e-9).then(curve.BIN_GAP.pow(2) - DESIGN_EFFECT * _outcome_variance / _freedom)
DEBIASED_L2 = Metric(
    "debiased_l2",
    mean_unless_clusters_are_hidden(WEIGHTS.col * _debiased).clip(0).sqrt(),
    (*BASIC, OUTCOMES_SQUARED, WEIGHTS_SQUARED, OBSERVED_VARIANCE),
    with_design_effects,
    clusters="used",
    better="lower",
)

_EDGE_DISTANCE = 1e-7
"""How near to an edge counts as on it. A Float32's 0.7 lies a little under the edge at 0.7."""


def share_on_edges(binning: Binning) -> Metric:
    """The share of scores that tools with different edge rules would bin differently."""
    below, above = (binning.index((SCORE + step).clip(0, 1)) for step in (-_EDGE_DISTANCE, _EDGE_DISTANCE))
    rows = Sum("on_edges", (below != above) & (binning.strategy == "uniform"), power=0)
    return Metric("on_edges", ratio(rows.col.sum(), COUNT.sum()), (rows,))
