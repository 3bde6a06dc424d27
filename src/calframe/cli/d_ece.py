"""`calframe d-ece`."""

from typing import Annotated, Any

import calframe as cf
from calframe.cli.options import OUTPUT, Output, Sources, option, takes
from calframe.cli.results import ask, heading_of
from calframe.core.binning import EdgeRule
from calframe.engine.spec import GroupOptions
from calframe.errors import CalframeError, shown


@takes(GroupOptions)
def d_ece(
    sources: Sources,
    /,
    *,
    features: Annotated[str, option("Columns in [0, 1], each with its number of bins.")] = "cx=3,cy=3",
    bins: Annotated[int, option("How many bins of score.")] = 10,
    edge_rule: Annotated[EdgeRule, option("Where a value on an edge goes.")] = "floor",
    score: Annotated[str, option("The confidence.")] = "score",
    correct: Annotated[str, option("The outcome.")] = "correct",
    output: Output = OUTPUT,
    **options: Any,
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
    own: dict[str, Any] = {"score": score, "correct": correct, "bins": bins, "edge_rule": edge_rule}
    result = ask(cf.d_ece, sources, output, features=counts, **own, **options)
    result.send(f"{heading_of(result.evaluation, bins=False)} Bins: score={bins},{features}; edge rule {edge_rule}.")
