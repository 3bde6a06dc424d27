"""`calframe compare`."""

from typing import Annotated, Any

import polars as pl

import calframe as cf
from calframe.analysis.comparison.compare import MODEL_KEYS
from calframe.cli.options import OUTPUT, Across, Id, Metric, Output, PerGroup, Sources, option, takes
from calframe.cli.results import Destination, heading_of, pairing_of, with_intervals
from calframe.core.columns import col
from calframe.engine.evaluate import evaluate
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
    evaluation = evaluate(sources, options, apart=across or MODEL_KEYS)
    destination = Destination.of(output, evaluation)
    table = cf.compare(evaluation, across=across, metric=metric, baseline=baseline, id=id, per_group=per_group)
    keys, heading = len(evaluation.key_names) + 2, heading_of(evaluation) + pairing_of(evaluation, id)
    heading += "" if metric == "ece" else f" Metric: {metric}."

    def verdict_first(table: pl.DataFrame) -> pl.DataFrame:
        first = [*table.columns[:keys], "difference", "difference_low", "difference_high", "verdict"]
        return with_intervals(evaluation, table.select(map(col, dict.fromkeys([*first, *table.columns]))))

    destination.send(table, keys, heading, for_people=verdict_first)
