"""What would make the intervals mislead: too few clusters, or weights that are really counts of rows."""

import polars as pl

from calframe.core.columns import SINGLE_GROUP
from calframe.core.rows import OUTCOME, SINGLE_GROUP_KEY, WEIGHT
from calframe.core.sums import COUNT, WEIGHTS, Sum
from calframe.engine.checks.check import Needs, Scanned
from calframe.engine.request import GREATEST_CLUSTER_HASH, LEAST_CLUSTER_HASH
from calframe.messages.errors import note, pluralize, quote, spell_option, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.evaluation import Evaluation

_FRACTIONS = Sum("fractional_weights", WEIGHT != WEIGHT.floor(), power=0)
_HEAVIEST_EVENT = Sum("heaviest_event", WEIGHT * (OUTCOME.cast(pl.Float64) > 0), power=0, fold="max")
_FEW_ROWS, _LARGE_WEIGHT = 10_000, 10
FEW_CLUSTERS = 30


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


def warn_of_few_clusters(scanned: Scanned) -> None:
    """Warn of groups whose effective number of clusters is small.

    The tally has only blocks. One whose least and greatest hash differ is known to hold at least two clusters.
    """
    evaluation, tally = scanned.evaluation, scanned.tally
    if LEAST_CLUSTER_HASH not in tally.request.sums:
        return
    weight, clusters, part = WEIGHTS.col, pl.col("clusters"), tally.request.part
    holds_several = LEAST_CLUSTER_HASH.col.min() != GREATEST_CLUSTER_HASH.col.max()
    occupied = tally.cells.filter(weight > 0)
    # A mean over categories rests on the clusters of all of them.
    roles = dict(zip(tally.keys, (*(evaluation.rows.keys or [None]), part), strict=False))
    named = {key: role for key, role in roles.items() if role and role is not evaluation.design.average}
    groups = [SINGLE_GROUP, *named]
    blocks = occupied.with_columns(SINGLE_GROUP_KEY).group_by(*groups, "block")
    sizes = blocks.agg(weight.sum(), clusters=1 + holds_several.cast(int))
    effective = sizes.group_by(groups).agg(effective=weight.sum().pow(2) / (weight.pow(2) / clusters).sum())
    if few := effective.filter(pl.col("effective").round() < FEW_CLUSTERS).height:
        keys = " and ".join(quote(role.name) for role in named.values())
        where = f" in {pluralize(few, 'group')} by {keys}" if keys else ""
        warn(
            f"There are fewer than {FEW_CLUSTERS} clusters{where} (those of unequal size count for less). "
            "The intervals are rough, and a single cluster gives none."
        )
