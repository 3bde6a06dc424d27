"""`calframe apply`."""

from typing import Annotated

import calframe as cf
from calframe.api.application import Unseen
from calframe.api.inputs import as_dump
from calframe.api.recalibrator import applied
from calframe.api.study import Invalid
from calframe.cli.options import Sources, TableFile, option
from calframe.cli.results import save
from calframe.io.listing import list_files
from calframe.io.output import check_output
from calframe.io.tables import WRITERS


def apply(
    recalibrator: Annotated[str, option("A file from calframe fit.")],
    sources: Sources,
    /,
    *,
    output: TableFile,
    score: Annotated[str | None, option("The confidence, if it now has another name.")] = None,
    unseen: Annotated[Unseen, option("Refuse groups that the fit did not see, or give them the pooled map.")] = "raise",
    invalid: Annotated[Invalid, option("Refuse bad scores, or give them a null.")] = "raise",
) -> None:
    """Write the rows again, in order, with a calibrated_score.

    **Examples**

    ```
    calframe apply maps.json test/ -o calibrated.parquet
    calframe summary calibrated.parquet --score calibrated_score --by model
    ```
    """
    loaded, dump = cf.load_recalibrator(recalibrator), as_dump(sources)
    path = check_output(output, WRITERS, [*dump.files, *([] if recalibrator == "-" else list_files([recalibrator]))])
    save(applied(loaded, dump, score, unseen, invalid), path)
