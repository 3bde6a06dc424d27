"""Frames and arrays that the user already holds in memory."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from calframe.io.binary.arrow import describe_source, empty_frame, scan_batches, to_frame
from calframe.io.binary.meanings import with_meanings
from calframe.io.reader import Reader, RowRange
from calframe.io.sequences import arrays_to_table
from calframe.io.storage import File
from calframe.messages.errors import CalframeError, first_line

IN_MEMORY = File("", "the data", 0)
_WRAPPED_TIMES = "a pyarrow dataset can change the years of INT96 times. Pass the files' path instead"


@dataclass(frozen=True, eq=False)
class FrameReader(Reader):
    frame: pl.DataFrame | pl.LazyFrame

    def scan(self) -> pl.LazyFrame:
        return self.frame.lazy()

    def may_skip_files_by(self, column: str) -> bool:
        # Only the plan's text shows what it reads. Any source but plain Parquet may have hidden partitions.
        plan = self.scan().explain(optimized=False)
        return f"{column}=" in plan or plan.count("SCAN") > plan.count("Parquet SCAN")

    def ranges(self, rows: int, keys: Collection[str]) -> list[RowRange]:
        # A slice of someone else's query could run all of it again, and in another order.
        if isinstance(self.frame, pl.LazyFrame):
            return [RowRange()]
        height = self.frame.height
        return [RowRange(min(rows, height - offset), offset) for offset in range(0, max(height, 1), rows)]


def open_frame(data: Any) -> Reader:
    """A reader for a polars or pandas frame, Arrow data, or a mapping of arrays."""
    pandas, datasets = sys.modules.get("pandas"), sys.modules.get("pyarrow.dataset")
    try:
        if isinstance(data, Mapping):
            data = arrays_to_table(data)
        elif pandas and isinstance(data, pandas.DataFrame):
            return _open_pandas(data)
        elif datasets and isinstance(data, datasets.Dataset):
            return _open_arrow_dataset(data)
        elif not isinstance(data, pl.DataFrame | pl.LazyFrame) and hasattr(data, "__arrow_c_stream__"):
            return _open_arrow_table(data, {})
    except CalframeError:
        raise
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise CalframeError(f"Cannot convert the data: {first_line(error)}. Give each column one type.") from error
    if not isinstance(data, pl.DataFrame | pl.LazyFrame):
        raise CalframeError(
            f"Cannot read data of type {type(data).__name__}. Pass a polars or pandas frame, an Arrow table, paths, or "
            'a dict that names each array, such as {"score": p, "label": y}.'
        )
    return with_meanings(FrameReader(IN_MEMORY, data.collect_schema(), data))


def _open_pandas(frame: Any) -> Reader:
    """The columns, after any levels of the index that have a name of their own."""
    import pyarrow as pa

    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    names, columns, unusable = [], [], {}
    for name, values in (*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()):
        names.append(str(name))
        try:
            columns.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, TypeError, OverflowError) as error:
            columns.append(pa.nulls(len(frame)))
            unusable[str(name)] = f"its values have no one type ({first_line(error)}). Convert it, as with astype(str)"
    return _open_arrow_table(pa.table(columns, names), unusable)


def _open_arrow_table(data: Any, unusable: dict[str, str]) -> Reader:
    import pyarrow as pa

    frame = to_frame(table := data if isinstance(data, pa.Table) else pa.table(data))
    reader = FrameReader(IN_MEMORY, frame.schema, frame, unusable=unusable, **describe_source(table.schema))
    return with_meanings(reader, lambda name, _: table[name].chunks)


def _open_arrow_dataset(dataset: Any) -> Reader:
    unusable = dict.fromkeys(_list_wrapped_times(dataset), _WRAPPED_TIMES)
    schema = pl.Schema(empty_frame(dataset.schema).schema | dict.fromkeys(unusable, pl.Null()))
    rows = scan_batches(lambda names: dataset.to_batches(columns=names), schema)
    reader = FrameReader(IN_MEMORY, schema, rows, unusable=unusable, **describe_source(dataset.schema))
    return with_meanings(reader, lambda name, _: (batch[name] for batch in dataset.to_batches(columns=[name])))


def _list_wrapped_times(dataset: Any) -> list[str]:
    """The columns of Spark's INT96 times that a dataset gives as nanoseconds, in which the year 9999 becomes 1816."""
    fine = [field.name for field in dataset.schema if getattr(field.type, "unit", None) == "ns"]
    first = next(dataset.get_fragments(), None) if fine and hasattr(dataset, "files") else None
    footer = getattr(first, "metadata", None)
    return [own.path for own in footer.schema if own.physical_type == "INT96" and own.path in fine] if footer else []
