"""`calframe curve`."""

import polars as pl

import calframe as cf
from calframe.cli.options import LAYOUT, METHOD, OUTPUT, SELECTION, Layout, Method, Output, Selection, Sources
from calframe.cli.request import Request
from calframe.cli.results import Destination, interval, show_sections, span
from calframe.core.columns import col

_BAR_CELLS = 5


def curve(
    sources: Sources,
    /,
    *,
    layout: Layout = LAYOUT,
    selection: Selection = SELECTION,
    method: Method = METHOD,
    output: Output = OUTPUT,
) -> None:
    """Confidence against accuracy in every bin.

    **Examples**

    ```
    calframe curve dumps/ --where "model = 'resnet'"
    calframe curve dumps/ --by model --bins 15 --strategy quantile -o curve.csv
    ```
    """
    request = Request.open(sources, layout, selection)
    destination = Destination.of(output, request.dump.files)
    with request.arguments(method) as arguments:
        table = cf.calibration_curve(request.dump, **arguments)
    heading = request.heading(method)
    if not destination.is_terminal_table:
        destination.send(table, len(request.by), heading)
        return
    # A table a group, with its name above, leaves the whole width to the figures.
    gap = pl.col("avg_accuracy") - pl.col("avg_confidence")
    scale = table.select(gap.abs().max()).item() or 1.0
    groups = table.group_by(map(col, request.by), maintain_order=True) if request.by else [((), table)]
    sections = [
        (
            ", ".join(
                f"{key} = {'null' if value is None else value}" for key, value in zip(request.by, values, strict=True)
            ),
            _for_people(rows, gap, scale, method),
            0,
        )
        for values, rows in groups
    ]
    legend = f"Bars to the left are overconfident, to the right underconfident; a full bar is a gap of {scale:.3f}."
    show_sections(heading, sections, [legend])


def _for_people(rows: pl.DataFrame, gap: pl.Expr, scale: float, method: Method) -> pl.DataFrame:
    return rows.select(
        span("bin_lower", "bin_upper", 3, "–").alias("scores"),
        "count",
        *(["weight"] if method.weight else []),
        pl.col("avg_confidence").alias("confidence"),
        pl.col("avg_accuracy").alias("accuracy"),
        interval("accuracy_low", "accuracy_high", method.level, 3, "–"),
        gap.alias("gap"),
        (gap / scale).map_elements(_bar, pl.String).fill_null("").alias(" "),
        *(["dropped"] if "dropped" in rows.columns else []),
    )


def _bar(share: float) -> str:
    full, half = divmod(round(abs(share) * 2 * _BAR_CELLS), 2)
    left, right = ("▐" * half + "█" * full, "") if share < 0 else ("", "█" * full + "▌" * half)
    return f"{left:>{_BAR_CELLS}}│{right}"
