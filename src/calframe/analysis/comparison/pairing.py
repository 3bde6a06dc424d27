"""What comparisons share: each model's figure with its noise, from rows that are paired where they can be."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from calframe.analysis.means import as_fine_table
from calframe.calls import Evaluation, Request, Tally
from calframe.core.columns import Role, as_one_id, inputs_of
from calframe.core.hashing import hash_id
from calframe.core.reduce import Cells, Metric, reduce
from calframe.core.rows import SCORE
from calframe.core.sums import SCORES, WEIGHTS_SQUARED, Sum
from calframe.engine.figures import build_request, check_metrics, group_by_dimension
from calframe.layouts.stacking import is_row_number
from calframe.messages.errors import CalframeError
from calframe.metrics import binned, means
from calframe.metrics.averaging import list_fine_metrics
from calframe.metrics.clusters import occupied_blocks
from calframe.prepare.design.examples import with_row_numbers

CONTEXT_METRICS = (means.ACCURACY[0], means.BRIER[0])
"""These are shown beside any comparison, since a model can be well calibrated and useless."""

# Twenty bits of each hash, so that the Float64 sum stays exact for billions of rows.
_HASHES = Sum("hashes", (pl.col("example") & (2**20 - 1)).cast(pl.Float64), power=0)
_FINGERPRINT = Metric("fingerprint", _HASHES.col.sum(), (_HASHES,), grid="any")
"""A sum of the ids' hashes, which is equal for two models only if they saw the same examples."""
_LOWEST_SCORE = Sum("lowest_score", SCORE, power=0, fold="min")
_LOWEST = Metric("lowest", _LOWEST_SCORE.col.min(), (_LOWEST_SCORE,), grid="any")


@dataclass(frozen=True, eq=False)
class ModelFigures:
    """Several models' figures on one metric. In each table, the column `part` names the model."""

    metric: Metric
    figures: pl.DataFrame
    """The keys, `part`, `count`, `dropped`, the metric, its noise, `CONTEXT_METRICS` and `confidence`.

    Before means are taken it has `category` and `run`, and afterwards the columns of `Means.run_noise`, and
    `own_groups`: how many categories it had before those that another model lacks were left out; and `has_gaps`:
    whether the figure is undefined in any of its runs.
    """
    shifts: pl.DataFrame | None
    """The keys, `part`, `block`, `weight` and `shift`, where the models' rows are paired by block."""
    skill: "ModelFigures | None" = None
    """For ECE, which says nothing of skill: the same figures for the Brier score."""

    @classmethod
    def concatenate(cls, parts: list[Self], are_paired: bool = True) -> Self:
        shifts = [part.shifts for part in parts if part.shifts is not None and are_paired]
        figures = pl.concat((part.figures for part in parts), how="diagonal_relaxed")
        skills = [part.skill for part in parts if part.skill]
        skill = ModelFigures.concatenate(skills, are_paired) if skills else None
        return cls(parts[0].metric, figures, pl.concat(shifts) if shifts else None, skill)


