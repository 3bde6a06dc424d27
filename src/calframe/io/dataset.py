"""Files or a frame as one table, with its types settled, and the steps that lead from it to scores and outcomes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import polars as pl

from calframe.core.columns import col, require_columns
from calframe.core.steps import INTERNAL, Derive, Step
from calframe.errors import CalframeError, quote
from calframe.io.formats import open_readers
from calframe.io.frames import IN_MEMORY
from calframe.io.partition import Partition
from calframe.io.path_keys import distinct_names, hive_keys
from calframe.io.reader import Reader, RowRange
from calframe.io.spark import omits_null_columns
from calframe.io.storage import File
from calframe.values.keys import EXACT_INTEGERS, common_type, is_text
from calframe.values.numbers import find_version_columns, is_measurement

_LARGE_ROWS = 500_000


@dataclass(frozen=True, eq=False)
class Dataset:
    readers: tuple[Reader, ...]
    steps: tuple[Step, ...] = ()
    keys: frozenset[str] = field(default_factory=frozenset)
    """The columns whose values must stay apart just as they were typed."""
    indivisible: bool = False
    """Whether some expression looks beyond its own row, so that the table must be read as one partition."""
    limit: int | None = None

    @classmethod
    def of(cls, files: Sequence[File]) -> Self:
        readers = open_readers(files)
        if any(each.schema is not readers[0].schema and each.schema != readers[0].schema for each in readers):
            # A job that had nothing to write often guesses its types, or writes no columns.
            filled = [each for each in readers if (each.schema if each.syntax == "json" else each.row_count())]
            readers = filled or [max(readers, key=lambda each: len(each.schema))]
        folders = zip(readers, hive_keys([reader.file.name for reader in readers]), strict=True)
        return cls(tuple(replace(each, given={**each.given, **keys}) if keys else each for each, keys in folders))

    @cached_property
    def types(self) -> pl.Schema:
        """Every column of any file, in a type that holds all its values. A column with no such type is left out."""
        settled = {name: self._settled(name, types) for name, types in self._stored_types.items()}
        return pl.Schema({name: dtype for name, dtype in settled.items() if dtype is not None})

    @cached_property
    def schema(self) -> pl.Schema:
        """The columns after the steps."""
        frame = pl.LazyFrame(schema=self.types)
        for step in self.steps:
            frame = step.apply(frame)
        return frame.collect_schema()

    @property
    def columns(self) -> pl.Schema:
        """Those of them that are the user's business."""
        return pl.Schema({name: dtype for name, dtype in self.schema.items() if not name.startswith(INTERNAL)})

    @property
    def files(self) -> list[File]:
        return [reader.file for reader in self.readers if reader.file != IN_MEMORY]

    @property
    def is_text(self) -> bool:
        return any(reader.syntax for reader in self.readers)

    @cached_property
    def from_paths(self) -> dict[str, set[object]]:
        found: dict[str, set[object]] = {}
        for reader in self.readers:
            for name, value in reader.given.items():
                if name not in reader.schema:
                    found.setdefault(name, set()).add(value)
        return found

    def class_names(self, column: str) -> list[str]:
        """What a column's whole numbers stand for, if its files say so and agree."""
        numberings = self.numberings(column)
        return list(numberings[0]) if len(numberings) == 1 else []

    def numberings(self, column: str) -> list[tuple[str, ...]]:
        """The different lists of class names that the files store for a column of whole numbers."""
        if not self.schema.get(column, pl.Null()).is_integer():
            return []
        if makers := [step for step in self.steps if column in step.outputs]:
            return makers[-1].numberings(column)
        # Most files store no names, and a dump may have thousands, so the first one speaks for the rest.
        if not self.readers[0].class_names(column):
            return []
        return list(dict.fromkeys(filter(None, (tuple(reader.class_names(column)) for reader in self.readers))))

    def reading(self, columns: Collection[str], keys: Collection[str] = ()) -> Self:
        """Refuse columns that any file lacks, and prepare to give the others."""
        made = {name for step in self.steps for name in step.outputs}
        for step in reversed(self.steps):
            if isinstance(step, Derive) and step.name in keys and step.is_copy:
                columns, keys = [*columns, *step.inputs], [*keys, *step.inputs]
        stored = [
            name for name in columns if name not in made and not name.startswith(INTERNAL) and self._field(name) is None
        ]
        dataset = self._reading_stored(stored, [key for key in keys if key in stored]) if stored else self
        for name in columns:
            if (value := dataset._field(name)) is not None:
                dataset = replace(dataset, steps=(*dataset.steps, Derive(value, name)))
        require_columns(columns, [*dataset.columns, *(name for name in columns if name.startswith(INTERNAL))])
        return dataset

    def then(self, step: Step, keys: Collection[str] = ()) -> Self:
        dataset = self.reading(step.inputs, keys)
        indivisible = dataset.indivisible or step.spans_rows(dataset.schema)
        return replace(dataset, steps=(*dataset.steps, step.bind(dataset.scan)), indivisible=indivisible)

    def before(self, position: int) -> Self:
        return replace(self, steps=self.steps[:position])

    def head(self, rows: int) -> Self:
        """Only the first rows go through the steps."""
        return replace(self, limit=rows, indivisible=True)

    def verified(self) -> Self:
        """With what was judged from a text file's first rows checked against all. Gives `self` if nothing changes."""
        return self._with(reader.verified() for reader in self.readers)

    def whole(self) -> Self:
        """With every column's type settled for every row, as rows that leave our hands need."""
        dataset = self._with(reader.whole() for reader in self.readers)
        dataset._refuse_clashes(dataset._stored_types)
        decimals = [name for name, dtype in dataset.types.items() if dtype == pl.Float64 and not is_measurement(name)]
        typed = dataset.before(0)._with(reader.reading((), decimals) for reader in dataset.readers)
        versions = find_version_columns(typed.scan(), [name for name in decimals if typed.types[name] == pl.String])
        return dataset._with(reader.reading((), versions) for reader in dataset.readers)

    def verbatim(self) -> Self:
        return self._with(reader.verbatim() for reader in self.readers)

    def counted(self) -> Self:
        return self._with(reader.counted() for reader in self.readers)

    def scan(self) -> pl.LazyFrame:
        return self._partition(self.readers, RowRange()).scan()

    def partitions(self, rows: int | None) -> list[Partition]:
        """Pieces of about this many rows, in order; or the whole as one."""
        if rows is None or self.indivisible:
            return [self._partition(self.readers, RowRange())]
        partitions: list[Partition] = []
        small: list[Reader] = []
        load: int | None = 0

        def close() -> None:
            partitions.extend([self._partition(small, RowRange(load))] if small else [])
            small.clear()

        for reader in self.readers:
            for own in reader.ranges(rows, self.keys):
                size = own.rows or 0
                if own.offset is not None or size >= _LARGE_ROWS:
                    close()
                    partitions.append(self._partition([reader], own))
                    continue
                if small and not ((load or 0) + size <= rows and small[0].joins(reader)):
                    close()
                load = None if own.rows is None or (small and load is None) else size + ((load or 0) if small else 0)
                small.append(reader)
        close()
        return partitions

    def _partition(self, readers: Sequence[Reader], rows: RowRange) -> Partition:
        return Partition(tuple(readers), rows, self.types, self.keys, self._numbers_and_text, self.steps, self.limit)

    @cached_property
    def _numbers_and_text(self) -> list[str]:
        """The keys that one file stores as text, and another as floats."""
        as_text = (name for name in self.keys if self.types.get(name) == pl.String)
        return [name for name in as_text if any(dtype.is_float() for dtype in self._stored_types[name])]

    def _with(self, readers: Iterable[Reader]) -> Self:
        readers = tuple(readers)
        return self if readers == self.readers else replace(self, readers=readers)

    @cached_property
    def _unlike(self) -> list[Reader]:
        """A reader for each kind of file, of which thousands of files are usually one."""
        return list({(id(each.schema), *each.given): each for each in reversed(self.readers)}.values())[::-1]

    @cached_property
    def _stored_types(self) -> dict[str, list[pl.DataType]]:
        path_types = {type(None): pl.Null(), int: pl.Int64(), str: pl.String()}
        found = [
            *(pair for reader in self._unlike for pair in reader.schema.items()),
            *((name, path_types[kind]) for name, own in self.from_paths.items() for kind in set(map(type, own))),
        ]
        types: dict[str, list[pl.DataType]] = {}
        for name, dtype in found:
            if dtype not in types.setdefault(name, []):
                types[name].append(dtype)
        return types

    def _settled(self, name: str, types: list[pl.DataType]) -> pl.DataType | None:
        """The one place where files that disagree on a column's type are reconciled."""
        if len(types) > 1 and (times := [dtype for dtype in types if dtype == pl.Datetime]):
            types = [dtype for dtype in types if not is_text(dtype)] if name in self.keys else types
            return common_type(types or times)
        dtype = common_type(types)
        if dtype == pl.Null and any(each.syntax == "csv" and name in each.schema for each in self._unlike):
            # Null is a type that few other programs read.
            return pl.String() if name in self.keys else pl.Float64()
        if dtype == pl.Float64 and (pl.Int64 in types or pl.UInt64 in types) and self._has_long_integers(name):
            return pl.String()
        return dtype

    def _has_long_integers(self, name: str) -> bool:
        """Ids too long for a Float64, which would change them."""
        whole = [each for each in self.readers if each.schema.get(name) in (pl.Int64, pl.UInt64) and not each.syntax]
        longest = (each.scan().select(col(name).cast(pl.Float64).abs().max()).collect().item() for each in whole)
        return any((value or 0) >= EXACT_INTEGERS for value in longest)

    def _reading_stored(self, columns: list[str], keys: list[str]) -> Self:
        # A key that some file stores as a number is one in all of them.
        stored = (each.schema for each in self._unlike if not each.syntax)
        numbers = {name for schema in stored for name, dtype in schema.items() if dtype.is_numeric()}
        typed = [key for key in keys if key not in numbers]
        dataset = self._with(reader.reading(columns, typed) for reader in self.readers)
        if "file" in columns and "file" not in dataset._stored_types and self.files:
            names = zip(dataset.readers, distinct_names([file.name for file in self.files]), strict=True)
            dataset = dataset._with(replace(each, given={**each.given, "file": name}) for each, name in names)
        if not self.keys.issuperset(keys):
            dataset = replace(dataset, keys=self.keys | set(keys))
        # JSON gives a null for a nested field that it lacks, since tasks and sources differ in those.
        present = [name for name, types in dataset._stored_types.items() if "." not in name or types != [pl.Null]]
        present = present if dataset.is_text else list(dataset._stored_types)
        shown_names = [*(name for name in present if not name.startswith(INTERNAL)), *self._made]
        place = quote(self.files[0].name) if len(self.files) == 1 else "the data"
        require_columns(columns, shown_names, place)
        for reader in (each for each in dataset._unlike if not omits_null_columns(each.file)):
            require_columns(columns, [*reader.schema, *reader.given], quote(reader.file.name))
        dataset._refuse_clashes(columns)
        return dataset

    @property
    def _made(self) -> list[str]:
        return [name for step in self.steps for name in step.outputs if not name.startswith(INTERNAL)]

    def _field(self, name: str) -> pl.Expr | None:
        """The field of a struct that `a.b` names, unless a column has that very name or JSON can give it alone."""
        if "." not in name or name in self.schema:
            return None
        top, *path = name.split(".")
        if any(each.syntax == "json" for each in self.readers) and top not in self._made:
            return None
        value, dtype = col(top), self.schema.get(top)
        for part in path:
            if not isinstance(dtype, pl.Struct) or part not in (fields := dtype.to_schema()):
                return None
            value, dtype = value.struct.field(part), fields[part]  # type: ignore[assignment]
        return value

    def _refuse_clashes(self, columns: Iterable[str]) -> None:
        for name in columns:
            if name not in self.types:
                examples = {str(each.schema.get(name)): each.file.name for each in reversed(self.readers)}
                seen = "; ".join(f"{dtype} in {quote(file)}" for dtype, file in examples.items())
                raise CalframeError(f"Column {quote(name)} has types that cannot be combined: {seen}. Use one.")
