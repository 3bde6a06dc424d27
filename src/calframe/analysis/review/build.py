"""Computing every figure and verdict that a report shows, each as its own command would give it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from calframe.analysis.comparison.common_ground import find_common_ground
from calframe.analysis.comparison.compare import list_pairs
from calframe.analysis.comparison.differences import SIDES, VERDICT, compute_differences
from calframe.analysis.comparison.models import note_pairing, take_model_means
from calframe.analysis.comparison.pairing import Measurement, ModelFigures
from calframe.analysis.comparison.rank import RANK_COLUMNS, build_leaderboard
from calframe.analysis.comparison.skill import find_outdone_models
from calframe.analysis.curve import build_curve
from calframe.analysis.diagram import has_rare_events, with_logit_bins
from calframe.analysis.means import build_figures, has_enough_rows
from calframe.analysis.objects import IS_POOLED, MOST_OBJECTS, OBJECT_SUMS, with_objects
from calframe.analysis.review.other_bins import rank_under_other_bins, request_other_bins
from calframe.analysis.review.review import Review, with_model_names
from calframe.analysis.slicing.find_slices import find_slices_question
from calframe.analysis.slicing.slices import slices_question
from calframe.analysis.trend.periods import TimeAxis
from calframe.analysis.trend.sentences import describe_trend
from calframe.analysis.trend.trend import trend_question
from calframe.calls import Evaluation, Executor, Question, Tally
from calframe.core.columns import Columns, Role, as_role, as_roles, inputs_of, sql_name
from calframe.core.curve import CURVE_COLUMNS
from calframe.core.reduce import Metric
from calframe.core.steps import INTERNAL, Where
from calframe.core.sums import COUNT, OUTCOMES, ratio
from calframe.core.tally import merge_cells
from calframe.engine.profile import profile_columns
from calframe.messages.errors import CalframeError, note, quote_list, spell_option
from calframe.metrics import auc, binned, means
from calframe.metrics.averaging import RUN
from calframe.metrics.catalogue import find_metrics
from calframe.prepare.design.design import Design
from calframe.values.keys import as_display_text, as_text
from calframe.values.order import natural_rank
from calframe.values.sql.syntax import spell_literal

MAX_MODELS = 60
_MAX_REVIEWS = 20
_BRIER = means.BRIER[0]
_DETECTION_METRICS = (
    Metric("found", OUTCOMES.col.sum(), (OUTCOMES,), grid="any"),
    Metric(
        "recall",
        pl.when(~IS_POOLED).then(ratio(OUTCOMES.col.sum(), MOST_OBJECTS.col.max())),
        (OUTCOMES, *OBJECT_SUMS),
        grid="any",
    ),
)


class ReviewOptions(NamedTuple):
    """The report's own options."""

    on: Columns
    over: TimeAxis | None
    metric: Metric | None


def build_reviews(options: ReviewOptions, evaluation: Evaluation, executor: Executor) -> list[Review]:
    """A review for each IoU threshold or class, since models are ranked only within those."""
    keys, class_key = evaluation.rows.keys, evaluation.layout.class_key
    settings = [name for name, job in evaluation.design.found.items() if job == "setting"]
    within = [key for key in keys if key.name in (evaluation.layout.kind.threshold_key, class_key, *settings)]
    roles = as_roles(options.on, evaluation.dataset.columns)
    models = [key for key in keys if key not in within]
    if len(models) > 1:
        note(
            f"Each combination of {quote_list(key.name for key in models)} is ranked as a model. "
            f"To rank the models on all their rows, pass the other columns as {spell_option('on')}."
        )
    if class_key in evaluation.key_names and _has_many_values(evaluation, executor, as_role(class_key)):
        # With this many classes they are pooled, and searched as slices. Each example then has a row for each.
        within, roles = [key for key in within if key.name != class_key], (*roles, as_role(class_key))
        if len(id := evaluation.design.id) == 1 and id[0].is_column and not evaluation.rows.cluster:
            evaluation = evaluation.with_rows(cluster=id[0])
    evaluation = evaluation.with_rows(keys=(_model_key(evaluation, models),))
    options = options._replace(on=roles)
    if not within:
        return [_build_review(evaluation, executor, options, models, {}, 1)]
    columns = [key.expr for key in within]
    values = executor.query(evaluation, lambda rows: rows.select(columns).unique(maintain_order=True))
    values = values.unique(maintain_order=True)
    if not 0 < values.height <= _MAX_REVIEWS:
        raise CalframeError(
            f"A report takes from 1 to {_MAX_REVIEWS} values of {quote_list(values.columns)}, not {values.height:,}."
        )
    reviews = []
    for row in values.rows(named=True):
        only = Where(
            pl.all_horizontal(key.expr.eq_missing(value) for key, value in zip(within, row.values(), strict=True))
        )
        own = replace(evaluation, dataset=evaluation.dataset.with_step(only))
        reviews.append(_build_review(own, executor, options, models, row, values.height))
    return reviews


