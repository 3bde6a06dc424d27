"""`cf.summary`."""

from collections.abc import Iterable, Sequence
from typing import Unpack

import polars as pl

from calframe.analysis.means import build_figures, list_mean_columns
from calframe.calls import (
    NO_DATA,
    Data,
    Eager,
    Evaluation,
    Frame,
    MeanOptions,
    Purpose,
    Question,
    Tally,
    data_call,
    evaluate,
)
from calframe.calls.question import FromTallies, run
from calframe.core.binning import Binning
from calframe.core.reduce import Metric
from calframe.core.sums import COUNT
from calframe.engine.figures import check_metrics
from calframe.messages.errors import note, quote, silence_messages
from calframe.messages.suggestions import Fix, as_list, suggest
from calframe.metrics import binned, interval, means
from calframe.metrics.catalogue import SPREADS, find_metrics

_RATE = means.EVENT_RATE[0]


@data_call
def summary(
    data: Frame | Eager = NO_DATA, *, metrics: str | Sequence[str] | None = None, **options: Unpack[MeanOptions]
) -> Frame:
    """Calibration figures for each group.

    ECE is the mean, over bins of score, of the gap between accuracy and confidence. It is biased
    upward in small groups, so read it with ``ece_low``, ``ece_high`` and ``noise_floor``.

    Parameters
    ----------
    data
        A polars LazyFrame or DataFrame, an Arrow table, a pandas frame, a dict of arrays, or paths
        as for `scan`. It holds predictions, or tallies of them. With no data, the options that name
        columns take arrays instead, as in ``summary(score=p, label=y)``.
    metrics
        Names such as ``"auc"`` or ``"log_loss"``, or ``"risk"`` for a set of them. By default
        ``accuracy``, ``confidence``, ``ece``, ``ece_low``, ``ece_high``, ``noise_floor``, ``mce`` and ``brier``.
        With runs, ``ece_sd`` and its like give a figure's spread between them.
    **options
        Those of `Options`, such as ``by``, ``where``, ``score``, ``label``, ``bins`` and ``cluster``.
        Columns that are not named are recognised by their names and their values. Models and splits
        become keys, and the figures of a model's runs are averaged.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, sorted; ``count``; ``runs`` and ``groups`` if those are averaged; then the metrics,
        null where undefined. It is lazy if ``data`` was.

    Raises
    ------
    CalframeError
        For a bad option, column or row. A lazy result refuses bad rows when it is collected.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"model": ["a", "a", "b"], "score": [0.75, 0.75, 0.5], "correct": [1, 0, 1]})
    >>> cf.summary(rows, by="model", metrics=["accuracy", "ece"]).rows()
    [('a', 2, 0.5, 0.25), ('b', 1, 1.0, 0.5)]
    >>> cf.summary(score=[0.25, 0.75, 0.75], label=[0, 1, 1], metrics="ece").rows()
    [(3, 0.25)]
    """
    return ask_summary(data, metrics=metrics, **options).table_like(data)


def ask_summary(data: Data, *, metrics: str | Sequence[str] | None = None, **options: Unpack[MeanOptions]) -> Question:
    chosen = find_metrics(metrics)
    purpose = Purpose(has_intervals=any(metric.depends_on_clusters for metric in chosen))
    evaluation = evaluate(data, options, MeanOptions, purpose)
    if metrics is None and evaluation.design.run:
        chosen.insert(chosen.index(interval.ECE_HIGH) + 1, SPREADS["ece_sd"])
    return summary_question(evaluation, chosen)


