"""`calframe tally`."""

from typing import Annotated

import calframe as cf
from calframe.cli.options import LAYOUT, SELECTION, SUMMING, Layout, Selection, Sources, Summing, output_option
from calframe.cli.request import Request
from calframe.cli.results import save
from calframe.errors import counted, note
from calframe.io.output import check_output


def tally(
    sources: Sources,
    /,
    *,
    output: Annotated[str, output_option("The .parquet file to write.")],
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    summing: Summing = SUMMING,
) -> None:
    """Store sums per group and bin, which answer later questions without the rows.

    Tallies given as sources are merged, keeping all their keys unless --by names fewer.

    **Examples**

    ```
    calframe tally dumps/monday/ --by model --by category -o tallies/monday.parquet
    calframe summary tallies/ --by model
    ```
    """
    request = Request.open(sources, layout, selection, keeps_stored_keys=True)
    path = check_output(output, [".parquet"], request.dump.files)
    with request.arguments(summing) as arguments:
        table = cf.tally(request.dump, **arguments)
    if dropped := int(table["dropped"].sum()):
        note(f"Left out {counted(dropped, 'bad row')}.")
    save(table.lazy(), path, table.height)
