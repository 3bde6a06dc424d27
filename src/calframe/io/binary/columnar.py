"""The two ways to read a Parquet or Arrow file: by polars' own scan, or where polars cannot open it, by pyarrow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import polars as pl

from calframe.io import stores
from calframe.io.binary.arrow import ReadBatches, scan_batches
from calframe.io.path_keys import parse_folder_keys, polars_can_read_keys
from calframe.io.reader import PATH, Reader, blame_file
from calframe.io.storage import File


@dataclass(frozen=True, eq=False)
class ColumnarReader(Reader):
    polars_scan: Callable[..., pl.LazyFrame]

    def scan(self) -> pl.LazyFrame:
        return _scan_files(self.polars_scan, [self.file])

    def scan_with(self, others: Sequence[Self], types: pl.Schema) -> pl.LazyFrame:
        # Keys that polars reads from the folders itself let it skip files that a filter rules out.
        folders = {key: pl.Int64() if types.get(key) == pl.Int64 else pl.String() for key in self._folder_keys}
        files = [self.file, *(other.file for other in others)]
        return _scan_files(self.polars_scan, files, folders, PATH if others else None)

    def can_share_scan(self, other: Reader) -> bool:
        return (
            isinstance(other, ColumnarReader)
            and (other.schema is self.schema or other.schema == self.schema)
            and (other.class_names, other.stored_types) == (self.class_names, self.stored_types)
            and self.row_index is None is other.row_index
            and (other.polars_scan, other._bucket, other._folder_keys)
            == (self.polars_scan, self._bucket, self._folder_keys)
        )

    @property
    def _bucket(self) -> list[str]:
        return self.file.path.split("/")[:3] if self.file.remote else []

    @cached_property
    def _folder_keys(self) -> list[str]:
        usable = self.path_columns and polars_can_read_keys(self.file.path, self.file.name, self.schema)
        return list(parse_folder_keys(self.file.path)) if usable else []


@dataclass(frozen=True, eq=False)
class BatchReader(Reader):
    rows: Callable[[], pl.LazyFrame]

    @classmethod
    def of(cls, file: File, schema: pl.Schema, read: ReadBatches, **more: Any) -> Self:
        return cls(file, schema, partial(scan_batches, read, schema), **more)

    def scan(self) -> pl.LazyFrame:
        return self.rows()


def read_schema(scan: Callable[..., pl.LazyFrame], file: File) -> pl.Schema:
    with blame_file(file):
        return _scan_files(scan, [file]).collect_schema()


@contextmanager
def blame_arrow(file: File) -> Iterator[None]:
    """Report pyarrow's failure as an error that names this file."""
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise file.unreadable(error) from error


def _scan_files(
    scan: Callable[..., pl.LazyFrame],
    files: Sequence[File],
    folders: dict[str, Any] | None = None,
    path_column: str | None = None,
) -> pl.LazyFrame:
    return scan(
        [file.path for file in files],
        glob=False,
        hive_partitioning=bool(folders),
        hive_schema=folders or None,
        include_file_paths=path_column,
        storage_options=stores.find_settings(files[0].path),
        # polars' own providers could find other credentials than those that listed the files.
        credential_provider=None,
    )
