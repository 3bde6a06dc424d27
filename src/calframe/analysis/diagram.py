"""The curve that a reliability diagram draws, on the scale that suits the scores."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import polars as pl

from calframe.analysis.curve import curve_question
from calframe.analysis.summary import summary_question
from calframe.calls import Evaluation, Executor
from calframe.core.binning import Binning
from calframe.engine.stored import binning_of
from calframe.layouts.kinds import Kind
from calframe.metrics.catalogue import find_metrics

Scale: TypeAlias = Literal["linear", "logit"]


@dataclass(frozen=True, eq=False)
class Diagram:
    curve: pl.DataFrame
    scale: Scale
    kind: Kind
    rebinned: bool
    """Whether logit bins were used in place of the default ones."""
    summary: pl.DataFrame | None
    """The groups' figures, if there are too many groups to draw them all."""


def build_diagram(scale: Scale | None, most_groups: int, evaluation: Evaluation, executor: Executor) -> Diagram:
    curve = curve_question(evaluation).table(evaluation, executor)
    rare = has_rare_events(curve)
    scale = scale or ("logit" if rare or binning_of(evaluation) == Binning.of("logit") else "linear")
    suited = with_logit_bins(evaluation) if scale == "logit" else evaluation
    if rebinned := suited is not evaluation:
        curve = curve_question(suited).table(suited, executor)
    crowded = curve.filter(bin=0).height > most_groups
    summary = summary_question(evaluation, find_metrics(None)).table(evaluation, executor) if crowded else None
    kind = evaluation.layout.kind
    return Diagram(curve, scale, kind.for_rare_outcomes() if rare else kind, rebinned, summary)


def has_rare_events(curve: pl.DataFrame) -> bool:
    """Whether most scores are so low that a linear axis would crowd them into its corner."""
    low = curve.filter(pl.col("avg_confidence") < 0.1)
    return bool(low["count"].sum() > 0.8 * int(curve["count"].sum()))


def with_logit_bins(evaluation: Evaluation) -> Evaluation:
    """The evaluation with logit bins. It is unchanged if the user or a stored tally chose the bins."""
    spec = evaluation.spec
    if spec.bins is not None or spec.binning.strategy == "quantile" or not evaluation.has_rows:
        return evaluation
    return evaluation.with_options(bins="logit")
