"""The reliability diagram."""

import math
from typing import Any, Literal, cast

import altair as alt
import polars as pl

from calframe.core.binning import LOGIT_EDGES
from calframe.core.columns import as_roles, col, require_columns
from calframe.core.curve import CURVE_COLUMNS, curve_keys, reduce_curve
from calframe.layouts.kinds import CONFIDENCE, RISK
from calframe.messages.errors import CalframeError, check_choice, hide_own_frames
from calframe.plot._axes import Axes
from calframe.plot._style import (
    GREY,
    PALETTE,
    SHAPES,
    apply_style,
    build_tooltips,
    one_line_legend,
    skip_validation,
    text_width,
    wrap_labels,
)
from calframe.plot._tables import RANKED_BY, chart_from, check_result_table, join_keys, rank_worst_first
from calframe.prepare.design.roles import RUN_RULE

_LINE_HEIGHT = 14
_LEAST_NAME = 24


@hide_own_frames
@skip_validation
def reliability(
    curve: pl.DataFrame | pl.LazyFrame,
    *,
    summary: pl.DataFrame | pl.LazyFrame | None = None,
    runs: str | None = None,
    side_by_side: bool = False,
    max_panels: int = 12,
    width: int | None = None,
    scale: Literal["linear", "logit"] | None = None,
    positive_class: bool = False,
    outcome: str | None = None,
) -> alt.ConcatChart:
    """Accuracy against mean confidence, with an interval for each bin, the counts beneath, and the ECE.

    The curve's first key is overlaid in colour, if it has up to six values; further keys make panels.

    Parameters
    ----------
    curve
        A result of `calibration_curve`.
    summary
        A result of `summary` with the same keys. Panels are then ranked by ``ece_low``, which
        does not favour small groups as the curve's own ECE does.
    runs
        The key that names a model's runs; by default one with a name such as ``seed``, and with
        ``""`` none. Each run is then a thin line beside the model's own, and the ECE is their mean.
    side_by_side
        Give the first key's values panels too.
    max_panels
        With more panels than this, only the worst are drawn, worst first.
    width
        Each panel's side, in pixels.
    scale
        ``"logit"`` spreads out scores near 0 and 1. It is the default for a curve made with ``bins="logit"``.
    positive_class
        Label the axes as predicted risk and event rate.
    outcome
        Another title for the vertical axis, such as ``"Precision"``.

    Returns
    -------
    altair.ConcatChart

    Examples
    --------
    >>> import calframe as cf
    >>> cf.plot.reliability(cf.calibration_curve("data/digits", by="model")).save("digits.svg")
    """
    check_choice("scale", scale or "linear", ("linear", "logit"))
    if max_panels < 1:
        raise CalframeError(f"max_panels must be at least 1, not {max_panels}.")
    rows = check_result_table(curve, CURVE_COLUMNS, "calibration_curve")
    keys = curve_keys(rows.columns)
    runs = next(filter(RUN_RULE.fits_name, keys), "") if runs is None else runs
    require_columns([runs] if runs else [], keys, "the curve's keys")
    keys = [key for key in keys if key != runs]
    overlaid = [] if side_by_side or (keys and rows[keys[0]].n_unique() > len(PALETTE)) else keys[:1]
    names = {"name": join_keys(rows, overlaid), "place": join_keys(rows, keys[len(overlaid) :])}
    each_run = rows.select(*CURVE_COLUMNS, **names, run=col(runs) if runs else pl.lit(0))
    each_run = each_run.with_columns(order=pl.int_range(pl.len()).first().over(*names))
    errors = reduce_curve(each_run.lazy(), as_roles(["order", *names, "run"])).collect().drop_nulls("ece")
    errors = errors.group_by("order", *names, maintain_order=True).agg(pl.col("count").sum(), pl.col("ece").mean())
    named = _join_runs(each_run) if runs else each_run
    places = errors["place"].unique(maintain_order=True).to_list()
    total = len(places)
    if total > max_panels:
        ranked = errors.with_columns(ece_low="ece")
        if summary is not None:
            ranked = check_result_table(summary, [*keys, *RANKED_BY], "summary").select(*RANKED_BY, **names)
        places = rank_worst_first(ranked)[:max_panels]
    side = width or (260 if len(places) == 1 else 200)
    series = wrap_labels(errors["name"].unique(maintain_order=True).to_list(), max(_LEAST_NAME, side // 7), lines=1)
    name = pl.col("name")
    marks = {"label": name.replace_strict(series), "slot": name.replace_strict(list(series), range(len(series)))}
    # A line breaks at an empty bin, rather than suggest a value there.
    is_gap = (pl.col("weight") == 0) & (pl.col("bin_upper") > pl.col("bin_lower"))
    bins, thin = (
        table.with_columns(line=(is_gap | (pl.col("bin") == 0)).cum_sum())
        .filter(pl.col("weight") > 0, pl.col("place").is_in(places))
        .drop("run", strict=False)
        .with_columns(**marks)
        for table in (named, each_run if runs else each_run.clear())
    )
    titles, errors = wrap_labels(places, side // 7), errors.with_columns(**marks)
    colour = _series_encoding(
        list(series.values()), bool(overlaid), (side + 70) * min(len(places), _panels_per_row(len(places)))
    )
    tallest = 10 ** max(1, math.ceil(math.log10(max(bins["count"]))))
    logit = scale == "logit" or (scale is None and set(rows["bin_upper"]) == set(LOGIT_EDGES[1:]))
    score, observed = (RISK.score, RISK.outcome) if positive_class else (f"mean {CONFIDENCE.score}", CONFIDENCE.outcome)
    axes = Axes.of(bins, logit, score.capitalize(), outcome or observed.capitalize())
    panels = [
        alt.vconcat(
            _draw_diagram(
                *(each.filter(place=place) for each in (bins, thin, errors)),
                colour=colour,
                side=side,
                title=titles[place],
                axes=axes,
            ),
            _draw_counts(bins.filter(place=place), colour, len(series), side, tallest, axes),
            spacing=6,
        )
        for place in places
    ]
    chart = alt.concat(*panels, columns=_panels_per_row(len(panels)), spacing=22)
    if total > len(places):
        chart = chart.properties(title=f"The worst {len(places)} of {total:,}")
    return cast(alt.ConcatChart, apply_style(chart))


def _join_runs(curve: pl.DataFrame) -> pl.DataFrame:
    """One curve for all of a model's runs. A bin's interval spans theirs."""
    weight = pl.col("weight")
    return curve.group_by("order", "name", "place", "bin", maintain_order=True).agg(
        pl.col("bin_lower", "bin_upper").mean(),
        pl.col("count", "weight").sum(),
        *(((pl.col(name) * weight).sum() / weight.sum()).fill_nan(None) for name in ("avg_confidence", "avg_accuracy")),
        pl.col("accuracy_low").min(),
        pl.col("accuracy_high").max(),
    )


def _panels_per_row(panels: int) -> int:
    if panels == 4:
        return 2
    return 3 if panels <= 9 else 4


def _series_encoding(series: list[str], has_names: bool, width: int) -> dict[str, Any]:
    # Each panel names its models too, so a legend that would not fit one line is left out.
    in_one_line = one_line_legend(series, width)
    legend = in_one_line if has_names and not in_one_line["columns"] else None
    return {
        "color": alt.Color("label:N", scale=alt.Scale(domain=series, range=PALETTE[: len(series)]), legend=legend),
        "shape": alt.Shape("label:N", scale=alt.Scale(domain=series, range=SHAPES[: len(series)]), legend=legend),
    }


def _draw_diagram(
    bins: pl.DataFrame,
    runs: pl.DataFrame,
    errors: pl.DataFrame,
    *,
    colour: dict[str, Any],
    side: int,
    title: str,
    axes: Axes,
) -> Any:
    x = alt.X("x:Q", scale=axes.scale, axis=axes.axis(title=None, labels=False))
    y = alt.Y("y:Q", scale=axes.scale, axis=axes.axis(title=axes.outcome, minExtent=axes.margin))
    places = {"x": "avg_confidence", "y": "avg_accuracy", "low": "accuracy_low", "high": "accuracy_high"}
    positions = [axes.position(column).alias(name) for name, column in places.items()]
    base, thin = (chart_from(each.with_columns(positions)).encode(x=x, color=colour["color"]) for each in (bins, runs))
    thin_lines = [thin.mark_line(strokeWidth=0.7, opacity=0.4).encode(y=y, detail="line:N")] if runs.height else []
    corners = pl.DataFrame({"x": axes.ends, "y": axes.ends})
    titles = {"bin_lower": "Bin from", "bin_upper": "Bin to", "count": "Rows"}
    titles |= dict(zip(places.values(), (axes.score, axes.outcome, "Interval from", "Interval to"), strict=True))
    hover = build_tooltips(name="Group", **titles) if any(bins["name"]) else build_tooltips(**titles)
    chart = alt.layer(
        chart_from(corners).mark_line(color=GREY, strokeDash=[4, 4], strokeWidth=1).encode(x=x, y=y),
        *thin_lines,
        base.mark_rule(opacity=0.45).encode(y="low:Q", y2="high:Q"),
        base.mark_line(strokeWidth=1.5).encode(y=y, detail="line:N"),
        base.mark_point(filled=True, opacity=1, size=45).encode(y=y, shape=colour["shape"], tooltip=hover),
        *_draw_errors(errors, colour, 4 if axes.logit else 3),
    ).properties(width=side, height=side)
    return chart.properties(title=alt.Title(title.split("\n"), frame="group")) if title else chart


def _draw_errors(errors: pl.DataFrame, colour: dict[str, Any], decimals: int) -> list[Any]:
    """Above a panel, a line for each model: its mark, its name and its ECE."""
    figure = pl.col("ece").map_elements(lambda value: f"ECE {value:.{decimals}f}", pl.String)
    rows = errors.with_columns(top=-12 - _LINE_HEIGHT * pl.int_range(pl.len()).reverse(), figure=figure)
    base = chart_from(rows).encode(y=alt.Y("top:Q", scale=None))

    def write(field: str, left: int) -> Any:
        return base.mark_text(align="left", fontSize=11, x=left).encode(text=f"{field}:N")

    if not any(errors["name"]):
        return [write("figure", 0)]
    marks = base.mark_point(filled=True, opacity=1, size=45, x=4).encode(**colour)
    return [marks, write("label", 13), write("figure", 20 + max(map(text_width, errors["label"])))]


def _draw_counts(bins: pl.DataFrame, colour: dict[str, Any], series: int, side: int, tallest: int, axes: Axes) -> Any:
    """The rows in each bin, on a log scale, since confident models put nearly every row in the last bin."""
    lower = axes.position("bin_lower")
    span = axes.position("bin_upper") - lower
    # Overlaid models share each bin's width, less a gap at either end.
    start = lower + span * (0.05 + 0.9 * pl.col("slot") / series)
    digits = round(math.log10(tallest))
    ticks = [10**power for power in range(digits, 0, -math.ceil(digits / 2))]
    counts = alt.Axis(title="Rows", values=[0, *ticks], labelExpr="format(datum.value, '~s')", minExtent=axes.margin)
    x = alt.X("start:Q", scale=axes.scale, axis=axes.axis(title=axes.score, grid=False))
    y = alt.Y("count:Q", scale=alt.Scale(type="symlog", domain=[0, tallest]), axis=counts)
    return (
        chart_from(bins.select("label", "count", start=start, end=start + span * 0.9 / series))
        .mark_rect(opacity=0.8, minBandSize=1)
        .encode(x=x, x2="end:Q", y=y, y2=alt.datum(0), color=colour["color"], tooltip=build_tooltips(count="Rows"))
        .properties(width=side, height=side // 5)
    )
