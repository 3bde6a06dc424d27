"""A list of requests in, checked tallies out, from one scan of each partition.

It has two forms. `Executor.tally` collects, here or on Dask. `plan_tally` extends the caller's plan
instead, and `Executor.finish_plan` checks the result when that plan runs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from calframe.core.columns import SINGLE_GROUP
from calframe.core.grids import Grid, bin_dimension
from calframe.core.packing import BAD_CELL, MOST_CELLS
from calframe.core.steps import Where
from calframe.core.tally import set_bad_rows_aside
from calframe.engine.budget import SomeGroups, scan_within_budget
from calframe.engine.checks.check import Scanned
from calframe.engine.checks.registry import CHECKS, with_needs_of_checks
from calframe.engine.quantiles import merge_into_bins, quantile_sums, refine_at_quantiles, with_known_edges
from calframe.engine.refiner import refine, request_first_scan
from calframe.engine.request import Request, Tally
from calframe.engine.scan import Scan
from calframe.engine.stored import check_stored_tally, merge_stored_cells
from calframe.io.dataset import Dataset
from calframe.io.runner import Runner
from calframe.messages.errors import CalframeError
from calframe.prepare.evaluation import Evaluation
from calframe.values.text import Query


@dataclass(eq=False)
class Executor:
    """Reads the rows for one run of one question. It remembers which checks it has made, so that it makes each once."""

    runner: Runner = field(default_factory=Runner)
    expects_rows: bool = False
    """Whether to warn if there are no rows."""
    _checked_request: Request | None = None
    """The first request that saw every row. The checks of the data are made on its tally."""
    _bad_rows_seen: bool = False

    def tally(self, evaluation: Evaluation, requests: Sequence[Request]) -> Iterator[Tally]:
        """A tally for each request, in order.

        One with too many cells comes as several shards, with no group in common.
        """
        evaluation = evaluation.prepare_columns(keys=[request.part for request in requests if request.part])
        if not evaluation.has_rows:
            for request in requests:
                cells = self.query(evaluation, partial(merge_stored_cells, evaluation.rows, request))
                yield self.check_cells(evaluation, request, cells)
            return
        rows, edges = evaluation.rows, self._find_edges_first(evaluation, requests)
        first_requests = [_for_first_scan(evaluation, request, edges.get(request)) for request in requests]
        if self._checked_request is None and first_requests and first_requests[0].where is None:
            rows, first_requests[0] = with_needs_of_checks(evaluation, first_requests[0])
        original = dict(zip(first_requests, requests, strict=True))
        scan = partial(scan_within_budget, evaluation.dataset, self.runner, rows)
        for found in scan(first_requests):
            is_shard = isinstance(found, SomeGroups)
            for tally in refine([self.check_cells(evaluation, *answer, is_shard) for answer in found.items()], scan):
                request = original[tally.request]
                if request.has_quantile_bins and request not in edges:
                    yield merge_into_bins(request, tally)
                else:
                    yield replace(tally, request=request, binning=request.binning, edges=edges.get(request))

    def tally_all_groups(self, evaluation: Evaluation, requests: Sequence[Request]) -> list[Tally]:
        """One tally for each request, with all its groups, however many cells that takes."""
        shards: dict[Request, list[Tally]] = {request: [] for request in requests}
        for tally in self.tally(evaluation, requests):
            shards[tally.request].append(tally)
        return [Tally.concatenate(own) for own in shards.values()]

    def query(self, evaluation: Evaluation, query: Query) -> pl.DataFrame:
        """Run any other query on each partition of the table, and stack the results."""
        return pl.concat(self.runner.query(query, self.runner.partitions(evaluation.dataset)))

    def finish_plan(self, evaluation: Evaluation, request: Request, cells: pl.DataFrame) -> Tally:
        """Check the cells that `plan_tally` gave. If they prove too coarse, the rows are read again."""
        if not evaluation.has_rows:
            return self.check_cells(evaluation, request, cells)
        first = self.check_cells(evaluation, _for_first_scan(evaluation, request), cells)

        def scan(requests: list[Request]) -> Iterator[dict[Request, pl.DataFrame]]:
            return scan_within_budget(_only_groups_of(cells, evaluation), self.runner, evaluation.rows, requests)

        (tally,) = refine([first], scan)
        return replace(tally, request=request, binning=request.binning)

    def check_cells(
        self, evaluation: Evaluation, request: Request, cells: pl.DataFrame, is_shard: bool = False
    ) -> Tally:
        """Check the cells that a scan or a plan gave, and set the bad rows aside if they may be dropped."""
        if cells.height > MOST_CELLS:
            raise CalframeError(f"The groups and bins make over {MOST_CELLS:,} cells at once. Group by fewer columns.")
        if self._checked_request is None and request.where is None:
            self._checked_request = request
        if evaluation.has_rows:
            is_good = pl.col(request.dimensions[0]) != BAD_CELL
            has_bad_rows = not cells.select(is_good.all()).item()
            good_cells = set_bad_rows_aside(cells, is_good, request.sums)
            tally = Tally(request, request.keys(evaluation.keys), good_cells, request.binning)
        else:
            has_bad_rows, tally = False, check_stored_tally(evaluation, request, cells, self.runner)
        has_new_bad_rows = has_bad_rows and not self._bad_rows_seen
        self._bad_rows_seen |= has_bad_rows
        scanned = Scanned(evaluation, tally, cells, has_new_bad_rows, self.expects_rows, self.runner, is_shard)
        for check in CHECKS:
            if check.on_every_tally or request is self._checked_request:
                check.conclude(scanned)
        return _with_one_empty_group(tally) if tally.cells.is_empty() and tally.keys == [SINGLE_GROUP] else tally

    def _find_edges_first(self, evaluation: Evaluation, requests: Sequence[Request]) -> dict[Request, pl.DataFrame]:
        """The quantile edges of requests that have other dimensions too.

        Finding those alone takes one more scan, but refining the cells of all the dimensions would cost more.
        """
        crossed = [request for request in requests if request.has_quantile_bins and request.grid]
        alone = [Request((), binning=each.binning, part=each.part, most_groups=each.most_groups) for each in crossed]
        found = self.tally_all_groups(evaluation, alone) if alone else []
        return {request: tally.edges for request, tally in zip(crossed, found, strict=True) if tally.edges is not None}


def plan_tally(evaluation: Evaluation, request: Request) -> pl.LazyFrame:
    """The cells of a request's first scan, as a query on the caller's plan."""
    if not evaluation.has_rows:
        return merge_stored_cells(evaluation.rows, request, evaluation.dataset.scan())
    rows, first = with_needs_of_checks(evaluation, _for_first_scan(evaluation, request))
    return Scan(rows, [first]).plan(evaluation.dataset)


def _with_one_empty_group(tally: Tally) -> Tally:
    """With no rows and no keys there is still one group, whose count is 0."""
    dimensions = tally.request.dimensions
    zeros = (pl.exclude(dimensions).fill_null(strategy="zero"), pl.col(dimensions).fill_null(BAD_CELL))
    return replace(tally, cells=tally.cells.clear(1).with_columns(zeros))


def _only_groups_of(cells: pl.DataFrame, evaluation: Evaluation) -> Dataset:
    """The dataset with only the groups in these cells.

    A filter on a lazy result may have let the plan skip others' files.
    """
    seen = zip(evaluation.rows.keys, evaluation.keys, strict=False)
    kept = [key.expr.is_in(cells[column].unique().implode(), nulls_equal=True) for key, column in seen if key.is_column]
    return evaluation.dataset.with_step(Where(pl.all_horizontal(kept))) if kept else evaluation.dataset


def _for_first_scan(evaluation: Evaluation, request: Request, edges: pl.DataFrame | None = None) -> Request:
    """The request as its first scan needs it, with all its dimensions in its grid."""
    if edges is not None:
        return with_known_edges(request, edges)
    if request.binning and request.has_quantile_bins:
        sums = quantile_sums(weighted=evaluation.rows.weight is not None)
        return request_first_scan(request.with_sums(*sums), refine_at_quantiles(request.binning.edges))
    if request.binning:
        request = replace(request, grid=Grid(bin=bin_dimension(request.binning), **request.grid), binning=None)
    return request_first_scan(request, request.refinement) if request.refinement else request
