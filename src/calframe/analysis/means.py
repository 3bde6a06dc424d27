"""Figures that are the mean over runs or categories: from the tallies of the finer groups to the result's rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from calframe.calls import Evaluation, Request, Tally
from calframe.core.columns import SINGLE_GROUP, Role, inputs_of, quote_groups
from calframe.core.reduce import Metric
from calframe.core.rows import SINGLE_GROUP_KEY
from calframe.core.sums import COUNT
from calframe.engine.figures import Figures, group_by_dimension
from calframe.layouts.stacking import is_row_number
from calframe.messages.doubts import Doubt
from calframe.messages.errors import note, pluralize, quote, spell_option, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.metrics.averaging import CATEGORY, RUN, Means, find_intervals, list_fine_metrics
from calframe.metrics.binned import ECE
from calframe.prepare.origins import follows_from_model, is_filtered_by_model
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
        """A figure with an interval also has `NAME has gaps`: whether its mean had to leave out any group."""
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
        refuse_short_runs(fine, keys, evaluation)
        kept = without_small_groups(fine, keys, evaluation, suggests=ECE in self.metrics)
        warn_of_undefined_figures(kept, self.metrics, evaluation)
        _note_different_categories(kept, keys, evaluation)
        means = build_means(kept, keys, evaluation, {name: pl.concat(own) for name, own in shifts.items()})
        gaps = {f"{figure.name} has gaps": pl.col(figure.name).has_nulls() for figure in find_intervals(self.metrics)}
        table = means.table(self.metrics).join(kept.group_by(keys).agg(**gaps), on=keys, nulls_equal=True)
        return with_every_group(table, fine, kept, keys, evaluation)


def build_means(
    fine: pl.DataFrame, keys: list[str], evaluation: Evaluation, shifts: Mapping[str, pl.DataFrame]
) -> Means:
    average, design = evaluation.design.average, evaluation.design
    share_examples = average is not None and average.name in (*design.repeats, "class")
    blocks = evaluation.rows.cluster or next(iter(design.id), None)
    are_dependent = bool(evaluation.rows.cluster) or share_examples
    return Means(fine, keys, evaluation.spec.level, shifts, are_dependent, not is_row_number(blocks))


def as_fine_table(table: pl.DataFrame, evaluation: Evaluation) -> pl.DataFrame:
    """A table of `evaluation.finer`'s groups, with the result's own keys, `category` and `run`."""
    names = _list_averaged_columns(evaluation)
    table = table.rename(dict(zip(evaluation.finer.keys[len(evaluation.rows.keys) :], names, strict=False)))
    table = table.with_columns(pl.lit(0).alias(name) for name in (CATEGORY, RUN) if name not in names)
    # Two dumps may number their runs in different types.
    table = table.with_columns(as_text(pl.col(RUN), table.schema[RUN]))
    return table if evaluation.rows.keys else table.with_columns(SINGLE_GROUP_KEY)


def _list_averaged_columns(evaluation: Evaluation) -> list[str]:
    """Which of a fine table's `category` and `run` the mean is over."""
    return [name for name, role in ((CATEGORY, evaluation.design.average), (RUN, evaluation.design.run)) if role]


def refuse_short_runs(fine: pl.DataFrame, keys: list[str], evaluation: Evaluation) -> None:
    """Refuse a run with under half the rows of another. It may have stopped early, and would count as much as any."""
    run, dataset, layout = evaluation.design.run, evaluation.dataset, evaluation.layout
    if not run or evaluation.spec.min_count is not None or layout.kind.is_matched:
        return
    if is_filtered_by_model(dataset, layout) or follows_from_model(
        inputs_of(evaluation.finer.rows.keys), dataset, layout
    ):
        return
    most = pl.col("most")
    sizes = fine.filter(COUNT > 0).select(RUN, rows=COUNT, most=COUNT.max().over(*keys, CATEGORY))
    if (short := sizes.filter(2 * pl.col("rows") < most, most >= _FEW_ROWS).sort("rows", RUN)).height:
        name, fewest, usual = short.row(0)
        fixes = (
            Fix("If it stopped early, leave such runs out", {"min_count": max(short["rows"]) + 1}),
            Fix("To count it as much as the others", {"min_count": 0}),
            Fix("If these are no runs", {"runs": None}, {"pool": run.name}),
        )
        what = (
            f"Where {quote(run.name)} is {quote(name)}, a run has {pluralize(fewest, 'row')}, and another has "
            f"{usual:,}. {spell_option('min_count')} says whether it counts."
        )
        raise Doubt(what, fixes, "min_count").error(try_first=False)


