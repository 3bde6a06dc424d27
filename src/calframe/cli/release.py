"""`calframe rank`, `compare` and `gate`."""

from typing import Any

import polars as pl

from calframe.analysis.comparison.compare import ask_compare
from calframe.analysis.comparison.gate import ask_gate
from calframe.analysis.comparison.gate_verdicts import find_blocking_rows
from calframe.analysis.comparison.rank import ask_rank
from calframe.calls import MeanOptions
from calframe.cli.options import ACROSS, BASELINE, DEFAULT_OUTPUT, ID, PIVOT, Output, Sources, flag, with_flags
from calframe.cli.pivot import send_pivot, with_pivot_as_key
from calframe.cli.results import describe_pairing, describe_reading, run_question, save_text
from calframe.core.columns import col
from calframe.io.writing.junit import junit_report
from calframe.messages.errors import note, silence_messages

_FEW_PAIRS = 5
_COMPARISON_FLAGS = {
    "metric": flag(str, "ece (the default), brier, log_loss, accuracy, auc, multiclass_log_loss or multiclass_brier."),
    "id": ID,
    "per_group": flag(bool, "Judge each --by group alone, with no allowance for how many there are.", "Uncertainty"),
}


@with_flags(MeanOptions, across=ACROSS, pivot=PIVOT, **_COMPARISON_FLAGS)
def rank(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """A leaderboard: best first, with the ranks that each model could truly have.

    **Examples**

    ```
    calframe rank sweep/ --runs seed --average dataset
    calframe rank dumps/ --metric brier --pivot region --format markdown
    ```
    """
    pivot = options.pop("pivot", None)
    if pivot not in (None, options.get("across", "model")):
        options = with_pivot_as_key(options, pivot)
    result = run_question(ask_rank(sources, **options), output)
    if pivot is None:
        result.send(describe_pairing(result.evaluation), label_columns=1, for_people=_with_rank_range)
    else:
        keys = result.table.columns[: len(result.evaluation.key_names) + 1]
        send_pivot(result, keys, pivot, options.get("metric", "ece"))


def _with_rank_range(table: pl.DataFrame) -> pl.DataFrame:
    low, high = pl.col("rank_low"), pl.col("rank_high")
    could_be = pl.when(low == high).then(low.cast(pl.String)).otherwise(pl.format("{} to {}", low, high))
    return table.with_columns(rank_low=could_be).drop("rank_high").rename({"rank_low": "could be"})


@with_flags(
    MeanOptions,
    across=ACROSS,
    baseline=BASELINE,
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
    heading = describe_pairing(result.evaluation) + ("" if metric == "ece" else f" Metric: {metric}.")
    is_long = result.table.height > _FEW_PAIRS
    # Further blocks would push the verdicts off the screen, and further columns off the page.
    is_brief = output.form == "latex" or (is_long and output.form == "table")

    def verdict_first(table: pl.DataFrame) -> pl.DataFrame:
        first = [*table.columns[:key_count], "difference", "difference_low", "difference_high", "verdict", "p_value"]
        table = table.sort(pl.col("verdict") == "undecided", maintain_order=True) if is_long else table
        others = [name for name in table.columns if not is_brief or name == "dropped"]
        return result.with_intervals(table.select(map(col, dict.fromkeys([*first, *others]))))

    footer = ["Each model's own figures are in --format csv."] if is_brief else []
    footer += [_count_verdicts(result.table, "better", "worse", "undecided")] if is_long else []
    result.send(heading, label_columns=2, for_people=verdict_first, footer=footer)


def _count_verdicts(table: pl.DataFrame, *verdicts: str) -> str:
    return ", ".join(f"{(table['verdict'] == verdict).sum():,} {verdict}" for verdict in verdicts) + "."


@with_flags(
    MeanOptions,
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

    It exits 1 if any group fails, or is undecided with its figure beyond the limit or with no interval. An empty dump
    fails, as does a group that has vanished. `-o F.xml` writes JUnit.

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
    footer = _count_verdicts(result.table, "pass", "fail", "undecided")
    with silence_messages():
        blocks = (
            result.table["verdict"] != "pass"
            if strict
            else find_blocking_rows(result.table, options.get("metric", "ece"))
        )
    doubtful = int(blocks.sum()) - verdicts.count("fail")
    if doubtful and not strict:
        footer += f" Of the undecided, {doubtful:,} beyond the limit or with no interval stop the release."
    elif "undecided" in verdicts and not blocks.any():
        footer += " Undecided groups did not pass, but are within the limit, and fail the gate only with --strict."
    if path and path.suffix.lower() == ".xml":
        note(describe_reading(result.evaluation))
        note(footer)
        save_text(junit_report(result.table, len(result.evaluation.key_names) + label_columns, blocks), path)
    else:
        result.send(label_columns=label_columns, for_people=result.with_intervals, footer=[footer])
    return int(blocks.any())
