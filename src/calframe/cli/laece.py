"""`calframe laece`."""

from typing import Annotated, Any

import calframe as cf
from calframe.cli.options import OUTPUT, Output, Sources, option, takes
from calframe.cli.results import Destination, heading_of
from calframe.engine.evaluate import evaluate
from calframe.engine.spec import GroupOptions, TallyOptions


@takes(GroupOptions)
def laece(
    sources: Sources,
    /,
    *,
    bins: Annotated[int, option("How many right-closed bins.")] = 25,
    score: Annotated[str, option("The confidence.")] = "score",
    output: Output = OUTPUT,
    **options: Any,
) -> None:
    """Localisation-aware ECE of matched detections.

    **Examples**

    ```
    calframe laece matches.parquet --by model
    ```
    """
    evaluation = evaluate(
        sources, {**options, "score": score, "target": "iou", "bins": bins, "edge_rule": "right"}, TallyOptions
    )
    destination = Destination.of(output, evaluation)
    heading = f"{heading_of(evaluation, bins=False)} {bins} right-closed bins in each category."
    destination.send(cf.laece(evaluation), len(evaluation.key_names), heading)
