"""Warnings for a fit whose maps are weakly supported, or do harm on held-out rows."""

import polars as pl

from calframe.calls import Evaluation
from calframe.core.columns import describe_groups
from calframe.engine.figures import warn_of_infinite_losses
from calframe.messages.errors import warn
from calframe.messages.suggestions import Fix, suggest
from calframe.recalibration.choice import LOSS_COLUMNS
from calframe.recalibration.folds import MIN_ROWS
from calframe.recalibration.maps import map_parameter
from calframe.recalibration.methods import AUTO, DIRICHLET, MAX_TEMPERATURE, MIN_TEMPERATURE, NO_CHANGE, TEMPERATURE


def warn_of_weak_maps(table: pl.DataFrame, maps: pl.DataFrame, evaluation: Evaluation, method: str) -> None:
    """`table` has a row for each group, with its figures and its row of `maps`."""

    def which(rows: pl.DataFrame) -> str:
        return describe_groups(rows.select(evaluation.keys), table.height)

    reason = f"under {MIN_ROWS} rows or one outcome only"
    if (weak := table.filter("fallback")).height:
        alone = f"With {reason}, this map is little more than a guess."
        warn(f"A pooled map is used{which(weak)}, for having {reason}." if table.height > 1 else alone)
    to_auto = Fix(
        "To try every method, and no change at all",
        {"method": AUTO, **({"classwise": True} if method == DIRICHLET.name else {})},
    )
    if method == TEMPERATURE.name:
        free = map_parameter(maps, "temperature").is_between(MIN_TEMPERATURE * 1.0001, MAX_TEMPERATURE / 1.0001)
        if (bound := table.filter(~free)).height:
            warn(
                f"The temperature ended on its bound of {MIN_TEMPERATURE} or {MAX_TEMPERATURE:g}{which(bound)}, so "
                "it is not the best one. The scores separate right from wrong perfectly, or hardly at "
                f"all.{suggest(to_auto, try_first=False)}"
            )
    changed = table.filter(map_parameter(maps, "method") != NO_CHANGE.name)
    names = ["brier", "log_loss" if method == AUTO else "ece"]
    if "changed" in table:
        # A top label that changes has another outcome, so its Brier scores do not compare.
        names = ["multiclass_log_loss", *(names if evaluation.layout.class_key else ["ece"])]
    for name in names:
        if (worse := changed.filter(pl.col(f"{name}_after") > pl.col(f"{name}_before"))).height:
            pooled = " A pooled map need not suit every group." if table.height > 1 and worse["fallback"].any() else ""
            advice = "" if method == AUTO else suggest(to_auto, try_first=False)
            warn(f"On held-out rows, {method} makes {name} worse{which(worse)}.{pooled}{advice}")
    if method == AUTO and (untried := table.filter(pl.col(LOSS_COLUMNS[TEMPERATURE.name]).is_null())).height:
        warn(
            f"No method could be tried{which(untried)}: there were too few rows or clusters to hold any out. "
            "The method 'none' is only a fallback here, and does not show that the scores are calibrated."
            + suggest(Fix("To fit a map without cross-validation", {"method": "platt"}), try_first=False)
        )
    elif table["ece_after"].has_nulls():
        warn("Some figures after recalibration are null: there were too few rows or clusters to hold any out.")
    warn_of_infinite_losses(table, ["log_loss_before"])
