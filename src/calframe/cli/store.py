"""`calframe tally`."""

from typing import Annotated, Any

from calframe.analysis.tally import ask_tally
from calframe.cli.options import Sources, describe_output, with_flags
from calframe.cli.results import describe_reading, save_and_note
from calframe.io.writing.output import check_output
from calframe.messages.errors import note, pluralize
from calframe.prepare.spec import TallyOptions


@with_flags(TallyOptions)
def tally(
    sources: Sources, /, *, output: Annotated[str, describe_output("The .parquet file to write.")], **options: Any
) -> None:
    """Store sums per group and bin, which answer later questions without the rows.

    Tallies given as sources are merged, keeping all their keys unless --by names fewer.

    **Examples**

    ```
    calframe tally dumps/monday/ --by model --by category -o tallies/monday.parquet
    calframe summary tallies/ --by model
    ```
    """
    question = ask_tally(sources, **options)
    path = check_output(output, [".parquet"], question.evaluation.files)
    answer = question.answer()
    table = answer.result
    note(describe_reading(answer.evaluation))
    if dropped := int(table["dropped"].sum()):
        note(f"Left out {pluralize(dropped, 'bad row')}.")
    save_and_note(table.lazy(), path, table.height)
