"""`calframe plot`."""

from typing import Annotated, Literal

import calframe as cf
from calframe.cli.options import LAYOUT, METHOD, SELECTION, Layout, Method, Selection, Sources, option, output_option
from calframe.cli.request import Request
from calframe.errors import counted, note
from calframe.io.output import check_output, replacing


def plot(
    sources: Sources,
    /,
    *,
    output: Annotated[str, output_option("The .png, .svg, .pdf or .html file to write.")],
    kind: Annotated[Literal["reliability", "comparison", "heatmap"], option("Which chart to draw.")] = "reliability",
    side_by_side: Annotated[bool, option("Give each model a panel, rather than overlay them.")] = False,
    max_panels: Annotated[int, option("With more panels than this, draw only the worst.")] = 12,
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    method: Method = METHOD,
) -> None:
    """Draw a reliability diagram, a comparison of models, or a heatmap.

    The first --by is overlaid in colour; further ones make panels, or the heatmap's rows.

    **Examples**

    ```
    calframe plot dumps/ --by model -o reliability.png
    calframe plot dumps/ --by model --by category --kind heatmap -o heatmap.pdf
    ```
    """
    from calframe.page.html import chart_page
    from calframe.plot._images import IMAGE_SUFFIXES, write_image

    request = Request.open(sources, layout, selection)
    path = check_output(output, [*IMAGE_SUFFIXES, ".html"], request.dump.files)
    with request.arguments(method) as arguments:
        if kind == "reliability":
            curve = cf.calibration_curve(request.dump, **arguments)
            groups = curve.filter(bin=0)
            ranks = cf.summary(request.dump, **arguments) if groups.height > max_panels else None
            chart = cf.plot.reliability(
                curve, summary=ranks, side_by_side=side_by_side, max_panels=max_panels
            ).to_dict()
        else:
            draw = cf.plot.comparison if kind == "comparison" else cf.plot.heatmap
            groups = cf.summary(request.dump, **arguments)
            chart = draw(groups).to_dict()
    with replacing(path) as draft:
        if draft.suffix == ".html":
            draft.write_text(chart_page(chart), encoding="utf-8")
        else:
            write_image(chart, draft)
    note(request.heading(method))
    if "dropped" in groups.columns:
        note(f"Left out {counted(int(groups['dropped'].sum()), 'bad row')}.")
    note(f"Wrote {path}.")
