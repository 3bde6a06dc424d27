"""`calframe report`."""

from typing import Annotated

import calframe as cf
from calframe.cli.options import (
    LAYOUT,
    METHOD,
    SELECTION,
    Id,
    Layout,
    Method,
    Selection,
    Sources,
    option,
    output_option,
)
from calframe.cli.request import Request
from calframe.errors import note


def report(
    sources: Sources,
    /,
    *,
    output: Annotated[str, output_option("The .html file to write.")],
    on: Annotated[list[str] | None, option("Columns to look for the worst slices in.", consume_multiple=True)] = None,
    id: Id = None,
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    method: Method = METHOD,
) -> None:
    """Write one HTML file, with the findings in words, to hand to a colleague.

    **Examples**

    ```
    calframe report dumps/ --by model --on category --id example_id -o review.html
    ```
    """
    # Classes are slices here, as there may be a thousand of them.
    slices = list(dict.fromkeys([*(on or []), *(["class"] if layout.classwise else [])]))
    request = Request.open(sources, layout, selection, across=["class"])
    with request.arguments(method) as arguments:
        if layout.classwise and id and not method.cluster:
            # Every example now has a row for each class.
            arguments["cluster"], id = id, None
        cf.write_report(request.dump, output, on=slices, id=id, **arguments)
    note(f"Wrote {output}.")