def _has_many_values(evaluation: Evaluation, executor: Executor, role: Role) -> bool:
    return (
        profile_columns(evaluation, executor, [role], most_values=_MAX_REVIEWS, most_texts=_MAX_REVIEWS)[0].values
        is None
    )


def _model_key(evaluation: Evaluation, keys: list[Role]) -> Role:
    """One key that names each group. A lone key stays as it is, which is faster."""
    if len(keys) == 1:
        return keys[0]
    texts = [as_display_text(key.expr, key.dtype(evaluation.dataset.schema)) for key in keys]
    return Role(
        "the model", pl.concat_str(texts, separator=", ") if keys else pl.lit("The model"), tuple(inputs_of(keys))
    )


def _build_review(
    evaluation: Evaluation,
    executor: Executor,
    options: ReviewOptions,
    keys: list[Role],
    within: dict[str, Any],
    reviews: int,
) -> Review:
    """Compute one review.

    `keys` are the user's keys that name a model, and `within` is its class or IoU threshold, if any.
    """
    kind, (model,), on = evaluation.layout.kind, evaluation.rows.keys, as_roles(options.on)
    measurement = _main_measurement(evaluation)
    main, *others = executor.tally_all_groups(measurement.paired, [measurement.request, *request_other_bins(model)])
    _refuse_no_rows_or_many_models(main)
    fine = measurement.reduce_models([main])
    if narrow := find_common_ground([measurement], fine.figures, executor):
        narrowed = narrow(measurement.evaluation)
        evaluation = replace(evaluation, dataset=narrowed.dataset, design=narrowed.design)
        measurement = _main_measurement(evaluation)
        main, *others = executor.tally_all_groups(measurement.paired, [measurement.request, *request_other_bins(model)])
        fine = measurement.reduce_models([main])
    curve = _build_curve(evaluation, main)
    rare = has_rare_events(curve) and not kind.is_matched
    kind = kind.for_rare_outcomes() if rare else kind
    # Rare events show only in the curve, so logit bins and the risk metrics need a second scan.
    if rare and (suited := with_logit_bins(evaluation)) is not evaluation:
        evaluation, measurement = suited, _main_measurement(suited)
    risk, ungrouped = build_figures(measurement.evaluation, find_metrics("risk"), model), measurement.evaluation
    rebinned = [] if measurement.request is main.request else [measurement.request]
    metric = options.metric or (_BRIER if kind.is_event else binned.ECE)
    discrimination = auc.AUC[0] if kind.is_event else means.ACCURACY[0]
    judges_skill = measurement.skill and main.cells["part"].n_unique() > 1
    other_metrics = [
        each for each in dict.fromkeys([metric, *([discrimination] if judges_skill else [])]) if each != binned.ECE
    ]
    other_measurements = [Measurement.of(evaluation.with_rows(keys=()), model, each) for each in other_metrics]
    requests = [*rebinned, *(each.request for each in other_measurements), *(risk.requests if kind.is_event else [])]
    tallies = executor.tally_all_groups(measurement.paired, requests)
    # The tallies come back in the order of the requests.
    if rebinned:
        main = tallies.pop(0)
        curve, fine = _build_curve(evaluation, main), measurement.reduce_models([main])
    models = take_model_means([(measurement, fine)])
    by_metric = {binned.ECE: models} | {
        each.metrics[0]: take_model_means([(each, each.reduce_models([tallies.pop(0)]))]) for each in other_measurements
    }
    names = models.figures["part"].sort()
    if not models.figures["ece"].count():
        raise CalframeError(f"No group is left to average. Lower {spell_option('min_count')}.")
    note_pairing(models, evaluation)
    table, pairs = _rank_models(models, by_metric[metric], ungrouped)
    risks = risk.reduce(ungrouped, tallies) if kind.is_event else None
    extra_columns = [_model_conditions(evaluation, executor, keys, within, names)]
    if risks is not None:
        extra_columns.append(risks.select("part", "auc", "auc_low"))
    if judges_skill:
        assert models.skill is not None
        extra_columns.append(by_metric[discrimination].figures.select("part", discrimination.name))
        extra_columns.append(
            find_outdone_models(by_metric.get(_BRIER, models.skill), by_metric[discrimination], ungrouped)
        )
    table = table.with_columns(outdone=None)
    for columns in extra_columns:
        table = table.drop(columns.columns[1:], strict=False)
        table = table.join(columns, on="part", how="left", nulls_equal=True, maintain_order="left")
    table = with_model_names(table)
    # A claim about any one of many models must allow for how many were searched.
    searched = table.height * reviews
    rankings = rank_under_other_bins(table, ungrouped, fine.figures, *others)
    has_runs, average = bool(evaluation.design.run), evaluation.design.average
    evaluation = _with_first_runs(evaluation, fine.figures)
    strict = evaluation.with_options(level=1 - (1 - evaluation.spec.level) / searched)

    def answer(question: Question) -> pl.DataFrame:
        found = question.table(question.evaluation, executor)
        return with_model_names(found, found.columns[0])

    periods = answer(trend_question(evaluation, options.over, families=searched)) if options.over else None
    return Review(
        title=", ".join(f"{name} {value}" for name, value in within.items()),
        metric=metric.name,
        models=table,
        curve=with_model_names(curve),
        pairs=pairs.with_columns(as_display_text(pl.col(side), names.dtype) for side in SIDES),
        found=answer(find_slices_question(evaluation, tuple(role for role in on if role.is_column), families=searched)),
        slices=answer(slices_question(strict, on)) if on else None,
        risk=None if risks is None else with_model_names(risks),
        trend=periods,
        alarms=[] if periods is None else describe_trend(periods, ["model"] if table.height > 1 else []),
        rankings=rankings,
        binning=evaluation.spec.binning,
        # A category with no detections has no rows, so there is no mean recall.
        kind=replace(kind, objects=None) if average else kind,
        rare=rare,
        rebinned=bool(rebinned),
        has_runs=has_runs,
        average=average.name if average else None,
        paired=models.shifts is not None,
        could_be_paired=models.shifts is None and not (kind.is_matched or evaluation.rows.count),
    )


