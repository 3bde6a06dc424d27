"""`calframe rank`, `compare` and `gate`."""

from typing import Any

import polars as pl

import calframe as cf
from calframe.cli.options import (
    ID,
    OUTPUT,
    Output,
    Sources,
    flag,
    takes,
)
from calframe.cli.results import ask, heading_of, save_text
from calframe.core.columns import col
from calframe.engine import Evaluation, Options
from calframe.errors import note
from calframe.io.writing.junit import junit_report

_ACROSS = flag(str, "The column that names the models (default model).")
_COMPARING = {
    "metric": flag(str, "ece (the default), brier, log_loss, accuracy, auc, multiclass_log_loss or multiclass_brier."),
    "id": ID,
    "per_group": flag(bool, "Judge each --by group alone, with no allowance for how many there are.", "Uncertainty"),
}


@takes(Options, across=_ACROSS, **_COMPARING)
def rank(sources: Sources, /, *, output: Output = OUTPUT, **options: Any) -> None:
    """A leaderboard: best first, with the ranks that each model could truly have.

    **Examples**

    ```
    calframe rank checkpoints/ --across model --id example_id
    calframe rank dumps/ --metric brier --by region --format markdown
    ```
    """
    result = ask(cf.rank, sources, output, **options)
    result.send(_heading(result.evaluation, options), labels=1, for_people=_with_range)


def _with_range(table: pl.DataFrame) -> pl.DataFrame:
    low, high = pl.col("rank_low"), pl.col("rank_high")
    could_be = pl.when(low == high).then(low.cast(pl.String)).otherwise(pl.format("{} to {}", low, high))
    return table.with_columns(rank_low=could_be).drop("rank_high").rename({"rank_low": "could be"})


@takes(Options, across=_ACROSS, baseline=flag(str, "Compare each model with this one, not every pair."), **_COMPARING)
def compare(sources: Sources, /, *, output: Output = OUTPUT, **options: Any) -> None:
    """Whether models differ by more than noise.

    The verdict is the candidate's: better, worse or undecided.

    **Examples**

    ```
    calframe compare dumps/ --across model --id example_id
    calframe compare old.parquet new.parquet --across file --metric auc
    ```
    """
    result = ask(cf.compare, sources, output, **options)
    keys, metric = len(result.evaluation.key_names) + 2, options.get("metric", "ece")
    heading = _heading(result.evaluation, options) + ("" if metric == "ece" else f" Metric: {metric}.")

    def verdict_first(table: pl.DataFrame) -> pl.DataFrame:
        first = [*table.columns[:keys], "difference", "difference_low", "difference_high", "verdict"]
        return result.with_intervals(table.select(map(col, dict.fromkeys([*first, *table.columns]))))

    result.send(heading, labels=2, for_people=verdict_first)


def _heading(evaluation: Evaluation, options: dict[str, Any]) -> str:
    paired_by = evaluation.rows.cluster.name if evaluation.rows.cluster else " and ".join(options.get("id", ()))
    model_key = evaluation.layout.model_key
    if not (paired_by or evaluation.rows.count) and model_key and options.get("across") in (None, model_key):
        paired_by = "row"
    return heading_of(evaluation) + (f" Paired by {paired_by}." if paired_by else "")


@takes(
    Options,
    require=flag(list[str], "A rule such as 'auc >= 0.8'; repeatable."),
    max_ece=flag(float, "The limit on ECE."),
    against=flag(list[str], "An older dump to compare with; repeatable."),
    margin=flag(float, "How much worse than the older dump's the metric may be."),
    strict=flag(bool, "Exit 1 on undecided, too."),
    **_COMPARING,
)
def gate(sources: Sources, /, *, output: Output = OUTPUT, **options: Any) -> int:
    """Fail a build when a model is too poor, or has got worse.

    It exits 1 if any group fails. An empty dump fails, as does a group that has vanished. `-o F.xml` writes JUnit.

    **Examples**

    ```
    calframe gate new.parquet --require 'auc >= 0.8' --require 'oe_ratio <= 1.2' --by region
    calframe gate new.parquet --max-ece 0.03 -o gate.xml
    calframe gate new.parquet --against old.parquet --metric brier --margin 0.01 --id example_id
    ```
    """
    strict = options.pop("strict", False)
    result = ask(cf.gate, sources, output, [".xml"], **options)
    verdicts, labels, path = result.table["verdict"].to_list(), int("require" in options), result.path
    footer = ", ".join(f"{verdicts.count(verdict):,} {verdict}" for verdict in ("pass", "fail", "undecided")) + "."
    if "undecided" in verdicts and "fail" not in verdicts and not strict:
        footer += " Undecided is no pass, but fails the gate only with --strict."
    if path and path.suffix.lower() == ".xml":
        note(footer)
        save_text(junit_report(result.table, len(result.evaluation.key_names) + labels, strict), path)
    else:
        result.send(labels=labels, for_people=result.with_intervals, footer=[footer])
    return int("fail" in verdicts or (strict and "undecided" in verdicts))
