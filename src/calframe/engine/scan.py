"""One scan of the rows for several requests: as a single plan, or a partition at a time."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from calframe.core.grids import Grid
from calframe.core.hashing import hash_keys
from calframe.core.rows import SINGLE_GROUP_KEY, PlainRows
from calframe.core.tally import merge_cells, tally
from calframe.engine.request import Request
from calframe.io.dataset import Dataset
from calframe.io.partition import Partition
from calframe.io.runner import PARTITION_ROWS

PACKED_ROWS = 1_000_000
"""From this many rows on, and for a LazyFrame of unknown size, a lazy plan packs its keys.

That is faster, but a filter on those keys no longer reaches the scan.
"""
BATCH_ROWS = 2_000_000
"""Requests that share a scan take turns on this many rows at a time."""

_MERGED_FROM = 1_000_000
"""Partial tallies are not merged before they hold this many cells."""


class TooManyCellsError(Exception):
    """Carries the first request's tally so far, which shows which keys to shard its groups by."""


@dataclass(frozen=True)
class Shard:
    """Some of the groups: those whose `keys` hash to `position`, out of `count` shards."""

    keys: tuple[str, ...]
    position: int
    count: int
    is_one_piece: bool = False
    """Whether one partition holds all its rows, so that no tallies are merged."""


