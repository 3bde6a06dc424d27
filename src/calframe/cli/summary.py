"""`calframe summary`."""

from typing import Annotated, Any

import polars as pl

import calframe as cf
from calframe.analysis.summary import classwise_means
from calframe.cli.options import OUTPUT, Output, Sources, option, takes
from calframe.cli.results import ask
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
    metrics = metrics or (_FOR_PEOPLE if output.is_for_people else None)
    result = ask(cf.summary, sources, output, metrics=metrics, **options)
    classwise = result.evaluation.layout.class_key and "ece" in result.table.columns
    footer = _classwise_means(result.table, result.evaluation.key_names) if classwise else []
    result.send(for_people=result.with_intervals, footer=footer)


def _classwise_means(table: pl.DataFrame, by: list[str]) -> list[str]:
    return [
        f"Classwise ECE (the mean over classes){' for ' * bool(group)}{', '.join(map(str, group))}: {mean:.6f}"
        for *group, mean in classwise_means(table, [key for key in by if key != "class"]).rows()
        if mean is not None
    ]
