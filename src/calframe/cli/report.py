"""`calframe report`."""

from typing import Annotated, Any

import calframe as cf
from calframe.cli.options import DateFormat, Every, Id, Sources, option, output_option, takes
from calframe.engine.spec import Options
from calframe.errors import note


@takes(Options)
def report(
    sources: Sources,
    /,
    *,
    output: Annotated[str, output_option("The .html file to write.")],
    on: Annotated[list[str] | None, option("Columns to search for weak slices.", consume_multiple=True)] = None,
    over: Annotated[str | None, option("Add the trend over this column.")] = None,
    every: Every = None,
    date_format: DateFormat = None,
    id: Id = None,
    **options: Any,
) -> None:
    """Write one HTML file, with the findings in words, to hand to a colleague.

    **Examples**

    ```
    calframe report dumps/ --by model --on category --id example_id -o review.html
    ```
    """
    cf.write_report(sources, output, on=on, over=over, every=every, date_format=date_format, id=id, **options)
    note(f"Wrote {output}.")
