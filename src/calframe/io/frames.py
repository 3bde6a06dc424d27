"""Frames and arrays that the user already holds in memory."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from calframe.io.reader import Reader, RowRange
from calframe.io.sequences import arrays_to_table, as_enum
from calframe.io.storage import File
from calframe.messages.errors import CalframeError, first_line

IN_MEMORY = File("", "the data", 0)


@dataclass(frozen=True, eq=False)
class FrameReader(Reader):
    frame: pl.DataFrame | pl.LazyFrame

    def scan(self) -> pl.LazyFrame:
        return self.frame.lazy()

    def ranges(self, rows: int, keys: Collection[str]) -> list[RowRange]:
        # A slice of someone else's query could run all of it again, and in another order.
        if isinstance(self.frame, pl.LazyFrame):
            return [RowRange()]
        height = self.frame.height
        return [RowRange(min(rows, height - offset), offset) for offset in range(0, max(height, 1), rows)]


def open_frame(data: Any) -> Reader:
    """A reader for a polars or pandas frame, Arrow data, or a mapping of arrays."""
    pandas = sys.modules.get("pandas")
    try:
        if isinstance(data, Mapping):
            data = arrays_to_table(data)
        elif pandas and isinstance(data, pandas.DataFrame):
            enums = {str(name): enum for name, dtype in data.dtypes.items() if (enum := as_enum(dtype))}
            data = pl.from_pandas(data, include_index=any(data.index.names), schema_overrides=enums)
        elif not isinstance(data, pl.DataFrame) and hasattr(data, "__arrow_c_stream__"):
            data = pl.DataFrame(data)
    except CalframeError:
        raise
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise CalframeError(f"Cannot convert the data: {first_line(error)}. Give each column one type.") from error
    if not isinstance(data, pl.DataFrame | pl.LazyFrame):
        raise CalframeError(
            f"Cannot read data of type {type(data).__name__}. Pass a polars or pandas frame, an Arrow table, paths, or "
            'a dict that names each array, such as {"score": p, "label": y}.'
        )
    return FrameReader(IN_MEMORY, data.collect_schema(), data)
