"""The axes of a reliability diagram: from 0 to 1, or by the logit for rare events."""

import math
from dataclasses import dataclass
from typing import Any, Self

import altair as alt
import polars as pl

from calframe.core.rows import logit_of

_DECADES = [1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1]
_LOGIT_TICKS = [*_DECADES, 0.5, *(1 - tick for tick in reversed(_DECADES))]


@dataclass(frozen=True)
class Axes:
    """Both axes of a diagram. `score` and `outcome` are their titles."""

    logit: bool
    ticks: list[float]
    """The ticks' positions on an axis. The first and the last are its ends."""
    score: str
    outcome: str

    @classmethod
    def of(cls, bins: pl.DataFrame, logit: bool, score: str, outcome: str) -> Self:
        if not logit:
            return cls(False, [0, 0.2, 0.4, 0.6, 0.8, 1], score, outcome)
        values = pl.concat([bins["avg_confidence"], bins["avg_accuracy"]]).to_list()
        # Rounded, so that noise in the last digit cannot move a value past a tick.
        inner = [round(value, 12) for value in values if 0 < value < 1] or [0.5]
        first = max((at for at, tick in enumerate(_LOGIT_TICKS) if tick < min(inner)), default=0)
        last = min((at for at, tick in enumerate(_LOGIT_TICKS) if tick > max(inner)), default=len(_LOGIT_TICKS) - 1)
        first = min(first, last - 1)
        return cls(True, [math.log(tick / (1 - tick)) for tick in _LOGIT_TICKS[first : last + 1]], score, outcome)

    @property
    def ends(self) -> list[float]:
        return [self.ticks[0], self.ticks[-1]]

    @property
    def scale(self) -> alt.Scale:
        return alt.Scale(domain=self.ends, nice=False, zero=False)

    @property
    def margin(self) -> int:
        return 50 if self.logit else 34

    def position(self, column: str) -> pl.Expr:
        """Where a column's values lie on the axis. A rate of 0 or 1 has no logit, and is drawn at the end."""
        return logit_of(pl.col(column)).clip(*self.ends) if self.logit else pl.col(column)

    def axis(self, **settings: Any) -> alt.Axis:
        labels: dict[str, Any] = {"labelExpr": "format(1 / (1 + exp(-datum.value)), '.4~%')", "labelFlush": False}
        return alt.Axis(values=self.ticks, tickCount=len(self.ticks), **(labels if self.logit else {}), **settings)
