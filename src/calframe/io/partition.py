"""A piece of a dataset that can be read alone, here or on another machine."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from calframe.core.columns import col
from calframe.core.steps import Step, apply_steps
from calframe.io.lazy_source import scan_pieces
from calframe.io.named_arrays import is_named_array
from calframe.io.reader import PATH, VERBATIM, Reader, RowRange
from calframe.values.class_names import as_class, categories_of
from calframe.values.keys import align_keys, cast_key, is_text

_MOST_SCANS = 32
"""polars' time for a plan grows with the square of its scans."""
_SMALL_BYTES = 16_000_000


@dataclass(frozen=True, eq=False)
class Partition:
    """Whole files, or a range of the rows of one."""

    readers: tuple[Reader, ...]
    range: RowRange
    types: pl.Schema
    """The dataset's types, before its steps."""
    keys: Collection[str]
    mixed_keys: Mapping[str, Sequence[pl.DataType]]
    """Keys that are read as text, with the other types that some files store. Each value is given one spelling."""
    steps: tuple[Step, ...]
    limit: int | None = None

    def scan(self) -> pl.LazyFrame:
        runs = list(_runs_sharing_a_scan(self.readers))
        if len(runs) > _MOST_SCANS:
            frame = pl.concat(map(self._scan_in_one_step, _group_small_runs(runs)))
        else:
            frame = pl.concat(map(self._scan_together, runs))
        for name, others in self.mixed_keys.items():
            spelled, *_ = align_keys((col(name), pl.String()), *((col(name), dtype) for dtype in others))
            frame = frame.with_columns(spelled.alias(name))
        if self.limit is None:
            return apply_steps(self.steps, frame)
        return apply_steps([step.for_few_rows() for step in self.steps], frame.head(self.limit))

    def head(self, rows: int) -> Self:
        """About its first rows, counted before the steps. A scan of thousands of files is slow to start."""
        share = rows / max(self.range.rows or 0, rows)
        return replace(self, readers=self.readers[: math.ceil(share * len(self.readers))], limit=rows)

    @property
    def constants(self) -> Mapping[str, object]:
        """The columns known to hold one value."""
        first, *rest = map(_path_only_columns, self.readers)
        shared = {name: value for name, value in first.items() if all(other.get(name, ()) == value for other in rest)}
        known = {**shared, **self.range.constants}
        changed = {name for step in self.steps for name in step.outputs} | set(self.mixed_keys)
        changed |= {name for name, value in known.items() if isinstance(value, int) and self.types.get(name) == pl.Enum}
        changed |= {name for reader in self.readers for name in (*reader.class_names, *reader.conversions)}
        return {name: value for name, value in known.items() if name not in changed}

    @property
    def most_rows(self) -> int | None:
        """An upper bound on the rows after the steps, if one is known."""
        return None if any(step.repeats_rows for step in self.steps) else self.range.rows

    def by_file(self) -> list[Self]:
        """A partition for each of its files."""
        if len(self.readers) == 1:
            return [self]
        return [replace(self, readers=(reader,), range=RowRange()) for reader in self.readers]

    def _scan_in_one_step(self, runs: list[Sequence[Reader]]) -> pl.LazyFrame:
        """Hide the scans of some small files from the plan. They run as a query of their own."""
        if len(runs) == 1:
            return self._scan_together(runs[0])
        return scan_pieces(
            lambda names: [pl.concat(map(self._scan_together, runs)).select(map(col, names)).collect()], self.types
        )

    def _scan_together(self, readers: Sequence[Reader]) -> pl.LazyFrame:
        """Scan files that can share a scan, with every column of the dataset in the dataset's type."""
        first, (rows, offset, _) = readers[0], self.range
        if offset is None or rows is None:
            frame = first.scan_with(readers[1:], self.types)
        else:
            frame = first.scan_range(offset, rows, self.types)
        if first.row_index:
            frame = frame.with_row_index(first.row_index, offset or 0)
        if first.conversions:
            frame = frame.with_columns(value.alias(name) for name, value in first.conversions.items())
        if numbered := first.numbered_columns:
            frame = frame.with_columns(
                *(col(name).alias(VERBATIM + name) for name in numbered if VERBATIM + name in self.types),
                *(as_class(col(name), names) for name, names in numbered.items()),
            )
        found, stored = frame.collect_schema(), first.types

        def column(name: str, dtype: pl.DataType) -> pl.Expr:
            if name in stored or (name in found and name in first.path_columns):
                return _cast_column(col(name), found[name], dtype, name in self.keys)
            values = pl.Series([reader.path_columns.get(name) for reader in readers], strict=False)
            if values.n_unique() == 1:
                return _cast_column(pl.lit(values[0], values.dtype), values.dtype, dtype, key=True)
            by_path = pl.col(PATH).replace_strict([reader.file.path for reader in readers], values)
            return _cast_column(by_path, values.dtype, dtype, key=True)

        own = {*stored, *first.path_columns}
        differing = [
            column(name, dtype).alias(name)
            for name, dtype in self.types.items()
            if found.get(name) != dtype or name not in own or (readers[1:] and name not in found)
        ]
        frame = frame.with_columns(differing) if differing else frame
        return frame if found == self.types else frame.select(map(col, self.types))


def _cast_column(value: pl.Expr, stored: pl.DataType, wanted: pl.DataType, key: bool) -> pl.Expr:
    """Cast a file's column to the type that it has in the whole dataset."""
    if is_named_array(stored):
        return value.ext.storage().cast(wanted, strict=False)
    if stored.is_integer() and (names := categories_of(wanted)):
        return as_class(value, names)
    if is_text(stored) and isinstance(wanted, pl.Datetime):
        return value.cast(pl.String).str.to_datetime(time_unit=wanted.time_unit, time_zone=wanted.time_zone)
    if stored.is_float() and wanted == pl.String:
        return value.cast(pl.String).str.strip_suffix(".0")
    if stored.is_decimal() and wanted.is_float():
        # By way of text, since dividing by a power of ten may miss the nearest float.
        return value.cast(pl.String).cast(wanted)
    if stored.is_nested():
        # Only a lenient cast fills in the fields that this file's structs lack.
        return value.cast(wanted, strict=False)
    return cast_key(value, stored, wanted) if key and stored != wanted else value.cast(wanted)


def _path_only_columns(reader: Reader) -> dict[str, object]:
    return {name: value for name, value in reader.path_columns.items() if name not in reader.schema}


def _runs_sharing_a_scan(readers: Sequence[Reader]) -> Iterator[Sequence[Reader]]:
    """Runs of files that one scan can read, which is much faster than a scan for each."""
    start = 0
    for position, reader in enumerate(readers):
        if position > start and not readers[start].can_share_scan(reader):
            yield readers[start:position]
            start = position
    yield readers[start:]


def _group_small_runs(runs: list[Sequence[Reader]]) -> Iterator[list[Sequence[Reader]]]:
    """Consecutive runs that are small enough to be held together."""
    group: list[Sequence[Reader]] = []
    size = 0
    for run in runs:
        own = sum(reader.file.size for reader in run)
        if group and (len(group) == _MOST_SCANS or size + own > _SMALL_BYTES):
            yield group
            group, size = [], 0
        group.append(run)
        size += own
    yield group
