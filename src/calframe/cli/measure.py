"""`calframe summary`, `curve`, `plot` and `report`."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import polars as pl

import calframe as cf
from calframe.analysis.curve import ask_calibration_curve
from calframe.analysis.diagram import Scale, build_diagram
from calframe.analysis.summary import ask_summary
from calframe.calls import Evaluation, MeanOptions, Options
from calframe.calls.question import run
from calframe.cli.options import (
    DATE_FORMAT,
    DEFAULT_OUTPUT,
    EVERY,
    ID,
    Output,
    Sources,
    describe_output,
    describe_parameter,
    flag,
    with_flags,
)
from calframe.cli.results import (
    describe_reading,
    format_interval,
    format_span,
    run_question,
    show_sections,
    with_words_of_kind,
)
from calframe.core.columns import col
from calframe.io.writing.output import check_output, write_atomically
from calframe.io.writing.tables import format_value
from calframe.messages.errors import CalframeError, note, pluralize
from calframe.metrics.catalogue import CATALOGUE

_METRICS_FOR_PEOPLE = "ece,ece_low,ece_high,ece_sd,noise_floor,direction,accuracy,confidence,mce,mce_count,brier"
_ReportFile = Annotated[str, describe_output("The .html file to write.")]
_BAR_CELLS = 5
_NAMES = ", ".join(f"`{name}`" for name in CATALOGUE)


@with_flags(
    MeanOptions,
    metrics=flag(
        str, f"Comma-separated: `risk`, or any of {_NAMES}. `ece_sd` and its like give the spread between runs."
    ),
)
def summary(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """Calibration figures for each group.

    **Examples**

    ```
    calframe summary dumps/ --by model
    calframe summary preds.csv --score conf --label truth --predicted guess
    calframe summary sweep/ --runs seed --average dataset
    calframe summary logits.npy --join labels.csv --classwise
    calframe summary fraud.parquet --metrics risk --by region -o figures.csv
    ```
    """
    named = options.pop("metrics", None)
    metrics = named or (_METRICS_FOR_PEOPLE if output.is_for_people else None)
    result = run_question(ask_summary(sources, metrics=metrics, **options), output)
    evaluation = result.evaluation
    if metrics and not named:
        empty = [*([] if evaluation.design.run else ["ece_sd"]), *(["mce_count"] if evaluation.averaged else [])]
        result = replace(result, table=result.table.drop(empty))
    has_classes = evaluation.layout.class_key in evaluation.key_names and output.is_for_people
    footer = (
        ["For the mean over the classes, add --average class."] if has_classes and not evaluation.design.average else []
    )
    result.send(for_people=result.with_intervals, footer=footer)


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
    if result.format != "table":
        result.send()
        return
    # A table per group, with its name above, leaves the whole width to the figures.
    gap = pl.col("avg_accuracy") - pl.col("avg_confidence")
    scale = table.select(gap.abs().max()).item() or 1.0
    groups = table.group_by(map(col, keys), maintain_order=True) if keys else [((), table)]
    kind, sections = evaluation.layout.kind, []
    for values, rows in groups:
        title = ", ".join(f"{key} = {format_value(value, key=True)}" for key, value in zip(keys, values, strict=True))
        sections.append((title, with_words_of_kind(kind, _with_bars(rows, gap, scale, evaluation)), 0))
    legend = f"Bars to the left: {kind.too_high}. To the right: {kind.too_low}. A full bar is a gap of {scale:.3f}."
    show_sections(describe_reading(evaluation), sections, [legend])


def _with_bars(rows: pl.DataFrame, gap: pl.Expr, scale: float, evaluation: Evaluation) -> pl.DataFrame:
    return rows.select(
        format_span("bin_lower", "bin_upper", 3, "–").alias("scores"),
        "count",
        *(["weight"] if evaluation.rows.weight else []),
        # A risk's longer word would push the bars off a terminal of 80 columns.
        pl.col("avg_confidence").alias("risk" if evaluation.layout.kind.is_event else "confidence"),
        pl.col("avg_accuracy").alias("accuracy"),
        format_interval("accuracy_low", "accuracy_high", evaluation.spec.level, 3, "–"),
        gap.alias("gap"),
        (gap / scale).map_elements(_draw_bar, pl.String).fill_null("").alias(" "),
        *(["dropped"] if evaluation.spec.drops_bad_rows else []),
    )


def _draw_bar(share: float) -> str:
    full, half = divmod(round(abs(share) * 2 * _BAR_CELLS), 2)
    left, right = ("▐" * half + "█" * full, "") if share < 0 else ("", "█" * full + "▌" * half)
    return f"{left:>{_BAR_CELLS}}│{right}"


@with_flags(MeanOptions, every=EVERY, date_format=DATE_FORMAT)
def plot(
    sources: Sources,
    /,
    *,
    output: Annotated[str, describe_output("The .png, .svg, .pdf or .html file to write.")],
    kind: Annotated[
        Literal["reliability", "comparison", "heatmap"], describe_parameter("Which chart to draw.")
    ] = "reliability",
    scale: Annotated[Scale | None, describe_parameter("A diagram's axes; by default logit for rare events.")] = None,
    over: Annotated[str | None, describe_parameter("Draw ECE over this column instead, as trend gives it.")] = None,
    side_by_side: Annotated[bool, describe_parameter("Give each model a panel, rather than overlay them.")] = False,
    max_panels: Annotated[int, describe_parameter("With more panels than this, draw only the worst.")] = 12,
    **options: Any,
) -> None:
    """Draw a reliability diagram, a comparison of models, a heatmap or a trend.

    The first --by is overlaid in colour; further ones make panels, or the heatmap's rows.

    **Examples**

    ```
    calframe plot dumps/ --by model -o reliability.png
    calframe plot dumps/ --by model --by category --kind heatmap -o heatmap.pdf
    calframe plot predictions.parquet --over day -o trend.svg
    ```
    """
    from calframe.report.html import CHART_FORMATS

    periods = {name: options.pop(name, None) for name in ("every", "date_format")}
    if (over or kind == "reliability") and {"average", "min_count"} & set(options):
        raise CalframeError("--average and --min-count go with --kind comparison or --kind heatmap.")
    if over:
        from calframe.analysis.trend.trend import ask_trend

        question = ask_trend(sources, over=over, **periods, **options)
    else:
        question = (ask_calibration_curve if kind == "reliability" else ask_summary)(sources, **options)
    path = check_output(output, CHART_FORMATS, question.evaluation.files)
    if kind == "reliability" and not over:
        drawn = run(question.evaluation, partial(build_diagram, scale, max_panels), expects_rows=True)
        diagram, groups = drawn.result, drawn.result.curve.filter(bin=0)
        style: dict[str, Any] = {"scale": diagram.scale, "positive_class": diagram.kind.is_event}
        style |= {"outcome": diagram.kind.outcome.capitalize(), "runs": drawn.evaluation.design.run_key or ""}
        chart: Any = cf.plot.reliability(
            diagram.curve, summary=diagram.summary, side_by_side=side_by_side, max_panels=max_panels, **style
        )
        heading = describe_reading(drawn.evaluation, bins=not diagram.rebinned)
        heading += " Bins even in the logit." if diagram.rebinned else ""
    else:
        answer = question.answer()
        groups, heading = answer.result, describe_reading(answer.evaluation)
        chart = cf.plot.trend(groups) if over else getattr(cf.plot, kind)(groups)
    with write_atomically(path) as draft:
        draft.write_bytes(CHART_FORMATS[draft.suffix](chart.to_dict()))
    note(heading)
    if question.evaluation.spec.drops_bad_rows:
        note(f"Left out {pluralize(int(groups['dropped'].sum()), 'bad row')}.")
    note(f"Wrote {path}.")


@with_flags(
    MeanOptions,
    metric=flag(str, "Any metric that rank takes: by default brier for risks, and otherwise ece."),
    on=flag(list[str], "Columns to search for weak slices.", consume_multiple=True),
    over=flag(str, "Add the trend over this column."),
    every=EVERY,
    date_format=DATE_FORMAT,
    id=ID,
)
def report(sources: Sources, /, *, output: _ReportFile, **options: Any) -> None:
    """Write one HTML file, with the findings in words, to hand to a colleague.

    **Examples**

    ```
    calframe report dumps/ --by model --on category --id example_id -o review.html
    ```
    """
    cf.write_report(sources, output, **options)
    note(f"Wrote {output}.")
