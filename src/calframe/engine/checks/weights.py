"""A note for weights that look like counts of rows, which call for another option."""

import polars as pl

from calframe.core.rows import OUTCOME, WEIGHT
from calframe.core.sums import COUNT, WEIGHTS, Sum
from calframe.engine.checks.check import Needs, Scanned
from calframe.messages.errors import note, quote, spell_option
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.evaluation import Evaluation

_FRACTIONS = Sum("fractional_weights", WEIGHT != WEIGHT.floor(), power=0)
_HEAVIEST_EVENT = Sum("heaviest_event", WEIGHT * (OUTCOME.cast(pl.Float64) > 0), power=0, fold="max")
_FEW_ROWS, _LARGE_WEIGHT = 10_000, 10


def needs(evaluation: Evaluation) -> Needs:
    rows = evaluation.rows
    has_weight_column = rows.weight and rows.weight.is_column and not rows.count
    return Needs((WEIGHTS, _FRACTIONS, _HEAVIEST_EVENT) if has_weight_column else ())


def note_if_weights_look_like_counts(scanned: Scanned) -> None:
    """Note large whole weights on few rows.

    Weights that undo a down-sampling are whole too, but they leave every event with a weight of 1.
    """
    cells, weight = scanned.tally.cells.filter(COUNT > 0), scanned.evaluation.rows.weight
    if weight is None or _FRACTIONS.name not in cells:
        return
    are_large = (COUNT.sum() <= _FEW_ROWS) & (WEIGHTS.col.sum() >= _LARGE_WEIGHT * COUNT.sum())
    if cells.select(are_large & (_FRACTIONS.col.sum() == 0) & (_HEAVIEST_EVENT.col.max() > 1)).item():
        as_counts = Fix("To treat them as counts", {"weight": None, "count": weight.name, "id": None})
        note(
            f"{quote(weight.name)} holds large whole numbers, and the intervals take each row as one observation. "
            f"If a row stands for that many independent observations, use {spell_option('count')} instead."
            + suggest(as_counts, try_first=False)
        )
