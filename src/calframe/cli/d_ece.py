"""`calframe d-ece`."""

from typing import Annotated

import calframe as cf
from calframe.cli.options import OUTPUT, SELECTION, Layout, Output, Selection, Sources, option
from calframe.cli.request import Request
from calframe.cli.results import Destination
from calframe.core.binning import EdgeRule
from calframe.errors import CalframeError, shown


def d_ece(
    sources: Sources,
    /,
    *,
    features: Annotated[str, option("Columns in [0, 1], each with its number of bins.")] = "cx=3,cy=3",
    bins: Annotated[int, option("How many bins of score.")] = 10,
    edge_rule: Annotated[EdgeRule, option("Where a value on an edge goes.")] = "floor",
    score: Annotated[str, option("The confidence.")] = "score",
    correct: Annotated[str, option("The outcome.")] = "correct",
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
) -> None:
    """ECE over joint cells of score and box position or size.

    **Examples**

    ```
    calframe d-ece matches.parquet --by model --features width=3,height=3
    ```
    """
    try:
        counts = {name.strip(): int(count) for name, count in (pair.split("=") for pair in features.split(","))}
    except ValueError:
        raise CalframeError(f"--features takes pairs such as cx=3,cy=3; got {shown(features)}.") from None
    request = Request.open(sources, Layout(score=[score], correct=correct), selection)
    destination = Destination.of(output, request.dump.files)
    with request.arguments() as arguments:
        table = cf.d_ece(request.dump, bins=bins, features=counts, edge_rule=edge_rule, **arguments)
    destination.send(
        table, len(request.by), f"{request.heading()} Bins: score={bins},{features}; edge rule {edge_rule}."
    )
