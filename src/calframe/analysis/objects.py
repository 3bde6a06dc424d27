"""How many objects a group of matched detections had to find, which is the denominator of its recall."""

import polars as pl

from calframe.calls import Evaluation
from calframe.core.columns import as_role, col, inputs_of
from calframe.core.steps import Derive, Where
from calframe.core.sums import OUTCOMES, Sum
from calframe.messages.errors import quote_list, warn
from calframe.messages.suggestions import as_list
from calframe.prepare.join import Join

MOST_OBJECTS = Sum("objects", pl.col("objects"), power=0, fold="max")
_FIRST, _LAST = (
    Sum("first_truth", pl.col("truth"), power=0, fold="min"),
    Sum("last_truth", pl.col("truth"), power=0, fold="max"),
)
OBJECT_SUMS = (MOST_OBJECTS, _FIRST, _LAST)
IS_POOLED = (OUTCOMES.col.sum() > MOST_OBJECTS.col.max()) | (_FIRST.col.min() < _LAST.col.max())
"""Aggregates a group's cells: whether they mix several runs or several chosen categories, and so have no one recall."""

_CATEGORY = ("category", "category_id", "category_objects")
_KEYS_WITH_KNOWN_OBJECTS = ("model", "iou_threshold", "category_has_truth", "all_objects", *_CATEGORY)


def with_objects(evaluation: Evaluation) -> Evaluation:
    """Give the rows the extra `objects`. Where the table cannot tell, it is null and there is a warning.

    A table of matches counts the objects of each category, and of all. A missed object has no row, so it cannot count
    those of only some images or sizes.
    """
    where = () if evaluation.spec.where is None else Where(evaluation.spec.where).inputs
    # A condition on the score is only another threshold, and leaves the objects as they are.
    filtered = _trace_to_stored_columns(evaluation, set(where) - {evaluation.rows.score.name}) - {"score"}
    used = _trace_to_stored_columns(evaluation, set(inputs_of(evaluation.rows.keys))) | filtered
    categories = [name for name in _CATEGORY if name in used]
    objects = pl.col("category_objects" if categories else "all_objects")
    if others := sorted(
        name for name in used.difference(_KEYS_WITH_KNOWN_OBJECTS) if not evaluation.names_models(name)
    ):
        warn(
            "Recall is null, and so is what rests on it: missed objects have no rows, so they cannot be filtered or "
            f"grouped by {quote_list(others)}. For some of the images, match against a truth that has only those. "
            "If it tells models apart, call it 'model'."
        )
        objects = pl.lit(None, pl.Int64)
    # This tells whether a group mixes truths, or several tries at one. Two categories may have equally many objects.
    tries = [
        name
        for name in ("model", "iou_threshold", *as_list(evaluation.spec.pool))
        if name in evaluation.dataset.columns
    ]
    parts = (col(name).cast(pl.String) for name in dict.fromkeys([*categories, *tries]))
    truth = pl.struct(objects.alias("objects"), *parts).hash()
    extras = {"objects": as_role(objects.alias("objects")), "truth": as_role(truth.alias("truth"))}
    return evaluation.with_rows(extras=extras)


def _trace_to_stored_columns(evaluation: Evaluation, names: set[str]) -> set[str]:
    """The same names, with each derived or joined column replaced by those that decide it."""
    for step in reversed(evaluation.dataset.steps):
        if isinstance(step, Derive | Join) and step.inputs and names & set(step.outputs):
            names = names.difference(step.outputs).union(step.inputs)
    return names
