"""`calframe trend`."""

from typing import Annotated, Any

import polars as pl

import calframe as cf
from calframe.analysis.trend.trend import trend_in_words
from calframe.cli.options import OUTPUT, DateFormat, Every, Output, Sources, option, takes
from calframe.cli.results import ask
from calframe.core.columns import col
from calframe.engine.spec import Options


@takes(Options)
def trend(
    sources: Sources,
    /,
    *,
    over: Annotated[str, option("A column of dates, times, numbers or text such as ckpt-900.")],
    every: Every = None,
    reference: Annotated[int | None, option("How many first periods are the reference; by default a quarter.")] = None,
    date_format: DateFormat = None,
    output: Output = OUTPUT,
    **options: Any,
) -> None:
    """Calibration period by period: which differ from the first, and since when.

    **Examples**

    ```
    calframe trend predictions.parquet --over timestamp --every 1w
    calframe trend checkpoints/ --over step --by task
    ```
    """
    result = ask(
        cf.trend, sources, output, over=over, every=every, reference=reference, date_format=date_format, **options
    )
    keys = result.evaluation.key_names
    result.send(
        labels=1,
        for_people=lambda rows: _verdicts_first(result.with_intervals(rows), len(keys)),
        footer=trend_in_words(result.table, keys),
    )


def _verdicts_first(table: pl.DataFrame, keys: int) -> pl.DataFrame:
    later = ["accuracy", "confidence", "p_value"]
    return table.select(
        map(col, [*(name for at, name in enumerate(table.columns) if at <= keys or name not in later), *later])
    )
