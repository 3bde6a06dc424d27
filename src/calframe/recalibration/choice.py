"""`method="auto"`: for each owner of a map, the simplest method that is about the best on held-out rows."""

from collections.abc import Sequence

import polars as pl

from calframe.core.binning import Binning
from calframe.core.sums import COUNT, LOG_LOSSES, SQUARED_ERRORS, WEIGHTS, mean
from calframe.recalibration.folds import FOLDS, OWNER, owner_of_set, set_number
from calframe.recalibration.methods import AUTO, METHODS, NO_CHANGE, methods_tried_by
from calframe.recalibration.score_fit import fit_maps, score_held_out

LOSS_COLUMNS = {name: f"log_loss_{name}" for name in METHODS if name != NO_CHANGE.name}
"""The report's column for each method's held-out log loss. That of no change is `log_loss_before`."""

_METHOD, _LOSS = pl.col("method"), pl.col("loss")
_CRITERIA = (LOG_LOSSES.col, SQUARED_ERRORS.col)
"""A few confident misses make log loss noisy enough to excuse a poor map, so the Brier score is judged too."""
_SUMS = [each.name for each in (WEIGHTS, LOG_LOSSES, SQUARED_ERRORS)]
_ROUNDING = 1e-12


def fit_score_maps(
    method: str, cells: pl.DataFrame, groups: pl.DataFrame, members: pl.DataFrame, binning: Binning
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The maps of every training set, and the `groups`. After auto, those have the `LOSS_COLUMNS`."""
    candidates = fit_maps(cells, members, methods_tried_by(method))
    if method != AUTO:
        return candidates[0], groups
    cells = cells.join(groups.select("group", "owner"), on="group")
    maps, tried = _choose_maps(cells, members, candidates, binning)
    return _without_harm(cells, maps, groups.join(tried, on="group", how="left"), binning)


def is_harm(loss: pl.Expr, loss_before: pl.Expr, rows: pl.Expr) -> pl.Expr:
    """Whether a group's outcomes are likelier under its own scores than under its map's, by more than a factor of e.

    Any less is as good as a tie. Small groups that left their pool for that would lose about half of its gain.
    """
    return (loss - loss_before) * rows > 1


def _without_harm(
    cells: pl.DataFrame, maps: pl.DataFrame, groups: pl.DataFrame, binning: Binning
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Let a group keep its scores if its map, such as a pool's, does harm on its held-out rows."""
    rows = score_held_out(cells.with_columns(before=LOG_LOSSES.col), maps, binning)
    groups_harmed = rows.group_by("group").agg(
        is_harm=is_harm(mean(LOG_LOSSES.col), mean(pl.col("before")), COUNT.sum())
    )
    harmed = pl.col("group").is_in(groups_harmed.filter("is_harm").collect()["group"].implode())
    unchanged = pl.select(set=set_number(pl.lit(groups.height), pl.int_range(FOLDS + 1)), method=pl.lit(NO_CHANGE.name))
    if not groups.select(harmed.any()).item():
        return maps, groups
    owner = pl.when(harmed).then(groups.height).otherwise(OWNER)
    return pl.concat([maps, unchanged], how="diagonal"), groups.with_columns(
        owner=owner, fallback=pl.col("fallback") & ~harmed
    )


def _choose_maps(
    cells: pl.DataFrame, members: pl.DataFrame, candidates: Sequence[pl.DataFrame], binning: Binning
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The maps of each owner's chosen method; and for each `group`, the `LOSS_COLUMNS`."""
    # A pool is judged on all its members, and not only on those that it serves.
    owned = cells.rename({"owner": "served_by"}).join(members, on="group")
    losses = pl.concat(
        score_held_out(owned, maps, binning)
        .group_by("owner", "served_by", "group", "fold")
        .agg(pl.col(_SUMS).sum())
        .with_columns(method=pl.lit(name, pl.Enum(list(METHODS))))
        .collect()
        for name, maps in zip(METHODS, candidates, strict=True)
    )
    served = losses.filter(OWNER == pl.col("served_by"))
    tried = served.group_by("group").agg(
        (LOG_LOSSES.col.filter(_METHOD == name).sum() / WEIGHTS.col.filter(_METHOD == name).sum()).alias(column)
        for name, column in LOSS_COLUMNS.items()
    )
    maps = pl.concat(candidates, how="diagonal").with_columns(owner=owner_of_set(pl.col("set")))
    maps = maps.join(choose_simplest_near_best(losses, _CRITERIA), on="owner", how="left", maintain_order="left")
    # With no rows to hold out, there is no evidence for any change.
    return maps.filter(_METHOD == pl.col("chosen").fill_null(NO_CHANGE.name)).drop("owner", "chosen"), tried


def choose_simplest_near_best(losses: pl.DataFrame, criteria: Sequence[pl.Expr]) -> pl.DataFrame:
    """Each `owner` and its `chosen` method: the first whose `criteria` are within one standard error of the best's.

    The best has the least log loss.
    """
    folds = losses.group_by("owner", "method", "fold").agg(each.sum() for each in (WEIGHTS.col, *criteria))
    folds = folds.with_columns(loss=mean(LOG_LOSSES.col).over("owner", "method")).filter(_LOSS.is_finite())
    excesses = (each - each.sort_by(_LOSS, _METHOD).first().over("owner", "fold") for each in criteria)
    is_near = [_is_within_error(each) for each in criteria]
    methods = folds.with_columns(excesses).group_by("owner", "method").agg(is_near=pl.all_horizontal(is_near))
    return methods.filter("is_near").group_by("owner").agg(chosen=_METHOD.min().cast(pl.String))


def _is_within_error(excess: pl.Expr) -> pl.Expr:
    """Aggregates the folds: whether the loss beyond the best method's is within one standard error.

    The error comes from the spread between folds, which allows for weights and clusters.
    """
    deviation, folds = (excess - mean(excess) * WEIGHTS.col) / WEIGHTS.col.sum(), pl.len()
    error = (deviation.pow(2).sum() * folds / (folds - 1).clip(lower_bound=1)).sqrt()
    return mean(excess) <= error + _ROUNDING
