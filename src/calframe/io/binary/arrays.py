"""NumPy arrays as the columns of a table: those of one `.npz`, or the `.npy` files of one folder."""

import math
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from pathlib import PurePath
from typing import Any, Self

import polars as pl

from calframe.io.copies import new_copy_of, once_per_file
from calframe.io.lazy_source import scan_pieces
from calframe.io.reader import Format, Reader, RowRange
from calframe.io.storage import File
from calframe.messages.errors import UnreadableError, note, quote, quote_list, spell_option

_PIECE_VALUES = 1_000_000
_CLASS_LIST = re.compile(r"(classes|class_?(names|labels|ids)|(target|label)_?names)_?", re.IGNORECASE)


@dataclass(frozen=True)
class StoredArray:
    file: File
    member: str | None
    """Its name within an archive."""
    fields: tuple[str, ...] = ()
    """The path to one field of a structured array."""

    def memory_map(self) -> Any:
        """Map the array afresh.

        The pages that a mapping has touched count as this process's memory until it is dropped.
        """
        import numpy as np

        try:
            whole = np.load(_local_path(self.file, self.member), mmap_mode="r", allow_pickle=False)
            return reduce(getitem, self.fields, whole)
        except (ValueError, EOFError) as error:
            if "contains pickled" in str(error):
                # NumPy says so of any file that does not start as its own do.
                raise self.file.unreadable(
                    "it is not in NumPy's format, and a pickle is never loaded. Save it with numpy.save or savez."
                ) from error
            if "object" not in str(error) and "pickle" not in str(error):
                raise self.file.unreadable(error) from error
            raise self.file.unreadable(
                f"{quote(self.member or self.file.name)} holds pickled Python objects, which could run code when "
                "loaded. Save numbers or text, as in array.astype(float) or array.astype(str)."
            ) from error

    def read_rows(self, name: str, start: int, stop: int) -> pl.Series:
        import numpy as np

        values = self.memory_map()[start:stop]
        # A copy in this machine's byte order. A single output is often saved as a matrix of one column.
        values = np.array(values, values.dtype.newbyteorder("="), order="C")
        return pl.Series(name, _to_polars_type(values[:, 0] if values.shape[1:] == (1,) else values))


def _to_polars_type(values: Any) -> Any:
    """Convert what polars cannot take: bytes, unusual units of time, and long doubles."""
    import numpy as np

    kind = values.dtype.kind
    if kind == "S":
        return np.strings.decode(values, "utf-8", "backslashreplace")
    if kind in "Mm":
        unit, step = np.datetime_data(values.dtype)
        supported = ("D", "ms", "us", "ns") if kind == "M" else ("ms", "us", "ns")
        if unit in supported and step == 1:
            return values
        if kind == "M" and unit in ("Y", "M", "W", "D"):
            return values.astype("datetime64[D]")
        nearest = "ns" if unit in ("ps", "fs", "as") else "us"
        return values.astype(f"{kind}8[{nearest}]")
    return values.astype(float) if kind == "f" and values.itemsize > 8 else values


