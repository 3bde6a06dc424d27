"""`calframe slices`."""

from typing import Annotated, Any

import calframe as cf
from calframe.cli.options import OUTPUT, Output, Sources, option, takes
from calframe.cli.results import ask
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
    shortened = top is None and output.is_for_people
    result = ask(cf.slices, sources, output, on=on, ranges=ranges, top=_TOP if shortened else top, **options)
    cut = shortened and result.table.height >= _TOP
    footer = [f"At most {_TOP} slices a group are shown, worst first; --top changes that."] if cut else []
    result.send(labels=2, footer=footer)
