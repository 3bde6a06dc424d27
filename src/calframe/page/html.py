"""Filling the templates."""

import re
from functools import cache
from typing import Any

import polars as pl

from calframe import plot
from calframe.errors import missing_extra, printable
from calframe.page.findings import cautions, findings, weak_spots
from calframe.page.review import Review

try:
    import jinja2
    import vl_convert
except ImportError as error:
    raise missing_extra("A page", "plot") from error

_EXPORTS = "window.vegaEmbed = vegaEmbed;"
_SLICES_A_MODEL = 5
_HEATMAP_ROWS = 20
_PAIRS_SHOWN = 200


def chart_page(specification: dict[str, Any]) -> str:
    return _render("chart.html", chart=specification)


def report_page(review: Review) -> str:
    summary, models = review.summary, review.summary.drop_nulls("ece")["model"].to_list()
    diagrams = {
        model: plot.reliability(review.curve.filter(model=model).drop("model"), width=240).to_dict(validate=False)
        for model in models
    }
    order = pl.col("model").replace_strict(summary["model"], range(summary.height))
    slices, heatmaps = review.slices, []
    if slices is not None:
        for (column,), rows in slices.sort(order, maintain_order=True).group_by("column", maintain_order=True):
            cells = rows.select("model", pl.col("value").alias(f"{column} "), "count", "ece", "ece_low")
            heatmaps.append(plot.heatmap(cells, max_rows=_HEATMAP_ROWS).to_dict(validate=False))
        slices = slices.filter(pl.int_range(pl.len()).over("model") < _SLICES_A_MODEL).sort(order, maintain_order=True)
    with_best = (pl.col("baseline") == models[0]) | (pl.col("candidate") == models[0])
    pairs = [] if review.pairs is None else review.pairs.sort(~with_best, maintain_order=True).to_dicts()
    return _render(
        "report.html",
        review=review,
        findings=findings(review),
        weak_spots=weak_spots(review),
        cautions=cautions(review),
        summary=summary.to_dicts(),
        comparisons={
            name: plot.comparison(summary, width=width).to_dict(validate=False)
            for name, width in (("wide", 460), ("narrow", 200))
        },
        diagrams=diagrams,
        pairs=pairs[:_PAIRS_SHOWN],
        pair_count=len(pairs),
        slices=[] if slices is None else slices.to_dicts(),
        heatmaps=heatmaps,
        settings=review.rankings["setting"].unique(maintain_order=True).to_list(),
        rankings=review.rankings.sort(order, maintain_order=True).rows_by_key("model", named=True),
    )


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("calframe.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["figure"] = lambda value, form=".4f": "–" if value is None else format(value, form)
    return environment.get_template(template).render(vega=_vega(), **values)


@cache
def _vega() -> str:
    # A browser ends a script at these even inside a string.
    return re.sub(r"<(?=/script|!--)", r"\\x3C", vl_convert.javascript_bundle(_EXPORTS), flags=re.I)
