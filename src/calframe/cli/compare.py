"""`calframe compare`."""

from functools import partial
from typing import Annotated

import polars as pl

import calframe as cf
from calframe.cli.options import (
    LAYOUT,
    METHOD,
    OUTPUT,
    SELECTION,
    Id,
    Layout,
    Method,
    Output,
    Selection,
    Sources,
    option,
)
from calframe.cli.request import Request
from calframe.cli.results import Destination, with_interval
from calframe.core.columns import col


def compare(
    sources: Sources,
    /,
    *,
    across: Annotated[str, option("The column that names the models.")] = "model",
    baseline: Annotated[str | None, option("Compare each model with this one, not every pair.")] = None,
    id: Id = None,
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    method: Method = METHOD,
    output: Output = OUTPUT,
) -> None:
    """Whether models' calibration differs by more than noise.

    The verdict is the candidate's: better, worse or undecided.

    **Examples**

    ```
    calframe compare dumps/ --across model --id example_id
    calframe compare old.parquet new.parquet --across file --baseline old.parquet
    ```
    """
    request = Request.open(sources, layout, selection, across=[across])
    destination = Destination.of(output, request.dump.files)
    with request.arguments(method) as arguments:
        table = cf.compare(request.dump, across=across, baseline=baseline, id=id, **arguments)
    heading = request.heading(method) + (f" Paired by {method.cluster or id}." if method.cluster or id else "")
    destination.send(
        table, len(request.by) + 2, heading, for_people=partial(_verdict_first, len(request.by) + 2, method.level)
    )


def _verdict_first(keys: int, level: float, table: pl.DataFrame) -> pl.DataFrame:
    first = [*table.columns[:keys], "difference", "difference_low", "difference_high", "verdict"]
    table = table.select(map(col, dict.fromkeys([*first, *table.columns])))
    return with_interval("difference_low", "difference_high", level, table)
