"""`calframe fit`."""

from typing import Annotated, Any, Literal

from calframe.cli.options import Format, Sources, option, output_option, takes
from calframe.cli.results import Destination, Result, heading_of
from calframe.engine.question import run
from calframe.engine.spec import Options
from calframe.errors import note
from calframe.io.writing.output import check_output
from calframe.recalibration.fit import fitting


@takes(Options, without=["strategy", "level"])
def fit(
    sources: Sources,
    /,
    *,
    method: Annotated[Literal["temperature", "platt", "isotonic"], option("The form of the map.")],
    output: Annotated[str, output_option("The .json file to save the recalibrator in.")],
    format: Format = "table",
    **options: Any,
) -> None:
    """Fit a map to better-calibrated scores, for each group.

    The figures after it are cross-validated, in five folds that keep each --cluster together.

    **Examples**

    ```
    calframe fit val/ --by model --method isotonic -o maps.json
    calframe fit val.parquet --logits logits --label label --method temperature -o t.json
    ```
    """
    evaluation, analysis = fitting(sources, method, options)
    path = check_output(output, [".json"], evaluation.files)
    answer = run(evaluation, analysis)
    answer.result.save(path)
    note(f"Wrote {path}.")
    heading = f"{heading_of(answer.evaluation)} Method: {method}. The figures after it are on held-out rows."
    Result(answer.result.report, answer.evaluation, Destination(format)).send(heading)
