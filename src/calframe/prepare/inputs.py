"""Any input as a Dataset, and `cf.scan`."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias, cast

import polars as pl
from typing_extensions import TypeVar

from calframe.core.columns import col
from calframe.io.copies import has_copies, keep_copies
from calframe.io.dataset import Dataset
from calframe.io.frames import open_frame
from calframe.io.named_arrays import as_named_array, describe_disagreement
from calframe.io.storage import list_changed
from calframe.messages.errors import CalframeError, hide_own_frames, quote, warn
from calframe.prepare.design.candidates import may_files_differ
from calframe.tools.registry import list_data_files, open_files


class ArrowStream(Protocol):
    """An Arrow table, a pandas frame, or anything else that exports Arrow data."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class HasArray(Protocol):
    """A NumPy array, a Series, a tensor, or anything else that converts to one."""

    def __array__(self) -> Any: ...


Array: TypeAlias = HasArray | Sequence[Any] | Mapping[str, Any]
"""What a column option may hold if the call has no data."""
FilePath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = FilePath | Sequence[FilePath]
Eager: TypeAlias = pl.DataFrame | ArrowStream | Mapping[str, Any] | Paths | Dataset
Data: TypeAlias = pl.LazyFrame | Eager
Table: TypeAlias = pl.DataFrame | pl.LazyFrame
Frame = TypeVar("Frame", bound=Table, default=pl.DataFrame)
"""A public call's result, for type checkers: a LazyFrame if the data is one, and otherwise a DataFrame."""
NO_DATA: Any = None
"""The default of a call that can take arrays in place of its data. The function itself never sees it."""

T = TypeVar("T")

_ORIGINS: dict[int, Dataset] = {}
"""The dataset behind each LazyFrame that we made, by the frame's id, so that it can still be partitioned."""


@hide_own_frames
def scan(source: Paths, *, encoding: str | None = None, sheet: str | None = None) -> pl.LazyFrame:
    """Many files as one LazyFrame.

    It reads every format of docs/files.md, on disk or in object storage. Folders named ``key=value``
    become columns. Types that differ between files are widened, and a column that some files lack
    is null there. Text files are read once now, to settle their types. A Hugging Face ``ClassLabel``
    becomes an Enum of its names. Files that may be different models or splits add the column ``file``.

    The frame remembers its files, also through `top_label`, `one_vs_rest` and `stack_models`. So
    `summary` and the others can still read it a partition at a time, and name the file of a bad row.

    Parameters
    ----------
    source
        A file, a folder, a glob pattern, ``"-"`` for standard input, or a list of these.
    encoding
        For text that is neither Unicode nor Windows-1252.
    sheet
        The sheet to read, in a workbook that has several.

    Returns
    -------
    polars.LazyFrame

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> cf.scan("data/digits").select(pl.col("model").n_unique()).collect().item()
    4
    """
    if as_paths(source) is None:
        raise CalframeError(f"scan takes paths, not a {type(source).__name__}. Other calls take frames as they are.")
    dataset = open_all_columns(source, encoding, sheet)
    for file in dataset.files:
        keep_copies(file)
    return remember_origin(dataset.scan(), dataset)


def open_all_columns(data: Data, encoding: str | None = None, sheet: str | None = None) -> Dataset:
    """Open data whose rows go back to the user. If its files may be models or splits, they gain the column `file`."""
    dataset = as_dataset(data, encoding, sheet)
    for name, reason in dataset.lost_columns.items():
        warn(f"The column {quote(name)} is left out: {reason}.")
    dataset = dataset.without_columns(dataset.lost_columns).prepare_all_columns()
    return dataset.prepare_columns(["file"]) if may_files_differ(dataset) else dataset


def as_paths(data: object) -> list[str] | None:
    """The data as a list of paths. None if it is anything else."""
    items: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(item) for item in items] if all(isinstance(item, str | os.PathLike) for item in items) else None


def as_dataset(data: Data, encoding: str | None = None, sheet: str | None = None) -> Dataset:
    """Open any input. A frame from `scan` goes back to its files, unless they have changed since."""
    if isinstance(data, Dataset):
        return data
    if (paths := as_paths(data)) is not None:
        files = list_data_files(paths, encoding)
        return open_files([replace(file, sheet=sheet) for file in files] if sheet else files)
    if (origin := _ORIGINS.get(id(data))) and not (changed := list_changed(origin.files)):
        return origin
    # The frame would give the old rows of a file that it reads through a copy, or whose footer polars has kept.
    for file in (file for file in (changed if origin else ()) if file.remote or has_copies(file)):
        raise file.unreadable("it has changed since it was scanned. Scan it again.")
    return Dataset.of([open_frame(data)])


def remember_origin(rows: pl.LazyFrame, dataset: Dataset) -> pl.LazyFrame:
    """A dataset's rows as a frame for the user, which `as_dataset` traces back to its files.

    Any further polars call makes a new frame, which is not traced. It must give the same figures, so class names go
    into the frame's types, and the dataset is frozen to the frame's values.
    """
    for column, (names, *others) in dataset.vector_classes.items():
        if others:
            raise CalframeError(f"{describe_disagreement(column, [names, *others])} Scan each on its own.")
        if column in dataset.schema:
            rows = rows.with_columns(as_named_array(col(column), dataset.schema[column], names))
    _ORIGINS[id(rows)] = replace(dataset, is_frozen=True)
    weakref.finalize(rows, _ORIGINS.pop, id(rows))
    return rows


def as_kind_of(data: Frame | Eager, table: Table) -> Frame:
    """The table as a LazyFrame if the data is one, and otherwise as a DataFrame."""
    if isinstance(table, pl.LazyFrame) and not isinstance(data, pl.LazyFrame):
        table = table.collect()
    # Type checkers cannot tell that testing the data also settles `Frame`.
    return cast(Frame, table.lazy() if isinstance(data, pl.LazyFrame) else table)


def is_lazy(*inputs: object) -> bool:
    """Whether any input is a LazyFrame, or a mapping that holds one."""
    return any(
        is_lazy(*data.values()) if isinstance(data, Mapping) else isinstance(data, pl.LazyFrame) for data in inputs
    )


def without_rows(data: T) -> T:
    """Replace each LazyFrame by an empty DataFrame, to learn a result's columns without running it."""
    if isinstance(data, Mapping):
        return cast(T, {name: without_rows(table) for name, table in data.items()})
    return cast(T, pl.DataFrame(schema=data.collect_schema())) if isinstance(data, pl.LazyFrame) else data
