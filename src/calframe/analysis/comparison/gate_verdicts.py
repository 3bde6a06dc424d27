"""A gate's verdicts, and which of them stop a release."""

import polars as pl

from calframe.analysis.comparison.differences import ROUNDING
from calframe.analysis.comparison.requirements import parse_requirements
from calframe.core.columns import describe_groups
from calframe.messages.errors import pluralize, warn
from calframe.metrics.catalogue import find_comparable_metric

DECISION_COLUMNS = {"limit": pl.Float64(), "verdict": pl.String()}


def find_blocking_rows(table: pl.DataFrame, metric: str = "ece") -> pl.Series:
    """Which rows of a gate's table stop a release: those that fail, and some that are undecided.

    Those are the ones beyond their limit, or with no interval. `metric` is that of a gate against an older dump.
    """
    if "difference" in table and "difference_low" in table:
        sign = 1 if find_comparable_metric(metric).better == "lower" else -1
        excess, low = sign * pl.col("difference") - pl.col("limit"), pl.col("difference_low")
    elif "ece_low" in table:
        excess, low = pl.col("ece") - pl.col("limit"), pl.col("ece_low")
    else:
        rules = [parse_requirements(text)[0] for text in table["rule"]]
        signs, limits = (
            pl.Series([1 if rule.is_upper_limit else -1 for rule in rules]),
            pl.Series([rule.limit for rule in rules]),
        )
        excess, low = (pl.col("value") - limits) * signs, pl.col("low")
    verdict = pl.col("verdict")
    return table.select(
        (verdict == "fail") | ((verdict == "undecided") & (low.is_null() | (excess > ROUNDING)))
    ).to_series()


def with_at_least_one_row(table: pl.DataFrame) -> pl.DataFrame:
    """An empty table gets a row with a count of 0. Otherwise a check that nothing failed would succeed."""
    return table.clear(1).with_columns(count=0, dropped=0) if table.is_empty() else table


def warn_of_missing_groups(table: pl.DataFrame, missing: pl.Expr) -> None:
    if absent := int(table.select(missing.sum()).item()):
        warn(f"There are no usable rows for {pluralize(absent, 'group')}, which therefore cannot pass.")


def fails_without_figure(table: pl.DataFrame, keys: list[str], name: str, figure: pl.Expr, missing: pl.Expr) -> pl.Expr:
    """Which groups fail for lack of evidence: the `missing` ones, or all of them if none has the figure."""
    undefined = table.filter(figure.is_null(), ~missing).select(keys).sort(keys)
    if undefined.is_empty():
        return missing
    cause = "perhaps because the rows have only one outcome"
    if table.select((figure.is_null() | missing).all()).item():
        warn(f"{name} is undefined, {cause}. So the gate fails.")
        return pl.lit(True)
    warn(f"{name} is undefined{describe_groups(undefined, table.height)}, {cause}. Those stay undecided.")
    return missing


def judge_upper_limit(low: pl.Expr, high: pl.Expr, limit: float, missing: pl.Expr) -> pl.Expr:
    """The verdict on an upper limit.

    A missing group fails, since undecided would let a pipeline carry on without it.
    """
    return (
        pl.when(missing | (low > limit + ROUNDING))
        .then(pl.lit("fail"))
        .when(high <= limit + ROUNDING)
        .then(pl.lit("pass"))
        .otherwise(pl.lit("undecided"))
    )
