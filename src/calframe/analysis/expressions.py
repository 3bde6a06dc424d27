"""The public expressions, for `select` and `group_by().agg()`."""

import polars as pl

from calframe.analysis.aggregates import build_aggregate
from calframe.core.binning import Binning, Bins, EdgeRule
from calframe.core.columns import Role, as_role
from calframe.core.reduce import Metric
from calframe.messages.errors import CalframeError, check_probability, hide_own_frames, quote
from calframe.metrics.catalogue import CATALOGUE, find_metrics
from calframe.metrics.interval import DIRECTION, needs_logit_bins
from calframe.metrics.means import EVENT_RATE


@hide_own_frames
def bin_index(score: str | pl.Expr = "score", *, bins: Bins = 10, edge_rule: EdgeRule = "floor") -> pl.Expr:
    """The bin that each score falls in, counted from 0.

    Scores outside [0, 1] go to the end bins. Null and NaN give null.

    Parameters
    ----------
    score
        A column name or an expression.
    bins, edge_rule
        As in `summary`.

    Returns
    -------
    polars.Expr
        Int32, named ``bin``.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> pl.DataFrame({"score": [0.0, 0.25, 1.0, None]}).select(cf.bin_index("score"))["bin"].to_list()
    [0, 2, 9, None]
    """
    value = as_role(score).expr.cast(pl.Float64)
    return pl.when(value.is_not_nan()).then(Binning.of(bins, edge_rule).index(value.clip(0, 1))).alias("bin")


@hide_own_frames
def metric(
    name: str,
    score: str | pl.Expr = "score",
    correct: str | pl.Expr = "correct",
    *,
    bins: Bins = 10,
    edge_rule: EdgeRule = "floor",
    weight: str | pl.Expr | None = None,
    level: float = 0.95,
) -> pl.Expr:
    """Any metric that comes from sums, as an aggregate for ``select``, ``group_by``, ``over`` and the like.

    It streams, at a cost that grows with ``bins``. Bad rows raise when the query is collected. An expression
    sees only the columns that you give it, so it pools each group's rows, and its intervals take them as
    independent. `summary` also knows of models, runs and clusters, and is faster.

    Parameters
    ----------
    name
        A metric such as ``"ece"``, ``"ece_low"``, ``"brier"`` or ``"oe_ratio"``.
    score, correct
        The confidence or the risk, and the outcome: a column name or an expression.
    bins, edge_rule, weight, level
        As in `summary`.

    Returns
    -------
    polars.Expr
        An aggregate with the metric's name; null for no rows.

    Raises
    ------
    CalframeError
        For a metric that needs more than sums, such as ``"auc"``. `summary` gives those.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"model": ["a", "a", "b"], "score": [0.75, 0.75, 0.5], "correct": [1, 0, 1]})
    >>> rows.group_by("model").agg(cf.metric("ece"), cf.metric("brier")).sort("model").rows()
    [('a', 0.25, 0.3125), ('b', 0.5, 0.25)]
    """
    check_probability("level", level, 0.95)
    chosen, binning = _find_metric_of_sums(name), Binning.of(bins, edge_rule)
    if chosen.needs_iid_rows and weight is not None:
        raise CalframeError(f"The metric {name} is not proven for weights. Leave them out.")
    given = {"score": score, "outcome": correct} | ({} if weight is None else {"weight": weight})
    roles = {job: _as_input(job, column) for job, column in given.items()}
    figure = build_aggregate(chosen, roles, binning, level)
    if chosen != DIRECTION or binning.listed_edges:
        return figure
    in_doubt = needs_logit_bins(figure, build_aggregate(EVENT_RATE[0], roles, binning, level))
    return pl.when(in_doubt).then(build_aggregate(chosen, roles, Binning.of("logit"), level)).otherwise(figure)


def _find_metric_of_sums(name: str) -> Metric:
    if not isinstance(name, str):
        raise CalframeError("An expression is one metric. For several, write [cf.metric(name) for name in names].")
    found = find_metrics([name])[0]
    if name not in CATALOGUE or found.grid not in ("bin", "any") or found.needs_vectors:
        raise CalframeError(
            f"{quote(name)} does not follow from sums of scores and outcomes, so it has no expression. "
            f'cf.summary(data, by=..., metrics="{name}") gives it, and is lazy for a LazyFrame.'
        )
    return found


def _as_input(job: str, column: str | pl.Expr) -> Role:
    """Within a pivot, an expression starts from `pl.element()`, which has no name."""
    if isinstance(column, pl.Expr) and not column.meta.root_names() and not column.meta.has_multiple_outputs():
        return Role(column.meta.output_name(raise_if_undetermined=False) or job, column, ())
    return as_role(column)


@hide_own_frames
def ece(
    score: str | pl.Expr = "score",
    correct: str | pl.Expr = "correct",
    *,
    bins: Bins = 10,
    edge_rule: EdgeRule = "floor",
    weight: str | pl.Expr | None = None,
) -> pl.Expr:
    """Expected calibration error: the mean gap between accuracy and confidence over the bins.

    Parameters
    ----------
    score, correct, bins, edge_rule, weight
        As in `metric`.

    Returns
    -------
    polars.Expr
        A Float64 aggregate named ``ece``; null for no rows.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"score": [0.0, 0.05, 0.75], "correct": [1, 0, 1]})
    >>> round(rows.select(cf.ece("score", "correct")).item(), 3)
    0.4
    """
    return metric("ece", score, correct, bins=bins, edge_rule=edge_rule, weight=weight)


@hide_own_frames
def mce(
    score: str | pl.Expr = "score",
    correct: str | pl.Expr = "correct",
    *,
    bins: Bins = 10,
    edge_rule: EdgeRule = "floor",
    weight: str | pl.Expr | None = None,
) -> pl.Expr:
    """Maximum calibration error: the largest gap of any occupied bin.

    Parameters
    ----------
    score, correct, bins, edge_rule, weight
        As in `metric`.

    Returns
    -------
    polars.Expr
        A Float64 aggregate named ``mce``; null for no rows.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"score": [0.0, 0.05, 0.75], "correct": [1, 0, 1]})
    >>> round(rows.select(cf.mce("score", "correct")).item(), 3)
    0.475
    """
    return metric("mce", score, correct, bins=bins, edge_rule=edge_rule, weight=weight)