def without_small_groups(
    fine: pl.DataFrame, keys: list[str], evaluation: Evaluation, *, suggests: bool, models_together: bool = False
) -> pl.DataFrame:
    """Leave out the fine groups with under `min_count` rows.

    With `models_together`, a category that one model loses is left out for all.
    """
    least, average = evaluation.spec.min_count, evaluation.design.average
    index = [*(evaluation.keys if models_together else keys), CATEGORY]
    sizes = fine.with_columns(size=_size_of_category(keys)).with_columns(pl.col("size").min().over(index))
    categories, by = sizes.unique(index)["size"], f" by {quote(average.name)}" if average else ""
    if least is None:
        if average and suggests:
            _note_small_groups(categories, by)
        return fine
    large = sizes.filter(pl.col("size") >= least).drop("size")
    kept = large.filter(has_enough_rows(keys, least))
    left_out = {
        f"{pluralize(len(categories), 'group')}{by}": (categories < least).sum(),
        pluralize(large.height, "run"): large.height - kept.height,
    }
    for what in filter(left_out.__getitem__, left_out):
        warn(f"Left out {left_out[what]:,} of {what}, for having fewer than {least:,} rows.")
    return kept


def has_enough_rows(keys: list[str], least: int) -> pl.Expr:
    """Whether a fine group stays under `min_count`. A category that stays keeps at least its longest run."""
    longest = COUNT.max().over(*keys, CATEGORY)
    return (_size_of_category(keys) >= least) & (longest.clip(upper_bound=least) <= COUNT)


def _size_of_category(keys: list[str]) -> pl.Expr:
    """Bad rows count here, since a group that has lost its rows to them must not be hidden as a small one."""
    return (COUNT + pl.col("dropped")).max().over(*keys, CATEGORY)


def _note_small_groups(sizes: pl.Series, by: str) -> None:
    # The limit that is suggested must leave enough groups for a mean.
    least = next((each for each in (_FEW_ROWS, 30, 10) if 4 * (sizes >= each).sum() >= len(sizes)), 0)
    if small := (sizes < least).sum():
        note(
            f"{small:,} of the {len(sizes):,} groups{by} have fewer than {least} rows. Their ECEs are mostly noise, "
            "and count in the mean as much as any."
            + suggest(Fix("To leave them out", {"min_count": least}), try_first=False)
        )


def _note_different_categories(fine: pl.DataFrame, keys: list[str], evaluation: Evaluation) -> None:
    held, average = fine.filter(COUNT > 0), evaluation.design.average
    if average and held.n_unique([*keys, CATEGORY]) < held.n_unique(keys) * held.n_unique(CATEGORY):
        note(
            f"These means are over different values of {quote(average.name)}. "
            "rank and compare use those that all models have."
        )


def with_every_group(
    means: pl.DataFrame, fine: pl.DataFrame, kept: pl.DataFrame, keys: list[str], evaluation: Evaluation
) -> pl.DataFrame:
    """The means with `dropped`, and a row of nulls for each group whose categories were all left out."""
    groups = fine.group_by(keys).agg(pl.col("dropped").sum())
    groups = groups if evaluation.design.average else groups.join(kept, on=keys, how="semi", nulls_equal=True)
    if groups.is_empty() and keys == [SINGLE_GROUP]:
        groups = groups.clear(1).fill_null(0)
    table = groups.join(means, on=keys, how="left", nulls_equal=True)
    return table.with_columns(pl.col("count", "runs", "groups").fill_null(0))


def warn_of_undefined_figures(fine: pl.DataFrame, metrics: Sequence[Metric], evaluation: Evaluation) -> None:
    figures = [
        metric
        for metric in metrics
        if metric.in_a_mean == "mean" and metric.name in fine and not find_intervals([metric])
    ]
    lost: dict[str, list[str]] = {}
    for name in (metric.name for metric in figures):
        undefined = fine.filter(pl.col(name).is_null())
        if evaluation.averaged and undefined.height and fine[name].count():
            columns = _list_averaged_columns(evaluation)
            lost.setdefault(quote_groups(undefined.select(columns).unique().sort(columns)), []).append(name)
    for where, names in lost.items():
        over = " and ".join(quote(role.name) for role in evaluation.averaged)
        warn(f"The mean of {', '.join(names)} leaves out some groups by {over}, in which it is undefined: {where}.")
