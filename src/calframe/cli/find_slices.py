"""`calframe find-slices`."""

from typing import Annotated, Any

import calframe as cf
from calframe.cli.options import OUTPUT, Output, Sources, option, takes
from calframe.cli.results import ask
from calframe.engine.spec import Options


@takes(Options)
def find_slices(
    sources: Sources,
    /,
    *,
    on: Annotated[
        list[str] | None, option("The columns to search; by default every usable one.", consume_multiple=True)
    ] = None,
    output: Output = OUTPUT,
    **options: Any,
) -> None:
    """Search for the rows on which calibration is worse than on the rest.

    Each finding is a condition that --where accepts.

    **Examples**

    ```
    calframe find-slices predictions.parquet
    calframe find-slices dumps/ --by model --on region age device
    ```
    """
    result = ask(cf.find_slices, sources, output, on=on, **options)
    footer = (
        "The search makes a found slice's ECE look worse than it is."
        if result.table.height
        else "No slice was found that is worse calibrated than the rest."
    )
    result.send(labels=1, footer=[footer])
