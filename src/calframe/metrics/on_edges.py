"""The share of scores that tools with different edge rules would bin differently."""

from calframe.core.binning import Binning
from calframe.core.rows import SCORE
from calframe.core.sums import COUNT, Sum, ratio
from calframe.metrics.metric import Metric

_NEAR = 1e-7
"""Wide enough for a Float32, whose 0.7 is a little under the edge."""


def on_edges(binning: Binning) -> Metric:
    below, above = (binning.index((SCORE + step).clip(0, 1)) for step in (-_NEAR, _NEAR))
    rows = Sum("on_edges", (below != above) & (binning.strategy == "uniform"), power=0)
    return Metric("on_edges", ratio(rows.col.sum(), COUNT.sum()), (rows,))
