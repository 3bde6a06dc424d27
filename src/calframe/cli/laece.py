"""`calframe laece`."""

from typing import Annotated, Any

import calframe as cf
from calframe.cli.options import OUTPUT, Output, Sources, option, takes
from calframe.cli.results import ask, heading_of
from calframe.engine.spec import GroupOptions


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
    result = ask(cf.laece, sources, output, bins=bins, score=score, **options)
    result.send(f"{heading_of(result.evaluation, bins=False)} {bins} right-closed bins in each category.")
