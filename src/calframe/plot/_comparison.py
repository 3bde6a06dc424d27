"""Models' ECEs side by side."""

from typing import Any, cast

import altair as alt
import polars as pl

from calframe.errors import CalframeError
from calframe.plot._style import (
    CENTRED_LINES,
    GREY,
    PALETTE,
    chart_of,
    joined,
    labels,
    result_table,
    styled,
    summary_keys,
    tooltips,
    unvalidated,
)

_MAX_ROWS = 200
_KINDS = ["ECE and its interval", "Noise floor"]


@unvalidated
def comparison(summary: pl.DataFrame | pl.LazyFrame, *, width: int = 360) -> alt.LayerChart:
    """Each group's ECE with its interval and its noise floor, best first.

    Intervals that overlap can still differ on paired examples: `compare` tells.

    Parameters
    ----------
    summary
        A result of `summary` with its default metrics, of up to 200 groups.
    width
        The axis's length, in pixels. Names wrap to suit it.

    Returns
    -------
    altair.LayerChart

    Examples
    --------
    >>> import calframe as cf
    >>> cf.plot.comparison(cf.summary("data/digits", by="model")).save("models.svg")
    """
    figures = ["count", "ece", "ece_low", "ece_high", "noise_floor"]
    table = result_table(summary, figures, "summary")
    if table.height > _MAX_ROWS:
        raise CalframeError(
            f"{table.height:,} groups are too many for one chart. Keep up to {_MAX_ROWS}, or draw a heatmap."
        )
    keys = summary_keys(table)
    rows = table.select(*figures, name=joined(table, keys) if keys else pl.lit("all rows")).sort("ece", nulls_last=True)
    wrapped = labels(rows["name"].to_list(), width // 12)
    lines = max(label.count("\n") for label in wrapped.values()) + 1
    base = chart_of(rows.with_columns(label=pl.col("name").replace_strict(wrapped))).encode(
        y=alt.Y(
            "label:N",
            sort=None,
            axis=alt.Axis(title=None, ticks=False, domain=False, grid=True, labelPadding=8, **CENTRED_LINES),
        ),
        tooltip=tooltips(
            name="Group",
            count="Rows",
            ece="ECE",
            ece_low="Interval from",
            ece_high="Interval to",
            noise_floor="Noise floor",
        ),
    )
    legend = alt.Legend(title=None, orient="bottom", direction="vertical" if width < 300 else "horizontal")

    kinds: dict[str, Any] = {
        "color": alt.Color("kind:N", scale=alt.Scale(domain=_KINDS, range=[PALETTE[0], GREY]), legend=legend),
        "shape": alt.Shape("kind:N", scale=alt.Scale(domain=_KINDS, range=["circle", "diamond"]), legend=legend),
    }
    errors, floors = (base.transform_calculate(kind=repr(kind)).encode(**kinds) for kind in _KINDS)
    axis = alt.Axis(title="Expected calibration error", tickCount=max(2, width // 70))
    chart = alt.layer(
        floors.mark_point(filled=True, opacity=1, size=45).encode(
            x=alt.X("noise_floor:Q", axis=axis, scale=alt.Scale(zero=True))
        ),
        base.mark_rule(color=PALETTE[0], strokeWidth=2).encode(x="ece_low:Q", x2="ece_high:Q"),
        errors.mark_point(filled=True, opacity=1, size=55).encode(x="ece:Q"),
    )
    return cast(alt.LayerChart, styled(chart.properties(width=width, height=rows.height * (12 + 13 * lines))))
