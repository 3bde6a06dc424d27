"""`cf.fit`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias, Unpack, get_args

import polars as pl

from calframe.calls import NO_DATA, Data, Evaluation, Executor, Options, Purpose, Request, evaluate
from calframe.calls.public import data_call
from calframe.calls.question import Analysis, run
from calframe.core.columns import Role, as_role, check_key_names, inputs_of
from calframe.core.reduce import Cells, reduce
from calframe.core.rows import OUTCOME, SCORE, log_loss_from_logit, logit_of
from calframe.core.sums import BASIC
from calframe.core.tally import merge_cells
from calframe.layouts.multilabel import EachLabel
from calframe.layouts.vector_steps import TRUTH, OneVsRest, TopLabel, VectorStep
from calframe.messages.errors import CalframeError, check_choice, note, spell_option
from calframe.messages.suggestions import Fix, suggest
from calframe.metrics import binned, means
from calframe.prepare.join import list_numbered_columns
from calframe.recalibration import score_fit, vector_fit
from calframe.recalibration.choice import LOSS_COLUMNS, fit_score_maps
from calframe.recalibration.fit_warnings import warn_of_weak_maps
from calframe.recalibration.folds import FOLD, NONE_LEFT_OUT, assign_owners, select_final_maps, serving_map
from calframe.recalibration.maps import clip_to_margin, map_parameter
from calframe.recalibration.methods import AUTO, DIRICHLET
from calframe.recalibration.recalibrator import Origin, Recalibrator
from calframe.recalibration.score_fit import REPORT_SUMS
from calframe.recalibration.stored import (
    ALL_FIGURES,
    FIGURES,
    LAYOUT_STEPS,
    VECTOR_FIGURES,
    VECTOR_LOSS_COLUMNS,
    WHOLE_VECTOR_METHODS,
    Fitted,
    ScoreSource,
    adapt_to_new_rows,
    report_parameters,
    select_formulas,
)
from calframe.recalibration.whole_vectors import fit_whole_vectors
from calframe.values.class_names import as_position, categories_of
from calframe.values.keys import as_text

MethodName: TypeAlias = Literal["auto", "temperature", "platt", "beta", "isotonic", "dirichlet"]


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
        the best, which may be no change. On class vectors, ``"temperature"`` scales the whole vector and
        ``"dirichlet"`` maps it, which may change the predicted class. The others map only the top label's
        probability, unless ``classwise`` gives each class a map. ``"auto"`` then also tries those two.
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
    return run(*prepare_fit(data, method, options)).result


def prepare_fit(data: Data, method: str, options: Mapping[str, Any]) -> tuple[Evaluation, Analysis[Recalibrator]]:
    """Check the arguments of `fit`, and give the evaluation and the analysis to run."""
    check_choice("method", method, get_args(MethodName))
    evaluation = evaluate(data, options, purpose=Purpose(needs_one_split=True))
    evaluation.require_rows("Fitting")
    if evaluation.spec.binning.strategy == "quantile":
        raise CalframeError("A fit reports its ECEs in fixed bins. Leave the quantile strategy out.")
    outputs = ["count", "fallback", "dropped", "calibrated_score", *FIGURES, *report_parameters(method)]
    outputs += LOSS_COLUMNS.values() if method == AUTO else []
    step = _find_vector_step(evaluation)
    if method == DIRICHLET.name and (step is None or step.vectors.ragged):
        raise CalframeError(
            f"dirichlet maps whole vectors. It needs {spell_option('probs')} or {spell_option('logits')} with the same "
            f"classes in every row, a {spell_option('label')} that names one of them, and no {spell_option('score')}."
        )
    if method == DIRICHLET.name or isinstance(step, OneVsRest):
        outputs += [*VECTOR_FIGURES, *VECTOR_LOSS_COLUMNS.values()]
    check_key_names(evaluation.key_names, outputs)
    return evaluation, partial(_fit, method)


def _fit(method: str, evaluation: Evaluation, executor: Executor) -> Recalibrator:
    rows, keys, binning = evaluation.rows, evaluation.keys, evaluation.spec.binning
    score_source, step = _find_score_source(evaluation, method), _find_vector_step(evaluation)
    changes_classes = method == DIRICHLET.name or isinstance(step, OneVsRest)
    # A fit that can change the class takes its figures from the vectors that it holds. Its tally checks and counts.
    request = Request(BASIC if changes_classes else REPORT_SUMS, binning=binning)
    if not (changes_classes or score_source.whole_vector):
        count = executor.query(evaluation, lambda table: table.select(pl.len().cast(pl.Int64)))["len"].sum()
        bits = score_fit.choose_bits(int(count))
        request = score_fit.build_fitting_request(rows, binning, bits)
    cells = executor.tally_all_groups(evaluation, [request])[0].cells
    if not cells["weight"].sum():
        raise CalframeError("There are no rows to fit on. Check the source, the weights and any filter.")
    groups, members = assign_owners(cells, keys)
    cells = cells.join(groups.select(*keys, "group"), on=keys, nulls_equal=True).drop(keys)
    counts, raw = cells.group_by("group").agg(pl.col("count", "dropped").sum()), cells
    if step and changes_classes:
        maps, groups, raw, held_out = fit_whole_vectors(method, evaluation, step, groups, members)
    else:
        if score_source.whole_vector:
            maps, held_out = _fit_temperatures(evaluation, executor, score_source, groups.drop("fallback"), members)
        else:
            cells = score_fit.merge_within_steps(cells, request.sums, bits)
            cells = score_fit.assign_folds(cells, clustered=rows.cluster is not None)
            maps, groups = fit_score_maps(method, cells, groups, members, binning)
            cells = cells.join(groups.select("group", "owner"), on="group")
            held_out = score_fit.score_held_out(cells, maps, binning).collect()
        maps = select_final_maps(maps)
        groups = groups.with_columns(map=serving_map(maps, NONE_LEFT_OUT))
    table = groups.join(counts, on="group")
    for when, own in {"before": raw, "after": held_out}.items():
        table = table.join(_compute_figures(own, when).drop("count", "dropped"), on="group", how="left")
    table = table.sort("group")
    warn_of_weak_maps(table, maps, evaluation, method)
    if isinstance(score_source.last_step, TopLabel) and not score_source.whole_vector:
        _note_top_label(step)
    texts, enum_keys = _spell_keys(evaluation, table.schema)
    stored = table.with_columns(
        key=pl.concat_list(texts) if rows.keys else pl.lit([], pl.List(pl.String)),
        # A lone group is the pool, and has nothing to fall back on.
        fallback=pl.col("fallback") & (table.height > 1),
    ).select("key", "count", "fallback", *(name for name in ALL_FIGURES if name in table), "map")
    typed_keys = rows.restore_key_names(
        table.lazy().select(*keys, *(["dropped"] if evaluation.spec.drops_bad_rows else []))
    ).collect()
    fitted = Fitted(method, score_source, evaluation.key_names, stored, maps.drop("set"), enum_keys)
    return Recalibrator(fitted, Origin(_own_score(evaluation) or rows.score, rows.keys, typed_keys, evaluation.files))


def _note_top_label(step: VectorStep | None) -> None:
    for_vectors = Fix("For whole vectors", {"classwise": True, "method": AUTO})
    note(
        "These maps are of the top label's probability, so they give one number for each row, and no vector."
        + (suggest(for_vectors, try_first=False) if step and not step.vectors.ragged else "")
    )


def _find_vector_step(evaluation: Evaluation) -> VectorStep | None:
    """The step that makes the scores, if they come from vectors of which a label names one class."""
    added = () if _own_score(evaluation) else evaluation.dataset.steps[len(evaluation.source.steps) :]
    step = next((step for step in added if isinstance(step, VectorStep)), None)
    return step if step and step.vectors.labels and not isinstance(step, EachLabel) else None


def _spell_keys(evaluation: Evaluation, schema: pl.Schema) -> tuple[list[pl.Expr], dict[str, list[str] | None]]:
    """Each key as text, and `Fitted.enum_keys`.

    Classes that the files store as numbers are kept as those numbers, which is what a database or a server has at hand.
    """
    texts, enum_keys, numbered = [], {}, list_numbered_columns(evaluation.dataset)
    for column, name in zip(evaluation.keys, evaluation.key_names, strict=False):
        value, dtype = pl.col(column), schema[column]
        if names := categories_of(dtype):
            enum_keys[name] = names if name in numbered else None
        texts.append(as_position(value).fill_null(-1).cast(pl.String) if enum_keys.get(name) else as_text(value, dtype))
    return texts, enum_keys


def _own_score(evaluation: Evaluation) -> Role | None:
    """The score column that the options name. None if the layout makes the scores."""
    layout = evaluation.layout
    named = layout.named.get("score", ())
    is_own = len(named) == 1 and not layout.model_key and "multilabel" not in layout.named
    return as_role(named[0]) if is_own else None


def _find_score_source(evaluation: Evaluation, method: str) -> ScoreSource:
    """What `apply` must do to find the same scores in new rows."""
    own, dataset = _own_score(evaluation), evaluation.dataset
    # A frame from `top_label` has steps of its own, but is fitted on the columns that it shows.
    added = () if own else dataset.steps[len(evaluation.source.steps) :]
    steps = [step for step in added if isinstance(step, LAYOUT_STEPS)]
    whole_vector = method in WHOLE_VECTOR_METHODS and isinstance(_find_vector_step(evaluation), TopLabel)
    kept, score = tuple(map(adapt_to_new_rows, steps)), own or evaluation.rows.score
    needed = {*inputs_of(evaluation.rows.keys), *(kept[0].inputs if kept else score.inputs)}
    derive = select_formulas(needed, evaluation.spec.derive)
    column = "score" if kept else score.name if score.is_column else None
    return ScoreSource(column, kept, derive, evaluation.rows.logit is not None, whole_vector)


def _fit_temperatures(
    evaluation: Evaluation, executor: Executor, score_source: ScoreSource, groups: pl.DataFrame, members: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The temperatures; and a tally of the rows, each under the temperature that was fitted without its fold."""
    assert isinstance(score_source.last_step, TopLabel)
    keys, logits = evaluation.keys, vector_fit.shifted_logits(score_source.last_step.vectors)
    evaluation = evaluation.with_rows(extras={"logits": logits, "truth": TRUTH})

    def tally(request: Request) -> pl.DataFrame:
        cells = executor.tally_all_groups(evaluation, [request])[0].cells
        return cells.join(groups, on=keys, nulls_equal=True).drop("owner")

    maps = vector_fit.fit_temperatures(tally, members)

    def rescored(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = vector_fit.with_folds(rows).join(groups.lazy(), on=keys, nulls_equal=True)
        rows = rows.with_columns(map=serving_map(maps, FOLD)).drop_nulls("map")
        score = clip_to_margin(vector_fit.top_probability(pl.col("logits"), map_parameter(maps, "temperature")))
        loss = log_loss_from_logit(logit_of(SCORE), OUTCOME.cast(pl.Float64))
        return rows.with_columns(score=score).with_columns(loss=loss)

    return maps, tally(Request(REPORT_SUMS, binning=evaluation.spec.binning, prepare=(rescored,)))


def _compute_figures(cells: pl.DataFrame, when: str) -> pl.DataFrame:
    """Each group's ECE, Brier score and log loss, with `when` at the end of their names."""
    metrics = [replace(each, name=f"{each.name}_{when}") for each in (binned.ECE, means.BRIER[0], means.LOG_LOSS[0])]
    return reduce(Cells(merge_cells(cells.lazy(), ["group", "bin"], REPORT_SUMS), ["group"]), metrics).collect()
