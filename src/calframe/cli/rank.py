"""`calframe rank`."""

from typing import Any

import polars as pl

import calframe as cf
from calframe.cli.options import OUTPUT, Across, Id, Metric, Output, PerGroup, Sources, takes
from calframe.cli.results import ask, heading_of, pairing_of
from calframe.engine.spec import Options


@takes(Options)
def rank(
    sources: Sources,
    /,
    *,
    across: Across = None,
    metric: Metric = "ece",
    id: Id = None,
    per_group: PerGroup = False,
    output: Output = OUTPUT,
    **options: Any,
) -> None:
    """A leaderboard: best first, with the ranks that each model could truly have.

    **Examples**

    ```
    calframe rank checkpoints/ --across model --id example_id
    calframe rank dumps/ --metric brier --by region --format markdown
    ```
    """
    result = ask(cf.rank, sources, output, across=across, metric=metric, id=id, per_group=per_group, **options)
    result.send(heading_of(result.evaluation) + pairing_of(result.evaluation, id), labels=1, for_people=_with_range)


def _with_range(table: pl.DataFrame) -> pl.DataFrame:
    low, high = pl.col("rank_low"), pl.col("rank_high")
    could_be = pl.when(low == high).then(low.cast(pl.String)).otherwise(pl.format("{} to {}", low, high))
    return table.with_columns(rank_low=could_be).drop("rank_high").rename({"rank_low": "could be"})
