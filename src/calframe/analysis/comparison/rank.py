"""`cf.rank`."""

from typing import Unpack

import polars as pl

from calframe.analysis.comparison.compare import list_pairs, measure_models, open_for_comparison
from calframe.analysis.comparison.differences import VERDICT, compute_differences
from calframe.analysis.comparison.pairing import ModelFigures
from calframe.analysis.comparison.skill import warn_if_less_skilful
from calframe.analysis.means import list_mean_columns
from calframe.calls import NO_DATA, Data, Eager, Evaluation, Executor, Frame, MeanOptions, Question, data_call
from calframe.core.columns import Column, Columns, check_key_names
from calframe.metrics.catalogue import find_comparable_metric

RANK_COLUMNS = {**dict.fromkeys(("rank", "rank_low", "rank_high"), pl.Int64()), "tied_with_best": pl.Boolean()}


@data_call
def rank(
    data: Frame | Eager = NO_DATA,
    *,
    across: Column | None = None,
    metric: str = "ece",
    id: Columns = None,
    per_group: bool = False,
    **options: Unpack[MeanOptions],
) -> Frame:
    """A leaderboard: the models best first, each with the ranks that it could truly have.

    The ranges hold for all the models at once, and rest on the verdicts that `compare` gives.

    Parameters
    ----------
    across, metric, id, per_group
        As in `compare`. There may be 100 models.
    data, **options
        As in `summary`. With ``by``, each group has a leaderboard.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, the ``across`` column, ``count``, the metric, ``rank``, ``rank_low``, ``rank_high``,
        and ``tied_with_best``: whether no other model is better beyond noise. Means also have ``runs``
        with the metric's spread between them, and ``groups``.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.rank("data/digits").select("model", "rank", "tied_with_best").row(0)
    ('logistic', 1, True)
    """
    return ask_rank(data, across=across, metric=metric, id=id, per_group=per_group, **options).table_like(data)


def ask_rank(
    data: Data,
    *,
    across: Column | None = None,
    metric: str = "ece",
    id: Columns = None,
    per_group: bool = False,
    **options: Unpack[MeanOptions],
) -> Question:
    chosen = find_comparable_metric(metric)
    evaluation, role, dtype = open_for_comparison(data, options, across, id, chosen)
    spread = {f"{metric}_sd": pl.Float64()} if evaluation.design.run else {}
    columns = {"count": pl.Int64(), **list_mean_columns(evaluation), metric: pl.Float64(), **spread, **RANK_COLUMNS}
    dropped = ["dropped"] if evaluation.spec.drops_bad_rows else []
    check_key_names([role.name], [*columns, *dropped])

    def compute(evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        models = measure_models(evaluation, executor, role, chosen)
        names = models.figures["part"].unique().sort()
        pairs = compute_differences(models, list_pairs(names, None, role.name), evaluation, per_group)
        table = build_leaderboard(models, pairs, evaluation.keys)
        warn_if_less_skilful(models, pair_leaders_with_others(table, evaluation.keys), evaluation, "ranks first")
        table = table.with_columns(pl.col("run_spread").sqrt().alias(name) for name in spread)
        return table.select(*evaluation.keys, "part", *columns, *dropped).rename({"part": role.name})

    return Question(evaluation, {role.name: dtype, **columns}, compute)


def pair_leaders_with_others(board: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The keys, each model that ranks first as `candidate`, and each other one as its `baseline`."""
    leaders = board.filter(rank=1).select(*keys, candidate="part")
    pairs = leaders.join(board.select(*keys, baseline="part"), on=keys, nulls_equal=True)
    return pairs.filter(pl.col("candidate").ne_missing(pl.col("baseline")))


def build_leaderboard(models: ModelFigures, pairs: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The models' figures with `RANK_COLUMNS`, best first.

    A rank's range follows from how many models beat it, or lose to it.
    """
    value, verdict = pl.col(models.metric.name), pl.col("verdict")
    pairs = pairs.with_columns(verdict=VERDICT)
    results = pl.concat(
        pairs.select(*keys, part=side, beaten=verdict == loses, beats=verdict == wins)
        for side, wins, loses in (("candidate", "better", "worse"), ("baseline", "worse", "better"))
    )
    # Rounded, so that equal models share a rank whatever the last digit of their sums.
    place = value.round(12).rank("min", descending=models.metric.better == "higher").over(keys)
    beaten, beats = (pl.col(name).fill_null(0).cast(pl.Int64) for name in ("beaten", "beats"))
    return (
        models.figures.join(results.group_by(*keys, "part").sum(), on=[*keys, "part"], how="left", nulls_equal=True)
        .with_columns(
            rank=place,
            rank_low=pl.when(value.is_not_null()).then(1 + beaten),
            rank_high=pl.when(value.is_not_null()).then(value.count().over(keys) - beats),
        )
        .with_columns(tied_with_best=pl.col("rank_low") == 1)
        .sort("rank", "part", nulls_last=True)
    )
