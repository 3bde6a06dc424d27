"""The curve that a reliability diagram draws, on the scale that suits the scores."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import polars as pl

from calframe.analysis.curve import calibration_curve
from calframe.core.binning import Binning
from calframe.engine.evaluation import Evaluation

Scale: TypeAlias = Literal["linear", "logit"]


@dataclass(frozen=True, eq=False)
class Diagram:
    curve: pl.DataFrame
    scale: Scale
    positive_class: bool
    rebinned: bool


def diagram_of(evaluation: Evaluation, scale: Scale | None) -> Diagram:
    curve = calibration_curve(evaluation)
    rare = is_rare(curve)
    scale = scale or ("logit" if rare or evaluation.binning == Binning.of("logit") else "linear")
    suited = on_logit_bins(evaluation) if scale == "logit" else evaluation
    rebinned = suited is not evaluation
    return Diagram(
        calibration_curve(suited) if rebinned else curve, scale, evaluation.layout.positive_class or rare, rebinned
    )


def is_rare(curve: pl.DataFrame) -> bool:
    """Whether most scores are so low that a linear axis would crowd them into its corner."""
    low = curve.filter(pl.col("avg_confidence") < 0.1)
    return bool(low["count"].sum() > 0.8 * int(curve["count"].sum()))


def on_logit_bins(evaluation: Evaluation) -> Evaluation:
    """Unless the bins were chosen by the user, or by a tally."""
    spec = evaluation.spec
    if spec.bins is not None or spec.binning.strategy == "quantile" or not evaluation.has_rows:
        return evaluation
    return replace(evaluation, spec=replace(spec, bins="logit"))
