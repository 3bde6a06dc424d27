"""`cf.calibration_curve` and `cf.calibration_error`."""

from typing import overload

import polars as pl

from calframe.api.figures import cells_of
from calframe.api.inputs import Data, Eager, Table, as_dump, deliver, table_call
from calframe.api.options import open_study
from calframe.api.study import Client, Invalid, Study, warn_if_empty
from calframe.core.binning import Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns, as_roles, check_key_names
from calframe.core.curve import (
    CURVE_COLUMNS,
    CURVE_INPUTS,
    CURVE_SUMS,
    MAX_CURVE_ROWS,
    curve_errors,
    curve_keys,
    lay_out,
)
from calframe.errors import CalframeError, check_share, listed
from calframe.execution.tallying import TooManyGroupsError
from calframe.metrics.clusters import with_effective_rows


@table_call
def calibration_curve(
    data: Data,
    *,
    by: Columns = None,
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
    """The reliability curve: confidence against accuracy in every bin of every group.

    Parameters
    ----------
    data, by, score, correct, target, weight, cluster, level, bins, edge_rule, strategy, where, invalid, client
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``bin``, ``bin_lower``, ``bin_upper``, ``count``, ``weight``, ``avg_confidence``,
        ``avg_accuracy``, and Wilson's interval ``accuracy_low`` to ``accuracy_high``. Empty bins
        have a count of 0 and null means. ``dropped``, if asked for, is the group's, on each of its
        bins. A curve of more than 20 million rows is refused.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"score": [0.75, 0.75], "correct": [1, 0]})
    >>> cf.calibration_curve(rows, bins=2).select("bin", "count", "avg_confidence", "avg_accuracy").rows()
    [(0, 0, None, None), (1, 2, 0.75, 0.5)]
    """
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
    return study.table(CURVE_COLUMNS, lambda study: _curve(study, level), order=["bin"])


def _curve(study: Study, level: float) -> pl.DataFrame:
    bins = study.binning.count
    most, groups, parts = MAX_CURVE_ROWS // bins, 0, []
    try:
        for cells in cells_of(study, None, CURVE_SUMS, level, blocks=study.roles.unit is not None, max_groups=most):
            parts.append(with_effective_rows(cells.frame, cells.clusters, study.keys).collect())
            if (groups := groups + parts[-1].n_unique(study.keys)) > most:
                raise TooManyGroupsError(groups)
    except TooManyGroupsError as error:
        raise CalframeError(
            f"About {error.args[0]:,} groups of {bins:,} bins make a curve of more than {MAX_CURVE_ROWS:,} rows, "
            f"the limit. Is an id among the keys {listed(key.name for key in study.roles.keys)}? "
            "Group by fewer values, use fewer bins, or ask for a summary."
        ) from None
    table = lay_out(pl.concat(parts).lazy(), study.keys, bins, study.edges, level).collect()
    warn_if_empty(table)
    return table


@overload
def calibration_error(curve: pl.LazyFrame, *, by: Columns = None) -> pl.LazyFrame: ...
@overload
def calibration_error(curve: Eager, *, by: Columns = None) -> pl.DataFrame: ...
def calibration_error(curve: Data, *, by: Columns = None) -> Table:
    """ECE and MCE from a curve, for its own groups or for coarser ones.

    With fewer keys than the curve has, bins are pooled by ``weight`` before the gaps are taken,
    which gives the ECE of the pooled rows. A mean of the groups' ECEs would not.

    Parameters
    ----------
    curve
        A result of `calibration_curve`. Bins whose edges differ cannot be pooled, and are refused.
    by
        The keys to keep. By default, all of them; ``[]`` pools everything.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``count``, ``ece`` and ``mce``.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"day": [1, 1, 2, 2], "score": [0.75] * 4, "correct": [1, 1, 1, 0]})
    >>> curve = cf.calibration_curve(rows, by="day")
    >>> cf.calibration_error(curve)["ece"].to_list(), cf.calibration_error(curve, by=[])["ece"].item()
    ([0.25, 0.25], 0.0)
    """
    dump = as_dump(curve)
    keys = as_roles(curve_keys(dump.schema.names()) if by is None else by)
    dump = dump.reading([*CURVE_INPUTS, *(name for key in keys for name in key.inputs)])
    columns = {"count": pl.Int64(), "ece": pl.Float64(), "mce": pl.Float64()}
    check_key_names([key.name for key in keys], columns)
    schema = {key.name: key.dtype(dump.schema) for key in keys} | columns
    return deliver(isinstance(curve, pl.LazyFrame), schema, lambda: curve_errors(dump.scan(), keys))
