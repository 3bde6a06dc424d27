"""`calframe gate`."""

from functools import partial
from typing import Annotated, Any

import calframe as cf
from calframe.cli.options import (
    OUTPUT,
    Id,
    Metric,
    Output,
    PerGroup,
    Sources,
    option,
    takes,
)
from calframe.cli.results import (
    Destination,
    heading_of,
    save_text,
    with_intervals,
)
from calframe.engine.evaluate import evaluate
from calframe.engine.spec import Options
from calframe.errors import note
from calframe.io.writing.junit import junit_report


@takes(Options)
def gate(
    sources: Sources,
    /,
    *,
    require: Annotated[list[str] | None, option("A rule such as 'auc >= 0.8'; repeatable.")] = None,
    max_ece: Annotated[float | None, option("The limit on ECE.")] = None,
    against: Annotated[list[str] | None, option("An older dump to compare with; repeatable.")] = None,
    margin: Annotated[float | None, option("How much worse than the older dump's the metric may be.")] = None,
    metric: Metric = "ece",
    strict: Annotated[bool, option("Exit 1 on undecided, too.")] = False,
    id: Id = None,
    per_group: PerGroup = False,
    output: Output = OUTPUT,
    **options: Any,
) -> int:
    """Fail a build when a model is too poor, or has got worse.

    It exits 1 if any group fails. An empty dump fails, as does a group that has vanished. `-o F.xml` writes JUnit.

    **Examples**

    ```
    calframe gate new.parquet --require 'auc >= 0.8' --require 'oe_ratio <= 1.2' --by region
    calframe gate new.parquet --max-ece 0.03 -o gate.xml
    calframe gate new.parquet --against old.parquet --metric brier --margin 0.01 --id example_id
    ```
    """
    evaluation = evaluate(sources, options, beside_rows=bool(against))
    old = [evaluate(against, options, beside_rows=True)] if against else []
    destination = Destination.of(output, evaluation, *old, more_suffixes=[".xml"])
    limits: dict[str, Any] = {
        "require": require,
        "max_ece": max_ece,
        "against": old[0] if old else None,
        "margin": margin,
    }
    table = cf.gate(evaluation, **limits, metric=metric, id=id, per_group=per_group)
    verdicts, keys = table["verdict"].to_list(), len(evaluation.key_names) + bool(require)
    footer = ", ".join(f"{verdicts.count(verdict):,} {verdict}" for verdict in ("pass", "fail", "undecided")) + "."
    if destination.path and destination.path.suffix.lower() == ".xml":
        note(footer)
        save_text(junit_report(table, keys, strict), destination.path)
    else:
        destination.send(
            table, keys, heading_of(evaluation), for_people=partial(with_intervals, evaluation), footer=[footer]
        )
    return int("fail" in verdicts or (strict and "undecided" in verdicts))
