"""`cf.fit`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias, Unpack, get_args

import polars as pl

from calframe.core.columns import Role, as_role, check_key_names, describe_groups, inputs_of
from calframe.core.reduce import Cells, reduce
from calframe.core.rows import OUTCOME, SCORE, log_loss_from_logit, logit_of
from calframe.core.tally import merge_cells
from calframe.engine import NO_DATA, Data, Evaluation, Executor, Options, Request, evaluate
from calframe.engine.figures import warn_of_infinite_losses
from calframe.engine.public import data_call
from calframe.engine.question import Analysis, run
from calframe.errors import CalframeError, check_choice, warn
from calframe.layouts.vector_steps import TRUTH, TopLabel
from calframe.metrics import binned, means
from calframe.recalibration import score_fit, vector_fit
from calframe.recalibration.choice import TRIED, choose_maps
from calframe.recalibration.folds import FOLD, MIN_ROWS, NONE_LEFT_OUT, final_maps, serving_map, with_owners
from calframe.recalibration.maps import inside, parameter
from calframe.recalibration.methods import AUTO, COLDEST, HOTTEST, NO_CHANGE, TEMPERATURE, methods_tried_by
from calframe.recalibration.recalibrator import Origin, Recalibrator
from calframe.recalibration.score_fit import JUDGED_SUMS
from calframe.recalibration.stored import (
    FIGURES,
    LAYOUT_STEPS,
    Fitted,
    Reading,
    for_new_rows,
    formulas_for,
    report_parameters,
)
from calframe.suggestions import Fix, suggest
from calframe.values.keys import as_text

MethodName: TypeAlias = Literal["auto", "temperature", "platt", "beta", "isotonic"]


@data_call
def fit(data: Data = NO_DATA, *, method: MethodName, **options: Unpack[Options]) -> Recalibrator:
    """Fit a map from scores to better-calibrated ones, for each group. It reads the rows at once.

    The gain is judged on held-out rows, in five folds that keep each ``cluster`` together. A group
    with under 50 rows, or one outcome only, falls back to a pooled map, giving up its last key first.

    Parameters
    ----------
    method
        ``"temperature"`` divides the logit by one number; ``"platt"`` also shifts it; ``"beta"``
        bends each end by itself; ``"isotonic"`` takes any rising shape, and needs more rows.
        ``"auto"`` tries them all, and for each group takes the simplest that does about as well as
        the best, which may be no change. On class vectors ``"temperature"`` scales the whole vector,
        and the others map the top label's probability.
    data, **options
        As in `summary`. The bins are those of the reported ECEs, and do not change the maps' form.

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
    return run(*fitting(data, method, options)).result


def fitting(data: Data, method: str, options: Mapping[str, Any]) -> tuple[Evaluation, Analysis[Recalibrator]]:
    """The checked arguments of `fit`, ready to be run."""
    check_choice("method", method, get_args(MethodName))
    if "label" in options and (options.get("probs") is not None or options.get("logits") is not None):
        # These were once defaults that vectors overrode.
        defaults = [name for name in ("score", "correct") if str(options.get(name)) == name]
        options = {name: value for name, value in options.items() if name not in defaults}
    evaluation = evaluate(data, options)
    evaluation.require_rows("Fitting")
    if evaluation.spec.binning.strategy == "quantile":
        raise CalframeError("A fit reports its ECEs in fixed bins. Leave the quantile strategy out.")
    outputs = ["count", "fallback", "dropped", "calibrated_score", *FIGURES, *report_parameters(method)]
    outputs += TRIED.values() if method == AUTO else []
    check_key_names(evaluation.key_names, outputs)
    return evaluation, partial(_fit, method)


def _fit(method: str, evaluation: Evaluation, executor: Executor) -> Recalibrator:
    rows, keys, binning = evaluation.rows, evaluation.keys, evaluation.spec.binning
    count = executor.query(evaluation, lambda table: table.select(pl.len().cast(pl.Int64)))["len"].sum()
    cells = executor.tally_all_groups(evaluation, [score_fit.fitting_request(rows, binning, int(count))])[0].cells
    if not cells["weight"].sum():
        raise CalframeError("There are no rows to fit on. Check the source, the weights and any filter.")
    groups, members = with_owners(cells, keys)
    cells = cells.join(groups.drop("fallback"), on=keys, nulls_equal=True).drop(keys)
    reading = _reading(evaluation, method)
    before = _judged(cells, "before")
    if reading.whole_vector:
        maps, held_out = _fit_vectors(evaluation, executor, reading, groups.drop("fallback"), members)
    else:
        cells = score_fit.in_folds(cells, clustered=rows.cluster is not None)
        candidates = score_fit.fit_maps(cells, members, methods_tried_by(method))
        maps = candidates[0]
        if method == AUTO:
            maps, tried = choose_maps(cells, members, candidates, binning)
            groups = groups.join(tried, on="group", how="left")
        held_out = score_fit.held_out(cells, maps, binning).collect()
    after = _judged(held_out, "after").drop("count", "dropped")
    maps = final_maps(maps)
    table = groups.join(before, on="group").join(after, on="group", how="left").sort("group")
    table = table.with_columns(map=serving_map(maps, NONE_LEFT_OUT))
    _warn_of_doubts(table, maps, evaluation, method)
    texts = [as_text(pl.col(key), table.schema[key]) for key in keys]
    stored = table.with_columns(
        key=pl.concat_list(texts) if rows.keys else pl.lit([], pl.List(pl.String)),
        # A lone group is the pool, and has nothing to fall back on.
        fallback=pl.col("fallback") & (table.height > 1),
    ).select("key", "count", "fallback", *FIGURES, *(TRIED.values() if method == AUTO else []), "map")
    typed = rows.restore_key_names(
        table.lazy().select(*keys, *(["dropped"] if evaluation.spec.drops_bad_rows else []))
    ).collect()
    fitted = Fitted(method, reading, evaluation.key_names, stored, maps.drop("set"))
    return Recalibrator(fitted, Origin(_own_score(evaluation) or rows.score, rows.keys, typed, evaluation.files))


