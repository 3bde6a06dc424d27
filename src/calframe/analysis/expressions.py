"""The public expressions, for `select` and `group_by().agg()`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add

import polars as pl

from calframe.core.binning import Binning, Bins, EdgeRule
from calframe.core.columns import as_role
from calframe.core.rules import Fault, Rule, outcome_rule, score_rule, weight_rule
from calframe.core.sums import ratio
from calframe.layouts.layout import with_advice
from calframe.prepare.advice import advise_on_outcomes, advise_on_scores
from calframe.prepare.bad_rows import refuse_faults
from calframe.values.keys import is_text
from calframe.values.truth import as_outcome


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


def ece(
    score: str | pl.Expr = "score",
    correct: str | pl.Expr = "correct",
    *,
    bins: Bins = 10,
    edge_rule: EdgeRule = "floor",
    weight: str | pl.Expr | None = None,
) -> pl.Expr:
    """Expected calibration error: the mean gap between accuracy and confidence over the bins.

    It streams, at a cost that grows with ``bins``; `summary` is faster. Bad rows raise when the
    query is collected.

    Parameters
    ----------
    score, correct, bins, edge_rule, weight
        As in `summary`.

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

    def figure(gaps: list[pl.Expr], totals: list[pl.Expr], total: pl.Expr) -> pl.Expr:
        return ratio(pl.sum_horizontal(gaps), total)

    return _build_aggregate(figure, score, correct, weight, Binning.of(bins, edge_rule)).alias("ece")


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
        As in `ece`.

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

    def figure(gaps: list[pl.Expr], totals: list[pl.Expr], total: pl.Expr) -> pl.Expr:
        return pl.max_horizontal(map(ratio, gaps, totals))

    return _build_aggregate(figure, score, correct, weight, Binning.of(bins, edge_rule)).alias("mce")


def _build_aggregate(
    figure: Callable[[list[pl.Expr], list[pl.Expr], pl.Expr], pl.Expr],
    score: str | pl.Expr,
    correct: str | pl.Expr,
    weight: str | pl.Expr | None,
    binning: Binning,
) -> pl.Expr:
    """One aggregate expression that checks the rows, and gives `figure` of the bins' gaps and weights.

    Each bin is a filtered sum, which streams. A window or a nested grouping would hold all the rows in memory.
    """
    roles = [as_role(column) for column in (score, correct, weight) if column is not None]
    numbers = [role.expr.cast(pl.Float64, strict=False) for role in roles]
    numbers[1] = roles[1].expr.map_batches(_as_outcomes, pl.Float64, is_elementwise=True)
    probability, outcome, *weights = numbers
    rules: list[Rule] = [
        with_advice(score_rule(roles[0], probability), partial(advise_on_scores, roles[0])),
        replace(with_advice(outcome_rule(roles[1], outcome), partial(advise_on_outcomes, roles[1])), number=outcome),
        *map(weight_rule, roles[2:], weights),
    ]
    row_weight = weights[0] if weights else probability.is_not_null().cast(pl.Float64)
    residual = (outcome - probability) * row_weight if weights else outcome - probability
    in_each_bin = [binning.index(probability) == position for position in range(binning.count)]
    gaps = [residual.filter(in_bin).sum().abs() for in_bin in in_each_bin]
    value = figure(gaps, [row_weight.filter(in_bin).sum() for in_bin in in_each_bin], row_weight.sum())
    checks = (rule.measure().alias(str(position)) for position, rule in enumerate(rules))
    return pl.struct(*checks, value=value).map_batches(
        partial(_check_and_unwrap, rules), pl.Float64, is_elementwise=True
    )


def _as_outcomes(values: pl.Series) -> pl.Series:
    """Numbers or truth words as Float64.

    This runs on a Series, because an expression cannot ask for its column's type, and reading every type as text would
    be far slower.
    """
    if not is_text(values.dtype):
        return values.cast(pl.Float64, strict=False)
    return values.cast(pl.String).to_frame().select(as_outcome(pl.first())).to_series()


def _check_and_unwrap(rules: list[Rule], groups: pl.Series) -> pl.Series:
    """Each group's figure, from a struct that also holds each rule's faults. Any fault raises."""
    checks = [groups.struct.field(str(position)) for position in range(len(rules))]
    if any(check.struct.field("bad").sum() for check in checks):
        faults = [reduce(add, (Fault(**fields) for fields in check)) for check in checks]
        refuse_faults(rules, faults, may_drop=False)
    return groups.struct.field("value")
