"""Where a dump's rows come from, cut into pieces that can be read alone."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, Self

import polars as pl

from calframe.core.columns import require_columns
from calframe.io.storage import File


@dataclass(frozen=True, eq=False)
class Piece:
    scan: Callable[[], pl.LazyFrame]
    rows: int | None = None
    constants: Mapping[str, object] = field(default_factory=dict)
    """Columns known to hold one value."""
    files: tuple[File, ...] = ()
    by_file: Callable[[], list["Piece"]] = list
    """The same rows, a piece for each file, to find which of several is at fault."""


class Source(Protocol):
    @property
    def schema(self) -> pl.Schema: ...

    def reading(self, columns: Collection[str], keys: Collection[str]) -> Self:
        """Refuse missing columns, and prepare to give those that exist."""

    def verified(self) -> Self:
        """Check against every row what was judged from a sample. Gives `self` if nothing changes."""

    def scan(self) -> pl.LazyFrame: ...

    def pieces(self, rows: int) -> list[Piece]:
        """Cut into pieces of about `rows` rows, in order."""


@dataclass(frozen=True, eq=False)
class Frame:
    """Rows that the user holds already."""

    frame: pl.DataFrame | pl.LazyFrame

    @cached_property
    def schema(self) -> pl.Schema:
        return self.frame.collect_schema()

    def reading(self, columns: Collection[str], keys: Collection[str]) -> Self:
        require_columns(columns, self.schema)
        return self

    def verified(self) -> Self:
        return self

    def scan(self) -> pl.LazyFrame:
        return self.frame.lazy()

    def pieces(self, rows: int) -> list[Piece]:
        # A slice of someone else's query could run all of it again, and in another order.
        if isinstance(self.frame, pl.LazyFrame):
            return [Piece(self.scan)]
        return [Piece(piece.lazy, piece.height) for piece in list(self.frame.iter_slices(rows)) or [self.frame]]
