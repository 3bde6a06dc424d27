"""What comparisons share: each model's figure with its noise, and whether the models saw the same examples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import polars as pl

from calframe.calls import Evaluation, Request, Tally
from calframe.core.columns import Columns, Role, as_roles, inputs_of
from calframe.core.hashing import stable_hash
from calframe.core.reduce import Cells, Metric, reduce
from calframe.core.rows import SCORE, VALID, PlainRows
from calframe.core.sums import SCORES, WEIGHTS_SQUARED, Sum
from calframe.engine.figures import build_request, check_metrics, group_by_dimension, warn_of_infinite_losses
from calframe.io.partition import Partition
from calframe.io.runner import Runner, read_partition
from calframe.layouts.stacking import EXAMPLE_NUMBER, NumberRows, StackModels
from calframe.messages.errors import CalframeError, note, pluralize, quote, quote_list, spell_option, warn
from calframe.messages.suggestions import Fix, suggest, suggest_or_explain
from calframe.metrics import binned, means
from calframe.metrics.clusters import occupied_blocks
from calframe.values.keys import as_label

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
    """The keys, `part`, `count`, `dropped`, the metric, its noise, `CONTEXT_METRICS` and `confidence`."""
    shifts: pl.DataFrame | None
    """The keys, `part`, `block`, `weight` and `shift`, where the models' rows are paired by block."""
    skill: "ModelFigures | None" = None
    """For ECE, which says nothing of skill: the same figures for the Brier score."""

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        shifts = [part.shifts for part in parts if part.shifts is not None]
        figures = pl.concat((part.figures for part in parts), how="diagonal")
        skills = [part.skill for part in parts if part.skill]
        skill = ModelFigures.concatenate(skills) if skills else None
        return cls(parts[0].metric, figures, pl.concat(shifts) if shifts else None, skill)


@dataclass(frozen=True, eq=False)
class Measurement:
    """What to tally so that models can be compared on a metric, and how to read the tally."""

    evaluation: Evaluation
    """Its rows are hashed into blocks by their cluster, or else by their id."""
    request: Request
    metrics: list[Metric]
    """The metric to compare on, and then those that the comparison needs."""
    clustered: bool
    skill: list[Metric]
    """Those for `ModelFigures.skill`, if any."""

    @classmethod
    def of(cls, evaluation: Evaluation, across: Role, id: Columns, metric: Metric, more: Sequence[Metric] = ()) -> Self:
        assert metric.comparison is not None
        check_metrics(evaluation, [metric, *metric.comparison.noise], metric.name)
        paired, clustered = (
            _with_pairing(evaluation.prepare_columns(keys=[across]), across, id),
            evaluation.rows.cluster is not None,
        )
        fingerprint = [_FINGERPRINT] if "example" in paired.rows.extras else []
        lowest = [_LOWEST] if evaluation.layout.kind.threshold_key else []
        wanted = [metric, *metric.comparison.noise, *CONTEXT_METRICS, means.CONFIDENCE, *fingerprint, *lowest, *more]
        metrics = list(dict.fromkeys(wanted))
        skill = _skill_metrics(paired) if metric is binned.ECE and not evaluation.layout.kind.is_matched else []
        request = build_request(evaluation, [*metrics, *skill], across)
        if paired.rows.cluster:
            request = request.by_cluster(paired.rows.cluster) if clustered else request.by_block()
        return cls(paired, request, metrics, clustered, skill)

    def reduce_models(self, shards: Iterable[Tally]) -> ModelFigures:
        (dimension,), parts = group_by_dimension(self.metrics), []
        for shard in shards:
            cells = shard.cells_along(dimension, self.evaluation.spec.level)
            skill = self._reduce(cells, self.skill) if self.skill else None
            parts.append(replace(self._reduce(cells, self.metrics), skill=skill))
        models = ModelFigures.concatenate(parts)
        warn_of_infinite_losses(models.figures, [models.metric.name])
        return models

    def _reduce(self, cells: Cells, metrics: list[Metric]) -> ModelFigures:
        comparison, shifts = metrics[0].comparison, None
        assert comparison is not None
        if cells.blocks is not None:
            shifts = comparison.shifts(cells)
            shifts = _with_block_scores(shifts, cells) if comparison.floor_follows_scores else shifts
        # Ids only pair the models. Each model's own rows are still independent, unless they have clusters.
        figures = reduce(cells if self.clustered else replace(cells, blocks=None), metrics).collect()
        return ModelFigures(metrics[0], figures, None if shifts is None else shifts.collect())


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


