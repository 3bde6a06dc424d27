"""`cf.laece` and `cf.d_ece`: short recipes over the core."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

import polars as pl

from calframe.core.binning import Binning, Bins, EdgeRule
from calframe.core.columns import Column, Role, col
from calframe.core.rules import Rule
from calframe.core.sums import COUNT, ratio
from calframe.engine.evaluate import evaluate
from calframe.engine.evaluation import Evaluation
from calframe.engine.figures import figures
from calframe.engine.inputs import Data, Table, table_call
from calframe.engine.spec import GroupOptions, TallyOptions, check_option_names
from calframe.errors import CalframeError
from calframe.metrics.binned import ECE


def open_matches(matches: Data, options: GroupOptions, **own: Any) -> Evaluation:
    check_option_names(options, GroupOptions)
    return evaluate(matches, {**options, **own}, TallyOptions)


@table_call
def laece(matches: Data, *, bins: Bins = 25, score: Column = "score", **options: Unpack[GroupOptions]) -> Table:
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
    evaluation = open_matches(matches, options, score=score, target="iou", bins=bins, edge_rule="right")
    # Categories with no truth become one null part, so that a group which has only those keeps its row.
    part = Role(
        "category with truth", pl.when("category_has_truth").then("category"), ("category", "category_has_truth")
    )
    return _over_parts(evaluation, "laece", part, pl.col("ece").filter(pl.col("part").is_not_null()).mean())


@table_call
def d_ece(
    matches: Data,
    *,
    bins: Bins = 10,
    features: Mapping[str, int] | None = None,
    edge_rule: EdgeRule = "floor",
    score: Column = "score",
    correct: Column = "correct",
    **options: Unpack[GroupOptions],
) -> Table:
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
    binnings = {
        name: Binning.of(count, edge_rule)
        for name, count in ({"cx": 3, "cy": 3} if features is None else features).items()
    }
    if math.prod(binning.count for binning in binnings.values()) > 2**62:
        raise CalframeError("These features make too many cells. Use fewer features or fewer bins.")
    evaluation = open_matches(matches, options, score=score, correct=correct, bins=bins, edge_rule=edge_rule)
    position, rules = pl.lit(0, pl.Int64), []
    for name, binning in binnings.items():
        value = col(name).cast(pl.Float64, strict=False)
        position = position * binning.count + binning.index(value.clip(0, 1))
        advice = "Features are shares of the image, so the truth must give each image's width and height."
        rules.append(
            Rule(name, "lie in [0, 1], give or take an overhanging box", col(name), value.is_between(-1, 2), advice)
        )
    cell = Role("feature cell", position, tuple(binnings))
    return _over_parts(evaluation, "d_ece", cell, ratio((COUNT * pl.col("ece")).sum(), COUNT.sum()), *rules)


def _over_parts(evaluation: Evaluation, name: str, part: Role, figure: pl.Expr, *rules: Rule) -> Table:
    """A figure that aggregates the ECEs of each group's parts."""
    evaluation.require_rows(f"The metric {name}")
    evaluation.split_by(part)

    def compute(working: Evaluation) -> pl.DataFrame:
        split = working.split_by(part).with_rows(more_rules=(*working.rows.more_rules, *rules))
        parts = split.as_part(figures(split, [ECE]).collect())
        if parts.is_empty() and not working.rows.keys:
            parts = parts.clear(1)
        return parts.group_by(working.keys).agg(pl.col("dropped").sum(), figure.alias(name))

    return evaluation.table({name: pl.Float64()}, compute)
