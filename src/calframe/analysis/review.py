"""Every figure and verdict that a report shows, each as its own command would give it. It holds aggregates only."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from calframe.analysis.comparison.compare import pairs_of
from calframe.analysis.comparison.differences import VERDICT, differences
from calframe.analysis.comparison.pairing import Ids, Models, check_pairing, measured, paired_by
from calframe.analysis.comparison.rank import leaderboard
from calframe.analysis.curve import curve_from
from calframe.analysis.diagram import is_rare, on_logit_bins
from calframe.analysis.slicing.find_slices import find_slices
from calframe.analysis.slicing.ranges import distinct_values
from calframe.analysis.slicing.slices import slices
from calframe.analysis.summary import summary
from calframe.analysis.threshold import OBJECTS, with_objects
from calframe.analysis.trend.trend import trend, trend_in_words
from calframe.core.binning import Binning
from calframe.core.columns import Columns, Role, as_role, as_roles, col, inputs_of
from calframe.core.curve import ECE
from calframe.core.grids import Grid
from calframe.core.reduce import Metric
from calframe.core.rows import SCORE
from calframe.core.steps import Where
from calframe.core.sums import BASIC, OUTCOMES, ratio
from calframe.core.tally import CELL, merge
from calframe.engine.evaluation import Evaluation
from calframe.errors import CalframeError, listed, option
from calframe.metrics import binned
from calframe.metrics.catalogue import metrics_named
from calframe.values.keys import as_name

MAX_MODELS = 60
_MAX_REVIEWS = 20
_OTHER_BINS = (5, 10, 20, 50)
_QUANTILE_BINS = Binning.of(15, strategy="quantile")
_FOUND = (
    Metric("found", OUTCOMES.col.sum(), (OUTCOMES,), grid="any"),
    Metric("recall", ratio(OUTCOMES.col.sum(), OBJECTS[0].col.max()), (OUTCOMES, *OBJECTS), grid="any"),
)


@dataclass(frozen=True, eq=False)
class Review:
    """Of models that can be ranked together. Each table names them in a text column `model`."""

    title: str
    """Which class or IoU threshold it is about, if there are several."""
    models: pl.DataFrame
    """Best first: `summary`'s figures, `rank`'s, `on_edges` and, for detections, `recall` and `lowest`."""
    curve: pl.DataFrame
    pairs: pl.DataFrame
    found: pl.DataFrame
    """From `find_slices`."""
    slices: pl.DataFrame | None
    risk: pl.DataFrame | None
    trend: pl.DataFrame | None
    alarms: list[str]
    rankings: pl.DataFrame
    """`setting`, `model`, `ece` and `rank`; the report's own setting comes first."""
    binning: Binning
    kind: str
    """`confidence`, `risk` or `detection`."""
    rare: bool
    paired: bool


def reviews_of(evaluation: Evaluation, on: Columns, id: Ids, over: Mapping[str, Any]) -> list[Review]:
    """One for each IoU threshold or class, since models are ranked only within those."""
    keys, class_key = evaluation.rows.keys, evaluation.layout.class_key
    within = [key for key in keys if key.name in (evaluation.layout.threshold_key, class_key)]
    roles = as_roles(on, evaluation.dataset.columns)
    models = [key for key in keys if key not in within]
    if class_key and distinct_values(evaluation, as_role(class_key), _MAX_REVIEWS) is None:
        # With this many classes they are pooled, and searched as slices. Each example then has a row for each.
        within, roles = [key for key in within if key.name != class_key], (*roles, as_role(class_key))
        if len(ids := as_roles(id)) == 1 and not evaluation.rows.unit:
            evaluation, id = evaluation.with_rows(unit=ids[0]), None
    evaluation = replace(evaluation.with_rows(keys=(_model(evaluation, models),)), apart=(*keys, *roles))
    if not within:
        return [_review("", evaluation, roles, id, over, 1)]
    values = pl.concat(
        evaluation.each_partition(lambda rows: rows.select(key.expr for key in within).unique(maintain_order=True))
    )
    values = values.unique(maintain_order=True)
    if not 0 < values.height <= _MAX_REVIEWS:
        raise CalframeError(
            f"A report takes from 1 to {_MAX_REVIEWS} values of {listed(values.columns)}, not {values.height:,}."
        )
    reviews = []
    for row in values.rows(named=True):
        only = Where(
            pl.all_horizontal(key.expr.eq_missing(value) for key, value in zip(within, row.values(), strict=True))
        )
        title = ", ".join(f"{name} {value}" for name, value in row.items())
        reviews.append(
            _review(title, replace(evaluation, dataset=evaluation.dataset.then(only)), roles, id, over, values.height)
        )
    return reviews


def _model(evaluation: Evaluation, keys: list[Role]) -> Role:
    """One key that names each group. A lone key stays as it is, which is faster."""
    if len(keys) == 1:
        return keys[0]
    texts = [as_name(key.expr, key.dtype(evaluation.dataset.schema)) for key in keys]
    return Role(
        "the model", pl.concat_str(texts, separator=", ") if keys else pl.lit("The model"), tuple(inputs_of(keys))
    )


