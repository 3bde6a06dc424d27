"""What comparisons share: each model's figure with its noise, and whether the models saw the same examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

import polars as pl

from calframe.core.columns import Column, Role, as_roles, inputs_of
from calframe.core.hashing import stable_hash
from calframe.core.reduce import Cells, Metric, reduce, sums_of
from calframe.core.rows import VALID, PlainRows
from calframe.core.sums import LOWEST, Sum
from calframe.engine.evaluation import Evaluation
from calframe.engine.figures import by_grid, cells_of, check_metrics, warn_of_certain_misses
from calframe.engine.runner import collect_partition
from calframe.errors import counted, listed, note, option, shown, warn
from calframe.io.partition import Partition
from calframe.metrics import means
from calframe.values.keys import as_label

Ids: TypeAlias = Column | Sequence[Column] | None

CONTEXT = (means.ACCURACY[0], means.BRIER[0])
"""These stand beside any comparison."""

# Twenty bits of each hash, so that the Float64 sum stays exact for billions of rows.
_HASHES = Sum("hashes", (pl.col("example") & (2**20 - 1)).cast(pl.Float64), power=0)
_FINGERPRINT = Metric("fingerprint", _HASHES.col.sum(), (_HASHES,), grid="any")
_LOWEST = Metric("lowest", LOWEST.col.min(), (LOWEST,), grid="any")


@dataclass(frozen=True, eq=False)
class Models:
    """The column `part` names the model."""

    metric: Metric
    figures: pl.DataFrame
    """The keys, `part`, `count`, `dropped`, the metric, its noise, `CONTEXT` and `confidence`."""
    shifts: pl.DataFrame | None
    """The keys, `part`, `block`, `weight` and `shift`, where the models' rows are paired by block."""
    cells: list[Cells]

    @classmethod
    def together(cls, parts: list[Self]) -> Self:
        shifts = [part.shifts for part in parts if part.shifts is not None]
        figures, cells = (
            pl.concat((part.figures for part in parts), how="diagonal"),
            [each for part in parts for each in part.cells],
        )
        return cls(parts[0].metric, figures, pl.concat(shifts) if shifts else None, cells)


def paired_by(evaluation: Evaluation, id: Ids, metric: Metric) -> Evaluation:
    """Block the rows by their cluster, or else by their id."""
    assert metric.comparison is not None
    check_metrics(evaluation, [metric, *metric.comparison.noise], metric.name)
    if not (roles := as_roles(id)):
        return evaluation
    evaluation.require_rows("Pairing by id")
    schema = evaluation.dataset.reading(inputs_of(roles)).schema
    role, dtype = roles[0], roles[0].dtype(schema)
    if roles[1:]:
        texts = pl.concat_str((as_label(each.expr, each.dtype(schema)) for each in roles), separator="\x1f")
        role, dtype = Role(", ".join(each.name for each in roles), texts, tuple(inputs_of(roles))), pl.String()
    hashed = Role(role.name, stable_hash(role.expr, dtype), role.inputs)
    return evaluation.with_rows(unit=evaluation.rows.unit or role, extras={**evaluation.rows.extras, "example": hashed})


def measured(split: Evaluation, metric: Metric, *, clustered: bool, more: Sequence[Metric] = ()) -> Models:
    """From an evaluation that has been split by model."""
    assert metric.comparison is not None
    fingerprint = [_FINGERPRINT] if "example" in split.rows.extras else []
    lowest = [_LOWEST] if split.layout.threshold_key else []
    metrics = list(
        dict.fromkeys([metric, *metric.comparison.noise, *CONTEXT, means.CONFIDENCE, *fingerprint, *lowest, *more])
    )
    (grid,), parts = by_grid(metrics), []
    for cells in cells_of(split, grid, sums_of(metrics), blocks=split.rows.unit is not None, clustered=clustered):
        shifts = None if cells.blocks is None else split.as_part(metric.comparison.shifts(cells).collect())
        cells = cells if clustered else replace(cells, blocks=None)
        parts.append(Models(metric, split.as_part(reduce(cells, metrics).collect()), shifts, [cells] if more else []))
    models = Models.together(parts)
    warn_of_certain_misses(models.figures, [metric.name])
    return models


