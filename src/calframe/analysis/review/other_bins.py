"""Whether the models' order by ECE survives other bins."""

import polars as pl

from calframe.analysis.comparison.models import choose_categories
from calframe.analysis.means import as_fine_table, build_means, has_enough_rows
from calframe.analysis.review.review import with_model_names
from calframe.calls import Evaluation, Request, Tally
from calframe.core.binning import Binning
from calframe.core.columns import Role
from calframe.core.grids import Grid, bin_dimension
from calframe.core.reduce import reduce
from calframe.core.sums import BASIC
from calframe.messages.errors import silence_messages
from calframe.metrics import binned
from calframe.metrics.averaging import CATEGORY, RUN

_OTHER_BINS = [Binning(count) for count in (5, 10, 20, 50)]
_QUANTILE_BINS = Binning.of(15, strategy="quantile")


def request_other_bins(model: Role) -> list[Request]:
    uniform = Grid({str(binning): bin_dimension(binning) for binning in _OTHER_BINS})
    return [Request(BASIC, uniform, part=model), Request(BASIC, binning=_QUANTILE_BINS, part=model)]


def rank_under_other_bins(
    models: pl.DataFrame, evaluation: Evaluation, fine: pl.DataFrame, uniform: Tally, by_mass: Tally
) -> pl.DataFrame:
    own, keys = evaluation.spec.binning, [*evaluation.keys, "part"]
    others = {
        **{binning: uniform.cells_along(str(binning)) for binning in _OTHER_BINS},
        _QUANTILE_BINS: by_mass.cells_along("bin"),
    }
    with silence_messages():
        categories = choose_categories(fine, binned.ECE, evaluation)
    kept = fine.filter(has_enough_rows(keys, evaluation.spec.min_count or 0))
    kept = kept.join(categories, on=categories.columns, how="semi", nulls_equal=True)
    tables = {own: models.select("model", "ece")}
    for binning, cells in others.items():
        figures = as_fine_table(reduce(cells, [binned.ECE]).collect(), evaluation)
        figures = figures.join(kept, on=[*keys, CATEGORY, RUN], how="semi", nulls_equal=True)
        means = build_means(figures, keys, evaluation, {}).table([binned.ECE])
        tables.setdefault(binning, with_model_names(means.select("part", "ece").sort("part")))
    rank = pl.col("ece").round(12).rank("min")
    return pl.concat(
        table.with_columns(setting=pl.lit(_describe_bins(binning, own)), rank=rank) for binning, table in tables.items()
    )


def _describe_bins(binning: Binning, own: Binning) -> str:
    kind: str = binning.strategy
    if binning.listed_edges:
        kind = "logit" if binning.is_logit else "listed"
    rule = f", rule {binning.edge_rule}" if kind == "uniform" and own.edge_rule != "floor" else ""
    return f"{binning.count:,} {kind} bins{rule}"
