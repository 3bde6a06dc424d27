"""`calframe apply`."""

from typing import Annotated, Any

from cyclopts import Parameter

import calframe as cf
from calframe.cli.options import Sources, TableFile, option, takes
from calframe.engine.spec import Invalid, ReadOptions
from calframe.errors import note
from calframe.io.listing import list_files
from calframe.io.writing.output import check_output
from calframe.io.writing.tables import WRITERS
from calframe.recalibration.apply import Unseen


@takes(ReadOptions)
def apply(
    recalibrator: Annotated[str, Parameter(help="A file from calframe fit.")],
    sources: Sources,
    /,
    *,
    output: TableFile,
    replace: Annotated[bool, option("Write the input as it was, with only its scores replaced.")] = False,
    score: Annotated[str | None, option("The confidence, if it now has another name.")] = None,
    unseen: Annotated[Unseen, option("Refuse groups that the fit did not see, or give them the pooled map.")] = "raise",
    invalid: Annotated[Invalid, option("Refuse bad scores, or give them a null.")] = "raise",
    **options: Any,
) -> None:
    """Write the rows again, in order, with a calibrated_score.

    **Examples**

    ```
    calframe apply maps.json test/ -o calibrated.parquet
    calframe apply maps.json results.json --replace -o calibrated.json
    ```
    """
    loaded = cf.load_recalibrator(recalibrator)
    check_output(output, WRITERS, [] if recalibrator == "-" else list_files([recalibrator]))
    loaded.write(sources, output, replace=replace, score=score, unseen=unseen, invalid=invalid, **options)
    note(f"Wrote {output}.")
