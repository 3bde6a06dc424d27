"""`calframe plot` and `report`."""

from functools import partial
from typing import Annotated, Any, Literal

import calframe as cf
from calframe.analysis.comparison.compare import ask_compare
from calframe.analysis.curve import ask_calibration_curve
from calframe.analysis.diagram import Scale, build_diagram
from calframe.analysis.summary import ask_summary
from calframe.analysis.trend.trend import ask_trend
from calframe.calls import MeanOptions, Question
from calframe.calls.question import run
from calframe.cli.options import (
    ACROSS,
    BASELINE,
    DATE_FORMAT,
    EVERY,
    ID,
    Sources,
    describe_output,
    describe_parameter,
    flag,
    with_flags,
)
from calframe.cli.results import (
    describe_pairing,
    describe_reading,
)
from calframe.io.writing.output import check_output, write_atomically
from calframe.messages.errors import CalframeError, check_choice, note, pluralize, spell_flag
from calframe.metrics.catalogue import WITH_INTERVALS, with_interval_names

_ReportFile = Annotated[str, describe_output("The .html file to write.")]
_LEAST_WIDTH, _MOST_WIDTH = 100, 2000
_ONLY_FOR = {
    **dict.fromkeys(("average", "min_count"), ("comparison", "differences", "heatmap")),
    **dict.fromkeys(("across", "baseline", "id"), ("differences",)),
    **dict.fromkeys(("every", "date_format"), ("trend",)),
    **dict.fromkeys(("scale", "side_by_side", "max_panels"), ("reliability",)),
    "metric": ("comparison", "differences"),
    "width": ("reliability", "comparison", "differences", "trend"),
}
"""The options that only some kinds of chart take."""


@with_flags(
    MeanOptions,
    scale=flag(Scale, "A diagram's axes; by default logit for rare events."),
    side_by_side=flag(bool, "Give each model a diagram, rather than overlay them."),
    max_panels=flag(int, "With more diagrams than this (default 12), draw only the worst."),
    metric=flag(str, "What a comparison or the differences are of; by default ece."),
    across=ACROSS,
    baseline=BASELINE,
    id=ID,
    every=EVERY,
    date_format=DATE_FORMAT,
    width=flag(int, "A panel's width in pixels. The text keeps its size."),
)
def plot(
    sources: Sources,
    /,
    *,
    output: Annotated[str, describe_output("The .png, .svg, .pdf or .html file to write.")],
    kind: Annotated[
        Literal["reliability", "comparison", "differences", "heatmap"], describe_parameter("Which chart to draw.")
    ] = "reliability",
    over: Annotated[str | None, describe_parameter("Draw ECE over this column instead, as trend gives it.")] = None,
    **options: Any,
) -> None:
    """Draw a reliability diagram, a comparison of models, their differences, a heatmap or a trend.

    The first --by is overlaid in colour; further ones make panels, or the heatmap's rows.

    **Examples**

    ```
    calframe plot dumps/ --by model -o reliability.png
    calframe plot dumps/ --by model --by category --kind heatmap -o heatmap.pdf
    calframe plot dumps/ --kind differences --metric brier --baseline old -o differences.pdf
    calframe plot predictions.parquet --over day -o trend.svg
    ```
    """
    from calframe.report.html import CHART_FORMATS

    chosen, size = "trend" if over else kind, {"width": options.pop("width")} if "width" in options else {}
    for option, kinds in _ONLY_FOR.items():
        if option in (options | size) and chosen not in kinds:
            needs = " or ".join("--over" if name == "trend" else f"--kind {name}" for name in kinds)
            raise CalframeError(f"{spell_flag(option)} goes with {needs}.")
    if not _LEAST_WIDTH <= size.get("width", _LEAST_WIDTH) <= _MOST_WIDTH:
        raise CalframeError(f"--width must be from {_LEAST_WIDTH} to {_MOST_WIDTH:,} pixels.")
    scale, side_by_side, max_panels = (
        options.pop("scale", None),
        options.pop("side_by_side", False),
        options.pop("max_panels", 12),
    )
    question = _ask_for_chart(chosen, sources, options | ({"over": over} if over else {}))
    path = check_output(output, CHART_FORMATS, question.evaluation.files)
    if chosen == "reliability":
        drawn = run(question.evaluation, partial(build_diagram, scale, max_panels), expects_rows=True)
        diagram, groups = drawn.result, drawn.result.curve.filter(bin=0)
        style: dict[str, Any] = {"scale": diagram.scale, "positive_class": diagram.kind.is_event}
        style |= {"outcome": diagram.kind.outcome.capitalize(), "runs": drawn.evaluation.design.run_key or ""}
        chart: Any = cf.plot.reliability(
            diagram.curve, summary=diagram.summary, side_by_side=side_by_side, max_panels=max_panels, **style, **size
        )
        heading = describe_reading(drawn.evaluation, bins=not diagram.rebinned)
        heading += " Bins even in the logit." if diagram.rebinned else ""
    else:
        answer = question.answer()
        groups, heading = (
            answer.result,
            describe_pairing(answer.evaluation) if chosen == "differences" else describe_reading(answer.evaluation),
        )
        chart = getattr(cf.plot, "comparison" if chosen == "differences" else chosen)(groups, **size)
    with write_atomically(path) as draft:
        draft.write_bytes(CHART_FORMATS[draft.suffix](chart.to_dict()))
    note(heading)
    if question.evaluation.spec.drops_bad_rows:
        note(f"Left out {pluralize(int(groups['dropped'].sum()), 'bad row')}.")
    note(f"Wrote {path}.")


def _ask_for_chart(kind: str, sources: list[str], options: dict[str, Any]) -> Question:
    if kind == "trend":
        return ask_trend(sources, **options)
    if kind == "differences":
        return ask_compare(sources, **options)
    if kind == "reliability":
        return ask_calibration_curve(sources, **options)
    metric = options.pop("metric", "ece")
    check_choice("--metric", metric, WITH_INTERVALS)
    return ask_summary(sources, metrics=None if metric == "ece" else with_interval_names(metric), **options)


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
