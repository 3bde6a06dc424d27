"""`calframe compare`."""

from typing import Annotated, Any

import polars as pl

import calframe as cf
from calframe.cli.options import OUTPUT, Across, Id, Metric, Output, PerGroup, Sources, option, takes
from calframe.cli.results import ask, heading_of, pairing_of
from calframe.core.columns import col
from calframe.engine.spec import Options


@takes(Options)
def compare(
    sources: Sources,
    /,
    *,
    across: Across = None,
    metric: Metric = "ece",
    baseline: Annotated[str | None, option("Compare each model with this one, not every pair.")] = None,
    id: Id = None,
    per_group: PerGroup = False,
    output: Output = OUTPUT,
    **options: Any,
) -> None:
    """Whether models differ by more than noise.

    The verdict is the candidate's: better, worse or undecided.

    **Examples**

    ```
    calframe compare dumps/ --across model --id example_id
    calframe compare old.parquet new.parquet --across file --metric auc
    ```
    """
    options |= {"across": across, "metric": metric, "baseline": baseline, "id": id, "per_group": per_group}
    result = ask(cf.compare, sources, output, **options)
    keys = len(result.evaluation.key_names) + 2
    heading = heading_of(result.evaluation) + pairing_of(result.evaluation, id)
    heading += "" if metric == "ece" else f" Metric: {metric}."

    def verdict_first(table: pl.DataFrame) -> pl.DataFrame:
        first = [*table.columns[:keys], "difference", "difference_low", "difference_high", "verdict"]
        return result.with_intervals(table.select(map(col, dict.fromkeys([*first, *table.columns]))))

    result.send(heading, labels=2, for_people=verdict_first)
