"""`calframe summary`."""

from functools import partial
from typing import Annotated, Any

import polars as pl

import calframe as cf
from calframe.analysis.summary import classwise_means
from calframe.cli.options import (
    OUTPUT,
    Output,
    Sources,
    option,
    takes,
)
from calframe.cli.results import (
    Destination,
    heading_of,
    with_intervals,
)
from calframe.engine.evaluate import evaluate
from calframe.engine.spec import Options
from calframe.metrics.catalogue import CATALOGUE

_FOR_PEOPLE = "ece,ece_low,ece_high,noise_floor,direction,accuracy,confidence,mce,mce_count,brier"
_NAMES = ", ".join(f"`{name}`" for name in CATALOGUE)


@takes(Options)
def summary(
    sources: Sources,
    /,
    *,
    metrics: Annotated[str | None, option(f"Comma-separated: `risk`, or any of {_NAMES}.")] = None,
    output: Output = OUTPUT,
    **options: Any,
) -> None:
    """Calibration figures for each group.

    **Examples**

    ```
    calframe summary dumps/ --by model
    calframe summary preds.csv --score conf --label truth --predicted guess
    calframe summary logits.npy --join labels.csv --classwise
    calframe summary fraud.parquet --metrics risk --by region -o figures.csv
    ```
    """
    evaluation = evaluate(sources, options)
    destination = Destination.of(output, evaluation)
    table = cf.summary(evaluation, metrics=metrics or (_FOR_PEOPLE if destination.is_for_people else None))
    keys = evaluation.key_names
    footer = _classwise_means(table, keys) if evaluation.layout.class_key and "ece" in table.columns else []
    destination.send(
        table, len(keys), heading_of(evaluation), for_people=partial(with_intervals, evaluation), footer=footer
    )


def _classwise_means(table: pl.DataFrame, by: list[str]) -> list[str]:
    return [
        f"Classwise ECE (the mean over classes){' for ' * bool(group)}{', '.join(map(str, group))}: {mean:.6f}"
        for *group, mean in classwise_means(table, [key for key in by if key != "class"]).rows()
        if mean is not None
    ]
