"""What a file format is, and what it offers for each of its files."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import polars as pl

from calframe.core.steps import INTERNAL
from calframe.io.storage import File

DECODE_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
PATH = f"{INTERNAL}path"
VERBATIM = f"{INTERNAL}verbatim_"
"""Starts the name of a column that holds another just as the file spells it."""
VALUES_PER_ROW = 4
"""A row of wide vectors weighs as much as many plain rows, which have about this many values."""


class RowRange(NamedTuple):
    """Consecutive rows of one file."""

    rows: int | None = None
    """None where only reading them would tell."""
    offset: int | None = None
    """None for the whole file."""
    constants: Mapping[str, object] = {}


@dataclass(frozen=True, eq=False)
class Reader:
    """One opened file."""

    file: File
    schema: pl.Schema
    given: Mapping[str, object] = field(default_factory=dict, kw_only=True)
    """Columns that its path gives. One of the same name in the file wins."""
    syntax: ClassVar[str | None] = None
    """`csv` or `json`, for formats whose types are judged from text."""

    def scan(self) -> pl.LazyFrame:
        raise NotImplementedError

    def scan_range(self, offset: int, rows: int, types: pl.Schema) -> pl.LazyFrame:
        return self.scan_with([], types).slice(offset, rows)

    def scan_with(self, others: Sequence[Self], types: pl.Schema) -> pl.LazyFrame:
        """Read this file and others that `joins` it in one scan, with their `PATH`s if there are others.

        It may include the given columns, in their `types`.
        """
        return self.scan()

    def joins(self, other: "Reader") -> bool:
        return False

    def ranges(self, rows: int, keys: Collection[str]) -> list[RowRange]:
        """Cut the file into runs of about this many rows, saying which of the keys are constant in each."""
        return [RowRange()]

    def row_count(self) -> int:
        with decoding(self.file):
            return int(self.scan().select(pl.len()).collect().item())

    def class_names(self, column: str) -> list[str]:
        """What a column's whole numbers stand for, if the file says."""
        return []

    def counted(self) -> Self:
        """Ready to be cut into ranges, however small it is."""
        return self

    def reading(self, columns: Collection[str], keys: Collection[str]) -> Self:
        """Prepare to give these columns, and to keep the keys among them as they were typed."""
        return self

    def verified(self) -> Self:
        """Check against every row what was judged from a sample. Gives `self` if nothing changes."""
        return self

    def whole(self) -> Self:
        """Prepare to give every column, with types that hold for every row."""
        return self

    def verbatim(self) -> Self:
        """Also give a `VERBATIM` twin of each column, if the format is text."""
        return self


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    """In lower case. A folder's files of other kinds are passed over."""
    open: Callable[[Sequence[File]], Sequence[Reader]]
    claims: Callable[[File], bool] | None = None
    """Recognises a file. By default its suffix does."""
    magic: tuple[bytes, ...] = ()
    """How a file starts, which tells its format whatever it is called."""
    sift: Callable[[list[File]], list[File]] | None = None
    """Takes the format's bookkeeping out of a folder's files."""


@contextmanager
def decoding(file: File) -> Iterator[None]:
    """Blame a library's failure on the file."""
    try:
        yield
    except DECODE_ERRORS as error:
        raise file.unreadable(error) from error
