"""Drawing the samples from which a table's layout is recognised."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from calframe.core.columns import col
from calframe.core.hashing import stable_hash
from calframe.core.steps import INTERNAL
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.messages.errors import CalframeError
from calframe.recognition.reading import FEW_ROWS
from calframe.recognition.sample import Sample

_MOST_ROWS, _FEWEST_ROWS = 20_000, 2_000
_MOST_VALUES = 1_000_000
"""This limits a sample of wide rows to fewer of them."""
_POSITION = f"{INTERNAL}position"


@dataclass(eq=False)
class Sampler:
    dataset: Dataset
    """It is replaced as columns are sampled, so that a text file need not be parsed for them again."""
    listed_classes: Sequence[object]

    def samples(self, columns: list[str]) -> Iterator[Sample]:
        """The first rows, and then rows from all over.

        If the columns cannot be read together, those that fail are left out.
        """
        readable = self._prepare_readable(columns)
        columns = [name for name in self.dataset.schema if name in readable]
        size = self._sample_size(columns)
        first = peek(self.dataset, lambda rows: rows.select(map(col, columns)).head(size + 1))
        yield Sample(first, first.height <= size, self.listed_classes)
        yield Sample(self._draw_from_all_rows(columns, size), True, self.listed_classes)

    def _prepare_readable(self, columns: list[str]) -> list[str]:
        try:
            self.dataset = self.dataset.prepare_columns(columns)
        except CalframeError:
            return [name for column in columns for name in self._prepare_readable([column])] if columns[1:] else []
        return columns

    def _sample_size(self, columns: list[str]) -> int:
        lists = [name for name in columns if self.dataset.schema[name] in (pl.List, pl.Array)]
        first = peek(self.dataset, lambda rows: rows.select(map(col, lists)).head(1)) if lists else pl.DataFrame()
        width = len(columns) + sum(len(vector) for row in first.rows() for vector in row if vector)
        return min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_VALUES // max(width, 1)))

    def _draw_from_all_rows(self, columns: list[str], size: int) -> pl.DataFrame:
        """Rows at random, and also some rows with any value that is too rare to show among those."""
        total = peek(self.dataset, lambda rows: rows.select(pl.len())).item()
        is_drawn = stable_hash(pl.col(_POSITION), pl.UInt32()) % total < size

        def numbered(rows: pl.LazyFrame) -> pl.LazyFrame:
            return rows.select(map(col, columns)).with_row_index(_POSITION)

        drawn = peek(self.dataset, lambda rows: numbered(rows).filter(is_drawn))
        sample = Sample(drawn, is_final=True)
        usual = {name: sample.column(name).drop_nulls().mode() for name in sample.categorical_columns}
        is_rare = [
            col(name) != pl.lit(value.head(1)).first()
            for name, value in usual.items()
            if len(value) and (sample.column(name) != value.head(1)).sum() < FEW_ROWS
        ]
        if is_rare:
            rare = peek(self.dataset, lambda rows: numbered(rows).filter(pl.any_horizontal(is_rare)))
            drawn = pl.concat([drawn, *(rare.filter(condition).head(FEW_ROWS) for condition in is_rare)])
        return drawn.unique(_POSITION, maintain_order=True).drop(_POSITION)
