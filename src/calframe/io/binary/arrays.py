"""NumPy arrays as the columns of a table: those of one `.npz`, or the `.npy` files of one folder."""

import shutil
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from operator import getitem
from pathlib import PurePath
from typing import Any, Self

import polars as pl
from polars.io.plugins import register_io_source

from calframe.errors import UnreadableError, note, quote, quote_list, spell_option
from calframe.io.reader import Format, Reader, RowRange
from calframe.io.storage import File, scratch_path

_PIECE_VALUES = 1_000_000


@dataclass(frozen=True)
class Array:
    file: File
    member: str | None
    """Its name within an archive."""
    fields: tuple[str, ...] = ()
    """The way to one field of a structured array."""

    def mapped(self) -> Any:
        """A fresh mapping. The pages that it has touched count as this process's memory until it is dropped."""
        import numpy as np

        try:
            whole = np.load(_on_disk(self.file, self.member), mmap_mode="r", allow_pickle=False)
            return reduce(getitem, self.fields, whole)
        except (ValueError, EOFError) as error:
            if "object" not in str(error) and "pickle" not in str(error):
                raise self.file.unreadable(error) from error
            raise self.file.unreadable(
                f"{quote(self.member or self.file.name)} holds pickled Python objects, which could run code when "
                "loaded. Save numbers or text, as in array.astype(float) or array.astype(str)."
            ) from error

    def piece(self, name: str, start: int, stop: int) -> pl.Series:
        import numpy as np

        values = self.mapped()[start:stop]
        # A copy in this machine's byte order. A single output is often saved as a matrix of one column.
        values = np.array(values, values.dtype.newbyteorder("="), order="C")
        return pl.Series(name, _in_a_polars_type(values[:, 0] if values.shape[1:] == (1,) else values))


def _in_a_polars_type(values: Any) -> Any:
    import numpy as np

    kind = values.dtype.kind
    if kind == "S":
        return np.strings.decode(values, "utf-8", "backslashreplace")
    if kind in "Mm":
        unit, step = np.datetime_data(values.dtype)
        is_known = unit in (("D", "ms", "us", "ns") if kind == "M" else ("ms", "us", "ns"))
        nearest = "D" if kind == "M" and unit in ("Y", "M", "W", "D") else "ns" if unit in ("ps", "fs", "as") else "us"
        return values if is_known and step == 1 else values.astype(f"{kind}8[{nearest}]")
    return values.astype(float) if kind == "f" and values.itemsize > 8 else values


