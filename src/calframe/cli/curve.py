"""`calframe curve`."""

from typing import Any

import polars as pl

import calframe as cf
from calframe.cli.options import OUTPUT, Output, Sources, takes
from calframe.cli.results import ask, heading_of, interval, show_sections, span
from calframe.core.columns import col
from calframe.engine.evaluation import Evaluation
from calframe.engine.spec import Options

_BAR_CELLS = 5


@takes(Options)
def curve(sources: Sources, /, *, output: Output = OUTPUT, **options: Any) -> None:
    """Confidence against accuracy in every bin.

    **Examples**

    ```
    calframe curve dumps/ --where "model = 'resnet'"
    calframe curve dumps/ --by model --bins 15 --strategy quantile -o curve.csv
    ```
    """
    result = ask(cf.calibration_curve, sources, output, **options)
    table, evaluation, keys = result.table, result.evaluation, result.evaluation.key_names
    if result.destination.format != "table":
        result.send()
        return
    # A table a group, with its name above, leaves the whole width to the figures.
    gap = pl.col("avg_accuracy") - pl.col("avg_confidence")
    scale = table.select(gap.abs().max()).item() or 1.0
    groups = table.group_by(map(col, keys), maintain_order=True) if keys else [((), table)]
    sections = [
        (
            ", ".join(f"{key} = {'null' if value is None else value}" for key, value in zip(keys, values, strict=True)),
            _for_people(rows, gap, scale, evaluation),
            0,
        )
        for values, rows in groups
    ]
    legend = f"Bars to the left are overconfident, to the right underconfident; a full bar is a gap of {scale:.3f}."
    show_sections(heading_of(evaluation), sections, [legend])


def _for_people(rows: pl.DataFrame, gap: pl.Expr, scale: float, evaluation: Evaluation) -> pl.DataFrame:
    return rows.select(
        span("bin_lower", "bin_upper", 3, "–").alias("scores"),
        "count",
        *(["weight"] if evaluation.rows.weight else []),
        pl.col("avg_confidence").alias("confidence"),
        pl.col("avg_accuracy").alias("accuracy"),
        interval("accuracy_low", "accuracy_high", evaluation.spec.level, 3, "–"),
        gap.alias("gap"),
        (gap / scale).map_elements(_bar, pl.String).fill_null("").alias(" "),
        *(["dropped"] if "dropped" in rows.columns else []),
    )


def _bar(share: float) -> str:
    full, half = divmod(round(abs(share) * 2 * _BAR_CELLS), 2)
    left, right = ("▐" * half + "█" * full, "") if share < 0 else ("", "█" * full + "▌" * half)
    return f"{left:>{_BAR_CELLS}}│{right}"
