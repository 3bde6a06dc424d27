"""`cf.threshold`."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal, TypeAlias, Unpack

import polars as pl

from calframe.analysis.objects import IS_POOLED, OBJECT_SUMS, with_objects
from calframe.analysis.thresholds.best import BEST_F1, BestThreshold, ThresholdCurve, least_cost
from calframe.analysis.thresholds.guarantees import Guarantee, Precision, Recall
from calframe.analysis.thresholds.logits import LOGIT_SUMS, ORDER, with_both_thresholds
from calframe.analysis.thresholds.running import THRESHOLD_FIGURES
from calframe.calls import (
    NO_DATA,
    Data,
    Eager,
    Evaluation,
    Executor,
    Frame,
    Purpose,
    Question,
    Request,
    data_call,
    evaluate,
)
from calframe.core.columns import describe_groups, quote_groups
from calframe.core.grids import Dimension, Grid, fine_dimension, logit_dimension
from calframe.core.hashing import hash_to_bucket
from calframe.core.rows import CLUSTER_HASH, SCORE
from calframe.core.sums import COUNT, LOWEST, OUTCOMES, Sum
from calframe.engine.request import Refinement
from calframe.layouts.kinds import DETECTION
from calframe.messages.errors import (
    CalframeError,
    check_choice,
    check_probability,
    note,
    pluralize,
    quote,
    spell_option,
    warn,
)
from calframe.messages.suggestions import Fix, never_suggest, suggest
from calframe.prepare.spec import NoiseOptions, RowOptions

ThresholdSearch: TypeAlias = Precision | Recall | BestThreshold | ThresholdCurve

_BITS, _CLUSTER_BITS = 10, 5
_CLUSTERS = 1 << 14
"""Clusters are hashed into this many buckets.

