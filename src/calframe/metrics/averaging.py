"""The mean of a figure over runs and categories, and its noise.

Both are one mechanism: figures for finer groups, and then their mean. A *fine* table has the result's keys, the columns
`category` and `run`, and a figure for each. The formulas are in docs/methods.md, under "Runs and averages".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from calframe.core.reduce import Metric
from calframe.core.sums import COUNT, WEIGHTS
from calframe.metrics.binned import ECE
from calframe.metrics.catalogue import CATALOGUE, WITH_INTERVALS, with_interval_names
from calframe.metrics.clusters import DEGREES_OF_FREEDOM, jackknife_variance
from calframe.metrics.distributions import critical_value
from calframe.metrics.interval import DIRECTION, ECE_INTERVAL_PARTS, direction_of, raise_for_many_bins

CATEGORY, RUN = "category", "run"

_RUNS, _GROUPS = pl.col("runs"), pl.col("groups")
"""How many runs a fine row's category has, and how many categories its mean has."""
_SHARE = 1 / (_RUNS * _GROUPS)
"""A fine row's share of its mean."""
_WITH_INTERVAL = {f"{name}_{end}": CATALOGUE[name] for name in WITH_INTERVALS for end in ("low", "high")}
_WITH_INTERVAL[DIRECTION.name] = ECE


def find_intervals(metrics: Sequence[Metric]) -> list[Metric]:
    """The figures whose intervals are among these metrics."""
    return list(dict.fromkeys(_WITH_INTERVAL[metric.name] for metric in metrics if metric.name in _WITH_INTERVAL))


def list_fine_metrics(metrics: Sequence[Metric]) -> list[Metric]:
    """What a fine table must hold, for the means of these metrics."""
    needed = [metric.spread_of or metric for metric in metrics]
    for figure in find_intervals(metrics):
        needed += [CATALOGUE[name] for name in with_interval_names(figure.name)]
        noise = figure.comparison.noise if figure.comparison else ()
        needed += [replace(part, name=f"{part.name} of {figure.name}") for part in noise]
        needed += ECE_INTERVAL_PARTS if figure is ECE else ()
    return list(dict.fromkeys(needed))


def allow_for_one_cluster(variance: pl.Expr, freedom: pl.Expr) -> pl.Expr:
    """A category of one cluster shows no variance. It is given the most that a figure in [0, 1] can have."""
    return pl.when(freedom.is_null()).then(pl.max_horizontal(variance, 1 / 4)).otherwise(variance)