@dataclass(frozen=True, eq=False)
class ArrayReader(Reader):
    arrays: dict[str, Array]
    shapes: dict[str, tuple[int, ...]]
    """Of the arrays that can be opened."""
    rows: int

    def reading(self, columns: Collection[str], keys: Collection[str]) -> Self:
        named = [name for name in columns if name in self.arrays]
        for name in named:
            if len(shape := self.shapes.get(name) or self.arrays[name].mapped().shape) not in (1, 2):
                raise self.file.unreadable(
                    f"{quote(name)} has the shape {shape}, and a column needs one dimension or two. For tokens or "
                    "pixels, save array.reshape(-1, classes) with the classes last; for an ensemble, its mean."
                )
        if len({self.shapes[name][0] for name in named}) > 1:
            lengths = ", ".join(f"{quote(name)} {self.shapes[name][0]:,}" for name in named)
            raise self.file.unreadable(f"its arrays differ in length ({lengths}). Name arrays with a row an example.")
        return replace(self, rows=self.shapes[named[0]][0]) if named else self

    def whole(self) -> Self:
        return self.reading(self.arrays, ())

    def row_count(self) -> int:
        return self.rows

    def ranges(self, rows: int, keys: Collection[str]) -> list[RowRange]:
        return [RowRange(min(rows, self.rows - offset), offset) for offset in range(0, max(self.rows, 1), rows)]

    def scan(self) -> pl.LazyFrame:
        return self.scan_range(0, self.rows, self.schema)

    def scan_range(self, offset: int, rows: int, types: pl.Schema) -> pl.LazyFrame:
        def pieces(
            columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            names = self.schema.names() if columns is None else columns
            step = max(1, _PIECE_VALUES // max(1, sum((*self.shapes[name], 1)[1] for name in names)))
            end = offset + min(rows, rows if limit is None else limit)
            for start in range(offset, end, step):
                stop = min(start + step, end)
                piece = pl.DataFrame([self._column(name, start, stop) for name in names], height=stop - start)
                yield piece if predicate is None else piece.filter(predicate)

        return register_io_source(pieces, schema=self.schema)

    def _column(self, name: str, start: int, stop: int) -> pl.Series:
        if self.shapes[name][0] == self.rows:
            return self.arrays[name].piece(name, start, stop)
        # No option names it, or `reading` would have refused it.
        return pl.Series(name, [], self.schema[name]).clear(stop - start)


def _open(files: Sequence[File]) -> list[Reader]:
    tables: dict[str, dict[str, Array]] = {}
    for file in files:
        if file.head(2) != b"PK":
            tables.setdefault(str(PurePath(file.path).parent), {})[PurePath(file.name).stem] = Array(file, None)
            continue
        try:
            with file.open() as stream, zipfile.ZipFile(stream) as archive:
                tables[file.path] = {name.removesuffix(".npy"): Array(file, name) for name in archive.namelist()}
        except zipfile.BadZipFile as error:
            raise file.unreadable(error) from error
    return [_table(_with_fields_apart(part)) for arrays in tables.values() for part in _shards(arrays)]


def _field_names(array: Array) -> tuple[str, ...]:
    try:
        return array.mapped().dtype.names or ()
    except UnreadableError:
        return ()


def _shards(arrays: dict[str, Array]) -> list[dict[str, Array]]:
    """A folder's structured arrays are parts of one table if they have the same fields."""
    are_files = all(array.member is None for array in arrays.values())
    kinds = set(map(_field_names, arrays.values())) if are_files else {()}
    return [{name: array} for name, array in arrays.items()] if len(kinds) <= 1 and () not in kinds else [arrays]


def _with_fields_apart(arrays: dict[str, Array]) -> dict[str, Array]:
    """A structured array gives a column for each field. Fields that share a name are called `array.field`."""
    columns: list[tuple[str, str, Array]] = []
    for name, array in arrays.items():
        fields = {field: replace(array, fields=(*array.fields, field)) for field in _field_names(array)}
        flat = _with_fields_apart(fields)
        columns += [(field, f"{name}.{field}", column) for field, column in flat.items()] or [(name, name, array)]
    uses = Counter(short for short, _, _ in columns)
    return {short if uses[short] == 1 else full: column for short, full, column in columns}


def _table(arrays: dict[str, Array]) -> Reader:
    """Arrays that can be no column are refused only if they are named, or if no matrix is left without them."""
    shapes = {}
    for name, array in arrays.items():
        try:
            shapes[name] = array.mapped().shape
        except UnreadableError:
            continue
    usable = [name for name, shape in shapes.items() if len(shape) in (1, 2)]
    lengths = Counter(shapes[name][0] for name in usable)
    rows = max(lengths, key=lambda length: (lengths[length], length), default=0)
    if asides := _about_the_classes(shapes, rows):
        note(
            f"Leaving out {quote_list(asides)}, for having no value for each row. "
            f"If that lists the classes of the vectors, give them with {spell_option('classes')}."
        )
        return _table({name: array for name, array in arrays.items() if name not in asides})
    schema = pl.Schema({name: arrays[name].piece(name, 0, 1).dtype for name in usable})
    reader = ArrayReader(next(iter(arrays.values())).file, schema, arrays, shapes, rows)
    has_scores = any(getattr(dtype, "inner", dtype).is_float() for dtype in schema.values())
    return reader if has_scores else reader.reading([name for name in arrays if name not in usable], ())


def _about_the_classes(shapes: dict[str, tuple[int, ...]], rows: int) -> list[str]:
    """Single values, and lists as long as a vector is wide, such as the classes' names. One score implies two."""
    widths = {2, *(shape[1] for shape in shapes.values() if len(shape) == 2)} - {rows}
    return [
        name for name, shape in shapes.items() if rows > 2 and (not shape or (len(shape) == 1 and shape[0] in widths))
    ]


@lru_cache(maxsize=4096)
def _on_disk(file: File, member: str | None) -> str:
    """Only a plain local file can be mapped."""
    if member is None and not file.remote:
        return file.path
    try:
        with (
            file.open() as stream,
            zipfile.ZipFile(stream).open(member) if member else stream as source,
            (path := scratch_path()).open("wb") as copy,
        ):
            shutil.copyfileobj(source, copy)
    except zipfile.BadZipFile as error:
        raise file.unreadable(error) from error
    return str(path)


NUMPY = Format("NumPy", (".npy", ".npz"), _open, magic=(b"\x93NUMPY",))
