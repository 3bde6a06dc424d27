"""Answering a request from stored tallies rather than from rows."""

from functools import reduce
from operator import and_

import polars as pl

from calframe.core.binning import Binning
from calframe.core.packing import BAD_CELL
from calframe.core.rows import PlainRows
from calframe.core.stored import (
    FORMAT_COLUMNS,
    STORED_SUMS,
    check_versions,
    common_binning,
    read_stored_sum,
    stored_rules,
)
from calframe.core.sums import SCORES, WEIGHTS
from calframe.core.tally import merge_cells
from calframe.core.weights import with_weight_sums
from calframe.engine.request import Request, Tally
from calframe.io.runner import Runner, peek
from calframe.layouts.layout import with_advice
from calframe.messages.errors import CalframeError, pluralize, warn
from calframe.messages.suggestions import DROP, Fix, suggest, suggest_grouping
from calframe.prepare.bad_rows import check_rules
from calframe.prepare.evaluation import Evaluation
from calframe.prepare.spec import Spec

_ROUNDING = 0.005
"""How far from 1 the mean of many vectors' totals may lie."""


def merge_stored_cells(rows: PlainRows, request: Request, stored: pl.LazyFrame) -> pl.LazyFrame:
    """The stored sums, added up by the request's keys."""
    assert request.dimensions == ["bin"], "callers check with `require_rows`"
    cells = stored.select(
        *FORMAT_COLUMNS,
        pl.col("count", "dropped").cast(pl.Int64),
        *map(read_stored_sum, request.sums),
        **rows.key_expressions,
        **({"part": request.part.expr} if request.part else {}),
        bin=pl.col("bin").cast(pl.Int32, strict=False).fill_null(BAD_CELL),
        damaged=~reduce(and_, (rule.holds for rule in (*stored_rules(), *rows.more_rules))).fill_null(False),
    )
    # A damaged row is kept apart from the others, so that it cannot hide in a sum.
    index = [*request.keys(rows.key_columns), "bin", *FORMAT_COLUMNS, "damaged"]
    return merge_cells(cells, index, request.sums)


def check_stored_tally(evaluation: Evaluation, request: Request, cells: pl.DataFrame, runner: Runner) -> Tally:
    binning, keys = (
        _check_binning(cells.select(FORMAT_COLUMNS).unique(), evaluation.spec),
        request.keys(evaluation.keys),
    )
    if cells["damaged"].any() or (cells["bin"] >= binning.count).any():
        advice = "The tally is damaged: tally the rows again."
        rules = [*(with_advice(rule, advice) for rule in stored_rules(binning.count)), *evaluation.rows.more_rules]
        check_rules(evaluation.dataset, rules, runner, may_drop=False)
    makes_a_tally = request.sums in (STORED_SUMS, with_weight_sums(STORED_SUMS))
    if not makes_a_tally:
        _refuse_pooled_classes(evaluation, request)
    # A new tally keeps the count of dropped rows, and so does a result that shows it.
    if (dropped := int(cells["dropped"].sum())) and not (evaluation.spec.drops_bad_rows or makes_a_tally):
        where = suggest(Fix("To show where", DROP.sets))
        warn(f"These tallies were made without {pluralize(dropped, 'bad row')}.{where}")
    return Tally(request, keys, merge_cells(cells.lazy(), [*keys, "bin"], request.sums).collect(), binning)


def _refuse_pooled_classes(evaluation: Evaluation, request: Request) -> None:
    """Refuse to pool the classes of a classwise tally, which hides their errors.

    A tally does not record that it is classwise. But if it is, every class has all the examples, and the classes' mean
    scores add up to 1. Multi-label scores need not, so equal counts alone earn only a warning.
    """
    grouped = [*evaluation.grouped_columns, *(request.part.inputs if request.part else ())]
    if "class" not in evaluation.source.columns or "class" in grouped:
        return
    if any("class" in step.inputs for step in evaluation.dataset.steps):
        return
    sums = (pl.col("count").sum(), (SCORES.col.sum() / WEIGHTS.col.sum()).alias("mean"))
    classes = peek(evaluation.dataset, lambda rows: rows.group_by("class").agg(sums))
    if classes.height < 2 or classes["count"].n_unique() > 1:
        return
    fix = (
        "To pool them on purpose, first run tally on it again, without 'class' among the "
        f"keys.{suggest_grouping('class')}"
    )
    if abs(float(classes["mean"].sum()) - 1) < _ROUNDING:
        raise CalframeError(f"This tally is classwise, and pooling its classes would hide their errors. {fix}")
    warn(f"This tally may be multi-label, and then pooling its classes hides their errors. {fix}")


def binning_of(evaluation: Evaluation) -> Binning:
    """The bins that an evaluation's figures have. Stored tallies are read to find that out."""
    if evaluation.has_rows:
        return evaluation.spec.binning
    return _check_binning(peek(evaluation.dataset, lambda rows: rows.select(FORMAT_COLUMNS).unique()), evaluation.spec)


def _check_binning(descriptions: pl.DataFrame, spec: Spec) -> Binning:
    """The tallies' own binning. Any binning options that were given must match it."""
    check_versions(descriptions["tally_version"])
    stored = common_binning(descriptions["binning"]) or spec.binning
    bins = (stored.listed_edges or stored.count) if spec.bins is None else spec.bins
    if (asked := Binning.of(bins, spec.edge_rule or stored.edge_rule, spec.strategy)) != stored:
        raise CalframeError(
            f"This tally has {stored}, and cannot be cut again into {asked}. "
            "Leave the binning options out, or tally the rows again."
        )
    return stored