def _build_curve(evaluation: Evaluation, tally: Tally) -> pl.DataFrame:
    """`part`, any `run`, and the curve's columns. Categories that are averaged are pooled here."""
    *keys, _ = tally.keys
    run = keys[-1:] if evaluation.design.run else []
    if evaluation.design.average:
        if tally.edges is not None:
            raise CalframeError(
                f"A report cannot draw quantile bins that differ by category. Leave {spell_option('strategy')} out."
            )
        cells = merge_cells(tally.cells.lazy(), [*run, "part", *tally.request.dimensions], tally.request.sums)
        tally = replace(tally, keys=[*run, "part"], cells=cells.collect())
    curve = build_curve(evaluation, [tally]).sort("part", *run, "bin")
    return curve.select("part", *(pl.col(key).alias(RUN) for key in run), *CURVE_COLUMNS)


def _with_first_runs(evaluation: Evaluation, fine: pl.DataFrame) -> Evaluation:
    """The evaluation for slices and trends, which cannot average. It keeps only each model's first run."""
    run, (model,), dataset = evaluation.design.run, evaluation.rows.keys, evaluation.dataset
    if run:
        kept = fine.filter(has_enough_rows(["part"], evaluation.spec.min_count or 0), COUNT > 0)
        firsts = kept.sort(natural_rank(kept[RUN])).unique("part", keep="first")
        name = as_text(run.expr, run.dtype(dataset.schema))
        pairs = (
            model.expr.eq_missing(part) & name.eq_missing(first) for part, first in firsts.select("part", RUN).rows()
        )
        dataset = dataset.with_step(Where(pl.any_horizontal(pairs)))
    return replace(
        evaluation.with_options(min_count=None), dataset=dataset, design=Design(run_key=run.name if run else None)
    )