def _review(
    title: str, evaluation: Evaluation, on: tuple[Role, ...], id: Ids, over: Mapping[str, Any], reviews: int
) -> Review:
    detections = evaluation.layout.counts_objects
    models, curve = _measured(evaluation, id, detections)
    if (rare := is_rare(curve) and not detections) and (suited := on_logit_bins(evaluation)) is not evaluation:
        evaluation = suited
        models, curve = _measured(evaluation, id, detections)
    whole, names = evaluation.with_rows(keys=()), models.figures["part"].sort()
    check_pairing(models, whole, dict.fromkeys(names, paired_by(evaluation, id, binned.ECE)))
    pairs = differences(models, pairs_of(names, None, "the models"), whole, per_group=True).with_columns(
        verdict=VERDICT
    )
    table = _named(leaderboard(models, pairs, whole.keys), "part")
    # A claim about any one of many models must allow for how many were searched.
    level = 1 - (1 - evaluation.spec.level) / (table.height * reviews)
    strict = replace(evaluation, spec=replace(evaluation.spec, level=level))
    kind = "detection" if detections else "risk" if rare or evaluation.layout.positive_class else "confidence"
    periods = _named(trend(strict, **over)) if over["over"] is not None else None
    return Review(
        title=title,
        models=table,
        curve=_named(curve),
        pairs=pairs.with_columns(as_name(pl.col(side), names.dtype) for side in ("baseline", "candidate")),
        found=_named(find_slices(strict, on=[role.name for role in on if role.plain] or None)),
        slices=_named(slices(strict, on=on)) if on else None,
        risk=_named(summary(evaluation, metrics="risk")) if kind == "risk" else None,
        trend=periods,
        alarms=[] if periods is None else trend_in_words(periods, ["model"] if table.height > 1 else []),
        rankings=_rankings(evaluation, table),
        binning=evaluation.binning,
        kind=kind,
        rare=rare,
        paired=models.shifts is not None,
    )


def _measured(evaluation: Evaluation, id: Ids, detections: bool) -> tuple[Models, pl.DataFrame]:
    """The summary, what comparisons need, and the curve, all from one tally."""
    metrics = [
        *metrics_named("ece_low,ece_high,noise_floor,direction,mce,mce_count"),
        binned.on_edges(evaluation.binning),
    ]
    split = paired_by(with_objects(evaluation) if detections else evaluation, id, binned.ECE)
    models = measured(
        split, binned.ECE, clustered=evaluation.rows.unit is not None, more=[*metrics, *(_FOUND if detections else ())]
    )
    if not models.figures["ece"].count():
        raise CalframeError("There are no rows to report on. Check the source and any filter.")
    if models.figures.height > MAX_MODELS:
        raise CalframeError(
            f"That makes {models.figures.height:,} models, and a report holds {MAX_MODELS}. "
            f"Pass categories as {option('on')}, or keep fewer models with {option('where')}."
        )
    return models, curve_from(evaluation, models.cells).sort(*evaluation.keys, "bin").collect().drop("dropped")


def _named(table: pl.DataFrame, key: str | None = None) -> pl.DataFrame:
    """With its first column, or `key`, as the text `model`."""
    key = key or table.columns[0]
    return table.select(as_name(col(key), table.schema[key]).alias("model"), *table.drop(key))


def _rankings(evaluation: Evaluation, models: pl.DataFrame) -> pl.DataFrame:
    """The uniform bins all come from one pass, over cells that none of them divides."""
    own, keys = evaluation.binning, evaluation.keys
    others = [Binning(count) for count in _OTHER_BINS]
    joint = pl.sum_horizontal(each.index(SCORE) * 64**at for at, each in enumerate(others))
    cells = evaluation.tally(Grid.of(joint), BASIC).lazy()
    tables = {own: models.select("model", "ece")}
    for at, binning in enumerate(others):
        merged = merge(cells.with_columns(cell=CELL // 64**at % 64), [*keys, "cell"], BASIC)
        tables.setdefault(binning, _named(merged.group_by(keys).agg(ece=ECE).collect()))
    if own != _QUANTILE_BINS:
        by_mass = replace(evaluation, spec=replace(evaluation.spec, bins=15, strategy="quantile"))
        tables[_QUANTILE_BINS] = _named(summary(by_mass, metrics="ece")).select("model", "ece")
    rank = pl.col("ece").round(12).rank("min")
    return pl.concat(
        table.with_columns(setting=pl.lit(_name(binning, own)), rank=rank) for binning, table in tables.items()
    )


def _name(binning: Binning, own: Binning) -> str:
    kind = "logit" if binning.is_logit else "listed" if binning.listed_edges else binning.strategy
    rule = f", rule {binning.edge_rule}" if kind == "uniform" and own.edge_rule != "floor" else ""
    return f"{binning.count:,} {kind} bins{rule}"
