"""What `compare` and `gate` share: each model's figures, and whether the models saw the same examples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.api.figures import cells_of
from calframe.api.study import Study
from calframe.core.columns import Column, Role, as_role
from calframe.core.hashing import stable_hash
from calframe.core.rows import VALID, Roles
from calframe.core.sums import Sum
from calframe.errors import counted, listed, note, option, shown, warn
from calframe.execution.runner import collect_shard
from calframe.inference.differences import MODEL_METRICS, Models
from calframe.io.dump import Shard
from calframe.metrics.clusters import block_shifts
from calframe.metrics.metric import Metric, reduce_cells, sums_of

# Twenty bits of each hash, so that the Float64 sum stays exact for billions of rows.
_HASHES = Sum("hashes", (pl.col("example") & (2**20 - 1)).cast(pl.Float64), power=0)
_FINGERPRINT = Metric("fingerprint", _HASHES.col.sum(), (_HASHES,))


def paired_by(study: Study, id: Column | None) -> Study:
    """Block the rows by their cluster, or else by their id."""
    if id is None:
        return study
    study.require_rows("Pairing by id")
    role = as_role(id)
    study = study.with_roles(unit=study.roles.unit or role, extras={"example": role})
    hashed = Role(role.name, stable_hash(role.expr, role.dtype(study.dump.schema)), role.inputs)
    return study.with_roles(extras={"example": hashed})


def model_figures(study: Study, level: float, *, clustered: bool) -> Models:
    """Figures of a study that has been split by model."""
    metrics = [*MODEL_METRICS, *([_FINGERPRINT] if study.roles.extras else [])]
    parts = []
    for cells in cells_of(
        study, None, sums_of(metrics), level, blocks=study.roles.unit is not None, clustered=clustered
    ):
        shifts = None if cells.clusters is None else study.as_part(block_shifts(cells.clusters, study.keys).collect())
        figures = reduce_cells(cells if clustered else replace(cells, clusters=None), metrics)
        parts.append(Models(study.as_part(figures), shifts))
    return Models.together(parts)


def check_pairing(models: Models, keys: list[str], studies: dict[object, Study], *, clustered: bool) -> None:
    """Say how the models were paired, and what is amiss with their ids. `studies` has each model's."""
    if models.shifts is None:
        note(f"The models are taken as independent samples. If they share examples, {option('id')} pairs them.")
    if "fingerprint" not in models.figures.columns or not studies:
        return
    present = models.figures.filter(pl.col("count") > 0)
    kinds = present.group_by(keys).agg(kinds=pl.struct("count", "fingerprint").n_unique(), models=pl.len())
    differing = kinds.filter(pl.col("kinds") > 1).height
    if differing:
        counts = present.group_by("part").agg(pl.col("count").sum()).sort("part")
        warn(
            f"The models' examples differ in {differing:,} of {counted(kinds.height, 'group')} (rows: "
            f"{', '.join(f'{shown(name)} {count:,}' for name, count in counts.head(6).rows())}). "
            "A difference may then come from the examples and not the models."
        )
    # Models with the same examples have the same repeats, so one of them speaks for all.
    alike = not differing and (kinds["models"] == len(studies)).all()
    repeats = {name: _repeats(study, name) for name, study in list(studies.items())[: 1 if alike else None]}
    if any(repeats.values()):
        names = list(studies) if alike else [name for name, count in repeats.items() if count]
        advice = "" if clustered else f" If rows with one id belong together, pass it as {option('cluster')} instead."
        warn(
            f"Ids repeat within {listed(names)}: "
            f"{counted(max(repeats.values()), 'row')} had the id of an earlier one.{advice}"
        )


def _repeats(study: Study, model: object) -> int:
    task = partial(_count_repeats, study.roles, model)
    return next(study.runner.map(task, [study.runner.shards(study.dump)]))


def _count_repeats(roles: Roles, model: object, shards: Sequence[Shard]) -> int:
    """One task for all the shards, so that on a cluster the hashes stay with a worker."""
    *keys, part = roles.key_columns

    def hashes(shard: Shard) -> pl.LazyFrame:
        rows = roles.rows(shard.scan()).filter(pl.col(part).eq_missing(pl.lit(model)), VALID)
        return rows.select(pl.struct(*keys, "example").hash() if keys else "example")

    name = roles.keys[-1].name if roles.keys[-1].plain else None
    wanted = [shard for shard in shards if name is None or shard.constants.get(name, model) == model]
    found = pl.concat(collect_shard(hashes, shard) for shard in wanted or shards[:1]).to_series().sort()
    return len(found) - found.n_unique()
