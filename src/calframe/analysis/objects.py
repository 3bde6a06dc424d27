"""How many objects a group of matched detections had to find, which its recall is a share of."""

import polars as pl

from calframe.core.columns import as_role, inputs_of
from calframe.core.steps import Derive, Where
from calframe.core.sums import OUTCOMES, Sum
from calframe.detection.detections import MATCH_COLUMNS
from calframe.engine import Evaluation
from calframe.errors import quote_list, warn
from calframe.io.join import Join

MOST_OBJECTS = Sum("objects", pl.col("objects"), 0, "max")
_FIRST, _LAST = Sum("first_truth", pl.col("truth"), 0, "min"), Sum("last_truth", pl.col("truth"), 0, "max")
OBJECTS = (MOST_OBJECTS, _FIRST, _LAST)
IS_POOLED = (OUTCOMES.col.sum() > MOST_OBJECTS.col.max()) | (_FIRST.col.min() < _LAST.col.max())
"""Aggregates a group's cells: whether they are of several runs or chosen categories, and so have no one recall."""

_CATEGORY = ("category", "category_id", "category_objects")
_LEAVE_OBJECTS_ALONE = ("model", "iou_threshold", "category_has_truth", "all_objects", *_CATEGORY)


def with_objects(evaluation: Evaluation) -> Evaluation:
    """Carry `objects`. It is null, with a warning, where the table does not tell.

    A table of matches counts the objects of each category, and of all. Missed ones have no row, so it cannot count
    those of some images or sizes.
    """
    where = () if evaluation.spec.where is None else Where(evaluation.spec.where).inputs
    # A floor on the score is only another threshold.
    filtered = _stored_columns(evaluation, set(where) - {evaluation.rows.score.name}) - {"score"}
    used = _stored_columns(evaluation, set(inputs_of(evaluation.rows.keys))) | filtered
    categories = [name for name in _CATEGORY if name in used]
    objects = pl.col("category_objects" if categories else "all_objects")
    others = sorted(used.difference(_LEAVE_OBJECTS_ALONE))
    if choosing := [name for name in others if name in MATCH_COLUMNS]:
        warn(
            f"Recall is null, and so is what rests on it: missed objects have no rows, so they cannot be chosen by "
            f"{quote_list(choosing)}. For some of the images, match against a truth that has only those."
        )
        objects = pl.lit(None, pl.Int64)
    elif others:
        warn(
            f"Recall is a share of the objects in all images. It is too low if {quote_list(others)} chooses among them."
        )
    # Two categories may have as many objects as each other.
    truth = pl.struct(objects.alias("objects"), *(pl.col(name).cast(pl.String) for name in categories)).hash()
    extras = {"objects": as_role(objects.alias("objects")), "truth": as_role(truth.alias("truth"))}
    return evaluation.with_rows(extras=extras)


def _stored_columns(evaluation: Evaluation, names: set[str]) -> set[str]:
    """With each derived or joined column traced back to those that decide it."""
    for step in reversed(evaluation.dataset.steps):
        if isinstance(step, Derive | Join) and step.inputs and names & set(step.outputs):
            names = names.difference(step.outputs).union(step.inputs)
    return names
