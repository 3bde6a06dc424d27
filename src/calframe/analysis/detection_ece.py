"""`cf.laece` and `cf.d_ece`: the calibration errors that are particular to detectors."""

from collections.abc import Mapping
from typing import Any, Unpack

import polars as pl

from calframe.calls import NO_DATA, Data, Eager, Evaluation, Executor, Frame, Question, Request, data_call, evaluate
from calframe.core.binning import Binning, Bins, EdgeRule
from calframe.core.columns import Column, Role, col
from calframe.core.curve import ECE
from calframe.core.grids import Dimension, Grid
from calframe.core.sums import BASIC
from calframe.engine.figures import Figures
from calframe.engine.request import PART
from calframe.layouts.layout import AdvisedRule
from calframe.metrics import binned
from calframe.prepare.spec import BinnedOptions, GroupOptions, Purpose


def _open_matches(matches: Data, options: GroupOptions, **own: Any) -> Evaluation:
    return evaluate(matches, {**options, **own}, BinnedOptions, Purpose(has_intervals=False))


@data_call
def laece(
    matches: Frame | Eager = NO_DATA, *, bins: Bins = 25, score: Column = "score", **options: Unpack[GroupOptions]
) -> Frame:
    """Localisation-aware ECE (Oksuz et al.): does a score tell the IoU to expect?

    It is the mean, over the categories with both truth and detections, of ECE against ``iou``, in
    right-closed bins.

    Parameters
    ----------
    matches
        A result of `match_detections`.
    bins, score, **options
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys and ``laece``.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> matches = pl.DataFrame({"category": ["cat", "dog"], "category_has_truth": True, "score": 0.75, "iou": [1, 0]})
    >>> cf.laece(matches).item()
    0.5
    """
    return ask_laece(matches, bins=bins, score=score, **options).table_like(matches)


def ask_laece(matches: Data, *, bins: Bins = 25, score: Column = "score", **options: Unpack[GroupOptions]) -> Question:
    evaluation = _open_matches(matches, options, score=score, target="iou", bins=bins, edge_rule="right")
    evaluation.require_rows("The metric laece")
    # Categories with no truth become one null part, so that a group which has only those keeps its row.
    category = pl.when("category_has_truth").then("category")
    part = Role("category with truth", category, ("category", "category_has_truth"))
    evaluation.check_key(part)
    figures = Figures.of(evaluation, [binned.ECE], part)

    def compute(evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        parts = figures.reduce(evaluation, executor.tally(evaluation, figures.requests))
        if parts.is_empty() and not evaluation.rows.keys:
            parts = parts.clear(1)
        average = pl.col("ece").filter(PART.is_not_null()).mean()
        return parts.group_by(evaluation.keys).agg(pl.col("dropped").sum(), laece=average)

    return Question(evaluation, {"laece": pl.Float64()}, compute)


@data_call
def d_ece(
    matches: Frame | Eager = NO_DATA,
    *,
    bins: Bins = 10,
    features: Mapping[str, int] | None = None,
    edge_rule: EdgeRule = "floor",
    score: Column = "score",
    correct: Column = "correct",
    **options: Unpack[GroupOptions],
) -> Frame:
    """Detection ECE (Küppers et al.): ECE over joint cells of the score and a box's place or size.

    Parameters
    ----------
    matches
        A result of `match_detections`.
    features
        Columns in [0, 1] and how many bins each gets; by default ``{"cx": 3, "cy": 3}``. A box
        that overhangs its image counts in the end bin.
    bins, edge_rule, score, correct, **options
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys and ``d_ece``.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> matches = pl.DataFrame({"score": 0.5, "correct": [True, False], "cx": [0.1, 0.9]})
    >>> cf.d_ece(matches, features={"cx": 2}).item()
    0.5
    """
    return ask_d_ece(
        matches, bins=bins, features=features, edge_rule=edge_rule, score=score, correct=correct, **options
    ).table_like(matches)


def ask_d_ece(
    matches: Data,
    *,
    bins: Bins = 10,
    features: Mapping[str, int] | None = None,
    edge_rule: EdgeRule = "floor",
    score: Column = "score",
    correct: Column = "correct",
    **options: Unpack[GroupOptions],
) -> Question:
    features = {"cx": 3, "cy": 3} if features is None else features
    binnings = {name: Binning.of(count, edge_rule) for name, count in features.items()}
    evaluation = _open_matches(matches, options, score=score, correct=correct, bins=bins, edge_rule=edge_rule)
    evaluation.require_rows("The metric d_ece")
    advice = "Features are shares of the image, so the truth must give each image's width and height."
    grid, extras, rules = Grid(), {}, []
    for at, (name, binning) in enumerate(binnings.items()):
        value, column = col(name).cast(pl.Float64, strict=False), f"feature_{at}"
        extras[column] = Role(name, binning.index(value.clip(0, 1)), (name,))
        grid[column] = Dimension(pl.col(column), binning.count)
        demand = "lie in [0, 1], give or take an overhanging box"
        rules.append(AdvisedRule(name, demand, col(name), value.is_between(-1, 2), advice))
    # Check the features' columns now, before any row is read.
    evaluation.with_rows(extras=extras)

    def compute(evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        evaluation = evaluation.with_rows(extras=extras, more_rules=(*evaluation.rows.more_rules, *rules))
        shards = executor.tally(evaluation, [Request(BASIC, grid, evaluation.spec.binning)])
        return pl.concat(shard.cells.group_by(shard.keys).agg(pl.col("dropped").sum(), d_ece=ECE) for shard in shards)

    return Question(evaluation, {"d_ece": pl.Float64()}, compute)
