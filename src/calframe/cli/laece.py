"""`calframe laece`."""

from typing import Annotated

import calframe as cf
from calframe.cli.options import OUTPUT, SELECTION, Layout, Output, Selection, Sources, option
from calframe.cli.request import Request
from calframe.cli.results import Destination


def laece(
    sources: Sources,
    /,
    *,
    bins: Annotated[int, option("How many right-closed bins.")] = 25,
    score: Annotated[str, option("The confidence.")] = "score",
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
) -> None:
    """Localisation-aware ECE of matched detections.

    **Examples**

    ```
    calframe laece matches.parquet --by model
    ```
    """
    request = Request.open(sources, Layout(score=[score], target="iou"), selection)
    destination = Destination.of(output, request.dump.files)
    with request.arguments() as arguments:
        del arguments["target"]
        table = cf.laece(request.dump, bins=bins, **arguments)
    destination.send(table, len(request.by), f"{request.heading()} {bins} right-closed bins in each category.")
