"""Testing slices of one or two columns against the other rows, many columns to a scan."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

import polars as pl

from calframe.analysis.slicing.conditions import Conditions
from calframe.calls import Evaluation, Executor, Request
from calframe.core.grids import Dimension, Grid
from calframe.core.sums import COUNT, WEIGHTS
from calframe.core.tally import merge_cells
from calframe.metrics.departure.cells import DEPARTURE_SUMS, logit_dimension
from calframe.metrics.departure.departures import P_VALUE, measure_departures

ColumnSet: TypeAlias = tuple[int, ...]
"""The positions of one or two of the search's columns."""

CONDITION_SIDES = ("first", "second")
SLICE_ID = ["first", "first_condition", "second", "second_condition"]
"""The columns that identify a slice, by the positions of its columns and conditions.

A single condition has -1 for the second.
"""
STANDS_OUT = (P_VALUE < pl.col("alpha")) & pl.col("is_worse")

FEWEST_ROWS = 30
_KEPT_FROM_FIRST_TEST = ["alpha", "whole_count"]
_MOST_CROSSED_CODES = 1_000
LOGIT_CELLS = logit_dimension(4)


@dataclass(frozen=True, eq=False)
class SliceSearch:
    """The columns to search, and the means to test their slices.

    Where a method takes `findings`, those are a table for each round so far, with one slice for each group that had one
    left.
    """

    evaluation: Evaluation
    """Its rows carry each column's code as an extra."""
    executor: Executor
    columns: list[Conditions]
    tolerance: float
    groups: int = 1
    rows: int = 0
    score_cells: int = 1
    """The numbers of groups, rows and logit cells, once a tally has shown them.

    They bound the cells of later tallies.
    """
    least_shares: pl.DataFrame | None = None
    """For weighted rows: the keys, and the `least_share` of a group that holds enough negatives to be tested."""

    @classmethod
    def of(cls, evaluation: Evaluation, executor: Executor, columns: list[Conditions], tolerance: float) -> Self:
        codes = {code_column(at): each.code for at, each in enumerate(columns)}
        return cls(evaluation.with_rows(extras=codes), executor, columns, tolerance)

    def tally(self, wanted: Sequence[ColumnSet], template: Request) -> Iterator[tuple[ColumnSet, pl.DataFrame]]:
        """The occupied cells by the codes of each column or pair, with `template`'s sums.

        Very many groups come in shards.
        """
        requests = {}
        for together, served in self._plan_crossings(wanted).items():
            codes = {code_column(at): Dimension(pl.col(code_column(at)), self.columns[at].codes) for at in together}
            grid = Grid(**codes, cell=LOGIT_CELLS, **template.grid)
            most_cells = self._combinations(together) * self.score_cells * template.grid.size
            requests[replace(template, grid=grid, most_cells=min(self.rows, most_cells))] = served
        for tally in self.executor.tally(self.evaluation, list(requests)):
            cells = tally.cells.lazy().filter(WEIGHTS.col > 0).drop("dropped")
            for which in requests[tally.request]:
                index = [*tally.keys, *map(code_column, which), "cell", *template.grid]
                yield which, merge_cells(cells, index, template.sums).collect()

    def retest(self, kept: pl.DataFrame, findings: list[pl.DataFrame], by_block: bool = False) -> pl.DataFrame:
        """The slices that still stand out among the rows that are in no finding."""
        slices = {tuple(at for at in key if at >= 0): own for key, own in kept.group_by(CONDITION_SIDES)}
        template = Request(
            DEPARTURE_SUMS, prepare=(self.build_marker(findings), partial(_leave_out, finding_columns(findings)))
        )
        tallies = self.tally(sorted(slices), template.by_block() if by_block else template)
        tested = (self.test(which, cells, slices[which]) for which, cells in tallies)
        table, index = (
            pl.concat([kept.clear().drop(_KEPT_FROM_FIRST_TEST), *tested]),
            [*self.evaluation.keys, *SLICE_ID],
        )
        return table.join(kept.select(*index, *_KEPT_FROM_FIRST_TEST), on=index, nulls_equal=True).filter(STANDS_OUT)

    def test(self, which: ColumnSet, cells: pl.DataFrame, only: pl.DataFrame | None = None) -> pl.DataFrame:
        """Each slice of these columns, or `only` some, against the other rows of its group."""
        keys, within = self.evaluation.keys, ["cell", *(["block"] if "block" in cells.columns else [])]
        parts, by = cells.lazy(), list(map(code_column, which))
        for position, (at, side) in enumerate(zip(which, CONDITION_SIDES, strict=False)):
            code, condition = code_column(at), f"{side}_condition"
            codes = pl.int_ranges("low", pl.col("high") + 1, dtype=pl.Int32).alias(code)
            members = self.columns[at].table.select(pl.int_range(pl.len(), dtype=pl.Int32).alias(condition), codes)
            members = members if only is None else members.join(only, on=condition, how="semi")
            by[position] = condition
            parts = merge_cells(
                parts.join(members.explode(code).lazy(), on=code), [*keys, *by, *within], DEPARTURE_SUMS
            )
        second = {"second": which[1]} if len(which) > 1 else {"second": -1, "second_condition": -1}
        parts, index = parts.with_columns(first=which[0], **second), [*keys, *SLICE_ID]
        parts = parts if only is None else parts.join(only.lazy(), on=index, how="semi", nulls_equal=True)
        whole = merge_cells(cells.lazy(), [*keys, *within], DEPARTURE_SUMS)
        rows = cells.lazy().group_by(keys).agg(rows=COUNT.sum())
        tested = measure_departures(parts, whole, index, keys, self.tolerance).join(rows, on=keys, nulls_equal=True)
        if self.least_shares is not None:
            tested = tested.join(self.least_shares.lazy(), on=keys, nulls_equal=True)
            tested = tested.filter(COUNT >= pl.col("least_share").fill_null(0) * pl.col("rows")).drop("least_share")
        return tested.filter(COUNT >= FEWEST_ROWS, COUNT < pl.col("rows")).collect()

    def condition_field(self, side: str, name: str) -> pl.Expr:
        """A column of the conditions' tables, looked up for a slice's first or second condition."""
        condition = pl.col(f"{side}_condition")
        return pl.coalesce(
            pl.when(pl.col(side) == at).then(pl.lit(each.table[name]).gather(condition, null_on_oob=True))
            for at, each in enumerate(self.columns)
        )

    def build_marker(self, findings: list[pl.DataFrame]) -> Callable[[pl.LazyFrame], pl.LazyFrame]:
        """A function that adds the `finding_columns` to rows.

        It holds nothing of the search, since it may be sent to a worker.
        """
        keys = self.evaluation.keys
        ends = {f"{side}_{end}": self.condition_field(side, end) for side in CONDITION_SIDES for end in ("low", "high")}
        return partial(_mark_findings, keys, [found.select(*keys, *CONDITION_SIDES, **ends) for found in findings])

    def _plan_crossings(self, wanted: Sequence[ColumnSet]) -> dict[ColumnSet, list[ColumnSet]]:
        """Which columns to tally together, and the wanted sets that each such tally serves.

        Tallying three or four columns together costs little more than tallying two.
        """
        crossings: dict[ColumnSet, list[ColumnSet]] = {}
        for which in wanted:
            unions = {own: tuple(sorted({*own, *which})) for own in crossings}
            with_room = [own for own in crossings if self._combinations(unions[own]) <= _MOST_CROSSED_CODES]
            # Join the crossing that has to gain the fewest columns. If none has room, start a new one.
            host = min(with_room, key=lambda own: len(unions[own]) - len(own), default=())
            served = [*crossings.pop(host, []), which]
            crossings.setdefault(unions.get(host, which), []).extend(served)
        return crossings

    def _combinations(self, which: ColumnSet) -> int:
        return self.groups * math.prod(self.columns[at].codes for at in which)


def finding_columns(findings: Sequence[pl.DataFrame]) -> list[str]:
    """For each round, the column that says whether its slice holds a row."""
    return [f"in_finding_{number}" for number in range(len(findings))]


def code_column(position: int) -> str:
    return f"code_{position}"


def _leave_out(marks: list[str], rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.filter(~pl.any_horizontal(marks)) if marks else rows


def _mark_findings(keys: list[str], findings: list[pl.DataFrame], rows: pl.LazyFrame) -> pl.LazyFrame:
    for name, slices in zip(finding_columns(findings), findings, strict=True):
        holds = pl.col("first").is_not_null()
        for side in CONDITION_SIDES:
            for at in set(slices[side]) - {-1}:
                holds &= (pl.col(side) != at) | pl.col(code_column(at)).is_between(f"{side}_low", f"{side}_high")
        rows = rows.join(slices.lazy(), on=keys, how="left", nulls_equal=True).with_columns(holds.alias(name))
        rows = rows.drop(slices.drop(keys).columns)
    return rows