def check_pairing(models: Models, evaluation: Evaluation, splits: dict[object, Evaluation]) -> None:
    """Say how the models were paired, and what is amiss with their ids. `splits` has each model's evaluation."""
    if len(splits) < 2:
        return
    if "lowest" in models.figures.columns:
        _warn_of_different_floors(models.figures)
    if models.shifts is None:
        note(f"The models are taken as independent samples. If they share examples, {option('id')} pairs them.")
    if "fingerprint" not in models.figures.columns:
        return
    present = models.figures.filter(pl.col("count") > 0)
    kinds = present.group_by(evaluation.keys).agg(kinds=pl.struct("count", "fingerprint").n_unique(), models=pl.len())
    differing = kinds.filter(pl.col("kinds") > 1).height
    if differing:
        counts = present.group_by("part").agg(pl.col("count").sum()).sort("part")
        warn(
            f"The models' examples differ in {differing:,} of {counted(kinds.height, 'group')} (rows: "
            f"{', '.join(f'{shown(name)} {count:,}' for name, count in counts.head(6).rows())}). "
            "A difference may then come from the examples and not the models."
        )
    # Models with the same examples have the same repeats, so one of them speaks for all.
    alike = not differing and (kinds["models"] == len(splits)).all()
    repeats = {name: _repeats(split, name) for name, split in list(splits.items())[: 1 if alike else None]}
    if any(repeats.values()):
        names = list(splits) if alike else [name for name, count in repeats.items() if count]
        together = f" If rows with one id belong together, pass it as {option('cluster')} instead."
        warn(
            f"Ids repeat within {listed(names)}: {counted(max(repeats.values()), 'row')} had the id of an earlier "
            f"one.{'' if evaluation.rows.unit else together}"
        )


def _warn_of_different_floors(figures: pl.DataFrame) -> None:
    """A detector's ECE depends on the lowest score that it was exported with. A higher floor also leaves fewer rows."""
    models = (
        figures.group_by("part")
        .agg(pl.col("lowest").min(), pl.col("count").sum())
        .drop_nulls("lowest")
        .sort("lowest")
        .rows()
    )
    if models and models[-1][1] - models[0][1] > 0.02 and models[-1][2] < 0.95 * models[0][2]:
        floors = ", ".join(f"{shown(name)} {lowest:.3g}" for name, lowest, _ in (models[0], models[-1]))
        warn(
            f"The models' lowest scores differ ({floors}), and many low scores make an ECE small. "
            f"To compare like with like, pass {option('where', f'score >= {models[-1][1]:.3g}')}."
        )


def _repeats(split: Evaluation, model: object) -> int:
    task = partial(_count_repeats, split.rows, model)
    return next(split.runner.map(task, [split.runner.partitions(split.dataset)]))


def _count_repeats(rows: PlainRows, model: object, partitions: Sequence[Partition]) -> int:
    """One task for all the partitions, so that on a cluster the hashes stay with a worker."""
    *keys, part = rows.key_columns

    def hashes(partition: Partition) -> pl.LazyFrame:
        own = rows.of(partition.scan()).filter(pl.col(part).eq_missing(pl.lit(model)), VALID)
        return own.select(pl.struct(*keys, "example").hash() if keys else "example")

    name = rows.keys[-1].name if rows.keys[-1].plain else None
    wanted = [each for each in partitions if name is None or str(each.constants.get(name, model)) == str(model)]
    found = pl.concat(collect_partition(hashes, each) for each in wanted or partitions).to_series().sort()
    return len(found) - found.n_unique()
