"""Where the test does not hold: so few negatives were kept that many cells have none."""

import polars as pl

from calframe.core.reduce import Metric
from calframe.core.sums import OUTCOMES, OUTCOMES_TWICE_WEIGHTED, WEIGHTS, WEIGHTS_SQUARED
from calframe.core.weights import outcome_weights
from calframe.messages.errors import warn

FEWEST_KEPT = 300
"""How many negatives a period or slice needs after a heavy down-sampling."""
_HEAVY_WEIGHT_RATIO = 10

_event_weight, _other_weight = outcome_weights()
_kept = pl.when(_other_weight > _HEAVY_WEIGHT_RATIO * _event_weight).then(
    (WEIGHTS.col - OUTCOMES.col).sum() / _other_weight
)
NEGATIVES_KEPT = Metric(
    "negatives_kept", _kept, (WEIGHTS, OUTCOMES, WEIGHTS_SQUARED, OUTCOMES_TWICE_WEIGHTED), grid="any"
)
"""How many negatives a group has. Null unless they were heavily down-sampled."""


def warn_of_few_negatives(where: str) -> None:
    warn(
        f"The weights undo a heavy down-sampling that kept under {FEWEST_KEPT} negatives in {where}. "
        "The test would raise false alarms there, so those have no verdict. Take more rows together."
    )
