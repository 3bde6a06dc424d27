"""Figures with their intervals, side by side: the models' own, or their differences."""

from dataclasses import dataclass
from typing import cast

import altair as alt
import polars as pl

from calframe.core.columns import col, require_columns
from calframe.messages.errors import CalframeError, check_choice, hide_own_frames
from calframe.metrics.catalogue import CATALOGUE, WITH_INTERVALS, metric_title, with_interval_names
from calframe.plot._style import (
    CENTRED_MULTILINE_LABELS,
    GREY,
    PALETTE,
    apply_style,
    build_tooltips,
    one_line_legend,
    shorten_names,
    skip_validation,
    wrap_labels,
)
from calframe.plot._tables import chart_from, check_result_table, join_keys, summary_keys

_MAX_ROWS = 200
_LONGEST_IN_A_PAIR = 24
_FIGURES = ("value", "low", "high")
_IDEALS = {"oe_ratio": 1.0, "slope": 1.0, "intercept": 0.0}
_FLOOR = "Noise floor"
_VERDICTS = {
    "better": (PALETTE[2], "triangle-down"),
    "worse": (PALETTE[1], "triangle-up"),
    "undecided": (GREY, "circle"),
}


@dataclass(frozen=True)
class _Intervals:
    """What to draw."""

    rows: pl.DataFrame
    """In the order of the names: `place`, `name`, `kind`, `_FIGURES`, the `position` in the result, and any `floor`."""
    title: str
    marks: dict[str, tuple[str, str]]
    """The colour and shape of each `kind`."""
    reference: float | None = None


