"""Any input as a dump, and results that stay lazy when the input was."""

import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

import polars as pl
from polars.io.plugins import register_io_source

from calframe.core.columns import col, first_line
from calframe.errors import BadRowsError, CalframeError, UnreadableError
from calframe.execution.runner import collect_shard
from calframe.io.dump import Dump
from calframe.io.files import Files
from calframe.io.source import Frame


class ArrowStream(Protocol):
    """An Arrow table, a pandas frame, or anything else that exports Arrow data."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


FilePath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = FilePath | Sequence[FilePath]
Eager: TypeAlias = pl.DataFrame | ArrowStream | Paths | Dump
Data: TypeAlias = pl.LazyFrame | Eager
Table: TypeAlias = pl.DataFrame | pl.LazyFrame

P = ParamSpec("P")
T = TypeVar("T")

_ORIGINS: dict[int, Dump] = {}
"""The dumps behind the LazyFrames that we made, so that those can still be sharded and name their files."""


class TableCall(Protocol[P]):
    @overload
    def __call__(self, data: pl.LazyFrame, *args: P.args, **kwargs: P.kwargs) -> pl.LazyFrame: ...
    @overload
    def __call__(self, data: Eager, *args: P.args, **kwargs: P.kwargs) -> pl.DataFrame: ...


def table_call(function: Callable[Concatenate[Data, P], Table]) -> TableCall[P]:
    """Tell type checkers that a LazyFrame gives a LazyFrame, and anything else a DataFrame."""
    return cast(TableCall[P], function)


def as_paths(data: object) -> list[str] | None:
    items: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(item) for item in items] if all(isinstance(item, str | os.PathLike) for item in items) else None


def as_dump(data: Data) -> Dump:
    if isinstance(data, Dump):
        return data
    if isinstance(data, pl.LazyFrame | pl.DataFrame):
        return _ORIGINS.get(id(data)) or Dump(Frame(data))
    if (paths := as_paths(data)) is not None:
        return Dump(Files.open(paths))
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(data, pandas.DataFrame):
            return Dump(Frame(pl.from_pandas(data, include_index=any(data.index.names))))
        if hasattr(data, "__arrow_c_stream__"):
            return Dump(Frame(pl.DataFrame(cast(Any, data))))
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise CalframeError(f"Cannot convert the data: {first_line(error)}. Give each column one type.") from error
    raise CalframeError(
        f"Cannot read a {type(data).__name__}. Pass a polars or pandas frame, an Arrow table, or paths; "
        "for plain sequences, use calframe.arrays."
    )


def remembered(frame: pl.LazyFrame, dump: Dump) -> pl.LazyFrame:
    """Let `as_dump` recognise this very frame. Any further polars call makes a new one, which it will not."""
    _ORIGINS[id(frame)] = dump
    weakref.finalize(frame, _ORIGINS.pop, id(frame))
    return frame


def reading_carefully(dump: Dump, read: Callable[[Dump], T]) -> T:
    """Read a dump. Before blaming its rows, make sure that it was not our first look at a text file."""
    try:
        return read(dump.primed())
    except (BadRowsError, UnreadableError, pl.exceptions.PolarsError):
        verified = dump.verified()
        if verified is dump:
            raise
    return read(verified.primed())


def peek(dump: Dump, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
    """Run a query that is cheap, or stops early, on the whole dump in this process."""
    return reading_carefully(
        dump, lambda primed: collect_shard(lambda shard: query(shard.scan()), primed.as_one_shard())
    )


def deliver(lazy: bool, schema: Mapping[str, pl.DataType], compute: Callable[[], pl.DataFrame]) -> Table:
    return pl.defer(compute, schema=dict(schema)) if lazy else compute()


def deferred_rows(schema: pl.Schema, batches: Callable[[list[str]], Iterator[pl.DataFrame]]) -> pl.LazyFrame:
    """Like `pl.defer`, but streaming. `batches` is told which columns are wanted."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = schema.names() if columns is None else columns
        for batch in batches(wanted):
            if limit is not None:
                batch, limit = batch.head(limit), limit - batch.height
            yield (batch if predicate is None else batch.filter(predicate)).select(map(col, wanted))
            if limit is not None and limit <= 0:
                return

    return register_io_source(source, schema=schema)


def is_lazy(*inputs: object) -> bool:
    """Whether any input is a LazyFrame, or a mapping that holds one."""
    return any(
        is_lazy(*each.values()) if isinstance(each, Mapping) else isinstance(each, pl.LazyFrame) for each in inputs
    )


def without_rows(data: T) -> T:
    """Stand an empty frame in for each LazyFrame, to learn a result's columns without running it."""
    if isinstance(data, Mapping):
        return cast(T, {name: without_rows(each) for name, each in data.items()})
    return cast(T, pl.DataFrame(schema=data.collect_schema())) if isinstance(data, pl.LazyFrame) else data