def _own_score(evaluation: Evaluation) -> Role | None:
    """A score that was named, as opposed to one that the layout makes."""
    layout = evaluation.layout
    named = layout.named.get("score", ())
    is_own = len(named) == 1 and not layout.model_key and "multilabel" not in layout.named
    return as_role(named[0]) if is_own else None


def _reading(evaluation: Evaluation, method: str) -> Reading:
    own, dataset = _own_score(evaluation), evaluation.dataset
    # A frame from `top_label` has steps of its own, but is fitted on the columns that it shows.
    added = () if own else dataset.steps[len(evaluation.source.steps) :]
    steps = [step for step in added if isinstance(step, LAYOUT_STEPS)]
    top = steps[-1] if steps else None
    whole_vector = method == TEMPERATURE.name and isinstance(top, TopLabel) and bool(top.vectors.labels)
    kept, score = tuple(map(for_new_rows, steps)), own or evaluation.rows.score
    needed = {*inputs_of(evaluation.rows.keys), *(kept[0].inputs if kept else score.inputs)}
    derive = formulas_for(needed, evaluation.spec.derive)
    column = "score" if kept else score.name if score.is_column else None
    return Reading(column, kept, derive, evaluation.rows.logit is not None, whole_vector)


def _fit_vectors(
    evaluation: Evaluation, executor: Executor, reading: Reading, groups: pl.DataFrame, members: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The temperatures, and a tally of the rows under those that did not see them."""
    assert isinstance(reading.last, TopLabel)
    keys, logits = evaluation.keys, vector_fit.shifted_logits(reading.last.vectors)
    evaluation = evaluation.with_rows(extras={"logits": logits, "truth": TRUTH})

    def tally(request: Request) -> pl.DataFrame:
        cells = executor.tally_all_groups(evaluation, [request])[0].cells
        return cells.join(groups, on=keys, nulls_equal=True).drop("owner")

    maps = vector_fit.fit_temperatures(tally, members)

    def rescored(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = vector_fit.with_folds(rows).join(groups.lazy(), on=keys, nulls_equal=True)
        rows = rows.with_columns(map=serving_map(maps, FOLD)).drop_nulls("map")
        score = inside(vector_fit.top_probability(pl.col("logits"), parameter(maps, "temperature")))
        loss = log_loss_from_logit(logit_of(SCORE), OUTCOME.cast(pl.Float64))
        return rows.with_columns(score=score).with_columns(loss=loss)

    return maps, tally(Request(JUDGED_SUMS, binning=evaluation.spec.binning, prepare=(rescored,)))


def _judged(cells: pl.DataFrame, when: str) -> pl.DataFrame:
    metrics = [replace(each, name=f"{each.name}_{when}") for each in (binned.ECE, means.BRIER[0], means.LOG_LOSS[0])]
    return reduce(Cells(merge_cells(cells.lazy(), ["group", "bin"], JUDGED_SUMS), ["group"]), metrics).collect()


def _warn_of_doubts(table: pl.DataFrame, maps: pl.DataFrame, evaluation: Evaluation, method: str) -> None:
    def which(rows: pl.DataFrame) -> str:
        return describe_groups(rows.select(evaluation.keys), table.height)

    reason = f"under {MIN_ROWS} rows or one outcome only"
    if (weak := table.filter("fallback")).height:
        alone = f"With {reason}, this map is little more than a guess."
        warn(f"A pooled map is used{which(weak)}, for having {reason}." if table.height > 1 else alone)
    to_auto = Fix("To try every method, and no change at all", {"method": AUTO})
    if method == TEMPERATURE.name:
        free = parameter(maps, "temperature").is_between(COLDEST * 1.0001, HOTTEST / 1.0001)
        if (bound := table.filter(~free)).height:
            warn(
                f"The temperature ended on its bound of {COLDEST} or {HOTTEST:g}{which(bound)}, so it is not the "
                "best one. The scores separate right from wrong perfectly, or hardly at "
                f"all.{suggest(to_auto, try_first=False)}"
            )
    changed = table.filter(parameter(maps, "method") != NO_CHANGE.name)
    for name in ("brier", "log_loss" if method == AUTO else "ece"):
        if (worse := changed.filter(pl.col(f"{name}_after") > pl.col(f"{name}_before"))).height:
            pooled = " A pooled map need not suit every group." if table.height > 1 and worse["fallback"].any() else ""
            advice = "" if method == AUTO else suggest(to_auto, try_first=False)
            warn(f"On held-out rows, {method} makes {name} worse{which(worse)}.{pooled}{advice}")
    if method == AUTO and (untried := table.filter(pl.col(TRIED[TEMPERATURE.name]).is_null())).height:
        warn(
            f"No method could be tried{which(untried)}: there were too few rows or clusters to hold any out. "
            "So the method none does not show that the scores are calibrated."
            + suggest(Fix("To fit a map without trying it", {"method": "platt"}), try_first=False)
        )
    elif table["ece_after"].has_nulls():
        warn("Some figures after recalibration are null: there were too few rows or clusters to hold any out.")
    warn_of_infinite_losses(table, ["log_loss_before"])