@dataclass(frozen=True, eq=False)
class Measurement:
    """What to tally so that models can be compared on a metric, and how to read the tally."""

    evaluation: Evaluation
    paired: Evaluation
    """The evaluation to tally: that of the finer groups, with rows hashed into blocks by their cluster or their id."""
    request: Request
    metrics: list[Metric]
    """The metric to compare on, and then those that the comparison needs."""
    skill: list[Metric]
    """Those for `ModelFigures.skill`, if any."""
    more: Sequence[Metric]

    @classmethod
    def of(cls, evaluation: Evaluation, across: Role, metric: Metric, more: Sequence[Metric] = ()) -> Self:
        assert metric.comparison is not None
        check_metrics(evaluation, [metric, *metric.comparison.noise], metric.name)
        paired, kind = with_examples(evaluation.prepare_columns(keys=[across])).finer, evaluation.layout.kind
        fingerprint = [_FINGERPRINT] if evaluation.design.id else []
        lowest = [_LOWEST] if kind.is_matched and evaluation.has_rows else []
        wanted = [metric, *metric.comparison.noise, *CONTEXT_METRICS, means.CONFIDENCE, *fingerprint, *lowest, *more]
        metrics = list(dict.fromkeys(wanted))
        skill = _skill_metrics(paired) if metric == binned.ECE and not kind.is_matched else []
        request = build_request(evaluation, [*list_fine_metrics(metrics), *skill], across)
        if paired.rows.cluster:
            request = request.by_cluster(paired.rows.cluster) if evaluation.rows.cluster else request.by_block()
        return cls(evaluation, paired, request, metrics, skill, more)

    @property
    def across(self) -> Role:
        assert self.request.part is not None
        return self.request.part

    def on(self, evaluation: Evaluation) -> "Measurement":
        """The same measurement of other rows."""
        return Measurement.of(evaluation, self.across, self.metrics[0], self.more)

    def reduce_models(self, shards: Iterable[Tally]) -> ModelFigures:
        """The figures of the finer groups. `take_model_means` makes the models' own from them."""
        (dimension,), parts = group_by_dimension(self.metrics), []
        for shard in shards:
            cells = shard.cells_along(dimension, self.evaluation.spec.level)
            skill = self._reduce(cells, self.skill) if self.skill else None
            parts.append(replace(self._reduce(cells, self.metrics), skill=skill))
        return ModelFigures.concatenate(parts)

    def _reduce(self, cells: Cells, metrics: list[Metric]) -> ModelFigures:
        comparison, shifts, evaluation = metrics[0].comparison, None, self.evaluation
        assert comparison is not None
        if cells.blocks is not None:
            plan = comparison.shifts(cells)
            plan = _with_block_scores(plan, cells) if comparison.floor_follows_scores else plan
            shifts = as_fine_table(plan.collect(), evaluation)
        # Ids only pair the models. Each model's own rows are still independent, unless they have clusters.
        own = cells if evaluation.rows.cluster else replace(cells, blocks=None)
        figures = reduce(own, list_fine_metrics(metrics) if evaluation.takes_means else metrics).collect()
        return ModelFigures(metrics[0], as_fine_table(figures, evaluation), shifts)


def _skill_metrics(evaluation: Evaluation) -> list[Metric]:
    brier = means.BRIER[0]
    assert brier.comparison is not None
    if not evaluation.has_rows:
        return [brier, *means.BRIER_NOISE_FROM_TALLIES, means.ACCURACY[0], means.CONFIDENCE]
    unpaired = [] if evaluation.rows.cluster else [means.BRIER_VARIANCE_GIVEN_OUTCOMES]
    return [brier, *brier.comparison.noise, *unpaired, means.ACCURACY[0], means.CONFIDENCE]


def _with_block_scores(shifts: pl.LazyFrame, cells: Cells) -> pl.LazyFrame:
    """Add `scores`: the block's sum of scores, over the root of its model's number of rows."""
    index = [*cells.keys, "block"]
    blocks = occupied_blocks(cells).group_by(index).agg(SCORES.col.sum(), WEIGHTS_SQUARED.col.sum())
    scaled = blocks.select(*index, scores=SCORES.col / WEIGHTS_SQUARED.col.sum().over(cells.keys).sqrt())
    return shifts.join(scaled, on=index, nulls_equal=True)


def refuse_accuracy_of_risks(evaluation: Evaluation, metrics: Iterable[str]) -> None:
    if evaluation.layout.kind.is_event and means.ACCURACY[0].name in metrics:
        raise CalframeError(
            "These scores are risks, so accuracy would be the event rate, and not how often the model is right. "
            "The metric event_rate gives it by that name. To judge decisions at a cut-off, use threshold; "
            "to judge the scores, auc or brier."
        )


def with_examples(evaluation: Evaluation) -> Evaluation:
    """If there is an id, give the rows its hash as the extra `example`, and hash them into blocks by it."""
    if not (id := evaluation.design.id):
        return evaluation
    if is_row_number(id[0]):
        evaluation = replace(evaluation, dataset=with_row_numbers(evaluation.dataset))
    rows, schema = evaluation.rows, evaluation.dataset.prepare_columns(inputs_of(id)).schema
    role = as_one_id(id, schema)
    extras = {**rows.extras, "example": Role(role.name, hash_id(role, schema), role.inputs)}
    if rows.cluster:
        return evaluation.with_rows(extras=extras)
    return evaluation.with_rows(cluster=role, cluster_may_be_null=evaluation.spec.purpose.id is None, extras=extras)