def warn_if_accuracy_is_event_rate(evaluation: Evaluation, metrics: Iterable[str]) -> None:
    if evaluation.layout.kind.is_event and means.ACCURACY[0].name in metrics:
        warn(
            "These scores are risks, so accuracy is the event rate, and not how often the model is right. "
            "The metric event_rate gives it by that name. To judge decisions at a cut-off, use threshold; "
            "to judge the scores, auc or brier."
        )


def _are_columns_of_same_rows(evaluation: Evaluation, across: Role) -> bool:
    """Whether the models are columns of the same rows."""
    return evaluation.layout.model_key in across.inputs


def _pair_by_row(evaluation: Evaluation) -> Evaluation:
    """Pair the models by row number.

    Rows are numbered across the whole table, so that the interval does not depend on how it is split into files.
    """
    steps = list(evaluation.dataset.steps)
    steps.insert(max(at for at, step in enumerate(steps) if isinstance(step, StackModels)), NumberRows())
    dataset = replace(evaluation.dataset, steps=tuple(steps), needs_whole_table=True)
    example = replace(EXAMPLE_NUMBER, expr=stable_hash(EXAMPLE_NUMBER.expr, pl.UInt32()))
    return replace(evaluation, dataset=dataset).with_rows(
        cluster=EXAMPLE_NUMBER, extras={**evaluation.rows.extras, "example": example}
    )


def _with_pairing(evaluation: Evaluation, across: Role, id: Columns) -> Evaluation:
    """Give the rows the id or the row number that pairs them, if there is one, with its hash as the extra `example`."""
    rows = evaluation.rows
    if not (roles := as_roles(id)):
        by_row = _are_columns_of_same_rows(evaluation, across) and not (rows.cluster or rows.count)
        return _pair_by_row(evaluation) if by_row else evaluation
    if rows.count:
        raise CalframeError(
            f"{spell_option('id')} pairs single examples, and with {spell_option('count')} a row stands for many."
            + suggest_or_explain(Fix("Take the models as independent samples", {"id": None}))
        )
    evaluation.require_rows("Pairing by id")
    schema = evaluation.dataset.prepare_columns(inputs_of(roles)).schema
    role, dtype = roles[0], roles[0].dtype(schema)
    if roles[1:]:
        texts = pl.concat_str((as_label(each.expr, each.dtype(schema)) for each in roles), separator="\x1f")
        role, dtype = Role(", ".join(each.name for each in roles), texts, tuple(inputs_of(roles))), pl.String()
    hashed = Role(role.name, stable_hash(role.expr, dtype), role.inputs)
    return evaluation.with_rows(
        cluster=evaluation.rows.cluster or role, extras={**evaluation.rows.extras, "example": hashed}
    )


