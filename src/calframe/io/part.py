"""What every file format offers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, Self

import polars as pl

from calframe.io.storage import File

DECODE_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


@dataclass(frozen=True)
class Span:
    """Consecutive rows of one file."""

    rows: int | None = None
    """None where only reading them would tell."""
    offset: int | None = None
    """None for the whole file."""
    constants: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Part:
    """One file of a dump."""

    file: File
    schema: pl.Schema
    is_text: ClassVar[bool] = False

    def scan(self) -> pl.LazyFrame:
        raise NotImplementedError

    def scan_with(self, others: Sequence[Self], path_column: str | None) -> pl.LazyFrame:
        """Read this file and others that `joins` it, in one scan."""
        raise NotImplementedError

    def joins(self, other: "Part") -> bool:
        return False

    def spans(self, rows: int, keys: Collection[str]) -> list[Span]:
        """Cut the file into runs of about this many rows, saying which of the keys are constant in each."""
        return [Span()]

    def row_count(self) -> int:
        with decoding(self.file):
            return int(self.scan().select(pl.len()).collect().item())

    def reading(self, columns: Collection[str], keys: Collection[str]) -> Self:
        """Prepare to give these columns, and to keep the keys among them as they were typed."""
        return self

    def pinned(self) -> Self:
        """Settle the types that a sample cannot, for a frame that leaves our hands."""
        return self

    def verified(self) -> Self:
        """Check against every row what was judged from a sample. Gives `self` if nothing changes."""
        return self


@contextmanager
def decoding(file: File) -> Iterator[None]:
    """Blame a library's failure on the file."""
    try:
        yield
    except DECODE_ERRORS as error:
        raise file.unreadable(error) from error
