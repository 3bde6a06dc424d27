"""`calframe slices`."""

from typing import Annotated, Any

import calframe as cf
from calframe.cli.options import OUTPUT, Output, Sources, option, takes
from calframe.cli.results import Destination, heading_of
from calframe.engine.evaluate import evaluate
from calframe.engine.spec import Options

_TOP = 10


@takes(Options)
def slices(
    sources: Sources,
    /,
    *,
    on: Annotated[list[str], option("The columns to slice, each on its own.", consume_multiple=True)],
    ranges: Annotated[int, option("Quantile ranges for a column of many numbers or times; 0 for none.")] = 10,
    top: Annotated[int | None, option("Keep each group's worst few (in a table for reading, 10 by default).")] = None,
    output: Output = OUTPUT,
    **options: Any,
) -> None:
    """Calibration in each value of some columns, worst first.

    **Examples**

    ```
    calframe slices dumps/ --by model --on category size
    calframe slices tracks.parquet --on track_age
    ```
    """
    evaluation = evaluate(sources, options, apart=on)
    destination = Destination.of(output, evaluation)
    shortened = top is None and destination.is_for_people
    table = cf.slices(evaluation, on=on, ranges=ranges, top=_TOP if shortened else top)
    cut = shortened and table.height >= _TOP
    footer = [f"At most {_TOP} slices a group are shown, worst first; --top changes that."] if cut else []
    destination.send(table, len(evaluation.key_names) + 2, heading_of(evaluation), footer=footer)
