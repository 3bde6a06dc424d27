"""From tallies to figures on which models can be compared: like with like, and as means over runs and categories."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from calframe.analysis.comparison.common_ground import find_common_ground
from calframe.analysis.comparison.pairing import Measurement, ModelFigures
from calframe.analysis.means import (
    build_means,
    has_enough_rows,
    warn_of_undefined_figures,
    with_every_group,
    without_small_groups,
)
from calframe.calls import Evaluation, Executor, Tally
from calframe.core.columns import quote_groups
from calframe.core.reduce import Metric
from calframe.core.sums import COUNT
from calframe.engine.figures import warn_of_infinite_losses
from calframe.messages.errors import note, pluralize, quote, silence_messages, spell_option, warn
from calframe.metrics.averaging import CATEGORY, RUN, allow_for_one_cluster
from calframe.metrics.binned import ECE


def measure_alike(tallied: Sequence[tuple[Measurement, Iterable[Tally]]], executor: Executor) -> ModelFigures:
    """The models' figures, from the tallies of one table or of two. If their rows differ, they are tallied again."""
    measured = [(measurement, measurement.reduce_models(tallies)) for measurement, tallies in tallied]
    fine = pl.concat((models.figures for _, models in measured), how="diagonal_relaxed")
    if narrow := find_common_ground([measurement for measurement, _ in measured], fine, executor):
        with silence_messages():
            narrowed = [measurement.on(narrow(measurement.evaluation)) for measurement, _ in measured]
            measured = [(own, own.reduce_models(executor.tally(own.paired, [own.request]))) for own in narrowed]
    models = take_model_means(measured)
    note_pairing(models, measured[0][0].evaluation)
    return models


def note_pairing(models: ModelFigures, evaluation: Evaluation) -> None:
    if models.shifts is not None or models.figures["part"].n_unique() < 2 or evaluation.spec.id_is_off:
        return
    pairing = f"If they share examples, {spell_option('id')} pairs them."
    cannot = "Counted rows cannot be paired, so the interval may be wider than that of the examples themselves."
    advice = cannot if evaluation.rows.count else pairing if evaluation.has_rows else "Tallies cannot be paired."
    note(f"The models are taken as independent samples. {advice}")


def take_model_means(measured: Sequence[tuple[Measurement, ModelFigures]]) -> ModelFigures:
    """Each model's mean over its runs, and over the categories that all the models have."""
    evaluation, metric = measured[0][0].evaluation, measured[0][1].metric
    blocks = {own.paired.rows.cluster and own.paired.rows.cluster.name for own, _ in measured}
    parts = [models for _, models in measured]
    if any(own.evaluation.takes_means for own, _ in measured):
        fine = pl.concat((models.figures for models in parts), how="diagonal_relaxed")
        kept = choose_categories(fine, metric, evaluation)
        for own, models in measured:
            averaged = models.figures.join(kept, on=kept.columns, how="semi", nulls_equal=True)
            warn_of_undefined_figures(averaged, [metric], own.evaluation)
        parts = [
            replace(
                _take_means(models, own.metrics, kept, own.evaluation),
                skill=models.skill and _take_means(models.skill, own.skill, kept, own.evaluation),
            )
            for own, models in measured
        ]
    models = ModelFigures.concatenate(parts, are_paired=len(blocks) == 1)
    warn_of_infinite_losses(models.figures, [metric.name])
    return replace(models, figures=models.figures.drop(CATEGORY, RUN, strict=False))


def choose_categories(fine: pl.DataFrame, metric: Metric, evaluation: Evaluation) -> pl.DataFrame:
    """The keys and `category` of the groups in which every model has a figure, and enough rows."""
    keys = [*evaluation.keys, "part"]
    kept = without_small_groups(fine, keys, evaluation, suggests=metric == ECE, models_together=True)
    return _with_shared_categories(kept, metric, evaluation).select(*evaluation.keys, CATEGORY).unique()


def _with_shared_categories(fine: pl.DataFrame, metric: Metric, evaluation: Evaluation) -> pl.DataFrame:
    if not (average := evaluation.design.average):
        return fine
    keys, defined = evaluation.keys, fine.filter(pl.col(metric.name).is_not_null())
    models = pl.col("part").n_unique()
    shared = defined.filter(models.over(*keys, CATEGORY) == models.over(keys))
    left_out = fine.filter(COUNT > 0).join(shared, on=[*keys, CATEGORY], how="anti", nulls_equal=True)
    if (values := left_out.select(pl.col(CATEGORY).unique().sort())).height:
        warn(
            f"The mean leaves out {pluralize(values.height, 'value')} of {quote(average.name)}, for which not every "
            f"model has a figure: {quote_groups(values)}."
        )
    return shared


def _take_means(
    models: ModelFigures, metrics: list[Metric], categories: pl.DataFrame, evaluation: Evaluation
) -> ModelFigures:
    keys, name = [*evaluation.keys, "part"], models.metric.name
    enough = models.figures.filter(has_enough_rows(keys, evaluation.spec.min_count or 0))
    kept = enough.join(categories, on=categories.columns, how="semi", nulls_equal=True)
    if evaluation.design.average:
        kept = kept.with_columns(
            allow_for_one_cluster(pl.col(noise), pl.col("freedom")).alias(noise) for noise in ("variance", "floor")
        )
    means = build_means(kept, keys, evaluation, {} if models.shifts is None else {name: models.shifts})
    # Blocks that only pair the models add nothing to a model's own interval.
    table = (means if evaluation.rows.cluster else replace(means, shifts={})).table(metrics)
    table = with_every_group(table, models.figures, kept, keys, evaluation)
    own_groups = enough.drop_nulls(name).group_by(keys).agg(own_groups=pl.col(CATEGORY).n_unique())
    gaps = kept.group_by(keys).agg(has_gaps=pl.col(name).has_nulls())
    for more in (means.run_noise(name).collect(), own_groups, gaps):
        table = table.join(more, on=keys, how="left", nulls_equal=True)
    return ModelFigures(models.metric, table, None if models.shifts is None else means.mean_shifts(name).collect())
