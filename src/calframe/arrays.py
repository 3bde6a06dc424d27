"""hotcoco's three calibration functions, on plain sequences, for people porting code.

They run on calframe's expressions but keep hotcoco's edge behaviour: nothing is checked unless
you call `scores_in_unit_interval`, and empty bins hold zeros.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from calframe.analysis.expressions import bin_index
from calframe.core.binning import Binning, parse_bin_count
from calframe.messages.errors import CalframeError

__all__ = ["CalibrationBin", "calibration_curve", "calibration_error", "scores_in_unit_interval"]


@dataclass(frozen=True)
class CalibrationBin:
    """One bin of a reliability curve. An empty one has zeros for its means."""

    bin_lower: float
    bin_upper: float
    avg_confidence: float
    avg_accuracy: float
    count: int


def calibration_curve(scores: Iterable[float], matched: Iterable[bool], n_bins: int = 10) -> list[CalibrationBin]:
    """Mean confidence and accuracy in equal-width bins.

    A score outside [0, 1] goes to the nearer end bin and enters its mean unchanged. NaN goes to
    bin 0.

    Parameters
    ----------
    scores, matched
        Each prediction's confidence, and whether it was right.
    n_bins
        At most 10,000. 0 gives an empty list.

    Returns
    -------
    list of CalibrationBin

    Raises
    ------
    ValueError
        If the lengths differ.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.arrays.calibration_curve([0.75, 0.75], [True, False], 2)[1]
    CalibrationBin(bin_lower=0.5, bin_upper=1.0, avg_confidence=0.75, avg_accuracy=0.5, count=2)
    """
    score, outcome = _to_floats(scores), _to_floats(matched)
    if len(score) != len(outcome):
        raise CalframeError(
            f"scores and matched must be parallel arrays, but their lengths are {len(score)} and {len(outcome)}."
        )
    if not outcome.is_in([0.0, 1.0]).all():
        raise CalframeError("matched must hold only true and false, or 1 and 0.")
    if n_bins == 0:
        return []
    edges = Binning(parse_bin_count(n_bins)).edges
    found = (
        pl.DataFrame({"score": score, "outcome": outcome})
        .group_by(bin_index(bins=n_bins).fill_null(0))
        .agg(pl.col("score", "outcome").mean(), pl.len())
        .rows_by_key("bin", unique=True)
    )
    return [CalibrationBin(edges[index], edges[index + 1], *found.get(index, (0.0, 0.0, 0))) for index in range(n_bins)]


def calibration_error(bins: Sequence[CalibrationBin]) -> tuple[float, float]:
    """ECE and MCE of a curve.

    Parameters
    ----------
    bins
        A result of `calibration_curve`.

    Returns
    -------
    tuple of float
        ``(ece, mce)``; ``(0.0, 0.0)`` for no predictions. A NaN gap makes ECE NaN, and MCE skips it.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.arrays.calibration_error(cf.arrays.calibration_curve([5, -3], [True, False], 10))
    (3.5, 4.0)
    """
    gaps = [(abs(each.avg_accuracy - each.avg_confidence), each.count) for each in bins if each.count]
    total = sum(count for _, count in gaps)
    ece = sum((gap * count / total for gap, count in gaps), 0.0)
    return ece, max((gap for gap, _ in gaps if not math.isnan(gap)), default=0.0)


def scores_in_unit_interval(scores: Iterable[float]) -> None:
    """Refuse scores that are NaN or outside [0, 1].

    Parameters
    ----------
    scores
        The confidences.

    Raises
    ------
    ValueError
        With the first offender and how many there are.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.arrays.scores_in_unit_interval([0.0, 0.5, 1.0])
    """
    values = _to_floats(scores)
    bad = values.filter(~values.is_between(0, 1))
    if len(bad):
        raise CalframeError(
            f"Scores must lie in [0, 1], but {len(bad)} of {len(values)} do not; the first is "
            f"{'NaN' if math.isnan(bad[0]) else bad[0]}. If they are logits, apply a sigmoid or softmax."
        )


def _to_floats(values: Iterable[float]) -> pl.Series:
    return pl.Series(values, dtype=pl.Float64, strict=False).fill_null(math.nan)
