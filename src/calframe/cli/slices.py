"""`calframe slices`."""

from typing import Annotated

import calframe as cf
from calframe.cli.options import LAYOUT, METHOD, OUTPUT, SELECTION, Layout, Method, Output, Selection, Sources, option
from calframe.cli.request import Request
from calframe.cli.results import Destination

_TOP_IN_TERMINAL = 10


def slices(
    sources: Sources,
    /,
    *,
    on: Annotated[list[str], option("The columns to slice, each on its own.", consume_multiple=True)],
    ranges: Annotated[int, option("Quantile ranges for a numeric column with many values; 0 for none.")] = 10,
    top: Annotated[int | None, option("Keep each group's worst few (in the terminal table, 10 by default).")] = None,
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    method: Method = METHOD,
    output: Output = OUTPUT,
) -> None:
    """Where calibration is worst, allowing for each slice's size.

    **Examples**

    ```
    calframe slices dumps/ --by model --on category size
    calframe slices tracks.parquet --on track_age --cluster track_key
    ```
    """
    request = Request.open(sources, layout, selection, across=on)
    destination = Destination.of(output, request.dump.files)
    shortened = top is None and destination.is_terminal_table
    with request.arguments(method) as arguments:
        table = cf.slices(request.dump, on=on, ranges=ranges, top=_TOP_IN_TERMINAL if shortened else top, **arguments)
    cut = shortened and table.height >= _TOP_IN_TERMINAL
    footer = [f"At most {_TOP_IN_TERMINAL} slices a group are shown, worst first; --top changes that."] if cut else []
    destination.send(table, len(request.by) + 2, request.heading(method), footer=footer)
