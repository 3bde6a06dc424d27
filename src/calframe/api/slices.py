"""`cf.slices`."""

import polars as pl

from calframe.api.figures import figures
from calframe.api.inputs import Data, Table, table_call
from calframe.api.options import open_study
from calframe.api.study import Client, Invalid, Study, warn_if_empty
from calframe.core.binning import Binning, Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns, Role, as_roles
from calframe.core.ordinals import float_ordinal
from calframe.core.quantiles import QuantileSearch
from calframe.errors import CalframeError, check_share, note, option, shown
from calframe.inference.slices import SLICE_METRICS, distinct_edges, most_single_values, range_labels, ranked

_COLUMNS = {
    "column": pl.String(),
    "value": pl.String(),
    "count": pl.Int64(),
    "ece": pl.Float64(),
    "ece_low": pl.Float64(),
    "noise_floor": pl.Float64(),
    "flagged": pl.Boolean(),
}


@table_call
def slices(
    data: Data,
    *,
    on: Columns,
    ranges: int = 10,
    top: int | None = None,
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
    """Where calibration is worst: each value of some columns, ranked by ``ece_low``.

    Parameters
    ----------
    on
        Columns or expressions, each sliced on its own, in a pass of its own.
    ranges
        How many quantile ranges to cut a numeric column into, if it has more than 20 distinct
        floats or 100 distinct integers. Integers named like a class, label or id stay whole, and
        0 keeps every column whole.
    top
        How many of each group's worst slices to keep. By default all.
    data, by, score, correct, target, weight, cluster, level, bins, edge_rule, strategy, where, invalid, client
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``column``, ``value`` as text, ``count``, ``ece``, ``ece_low``, ``noise_floor``, and
        ``flagged``: whether the error is beyond noise, allowing for the group's number of slices.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.slices("data/digits", on="label", where="model = 'naive_bayes'", top=1).select("column", "flagged").rows()
    [('label', True)]
    """
    check_share("level", level, 0.95)
    roles = as_roles(on)
    if not roles or len({role.name for role in roles}) < len(roles):
        raise CalframeError("Name one or more columns to slice on, each once.")
    if not 0 <= ranges <= 1000 or (top is not None and top < 1):
        raise CalframeError(f"ranges must be from 0 to 1,000 and top at least 1; got {ranges} and {top}.")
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
    for role in roles:
        study.split_by(role)

    def compute(study: Study) -> pl.DataFrame:
        table = pl.concat(_sliced(study, role, ranges, level) for role in roles)
        warn_if_empty(table)
        return ranked(table, study.keys, level, top)

    return study.table(_COLUMNS, compute)


def _sliced(study: Study, role: Role, ranges: int, level: float) -> pl.DataFrame:
    key, value = role, pl.col("part").cast(pl.String)
    if ranges and (cut := _ranges(study, role, ranges)):
        edges, labels = cut
        number = role.expr.cast(pl.Float64)
        position = number.bin_intervals(edges[1:-1], labels=False, right_closed=True).cast(pl.Int32)
        key = Role(role.name, pl.when(number.is_nan()).then(len(labels)).otherwise(position), role.inputs)
        value = pl.lit(pl.Series([*labels, "NaN"])).gather(pl.col("part"))
        note(f"Cut {shown(role.name)} into {len(labels)} ranges; {option('ranges')} set to 0 keeps each value apart.")
    split = study.split_by(key)
    table = split.as_part(figures(split, SLICE_METRICS, level))
    return table.with_columns(column=pl.lit(role.name), value=value).drop("part")


def _ranges(study: Study, role: Role, ranges: int) -> tuple[list[float], list[str]] | None:
    """Edges that all groups share, so that their slices can be set side by side."""
    whole = study.with_roles(keys=(), extras={"value": role})
    dtype = role.dtype(whole.dump.schema)
    most = most_single_values(role.name, dtype)
    if most is None or not study.has_rows:
        return None
    seen: set[object] = set()
    for found in study.runner.collect(
        lambda shard: shard.scan().select(role.expr).unique().head(most + 1), study.runner.shards(whole.dump)
    ):
        seen.update(found.to_series().cast(pl.String))
        if len(seen) > most:
            break
    else:
        return None
    search = QuantileSearch(whole.keys, pl.col("value").cast(pl.Float64), float_ordinal, weighted=False)
    quantiles = search.edges(whole.with_roles(weight=None).histogram, Binning(ranges).edges)["edges"]
    if quantiles.is_empty():
        return None
    edges = distinct_edges(quantiles[0].to_list(), dtype.is_integer())
    return edges, range_labels(edges, dtype.is_integer())
