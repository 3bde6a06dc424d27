"""`cf.fit`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import polars as pl

from calframe.adapters.classes import TopLabel
from calframe.adapters.vectors import Vectors
from calframe.api.figures import warn_of_certain_misses
from calframe.api.inputs import Data, as_dump
from calframe.api.layouts import with_vectors
from calframe.api.options import open_study
from calframe.api.recalibrator import Origin, Recalibrator
from calframe.api.study import Client, Invalid, Study
from calframe.core.binning import Bins, EdgeRule
from calframe.core.columns import Column, Columns, Role, check_key_names, listed_groups
from calframe.core.rows import SCORE
from calframe.core.steps import Step
from calframe.core.sums import OUTCOMES_SQUARED, Sum
from calframe.core.tally import CELL, Grid, pool
from calframe.errors import CalframeError, check_choice, counted, warn
from calframe.io.dump import Dump
from calframe.metrics import binned, means
from calframe.metrics.metric import Cells, reduce_cells
from calframe.recalibration import score_fit, vector_fit
from calframe.recalibration.catalogue import METHODS
from calframe.recalibration.folds import FALLS_BACK, FOLD, MIN_ROWS, NONE_LEFT_OUT, final_maps, serving_map, with_folds
from calframe.recalibration.method import Method, inside, parameter
from calframe.recalibration.score_fit import JUDGED_SUMS
from calframe.recalibration.stored import FIGURES, LAYOUT_STEPS, Fitted, scales_vectors, without_label


def fit(
    data: Data,
    *,
    method: Literal["temperature", "platt", "isotonic"],
    by: Columns = None,
    score: Column = "score",
    correct: Column = "correct",
    target: Column | None = None,
    probs: str | Sequence[str] | None = None,
    logits: str | Sequence[str] | None = None,
    label: str = "label",
    classes: Sequence[str] | Sequence[int] | None = None,
    weight: Column | None = None,
    cluster: Column | None = None,
    bins: Bins | None = None,
    edge_rule: EdgeRule | None = None,
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> Recalibrator:
    """Fit a map from scores to better-calibrated ones, for each group. It reads the rows at once.

    The gain is judged on held-out rows, in five folds that keep each ``cluster`` together. A group
    with under 50 rows, or one outcome only, falls back to the map of all the groups pooled.

    Parameters
    ----------
    method
        ``"temperature"`` divides the logit by one number; ``"platt"`` also shifts it;
        ``"isotonic"`` takes any rising shape, and needs more rows.
    probs, logits, label, classes
        Class vectors, as in `top_label`, in place of ``score`` and ``correct``. A temperature then
        scales the whole vector; the other methods map the top label's probability.
    bins, edge_rule
        The bins of the reported ECEs. They do not change the maps' form.
    data, by, score, correct, target, weight, cluster, where, invalid, client
        As in `summary`.

    Returns
    -------
    Recalibrator

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> recalibrator = cf.fit("data/digits", method="platt", where="model = 'random_forest'")
    >>> recalibrator.report.select(pl.col("ece_before", "ece_after").round(1)).row(0)
    (0.2, 0.0)
    """
    check_choice("method", method, list(METHODS))
    dump = as_dump(data)
    # Only the command line hands over a dump with a layout. A frame is fitted on the columns that it shows.
    first_own_step = 0 if isinstance(data, Dump) else len(dump.steps)
    if probs is not None or logits is not None:
        dump = with_vectors(dump, TopLabel(Vectors.of(dump.schema, probs, logits, label, classes)))
    study = open_study(
        dump,
        score=score,
        correct=correct,
        target=target,
        weight=weight,
        by=by,
        cluster=cluster,
        bins=bins,
        edge_rule=edge_rule,
        where=where,
        invalid=invalid,
        client=client,
    )
    study.require_rows("Fitting")
    check_key_names(
        [key.name for key in study.roles.keys],
        ["count", "fallback", "dropped", "calibrated_score", *FIGURES, *METHODS[method].parameters],
    )
    return study.run(lambda primed: _fit(primed, METHODS[method], first_own_step))


def _fit(study: Study, method: Method, first_own_step: int) -> Recalibrator:
    step = next((step for step in study.dump.steps[first_own_step:] if isinstance(step, LAYOUT_STEPS)), None)
    groups, cells = _numbered_cells(study)
    if isinstance(step, TopLabel) and scales_vectors(method, step):
        maps, held_out = _fit_vectors(study, step.vectors, groups)
    else:
        maps = score_fit.fit_maps(cells, groups, method)
        held_out = score_fit.held_out(cells, maps, method, study.binning)
    before, after = _judged(cells, "before"), _judged(held_out, "after").drop("count", "dropped")
    table = groups.join(before, on="group").join(after, on="group", how="left").sort("group")
    _warn_of_doubts(table, study, method)
    return _recalibrator(study, method, step, table, final_maps(maps))


def _numbered_cells(study: Study) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The groups with their `group` number and `fallback`, and the fine tally under those numbers."""
    grid = score_fit.fitting_grid(study.binning, study.row_count())
    sums = (*JUDGED_SUMS, *([OUTCOMES_SQUARED] if study.roles.soft else []))
    cells = score_fit.unpacked(pl.concat(study.tallies(grid, sums)), study.binning)
    if not cells["weight"].sum():
        raise CalframeError("There are no rows to fit on. Check the source, the weights and any filter.")
    groups = cells.group_by(study.keys).agg(fallback=FALLS_BACK).sort(study.keys)
    groups = groups.with_columns(group=pl.int_range(pl.len()))
    return groups, cells.join(groups.drop("fallback"), on=study.keys, nulls_equal=True).drop(study.keys)


