"""ECE period by period."""

import math
from typing import Any, cast

import altair as alt
import polars as pl

from calframe.analysis.trend.sentences import GOT_WORSE
from calframe.messages.errors import CalframeError, hide_own_frames, quote_list
from calframe.plot._style import (
    ECE_TITLES,
    GREY,
    PALETTE,
    apply_style,
    build_tooltips,
    one_line_legend,
    skip_validation,
    wrap_labels,
)
from calframe.plot._tables import chart_from, check_result_table, join_keys

_FIGURES = ["count", "ece", "ece_low", "ece_high", "change_point"]
_MAX_PANELS = 12
_LABEL_PIXELS = 80
_MARKS = {
    "stable": ("ECE", PALETTE[0], "circle"),
    "worse": ("Worse", PALETTE[1], "triangle-up"),
    "better": ("Better", PALETTE[2], "triangle-down"),
    "moved": ("Scores moved", PALETTE[3], "diamond"),
    "incomplete": ("Incomplete", GREY, "square"),
    "changed": ("Changed", PALETTE[1], "diamond"),
}
"""Each status's words, colour and shape. The last is for a stored table that has `changed` and no `status`."""


@hide_own_frames
@skip_validation
def trend(table: pl.DataFrame | pl.LazyFrame, *, width: int = 360) -> alt.VConcatChart:
    """ECE over the periods with its interval as a band, a panel per group. Each status and a lasting change are marked.

    Parameters
    ----------
    table
        A result of `trend`, of up to 12 groups.
    width
        The axis's length, in pixels.

    Returns
    -------
    altair.VConcatChart

    Examples
    --------
    >>> import calframe as cf
    >>> cf.plot.trend(cf.trend("data/loans.parquet", over="day", by="model", label="defaulted")).save("trend.svg")
    """
    table = check_result_table(table, ["period", "changed", *_FIGURES], "trend").drop_nulls(["period", "ece"])
    has_status = "status" in table.columns[table.columns.index("period") :]
    status = pl.col("status") if has_status else pl.when("changed").then(pl.lit("changed"))
    period, dtype = pl.col("period"), table.schema["period"]
    name = period.cast(pl.String)
    if dtype.is_temporal():
        name = name.str.replace(r"( 00:00:00)?(\.0+)?(\+00:00)?$", "")
    keys = table.columns[: table.columns.index("period")]
    rows = table.select(*_FIGURES, period, status=status, name=name, place=join_keys(table, keys))
    way = pl.when(GOT_WORSE).then(pl.lit("for the worse")).otherwise(pl.lit("for the better")).over("place")
    rows = rows.with_columns(way=way if has_status else pl.lit(""))
    places = wrap_labels(rows["place"].unique(maintain_order=True).to_list(), width // 7)
    if len(places) > _MAX_PANELS:
        raise CalframeError(f"One chart takes {_MAX_PANELS} groups, not {len(places):,}. Filter on {quote_list(keys)}.")
    # Periods of text are in order only within each group, so the group with the most of them sets the axis's order.
    ordered = rows.sort(-pl.len().cast(pl.Int64).over("place") if dtype == pl.String else period, maintain_order=True)
    names = wrap_labels(ordered["name"].unique(maintain_order=True).to_list(), 24, lines=1)
    marks = [mark for status, mark in _MARKS.items() if status == "stable" or status in rows["status"]]
    kind = pl.col("status").replace_strict({status: mark[0] for status, mark in _MARKS.items()}, default=marks[0][0])
    rows = rows.drop("period").with_columns(label=pl.col("name").replace_strict(names), kind=kind)
    label_every = math.ceil(len(names) * _LABEL_PIXELS / width)
    axis = alt.Axis(title=None, values=list(names.values())[::label_every], labelAngle=0)
    x = alt.X("label:N", scale=alt.Scale(type="point", domain=list(names.values()), padding=0.5), axis=axis)
    top = alt.Scale(domain=[0, 1.15 * rows.select(pl.max_horizontal("ece", "ece_high").max()).item()])
    panels = (_draw_panel(rows.filter(place=place), x, top, title, marks, width) for place, title in places.items())
    return cast(
        alt.VConcatChart, apply_style(alt.vconcat(*(panel.properties(width=width, height=140) for panel in panels)))
    )


def _draw_panel(
    rows: pl.DataFrame, x: alt.X, scale: alt.Scale, title: str, marks: list[tuple[str, str, str]], width: int
) -> Any:
    base, y = chart_from(rows).encode(x=x), alt.Y("ece:Q", scale=scale, axis=alt.Axis(title="ECE", tickCount=4))
    words, colours, shapes = map(list, zip(*marks, strict=True))
    legend = one_line_legend(words, width + 40) if words[1:] else None
    kinds: dict[str, Any] = {
        "color": alt.Color("kind:N", scale=alt.Scale(domain=words, range=colours), legend=legend),
        "shape": alt.Shape("kind:N", scale=alt.Scale(domain=words, range=shapes), legend=legend),
    }
    hover = build_tooltips(name="Period", **ECE_TITLES)
    start = rows.filter("change_point")
    change = chart_from(start.with_columns(text="Change from " + pl.col("label"))).encode(x=x)
    colour = _MARKS["better" if "for the better" in start["way"] else "worse"][1]
    early = start.height and rows["change_point"].arg_true()[0] < rows.height / 2
    beside: dict[str, Any] = {"align": "left", "dx": 5} if early else {"align": "right", "dx": -5}
    chart = alt.layer(
        base.mark_area(color=PALETTE[0], opacity=0.15).encode(y=alt.Y("ece_low:Q", scale=scale), y2="ece_high:Q"),
        base.mark_line(color=PALETTE[0], strokeWidth=1.5).encode(y=y),
        change.mark_rule(color=colour, strokeDash=[4, 3]),
        change.mark_text(color=colour, y=8, fontSize=11, **beside).encode(text="text:N"),
        change.mark_text(color=colour, y=21, fontSize=11, **beside).encode(text="way:N"),
        base.mark_point(filled=True, opacity=1, size=40).encode(y=y, tooltip=hover, **kinds),
    )
    return chart.properties(title=alt.Title(title.split("\n"), frame="group")) if title else chart
