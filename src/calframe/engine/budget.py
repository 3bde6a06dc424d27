"""Scans in bounded memory.

Requests that would make too many cells together get separate scans. If one request alone would, its groups are cut into
shards: by their files where those keep them apart, and otherwise by a hash, with a scan for each shard.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TypeAlias

import polars as pl

from calframe.core.rows import PlainRows
from calframe.engine.request import Request
from calframe.engine.scan import Scan, Shard, TooManyCellsError
from calframe.io.dataset import Dataset
from calframe.io.partition import Partition
from calframe.io.runner import PARTITION_ROWS, Runner
from calframe.values.keys import is_text

CELL_BUDGET = 2_000_000
"""About how many cells to hold at once."""

_FEW_SUMS, _LARGE_SHARD = 3, 2.5
"""A shard with so few sums may be this many times larger, if it is tallied in one piece and so needs no merging."""
_PROBE_ROWS = 100_000
_SURVEY_SHARDS = 64

_Cut: TypeAlias = Callable[[int | None], list[Partition]]
"""Gives some rows as partitions of about this size, or with None as few as can be."""


class TooManyGroupsError(Exception):
    """A request has more than its `most_groups`. Carries an estimate of how many."""


class SomeGroups(dict[Request, pl.DataFrame]):
    """A scan's cells by request, where they are only a shard of the groups."""


def scan_within_budget(
    dataset: Dataset, runner: Runner, rows: PlainRows, requests: Sequence[Request]
) -> Iterator[dict[Request, pl.DataFrame]]:
    """The cells that each scan found, by request. Usually there is one scan, with every request's whole tally."""
    for together in _group_within_budget(requests):
        scan = Scan(rows, together)
        left = yield from _scan_all_groups(scan, dataset, runner)
        if left is None:
            continue
        if middle := len(together) // 2:
            yield from scan_within_budget(dataset, runner, rows, together[:middle])
            yield from scan_within_budget(dataset, runner, rows, together[middle:])
        else:
            yield from (SomeGroups({together[0]: cells}) for cells in _scan_in_shards(scan, left, runner))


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


@dataclass(frozen=True)
class _Left:
    """What a scan left undone when it met too many cells."""

    cut: _Cut
    seen: pl.DataFrame
    """Some of the first request's cells, which show the keys to shard its groups by."""


_Scanning: TypeAlias = Generator[dict[Request, pl.DataFrame], None, _Left | None]


def _scan_all_groups(scan: Scan, dataset: Dataset, runner: Runner) -> _Scanning:
    """One scan for all the groups. For a large dataset, the first rows show how many cells to expect."""
    cut, (first, *others) = partial(runner.partitions, dataset), scan.requests
    partitions = cut(PARTITION_ROWS)
    is_large = sum(partition.range.rows or 0 for partition in partitions) * len(scan.requests) > 2 * CELL_BUDGET
    can_be_split = bool(others or (is_large and (first.part or scan.rows.keys)))
    if is_large and first.where is None:
        rows, cells = _PROBE_ROWS, first.grid.size
        if can_be_split or not all(dimension.size for dimension in first.grid.values()):
            probes = _run_scan(_without_sums(scan), [partitions[0].head(_PROBE_ROWS)], runner)
            rows, cells = int(probes[0]["count"].sum()), max(probe.height for probe in probes)
            if can_be_split and cells > 0.9 * rows:
                return _Left(cut, probes[0])
        if cells < 0.15 * rows:
            # So few cells stay in the processor's cache however many rows pass, and each query costs about 10 ms.
            partitions = cut(4 * PARTITION_ROWS)
    scan = replace(scan, most_cells=1.5 * CELL_BUDGET) if can_be_split else scan
    return (yield from _scan_families(scan, _find_families(scan, partitions), cut, runner))


def _scan_families(scan: Scan, families: list[list[Partition]], cut: _Cut, runner: Runner) -> _Scanning:
    """Read the families in one pass, and hand on their cells whenever a good many have gathered."""
    pieces = runner.read(scan.read, list(chain(*families)))
    held: list[list[pl.DataFrame]] = []
    handed_on = 0
    for done, family in enumerate(families, 1):
        is_last = done == len(families)
        try:
            # The runner's last check comes after its last piece.
            held.append(scan.merge_tallies(pieces if is_last else islice(pieces, len(family))))
        except TooManyCellsError as error:
            rest = partial(_as_they_are, list(chain(*families[handed_on:])))
            return _Left(rest if handed_on else cut, error.args[0])
        if is_last or sum(cells.height for cells in chain(*held)) > scan.most_cells / 4:
            found = {request: pl.concat(own) for request, *own in zip(scan.requests, *held, strict=True)}
            yield found if is_last and not handed_on else SomeGroups(found)
            held, handed_on = [], done
    return None


def _as_they_are(partitions: list[Partition], _: int | None) -> list[Partition]:
    return partitions


def _find_families(scan: Scan, partitions: list[Partition]) -> list[list[Partition]]:
    """The partitions in families that have no group in common, such as each model's files.

    Their tallies need no merging with each other, and each can be a shard with no further scan.
    """
    first, *others = scan.requests
    if others or first.most_groups < math.inf:
        return [partitions]
    constants, types = [partition.constants for partition in partitions], partitions[0].types
    keys = [key.name for key in (*scan.rows.keys, first.part) if key and key.is_column and key.name in types]
    # Values that are cast, such as the folders 1 and 1.0, could turn out to be one.
    kinds = {key: str if is_text(types[key]) else int for key in keys if is_text(types[key]) or types[key].is_integer()}
    known = [key for key, kind in kinds.items() if all(type(own.get(key)) is kind for own in constants)]
    families: dict[tuple[object, ...], list[Partition]] = {}
    for partition, own in zip(partitions, constants, strict=True):
        families.setdefault(tuple(own[key] for key in known), []).append(partition)
    return list(families.values())


def _scan_in_shards(scan: Scan, left: _Left, runner: Runner) -> Iterator[pl.DataFrame]:
    """A lone request's tally, in pieces that have no group in common.

    One small shard first shows how many are needed.
    """
    (request,), all_keys = scan.requests, scan.requests[0].keys(scan.rows.key_columns)
    keys = _choose_shard_keys(left.seen, all_keys)

    def scan_shard(scan: Scan, position: int, count: int, at_once: bool = False) -> pl.DataFrame:
        # Only the shard's part of each partition is grouped, so the partitions can be that much larger.
        partitions = left.cut(None if at_once else PARTITION_ROWS * count)
        return _run_scan(replace(scan, shard=Shard(keys, position, count, at_once)), partitions, runner)[0]

    survey = scan_shard(_without_sums(scan), 0, _SURVEY_SHARDS)
    # A few huge groups cannot be spread over shards, so they go in one.
    seen = survey.n_unique(all_keys)
    groups, cells = (seen * _SURVEY_SHARDS, survey.height * _SURVEY_SHARDS) if seen >= 4 else (0, 0)
    if groups > 1.25 * request.most_groups:
        raise TooManyGroupsError(groups)
    rows = sum(partition.most_rows or math.inf for partition in left.cut(PARTITION_ROWS))
    shards, large_shards = cells / CELL_BUDGET, max(cells / CELL_BUDGET, rows / PARTITION_ROWS) / _LARGE_SHARD
    at_once = len(request.sums) <= _FEW_SUMS and large_shards < shards and len(left.cut(None)) == 1
    count = max(1, math.ceil(large_shards if at_once else shards))
    for position in range(count):
        yield scan_shard(scan, position, count, at_once)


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
