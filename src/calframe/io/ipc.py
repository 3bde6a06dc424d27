"""Arrow IPC files and streams."""

from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from calframe.io.part import Part, decoding
from calframe.io.storage import File, scratch_path, storage_options

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"


@dataclass(frozen=True, eq=False)
class IpcPart(Part):
    def scan(self) -> pl.LazyFrame:
        return _scan(self.file)


def open_ipc(file: File) -> Part:
    with decoding(file):
        return IpcPart(file, _scan(file).collect_schema())


def _scan(file: File) -> pl.LazyFrame:
    if file.head(4) == STREAM_MAGIC:
        return pl.scan_parquet(_stream_copy(file), glob=False)
    return pl.scan_ipc(file.path, glob=False, hive_partitioning=False, storage_options=storage_options(file))


@lru_cache(maxsize=4096)
def _stream_copy(file: File) -> str:
    """polars cannot scan the stream format, so copy it batch by batch."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = str(scratch_path())
    try:
        with file.open() as stream, pa.ipc.open_stream(stream) as reader, pq.ParquetWriter(path, reader.schema) as copy:
            for batch in reader:
                copy.write_batch(batch)
    except pa.ArrowException as error:
        raise file.unreadable(error) from error
    return path
