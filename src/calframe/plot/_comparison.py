"""Models' ECEs side by side."""

from typing import Any, cast

import altair as alt
import polars as pl

from calframe.messages.errors import CalframeError
from calframe.plot._style import (
    CENTRED_MULTILINE_LABELS,
    ECE_TITLES,
    GREY,
    PALETTE,
    apply_style,
    build_tooltips,
    skip_validation,
    wrap_labels,
)
from calframe.plot._tables import chart_from, check_result_table, join_keys, summary_keys

_MAX_ROWS = 200
_KINDS = ["ECE and its interval", "Noise floor"]


@skip_validation
def comparison(summary: pl.DataFrame | pl.LazyFrame, *, width: int = 360) -> alt.LayerChart:
    """Each group's ECE with its interval and its noise floor, best first.

    Models whose intervals overlap can still differ on paired examples: use `compare` to find out.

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
    table = check_result_table(summary, figures, "summary")
    if table.height > _MAX_ROWS:
        raise CalframeError(f"One chart takes {_MAX_ROWS} groups, not {table.height:,}. Keep fewer, or draw a heatmap.")
    keys = summary_keys(table)
    rows = table.select(*figures, name=join_keys(table, keys) if keys else pl.lit("all rows")).sort(
        "ece", nulls_last=True
    )
    wrapped = wrap_labels(rows["name"].to_list(), width // 12)
    lines = max(label.count("\n") for label in wrapped.values()) + 1
    names = alt.Axis(title=None, ticks=False, domain=False, grid=True, labelPadding=8, **CENTRED_MULTILINE_LABELS)
    hover = build_tooltips(name="Group", **ECE_TITLES, noise_floor="Noise floor")
    base = chart_from(rows.with_columns(label=pl.col("name").replace_strict(wrapped)))
    base = base.encode(y=alt.Y("label:N", sort=None, axis=names), tooltip=hover)
    legend = alt.Legend(title=None, orient="bottom", direction="vertical" if width < 300 else "horizontal")

    kinds: dict[str, Any] = {
        "color": alt.Color("kind:N", scale=alt.Scale(domain=_KINDS, range=[PALETTE[0], GREY]), legend=legend),
        "shape": alt.Shape("kind:N", scale=alt.Scale(domain=_KINDS, range=["circle", "diamond"]), legend=legend),
    }
    errors, floors = (base.transform_calculate(kind=repr(kind)).encode(**kinds) for kind in _KINDS)
    axis = alt.Axis(title="Expected calibration error", tickCount=max(2, width // 70))
    x = alt.X("noise_floor:Q", axis=axis, scale=alt.Scale(zero=True))
    chart = alt.layer(
        floors.mark_point(filled=True, opacity=1, size=45).encode(x=x),
        base.mark_rule(color=PALETTE[0], strokeWidth=2).encode(x="ece_low:Q", x2="ece_high:Q"),
        errors.mark_point(filled=True, opacity=1, size=55).encode(x="ece:Q"),
    )
    return cast(alt.LayerChart, apply_style(chart.properties(width=width, height=rows.height * (12 + 13 * lines))))