def _recalibrator(
    study: Study, method: Method, step: Step | None, table: pl.DataFrame, maps: pl.DataFrame
) -> Recalibrator:
    roles = study.roles
    groups = table.with_columns(
        key=pl.concat_list(pl.col(study.keys).cast(pl.String)) if roles.keys else pl.lit([], pl.List(pl.String)),
        # A lone group is the pool, and has nothing to fall back on.
        fallback=pl.col("fallback") & (table.height > 1),
        map=serving_map(maps, NONE_LEFT_OUT),
    ).select("key", "count", "fallback", *FIGURES, "map")
    score, by = roles.score.name if roles.score.plain else None, [key.name for key in roles.keys]
    fitted = Fitted(method, score, without_label(step), by, groups, maps.drop("set"))
    typed = roles.name_keys(table.select(*study.keys, *(["dropped"] if study.reports_dropped else [])))
    return Recalibrator(fitted, Origin(roles, typed, study.dump.files))


def _fit_vectors(study: Study, vectors: Vectors, groups: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The temperatures, and a tally of the rows under those that did not see them."""
    schema, numbers = study.dump.schema, groups.drop("fallback")
    extras = {"logits": vector_fit.shifted_logits(vectors, schema), "truth": vectors.truth(schema)}
    study = study.with_roles(extras={name: Role(name, expr, vectors.inputs) for name, expr in extras.items()})

    def tally(grid: Grid, sums: tuple[Sum, ...]) -> pl.DataFrame:
        return (
            pl.concat(study.tallies(grid, sums)).join(numbers, on=study.keys, nulls_equal=True).with_columns(fold=CELL)
        )

    maps = vector_fit.fit_temperatures(tally, groups)

    def rescored(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = with_folds(rows).join(numbers.lazy(), on=study.keys, nulls_equal=True)
        rows = rows.with_columns(map=serving_map(maps, FOLD)).drop_nulls("map")
        score = inside(vector_fit.top_probability(pl.col("logits"), parameter(maps, "temperature")))
        return rows.with_columns(score=score).with_columns(cell=study.binning.index(SCORE))

    return maps, tally(rescored, JUDGED_SUMS)


def _judged(cells: pl.DataFrame, when: str) -> pl.DataFrame:
    metrics = [replace(metric, name=f"{metric.name}_{when}") for metric in (binned.ECE, means.BRIER, means.LOG_LOSS)]
    return reduce_cells(Cells(pool(cells.lazy(), ["group", "cell"], JUDGED_SUMS), ["group"]), metrics)


def _warn_of_doubts(table: pl.DataFrame, study: Study, method: Method) -> None:
    def which(rows: pl.DataFrame) -> str:
        if not study.roles.keys:
            return ""
        return f" in {rows.height:,} of {counted(table.height, 'group')} ({listed_groups(rows.select(study.keys))})"

    reason = f"under {MIN_ROWS} rows or one outcome only"
    if (weak := table.filter("fallback")).height:
        warn(
            f"The pooled map stands in{which(weak)}, for having {reason}."
            if table.height > 1
            else f"With {reason}, this map is little more than a guess."
        )
    for name in ("ece", "brier"):
        if (worse := table.filter(pl.col(f"{name}_after") > pl.col(f"{name}_before"))).height:
            warn(
                f"On held-out rows, {method.name} makes {name} worse{which(worse)}. "
                "The scores may be better left alone."
            )
    if table["ece_after"].has_nulls():
        warn("Some figures after recalibration are null: there were too few rows or clusters to hold any out.")
    warn_of_certain_misses(table, "log_loss_before")
