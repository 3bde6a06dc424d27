"""`calframe gate`."""

from typing import Annotated, Any

import calframe as cf
from calframe.cli.options import OUTPUT, Id, Metric, Output, PerGroup, Sources, option, takes
from calframe.cli.results import ask, save_text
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
    limits: dict[str, Any] = {"require": require, "max_ece": max_ece, "against": against or None, "margin": margin}
    result = ask(cf.gate, sources, output, [".xml"], **limits, metric=metric, id=id, per_group=per_group, **options)
    verdicts, labels, path = result.table["verdict"].to_list(), int(bool(require)), result.destination.path
    footer = ", ".join(f"{verdicts.count(verdict):,} {verdict}" for verdict in ("pass", "fail", "undecided")) + "."
    if path and path.suffix.lower() == ".xml":
        note(footer)
        save_text(junit_report(result.table, len(result.evaluation.key_names) + labels, strict), path)
    else:
        result.send(labels=labels, for_people=result.with_intervals, footer=[footer])
    return int("fail" in verdicts or (strict and "undecided" in verdicts))
