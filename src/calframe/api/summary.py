"""`cf.summary`."""

from collections.abc import Sequence

import polars as pl

from calframe.api.figures import figures
from calframe.api.inputs import Data, Table, table_call
from calframe.api.options import open_study
from calframe.api.study import Client, Invalid, Study, warn_if_empty
from calframe.core.binning import Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns
from calframe.errors import check_share
from calframe.metrics.catalogue import metrics_named


@table_call
def summary(
    data: Data,
    *,
    by: Columns = None,
    metrics: str | Sequence[str] | None = None,
    score: Column = "score",
    correct: Column = "correct",
    target: Column | None = None,
    weight: Column | None = None,
    cluster: Column | None = None,
    level: float = 0.95,
    bins: Bins | None = None,
    edge_rule: EdgeRule | None = None,
    strategy: Strategy = "uniform",
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> Table:
    """Calibration figures for each group, from one streaming pass.

    ECE is the mean, over bins of score, of the gap between accuracy and confidence. It is biased
    upward in small groups, so read it with ``ece_low``, ``ece_high`` and ``noise_floor``.

    Parameters
    ----------
    data
        A polars LazyFrame or DataFrame, an Arrow table, a pandas frame, or paths as for `scan`.
        It holds predictions, or tallies of them.
    by
        Column names or expressions to group by. A null key is a group.
    metrics
        Names from docs/metrics.md. By default ``accuracy``, ``confidence``, ``ece``, ``ece_low``,
        ``ece_high``, ``noise_floor``, ``mce`` and ``brier``.
    score
        The confidence, in [0, 1]. Like the next four, a column name or an expression.
    correct
        The outcome: Boolean or 0/1.
    target
        An outcome in [0, 1], such as IoU, in place of ``correct``.
    weight
        How much each row counts. Intervals still take a row as one observation.
    cluster
        What makes rows depend on each other, such as an image or a track. It widens the intervals.
    level
        The intervals' confidence level.
    bins
        A count from 1 to 10,000, or edges from 0 to 1. By default 10, or a tally's own.
    edge_rule
        Where a score on an edge goes: ``"floor"`` (the default, as hotcoco), ``"left"`` (as netcal)
        or ``"right"`` (as scikit-learn).
    strategy
        ``"uniform"`` for equal widths, or ``"quantile"`` for equal mass in each group, which is
        always right-closed and takes a few more passes.
    where
        Keeps the rows that meet a SQL condition or an expression.
    invalid
        ``"raise"``, or ``"drop"`` to leave bad rows out and count them in a ``dropped`` column.
    client
        A ``distributed.Client``, to read files on a Dask cluster.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, sorted; ``count``; then the metrics, null where undefined. It is lazy, with no
        row yet read, if ``data`` was.

    Raises
    ------
    CalframeError
        For a bad option, column or row. A lazy result refuses bad rows when it is collected.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"model": ["a", "a", "b"], "score": [0.75, 0.75, 0.5], "correct": [1, 0, 1]})
    >>> cf.summary(rows, by="model", metrics=["accuracy", "ece"]).rows()
    [('a', 2, 0.5, 0.25), ('b', 1, 1.0, 0.5)]
    """
    chosen = metrics_named(metrics)
    check_share("level", level, 0.95)
    study = open_study(
        data,
        score=score,
        correct=correct,
        target=target,
        weight=weight,
        by=by,
        cluster=cluster,
        bins=bins,
        edge_rule=edge_rule,
        strategy=strategy,
        where=where,
        invalid=invalid,
        client=client,
    )
    for metric in chosen:
        if metric.grid:
            study.require_rows(f"The metric {metric.name}")

    def compute(study: Study) -> pl.DataFrame:
        table = figures(study, chosen, level)
        warn_if_empty(table)
        return table

    return study.table({"count": pl.Int64(), **{metric.name: metric.dtype for metric in chosen}}, compute)
