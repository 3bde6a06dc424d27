"""The report and single charts as the contents of files."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import polars as pl

from calframe import plot
from calframe.analysis.diagram import Scale
from calframe.analysis.review.review import Review
from calframe.messages.errors import escape_unprintable, missing_extra_error
from calframe.metrics.catalogue import metric_title
from calframe.plot._style import split_at_word_breaks
from calframe.report.findings import (
    describe_calibration,
    describe_cautions,
    describe_recommendation,
    describe_weak_spots,
)
from calframe.report.next_steps import CommandWriter, list_next_steps

try:
    import jinja2
    import vl_convert
except ImportError as error:
    raise missing_extra_error("A page", "plot") from error

_EXPORTS = "window.vegaEmbed = vegaEmbed;"
_WIDTHS = {"wide": 460, "narrow": 200}
_MOST_TRENDS = 6
_SHORT_NAME = 20
"""A name longer than this gets marks for where a line may break."""
_HEATMAP_ROWS = 20
_PAIRS_SHOWN = 15
CHART_FORMATS: dict[str, Callable[[dict[str, Any]], bytes]] = {
    ".png": lambda chart: vl_convert.vegalite_to_png(chart, ppi=200),
    ".svg": lambda chart: vl_convert.vegalite_to_svg(chart).encode(),
    ".pdf": vl_convert.vegalite_to_pdf,
    ".html": lambda chart: _render("chart.html", chart=chart).encode(),
}
"""From a chart's specification to the content of its file."""


def render_report(
    reviews: list[Review],
    commands: CommandWriter,
    warnings: list[str],
    level: float,
    inputs: list[str],
    settings: dict[str, str],
) -> str:
    about = {"warnings": warnings, "level": f"{level * 100:g}%", "inputs": inputs, "settings": settings}
    return _render("report.html", parts=[_review_context(review, commands) for review in reviews], **about)


def _review_context(review: Review, commands: CommandWriter) -> dict[str, Any]:
    """Everything that `review.html` shows of one review."""
    models, kind = review.models, review.kind
    names = models.drop_nulls("ece")["model"].to_list()

    def best_first(table: pl.DataFrame) -> pl.DataFrame:
        return table.sort(pl.col("model").replace_strict(models["model"], range(models.height)), maintain_order=True)

    def to_spec(chart: Any) -> dict[str, Any]:
        return cast(dict[str, Any], chart.to_dict(validate=False))

    def diagram(name: str) -> dict[str, Any]:
        curve, outcome = review.curve.filter(model=name).drop("model"), kind.outcome.capitalize()
        scale: Scale | None = "logit" if review.rare else None
        return to_spec(plot.reliability(curve, width=240, scale=scale, positive_class=kind.is_event, outcome=outcome))

    with_leader = (pl.col("baseline") == names[0]) | (pl.col("candidate") == names[0])
    pairs = review.pairs.sort(~with_leader, "baseline", "candidate")
    slices = [] if review.slices is None else best_first(review.slices).partition_by("column", maintain_order=True)
    cells = (
        rows.select("model", pl.col("value").alias(f"{rows['column'][0]} "), "count", "ece", "ece_low", "flagged")
        for rows in slices
    )
    trend = (
        None if review.trend is None else best_first(review.trend).filter(pl.col("model").is_in(names[:_MOST_TRENDS]))
    )
    errors = models.select("model", "count", "ece", "ece_low", "ece_high", "noise_floor")
    return {
        "review": review,
        "models": models.to_dicts(),
        "steps": list_next_steps(review, commands),
        "recommendation": describe_recommendation(review),
        "ranked_by": metric_title(review.metric),
        "findings": describe_calibration(review),
        "weak_spots": describe_weak_spots(review),
        "cautions": describe_cautions(review),
        "risk": [] if review.risk is None else best_first(review.risk).to_dicts(),
        "diagrams": [(row, diagram(row["model"])) for row in models.drop_nulls("ece").to_dicts()],
        "trends": {
            size: to_spec(plot.trend(trend, width=px + 60)) for size, px in _WIDTHS.items() if trend is not None
        },
        "found": best_first(review.found).to_dicts(),
        "heatmaps": [to_spec(plot.heatmap(each, max_rows=_HEATMAP_ROWS)) for each in cells],
        "comparisons": {size: to_spec(plot.comparison(errors, width=width)) for size, width in _WIDTHS.items()},
        "pairs": (pairs if pairs.height <= _PAIRS_SHOWN else pairs.filter(with_leader)).to_dicts(),
        "settings": review.rankings["setting"].unique(maintain_order=True).to_list(),
        "rankings": best_first(review.rankings).rows_by_key("model", named=True),
    }


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("calframe.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
    )
    environment.filters["figure"] = lambda value, form=".4f": "–" if value is None else format(value, form)
    environment.filters["pieces"] = lambda name: split_at_word_breaks(name) if len(name) > _SHORT_NAME else [name]
    return environment.get_template(template).render(vega=_vega_script(), **values)


@cache
def _vega_script() -> str:
    # A browser ends a script at these even inside a string.
    return re.sub(r"<(?=/script|!--)", r"\\x3C", vl_convert.javascript_bundle(_EXPORTS), flags=re.I)
