"""`calframe summary` and `curve`."""

from typing import Any

import polars as pl

from calframe.analysis.curve import ask_calibration_curve
from calframe.analysis.summary import ask_summary
from calframe.calls import Evaluation, MeanOptions, Options
from calframe.cli.options import (
    DEFAULT_OUTPUT,
    PIVOT,
    Output,
    Sources,
    flag,
    with_flags,
)
from calframe.cli.pivot import send_pivot, with_pivot_as_key, with_verdicts
from calframe.cli.results import (
    describe_reading,
    format_interval,
    format_span,
    run_question,
    show_sections,
)
from calframe.cli.terminal import fits_terminal
from calframe.core.columns import col
from calframe.io.writing.documents import TextColumn, format_value
from calframe.messages.errors import CalframeError
from calframe.metrics.catalogue import CATALOGUE, SPREADS, find_metrics

_METRICS_FOR_PEOPLE = "ece,ece_sd,ece_low,ece_high,noise_floor,direction,accuracy,confidence,mce,mce_count,brier"
_LEFT_OUT_FIRST = ("mce_count", "mce", "brier", "confidence", "noise_floor", "accuracy", "groups", "runs", "ece_sd")
"""The columns of the default table that give way, in this order, until it fits the terminal."""
_BAR_CELLS = 5
_NAMES = ", ".join(f"`{name}`" for name in CATALOGUE)


@with_flags(
    MeanOptions,
    metrics=flag(
        str, f"Comma-separated: `risk`, or any of {_NAMES}. `ece_sd` and its like give the spread between runs."
    ),
    pivot=PIVOT,
)
def summary(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """Calibration figures for each group.

    **Examples**

    ```
    calframe summary dumps/ --by model
    calframe summary preds.csv --score conf --label truth --predicted guess
    calframe summary sweep/ --runs seed --average dataset
    calframe summary sweep/ --pivot dataset --digits 3 -o table.tex
    calframe summary logits.npy --join labels.csv --classwise
    calframe summary fraud.parquet --metrics risk --by region -o figures.csv
    ```
    """
    named, pivot = options.pop("metrics", None), options.pop("pivot", None)
    if pivot is not None:
        _summarise_as_pivot(sources, named or "ece", pivot, output, with_pivot_as_key(options, pivot))
        return
    metrics = named or (_METRICS_FOR_PEOPLE if output.is_for_people else None)
    result = run_question(ask_summary(sources, metrics=metrics, **options), output)
    evaluation, table = result.evaluation, result.table
    if not output.is_for_people:
        result.send()
        return
    if not named:
        table = table.drop(
            [*([] if evaluation.design.run else ["ece_sd"]), *(["mce_count"] if evaluation.averaged else [])]
        )
    table, footer = result.with_intervals(table), []
    columns = dict(zip(table.columns, result.as_text(table, len(evaluation.key_names)), strict=True))
    if output.form == "table" and not named:
        footer += _fit_to_terminal(columns)
    if evaluation.layout.class_key in evaluation.key_names and not evaluation.design.average:
        footer.append("For the mean over the classes, add --average class.")
    result.show(describe_reading(evaluation), list(columns.values()), footer)


def _fit_to_terminal(columns: dict[str, TextColumn]) -> list[str]:
    """Take out what a person needs least, and give the lines that say so."""
    before = list(columns)
    for name in (name for name in _LEFT_OUT_FIRST if name in columns and not columns[name].is_key):
        if not fits_terminal(columns.values()):
            del columns[name]
    left_out = [name for name in before if name not in columns and name in ("ece_sd", "noise_floor", "mce", "brier")]
    return [f"More with --metrics, such as {','.join(left_out)}."] if left_out else []


def _summarise_as_pivot(sources: list[str], names: str, pivot: str, output: Output, options: dict[str, Any]) -> None:
    first, *others = (metric.name for metric in find_metrics(names))
    if others not in ([], [f"{first}_sd"]):
        raise CalframeError(f"--pivot shows one metric. Name only one, as in --metrics {first}.")
    metrics = [first, *filter(SPREADS.__contains__, [f"{first}_sd"])]
    result = run_question(ask_summary(sources, metrics=metrics, **options), output)
    send_pivot(with_verdicts(result, sources, options, pivot, first), result.evaluation.key_names, pivot, first)


@with_flags(Options)
def curve(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """Confidence against accuracy in every bin.

    **Examples**

    ```
    calframe curve dumps/ --where "model = 'resnet'"
    calframe curve dumps/ --by model --bins 15 --strategy quantile -o curve.csv
    ```
    """
    result = run_question(ask_calibration_curve(sources, **options), output)
    table, evaluation, keys = result.table, result.evaluation, result.evaluation.key_names
    if output.form != "table":
        result.send()
        return
    # A table per group, with its name above, leaves the whole width to the figures.
    gap = pl.col("avg_accuracy") - pl.col("avg_confidence")
    scale = table.select(gap.abs().max()).item() or 1.0
    groups = table.group_by(map(col, keys), maintain_order=True) if keys else [((), table)]
    kind, sections = evaluation.layout.kind, []
    for values, rows in groups:
        title = ", ".join(f"{key} = {format_value(value, key=True)}" for key, value in zip(keys, values, strict=True))
        sections.append((title, result.as_text(_with_bars(rows, gap, scale, evaluation, output.digits or 3), 0)))
    legend = f"Bars to the left: {kind.too_high}. To the right: {kind.too_low}. A full bar is a gap of {scale:.3f}."
    show_sections(describe_reading(evaluation), sections, [legend])


def _with_bars(rows: pl.DataFrame, gap: pl.Expr, scale: float, evaluation: Evaluation, decimals: int) -> pl.DataFrame:
    return rows.select(
        format_span("bin_lower", "bin_upper", 3, "–").alias("scores"),
        "count",
        *(["weight"] if evaluation.rows.weight else []),
        # A risk's longer word would push the bars off a terminal of 80 columns.
        pl.col("avg_confidence").alias("risk" if evaluation.layout.kind.is_event else "confidence"),
        pl.col("avg_accuracy").alias("accuracy"),
        format_interval("accuracy_low", "accuracy_high", evaluation.spec.level, decimals, "–"),
        gap.alias("gap"),
        (gap / scale).map_elements(_draw_bar, pl.String).fill_null("").alias(" "),
        *(["dropped"] if evaluation.spec.drops_bad_rows else []),
    )


def _draw_bar(share: float) -> str:
    full, half = divmod(round(abs(share) * 2 * _BAR_CELLS), 2)
    left, right = ("▐" * half + "█" * full, "") if share < 0 else ("", "█" * full + "▌" * half)
    return f"{left:>{_BAR_CELLS}}│{right}"
