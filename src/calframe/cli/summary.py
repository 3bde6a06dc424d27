"""`calframe summary`."""

from functools import partial
from typing import Annotated

import polars as pl

import calframe as cf
from calframe.cli.options import LAYOUT, METHOD, OUTPUT, SELECTION, Layout, Method, Output, Selection, Sources, option
from calframe.cli.request import Request
from calframe.cli.results import Destination, with_interval
from calframe.metrics.catalogue import CATALOGUE
from calframe.metrics.means import mean_over

_FOR_PEOPLE = "ece,ece_low,ece_high,noise_floor,direction,accuracy,confidence,mce,mce_count,brier"


def summary(
    sources: Sources,
    /,
    *,
    metrics: Annotated[
        str | None, option(f"Comma-separated, of: {', '.join(f'`{name}`' for name in CATALOGUE)}.")
    ] = None,
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    method: Method = METHOD,
    output: Output = OUTPUT,
) -> None:
    """Calibration figures for each group.

    **Examples**

    ```
    calframe summary dumps/ --by model
    calframe summary preds.csv --score conf --label truth --predicted guess
    calframe summary val.parquet --logits logits --label label --classwise
    calframe summary dumps/ --by model --metrics ece,log_loss -o figures.csv
    ```
    """
    request = Request.open(sources, layout, selection)
    destination = Destination.of(output, request.dump.files)
    chosen = metrics or (_FOR_PEOPLE if destination.is_terminal_table else None)
    with request.arguments(method) as arguments:
        table = cf.summary(request.dump, metrics=chosen, **arguments)
    footer = _classwise_means(table, request.by) if layout.classwise and "ece" in table.columns else []
    destination.send(
        table,
        len(request.by),
        request.heading(method),
        for_people=partial(with_interval, "ece_low", "ece_high", method.level),
        footer=footer,
    )


def _classwise_means(table: pl.DataFrame, by: list[str]) -> list[str]:
    keys = [key for key in by if key != "class"]
    return [
        f"Classwise ECE (the mean over classes){' for ' * bool(group)}{', '.join(map(str, group))}: {mean:.6f}"
        for *group, mean in mean_over(table, "ece", keys).rows()
        if mean is not None
    ]