def summary_question(evaluation: Evaluation, chosen: list[Metric]) -> Question:
    check_metrics(evaluation, chosen)
    if means.LOG_LOSS[0] in chosen and evaluation.layout.has_vectors:
        note("log_loss is the top label's: whether it was right. multiclass_log_loss is over the whole vector.")

    # The rate of events needs no sum that ECE does not, so it comes free for telling where they are rare.
    needs_rate = {binned.ECE, interval.DIRECTION} & set(chosen) and _RATE not in chosen
    figures = build_figures(evaluation, [*chosen, _RATE] if needs_rate else chosen)

    def reduce(evaluation: Evaluation, tallies: Iterable[Tally]) -> pl.DataFrame:
        table = figures.reduce(evaluation, tallies)
        if binned.ECE in chosen:
            _note_rare_events(evaluation.spec.binning, table)
        if interval.DIRECTION in chosen and not evaluation.keys_that_reveal_outcomes:
            table = _with_directions_of_rare_outcomes(table, evaluation)
        return with_known_directions(table, evaluation)

    columns = {"count": pl.Int64(), **list_mean_columns(evaluation), **{metric.name: metric.dtype for metric in chosen}}
    return Question(evaluation, columns, FromTallies(figures.requests, reduce))


def with_known_directions(table: pl.DataFrame, evaluation: Evaluation) -> pl.DataFrame:
    """Null the direction where the groups are those of the true label, and say why."""
    if not (revealing := evaluation.keys_that_reveal_outcomes):
        return table
    name, layout = revealing[0], evaluation.layout
    option, predicted = "by" if name in evaluation.key_names else "average", layout.named.get("predicted", "predicted")

    def instead(key: str | None) -> dict[str, object]:
        return (
            {"by": [*evaluation.by_without(name), *as_list(key)] or None}
            if option == "by"
            else {"average": key or "class"}
        )

    fixes = [Fix("To go by the predicted class", instead(predicted))] if predicted in evaluation.dataset.columns else []
    fixes += (
        [Fix("To judge each class against the rest", {**instead(None), "classwise": True})]
        if layout.has_vectors
        else []
    )
    note(
        f"{quote(name)} gives away part of the outcome, so even a perfectly calibrated model can look wrong within "
        f"one of its values. Group by what is known when the prediction is made.{suggest(*fixes, try_first=False)}"
    )
    return table.with_columns(pl.lit(None, pl.String).alias(interval.DIRECTION.name))


def _with_directions_of_rare_outcomes(table: pl.DataFrame, evaluation: Evaluation) -> pl.DataFrame:
    """Where an outcome is rare, keep "within noise" only if logit bins agree. That takes a second scan."""
    direction, binning = pl.col(interval.DIRECTION.name), evaluation.spec.binning
    in_doubt = interval.needs_logit_bins(direction, pl.col(_RATE.name))
    if binning.strategy != "uniform" or binning.listed_edges or not table.select(in_doubt.any()).item():
        return table
    if not evaluation.has_rows:
        note("Where an outcome is rare, a tally's uniform bins cannot tell whether an error is within noise.")
        return table.with_columns(pl.when(~in_doubt).then(direction))
    finer = evaluation.with_options(bins="logit", edge_rule=None, invalid="drop")
    figures = build_figures(finer, [interval.DIRECTION])
    with silence_messages():
        found = run(finer, FromTallies(figures.requests, figures.reduce)).result
    table = table.join(
        found.select(*evaluation.keys, on_logits=direction), on=evaluation.keys, how="left", nulls_equal=True
    )
    if table.select((in_doubt & (pl.col("on_logits") != direction)).any()).item():
        note(
            "Uniform bins hide an error among rare outcomes, so the direction there is that of logit bins."
            + suggest(Fix("To see that error", {"bins": "logit"}), try_first=False)
        )
    return table.with_columns(pl.when(in_doubt).then("on_logits").otherwise(direction).alias(interval.DIRECTION.name))


def _note_rare_events(binning: Binning, table: pl.DataFrame) -> None:
    rate = table.select((COUNT * pl.col(_RATE.name)).sum() / COUNT.sum()).item()
    if (
        rate is not None
        and 0 < rate < interval.RARE_RATE
        and binning.strategy == "uniform"
        and not binning.listed_edges
    ):
        note(
            f"Only {rate:.2%} of the outcomes are positive, so uniform bins tell little and any ECE is small."
            + suggest(Fix("For figures that suit rare events", {"metrics": "risk"}), try_first=False)
        )
