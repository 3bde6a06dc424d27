"""From metrics to the requests that they need, and from the tallies back to figures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from calframe.core.columns import Role, describe_groups
from calframe.core.grids import Grid
from calframe.core.packing import decode_keys
from calframe.core.reduce import Metric, Order, reduce, sums_of
from calframe.core.rows import LOGIT
from calframe.core.stored import STORED_SUMS
from calframe.engine.refiner import coarsen
from calframe.engine.request import Refinement, Request, Tally
from calframe.messages.errors import CalframeError, pluralize, spell_option, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.evaluation import Evaluation


@dataclass(frozen=True, eq=False)
class Figures:
    """Some metrics, grouped by the request that serves them.

    Metrics that need only one scan share a single request, because a lazy plan can hold only one.
    """

    metrics_of: Mapping[Request, Sequence[Metric]]

    @classmethod
    def of(cls, evaluation: Evaluation, metrics: Sequence[Metric], part: Role | None = None) -> Self:
        # A dimension that takes further scans gets a request of its own.
        refined = ["order"] if _needs_exact_order(metrics) else []
        refined += ["bin"] if evaluation.spec.strategy == "quantile" else []
        sharing: dict[str, list[Metric]] = {}
        caveat_metrics = (caveat.metric for metric in metrics for caveat in metric.caveats)
        for dimension, own in group_by_dimension(list(dict.fromkeys([*metrics, *caveat_metrics]))).items():
            sharing.setdefault(dimension if dimension in refined else "fixed", []).extend(own)

        def request_for(own: list[Metric]) -> Request:
            plain = build_request(evaluation, own, part)
            if any(metric.clusters == "used" for metric in own):
                return plain.by_cluster(evaluation.rows.cluster)
            # A refinement matches the keys of several scans, and each scan has codes of its own.
            return replace(plain, takes_codes=plain.refinement is None)

        return cls({request_for(own): own for own in sharing.values()})

    @property
    def requests(self) -> list[Request]:
        return list(self.metrics_of)

    def reduce(self, evaluation: Evaluation, tallies: Iterable[Tally]) -> pl.DataFrame:
        """The keys, `count`, `dropped` and the metrics."""
        shards: dict[Request, list[pl.DataFrame]] = {request: [] for request in self.metrics_of}
        hides_clusters = False
        for tally in tallies:
            hides_clusters |= bool(tally.contents.is_clustered)
            # Each shard is reduced before the next is tallied, so that only one is held.
            shards[tally.request].append(reduce_tally(tally, self.metrics_of[tally.request], evaluation.spec.level))
        keys = self.requests[0].keys(evaluation.keys)
        table = _join_figures([pl.concat(own) for own in shards.values()], keys)
        metrics = [metric for own in self.metrics_of.values() for metric in own]
        for metric in metrics:
            if (metric.clusters == "undefined" or metric.needs_iid_rows) and (
                evaluation.rows.cluster or hides_clusters
            ):
                fix = suggest(Fix("To take them as independent", {"cluster": ""}), try_first=False)
                warn(f"{metric.name} is null: it assumes independent rows, and these are clustered.{fix}")
                table = table.with_columns(pl.lit(None, metric.dtype).alias(metric.name))
        warn_of_infinite_losses(table, [metric.name for metric in metrics if metric.unbounded])
        for caveat in dict.fromkeys(caveat for metric in metrics for caveat in metric.caveats):
            if (groups := table.filter(pl.col(caveat.metric.name) > 0).sort(keys)).height:
                caveat.tell(groups, describe_groups(groups.select(keys), table.height))
                void = [metric.name for metric in metrics if caveat.makes_null and caveat in metric.caveats]
                holds = pl.col(caveat.metric.name).fill_null(0) == 0
                table = table.with_columns(pl.when(holds).then(name) for name in void)
        return table


def group_by_dimension(metrics: Sequence[Metric]) -> dict[str, list[Metric]]:
    """Group metrics by the dimension that they need.

    Plain means work on any, so they join the first group. They avoid an exact order, which takes several scans.
    """
    needs = [metric.grid if isinstance(metric.grid, str) else next(iter(metric.grid)) for metric in metrics]
    joins_order = "order" in needs and not _needs_exact_order(metrics)
    first = next((need for need in needs if need not in ("any", "order")), "order" if joins_order else "bin")
    grouped: dict[str, list[Metric]] = {}
    for metric, need in zip(metrics, needs, strict=True):
        grouped.setdefault(first if need == "any" else need, []).append(metric)
    return grouped


def build_request(evaluation: Evaluation, metrics: Sequence[Metric], part: Role | None = None) -> Request:
    """One request for metrics that can share a tally."""
    grid = Grid(item for metric in metrics if isinstance(metric.grid, Grid) for item in metric.grid.items())
    binning = evaluation.spec.binning if "bin" in group_by_dimension(metrics) else None
    return Request(evaluation.sums_for(sums_of(metrics)), grid, binning, _build_refinement(evaluation, metrics), part)


def _needs_exact_order(metrics: Sequence[Metric]) -> bool:
    return any(metric.order.first_bits is None for metric in metrics if metric.order)


def _build_refinement(evaluation: Evaluation, metrics: Sequence[Metric]) -> Refinement | None:
    if not (orders := dict.fromkeys(metric.order for metric in metrics if metric.order)):
        return None
    bits = None if _needs_exact_order(metrics) else max(order.first_bits or 0 for order in orders)
    refinement = Refinement(tuple(order.needs_split for order in orders), first_bits=bits)
    # Logits keep their order where their scores have all rounded to 1.
    return replace(refinement, value=LOGIT, ends=(-1.0, 1.0)) if evaluation.rows.logit else refinement


def reduce_tally(tally: Tally, metrics: Sequence[Metric], level: float) -> pl.DataFrame:
    """The keys, `count`, `dropped` and these metrics, from one tally."""
    if tally.request.refinement is None:
        return decode_keys(_reduce_by_dimension(tally, metrics, level))
    # Metrics on the scores' order group their many cells again and again, which is far quicker by one sorted number.
    cells = tally.cells.with_columns(group=pl.struct(tally.keys).rle_id().set_sorted())
    numbered = replace(tally, keys=["group"], cells=cells.drop(tally.keys))
    by_order: dict[Order | None, list[Metric]] = {}
    for metric in metrics:
        by_order.setdefault(metric.order, []).append(metric)
    tables = [
        _reduce_by_dimension(coarsen(numbered, order) if order else numbered, own, level)
        for order, own in by_order.items()
    ]
    groups = cells.filter(pl.col("group").is_first_distinct()).select(*tally.keys, "group")
    return groups.join(_join_figures(tables, ["group"]), on="group").drop("group")


def _reduce_by_dimension(tally: Tally, metrics: Sequence[Metric], level: float) -> pl.DataFrame:
    dimensions = tally.request.dimensions
    plans = (
        reduce(tally.cells_along(dimension if dimension in dimensions else dimensions[0], level), own)
        for dimension, own in group_by_dimension(metrics).items()
    )
    return _join_figures([plan.collect() for plan in plans], tally.keys)


def check_metrics(evaluation: Evaluation, metrics: Iterable[Metric], name: str | None = None) -> None:
    """Refuse metrics that this evaluation cannot give."""
    rows = evaluation.rows
    for metric in (metric.spread_of or metric for metric in metrics):
        called = f"The metric {name or metric.name}"
        if metric.grid not in ("bin", "any") or not set(metric.sums) <= set(STORED_SUMS):
            evaluation.require_rows(called)
        names_a_cluster = rows.cluster and not rows.cluster_may_be_null
        if metric.needs_iid_rows and (names_a_cluster or rows.weight or evaluation.spec.binning.strategy == "quantile"):
            raise CalframeError(f"{called} is not proven for clusters, weights or quantile bins. Leave those out.")
        if metric.needs_vectors and not evaluation.layout.has_vectors:
            raise CalframeError(
                f"{called} needs whole class vectors and their labels, a row per example. "
                f"Pass {spell_option('probs')} or {spell_option('logits')} with {spell_option('label')}, "
                f"and without {spell_option('classwise', True)}."
            )


def warn_of_infinite_losses(table: pl.DataFrame, columns: Iterable[str]) -> None:
    for column in columns:
        if infinite := int(table[column].is_infinite().sum()):
            warn(f"{column} is infinite in {pluralize(infinite, 'group')}: a score of exactly 0 or 1 was wrong.")


def _join_figures(tables: list[pl.DataFrame], keys: list[str]) -> pl.DataFrame:
    table, *others = tables
    for other in others:
        table = table.join(other.drop("count", "dropped"), on=keys, nulls_equal=True)
    return table