def check_pairing(models: ModelFigures, measurements: Mapping[object, Measurement], runner: Runner) -> None:
    """Say how the models were paired, and warn if their examples differ or repeat.

    `measurements` has each model's own.
    """
    if len(measurements) < 2:
        return
    first = next(iter(measurements.values()))
    if "lowest" in models.figures.columns:
        _warn_of_different_lowest_scores(models.figures)
    if models.shifts is None:
        pairing = f"If they share examples, {spell_option('id')} pairs them."
        cannot = "Counted rows cannot be paired, so the interval may be wider than that of the examples themselves."
        note(f"The models are taken as independent samples. {cannot if first.evaluation.rows.count else pairing}")
    if "fingerprint" not in models.figures.columns:
        return
    present = models.figures.filter(pl.col("count") > 0)
    examples = pl.struct("count", "fingerprint").n_unique()
    groups = present.group_by(first.evaluation.keys).agg(example_sets=examples, models=pl.len())
    differing = groups.filter(pl.col("example_sets") > 1).height
    if differing:
        counts = present.group_by("part").agg(pl.col("count").sum()).sort("part")
        warn(
            f"The models' examples differ in {differing:,} of {pluralize(groups.height, 'group')} (rows: "
            f"{', '.join(f'{quote(name)} {count:,}' for name, count in counts.head(6).rows())}). "
            "A difference may then come from the examples and not the models."
        )
    if first.evaluation.rows.cluster is not None and first.evaluation.rows.cluster.inputs == EXAMPLE_NUMBER.inputs:
        return
    # Models with the same examples have the same repeats, so one of them speaks for all.
    alike = not differing and (groups["models"] == len(measurements)).all()
    repeats = {
        name: _find_repeats(own, name, runner) for name, own in list(measurements.items())[: 1 if alike else None]
    }
    if any(repeats.values()):
        names = list(measurements) if alike else [name for name, count in repeats.items() if count]
        together = f" If rows with one id belong together, pass it as {spell_option('cluster')} instead."
        warn(
            f"Ids repeat within {quote_list(names)}: {pluralize(max(repeats.values()), 'row')} had the id of an "
            f"earlier one.{'' if first.clustered else together}"
        )


def _warn_of_different_lowest_scores(figures: pl.DataFrame) -> None:
    """Warn if detectors were exported with different cut-offs, which changes their ECE.

    A higher one also leaves fewer rows.
    """
    floors_and_rows = figures.group_by("part").agg(pl.col("lowest").min(), pl.col("count").sum())
    models = floors_and_rows.drop_nulls("lowest").sort("lowest").rows()
    if not models:
        return
    (lower_model, lower_floor, more_rows), (higher_model, higher_floor, fewer_rows) = models[0], models[-1]
    if higher_floor - lower_floor > 0.02 and fewer_rows < 0.95 * more_rows:
        floors = f"{quote(lower_model)} {lower_floor:.3g}, {quote(higher_model)} {higher_floor:.3g}"
        warn(
            f"The models' lowest scores differ ({floors}), and many low scores make an ECE small."
            + suggest(Fix("To compare like with like", adds={"where": f"score >= {higher_floor:.3g}"}))
        )


def _find_repeats(measurement: Measurement, model: object, runner: Runner) -> int:
    evaluation, across = measurement.evaluation, measurement.request.part
    assert across is not None
    task = partial(_count_repeats, replace(evaluation.rows, keys=(*evaluation.rows.keys, across)), model)
    return next(runner.map(task, [runner.partitions(evaluation.dataset)]))


def _count_repeats(rows: PlainRows, model: object, partitions: Sequence[Partition]) -> int:
    """How many of a model's rows repeat an id.

    It is one task for all the partitions, so that the hashes stay on one worker.
    """
    *keys, part = rows.key_columns

    def hashes(partition: Partition) -> pl.DataFrame:
        own = rows.select_from(partition.scan()).filter(pl.col(part).eq_missing(pl.lit(model)), VALID)
        return own.select(pl.struct(*keys, "example").hash() if keys else "example").collect()

    name = rows.keys[-1].name if rows.keys[-1].is_column else None
    wanted = [each for each in partitions if name is None or str(each.constants.get(name, model)) == str(model)]
    found = pl.concat(read_partition(hashes, each) for each in wanted or partitions).to_series().sort()
    return len(found) - found.n_unique()
