"""ECE by model and category."""

from typing import Any, cast

import altair as alt
import polars as pl

from calframe.messages.errors import CalframeError, escape_unprintable, hide_own_frames, quote_list
from calframe.plot._style import (
    CENTRED_MULTILINE_LABELS,
    MULTILINE_LABELS,
    apply_style,
    build_tooltips,
    skip_validation,
    wrap_labels,
)
from calframe.plot._tables import RANKED_BY, chart_from, check_result_table, join_keys, rank_worst_first, summary_keys

_MAX_COLUMNS = 60
_DECIMALS = (3, 4, 5, 6)


@hide_own_frames
@skip_validation
def heatmap(summary: pl.DataFrame | pl.LazyFrame, *, max_rows: int = 30) -> alt.LayerChart:
    """A column per model and a row per category, worst first. Cells whose error is within noise are grey.

    Parameters
    ----------
    summary
        A result of `summary` with two or more keys. The first gives the columns. If it has a column
        ``flagged``, that says which cells are beyond noise.
    max_rows
        How many categories to draw, by their highest ``ece_low``.

    Returns
    -------
    altair.LayerChart

    Examples
    --------
    >>> import calframe as cf
    >>> cf.plot.heatmap(cf.summary("data/digits", by=["model", "label"])).save("labels.svg")
    """
    table = check_result_table(summary, RANKED_BY, "summary")
    keys = summary_keys(table)
    if len(keys) < 2 or table[keys[0]].n_unique() > _MAX_COLUMNS or max_rows < 1:
        raise CalframeError(
            f"A heatmap needs two keys, such as model and category, with up to {_MAX_COLUMNS} values in the "
            f"first, and at least one row. This table's keys are: {quote_list(keys)}."
        )
    beyond_noise = pl.col("flagged") if "flagged" in table.columns[len(keys) :] else pl.col("ece_low") > 0
    names = {"name": join_keys(table, keys[:1]), "place": join_keys(table, keys[1:])}
    cells = table.select(*RANKED_BY, clear=beyond_noise.fill_null(False), **names).drop_nulls("ece")
    ranked = rank_worst_first(cells)
    rows = wrap_labels(ranked[:max_rows], 24, lines=2)
    columns = wrap_labels(cells["name"].unique(maintain_order=True).to_list(), 24, lines=2)
    cells = cells.filter(pl.col("place").is_in(list(rows))).with_columns(
        row=pl.col("place").replace_strict(rows), column=pl.col("name").replace_strict(columns)
    )
    clear, noisy = cells.filter("clear"), cells.filter(~pl.col("clear"))
    highest = max(clear["ece"], default=1.0)
    bare: dict[str, Any] = {"ticks": False, "domain": False, "labelPadding": 5, "titlePadding": 8, "maxExtent": 400}
    below = alt.Axis(
        title=escape_unprintable(keys[0]), labelAngle=-90, labelBaseline="middle", **bare, **MULTILINE_LABELS
    )
    beside = alt.Axis(title=escape_unprintable(", ".join(keys[1:])), **bare, **CENTRED_MULTILINE_LABELS)
    layout = {
        "x": alt.X("column:N", scale=alt.Scale(domain=list(columns.values())), axis=below),
        "y": alt.Y("row:N", scale=alt.Scale(domain=list(rows.values())), axis=beside),
        "tooltip": build_tooltips(name="Model", place="Slice", count="Rows", ece="ECE", ece_low="At least"),
    }
    decimals = _choose_decimals(cells)
    figure = alt.Text("ece:Q", format=f".{decimals}f")
    shades = alt.Scale(scheme="yelloworangebrown", domain=[0, highest])
    shade = alt.Color(
        "ece:Q",
        scale=shades,
        legend=alt.Legend(title="ECE", gradientLength=100, values=[0, highest], format=f".{decimals}f"),
    )
    text_colour = alt.when(alt.datum.ece > 0.65 * highest).then(alt.value("white")).otherwise(alt.value("black"))
    chart = alt.layer(
        chart_from(noisy).mark_rect(color="#f1f1f1", stroke="white").encode(**layout),
        chart_from(noisy).mark_text(color="#8a8a8a", fontSize=10).encode(**layout, text=figure),
        chart_from(clear).mark_rect(stroke="white").encode(**layout, color=shade),
        chart_from(clear).mark_text(fontSize=10).encode(**layout, text=figure, color=text_colour),
    )
    heading = f"The worst {len(rows)} of {len(ranked):,}" if len(ranked) > len(rows) else "Worst first"
    step = 28 if any("\n" in label for label in rows.values()) else 20
    title = alt.Title(heading, subtitle=["By the interval's lower end", "Grey cells are within noise"])
    return cast(
        alt.LayerChart,
        apply_style(chart.properties(width=len(columns) * (22 + 6 * decimals), height=len(rows) * step, title=title)),
    )


def _choose_decimals(cells: pl.DataFrame) -> int:
    """The fewest that give the median two digits, and keep nine in ten figures apart in their row and column."""
    ece = pl.col("ece")

    def count_distinct(decimals: int) -> int:
        by_row, by_column = (cells.n_unique([pl.col(key), ece.round(decimals)]) for key in ("row", "column"))
        return by_row + by_column

    median, most = cells.select(ece.filter(ece > 0).median()).item() or 1, count_distinct(_DECIMALS[-1])
    return next(
        (own for own in _DECIMALS if median * 10**own >= 10 and count_distinct(own) >= 0.9 * most), _DECIMALS[-1]
    )
