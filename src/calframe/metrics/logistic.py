"""Logistic regression on one or two variables, for thousands of separate problems at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]

_ITERATIONS = 100
_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Regressions:
    """Many logistic regressions, each on its own run of consecutive points.

    Each one's coefficients are a row of a matrix: the intercept, then a slope for each variable.
    """

    sizes: Any
    """How many points each regression has; at least one."""
    variables: Sequence["Floats"]
    weight: "Floats"
    event_sums: "Floats"
    """For each regression: the weight of its events, then their weighted sum of each variable."""
    penalty: float = 0.0
    """The strength of a ridge penalty that draws the intercept towards 0 and the slopes towards 1."""

    def solve(self, start: Any, free: Any = True) -> tuple["Floats", Any]:
        """The coefficients, and whether each regression converged. Only the `free` coefficients move.

        It is Newton's method, in which a step that lowers the likelihood is halved and tried again.
        """
        import numpy as np

        coefficients = np.array(np.broadcast_to(start, self.event_sums.shape), float)
        free, converged = np.broadcast_to(free, coefficients.shape), np.zeros(len(coefficients), bool)
        active, remaining, damping = np.arange(len(coefficients)), self, np.ones(len(coefficients))
        likelihood, step = remaining._newton_step(coefficients, free)
        for _ in range(_ITERATIONS):
            step_size, magnitude = np.abs(step).sum(axis=1), np.abs(coefficients[active]).sum(axis=1)
            done = step_size < _TOLERANCE * (1 + magnitude)
            converged[active[done]] = True
            continues = ~done & np.isfinite(step_size) & (damping > 1e-12)
            if not continues.any():
                break
            if not continues.all():
                active, remaining = active[continues], remaining.subset(continues)
                likelihood, step, damping, step_size, magnitude = (
                    each[continues] for each in (likelihood, step, damping, step_size, magnitude)
                )
            # Far from the maximum the curvature vanishes, and a full step would be absurdly long.
            share = damping * np.minimum(1, (10 + magnitude) / step_size)
            trial = coefficients[active] + share[:, None] * step
            trial_likelihood, trial_step = remaining._newton_step(trial, free[active])
            better = trial_likelihood >= likelihood - 1e-13 * np.abs(likelihood)
            coefficients[active[better]], likelihood[better], step[better] = (
                trial[better],
                trial_likelihood[better],
                trial_step[better],
            )
            damping = np.where(better, 1, damping / 2)
        return coefficients, converged

    def subset(self, kept: Any) -> "Regressions":
        points = kept.repeat(self.sizes)
        variables = [each[points] for each in self.variables]
        return Regressions(self.sizes[kept], variables, self.weight[points], self.event_sums[kept], self.penalty)

    def _newton_step(self, coefficients: "Floats", free: Any) -> tuple["Floats", "Floats"]:
        """The penalised log-likelihood, and Newton's step.

        The step is NaN where the data do not determine the coefficients.
        """
        import numpy as np

        starts, identity = self.sizes.cumsum() - self.sizes, np.eye(coefficients.shape[1])

        def total(values: "Floats") -> "Floats":
            return np.add.reduceat(values, starts) if len(starts) else values

        def moments(values: "Floats") -> "Floats":
            return np.column_stack([total(values), *(total(values * each) for each in self.variables)])

        logit, *slopes = (each.repeat(self.sizes) for each in coefficients.T)
        for slope, variable in zip(slopes, self.variables, strict=True):
            logit += slope * variable
        odds = np.exp(-np.abs(logit))
        loss = total(self.weight * (np.maximum(logit, 0) + np.log1p(odds)))
        likelier = self.weight / (1 + odds)
        expected, variance = np.where(logit > 0, likelier, likelier * odds), likelier * odds / (1 + odds)
        prior = 1 - identity[0]  # an intercept of 0, and slopes of 1
        deviation = coefficients - prior
        likelihood = (coefficients * self.event_sums - self.penalty * deviation**2 / 2).sum(axis=1) - loss
        gradient = np.where(free, self.event_sums - moments(expected) - self.penalty * deviation, 0)
        curvature = np.stack([moments(variance), *(moments(variance * each) for each in self.variables)], axis=1)
        both_free = free[:, :, None] & free[:, None, :]
        curvature = np.where(both_free, curvature + max(self.penalty, 1e-200) * identity, identity)
        # With the diagonal scaled to 1, the determinant tells how far the variables are from being collinear.
        scale = np.sqrt(curvature.diagonal(axis1=1, axis2=2))
        correlation = curvature / scale[:, :, None] / scale[:, None, :]
        is_determined = np.linalg.det(correlation) > (0 if self.penalty else 1e-10)
        correlation[~is_determined] = identity
        step = np.linalg.solve(correlation, (gradient / scale)[:, :, None])[:, :, 0] / scale
        return likelihood, np.where(is_determined[:, None], step, np.nan)
