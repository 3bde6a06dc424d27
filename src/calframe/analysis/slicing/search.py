"""Testing slices of one or two columns against the other rows, many columns to a scan."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

import polars as pl

from calframe.analysis.slicing.conditions import Conditions
from calframe.core.grids import Dimension, Grid
from calframe.core.sums import COUNT, WEIGHTS
from calframe.core.tally import merge_cells
from calframe.engine import Evaluation, Executor, Request
from calframe.metrics.departure import DEPARTURE_SUMS, P_VALUE, logit_dimension, measure_departures

Which: TypeAlias = tuple[int, ...]
"""The positions of one or two of the search's columns."""

SIDES = ("first", "second")
SLICE = ["first", "first_condition", "second", "second_condition"]
"""Names a slice by its columns' and conditions' positions. A single condition has -1 for the second."""
STANDS_OUT = (P_VALUE < pl.col("alpha")) & pl.col("is_worse")

FEWEST_ROWS = 30
_AS_AT_FIRST = ["alpha", "whole_count"]
_CROSSED_CODES = 1_000
EQUAL_SCORES = logit_dimension(4)


@dataclass(frozen=True, eq=False)
class Search:
    """Its methods' `findings` are a table for each round, with a slice for the groups that had one left."""

    evaluation: Evaluation
    """Its rows carry each column's code."""
    executor: Executor
    columns: list[Conditions]
    tolerance: float
    groups: int = 1
    rows: int = 0
    score_cells: int = 1
    """These three bound the cells, once a tally has shown them."""

    @classmethod
    def of(cls, evaluation: Evaluation, executor: Executor, columns: list[Conditions], tolerance: float) -> Self:
        codes = {code_column(at): each.code for at, each in enumerate(columns)}
        return cls(evaluation.with_rows(extras=codes), executor, columns, tolerance)

    def tally(self, wanted: Sequence[Which], like: Request) -> Iterator[tuple[Which, pl.DataFrame]]:
        """The occupied cells by the codes of each column or pair; in shares, if there are very many groups."""
        requests = {}
        for together, served in self._crossings(wanted).items():
            codes = {code_column(at): Dimension(pl.col(code_column(at)), self.columns[at].codes) for at in together}
            grid = Grid(**codes, cell=EQUAL_SCORES, **like.grid)
            most_cells = self._combinations(together) * self.score_cells * like.grid.size
            requests[replace(like, grid=grid, most_cells=min(self.rows, most_cells))] = served
        for tally in self.executor.tally(self.evaluation, list(requests)):
            cells = tally.cells.lazy().filter(WEIGHTS.col > 0).drop("dropped")
            for which in requests[tally.request]:
                index = [*tally.keys, *map(code_column, which), "cell", *like.grid]
                yield which, merge_cells(cells, index, like.sums).collect()

    def retest(self, kept: pl.DataFrame, findings: list[pl.DataFrame], by_block: bool = False) -> pl.DataFrame:
        """Those slices that still stand out, among the rows that the findings leave."""
        slices = {tuple(at for at in key if at >= 0): own for key, own in kept.group_by(SIDES)}
        like = Request(DEPARTURE_SUMS, prepare=(self.marker(findings), partial(_leave_out, finding_columns(findings))))
        tallies = self.tally(sorted(slices), like.by_block() if by_block else like)
        tested = (self.test(which, cells, slices[which]) for which, cells in tallies)
        table, index = pl.concat([kept.clear().drop(_AS_AT_FIRST), *tested]), [*self.evaluation.keys, *SLICE]
        return table.join(kept.select(*index, *_AS_AT_FIRST), on=index, nulls_equal=True).filter(STANDS_OUT)

    def test(self, which: Which, cells: pl.DataFrame, only: pl.DataFrame | None = None) -> pl.DataFrame:
        """Each slice of these columns, or `only` some, against the other rows of its group."""
        keys, within = self.evaluation.keys, ["cell", *(["block"] if "block" in cells.columns else [])]
        parts, by = cells.lazy(), list(map(code_column, which))
        for position, (at, side) in enumerate(zip(which, SIDES, strict=False)):
            code, condition = code_column(at), f"{side}_condition"
            codes = pl.int_ranges("low", pl.col("high") + 1, dtype=pl.Int32).alias(code)
            members = self.columns[at].table.select(pl.int_range(pl.len(), dtype=pl.Int32).alias(condition), codes)
            members = members if only is None else members.join(only, on=condition, how="semi")
            by[position] = condition
            parts = merge_cells(
                parts.join(members.explode(code).lazy(), on=code), [*keys, *by, *within], DEPARTURE_SUMS
            )
        second = {"second": which[1]} if len(which) > 1 else {"second": -1, "second_condition": -1}
        parts, index = parts.with_columns(first=which[0], **second), [*keys, *SLICE]
        parts = parts if only is None else parts.join(only.lazy(), on=index, how="semi", nulls_equal=True)
        whole = merge_cells(cells.lazy(), [*keys, *within], DEPARTURE_SUMS)
        rows = cells.lazy().group_by(keys).agg(rows=COUNT.sum())
        tested = measure_departures(parts, whole, index, keys, self.tolerance).join(rows, on=keys, nulls_equal=True)
        return tested.filter(COUNT >= FEWEST_ROWS, COUNT < pl.col("rows")).collect()

    def about(self, side: str, name: str) -> pl.Expr:
        """A column of the conditions' tables, for a slice's first or second condition."""
        condition = pl.col(f"{side}_condition")
        return pl.coalesce(
            pl.when(pl.col(side) == at).then(pl.lit(each.table[name]).gather(condition, null_on_oob=True))
            for at, each in enumerate(self.columns)
        )

    def marker(self, findings: list[pl.DataFrame]) -> Callable[[pl.LazyFrame], pl.LazyFrame]:
        """What adds the `finding_columns` to rows. It holds nothing of the search, since it may be sent to a worker."""
        keys = self.evaluation.keys
        ends = {f"{side}_{end}": self.about(side, end) for side in SIDES for end in ("low", "high")}
        return partial(_mark_findings, keys, [found.select(*keys, *SIDES, **ends) for found in findings])

    def _crossings(self, wanted: Sequence[Which]) -> dict[Which, list[Which]]:
        """Which columns to tally together, and whom each such tally serves. A few cost little more than two do."""
        crossings: dict[Which, list[Which]] = {}
        for which in wanted:
            unions = {own: tuple(sorted({*own, *which})) for own in crossings}
            with_room = [own for own in crossings if self._combinations(unions[own]) <= _CROSSED_CODES]
            # The one that has to gain the fewest columns; or else none, which starts a new one.
            host = min(with_room, key=lambda own: len(unions[own]) - len(own), default=())
            served = [*crossings.pop(host, []), which]
            crossings.setdefault(unions.get(host, which), []).extend(served)
        return crossings

    def _combinations(self, which: Which) -> int:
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
        for side in SIDES:
            for at in set(slices[side]) - {-1}:
                holds &= (pl.col(side) != at) | pl.col(code_column(at)).is_between(f"{side}_low", f"{side}_high")
        rows = rows.join(slices.lazy(), on=keys, how="left", nulls_equal=True).with_columns(holds.alias(name))
        rows = rows.drop(slices.drop(keys).columns)
    return rows