@dataclass(frozen=True, eq=False)
class ArrayReader(Reader):
    arrays: dict[str, StoredArray]
    shapes: dict[str, tuple[int, ...]]
    """Of the arrays that can be opened."""
    rows: int

    def prepare_columns(self, columns: Collection[str], keys: Collection[str]) -> Self:
        named = [name for name in columns if name in self.arrays]
        for name in named:
            if len(shape := self.shapes.get(name) or self.arrays[name].memory_map().shape) not in (1, 2):
                raise self.file.unreadable(
                    f"{quote(name)} has the shape {shape}, and a column needs one dimension or two. For tokens or "
                    "pixels, save array.reshape(-1, classes) with the classes last; for an ensemble, its mean."
                )
        if len({self.shapes[name][0] for name in named}) > 1:
            lengths = ", ".join(f"{quote(name)} {self.shapes[name][0]:,}" for name in named)
            raise self.file.unreadable(
                f"its arrays differ in length ({lengths}). Choose arrays with one row per example."
            )
        return replace(self, rows=self.shapes[named[0]][0]) if named else self

    def prepare_all_columns(self) -> Self:
        return self.prepare_columns(self.arrays, ())

    def row_count(self) -> int:
        return self.rows

    def ranges(self, rows: int, keys: Collection[str]) -> list[RowRange]:
        return [RowRange(min(rows, self.rows - offset), offset) for offset in range(0, max(self.rows, 1), rows)]

    def scan(self) -> pl.LazyFrame:
        return self.scan_range(0, self.rows, self.schema)

    def scan_range(self, offset: int, rows: int, types: pl.Schema) -> pl.LazyFrame:
        def pieces(names: list[str]) -> Iterator[pl.DataFrame]:
            values_per_row = sum(math.prod(self.shapes[name][1:]) for name in names)
            step, end = max(1, _PIECE_VALUES // max(1, values_per_row)), offset + rows
            for start in range(offset, end, step):
                yield pl.DataFrame([self._column(name, start, min(start + step, end)) for name in names])

        return scan_pieces(pieces, self.schema)

    def _column(self, name: str, start: int, stop: int) -> pl.Series:
        if self.shapes[name][0] == self.rows:
            return self.arrays[name].read_rows(name, start, stop)
        # An array of another length reads as nulls. No option names it, or `prepare_columns` would have refused it.
        return pl.Series(name, [], self.schema[name]).clear(stop - start)


def _open(files: Sequence[File]) -> list[Reader]:
    tables: dict[str, dict[str, StoredArray]] = {}
    for file in files:
        if file.head(2) != b"PK":
            tables.setdefault(str(PurePath(file.path).parent), {})[PurePath(file.name).stem] = StoredArray(file, None)
            continue
        try:
            with file.open() as stream, zipfile.ZipFile(stream) as archive:
                tables[file.path] = {name.removesuffix(".npy"): StoredArray(file, name) for name in archive.namelist()}
        except zipfile.BadZipFile as error:
            raise file.unreadable(error) from error
    return [_open_arrays(_flatten_fields(part)) for arrays in tables.values() for part in _split_shards(arrays)]


def _field_names(array: StoredArray) -> tuple[str, ...]:
    try:
        return array.memory_map().dtype.names or ()
    except UnreadableError:
        return ()


def _split_shards(arrays: dict[str, StoredArray]) -> list[dict[str, StoredArray]]:
    """The tables that these arrays make: one each if they are structured files with the same fields, and
    otherwise one.
    """
    are_files = all(array.member is None for array in arrays.values())
    kinds = set(map(_field_names, arrays.values())) if are_files else {()}
    return [{name: array} for name, array in arrays.items()] if len(kinds) <= 1 and () not in kinds else [arrays]


def _flatten_fields(arrays: dict[str, StoredArray]) -> dict[str, StoredArray]:
    """A structured array gives a column for each field. Fields that share a name are called `array.field`."""
    columns: list[tuple[str, str, StoredArray]] = []
    for name, array in arrays.items():
        fields = {field: replace(array, fields=(*array.fields, field)) for field in _field_names(array)}
        flat = _flatten_fields(fields)
        columns += [(field, f"{name}.{field}", column) for field, column in flat.items()] or [(name, name, array)]
    uses = Counter(short for short, _, _ in columns)
    return {short if uses[short] == 1 else full: column for short, full, column in columns}


def _open_arrays(arrays: dict[str, StoredArray], classes: tuple[str, ...] = ()) -> Reader:
    """A reader for these arrays.

    One that cannot be a column is refused only if it is named, or if no floats are left without it.
    """
    shapes = {}
    for name, array in arrays.items():
        try:
            shapes[name] = array.memory_map().shape
        except UnreadableError:
            continue
    usable = [name for name, shape in shapes.items() if len(shape) in (1, 2)]
    lengths = Counter(shapes[name][0] for name in usable)
    rows = max(lengths, key=lambda length: (lengths[length], length), default=0)
    if non_columns := _find_non_columns(shapes, rows):
        listing = next((name for name in non_columns if shapes[name] and _CLASS_LIST.fullmatch(name)), None)
        if listing:
            classes = _read_classes(listing, arrays, usable)
            note(f"{quote(listing)} is taken for the list of classes, and not for a column.")
        if others := [name for name in non_columns if name != listing]:
            note(
                f"Leaving out {quote_list(others)}, which does not have one value per row. "
                f"If that lists the classes of the vectors, give them with {spell_option('classes')}."
            )
        return _open_arrays({name: array for name, array in arrays.items() if name not in non_columns}, classes)
    schema = pl.Schema({name: arrays[name].read_rows(name, 0, 1).dtype for name in usable})
    named = {name: classes for name in usable if classes and shapes[name][1:] == (len(classes),)}
    reader = ArrayReader(next(iter(arrays.values())).file, schema, arrays, shapes, rows, class_names=named)
    has_scores = any(getattr(dtype, "inner", dtype).is_float() for dtype in schema.values())
    return reader if has_scores else reader.prepare_columns([name for name in arrays if name not in usable], ())


def _read_classes(listing: str, arrays: dict[str, StoredArray], usable: list[str]) -> tuple[str, ...]:
    """The list of classes, as text.

    Text that is all digits, as folders' names often are, is left unused unless some labels are text too. Labels that
    are numbers are positions in such a list, and would be taken for its names.
    """
    names = arrays[listing].read_rows(listing, 0, len(arrays[listing].memory_map()))
    if names.dtype == pl.String and names.str.contains(r"^-?\d+$").all():
        others = (arrays[name].read_rows(name, 0, 1) for name in usable if name != listing)
        if all(each.dtype != pl.String for each in others):
            return ()
    return tuple(names.cast(pl.String).str.strip_suffix(".0"))


def _find_non_columns(shapes: dict[str, tuple[int, ...]], rows: int) -> list[str]:
    """Single values, and lists as long as a vector is wide, such as the classes' names.

    A lone score has two classes.
    """
    widths = {2, *(shape[1] for shape in shapes.values() if len(shape) == 2)}
    # With as many rows as classes, only its name tells a list of classes from a column, and only beside the labels.
    has_labels = list(shapes.values()).count((rows,)) > 1

    def is_list(name: str, length: int) -> bool:
        return length in widths and (length != rows or (has_labels and bool(_CLASS_LIST.fullmatch(name))))

    return [
        name
        for name, shape in shapes.items()
        if rows > 2 and (not shape or (len(shape) == 1 and is_list(name, shape[0])))
    ]


@once_per_file
def _local_path(file: File, member: str | None) -> str:
    """The array as a plain local file, which is all that NumPy can map. Any other is copied first."""
    if member is None and not file.remote:
        return file.path
    try:
        with (
            file.open() as stream,
            zipfile.ZipFile(stream).open(member) if member else stream as source,
            (path := new_copy_of(file)).open("wb") as copy,
        ):
            shutil.copyfileobj(source, copy)
    except zipfile.BadZipFile as error:
        raise file.unreadable(error) from error
    return str(path)


NUMPY = Format("NumPy", (".npy", ".npz"), _open, magic=(b"\x93NUMPY",))
