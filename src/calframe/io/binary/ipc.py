"""Arrow IPC files, in the file format and in the stream format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import polars as pl

from calframe.io.binary.arrow import carrier_type, describe_source, empty_frame
from calframe.io.binary.columnar import BatchReader, ColumnarReader, blame_arrow, read_schema
from calframe.io.binary.meanings import with_meanings
from calframe.io.reader import Format, Reader
from calframe.io.storage import File
from calframe.io.stores import has_empty_name

_STREAM_MAGIC = b"\xff\xff\xff\xff"


def _open(files: Sequence[File]) -> list[Reader]:
    return list(map(_open_one, files))


def _open_one(file: File) -> Reader:
    import pyarrow as pa

    is_stream = file.head(4) == _STREAM_MAGIC
    with _open_batches(file, is_stream) as batches:
        schema = batches and batches.schema
    read = partial(_read_batches, file, is_stream)
    stored = describe_source(schema)
    if (
        is_stream
        or has_empty_name(file.path)
        or any(carrier_type(field.type) != field.type for field in schema or pa.schema([]))
    ):
        reader: Reader = BatchReader.of(file, empty_frame(schema).schema, read, **stored)
    else:
        reader = ColumnarReader(file, read_schema(pl.scan_ipc, file), pl.scan_ipc, **stored)
    return with_meanings(reader, lambda name, _: (batch[name] for batch in read([name])))


@contextmanager
def _open_batches(file: File, is_stream: bool) -> Iterator[Any]:
    """pyarrow's reader. None for a file that only polars can open, with 128-bit integers or a column from `pd.cut`."""
    import pyarrow as pa

    # A file on disk is mapped, so that the columns that are not wanted are not read.
    with blame_arrow(file), file.open() if file.remote else pa.memory_map(file.path) as source:
        try:
            batches = pa.ipc.open_stream(source) if is_stream else pa.ipc.open_file(source)
        except (pa.ArrowNotImplementedError, TypeError):
            if is_stream:
                raise
            batches = None
        yield batches


def _read_batches(file: File, is_stream: bool, _: list[str]) -> Iterator[Any]:
    with _open_batches(file, is_stream) as batches:
        yield from batches if is_stream else map(batches.get_batch, range(batches.num_record_batches))


ARROW = Format("Arrow", (".arrow", ".arrows", ".ipc", ".feather"), _open, magic=(b"ARROW1", _STREAM_MAGIC))
