"""Running one query on every partition of a dataset."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import polars as pl

from calframe.io.dataset import Dataset
from calframe.io.frames import IN_MEMORY
from calframe.io.partition import Partition
from calframe.io.progress import track_scan
from calframe.io.reader import DECODE_ERRORS, blame_file
from calframe.io.storage import is_full_disk, list_changed
from calframe.messages.errors import BadRowsError, UnreadableError, first_line
from calframe.values.text import Query

T = TypeVar("T")
R = TypeVar("R")

PARTITION_ROWS = 8_000_000
"""A streaming group-by with many cells grows with its rows. At this many it stays near half a gigabyte."""


class Runner:
    """Runs tasks in this process, one after another. polars spreads each over the cores."""

    def partitions(self, dataset: Dataset, rows: int | None = PARTITION_ROWS) -> list[Partition]:
        return dataset.partitions(rows)

    def map(self, task: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results, in the order of the items."""
        return map(task, items)

    def read(self, task: Callable[[Partition], R], partitions: Sequence[Partition]) -> Iterator[R]:
        """One scan of the data, shown on the progress bar."""
        yield from track_scan(self.map(partial(read_partition, task), partitions), len(partitions))
        refuse_changed_files(partitions)

    def query(self, query: Query, partitions: Sequence[Partition]) -> Iterator[pl.DataFrame]:
        return self.read(partial(_collect, query), partitions)


def read_partition(task: Callable[[Partition], R], partition: Partition) -> R:
    """Run a task. If it fails, find out whether a file is to blame, and which."""
    with _blame_a_file(partition):
        return task(partition)


@contextmanager
def reading_unchanged(dataset: Dataset) -> Iterator[None]:
    """Make a runner's checks, for a plan over the whole dataset that is run in another way."""
    (whole,) = dataset.partitions(None)
    with _blame_a_file(whole):
        yield
    refuse_changed_files([whole])


@contextmanager
def _blame_a_file(partition: Partition) -> Iterator[None]:
    try:
        yield
    except DECODE_ERRORS as error:
        if partition.readers[0].file == IN_MEMORY or is_full_disk(error):
            raise
        refuse_changed_files([partition])
        for single in partition.by_file():
            _check_readable(single)
        raise UnreadableError(f"Cannot compute the columns asked for: {first_line(error)}") from error


def _check_readable(partition: Partition) -> None:
    """Raise if the partition's one file is damaged, or has values that the other files' types cannot hold."""
    (reader,) = partition.readers
    try:
        replace(partition, steps=()).scan().sink_batches(lambda batch: None)
    except DECODE_ERRORS as error:
        with blame_file(reader.file):
            reader.scan().sink_batches(lambda batch: None)
        raise reader.file.unreadable(
            f"a column does not fit the type that it has in other files ({first_line(error)}). Store it as one type."
        ) from error


def peek(dataset: Dataset, query: Query) -> pl.DataFrame:
    """Run a query that is cheap, or stops early, on the whole dataset in this process."""
    return read_partition(partial(_collect, query), *dataset.partitions(None))


def retry_with_verified_types(attempt: Callable[[Dataset], R], source: Dataset) -> R:
    """Make an attempt, and one more if it failed because a text file's later rows overturn the types of its first."""
    try:
        return attempt(source)
    except (BadRowsError, UnreadableError, pl.exceptions.PolarsError):
        if (verified := source.verify_types()) is source:
            raise
    return attempt(verified)


def _collect(query: Query, partition: Partition) -> pl.DataFrame:
    return query(partition.scan()).collect()


def refuse_changed_files(partitions: Sequence[Partition]) -> None:
    """Refuse a file that changed during the run.

    Scans that saw two versions would give figures that belong to neither.
    """
    files = dict.fromkeys(reader.file for partition in partitions for reader in partition.readers)
    for file in list_changed([file for file in files if file != IN_MEMORY]):
        raise file.unreadable("it changed while it was being read. Run again once it is complete.")
