"""ECE period by period."""

from typing import Any, cast

import altair as alt
import polars as pl

from calframe.errors import CalframeError
from calframe.plot._style import ECE_TITLES, PALETTE, labels, styled, tooltips, unvalidated
from calframe.plot._tables import chart_of, joined, result_table

_FIGURES = ["count", "ece", "ece_low", "ece_high", "changed", "change_point"]
_MAX_PANELS = 12
_KINDS = ["ECE and its interval", "Differs from the reference"]


@unvalidated
def trend(table: pl.DataFrame | pl.LazyFrame, *, width: int = 560) -> alt.VConcatChart:
    """ECE over the periods with its interval as a band, a panel a group. Alarms and a lasting change are marked.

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
    table = result_table(table, ["period", *_FIGURES], "trend").drop_nulls(["period", "ece"])
    period, dtype = pl.col("period"), table.schema["period"]
    name = period.cast(pl.String)
    if dtype.is_temporal():
        name = name.str.replace(r"( 00:00:00)?(\.0+)?(\+00:00)?$", "")
    keys = table.columns[: table.columns.index("period")]
    rows = table.select(*_FIGURES, period, name=name, place=joined(table, keys))
    places = labels(rows["place"].unique(maintain_order=True).to_list(), width // 7)
    if len(places) > _MAX_PANELS:
        raise CalframeError(f"{len(places):,} groups are too many for one chart. Keep up to {_MAX_PANELS}.")
    # Text is in order within each group, and the longest says most about how they interleave.
    ordered = rows.sort(-pl.len().cast(pl.Int64).over("place") if dtype == pl.String else period, maintain_order=True)
    names = labels(ordered["name"].unique(maintain_order=True).to_list(), 24, lines=1)
    kind = pl.when("changed").then(pl.lit(_KINDS[1])).otherwise(pl.lit(_KINDS[0]))
    rows = rows.drop("period").with_columns(label=pl.col("name").replace_strict(names), kind=kind)
    axis = alt.Axis(title=None, values=list(names.values())[:: -(-len(names) * 80 // width)], labelAngle=0)
    x = alt.X("label:N", scale=alt.Scale(type="point", domain=list(names.values()), padding=0.5), axis=axis)
    top = alt.Scale(domain=[0, 1.15 * rows.select(pl.max_horizontal("ece", "ece_high").max()).item()])
    panels = (_panel(rows.filter(place=place), x, top, title) for place, title in places.items())
    return cast(alt.VConcatChart, styled(alt.vconcat(*(panel.properties(width=width, height=140) for panel in panels))))


def _panel(rows: pl.DataFrame, x: alt.X, scale: alt.Scale, title: str) -> Any:
    base, y = chart_of(rows).encode(x=x), alt.Y("ece:Q", scale=scale, axis=alt.Axis(title="ECE", tickCount=4))
    legend = alt.Legend(title=None, orient="bottom", direction="vertical")
    kinds: dict[str, Any] = {
        "color": alt.Color("kind:N", scale=alt.Scale(domain=_KINDS, range=PALETTE[:2]), legend=legend),
        "shape": alt.Shape("kind:N", scale=alt.Scale(domain=_KINDS, range=["circle", "diamond"]), legend=legend),
    }
    hover = tooltips(name="Period", **ECE_TITLES)
    start = rows.filter("change_point")
    change = chart_of(start.with_columns(text="Change from " + pl.col("label"))).encode(x=x)
    early = start.height and rows["change_point"].arg_true()[0] < rows.height / 2
    beside: dict[str, Any] = {"align": "left", "dx": 5} if early else {"align": "right", "dx": -5}
    chart = alt.layer(
        base.mark_area(color=PALETTE[0], opacity=0.15).encode(y=alt.Y("ece_low:Q", scale=scale), y2="ece_high:Q"),
        base.mark_line(color=PALETTE[0], strokeWidth=1.5).encode(y=y),
        change.mark_rule(color=PALETTE[1], strokeDash=[4, 3]),
        change.mark_text(color=PALETTE[1], y=8, fontSize=11, **beside).encode(text="text:N"),
        base.mark_point(filled=True, opacity=1, size=40).encode(y=y, tooltip=hover, **kinds),
    )
    return chart.properties(title=alt.Title(title.split("\n"), frame="group")) if title else chart
