"""`calframe rank`, `compare` and `gate`."""

from typing import Any

import polars as pl

from calframe.analysis.comparison.compare import ask_compare
from calframe.analysis.comparison.gate import ask_gate
from calframe.analysis.comparison.rank import ask_rank
from calframe.calls import Evaluation, Options
from calframe.cli.options import DEFAULT_OUTPUT, ID, Output, Sources, flag, with_flags
from calframe.cli.results import describe_reading, run_question, save_text
from calframe.core.columns import col
from calframe.io.writing.junit import junit_report
from calframe.messages.errors import note

_ACROSS = flag(str, "The column that names the models (default model).")
_COMPARISON_FLAGS = {
    "metric": flag(str, "ece (the default), brier, log_loss, accuracy, auc, multiclass_log_loss or multiclass_brier."),
    "id": ID,
    "per_group": flag(bool, "Judge each --by group alone, with no allowance for how many there are.", "Uncertainty"),
}


@with_flags(Options, across=_ACROSS, **_COMPARISON_FLAGS)
def rank(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """A leaderboard: best first, with the ranks that each model could truly have.

    **Examples**

    ```
    calframe rank checkpoints/ --across model --id example_id
    calframe rank dumps/ --metric brier --by region --format markdown
    ```
    """
    result = run_question(ask_rank(sources, **options), output)
    result.send(_describe_pairing(result.evaluation, options), label_columns=1, for_people=_with_rank_range)


def _with_rank_range(table: pl.DataFrame) -> pl.DataFrame:
    low, high = pl.col("rank_low"), pl.col("rank_high")
    could_be = pl.when(low == high).then(low.cast(pl.String)).otherwise(pl.format("{} to {}", low, high))
    return table.with_columns(rank_low=could_be).drop("rank_high").rename({"rank_low": "could be"})


@with_flags(
    Options,
    across=_ACROSS,
    baseline=flag(str, "Compare each model with this one, not every pair."),
    **_COMPARISON_FLAGS,
)
def compare(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """Whether models differ by more than noise.

    The verdict is the candidate's: better, worse or undecided.

    **Examples**

    ```
    calframe compare dumps/ --across model --id example_id
    calframe compare old.parquet new.parquet --across file --metric auc
    ```
    """
    result = run_question(ask_compare(sources, **options), output)
    key_count, metric = len(result.evaluation.key_names) + 2, options.get("metric", "ece")
    heading = _describe_pairing(result.evaluation, options) + ("" if metric == "ece" else f" Metric: {metric}.")

    def verdict_first(table: pl.DataFrame) -> pl.DataFrame:
        first = [*table.columns[:key_count], "difference", "difference_low", "difference_high", "verdict"]
        return result.with_intervals(table.select(map(col, dict.fromkeys([*first, *table.columns]))))

    result.send(heading, label_columns=2, for_people=verdict_first)


def _describe_pairing(evaluation: Evaluation, options: dict[str, Any]) -> str:
    paired_by = evaluation.rows.cluster.name if evaluation.rows.cluster else " and ".join(options.get("id", ()))
    model_key = evaluation.layout.model_key
    if not (paired_by or evaluation.rows.count) and model_key and options.get("across") in (None, model_key):
        paired_by = "row"
    return describe_reading(evaluation) + (f" Paired by {paired_by}." if paired_by else "")


@with_flags(
    Options,
    require=flag(list[str], "A rule such as 'auc >= 0.8'; repeatable."),
    max_ece=flag(float, "The limit on ECE."),
    against=flag(
        list[str], "An earlier release's predictions to compare with; repeatable. --metric and --id go with it."
    ),
    margin=flag(float, "How much worse than the earlier release's the metric may be."),
    strict=flag(bool, "Exit 1 on undecided, too."),
    **_COMPARISON_FLAGS,
)
def gate(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> int:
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
    result = run_question(ask_gate(sources, **options), output, [".xml"])
    verdicts, label_columns, path = result.table["verdict"].to_list(), int("require" in options), result.path
    footer = ", ".join(f"{verdicts.count(verdict):,} {verdict}" for verdict in ("pass", "fail", "undecided")) + "."
    if "undecided" in verdicts and "fail" not in verdicts and not strict:
        footer += " Undecided groups did not pass, but fail the gate only with --strict."
    if path and path.suffix.lower() == ".xml":
        note(describe_reading(result.evaluation))
        note(footer)
        save_text(junit_report(result.table, len(result.evaluation.key_names) + label_columns, strict), path)
    else:
        result.send(label_columns=label_columns, for_people=result.with_intervals, footer=[footer])
    return int("fail" in verdicts or (strict and "undecided" in verdicts))
