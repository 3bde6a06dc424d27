"""Answering a request from stored tallies rather than from rows."""

from dataclasses import replace
from functools import reduce
from operator import and_

import polars as pl

from calframe.core.binning import Binning
from calframe.core.packing import BAD_CELL
from calframe.core.rows import PlainRows
from calframe.core.stored import (
    CONTENTS_COLUMNS,
    FORMAT_COLUMNS,
    STORED_SUMS,
    Contents,
    check_versions,
    common_binning,
    read_contents,
    read_stored_sum,
    stored_rules,
)
from calframe.core.tally import merge_cells
from calframe.core.weights import with_weight_sums
from calframe.engine.request import Request, Tally
from calframe.io.runner import Runner, peek
from calframe.layouts.layout import with_advice
from calframe.messages.errors import CalframeError, pluralize, warn
from calframe.messages.suggestions import DROP, Fix, suggest
from calframe.prepare.bad_rows import check_rules
from calframe.prepare.evaluation import Evaluation
from calframe.prepare.spec import Spec


def merge_stored_cells(rows: PlainRows, request: Request, stored: pl.LazyFrame) -> pl.LazyFrame:
    """The stored sums, added up by the request's keys."""
    assert request.dimensions == ["bin"], "callers check with `require_rows`"
    cells = stored.select(
        *FORMAT_COLUMNS,
        *read_contents(stored.collect_schema()),
        pl.col("count", "dropped").cast(pl.Int64),
        *map(read_stored_sum, request.sums),
        **rows.key_expressions,
        **({"part": request.part.expr} if request.part else {}),
        bin=pl.col("bin").cast(pl.Int32, strict=False).fill_null(BAD_CELL),
        damaged=~reduce(and_, (rule.holds for rule in (*stored_rules(), *rows.more_rules))).fill_null(False),
    )
    # A damaged row is kept apart from the others, so that it cannot hide in a sum.
    index = [*request.keys(rows.key_columns), "bin", *FORMAT_COLUMNS, *CONTENTS_COLUMNS, "damaged"]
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
    # A new tally keeps the count of dropped rows, and so does a result that shows it.
    if (dropped := int(cells["dropped"].sum())) and not (evaluation.spec.drops_bad_rows or makes_a_tally):
        where = suggest(Fix("To show where", DROP.sets))
        warn(f"These tallies were made without {pluralize(dropped, 'bad row')}.{where}")
    contents = Contents.of(cells)
    if evaluation.spec.cluster_is_off:
        contents = replace(contents, is_clustered=False)
    elif evaluation.design.pools_examples:
        contents = replace(contents, is_clustered=True)
    if contents.is_clustered and evaluation.spec.purpose.has_intervals and not makes_a_tally:
        warn(
            "The rows of these tallies depend on each other, and sums cannot tell how much. So there are no intervals. "
            "For those, use the rows."
            + suggest(Fix("To take the rows as independent", {"cluster": ""}), try_first=False)
        )
    merged = merge_cells(cells.lazy(), [*keys, "bin"], request.sums).collect()
    return Tally(request, keys, merged, binning, contents=contents)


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
