"""Scans in bounded memory.

Requests that would make too many cells together get separate scans. If one request alone would, its groups are cut into
shards, with a scan for each.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from calframe.core.rows import PlainRows
from calframe.engine.request import Request
from calframe.engine.scan import Scan, Shard, TooManyCellsError
from calframe.io.dataset import Dataset
from calframe.io.partition import Partition
from calframe.io.runner import PARTITION_ROWS, Runner

CELL_BUDGET = 2_000_000
"""About how many cells to hold at once."""

_PROBE_ROWS = 100_000
_SURVEY_SHARDS = 64


class TooManyGroupsError(Exception):
    """A request has more than its `most_groups`. Carries an estimate of how many."""


def scan_within_budget(
    dataset: Dataset, runner: Runner, rows: PlainRows, requests: Sequence[Request]
) -> Iterator[dict[Request, pl.DataFrame]]:
    """The cells that each scan found, by request. Usually there is one scan, with every request's whole tally."""
    for together in _group_within_budget(requests):
        scan = Scan(rows, together)
        try:
            tallies = _scan_all_groups(scan, dataset, runner)
        except TooManyCellsError as error:
            partial_tally = error.args[0]
        else:
            yield dict(zip(together, tallies, strict=True))
            continue
        if middle := len(together) // 2:
            yield from scan_within_budget(dataset, runner, rows, together[:middle])
            yield from scan_within_budget(dataset, runner, rows, together[middle:])
        else:
            keys = _choose_shard_keys(partial_tally, together[0].keys(rows.key_columns))
            yield from ({together[0]: cells} for cells in _scan_in_shards(scan, keys, dataset, runner))


def _group_within_budget(requests: Sequence[Request]) -> Iterator[list[Request]]:
    """Runs of requests whose `most_cells` stay within the budget."""
    together: list[Request] = []
    for request in requests:
        if together and sum(each.most_cells for each in (*together, request)) > CELL_BUDGET:
            yield together
            together = []
        together.append(request)
    if together:
        yield together


def _scan_all_groups(scan: Scan, dataset: Dataset, runner: Runner) -> list[pl.DataFrame]:
    """One scan for all the groups. For a large dataset, the first rows show how many cells to expect."""
    partitions, (first, *others) = runner.partitions(dataset), scan.requests
    is_large = sum(partition.range.rows or 0 for partition in partitions) * len(scan.requests) > 2 * CELL_BUDGET
    can_be_split = bool(others or (is_large and (first.part or scan.rows.keys)))
    if is_large and first.where is None:
        probes = _run_scan(_without_sums(scan), [replace(partitions[0], limit=_PROBE_ROWS)], runner)
        rows, cells = int(probes[0]["count"].sum()), max(probe.height for probe in probes)
        if can_be_split and cells > 0.9 * rows:
            raise TooManyCellsError(probes[0])
        if cells < 0.15 * rows:
            # So few cells stay in the processor's cache however many rows pass, and each query costs about 10 ms.
            partitions = runner.partitions(dataset, 4 * PARTITION_ROWS)
    return _run_scan(replace(scan, most_cells=1.5 * CELL_BUDGET) if can_be_split else scan, partitions, runner)


def _scan_in_shards(scan: Scan, keys: tuple[str, ...], dataset: Dataset, runner: Runner) -> Iterator[pl.DataFrame]:
    """A lone request's tally, in pieces that have no group in common.

    One small shard first shows how many are needed.
    """
    (request,) = scan.requests
    survey = _scan_one_shard(_without_sums(scan), Shard(keys, 0, _SURVEY_SHARDS), dataset, runner)
    # A few huge groups cannot be spread over shards, so they go in one.
    seen = survey.n_unique(request.keys(scan.rows.key_columns))
    groups, cells = (seen * _SURVEY_SHARDS, survey.height * _SURVEY_SHARDS) if seen >= 4 else (0, 0)
    if groups > 1.25 * request.most_groups:
        raise TooManyGroupsError(groups)
    count = max(1, math.ceil(cells / CELL_BUDGET))
    for position in range(count):
        yield _scan_one_shard(scan, Shard(keys, position, count), dataset, runner)


def _scan_one_shard(scan: Scan, shard: Shard, dataset: Dataset, runner: Runner) -> pl.DataFrame:
    """Tally one shard. Only its part of each partition is grouped, so the partitions can be that much larger."""
    return _run_scan(replace(scan, shard=shard), runner.partitions(dataset, PARTITION_ROWS * shard.count), runner)[0]


def _run_scan(scan: Scan, partitions: list[Partition], runner: Runner) -> list[pl.DataFrame]:
    return scan.merge_tallies(runner.read(scan.read, partitions))


def _without_sums(scan: Scan) -> Scan:
    """The same scan, only counting the stored rows in each cell. That is enough to foresee its memory."""
    requests = [replace(request, sums=()) for request in scan.requests]
    return replace(scan, rows=replace(scan.rows, count=None), requests=requests)


def _choose_shard_keys(cells: pl.DataFrame, keys: list[str]) -> tuple[str, ...]:
    """One key with many values if there is one, since polars can filter on it before decoding the rest.

    Otherwise all.
    """
    widest = max(keys, key=lambda key: cells[key].n_unique())
    return (widest,) if cells[widest].n_unique() >= 64 * _SURVEY_SHARDS else tuple(keys)
