"""One map at a time, in NumPy.

It is the arithmetic of `maps.py`, without the millisecond that planning a query takes.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl

from calframe.recalibration.maps import ENDS, MARGIN, to_shapes


@dataclass(frozen=True)
class Curve:
    slope: float
    skew: float
    intercept: float
    ends: tuple[float, float] | None
    """The values for scores of exactly 0 and 1."""

    @property
    def bounds(self) -> tuple[float, float]:
        return (min(self.ends), max(self.ends)) if self.ends else (MARGIN, 1 - MARGIN)

    def __call__(self, score: Any, exact_logit: Any = None) -> Any:
        import numpy as np
        from scipy.special import expit, log_expit

        inside = np.minimum(np.maximum(score, MARGIN), 1 - MARGIN)
        logit, is_end = np.log(inside / (1 - inside)), (score == 0) | (score == 1)
        if exact_logit is not None:
            is_end = np.isinf(exact_logit)
            logit = np.where(is_end, logit, exact_logit)
        value = expit(logit * self.slope + self.intercept + log_expit(logit) * self.skew)
        lowest, highest = self.bounds
        value = np.minimum(np.maximum(value, lowest), highest)
        return np.where(is_end, np.where(logit < 0, *self.ends), value) if self.ends else value


@dataclass(frozen=True, eq=False)
class Knots:
    places: Any
    values: Any
    on_logits: bool
    """Whether the `places` are logits, and not scores."""

    def __call__(self, score: Any, exact_logit: Any = None) -> Any:
        import numpy as np

        places = self.places
        x = np.minimum(np.maximum(exact_logit if self.on_logits else score, places[0]), places[-1] + 1)
        # Not `np.interp`, which takes the last of knots that share a score, where stored maps mean the first.
        below = places.searchsorted(x)
        left, right = np.maximum(below - 1, 0), np.minimum(below, len(places) - 1)
        width = np.where(left == right, 1, places[right] - places[left])
        return self.values[left] + (self.values[right] - self.values[left]) * (x - places[left]) / width


MapShape: TypeAlias = Curve | Knots


def list_shapes(maps: pl.DataFrame) -> list[MapShape]:
    import numpy as np

    rows = to_shapes(maps).select("slope", "skew", "intercept", *ENDS, "scores", "logits", "values").iter_rows()
    return [
        Curve(slope, skew, intercept, None if at_zero is None else (at_zero, at_one))
        if values is None
        else Knots(np.array(scores or logits), np.array(values), logits is not None)
        for slope, skew, intercept, at_zero, at_one, scores, logits, values in rows
    ]
