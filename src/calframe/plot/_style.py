"""What the charts share: colours, labels that fit, and data under safe names."""

import textwrap
from collections.abc import Collection, Sequence
from typing import Any

import altair as alt
import polars as pl
from altair.utils.schemapi import debug_mode

from calframe.core.columns import col, require_columns
from calframe.errors import CalframeError, printable
from calframe.values.keys import as_name

PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#B8860B", "#333333"]
"""After Okabe and Ito, for readers with any colour vision; the yellow is darkened to show on white."""
SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down"]
RANKED_BY = ("count", "ece", "ece_low")
GREY = "#8a8a8a"
LINES: dict[str, Any] = {"labelLimit": 0, "labelExpr": "split(datum.label, '\\n')"}
"""Draws a label whole, on the lines that `labels` gave it."""
CENTRED_LINES: dict[str, Any] = LINES | {"labelOffset": alt.ExprRef("-6.5 * (length(split(datum.label, '\\n')) - 1)")}


unvalidated = debug_mode(False)
"""Altair checks every part against its schema as it is built, which is slow. It checks the whole on saving anyway."""


def result_table(table: pl.DataFrame | pl.LazyFrame, columns: Collection[str], call: str) -> pl.DataFrame:
    if not isinstance(table, pl.DataFrame | pl.LazyFrame):
        raise CalframeError(f"This chart draws a result of cf.{call}, not a {type(table).__name__}.")
    require_columns(columns, table.collect_schema(), f"this table, which should be a result of cf.{call}")
    rows = table.lazy().collect()
    if not rows["count"].sum():
        raise CalframeError("There are no rows to draw. Check the source and any filter.")
    return rows


def worst_first(rows: pl.DataFrame) -> list[str]:
    """The `place`s by their highest `ece_low`. The rest follow by total error, so lone rows come last."""
    worst = rows.group_by("place", maintain_order=True).agg(
        pl.col("ece_low").max(), total=(pl.col("ece") * pl.col("count")).max()
    )
    return worst.drop_nulls("total").sort("ece_low", "total", descending=True, nulls_last=True)["place"].to_list()


def summary_keys(summary: pl.DataFrame) -> list[str]:
    return summary.columns[: summary.columns.index("count")]


def joined(table: pl.DataFrame, keys: Sequence[str]) -> pl.Expr:
    """The keys' values as one text. Vega reads dots and brackets in a column's name as a path, so ours are fixed."""
    return pl.concat_str((as_name(col(key), table.schema[key]) for key in keys), separator=", ") if keys else pl.lit("")


def labels(names: Sequence[str], width: int, lines: int = 3) -> dict[str, str]:
    """Each name wrapped. One too long even so loses its middle, and is numbered if it then reads like another."""
    room = width * lines - 6
    short = [
        text if len(text) <= room else f"{text[: room // 2]}…{text[-room // 2 :]}" for text in map(printable, names)
    ]
    if len(set(short)) < len(short):
        short = [f"{text} [{position}]" for position, text in enumerate(short, 1)]
    return {
        name: "\n".join(textwrap.wrap(text, width, break_on_hyphens=False)) or text
        for name, text in zip(names, short, strict=True)
    }


def chart_of(rows: pl.DataFrame) -> alt.Chart:
    names = (pl.col(name).map_elements(printable, pl.String) for name in ("name", "place") if name in rows)
    return alt.Chart({"values": rows.with_columns(names).to_dicts()})


def tooltips(**titles: str) -> list[alt.Tooltip]:
    """Fields of text come first and are named `name` or `place`; `count` is whole."""
    return [
        alt.Tooltip(f"{field}:N", title=title)
        if field in ("name", "place")
        else alt.Tooltip(f"{field}:Q", title=title, format="," if field == "count" else ".4f")
        for field, title in titles.items()
    ]


def styled(chart: Any) -> Any:
    # Set in place, since every `configure_` call copies the whole chart.
    plain: dict[str, Any] = {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal"}
    chart.config = alt.Config(
        font="Helvetica, Arial, Liberation Sans, sans-serif",
        background="white",
        padding=10,
        view=alt.ViewConfig(stroke=None),
        axis=alt.AxisConfig(gridColor="#ececec", domainColor=GREY, tickColor=GREY, **plain),
        legend=alt.LegendConfig(titleLimit=0, **plain),
        title=alt.TitleConfig(anchor="start", fontSize=12, subtitleFontSize=11, subtitleColor="#555555"),
    )
    return chart
