"""A piece of a dataset that can be read alone, here or on another machine."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from calframe.core.columns import col
from calframe.core.steps import Step
from calframe.io.reader import PATH, Reader, RowRange
from calframe.values.keys import as_number_label, cast_key, is_text


@dataclass(frozen=True, eq=False)
class Partition:
    """Whole files, or a range of the rows of one."""

    readers: tuple[Reader, ...]
    range: RowRange
    types: pl.Schema
    """The dataset's, before its steps."""
    keys: Collection[str]
    respelled: Collection[str]
    """Keys of text in which a number must have one spelling, since some file stores it as a float."""
    steps: tuple[Step, ...]
    limit: int | None = None

    def scan(self) -> pl.LazyFrame:
        frame = pl.concat(self._scan_alike(alike) for alike in _alike(self.readers))
        if self.respelled:
            frame = frame.with_columns(as_number_label(col(name)).alias(name) for name in self.respelled)
        frame = frame if self.limit is None else frame.head(self.limit)
        for step in self.steps:
            frame = step.apply(frame)
        return frame

    @property
    def constants(self) -> Mapping[str, object]:
        """The columns known to hold one value."""
        first, *rest = map(_given, self.readers)
        shared = {name: value for name, value in first.items() if all(each.get(name, ()) == value for each in rest)}
        made = {name for step in self.steps for name in step.outputs} | set(self.respelled)
        return {name: value for name, value in {**shared, **self.range.constants}.items() if name not in made}

    @property
    def most_rows(self) -> int | None:
        return None if any(step.repeats_rows for step in self.steps) else self.range.rows

    def by_file(self) -> list[Self]:
        if len(self.readers) == 1:
            return [self]
        return [replace(self, readers=(reader,), range=RowRange()) for reader in self.readers]

    def _scan_alike(self, readers: Sequence[Reader]) -> pl.LazyFrame:
        first, (rows, offset, _) = readers[0], self.range
        if offset is None or rows is None:
            frame = first.scan_with(readers[1:], self.types)
        else:
            frame = first.scan_range(offset, rows, self.types)
        found = frame.collect_schema()

        def column(name: str, dtype: pl.DataType) -> pl.Expr:
            if name in first.schema or (name in found and name in first.given):
                return _settled(col(name), found[name], dtype, name in self.keys)
            values = pl.Series([reader.given.get(name) for reader in readers], strict=False)
            if values.n_unique() == 1:
                return _settled(pl.lit(values[0], values.dtype), values.dtype, dtype, key=True)
            by_path = pl.col(PATH).replace_strict([reader.file.path for reader in readers], values)
            return _settled(by_path, values.dtype, dtype, key=True)

        own = {*first.schema, *first.given}
        differing = [
            column(name, dtype).alias(name)
            for name, dtype in self.types.items()
            if found.get(name) != dtype or name not in own or (readers[1:] and name not in found)
        ]
        frame = frame.with_columns(differing) if differing else frame
        return frame if found == self.types else frame.select(map(col, self.types))


def _settled(value: pl.Expr, stored: pl.DataType, settled: pl.DataType, key: bool) -> pl.Expr:
    if is_text(stored) and isinstance(settled, pl.Datetime):
        return value.cast(pl.String).str.to_datetime(time_unit=settled.time_unit, time_zone=settled.time_zone)
    if stored.is_float() and settled == pl.String:
        return value.cast(pl.String).str.strip_suffix(".0")
    if stored.is_nested():
        # Only a lenient cast fills in the fields that this file's structs lack.
        return value.cast(settled, strict=False)
    return cast_key(value, stored, settled) if key and stored != settled else value.cast(settled)


def _given(reader: Reader) -> dict[str, object]:
    return {name: value for name, value in reader.given.items() if name not in reader.schema}


def _alike(readers: Sequence[Reader]) -> Iterator[Sequence[Reader]]:
    """Runs of files that one scan can read, which is much faster than a scan for each."""
    start = 0
    for position, reader in enumerate(readers):
        if position > start and not readers[start].joins(reader):
            yield readers[start:position]
            start = position
    yield readers[start:]
