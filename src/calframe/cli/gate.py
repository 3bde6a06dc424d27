"""`calframe gate`."""

from functools import partial
from typing import Annotated

import calframe as cf
from calframe.cli.options import (
    LAYOUT,
    METHOD,
    OUTPUT,
    SELECTION,
    Id,
    Layout,
    Method,
    Output,
    Selection,
    Sources,
    option,
)
from calframe.cli.request import Request
from calframe.cli.results import Destination, with_interval


def gate(
    sources: Sources,
    /,
    *,
    max_ece: Annotated[float | None, option("The limit on ECE.")] = None,
    against: Annotated[list[str] | None, option("An older dump to compare with; repeatable.")] = None,
    margin: Annotated[float | None, option("How much higher than the older dump's the ECE may be.")] = None,
    strict: Annotated[bool, option("Exit 1 on undecided, too.")] = False,
    id: Id = None,
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    method: Method = METHOD,
    output: Output = OUTPUT,
) -> int:
    """Fail a build when calibration is too poor, or has got worse.

    It exits 1 if any group fails. An empty dump fails, as does a group that has vanished.

    **Examples**

    ```
    calframe gate new.parquet --max-ece 0.03 --by category
    calframe gate new.parquet --against old.parquet --margin 0.01 --id example_id
    ```
    """
    request = Request.open(sources, layout, selection, beside_rows=bool(against))
    old = Request.open(against, layout, selection, beside_rows=True).named_as(request) if against else None
    destination = Destination.of(output, [*request.dump.files, *(old.files if old else [])])
    with request.arguments(method) as arguments:
        table = cf.gate(request.dump, max_ece=max_ece, against=old, margin=margin, id=id, **arguments)
    figure = "difference" if old else "ece"
    verdicts = table["verdict"].to_list()
    footer = [", ".join(f"{verdicts.count(verdict):,} {verdict}" for verdict in ("pass", "fail", "undecided")) + "."]
    compact = partial(with_interval, f"{figure}_low", f"{figure}_high", method.level)
    destination.send(table, len(request.by), request.heading(method), for_people=compact, footer=footer)
    return int("fail" in verdicts or (strict and "undecided" in verdicts))