def _rank_models(
    by_ece: ModelFigures, by_metric: ModelFigures, evaluation: Evaluation
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The models best first, with their ranks by ECE beside; and the pairs' differences in the metric.

    Equals by the metric, such as two with an infinite log loss, go by their Brier scores.
    """
    every_pair = list_pairs(by_ece.figures["part"].sort(), None, "the models")
    pairs = {each: compute_differences(each, every_pair, evaluation, per_group=True) for each in {by_ece, by_metric}}
    boards = {each: build_leaderboard(each, pairs[each], evaluation.keys) for each in pairs}
    board = boards[by_metric].select("part", by_metric.metric.name, *RANK_COLUMNS)
    rest = boards[by_ece].rename({name: f"ece_{name}" for name in RANK_COLUMNS})
    table = board.join(rest.drop(board.columns[1], strict=False), on="part", nulls_equal=True)
    table = table.sort("rank", pl.col("brier").round(12), "part", nulls_last=True)
    return table, pairs[by_metric].with_columns(verdict=VERDICT)


def _model_conditions(
    evaluation: Evaluation, executor: Executor, keys: Sequence[Role], within: dict[str, Any], names: pl.Series
) -> pl.DataFrame:
    """Each model as `part`, and the `condition` that picks its rows. It is null where a key is an expression."""
    if len(keys) > 1:
        columns = [evaluation.rows.keys[0].expr.alias(INTERNAL), *(key.expr.alias(key.name) for key in keys)]
        models = executor.query(evaluation, lambda rows: rows.select(columns).unique()).unique()
    else:
        models = pl.DataFrame({INTERNAL: names} | {key.name: names for key in keys})
    # Widened, a Float32's 0.1 would gain digits.
    values = models.drop(INTERNAL).with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64)).to_dicts()
    conditions = [
        " AND ".join(
            f"{sql_name(name)} {'IS NULL' if value is None else '= ' + spell_literal(value)}"
            for name, value in (own | within).items()
        )
        for own in (values if keys else [{}])
    ]
    can_be_written = all(key.is_column for key in keys)
    return models.select(part=pl.col(INTERNAL), condition=pl.when(can_be_written).then(pl.Series(conditions)))


def _main_measurement(evaluation: Evaluation) -> Measurement:
    """One tally for the summary, for what comparisons need, and for the curve."""
    more = find_metrics("ece_low,ece_high,noise_floor,direction,mce,mce_count")
    more.append(binned.share_on_edges(evaluation.spec.binning))
    if evaluation.layout.kind.objects and not evaluation.design.average:
        evaluation, more = with_objects(evaluation), [*more, *_DETECTION_METRICS]
    return Measurement.of(evaluation.with_rows(keys=()), evaluation.rows.keys[0], binned.ECE, more)


def _refuse_no_rows_or_many_models(tally: Tally) -> None:
    if not tally.cells["weight"].sum():
        raise CalframeError("There are no rows to report on. Check the source and any filter.")
    if (models := tally.cells["part"].n_unique()) > MAX_MODELS:
        raise CalframeError(
            f"That makes {models:,} models, and a report holds {MAX_MODELS}. "
            f"Pass categories as {spell_option('on')}, or keep fewer models with {spell_option('where')}."
        )