Two that share one count as one cluster, which errs on the side of caution.
"""
_NEED_RECALL = ("recall", "maximise")


class ThresholdOptions(RowOptions, NoiseOptions, total=False):
    pass


@data_call
def threshold(
    data: Frame | Eager = NO_DATA,
    *,
    accuracy: float | None = None,
    precision: float | None = None,
    recall: float | None = None,
    cost: float | None = None,
    maximise: Literal["f1"] | None = None,
    curve: bool = False,
    **options: Unpack[ThresholdOptions],
) -> Frame:
    """The score from which to accept predictions, or to flag cases: those with ``score >= threshold``.

    Give one aim. An accuracy, a precision or a recall is reached on new data like this, with
    confidence ``level``. The others carry no guarantee. All count rows, so none takes weights or soft targets.

    Parameters
    ----------
    accuracy
        Find the lowest threshold at which the accepted rows reach this accuracy, such as 0.99.
    precision
        The same, by the name that it has for risks and detections.
    recall
        The highest threshold that keeps this share of the events.
    cost
        The threshold that costs least, if a missed event costs as much as this many false alarms.
    maximise
        ``"f1"``: the threshold with the best F1.
    curve
        A row for each of about a hundred thresholds.
    data, **options
        As in `summary`, except for weights and bins.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys; ``threshold``; ``coverage``, the share of rows that it keeps; ``precision``, ``recall``,
        ``false_positive_rate`` and ``f1``. A guarantee adds the bound that passed, ``precision_low`` or
        ``recall_low``, and all are null where none does. A curve of risks adds ``net_benefit``.
        With ``accuracy``: ``threshold``, ``coverage``, ``accuracy`` and ``accuracy_low``, and for risks
        ``precision`` and ``recall``. Detections have no false positive rate, and with ``maximise`` no coverage.
        Logits add ``logit_threshold``. Where no score tells the rows apart, ``threshold`` is then null.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"score": [0.9] * 200 + [0.6] * 200, "correct": [1] * 200 + [1, 0] * 100})
    >>> cf.threshold(rows, accuracy=0.95).select("threshold", "coverage").rows()
    [(0.9, 0.5)]
    >>> cf.threshold(rows, recall=0.9).select("threshold", "precision").rows()
    [(0.6, 0.75)]
    """
    return ask_threshold(
        data,
        accuracy=accuracy,
        precision=precision,
        recall=recall,
        cost=cost,
        maximise=maximise,
        curve=curve,
        **options,
    ).table_like(data)


def ask_threshold(
    data: Data,
    *,
    accuracy: float | None = None,
    precision: float | None = None,
    recall: float | None = None,
    cost: float | None = None,
    maximise: Literal["f1"] | None = None,
    curve: bool = False,
    **options: Unpack[ThresholdOptions],
) -> Question:
    aims = {"accuracy": accuracy, "precision": precision, "recall": recall, "cost": cost, "maximise": maximise}
    given = {name: value for name, value in (aims | {"curve": curve or None}).items() if value is not None}
    if len(given) != 1:
        shares = ", ".join(spell_option(name) for name in ("accuracy", "precision", "recall", "cost"))
        raise CalframeError(
            f"Give one aim: {shares}, {spell_option('maximise', 'f1')} or {spell_option('curve', True)}."
        )
    ((aim, value),) = given.items()
    never_suggest("target")
    is_guaranteed = aim in ("accuracy", "precision", "recall")
    evaluation = evaluate(data, options, ThresholdOptions, Purpose(has_intervals=is_guaranteed, needs_one_split=True))
    if aim == "recall" and evaluation.layout.kind.name == DETECTION.name and evaluation.spec.cluster is None:
        # Missed objects have no rows, and so no image.
        evaluation = evaluation.with_options(cluster="").with_rows(cluster=None)
    _check_aim_suits_data(aim, evaluation)
    columns = _result_columns(aim, evaluation)
    compute = partial(_find_thresholds, aim, _choose_search(aim, value, evaluation), columns)
    order = ["logit_threshold" if evaluation.rows.logit else "threshold"] if curve else []
    return Question(evaluation, dict.fromkeys(columns, pl.Float64()), compute, order)


def _check_aim_suits_data(aim: str, evaluation: Evaluation) -> None:
    kind = evaluation.layout.kind
    evaluation.require_rows("A threshold")
    if evaluation.rows.has_soft_outcomes:
        raise CalframeError(f"A threshold counts right and wrong answers, so it takes no {spell_option('target')}.")
    if aim in _NEED_RECALL and kind.is_matched and not kind.objects:
        raise CalframeError(
            "Recall needs the number of objects, which only a whole table of matched detections has. "
            f"Aim for a {spell_option('precision')} or a {spell_option('cost')} instead."
        )
    if aim == "recall" and kind.objects and evaluation.rows.cluster:
        raise CalframeError(
            "Missed objects have no rows, and so no clusters, which a guarantee of recall would need. "
            f"Pass {spell_option('cluster', '')} to take the objects as independent."
        )


def _choose_search(aim: str, value: Any, evaluation: Evaluation) -> ThresholdSearch:
    if aim == "curve":
        return ThresholdCurve()
    if aim == "maximise":
        check_choice(aim, value, ("f1",))
        return BEST_F1
    if aim == "cost":
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise CalframeError(f"cost is how many false alarms one miss is worth, such as 10; got {quote(value)}.")
        return least_cost(float(value))
    check_probability(aim, value, 0.99 if aim == "accuracy" else 0.9)
    return (Recall if aim == "recall" else Precision)(value, evaluation.spec.level, evaluation.rows.cluster is not None)


def _result_columns(aim: str, evaluation: Evaluation) -> dict[str, pl.Expr]:
    kind = evaluation.layout.kind
    names = ["threshold", "coverage", "precision", "recall", "false_positive_rate", "f1"]
    if aim == "accuracy":
        of_risks = [name for name in ("precision", "recall") if kind.is_event and name not in evaluation.key_names]
        names = ["threshold", "coverage", "accuracy", "accuracy_low", *of_risks]
    elif aim == "maximise" and kind.is_matched:
        names = ["threshold", "precision", "recall", "f1"]
    elif aim in ("precision", "recall"):
        names.append(f"{aim}_low")
    elif aim == "curve" and kind.is_event:
        names.append("net_benefit")
    names += ["logit_threshold"] if evaluation.rows.logit else []
    figures = THRESHOLD_FIGURES | {f"{aim}_low": pl.col("low"), "logit_threshold": pl.col("logit_threshold")}
    if kind.is_matched:
        # A detector has no true negatives, and a table of tracks does not say what was missed.
        unknown = ["false_positive_rate", *([] if kind.objects else ["recall", "f1"])]
        figures |= dict.fromkeys(unknown, pl.lit(None, pl.Float64))
    return {name: figures[name] for name in names}


def _request_for_search(search: ThresholdSearch, sums: tuple[Sum, ...], on_logits: bool) -> Request:
    """What to tally.

    A guarantee's cells must not depend on the outcomes; other searches split the cells that matter.
    """
    cut = partial(logit_dimension, ORDER) if on_logits else partial(fine_dimension, SCORE)
    if isinstance(search, Guarantee) and search.clustered:
        clusters = Dimension(hash_to_bucket(CLUSTER_HASH, _CLUSTERS), _CLUSTERS)
        return Request(sums, Grid(cell=cut(_CLUSTER_BITS), cluster=clusters))
    if isinstance(search, Precision):
        return Request(sums, Grid(cell=cut(_BITS)))
    refinement = Refinement((search.needs_split,), first_bits=_BITS)
    return Request(sums, refinement=replace(refinement, value=ORDER, ends=(-1.0, 1.0)) if on_logits else refinement)


def _find_thresholds(
    aim: str, search: ThresholdSearch, columns: dict[str, pl.Expr], evaluation: Evaluation, executor: Executor
) -> pl.DataFrame:
    keys, on_logits, tables, failed = evaluation.keys, evaluation.rows.logit is not None, [], []
    sums = [OUTCOMES, *(LOGIT_SUMS if on_logits else [LOWEST])]
    if counts_objects := bool(evaluation.layout.kind.objects) and "recall" in columns:
        evaluation, sums = with_objects(evaluation), [*sums, *OBJECT_SUMS]
    for shard in executor.tally(evaluation, [_request_for_search(search, tuple(sums), on_logits)]):
        cells = _without_pooled_objects(shard.cells, keys, aim) if counts_objects else shard.cells
        chosen = search.choose(cells, keys)
        groups = cells.group_by(keys).agg(COUNT.sum(), pl.col("dropped").sum())
        chosen = with_both_thresholds(chosen, cells, keys) if on_logits else chosen
        tables.append(groups.join(chosen.select(*keys, **columns), on=keys, how="left", nulls_equal=True))
        largest = groups.join(chosen, on=keys, how="anti", nulls_equal=True).top_k(1, by=["count", *keys])
        failed.append(cells.join(largest, on=keys, how="semi", nulls_equal=True))
    table, threshold = pl.concat(tables), pl.col("logit_threshold" if on_logits else "threshold")
    if table.select((pl.col("threshold").is_null() & threshold.is_not_null()).any()).item():
        note("Where logits are so large that their scores run together, there is only a logit_threshold.")
    lacking = table.filter(threshold.is_null()).select(keys).sort(keys)
    if isinstance(search, Guarantee) and lacking.height:
        cells = max(failed, key=lambda each: each["count"].sum())
        # Where the number of objects is unknown, a warning has said so already.
        if not counts_objects or aim != "recall" or cells["objects"].count():
            _warn_of_no_threshold(aim, search, cells, evaluation, describe_groups(lacking, table.height))
    if aim == "maximise" and lacking.height and not counts_objects:
        warn(f"There is no best F1{describe_groups(lacking, table.height)}, since there are no events.")
    if (idle := table.filter(pl.col("threshold").is_infinite())).height:
        where = describe_groups(idle.select(keys).sort(keys), table.height)
        warn(f"It costs least to keep nothing at all{where}, so the threshold is infinite.")
    return table


def _without_pooled_objects(cells: pl.DataFrame, keys: list[str], aim: str) -> pl.DataFrame:
    """Make `objects` null in groups that have no one recall. An aim that needs recall is refused."""
    is_pooled = IS_POOLED.over(keys).fill_null(False) & pl.col("objects").max().over(keys).is_not_null()
    if cells.select(is_pooled.any()).item():
        message = (
            "A group pools several models, IoU thresholds or chosen categories, so its recall is undefined. "
            f"Keep them apart with {spell_option('by')}."
        )
        if aim in _NEED_RECALL:
            raise CalframeError(message)
        warn(message)
    return cells.with_columns(pl.when(~is_pooled).then("objects"))


def _warn_of_no_threshold(aim: str, search: Guarantee, cells: pl.DataFrame, evaluation: Evaluation, where: str) -> None:
    """Say that no threshold passed, and what would. `cells` are those of the largest group without one."""
    keys, kind = evaluation.keys, evaluation.layout.kind
    wanted = "an accuracy" if aim == "accuracy" else f"a {aim}"
    sentences, fixes = [f"No threshold can be shown to reach {wanted} of {search.aim}{where}."], []
    unit, trials = ("event", OUTCOMES.col) if aim == "recall" else ("row", COUNT)
    if search.clustered:
        unit, trials = "cluster", pl.col("cluster").filter(trials > 0).is_first_distinct()
    if cells.select(trials.sum()).item() < search.fewest_successes:
        sentences.append(f"Even with no mistakes it takes {pluralize(search.fewest_successes, unit)}.")
    if best := _find_best_aim(search, cells, keys):
        whose = f" for {quote_groups(cells.select(keys).head(1))}" if where else ""
        sentences.append(f"The best that can be shown{whose} is {best}.")
        fixes.append(Fix("To aim for that", {aim: best}))
    if kind.objects:
        fixes.append(Fix("For a working threshold", {aim: None, "maximise": "f1"}))
    warn(" ".join(sentences) + suggest(*fixes, try_first=False))


def _find_best_aim(search: Guarantee, cells: pl.DataFrame, keys: list[str]) -> float:
    """By bisection, an aim that passes while one a thousandth higher fails. 0 if none passes."""
    passes, fails = 0, math.ceil(search.aim * 1000)
    while fails - passes > 1:
        trial = (passes + fails) // 2
        if replace(search, aim=trial / 1000).choose(cells, keys).height:
            passes = trial
        else:
            fails = trial
    return passes / 1000
