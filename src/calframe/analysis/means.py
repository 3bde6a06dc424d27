"""Figures that are the mean over runs or categories: from the tallies of the finer groups to the result's rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from calframe.calls import Evaluation, Request, Tally
from calframe.core.columns import SINGLE_GROUP, Role, quote_groups
from calframe.core.reduce import Metric
from calframe.core.rows import SINGLE_GROUP_KEY
from calframe.core.sums import COUNT
from calframe.engine.figures import Figures, group_by_dimension
from calframe.messages.errors import note, pluralize, quote, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.metrics.averaging import CATEGORY, RUN, Means, find_intervals, list_fine_metrics
from calframe.metrics.binned import ECE
from calframe.values.keys import as_text

_FEW_ROWS = 100
"""The ECE of a group with fewer is mostly noise."""


def list_mean_columns(evaluation: Evaluation) -> dict[str, pl.DataType]:
    """The columns that say how many figures each mean is of."""
    counted = {"runs": evaluation.design.run, "groups": evaluation.design.average}
    return {name: pl.Int64() for name, role in counted.items() if role}


def build_figures(
    evaluation: Evaluation, metrics: Sequence[Metric], part: Role | None = None
) -> "Figures | MeanFigures":
    """What gives these metrics for each group. Its requests are for `evaluation.finer`."""
    return (MeanFigures if evaluation.takes_means else Figures).of(evaluation, metrics, part)


@dataclass(frozen=True, eq=False)
class MeanFigures:
    """Like `Figures`, for means."""

    metrics: Sequence[Metric]
    fine: Figures

    @classmethod
    def of(cls, evaluation: Evaluation, metrics: Sequence[Metric], part: Role | None = None) -> Self:
        return cls(metrics, Figures.of(evaluation.finer, list_fine_metrics(metrics), part))

    @property
    def requests(self) -> list[Request]:
        return self.fine.requests

    def reduce(self, evaluation: Evaluation, tallies: Iterable[Tally]) -> pl.DataFrame:
        shifts: dict[str, list[pl.DataFrame]] = {}

        def keep_shifts(tally: Tally) -> Tally:
            """The jackknife of a mean over categories needs each one's shifts."""
            for figure in find_intervals(self.metrics) if evaluation.design.average and "block" in tally.cells else ():
                for dimension, own in group_by_dimension(self.fine.metrics_of[tally.request]).items():
                    if figure.comparison and figure in own:
                        found = figure.comparison.shifts(tally.cells_along(dimension)).collect()
                        shifts.setdefault(figure.name, []).append(as_fine_table(found, evaluation))
            return tally

        fine = as_fine_table(self.fine.reduce(evaluation.finer, map(keep_shifts, tallies)), evaluation)
        keys = self.requests[0].keys(evaluation.keys)
        kept = without_small_groups(fine, keys, evaluation, suggests=ECE in self.metrics)
        _warn_of_undefined_figures(kept, self.metrics, evaluation)
        means = build_means(kept, keys, evaluation, {name: pl.concat(own) for name, own in shifts.items()})
        return with_every_group(means.table(self.metrics), fine, kept, keys, evaluation)


def build_means(
    fine: pl.DataFrame, keys: list[str], evaluation: Evaluation, shifts: Mapping[str, pl.DataFrame]
) -> Means:
    average, design = evaluation.design.average, evaluation.design
    share_examples = average is not None and average.name in (*design.repeats, "class")
    return Means(fine, keys, evaluation.spec.level, shifts, bool(evaluation.rows.cluster) or share_examples)


def as_fine_table(table: pl.DataFrame, evaluation: Evaluation) -> pl.DataFrame:
    """A table of `evaluation.finer`'s groups, with the result's own keys, `category` and `run`."""
    design = evaluation.design
    names = [name for name, role in ((CATEGORY, design.average), (RUN, design.run)) if role]
    table = table.rename(dict(zip(evaluation.finer.keys[len(evaluation.rows.keys) :], names, strict=False)))
    table = table.with_columns(pl.lit(0).alias(name) for name in (CATEGORY, RUN) if name not in names)
    # Two dumps may number their runs in different types.
    table = table.with_columns(as_text(pl.col(RUN), table.schema[RUN]))
    return table if evaluation.rows.keys else table.with_columns(SINGLE_GROUP_KEY)


def without_small_groups(
    fine: pl.DataFrame, keys: list[str], evaluation: Evaluation, *, suggests: bool, models_together: bool = False
) -> pl.DataFrame:
    """Leave out the categories with under `min_count` rows in a run; or without categories, such groups.

    With `models_together`, one that is too small for any model is left out for all.
    """
    least, average = evaluation.spec.min_count, evaluation.design.average
    index = [*(evaluation.keys if models_together else keys), CATEGORY]
    rows_in_a_run = COUNT.mean().over(*keys, CATEGORY)
    fine = fine.with_columns(size=rows_in_a_run).with_columns(pl.col("size").min().over(index))
    small, total = fine.filter(pl.col("size") < (least or _FEW_ROWS)).n_unique(index), fine.n_unique(index)
    by = f" by {quote(average.name)}" if average else ""
    if least and small:
        warn(f"Left out {small:,} of {pluralize(total, 'group')}{by}, for having fewer than {least:,} rows.")
    elif least is None and average and suggests and 0 < small < total:
        note(
            f"{small:,} of the {total:,} groups{by} have fewer than {_FEW_ROWS} rows. Their ECEs are mostly noise, "
            "and count in the mean as much as any."
            + suggest(Fix("To leave them out", {"min_count": _FEW_ROWS}), try_first=False)
        )
    return fine.filter(pl.col("size") >= (least or 0)).drop("size")


def with_every_group(
    means: pl.DataFrame, fine: pl.DataFrame, kept: pl.DataFrame, keys: list[str], evaluation: Evaluation
) -> pl.DataFrame:
    """The means with `dropped`, and a row of nulls for each group whose categories were all left out."""
    groups = (fine if evaluation.design.average else kept).group_by(keys).agg(pl.col("dropped").sum())
    if groups.is_empty() and keys == [SINGLE_GROUP]:
        groups = groups.clear(1).fill_null(0)
    table = groups.join(means, on=keys, how="left", nulls_equal=True)
    return table.with_columns(pl.col("count", "runs", "groups").fill_null(0))


def _warn_of_undefined_figures(fine: pl.DataFrame, metrics: Sequence[Metric], evaluation: Evaluation) -> None:
    figures = [
        metric
        for metric in metrics
        if metric.in_a_mean == "mean" and metric.name in fine and not find_intervals([metric])
    ]
    for name in (metric.name for metric in figures):
        undefined = fine.filter(COUNT > 0, pl.col(name).is_null())
        if evaluation.averaged and undefined.height and fine[name].count():
            where = undefined.select(CATEGORY if evaluation.design.average else RUN).unique().sort(pl.all())
            over = quote(evaluation.averaged[0].name)
            warn(f"{name} is undefined where {over} is {quote_groups(where)}, so its mean leaves those out.")