@dataclass(frozen=True, eq=False)
class Scan:
    """Tallies several requests from one reading of the rows. Each request's `grid` must have all its dimensions.

    It holds no dataset, since it is sent to workers.
    """

    rows: PlainRows
    requests: Sequence[Request]
    shard: Shard | None = None
    most_cells: float = math.inf
    """With more cells than this, it gives up with a `TooManyCellsError`."""

    def plan(self, dataset: Dataset) -> pl.LazyFrame:
        """The tally of a lone request, as one lazy query."""
        (request,), tallies = self.requests, []
        for partition in dataset.partitions(PARTITION_ROWS):
            large = partition.range.rows >= PACKED_ROWS if partition.range.rows else not dataset.files
            keys = zip(self.rows.key_columns, self.rows.keys, strict=False)
            packable = [column for column, key in keys if large and not any(map(dataset.may_skip_files_by, key.inputs))]
            tallies.append(self._tally(request, *self._plain_rows(partition), partition.most_rows, packable))
        # Two at a time, since one merge of them all would hold every partition's cells at once.
        while len(tallies) > 1:
            tallies = [self._merge(request, tallies[at : at + 2]) for at in range(0, len(tallies), 2)]
        return tallies[0]

    def read(self, partition: Partition) -> list[pl.DataFrame]:
        """Each request's tally of one partition."""
        rows, constants = self._plain_rows(partition)
        if len(self.requests) == 1:
            return [self._tally(self.requests[0], rows, constants, partition.most_rows).collect()]
        # Every expression is computed once, and each request then groups the results. That goes a batch at a time,
        # since queries that share a scan within polars buffer more of it the longer it is.
        rows, requests = self._precompute_expressions(rows)

        def tally_batch(batch: pl.DataFrame) -> list[pl.DataFrame]:
            # The part is not packed. It usually has few values, and coding those for each batch would cost more than it
            # saves.
            packable = self.rows.key_columns
            plans = [self._tally(each, batch.lazy(), constants, batch.height, packable) for each in requests]
            return pl.collect_all(plans)

        batches = rows.collect_batches(chunk_size=BATCH_ROWS, maintain_order=False)
        return self.merge_tallies(map(tally_batch, batches)) or tally_batch(pl.DataFrame(schema=rows.collect_schema()))

    def merge_tallies(self, pieces: Iterable[list[pl.DataFrame]]) -> list[pl.DataFrame]:
        """Merge the tallies of partitions or batches, request by request."""

        def count_cells(tallies: list[pl.DataFrame]) -> int:
            return sum(each.height for each in tallies)

        def merge_pending() -> list[pl.DataFrame]:
            by_request = zip(self.requests, zip(*pending, strict=True), strict=False)
            return pl.collect_all(self._merge(request, [each.lazy() for each in own]) for request, own in by_request)

        pending: list[list[pl.DataFrame]] = []
        for piece in pieces:
            pending.append(piece)
            # Merging only when the new cells outnumber the merged ones keeps the total work linear.
            if sum(map(count_cells, pending[1:])) > max(count_cells(pending[0]), _MERGED_FROM):
                pending = [merge_pending()]
                if count_cells(pending[0]) > self.most_cells:
                    raise TooManyCellsError(pending[0][0])
        return merge_pending() if pending else []

    def _plain_rows(self, partition: Partition) -> tuple[pl.LazyFrame, pl.DataFrame]:
        """The rows that all the requests start from, and one row of the keys that hold a single value in them."""
        parts = {request.part_column: request.part for request in self.requests if request.part}
        rows = self.rows.with_extras(parts).select_from(partition.scan())
        schema, known = rows.collect_schema(), partition.constants
        constants = pl.select(
            *([] if self.rows.keys else [SINGLE_GROUP_KEY]),
            *(
                pl.lit(known[key.name]).cast(schema[column]).alias(column)
                for column, key in (*zip(self.rows.key_columns, self.rows.keys, strict=False), *parts.items())
                if key.is_column and key.name in known and not schema[column].is_temporal()
            ),
        )
        rows = rows.with_columns(pl.lit(key.item(), key.dtype).alias(key.name) for key in constants)
        for prepare in dict.fromkeys(each for request in self.requests for each in request.prepare):
            rows = prepare(rows)
        return rows, constants

    def _precompute_expressions(self, rows: pl.LazyFrame) -> tuple[pl.LazyFrame, list[Request]]:
        """The rows with a column for each expression of the requests, and the requests in terms of those columns."""
        computed: dict[int, pl.Expr] = {}
        columns: dict[int, pl.Expr] = {}

        def column(expr: pl.Expr) -> pl.Expr:
            name = f"computed {len(computed)}"
            computed.setdefault(id(expr), expr.alias(name))
            return columns.setdefault(id(expr), pl.col(name))

        def on_columns(request: Request) -> Request:
            sums = tuple(each if each.term is None else replace(each, term=column(each.term)) for each in request.sums)
            grid = Grid({name: replace(each, index=column(each.index)) for name, each in request.grid.items()})
            where = None if request.where is None else column(request.where)
            return replace(request, sums=sums, grid=grid, where=where)

        requests = list(map(on_columns, self.requests))
        parts = (request.part_column for request in requests)
        kept = {*self.rows.key_columns, "valid", "weight", "count", "copies", *parts}
        return rows.select(*(name for name in rows.collect_schema() if name in kept), *computed.values()), requests

    def _tally(
        self,
        request: Request,
        rows: pl.LazyFrame,
        constants: pl.DataFrame,
        most_rows: int | None,
        packable: Collection[str] | None = None,
    ) -> pl.LazyFrame:
        keys = request.keys(self.rows.key_columns)
        if request.part:
            rows = rows.with_columns(part=pl.col(request.part_column))
            constants = constants.rename({request.part_column: "part"}, strict=False)
        if self.shard:
            hashed = hash_keys(self.shard.keys, rows.collect_schema())
            rows = rows.filter(hashed % self.shard.count == self.shard.position)
        return tally(
            rows if request.where is None else rows.filter(request.where),
            keys,
            request.grid,
            request.sums,
            constants=constants.select(key for key in keys if key in constants),
            packable=keys if packable is None else packable,
            most_rows=most_rows,
            keeps_codes=request.takes_codes and bool(self.shard and self.shard.is_one_piece),
        )

    def _merge(self, request: Request, tallies: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
        index = [*request.keys(self.rows.key_columns), *request.grid]
        return merge_cells(pl.concat(tallies), index, request.sums) if len(tallies) > 1 else tallies[0]
