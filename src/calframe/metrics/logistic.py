"""Logistic regression on one variable, for thousands of separate problems at once."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]

_ITERATIONS = 100
_SETTLED = 1e-8


@dataclass(frozen=True)
class Problems:
    """Each problem maximises `a·events + b·event_x − Σ weight·log(1 + exp(a + b·x))` over its own run of points."""

    sizes: Any
    """How many points each has; at least one."""
    x: "Floats"
    weight: "Floats"
    events: "Floats"
    event_x: "Floats"

    def solve(
        self, a: "Floats", b: "Floats", free: Literal["a", "b", "both"], pull: float = 0.0
    ) -> tuple["Floats", "Floats", Any]:
        """`a`, `b` and whether each settled, by Newton's method. `pull` draws them towards 0 and 1."""
        import numpy as np

        a, b, settled = a.astype(float), b.astype(float), np.zeros(len(a), bool)
        active, left, scale = np.arange(len(a)), self, np.ones(len(a))
        value, step_a, step_b = left._newton(a, b, free, pull)
        for _ in range(_ITERATIONS):
            size = np.abs(step_a) + np.abs(step_b)
            done = size < _SETTLED * (1 + np.abs(a[active]) + np.abs(b[active]))
            settled[active[done]] = True
            going = ~done & np.isfinite(size) & (scale > 1e-12)
            if not going.any():
                break
            if not going.all():
                active, left = active[going], left._only(going)
                value, step_a, step_b, scale, size = (each[going] for each in (value, step_a, step_b, scale, size))
            # Far from the top the curvature vanishes, and a full step would be absurd.
            share = scale * np.minimum(1, (10 + np.abs(a[active]) + np.abs(b[active])) / size)
            trial_a, trial_b = a[active] + share * step_a, b[active] + share * step_b
            found = left._newton(trial_a, trial_b, free, pull)
            better = found[0] >= value - 1e-13 * np.abs(value)
            a[active[better]], b[active[better]] = trial_a[better], trial_b[better]
            value, step_a, step_b = np.where(better, found, (value, step_a, step_b))
            scale = np.where(better, 1, scale / 2)
        return a, b, settled

    def _only(self, kept: Any) -> "Problems":
        points = kept.repeat(self.sizes)
        return Problems(self.sizes[kept], self.x[points], self.weight[points], self.events[kept], self.event_x[kept])

    def _newton(self, a: "Floats", b: "Floats", free: str, pull: float) -> tuple["Floats", "Floats", "Floats"]:
        """The objective, and the step. A step is NaN where the data do not fix the parameters."""
        import numpy as np

        starts, x = self.sizes.cumsum() - self.sizes, self.x

        def total(values: "Floats") -> "Floats":
            return np.add.reduceat(values, starts) if len(starts) else values

        margin = a.repeat(self.sizes) + b.repeat(self.sizes) * x
        odds = np.exp(-np.abs(margin))
        loss = total(self.weight * (np.maximum(margin, 0) + np.log1p(odds)))
        likelier = self.weight / (1 + odds)
        expected, bend = np.where(margin > 0, likelier, likelier * odds), likelier * odds / (1 + odds)
        value = a * self.events + b * self.event_x - loss - pull * (a**2 + (b - 1) ** 2) / 2
        slope_a, slope_b = self.events - total(expected) - pull * a, self.event_x - total(expected * x) - pull * (b - 1)
        bend_x = bend * x
        aa, ab, bb = total(bend) + pull, total(bend_x), total(bend_x * x) + pull
        with np.errstate(all="ignore"):
            if free != "both":
                one = slope_a / np.maximum(aa, 1e-200) if free == "a" else slope_b / np.maximum(bb, 1e-200)
                return (value, one, 0 * one) if free == "a" else (value, 0 * one, one)
            spread = bb - ab**2 / aa
            step_b = np.where(spread > (0 if pull else 1e-10 * aa), (slope_b - ab / aa * slope_a) / spread, np.nan)
            return value, (slope_a - ab * step_b) / aa, step_b
