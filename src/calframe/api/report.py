"""`cf.write_report`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from calframe.api.compare import compare
from calframe.api.curve import calibration_curve
from calframe.api.figures import figures
from calframe.api.inputs import Data, FilePath
from calframe.api.options import open_study
from calframe.api.slices import slices
from calframe.api.study import Client, Invalid, Study
from calframe.core.binning import Binning, Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns, Role, as_roles
from calframe.errors import CalframeError, CalframeWarning, check_share, counted, listed, option, warn
from calframe.io.output import check_output, replacing
from calframe.metrics import binned, interval
from calframe.metrics.catalogue import metrics_named
from calframe.metrics.on_edges import on_edges
from calframe.page.review import Review

_MAX_MODELS = 60
_FILES_NAMED = 20
_OTHER_BINS = (Binning(5), Binning(10), Binning(20), Binning(50), Binning.of(15, strategy="quantile"))


def write_report(
    data: Data,
    path: FilePath,
    *,
    by: Columns = None,
    on: Columns = None,
    id: Column | None = None,
    score: Column = "score",
    correct: Column = "correct",
    target: Column | None = None,
    weight: Column | None = None,
    cluster: Column | None = None,
    level: float = 0.95,
    bins: Bins | None = None,
    edge_rule: EdgeRule | None = None,
    strategy: Strategy = "uniform",
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> None:
    """Write one HTML file that works offline: findings in words, then the figures and diagrams behind them.

    It holds aggregates only, and needs the ``plot`` extra.

    Parameters
    ----------
    path
        A name that ends in ``.html``.
    by
        What names the models, of which there may be 60.
    on
        Columns to look for the worst slices in, as in `slices`.
    id
        As in `compare`.
    data, score, correct, target, weight, cluster, level, bins, edge_rule, strategy, where, invalid, client
        As in `summary`.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.write_report("data/digits", "review.html", by="model", id="example_id")
    """
    from calframe.page.html import report_page

    check_share("level", level, 0.95)
    options: dict[str, Any] = {
        "score": score,
        "correct": correct,
        "target": target,
        "weight": weight,
        "cluster": cluster,
        "bins": bins,
        "edge_rule": edge_rule,
        "strategy": strategy,
        "invalid": invalid,
        "client": client,
    }
    study = open_study(data, by=by, where=where, **options)
    study.require_rows("A report")
    file = check_output(path, [".html", ".htm"], study.dump.files)
    study.dump.reading([name for role in (*as_roles(on), *as_roles(id)) for name in role.inputs])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CalframeWarning)
        review = study.run(lambda primed: _review(primed, options, on, id, level))
    doubts = list(dict.fromkeys(str(each.message) for each in caught if each.category is CalframeWarning))
    page = report_page(replace(review, warnings=doubts))
    with replacing(file) as draft:
        draft.write_text(page, encoding="utf-8")
    for doubt in doubts:
        warn(doubt)


def _review(given: Study, options: dict[str, Any], on: Columns, id: Column | None, level: float) -> Review:
    model = _model(given.roles.keys)
    study, dump = given.with_roles(keys=(model,)), given.dump
    named = pl.first().cast(pl.String).fill_null("null").alias("model")
    metrics = [*metrics_named(None), interval.DIRECTION, binned.MCE_COUNT, on_edges(study.binning)]
    summary = figures(study, metrics, level).select(named, pl.exclude(study.keys)).sort("ece", "model", nulls_last=True)
    if not summary["ece"].count():
        raise CalframeError("There are no rows to report on. Check the source and any filter.")
    if summary.height > _MAX_MODELS:
        raise CalframeError(
            f"{listed(key.name for key in given.roles.keys)} makes {summary.height:,} models, and a report holds "
            f"{_MAX_MODELS}. Pass categories as {option('on')}, or keep fewer models with {option('where')}."
        )

    def with_names(table: pl.DataFrame) -> pl.DataFrame:
        return table.select(named, *table[:, 1:])

    pairs = None
    if summary.height > 1:
        pairs = compare(dump, across=model, id=id, level=level, **options)
        pairs = pairs.with_columns(pl.col("baseline", "candidate").cast(pl.String).fill_null("null"))
    return Review(
        summary=summary,
        curve=with_names(calibration_curve(dump, by=model, level=level, **options)),
        pairs=pairs,
        slices=with_names(slices(dump, on=on, by=model, level=level, **options)) if as_roles(on) else None,
        rankings=_rankings(study, summary, named),
        level=level,
        paired=id is not None or study.roles.unit is not None,
        inputs=_inputs(given),
        settings=_settings(given, on, id, level),
        warnings=[],
    )


def _model(keys: tuple[Role, ...]) -> Role:
    """One key that names each group. A lone key stays as it is, which is faster."""
    if len(keys) == 1:
        return keys[0]
    texts = [key.expr.cast(pl.String).fill_null("null") for key in keys]
    name = pl.concat_str(texts, separator=", ") if keys else pl.lit("The model")
    return Role("the model", name, tuple(column for key in keys for column in key.inputs))


def _rankings(study: Study, summary: pl.DataFrame, named: pl.Expr) -> pl.DataFrame:
    tables = {study.binning: summary.select("model", "ece")}
    for binning in _OTHER_BINS:
        if binning not in tables:
            tables[binning] = figures(replace(study, requested=binning), [binned.ECE]).select(named, "ece")
    rank = pl.col("ece").round(12).rank("min")
    return pl.concat(
        table.with_columns(setting=pl.lit(_name(binning, study.binning)), rank=rank)
        for binning, table in tables.items()
    )


def _name(binning: Binning, own: Binning) -> str:
    kind = "listed" if binning.listed_edges else binning.strategy
    rule = f", rule {binning.edge_rule}" if kind == "uniform" and own.edge_rule != "floor" else ""
    return f"{binning.count:,} {kind} bins{rule}"


def _inputs(study: Study) -> list[str]:
    files = study.dump.files
    names = [f"{file.name} ({file.size / 1e6:,.2f} MB)" for file in files[:_FILES_NAMED]]
    more = [f"and {counted(len(files) - _FILES_NAMED, 'more file')}"] if len(files) > _FILES_NAMED else []
    return names + more or ["a frame in Python"]


def _settings(study: Study, on: Columns, id: Column | None, level: float) -> dict[str, str]:
    from importlib.metadata import version

    roles = study.roles
    parts: dict[str, Sequence[Role | None]] = {
        "Score": [roles.score],
        "Soft target" if roles.soft else "Outcome": [roles.outcome],
        "Models": roles.keys,
        "Slices": as_roles(on),
        "Paired by": as_roles(id),
        "Weight": [roles.weight],
        "Cluster": [roles.unit],
    }
    settings = {
        name: ", ".join(role.name if role.plain else str(role.expr) for role in chosen if role)
        for name, chosen in parts.items()
    }
    settings |= {
        "Rows": "; ".join(filter(None, (step.description for step in study.dump.steps))),
        "Bins": str(study.binning),
        "Level": f"{level * 100:g}%",
        "Made with": f"calframe {version('calframe')}",
    }
    return {name: value for name, value in settings.items() if value}