@hide_own_frames
@skip_validation
def comparison(
    summary: pl.DataFrame | pl.LazyFrame, *, metric: str | None = None, width: int = 240
) -> alt.VConcatChart:
    """Each model's figure with its interval, best first; or the differences that `compare` found.

    Models whose intervals overlap can still differ on paired examples, which their difference shows.

    Parameters
    ----------
    summary
        A result of `summary` or of `compare`, with up to 200 rows. A summary's first key names the models.
        Each group of the other keys gets a panel.
    metric
        Which of a summary's figures to draw. By default it is ECE, beside its noise floor; or else the first
        that has its ``_low`` and ``_high``.
    width
        The axis's length, in pixels. Names wrap to suit it.

    Returns
    -------
    altair.VConcatChart

    Examples
    --------
    >>> import calframe as cf
    >>> cf.plot.comparison(cf.summary("data/sweep", by="dataset")).save("models.svg")
    >>> cf.plot.comparison(cf.compare("data/digits", metric="brier", baseline="logistic")).save("differences.svg")
    """
    table = check_result_table(summary, (), "summary or cf.compare")
    if table.height > _MAX_ROWS:
        raise CalframeError(f"One chart takes {_MAX_ROWS} rows, not {table.height:,}. Keep fewer, or draw a heatmap.")
    drawn = _find_differences(table, metric) if "difference_low" in table else _find_figures(table, metric)
    # JSON cannot hold an infinite log loss.
    rows = drawn.rows.with_columns(pl.when(pl.col(name).is_finite()).then(name) for name in _FIGURES)
    labels = wrap_labels(rows["name"].unique(maintain_order=True).to_list(), max(20, width // 12))
    step = 20 + 12 * max(label.count("\n") for label in labels.values())
    rows = rows.with_columns(label=pl.col("name").replace_strict(labels))
    places = wrap_labels(rows.sort("position")["place"].unique(maintain_order=True).to_list(), width // 6)
    panels = []
    for position, (place, title) in enumerate(places.items(), 1):
        own = rows.filter(place=place)
        panel = _draw_panel(own, drawn, width, is_last=position == len(places)).properties(
            width=width, height=own.height * step
        )
        panels.append(panel.properties(title=alt.Title(title.split("\n"), frame="group")) if title else panel)
    return cast(alt.VConcatChart, apply_style(alt.vconcat(*panels, spacing=8).resolve_scale(x="shared")))


def _find_figures(table: pl.DataFrame, metric: str | None) -> _Intervals:
    present = (name for name in table.columns if name in WITH_INTERVALS)
    metric = metric or min(present, key=lambda name: (f"{name}_low" not in table, name != "ece"), default="ece")
    check_choice("The metric to draw", metric, WITH_INTERVALS)
    names = with_interval_names(metric)
    require_columns(["count", *names], table.columns, f"this table. Draw cf.summary(metrics={','.join(names)!r})")
    keys, title = summary_keys(table), metric_title(metric)
    title, has_floor = title[0].upper() + title[1:], metric == "ece" and "noise_floor" in table
    rows = table.select(
        **dict(zip(_FIGURES, map(col, names), strict=True)),
        **({"floor": "noise_floor"} if has_floor else {}),
        name=join_keys(table, keys[:1]) if keys else pl.lit("all rows"),
        place=join_keys(table, keys[1:]),
        kind=pl.lit(title),
    ).with_row_index("position")
    if better := CATALOGUE[metric].better:
        mean = pl.col("value").mean().over("name")
        rows = rows.sort(mean, descending=better == "higher", nulls_last=True, maintain_order=True)
    marks = {title: (PALETTE[0], "circle")} | ({_FLOOR: (GREY, "diamond")} if has_floor else {})
    return _Intervals(rows, title, marks, _IDEALS.get(metric))


def _find_differences(table: pl.DataFrame, metric: str | None) -> _Intervals:
    names = with_interval_names("difference")
    require_columns(["baseline", "candidate", "verdict", *names], table.columns, "this result of cf.compare")
    # The figures that were compared come before those that stand beside them.
    before = table.columns[: table.columns.index("difference")]
    compared = next((name.removesuffix("_baseline") for name in before if name.endswith("_baseline")), metric)
    if metric not in (None, compared):
        raise CalframeError(f'These are differences in {compared}. Pass metric="{metric}" to cf.compare instead.')
    sides = table.select(**{side: join_keys(table, [side]) for side in ("baseline", "candidate")})
    # Each is shortened on its own, so that a pair never reads as one model.
    short = shorten_names(pl.concat(sides).unique().to_list(), _LONGEST_IN_A_PAIR)
    baseline, candidate = (pl.lit(side.replace(short)) for side in sides)
    baselines = sides["baseline"].replace(short).unique()
    rows = table.select(
        **dict(zip(_FIGURES, map(col, names), strict=True)),
        name=candidate if len(baselines) == 1 else candidate + " − " + baseline,
        place=join_keys(table, table.columns[: table.columns.index("baseline")]),
        kind="verdict",
    )
    title = f"Difference in {metric_title(compared)}" if compared else "Difference"
    title += f" from {baselines[0]}" if len(baselines) == 1 else ""
    return _Intervals(rows.with_row_index("position"), title, _VERDICTS, 0.0)


def _draw_panel(rows: pl.DataFrame, drawn: _Intervals, width: int, is_last: bool) -> alt.LayerChart:
    names = alt.Axis(title=None, ticks=False, domain=False, grid=True, labelPadding=8, **CENTRED_MULTILINE_LABELS)
    hover = build_tooltips(name="Group", value=drawn.title, low="Interval from", high="Interval to")
    base = chart_from(rows).encode(y=alt.Y("label:N", sort=None, axis=names), tooltip=hover)
    kinds, (colours, shapes) = list(drawn.marks), map(list, zip(*drawn.marks.values(), strict=True))
    legend = one_line_legend(kinds, width + 40) if kinds[1:] else None
    colour = alt.Color("kind:N", scale=alt.Scale(domain=kinds, range=colours), legend=legend)
    shape = alt.Shape("kind:N", scale=alt.Scale(domain=kinds, range=shapes), legend=legend)
    axis = alt.Axis(title=drawn.title if is_last else None, labels=is_last, tickCount=max(2, width // 60))
    x = alt.X("value:Q", axis=axis, scale=alt.Scale(zero="floor" in rows))
    points = base.mark_point(filled=True, opacity=1, size=55).encode(x=x, color=colour, shape=shape)
    beneath = [base.transform_filter("datum.value === null").mark_text(text="no figure", color=GREY, x=width / 2)]
    if "floor" in rows:
        beneath.append(points.transform_calculate(kind=repr(_FLOOR), value="datum.floor"))
    if drawn.reference is not None:
        beneath.append(
            chart_from(pl.DataFrame({"value": [drawn.reference]})).mark_rule(color=GREY, strokeDash=[4, 3]).encode(x=x)
        )
    return cast(
        alt.LayerChart,
        alt.layer(*beneath, base.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q", color=colour), points),
    )
