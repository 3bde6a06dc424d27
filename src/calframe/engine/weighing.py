"""Remarks on how many rows a tally stands for: many were dropped, or the weights look like counts."""

import polars as pl

from calframe.core.columns import describe_groups
from calframe.core.rows import OUTCOME, WEIGHT
from calframe.core.sums import COUNT, WEIGHTS, Sum
from calframe.engine.evaluation import Evaluation
from calframe.engine.request import Tally
from calframe.errors import note, pluralize, quote, spell_option, warn
from calframe.suggestions import Fix, suggest

_MANY_DROPPED = 0.1
_FEWEST_DROPPED_IN_A_GROUP = 10

_FRACTIONS = Sum("fractional_weights", WEIGHT != WEIGHT.floor(), power=0)
_HEAVIEST_EVENT = Sum("heaviest_event", WEIGHT * (OUTCOME.cast(pl.Float64) > 0), power=0, fold="max")
_FEW_ROWS, _LARGE_WEIGHT = 10_000, 10


def warn_if_many_were_dropped(tally: Tally) -> None:
    """Of all the rows, or of some groups' rows, which the rest could hide."""
    dropped = pl.col("dropped")
    groups = tally.cells.group_by(tally.keys).agg(dropped.sum(), rows=COUNT.sum() + dropped.sum()).sort(tally.keys)
    left_out, rows, where = int(groups["dropped"].sum()), int(groups["rows"].sum()), ""
    if left_out < _MANY_DROPPED * rows:
        hit = groups.filter(dropped >= _MANY_DROPPED * pl.col("rows"), dropped >= _FEWEST_DROPPED_IN_A_GROUP)
        left_out, rows = int(hit["dropped"].sum()), int(hit["rows"].sum())
        where = describe_groups(hit.select(tally.keys), groups.height)
    if left_out:
        warn(
            f"Dropped {left_out:,} of {pluralize(rows, 'row')} ({left_out / rows:.0%}){where}. "
            "If what made them bad goes with the outcome, as late labels do, the figures are biased."
        )


def weight_sums(evaluation: Evaluation) -> tuple[Sum, ...]:
    rows = evaluation.rows
    return (WEIGHTS, _FRACTIONS, _HEAVIEST_EVENT) if rows.weight and rows.weight.is_column and not rows.count else ()


def note_if_weights_look_like_counts(evaluation: Evaluation, tally: Tally) -> None:
    """Weights that undo a down-sampling of negatives are whole too, but leave every event at 1."""
    cells, weight = tally.cells.filter(COUNT > 0), evaluation.rows.weight
    if weight is None or _FRACTIONS.name not in cells:
        return
    are_large = (COUNT.sum() <= _FEW_ROWS) & (WEIGHTS.col.sum() >= _LARGE_WEIGHT * COUNT.sum())
    if cells.select(are_large & (_FRACTIONS.col.sum() == 0) & (_HEAVIEST_EVENT.col.max() > 1)).item():
        as_counts = Fix("If it does", {"weight": None, "count": weight.name, "id": None})
        note(
            f"{quote(weight.name)} holds large whole numbers, and the intervals take each row as one observation. "
            f"Where a row stands for that many independent ones, that calls for {spell_option('count')}."
            + suggest(as_counts, try_first=False)
        )
