"""Comparing like with like: on the examples that the models share, and from the same lowest score."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import polars as pl

from calframe.analysis.comparison.pairing import Measurement, with_examples
from calframe.analysis.means import refuse_short_runs
from calframe.calls import Evaluation, Executor
from calframe.core.columns import Role
from calframe.core.hashing import hash_together
from calframe.core.rows import VALID
from calframe.core.steps import Where
from calframe.core.sums import COUNT
from calframe.messages.errors import pluralize, quote, spell_option, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.metrics.averaging import CATEGORY
from calframe.prepare.design.survey import without_conditions
from calframe.prepare.origins import follows_from_model, is_filtered_by_model
from calframe.values.keys import as_text

Narrowing: TypeAlias = Callable[[Evaluation], Evaluation]

_FLOOR_GAP, _FLOOR_RATIO = 0.02, 1.5
"""Lowest scores differ by chance too. It takes one of these to show another cut-off."""
_MOSTLY = 0.5
_UNPAIRED = Fix("To take all their rows, as independent samples", {"id": ""})


def find_common_ground(measurements: Sequence[Measurement], fine: pl.DataFrame, executor: Executor) -> Narrowing | None:
    """What to change in each measurement's evaluation. None if the models' figures can be compared as they are."""
    present, keys = fine.filter(COUNT > 0), measurements[0].evaluation.keys
    for measurement in measurements:
        refuse_short_runs(fine, [*keys, "part"], measurement.evaluation)
    if "lowest" in present and (floor := _find_highest_floor(present)) is not None:
        return partial(_from_floor, floor)
    if "fingerprint" not in present:
        return None
    sets = present.group_by(*keys, CATEGORY).agg(
        sets=pl.struct("count", "fingerprint").n_unique(), models=pl.col("part").n_unique()
    )
    if sets.filter(pl.col("sets") > 1, pl.col("models") > 1).is_empty():
        return None
    names = present.select(as_text(pl.col("part"), present.schema["part"]).unique()).to_series()
    held = pl.concat(_list_examples(measurement, names, executor) for measurement in measurements)
    return _from_shared_examples(held, measurements[0].evaluation)


def _find_highest_floor(figures: pl.DataFrame) -> float | None:
    """The highest of the detectors' lowest scores, if they were exported with different cut-offs.

    Equal numbers of rows rather mean the same detections with other scores, as after recalibration.
    """
    models = (
        figures.drop_nulls("lowest").group_by("part").agg(pl.col("lowest").min(), COUNT.sum()).sort("lowest", "part")
    )
    if models["count"].n_unique() < 2:
        return None
    (lower_model, lower, _), (higher_model, higher, _) = models.row(0), models.row(-1)
    if higher - lower <= _FLOOR_GAP and higher <= _FLOOR_RATIO * lower:
        return None
    warn(
        f"The models' lowest scores differ ({quote(lower_model)} {lower:.3g}, {quote(higher_model)} {higher:.3g}), and "
        f"many low scores make an ECE small. So they are compared on the scores from {higher:.3g} up."
    )
    return float(higher)


def _from_floor(floor: float, evaluation: Evaluation) -> Evaluation:
    if not evaluation.has_rows:
        return evaluation
    return _without(evaluation, evaluation.rows.values(evaluation.dataset.schema)["score"] < floor)


def _list_examples(measurement: Measurement, names: pl.Series, executor: Executor) -> pl.DataFrame:
    """Each `group` and `example` that a `run` of a `model` has a good row for. All but the model are hashes.

    A condition on what the model said is left out, since it is meant to pick other examples for each.
    """
    across = measurement.across
    evaluation = with_examples(measurement.evaluation.prepare_columns(keys=[across]))
    dataset = evaluation.dataset
    if is_filtered_by_model(dataset, evaluation.layout):
        evaluation = replace(evaluation, dataset=without_conditions(dataset))
    model = as_text(across.expr, across.dtype(dataset.schema))
    run = hash_together([evaluation.design.run], dataset.schema) if evaluation.design.run else pl.lit(0, pl.UInt64)
    extras = {
        "group": _hash_group(evaluation),
        "model": model,
        "run": run,
        "example": evaluation.rows.extras["example"].expr,
    }
    rows = replace(evaluation.rows, extras={name: Role(name, value, ()) for name, value in extras.items()})
    is_wanted = VALID & pl.col("example").is_not_null() & pl.col("model").is_in(names.implode(), nulls_equal=True)
    columns = ("group", "example", "run", pl.col("model").cast(pl.Enum(names.drop_nulls())))
    return executor.query(evaluation, lambda table: rows.select_from(table).filter(is_wanted).select(columns).unique())


def _hash_group(evaluation: Evaluation) -> pl.Expr:
    """The group within which examples must be shared. Keys such as the predicted class are left out of it."""
    dataset, keys = evaluation.dataset, (*evaluation.rows.keys, evaluation.design.average)
    fixed = [key for key in keys if key and not follows_from_model(key.inputs, dataset, evaluation.layout)]
    return hash_together(fixed, dataset.schema) if fixed else pl.lit(0, pl.UInt64)


def _from_shared_examples(held: pl.DataFrame, evaluation: Evaluation) -> Narrowing | None:
    held = held.unique().filter(pl.len().over("group", "model", "run") >= (evaluation.spec.min_count or 0))
    examples, fewest = _count_holders(held, ["model", "run"])
    if examples.filter("is_shared").height < _MOSTLY * fewest:
        # Each run drew examples of its own, so it is enough that some run of a model has one.
        examples, fewest = _count_holders(held.drop("run").unique(), ["model"])
    # A group with no example in common stays whole: its models are independent samples.
    unshared = examples.filter(~pl.col("is_shared"), pl.col("is_shared").any().over("group"))
    shared = examples.filter("is_shared").height
    is_named = evaluation.spec.purpose.id is not None
    if is_named and not shared:
        warn(f"No value of {spell_option('id')} is in all the models, so they are taken as independent samples.")
    if not shared or (not is_named and shared < _MOSTLY * fewest):
        return lambda own: replace(own, design=replace(own.design, id=()))
    if unshared.is_empty():
        return None
    lacking = held.group_by("model", "run").len().sort("len", "model")
    warn(
        f"The models' examples differ, and {quote(lacking['model'][0])} has the fewest. So they are compared on the "
        f"{pluralize(shared, 'example')} that they all have, without {unshared.height:,} more."
        + suggest(_UNPAIRED, try_first=False)
    )
    return partial(_without_examples, unshared.select(_pair(pl.col("group"), pl.col("example"))).to_series())


def _count_holders(held: pl.DataFrame, holder: list[str]) -> tuple[pl.DataFrame, int]:
    """Each `group` and `example` with `is_shared`, and how many examples the groups' smallest holders have in all."""
    sizes = held.group_by("group", *holder).len()
    groups = sizes.group_by("group").agg(holders=pl.len(), fewest=pl.min("len"), models=pl.col("model").n_unique())
    groups = groups.filter(pl.col("models") > 1)
    examples = held.group_by("group", "example").len().join(groups, on="group")
    is_shared = pl.col("len") == pl.col("holders")
    return examples.select("group", "example", is_shared=is_shared), int(groups["fewest"].sum())


def _without_examples(unshared: pl.Series, evaluation: Evaluation) -> Evaluation:
    paired = with_examples(evaluation)
    is_unshared = _pair(_hash_group(paired), paired.rows.extras["example"].expr).is_in(unshared.implode())
    return _without(replace(evaluation, dataset=paired.dataset), is_unshared)


def _pair(group: pl.Expr, example: pl.Expr) -> pl.Expr:
    return group ^ example.hash()


def _without(evaluation: Evaluation, is_left_out: pl.Expr) -> Evaluation:
    """The evaluation without some rows. Bad ones stay, to be counted."""
    is_good = pl.all_horizontal(rule.holds for rule in evaluation.rows.rules(evaluation.dataset.schema))
    return replace(evaluation, dataset=evaluation.dataset.with_step(Where(~(is_left_out & is_good).fill_null(False))))
