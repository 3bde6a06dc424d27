"""`calframe fit`."""

from typing import Annotated, Literal

import calframe as cf
from calframe.cli.options import (
    LAYOUT,
    SELECTION,
    BinsText,
    Cluster,
    EdgeRuleName,
    Format,
    Layout,
    Selection,
    Sources,
    Summing,
    Weight,
    option,
    output_option,
)
from calframe.cli.request import Request
from calframe.cli.results import Destination
from calframe.errors import note
from calframe.io.output import check_output


def fit(
    sources: Sources,
    /,
    *,
    method: Annotated[Literal["temperature", "platt", "isotonic"], option("The form of the map.")],
    output: Annotated[str, output_option("The .json file to save the recalibrator in.")],
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    weight: Weight = None,
    cluster: Cluster = None,
    bins: BinsText = None,
    edge_rule: EdgeRuleName = None,
    format: Format = "table",
) -> None:
    """Fit a map to better-calibrated scores, for each group.

    The figures after it are cross-validated, in five folds that keep each --cluster together.

    **Examples**

    ```
    calframe fit val/ --by model --method isotonic -o maps.json
    calframe fit val.parquet --logits logits --label label --method temperature -o t.json
    ```
    """
    request = Request.open(sources, layout, selection)
    path = check_output(output, [".json"], request.dump.files)
    summing = Summing(weight=weight, bins=bins, edge_rule=edge_rule)
    with request.arguments(summing) as arguments:
        del arguments["strategy"]
        recalibrator = cf.fit(request.dump, method=method, cluster=cluster, **arguments)
    recalibrator.save(path)
    note(f"Wrote {path}.")
    heading = f"{request.heading(summing)} Method: {method}. The figures after it are on held-out rows."
    Destination(format).send(recalibrator.report, len(request.by), heading)
