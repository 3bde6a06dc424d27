"""`calframe threshold`."""

from typing import Annotated

import polars as pl

import calframe as cf
from calframe.cli.options import LAYOUT, OUTPUT, SELECTION, Layout, Level, Output, Selection, Sources, option
from calframe.cli.request import Request
from calframe.cli.results import Destination
from calframe.errors import CalframeError


def threshold(
    sources: Sources,
    /,
    *,
    accuracy: Annotated[float, option("The accuracy that accepted predictions must reach, such as 0.99.")],
    level: Level = 0.95,
    weight: Annotated[str | None, option("", show=False)] = None,
    cluster: Annotated[str | None, option("", show=False)] = None,
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
) -> None:
    """The lowest score from which predictions can be accepted unchecked.

    **Examples**

    ```
    calframe threshold dumps/ --by model --accuracy 0.99
    ```
    """
    if weight or cluster or layout.target:
        raise CalframeError(
            "A threshold's guarantee counts independent right and wrong answers, so it does not hold with "
            "--weight, --cluster or --target. Leave them out; for clustered rows, keep one row a cluster."
        )
    request = Request.open(sources, layout, selection)
    destination = Destination.of(output, request.dump.files)
    with request.arguments() as arguments:
        table = cf.threshold(request.dump, accuracy=accuracy, level=level, **arguments)
    heading = f"{request.heading()} Accept score >= threshold for an accuracy of {accuracy}, at level {level}."
    # Rounded, a threshold of 0.99997 would read as 1.
    destination.send(
        table, len(request.by), heading, for_people=lambda rows: rows.with_columns(pl.col("threshold").cast(pl.String))
    )
