"""Running one query on every shard of a dump."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias, TypeVar

import polars as pl

from calframe.core.columns import first_line
from calframe.errors import UnreadableError
from calframe.execution.progress import tracked
from calframe.io.dump import Dump, Shard
from calframe.io.part import DECODE_ERRORS, decoding

T = TypeVar("T")
R = TypeVar("R")
Query: TypeAlias = Callable[[Shard], pl.LazyFrame]

SHARD_ROWS = 8_000_000
"""A streaming group-by with many cells grows with its rows; at this many it stays near half a gigabyte."""


class Runner:
    """Runs tasks in this process, one after another. polars spreads each over the cores."""

    def shards(self, dump: Dump, rows: int = SHARD_ROWS) -> list[Shard]:
        return dump.shards(rows)

    def map(self, task: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results, in the order of the items."""
        return map(task, items)

    def collect(self, query: Query, shards: Sequence[Shard]) -> Iterator[pl.DataFrame]:
        return tracked(self.map(partial(collect_shard, query), shards), len(shards))


def collect_shard(query: Query, shard: Shard) -> pl.DataFrame:
    """Run a query. If it fails, find out whether a file is to blame, and which."""
    try:
        return query(shard).collect()
    except DECODE_ERRORS as error:
        if not shard.piece.files:
            raise
        for single in shard.by_file():
            with decoding(single.piece.files[0]):
                for _ in single.piece.scan().collect_batches():
                    pass
        raise UnreadableError(f"Cannot compute the columns asked for: {first_line(error)}") from error
