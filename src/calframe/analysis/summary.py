"""`cf.summary`."""

from collections.abc import Iterable, Sequence
from typing import Unpack

import polars as pl

from calframe.calls import NO_DATA, Data, Eager, Evaluation, Frame, Options, Question, Tally, data_call, evaluate
from calframe.calls.question import FromTallies
from calframe.core.binning import Binning
from calframe.core.columns import col
from calframe.core.reduce import Metric
from calframe.core.sums import COUNT
from calframe.engine.figures import Figures, check_metrics
from calframe.messages.errors import note
from calframe.messages.suggestions import Fix, suggest
from calframe.metrics import binned, means
from calframe.metrics.catalogue import find_metrics

_RARE_RATE = 0.03
"""Below this rate of events, nearly every score falls in the first uniform bin."""
_RATE = means.EVENT_RATE[0]


@data_call
def summary(
    data: Frame | Eager = NO_DATA, *, metrics: str | Sequence[str] | None = None, **options: Unpack[Options]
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
    **options
        Those of `Options`, such as ``by``, ``where``, ``score``, ``label``, ``bins`` and ``cluster``.
        Columns that are not named are recognised by their names and their values.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, sorted; ``count``; then the metrics, null where undefined. It is lazy, with no
        row yet read, if ``data`` was.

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


def ask_summary(data: Data, *, metrics: str | Sequence[str] | None = None, **options: Unpack[Options]) -> Question:
    chosen = find_metrics(metrics)
    return summary_question(evaluate(data, options), chosen)


def summary_question(evaluation: Evaluation, chosen: list[Metric]) -> Question:
    check_metrics(evaluation, chosen)
    if means.LOG_LOSS[0] in chosen and evaluation.layout.has_vectors:
        note("log_loss is the top label's: whether it was right. multiclass_log_loss is over the whole vector.")

    # The rate of events needs no sum that ECE does not, so it comes free for the note on rare events.
    figures = Figures.of(evaluation, [*chosen, _RATE] if binned.ECE in chosen and _RATE not in chosen else chosen)

    def reduce(evaluation: Evaluation, tallies: Iterable[Tally]) -> pl.DataFrame:
        table = figures.reduce(evaluation, tallies)
        if binned.ECE in chosen:
            _note_rare_events(evaluation.spec.binning, table)
        return table

    columns = {"count": pl.Int64(), **{metric.name: metric.dtype for metric in chosen}}
    return Question(evaluation, columns, FromTallies(figures.requests, reduce))


def classwise_means(table: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The plain mean of the classes' ECEs, for each group of the other keys."""
    average = pl.col("ece").mean()
    return table.group_by(map(col, keys), maintain_order=True).agg(average) if keys else table.select(average)


def _note_rare_events(binning: Binning, table: pl.DataFrame) -> None:
    rate = table.select((COUNT * pl.col(_RATE.name)).sum() / COUNT.sum()).item()
    if 0 < rate < _RARE_RATE and binning.strategy == "uniform" and not binning.listed_edges:
        note(
            f"Only {rate:.2%} of the outcomes are positive, so uniform bins tell little and any ECE is small."
            + suggest(Fix("For figures that suit rare events", {"metrics": "risk"}), try_first=False)
        )
