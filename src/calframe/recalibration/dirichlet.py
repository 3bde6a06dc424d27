"""Dirichlet calibration (Kull et al. 2019): `softmax(W · ln p + b)`, fitted by least log loss.

With many classes or few rows most of those numbers would be noise. So two penalties pull the map towards a plain
temperature, and held-out folds choose how hard.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from calframe.recalibration.folds import FOLDS
from calframe.recalibration.methods import MAX_TEMPERATURE, MIN_TEMPERATURE

MOST_CLASSES_TO_MIX = 100
"""With more, `W` is diagonal, which is vector scaling."""

_CLASS_PENALTIES = (30.0, 3.0, 0.1)
"""On how far each class's bias and own weight depart from the others'. They count against the summed loss."""
_MIXING_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
"""λ, on the squares of `W` off its diagonal. It counts against the mean loss."""
_WEIGHT_PER_BIAS = 10
"""A weight multiplies a log-probability of about 3, so the same change in it is penalised this much more."""
_VALUES_AT_ONCE = 1 << 17


class LinearMap(NamedTuple):
    weights: Any
    """`W`, or only its diagonal."""
    biases: Any

    def __call__(self, logs: Any) -> Any:
        """The new logits of these log-probabilities, in their own precision, less each row's largest."""
        weights = self.weights.astype(logs.dtype)
        logits = logs * weights if weights.ndim == 1 else logs @ weights.T
        logits += self.biases.astype(logs.dtype)
        logits -= logits.max(axis=1, keepdims=True)
        return logits


class HeldOutMaps(NamedTuple):
    maps: dict[int, LinearMap]
    """By the fold that each was trained without, where some rows were left. `FOLDS` has the map from all the rows."""
    losses: Any
    """Each row's log loss under the map that did not see it; NaN if there is none."""


@dataclass(frozen=True, eq=False)
class Examples:
    """The rows that train one map. `rows` are their positions in `logs`, which holds all the sample's vectors."""

    logs: Any
    rows: Any
    truth: Any
    weight: Any
    count: Any
    fold: Any

    def select(self, is_kept: Any) -> "Examples":
        columns = (self.rows, self.truth, self.weight, self.count, self.fold)
        return Examples(self.logs, *(column[is_kept] for column in columns))

    def pieces(self) -> Iterator[tuple[slice, Any]]:
        """A few rows at a time, which stay in the processor's cache."""
        step = max(1, _VALUES_AT_ONCE // self.logs.shape[1])
        for start in range(0, len(self.rows), step):
            yield (piece := slice(start, start + step)), self.logs[self.rows[piece]]


def fit_temperature(examples: Examples) -> HeldOutMaps:
    """The same weight for every class, and no bias."""
    return _judge(examples, {fold: _fit_one_weight(own) for fold, own in _training_sets(examples, FOLDS + 1)})


def fit_dirichlet(examples: Examples, temperature: HeldOutMaps) -> HeldOutMaps:
    """The maps under the best penalties. Each is weakened for as long as that helps, from the temperature's map on."""
    import numpy as np

    sets, weight = dict(_training_sets(examples, FOLDS)), examples.weight
    best, least_loss, penalties = temperature, math.inf, (_CLASS_PENALTIES[-1], math.inf)

    def weaken(rungs: Iterable[tuple[float, float]]) -> None:
        nonlocal best, least_loss, penalties
        found = best
        for rung in rungs:
            found = _judge(examples, {fold: _fit(own, found.maps[fold], *rung) for fold, own in sets.items()})
            loss = float(np.nansum(found.losses * weight) / weight.sum())
            if loss < least_loss:
                best, least_loss, penalties = found, loss, rung
            elif loss > least_loss * 1.002:
                return

    if sets and len(np.unique(examples.fold)) > 1:
        weaken((penalty, math.inf) for penalty in _CLASS_PENALTIES)
        mixing = _MIXING_PENALTIES if examples.logs.shape[1] <= MOST_CLASSES_TO_MIX else ()
        weaken([(penalties[0], penalty) for penalty in mixing])
    start = next(iter(best.maps.values()))
    return HeldOutMaps({**best.maps, FOLDS: _fit(examples, start, *penalties)}, best.losses)


def _training_sets(examples: Examples, count: int) -> Iterator[tuple[int, Examples]]:
    sets = ((fold, examples.select(examples.fold != fold)) for fold in range(count))
    return ((fold, own) for fold, own in sets if len(own.rows))


def _judge(examples: Examples, maps: dict[int, LinearMap]) -> HeldOutMaps:
    import numpy as np

    losses = np.full(len(examples.rows), np.nan)
    for fold, own_map in maps.items():
        positions = np.flatnonzero(examples.fold == fold)
        held_out = examples.select(positions)
        for piece, logs in held_out.pieces():
            logits = own_map(logs)
            true = logits[np.arange(len(logits)), held_out.truth[piece]]
            losses[positions[piece]] = np.log(np.exp(logits).sum(axis=1)) - true
    return HeldOutMaps(maps, losses)


def _measure(examples: Examples, at: LinearMap) -> tuple[float, LinearMap]:
    """The mean log loss, and its gradient."""
    import numpy as np

    loss, by_weights, by_biases = 0.0, np.zeros(at.weights.shape), np.zeros(at.biases.shape)
    shares = (examples.weight / examples.weight.sum()).astype(examples.logs.dtype)
    for piece, logs in examples.pieces():
        logits, share = at(logs), shares[piece]
        true = (np.arange(len(logs)), examples.truth[piece])
        # The floor keeps clear of subnormal numbers, which are many times slower.
        residuals = np.exp(np.maximum(logits, -40))
        totals = residuals.sum(axis=1)
        loss += float((np.log(totals) - logits[true]).astype(float) @ share)
        residuals *= (share / totals)[:, None]
        residuals[true] -= share
        by_weights += np.einsum("ij,ij->j", residuals, logs) if at.weights.ndim == 1 else residuals.T @ logs
        by_biases += residuals.sum(axis=0)
    return loss, LinearMap(by_weights, by_biases)


def _fit_one_weight(examples: Examples) -> LinearMap:
    import numpy as np
    from scipy.optimize import minimize

    ones = np.ones(examples.logs.shape[1])

    def measure(log_weight: Any) -> tuple[float, Any]:
        loss, gradient = _measure(examples, LinearMap(ones * np.exp(log_weight), 0 * ones))
        return loss, gradient.weights.sum() * np.exp(log_weight)

    bounds = [(-math.log(MAX_TEMPERATURE), -math.log(MIN_TEMPERATURE))]
    found = minimize(measure, [0.0], jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6})
    return LinearMap(ones * np.exp(found.x), 0 * ones)