@dataclass(frozen=True, eq=False)
class Means:
    """Takes the means of one fine table."""

    fine: pl.DataFrame
    keys: list[str]
    level: float
    shifts: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Where rows come in clusters: the fine shifts of the figures that have them, by name."""
    categories_are_dependent: bool = False
    runs_share_blocks: bool = True
    """False if blocks go by the row's number, so that an example lies in another block in each run."""

    def table(self, metrics: Sequence[Metric]) -> pl.DataFrame:
        """The keys, `count`, `runs`, `groups` and the metrics. A mean leaves out the figures that are null."""
        plans = [
            self._with_shares(COUNT > 0).group_by(self.keys).agg(COUNT.sum(), _RUNS.max(), _GROUPS.first()),
            *map(self._interval, find_intervals(metrics)),
            *(self._figure(metric) for metric in metrics if metric.name not in _WITH_INTERVAL),
        ]
        table = self.fine.select(self.keys).unique()
        for found in pl.collect_all(plans):
            table = table.join(found, on=self.keys, how="left", nulls_equal=True)
        counts = pl.col("count", "runs", "groups").fill_null(0).cast(pl.Int64)
        return table.select(*self.keys, counts, *(pl.col(metric.name).cast(metric.dtype) for metric in metrics))

    def run_noise(self, name: str) -> pl.LazyFrame:
        """The keys, and what the runs of a figure show. All of it is null for a single run.

        That is `run_spread`, the variance of one run; `run_variance`, what it adds to the mean's; and `run_freedom`.
        """
        value, has_several = pl.col(name), _RUNS > 1
        deviation = (value - value.mean().over(*self.keys, CATEGORY)) * (_RUNS / (_RUNS - 1)).sqrt()
        rows = self._with_shares(value.is_not_null()).with_columns(pull=_SHARE * deviation)
        # Deviations are added up within a run before they are squared, since its categories may move together.
        pulls = rows.filter(has_several).group_by(*self.keys, RUN).agg(pl.col("pull").sum())
        squares = pulls.group_by(self.keys).agg(squares=pl.col("pull").pow(2).sum().fill_nan(None))
        per_run, measured = (_SHARE / _RUNS).sum(), (_SHARE / _RUNS).filter(has_several).sum()
        sizes = rows.group_by(self.keys).agg(
            per_run=per_run, measured=measured, run_freedom=_SHARE.filter(has_several).sum() / measured - 1
        )
        # A category with one run is taken to vary as the others do.
        spread = pl.col("squares") / pl.col("measured")
        return squares.join(sizes, on=self.keys, nulls_equal=True).select(
            *self.keys, "run_freedom", run_spread=spread, run_variance=spread * pl.col("per_run")
        )

    def mean_shifts(self, name: str) -> pl.LazyFrame:
        """The keys, `block`, its `weight` and the `shift` of the mean, when that block is left out of every run."""
        index, shifts = [*self.keys, CATEGORY, RUN], self.shifts[name]
        shares = self._with_shares(pl.col(name).is_not_null()).select(*index, _RUNS, _GROUPS)
        # Shifts from unrelated blocks would partly cancel, as if each run had examples of its own.
        share = _SHARE if self.runs_share_blocks else _SHARE * _RUNS.sqrt()
        scores = [(pl.col("scores") * share * _GROUPS.sqrt()).sum()] if "scores" in shifts else []
        return (
            shifts.lazy()
            .join(shares, on=index, nulls_equal=True)
            .group_by(*self.keys, "block")
            .agg(WEIGHTS.col.sum(), (pl.col("shift") * share).sum(), *scores)
        )

    def _with_shares(self, is_defined: pl.Expr) -> pl.LazyFrame:
        rows = self.fine.lazy().filter(is_defined)
        return rows.with_columns(
            runs=pl.len().over(*self.keys, CATEGORY).cast(pl.Float64),
            groups=pl.col(CATEGORY).n_unique().over(self.keys).cast(pl.Float64),
        )

    def _figure(self, metric: Metric) -> pl.LazyFrame:
        if metric.spread_of:
            spread = pl.col("run_spread").sqrt().alias(metric.name)
            return self.run_noise(metric.spread_of.name).select(*self.keys, spread)
        rows = self._with_shares(pl.col(metric.name).is_not_null())
        return rows.group_by(self.keys).agg(_combine(metric))

    def _interval(self, figure: Metric) -> pl.LazyFrame:
        """The keys and the ends of a mean's interval; and for ECE, its `direction`."""
        value, low, high = with_interval_names(figure.name)
        means = self._reach_from_examples(figure).join(
            self.run_noise(value), on=self.keys, how="left", nulls_equal=True
        )
        from_runs = (self._critical_square(pl.col("run_freedom")) * pl.col("run_variance")).fill_null(0)
        debiased, below, above = _debiased(figure), pl.col("below"), pl.col("above")
        ends = {low: debiased - (below + from_runs).sqrt(), high: pl.col(value) + (above + from_runs).sqrt()}
        columns = {name: end.clip(*figure.limits) for name, end in ends.items()}
        if figure is ECE:
            # If the runs at hand are miscalibrated beyond noise, so is their recipe, however much they vary.
            columns[DIRECTION.name] = direction_of(
                (debiased - below.sqrt()).clip(0), debiased, pl.col("overconfidence")
            )
        return means.select(*self.keys, **columns)

    def _reach_from_examples(self, figure: Metric) -> pl.LazyFrame:
        """The keys, the mean, and the squares of how far the examples' noise reaches `below` it and `above` it."""
        value, low, high = map(pl.col, with_interval_names(figure.name))
        below, above = (reach.fill_nan(0).clip(0).pow(2) for reach in (_debiased(figure) - low, high - value))
        parts = [_GROUPS.first(), *map(_combine, (figure, *(ECE_INTERVAL_PARTS if figure is ECE else ())))]
        if figure.comparison:
            variance, freedom = pl.col(f"variance of {figure.name}").fill_nan(0), pl.col(f"freedom of {figure.name}")
            # An end that was cut off at the metric's limit hides how far it reached.
            least = pl.when(pl.len().over(self.keys) > 1).then(self._critical_square(freedom) * variance)
            below, above = below.clip(lower_bound=least), above.clip(lower_bound=least)
            variance = self._over_categories(allow_for_one_cluster(variance, freedom), figure.name in self.shifts)
            total_freedom = pl.when(freedom.count() > 0).then((freedom / _RUNS).sum())
            parts += [variance.alias("variance"), total_freedom.alias("freedom")]
        rows = self._with_shares(value.is_not_null()).with_columns(below=below, above=above)
        reaches = (self._over_categories(pl.col(side)).alias(side) for side in ("below", "above"))
        means = rows.group_by(self.keys).agg(*parts, *reaches)
        return self._with_reaches_from_variance(means, figure) if figure.comparison else means

    def _critical_square(self, freedom: pl.Expr) -> pl.Expr:
        return critical_value(pl.lit((1 - self.level) / 2), freedom).pow(2)

    def _over_categories(self, variance: pl.Expr, has_jackknife: bool = False) -> pl.Expr:
        """Aggregates fine variances into that of their mean. It is null if any of them is.

        Runs share their examples, so more of them do not lessen it. Nor do more categories, if those are dependent and
        no jackknife will tell how much.
        """
        divisor = 1 if self.categories_are_dependent and not has_jackknife else _GROUPS
        return pl.when(variance.null_count() == 0).then((_SHARE * variance / divisor).sum())

    def _with_reaches_from_variance(self, means: pl.LazyFrame, figure: Metric) -> pl.LazyFrame:
        """For a mean over several categories, replace `below` and `above` by those of its own normal interval.

        The categories' own intervals allow for how few rows each has, which the mean need not.
        """
        variance, freedom, shift = pl.col("variance"), pl.col("freedom"), pl.col("shift")
        if figure.name in self.shifts:
            jackknife = jackknife_variance(shift.sum(), shift.pow(2).sum(), pl.len()).fill_nan(None)
            blocks = (
                self.mean_shifts(figure.name).group_by(self.keys).agg(jackknife=jackknife, blocks=DEGREES_OF_FREEDOM)
            )
            means = means.join(blocks, on=self.keys, how="left", nulls_equal=True)
            variance, freedom = variance.clip(lower_bound="jackknife"), pl.col("blocks")
        floor = pl.col("variance_floor") if figure is ECE else 0.0
        reaches = {"below": variance, "above": variance + floor}
        return means.with_columns(
            pl.when(_GROUPS > 1).then(self._critical_square(freedom) * reach).otherwise(side).alias(side)
            for side, reach in reaches.items()
        )


def _debiased(figure: Metric) -> pl.Expr:
    """A figure less its upward bias, which only ECE has."""
    value = pl.col(figure.name)
    return value - raise_for_many_bins(pl.col("plain_bias"), pl.col("occupied_bins")) if figure is ECE else value


def _combine(metric: Metric) -> pl.Expr:
    """Aggregates a metric's fine figures, none of which is null."""
    value = pl.col(metric.name)
    if metric.in_a_mean == "undefined":
        return pl.when(pl.len() == 1).then(value.first()).alias(metric.name)
    if metric.in_a_mean == "p value":
        # Bonferroni's test that all of them are calibrated.
        return (value.min() * pl.len()).clip(upper_bound=1)
    power = {"mean": 0, "variance": -1, "total": 1}[metric.in_a_mean]
    mean = (value * _SHARE * _GROUPS.pow(power)).sum()
    return mean.round() if metric.dtype.is_integer() else mean
