"""`calframe plot`."""

from functools import partial
from typing import Annotated, Any, Literal

import calframe as cf
from calframe.analysis.diagram import diagram_of
from calframe.cli.options import DateFormat, Every, Sources, option, output_option, takes
from calframe.cli.results import heading_of
from calframe.engine.question import pose, run
from calframe.engine.spec import Options
from calframe.errors import counted, note
from calframe.io.writing.output import check_output, replacing


@takes(Options)
def plot(
    sources: Sources,
    /,
    *,
    output: Annotated[str, output_option("The .png, .svg, .pdf or .html file to write.")],
    kind: Annotated[Literal["reliability", "comparison", "heatmap"], option("Which chart to draw.")] = "reliability",
    scale: Annotated[
        Literal["linear", "logit"] | None, option("A diagram's axes; by default logit for rare events.")
    ] = None,
    over: Annotated[str | None, option("Draw ECE over this column instead, as trend gives it.")] = None,
    every: Every = None,
    date_format: DateFormat = None,
    side_by_side: Annotated[bool, option("Give each model a panel, rather than overlay them.")] = False,
    max_panels: Annotated[int, option("With more panels than this, draw only the worst.")] = 12,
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
    from calframe.plot._images import IMAGE_SUFFIXES, write_image
    from calframe.report.html import chart_page

    if over:
        question = pose(cf.trend, sources, over=over, every=every, date_format=date_format, **options)
    else:
        question = pose(cf.calibration_curve if kind == "reliability" else cf.summary, sources, **options)
    path = check_output(output, [*IMAGE_SUFFIXES, ".html"], question.evaluation.files)
    if kind == "reliability" and not over:
        drawn = run(question.evaluation, partial(diagram_of, scale, max_panels), expects_rows=True)
        diagram, groups = drawn.result, drawn.result.curve.filter(bin=0)
        style: dict[str, Any] = {"scale": diagram.scale, "positive_class": diagram.positive_class}
        chart = cf.plot.reliability(
            diagram.curve, summary=diagram.summary, side_by_side=side_by_side, max_panels=max_panels, **style
        ).to_dict()
        heading = heading_of(drawn.evaluation, bins=not diagram.rebinned)
        heading += " Bins even in the logit." if diagram.rebinned else ""
    else:
        answer = question.answer()
        groups, heading = answer.result, heading_of(answer.evaluation)
        draw = cf.plot.trend if over else cf.plot.comparison if kind == "comparison" else cf.plot.heatmap
        chart = draw(groups).to_dict()
    with replacing(path) as draft:
        if draft.suffix == ".html":
            draft.write_text(chart_page(chart), encoding="utf-8")
        else:
            write_image(chart, draft)
    note(heading)
    if "dropped" in groups.columns:
        note(f"Left out {counted(int(groups['dropped'].sum()), 'bad row')}.")
    note(f"Wrote {path}.")