def _fit(examples: Examples, start: LinearMap, class_penalty: float, mixing_penalty: float) -> LinearMap:
    """L-BFGS on each class's bias, its own weight, and unless that penalty is infinite, its weights on the others."""
    import numpy as np
    from scipy.optimize import minimize

    classes, mixes = len(start.biases), math.isfinite(mixing_penalty)
    stiffness, is_off_diagonal = class_penalty / examples.count.sum(), 1 - np.eye(classes if mixes else 1)
    # Centred, the other classes' log-probabilities do not stand in for the bias.
    centre = sum(logs.sum(axis=0, dtype=float) for _, logs in examples.pieces()) / len(examples.rows)
    # Each number is scaled by about its curvature, so that a rare class converges as fast as a common one.
    shares = np.bincount(examples.truth, examples.weight, classes) / examples.weight.sum() / 4 + stiffness
    curvatures = [shares, _WEIGHT_PER_BIAS * shares]
    curvatures += [np.repeat(_WEIGHT_PER_BIAS * shares + mixing_penalty, classes)] if mixes else []
    scale = np.concatenate(curvatures) ** -0.5

    def unpack(scaled: Any) -> tuple[LinearMap, Any, Any, Any]:
        biases, own, rest = np.split(scaled * scale, [classes, 2 * classes])
        others = rest.reshape(classes, classes) * is_off_diagonal if mixes else rest
        whole = LinearMap(np.diag(own) + others, biases - others @ centre) if mixes else LinearMap(own, biases)
        return whole, biases, own, others

    def measure(scaled: Any) -> tuple[float, Any]:
        whole, biases, own, others = unpack(scaled)
        loss, gradient = _measure(examples, whole)
        # The slight pull towards 1 keeps the weights finite where the classes are separated perfectly.
        spread, drift = own - own.mean(), (own.mean() - 1) / classes
        loss += stiffness * (biases @ biases + _WEIGHT_PER_BIAS * spread @ spread + 0.01 * (classes * drift) ** 2)
        parts = [
            gradient.biases + 2 * stiffness * biases,
            (np.diag(gradient.weights) if mixes else gradient.weights)
            + 2 * stiffness * (_WEIGHT_PER_BIAS * spread + 0.01 * drift),
        ]
        if mixes:
            loss += mixing_penalty * (others**2).sum()
            by_others = (gradient.weights - np.outer(gradient.biases, centre)) * is_off_diagonal
            parts.append((by_others + 2 * mixing_penalty * others).ravel())
        return loss, np.concatenate(parts) * scale

    first = [start.biases, start.weights, *([np.zeros(classes**2)] if mixes else [])]
    if start.weights.ndim == 2:
        others = start.weights * is_off_diagonal
        first = [start.biases + others @ centre, np.diag(start.weights), others.ravel()]
    options = {"ftol": 1e-6, "maxiter": 300}
    return unpack(minimize(measure, np.concatenate(first) / scale, jac=True, method="L-BFGS-B", options=options).x)[0]  # type: ignore[call-overload]
