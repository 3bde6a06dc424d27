"""A dump: a source of rows, and the steps that turn them into scores and outcomes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from calframe.core.columns import require_columns
from calframe.core.steps import Step
from calframe.io.files import Files
from calframe.io.source import Piece, Source
from calframe.io.storage import File


@dataclass(frozen=True, eq=False)
class Shard:
    """A piece of a dump that one task can read alone, here or on another machine."""

    piece: Piece
    steps: tuple[Step, ...]

    def scan(self) -> pl.LazyFrame:
        return _through(self.piece.scan(), self.steps)

    @property
    def constants(self) -> Mapping[str, object]:
        made = {name for step in self.steps for name in step.outputs}
        return {name: value for name, value in self.piece.constants.items() if name not in made}

    @property
    def most_rows(self) -> int | None:
        return None if any(step.repeats for step in self.steps) else self.piece.rows

    def head(self, rows: int) -> Self:
        scan = self.piece.scan
        return replace(self, piece=replace(self.piece, scan=lambda: scan().head(rows)))

    def by_file(self) -> list[Self]:
        return [replace(self, piece=piece) for piece in self.piece.by_file()] or [self]


@dataclass(frozen=True, eq=False)
class Dump:
    source: Source
    steps: tuple[Step, ...] = ()

    @cached_property
    def schema(self) -> pl.Schema:
        return _through(pl.LazyFrame(schema=self.source.schema), self.steps).collect_schema()

    @property
    def files(self) -> list[File]:
        return [part.file for part in self.source.parts] if isinstance(self.source, Files) else []

    @property
    def is_text(self) -> bool:
        """Whether its types were judged from text rather than stored."""
        return isinstance(self.source, Files) and any(part.is_text for part in self.source.parts)

    def reading(self, columns: Collection[str], keys: Collection[str] = ()) -> Self:
        """Refuse columns that any file lacks. `keys` are those to keep exactly as they were typed."""
        made = {name for step in self.steps for name in step.outputs}
        dump = replace(self, source=self.source.reading([name for name in columns if name not in made], keys))
        require_columns(columns, dump.schema)
        return dump

    def then(self, step: Step, keys: Collection[str] = ()) -> Self:
        dump = self.reading(step.inputs, keys)
        return replace(dump, steps=(*dump.steps, step))

    def before(self, position: int) -> Self:
        return replace(self, steps=self.steps[:position])

    def primed(self) -> Self:
        """Let the steps see the first rows. This is the first thing that reads any."""
        return replace(self, steps=tuple(step.primed(self.before(at).scan()) for at, step in enumerate(self.steps)))

    def pinned(self) -> Self:
        """With the types that a sample cannot settle settled, for rows that leave our hands."""
        return replace(self, source=self.source.pinned()) if isinstance(self.source, Files) else self

    def verified(self) -> Self:
        source = self.source.verified()
        return self if source is self.source else replace(self, source=source)

    def scan(self) -> pl.LazyFrame:
        return _through(self.source.scan(), self.steps)

    def as_one_shard(self) -> Shard:
        def by_file() -> list[Piece]:
            return [single for piece in self.source.pieces(2**62) for single in piece.by_file()]

        return Shard(Piece(self.source.scan, files=tuple(self.files), by_file=by_file), self.steps)

    def shards(self, rows: int) -> list[Shard]:
        return [Shard(piece, self.steps) for piece in self.source.pieces(rows)]


def _through(frame: pl.LazyFrame, steps: tuple[Step, ...]) -> pl.LazyFrame:
    for step in steps:
        frame = step.apply(frame)
    return frame
