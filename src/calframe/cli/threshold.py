"""`calframe threshold`."""

from typing import Annotated, Any, Literal

import polars as pl

import calframe as cf
from calframe.analysis.threshold import ThresholdOptions
from calframe.cli.options import OUTPUT, Output, Sources, option, takes
from calframe.cli.results import ask, heading_of


@takes(ThresholdOptions)
def threshold(
    sources: Sources,
    /,
    *,
    accuracy: Annotated[
        float | None, option("The accuracy that accepted predictions must reach, such as 0.99.")
    ] = None,
    maximise: Annotated[Literal["f1"] | None, option("On matched detections: the best threshold by F1.")] = None,
    output: Output = OUTPUT,
    **options: Any,
) -> None:
    """The lowest score from which predictions can be accepted unchecked.

    **Examples**

    ```
    calframe threshold dumps/ --by model --accuracy 0.99
    calframe threshold matches.parquet --by model --by category --maximise f1
    ```
    """
    result = ask(cf.threshold, sources, output, accuracy=accuracy, maximise=maximise, **options)
    level = result.evaluation.spec.level
    aim = "the best F1 on these rows, with no guarantee" if maximise else f"an accuracy of {accuracy}, at level {level}"
    heading = f"{heading_of(result.evaluation, bins=False)} Accept score >= threshold for {aim}."
    # Rounded, a threshold of 0.99997 would read as 1.
    exact = pl.col("threshold").cast(pl.String)
    result.send(heading, for_people=lambda rows: rows.with_columns(exact))
