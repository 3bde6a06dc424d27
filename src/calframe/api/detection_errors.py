"""`cf.laece` and `cf.d_ece`: short recipes over the core."""

import math
from collections.abc import Mapping

import polars as pl

from calframe.api.figures import figures
from calframe.api.inputs import Data, Table, table_call
from calframe.api.options import open_study
from calframe.api.study import Client, Invalid, Study, warn_if_empty
from calframe.core.binning import Binning, Bins, EdgeRule
from calframe.core.columns import Column, Columns, Role, col
from calframe.core.rules import Rule
from calframe.core.sums import COUNT, ratio
from calframe.errors import CalframeError
from calframe.metrics.binned import ECE


@table_call
def laece(
    matches: Data,
    *,
    by: Columns = None,
    bins: Bins = 25,
    score: Column = "score",
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> Table:
    """Localisation-aware ECE (Oksuz et al.): does a score tell the IoU to expect?

    It is the mean, over the categories with both truth and detections, of ECE against ``iou``, in
    right-closed bins.

    Parameters
    ----------
    matches
        A result of `match_detections`.
    by, bins, score, where, invalid, client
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
    study = open_study(
        matches,
        score=score,
        target="iou",
        by=by,
        bins=bins,
        edge_rule="right",
        where=where,
        invalid=invalid,
        client=client,
    )
    study.require_rows("LaECE")
    # Categories with no truth become one null part, so that a group which has only those keeps its row.
    part = pl.when("category_has_truth").then(pl.col("category"))
    category = Role("category with truth", part, ("category", "category_has_truth"))
    study.split_by(category)

    def compute(study: Study) -> pl.DataFrame:
        split = study.split_by(category)
        return _over_parts(
            study, split.as_part(figures(split, [ECE])), laece=pl.col("ece").filter(pl.col("part").is_not_null()).mean()
        )

    return study.table({"laece": pl.Float64()}, compute)


@table_call
def d_ece(
    matches: Data,
    *,
    by: Columns = None,
    bins: Bins = 10,
    features: Mapping[str, int] | None = None,
    edge_rule: EdgeRule = "floor",
    score: Column = "score",
    correct: Column = "correct",
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> Table:
    """Detection ECE (Küppers et al.): ECE over joint cells of the score and a box's place or size.

    Parameters
    ----------
    matches
        A result of `match_detections`.
    features
        Columns in [0, 1] and how many bins each gets; by default ``{"cx": 3, "cy": 3}``. A box
        that overhangs its image counts in the end bin.
    by, bins, edge_rule, score, correct, where, invalid, client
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
    study = open_study(
        matches,
        score=score,
        correct=correct,
        by=by,
        bins=bins,
        edge_rule=edge_rule,
        where=where,
        invalid=invalid,
        client=client,
    )
    study.require_rows("D-ECE")
    position, rules = pl.lit(0, pl.Int64), []
    for name, binning in binnings.items():
        value = col(name).cast(pl.Float64, strict=False)
        position = position * binning.count + binning.index(value.clip(0, 1))
        advice = "Features are shares of the image, so the truth must give each image's width and height."
        rules.append(
            Rule(name, "lie in [0, 1], give or take an overhanging box", col(name), value.is_between(-1, 2), advice)
        )
    cell = Role("feature cell", position, tuple(binnings))
    study = study.with_roles(more_rules=tuple(rules))
    study.split_by(cell)

    def compute(study: Study) -> pl.DataFrame:
        split = study.split_by(cell)
        return _over_parts(
            study, split.as_part(figures(split, [ECE])), d_ece=ratio((COUNT * pl.col("ece")).sum(), COUNT.sum())
        )

    return study.table({"d_ece": pl.Float64()}, compute)


def _over_parts(study: Study, parts: pl.DataFrame, **figure: pl.Expr) -> pl.DataFrame:
    warn_if_empty(parts)
    if parts.is_empty() and not study.roles.keys:
        parts = parts.clear(1)
    return parts.group_by(study.keys).agg(pl.col("dropped").sum(), **figure)
