"""Files or a frame as one table, with one type for each column, and the steps that are applied to it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import polars as pl

from calframe.core.columns import col, require_columns
from calframe.core.steps import INTERNAL, Derive, Step, Where, apply_steps
from calframe.io.frames import IN_MEMORY
from calframe.io.named_arrays import with_plain_arrays
from calframe.io.partition import Partition
from calframe.io.path_keys import parse_hive_keys, shortest_distinct_names
from calframe.io.reader import VERBATIM, Reader, RowRange
from calframe.io.shared_types import choose_type
from calframe.io.storage import File
from calframe.messages.errors import CalframeError, quote
from calframe.values.keys import is_text
from calframe.values.numbers import find_version_columns, is_measurement

_LARGE_ROWS = 500_000


@dataclass(frozen=True, eq=False)
class Dataset:
    """A table that is not yet read: a reader for each file, and the steps to apply. Every change makes a new one."""

    readers: tuple[Reader, ...]
    steps: tuple[Step, ...] = ()
    keys: frozenset[str] = field(default_factory=frozenset)
    """The columns that are used as keys. A text file gives those as they were typed, so that 007 stays apart from 7."""
    needs_whole_table: bool = False
    """Whether some expression looks beyond its own row, so that the table must be read as one partition."""
    limit: int | None = None
    is_frozen: bool = False
    """Whether it stands behind a LazyFrame that the user holds. It then gives just the values that the frame gives."""

    @classmethod
    def of(cls, readers: Sequence[Reader]) -> Self:
        """Opened files as one table. Where their columns differ, those with no rows are left out."""
        readers = list(map(with_plain_arrays, readers))
        if any(reader.schema is not readers[0].schema and reader.schema != readers[0].schema for reader in readers):
            # A job that had nothing to write often guesses its types, or writes no columns. An empty JSON file has
            # no columns, which is quicker to check than its rows.
            with_rows = [
                reader for reader in readers if (reader.schema if reader.syntax == "json" else reader.row_count())
            ]
            readers = with_rows or [max(readers, key=lambda reader: len(reader.schema))]
        folders = zip(readers, parse_hive_keys([reader.file.name for reader in readers]), strict=True)
        return cls(
            tuple(
                replace(reader, path_columns={**reader.path_columns, **keys}) if keys else reader
                for reader, keys in folders
            )
        )

    @cached_property
    def types(self) -> pl.Schema:
        """Every column of any file, in a type that holds all its values. A column with no such type is left out."""
        settled = {
            name: choose_type(name, types, self.readers, self.keys) for name, types in self._stored_types.items()
        }
        return pl.Schema({name: dtype for name, dtype in settled.items() if dtype is not None})

    @cached_property
    def schema(self) -> pl.Schema:
        """The columns after the steps."""
        return apply_steps(self.steps, pl.LazyFrame(schema=self.types)).collect_schema()

    @property
    def columns(self) -> pl.Schema:
        """The same without calframe's internal columns."""
        return pl.Schema({name: dtype for name, dtype in self.schema.items() if not name.startswith(INTERNAL)})

    @property
    def files(self) -> list[File]:
        return [reader.file for reader in self.readers if reader.file != IN_MEMORY]

    @property
    def is_text(self) -> bool:
        """Whether any file's types are inferred from text, so that later rows could overturn them."""
        return any(reader.syntax for reader in self.readers)

    @cached_property
    def path_values(self) -> dict[str, set[object]]:
        """The values of each column that comes from the files' paths."""
        found: dict[str, set[object]] = {}
        for reader in self.readers:
            for name, value in reader.path_columns.items():
                if name not in reader.schema:
                    found.setdefault(name, set()).add(value)
        return found

    def may_skip_files_by(self, column: str) -> bool:
        """Whether a filter on this column could save reading whole files."""
        return column in self.path_values or self.readers[0].may_skip_files_by(column)

    @cached_property
    def unusable(self) -> dict[str, str]:
        """The columns that no call can use, each with the reason and the fix."""
        readers = () if self.is_frozen else self._distinct_readers
        return {name: reason for reader in readers for name, reason in reader.unusable.items()}

    @property
    def lost_columns(self) -> dict[str, str]:
        """Those of them whose values cannot even be passed on."""
        readers = self._distinct_readers
        return {name: why for own in readers for name, why in own.unusable.items() if own.schema[name] == pl.Null}

    @cached_property
    def numbered_columns(self) -> list[str]:
        """The columns that the files store as numbers, and that are read as an Enum of their classes' names."""
        numbered = (name for reader in self._distinct_readers for name in reader.numbered_columns)
        return [name for name in dict.fromkeys(numbered) if self.schema.get(name) == pl.Enum and not self.is_frozen]

    @cached_property
    def vector_classes(self) -> dict[str, list[tuple[str, ...]]]:
        """For each column of arrays that has stored class names: the different lists of them that the files hold."""
        found: dict[str, list[tuple[str, ...]]] = {}
        for column, names in dict.fromkeys(pair for reader in self.readers for pair in reader.class_names.items()):
            if self.types.get(column, pl.Null()).is_nested():
                found.setdefault(column, []).append(names)
        return found

    def prepare_columns(self, columns: Collection[str], keys: Collection[str] = ()) -> Self:
        """Get ready to read these columns, of which `keys` must keep their spelling.

        A column that any file lacks is refused. A name such as `a.b` becomes a column if it is a field of a struct.
        """
        made = {name for step in self.steps for name in step.outputs}
        # A key that is a plain copy of another column makes that column a key too.
        for step in reversed(self.steps):
            if isinstance(step, Derive) and step.name in keys and step.is_copy:
                columns, keys = [*columns, *step.inputs], [*keys, *step.inputs]
        stored = [
            name
            for name in columns
            if name not in made and not name.startswith(INTERNAL) and self._struct_field(name) is None
        ]
        dataset = self._prepare_stored_columns(stored, [key for key in keys if key in stored]) if stored else self
        for name in columns:
            if (value := dataset._struct_field(name)) is not None:
                dataset = replace(dataset, steps=(*dataset.steps, Derive(value, name)))
        require_columns(columns, [*dataset.columns, *(name for name in columns if name.startswith(INTERNAL))])
        return dataset

    def with_step(self, step: Step, keys: Collection[str] = ()) -> Self:
        """The dataset with one more step. `keys` are as in `prepare_columns`."""
        dataset = self.prepare_columns(step.inputs, keys)
        indivisible = dataset.needs_whole_table or step.spans_rows(dataset.schema)
        return replace(dataset, steps=(*dataset.steps, step.bind(dataset.scan)), needs_whole_table=indivisible)

    def with_nulls_for(self, name: str) -> Self:
        """Let files lack a column, which is then null there."""
        return self._with_readers(
            reader if name in reader.schema else replace(reader, path_columns={name: None, **reader.path_columns})
            for reader in self.readers
        )

    def before_step(self, position: int) -> Self:
        """The dataset with only the steps before this position."""
        return replace(self, steps=self.steps[:position])

    def without_filters(self) -> Self:
        return replace(self, steps=tuple(step for step in self.steps if not isinstance(step, Where)))

    def head(self, rows: int) -> Self:
        """The dataset with only its first rows, counted before the steps."""
        return replace(self, limit=rows, needs_whole_table=True)

    def verify_types(self) -> Self:
        """Check the types that were inferred from a text file's first rows against all.

        Gives `self` if none changes.
        """
        return self._with_readers(reader.verify_types() for reader in self.readers)

    def prepare_all_columns(self) -> Self:
        """Get ready to read every column, in types that hold for every row. Rows that go back to the user need this."""
        dataset = self._with_readers(reader.prepare_all_columns() for reader in self.readers)
        dataset._refuse_clashes(name for name in dataset._stored_types if not name.startswith(VERBATIM))
        versions = dataset.find_versions([name for name in dataset.types if not is_measurement(name)])
        return dataset._with_readers(reader.prepare_columns((), versions) for reader in dataset.readers)

    def find_versions(self, columns: Iterable[str]) -> list[str]:
        """Which of these columns a text file gives as decimals, though they tell apart values such as 1.1 and 1.10."""
        decimals = [name for name in columns if self.types[name] == pl.Float64]
        as_text = self.before_step(0)._with_readers(reader.prepare_columns((), decimals) for reader in self.readers)
        return find_version_columns(as_text.scan(), [name for name in decimals if as_text.types[name] == pl.String])

    def add_verbatim_columns(self) -> Self:
        return self._with_readers(reader.add_verbatim_columns() for reader in self.readers)

    def in_pieces(self) -> Self:
        return self._with_readers(reader.in_pieces() for reader in self.readers)

    def add_stored_columns(self) -> Self:
        return self._with_readers(reader.add_stored_columns() for reader in self.readers)

    def without_columns(self, names: Collection[str]) -> Self:
        return self._with_readers(reader.without_columns(names) for reader in self.readers) if names else self

    def split_readers(self) -> Self:
        """The dataset with a reader for each part of a table that can be read alone. The rows' order may change."""
        parts = (part for reader in self.readers for part in reader.split())
        return self if self.needs_whole_table else self._with_readers(parts)

    def scan(self) -> pl.LazyFrame:
        return self._partition(self.readers, RowRange()).scan()

    def partitions(self, rows: int | None) -> list[Partition]:
        """Pieces of about this many rows, in order; or with None, the whole table as one.

        A large file is cut into ranges. Small files that one scan can read are put together.
        """
        if rows is None or self.needs_whole_table:
            return [self._partition(self.readers, RowRange())]
        partitions: list[Partition] = []
        small_files: list[Reader] = []
        small_rows: int | None = 0

        def close_small_files() -> None:
            nonlocal small_rows
            if small_files:
                partitions.append(self._partition(small_files, RowRange(small_rows)))
            small_files.clear()
            small_rows = 0

        for reader in self.readers:
            for piece in reader.ranges(rows, self.keys):
                size = piece.rows or 0
                if piece.offset is not None or size >= _LARGE_ROWS:
                    close_small_files()
                    partitions.append(self._partition([reader], piece))
                    continue
                if small_files and not ((small_rows or 0) + size <= rows and small_files[0].can_share_scan(reader)):
                    close_small_files()
                # The total is unknown as soon as one file's is.
                small_rows = None if piece.rows is None or small_rows is None else small_rows + size
                small_files.append(reader)
        close_small_files()
        return partitions

    def _partition(self, readers: Sequence[Reader], rows: RowRange) -> Partition:
        return Partition(tuple(readers), rows, self.types, self.keys, self._mixed_keys, self.steps, self.limit)

    @cached_property
    def _mixed_keys(self) -> dict[str, list[pl.DataType]]:
        """The keys that are read as text, though some files store them in these other types."""
        as_text = (name for name in self.keys if self.types.get(name) == pl.String and not self.is_frozen)
        others = {
            name: [own for own in self._stored_types[name] if not is_text(own) and own != pl.Null] for name in as_text
        }
        return {name: types for name, types in others.items() if types}

    def _with_readers(self, readers: Iterable[Reader]) -> Self:
        readers = tuple(readers)
        return self if readers == self.readers else replace(self, readers=readers)

    @cached_property
    def _distinct_readers(self) -> list[Reader]:
        """The first reader with each set of columns. Thousands of files usually have just one."""
        firsts = {(id(reader.schema), *reader.path_columns): reader for reader in reversed(self.readers)}
        return list(reversed(firsts.values()))

    @cached_property
    def _stored_types(self) -> dict[str, list[pl.DataType]]:
        """For each column, the different types that the files and their paths give it."""
        path_types = {type(None): pl.Null(), int: pl.Int64(), str: pl.String()}
        found = [
            *(pair for reader in self._distinct_readers for pair in reader.types.items()),
            *((name, path_types[kind]) for name, values in self.path_values.items() for kind in set(map(type, values))),
        ]
        types: dict[str, list[pl.DataType]] = {}
        for name, dtype in found:
            if dtype not in types.setdefault(name, []):
                types[name].append(dtype)
        return types

    def _prepare_stored_columns(self, columns: list[str], keys: list[str]) -> Self:
        # A key that some file stores as a number is read as a number in all of them.
        stored = (reader.schema for reader in self._distinct_readers if not reader.syntax)
        numbers = {name for schema in stored for name, dtype in schema.items() if dtype.is_numeric()}
        text_keys = [key for key in keys if key not in numbers and not self.is_frozen]
        dataset = self._with_readers(reader.prepare_columns(columns, text_keys) for reader in self.readers)
        if "file" in columns and "file" not in dataset._stored_types and self.files:
            names = zip(dataset.readers, shortest_distinct_names([file.name for file in self.files]), strict=True)
            dataset = dataset._with_readers(
                replace(reader, path_columns={**reader.path_columns, "file": name}) for reader, name in names
            )
        if not self.keys.issuperset(keys):
            dataset = replace(dataset, keys=self.keys | set(keys))
        # JSON gives a null for a nested field that it lacks, since tasks and sources differ in those.
        present = [name for name, types in dataset._stored_types.items() if "." not in name or types != [pl.Null]]
        present = present if dataset.is_text else list(dataset._stored_types)
        shown_names = [*(name for name in present if not name.startswith(INTERNAL)), *self._step_outputs]
        place = quote(self.files[0].name) if len(self.files) == 1 else "the data"
        require_columns(columns, shown_names, place)
        for reader in (reader for reader in dataset._distinct_readers if not reader.omits_null_columns):
            own = [name for name in (*reader.schema, *reader.path_columns) if not name.startswith(INTERNAL)]
            require_columns(columns, own, quote(reader.file.name))
        dataset._refuse_clashes(columns)
        for name in (name for name in columns if name in self.unusable):
            raise CalframeError(f"Cannot use the column {quote(name)}: {self.unusable[name]}.")
        return dataset

    @property
    def _step_outputs(self) -> list[str]:
        return [name for step in self.steps for name in step.outputs if not name.startswith(INTERNAL)]

    def _struct_field(self, name: str) -> pl.Expr | None:
        """The field of a struct that `a.b` names.

        None if a column has that very name, or a JSON reader can parse it alone.
        """
        if "." not in name or name in self.schema:
            return None
        top, *path = name.split(".")
        if any(reader.syntax == "json" for reader in self.readers) and top not in self._step_outputs:
            return None
        value, dtype = col(top), self.schema.get(top)
        for part in path:
            if not isinstance(dtype, pl.Struct) or part not in (fields := dtype.to_schema()):
                return None
            value, dtype = value.struct.field(part), fields[part]  # type: ignore[assignment]
        return value

    def _refuse_clashes(self, columns: Iterable[str]) -> None:
        """Refuse columns whose types differ so much between the files that no type holds them all."""
        for name in columns:
            if name not in self.types:
                examples = {str(reader.schema.get(name)): reader.file.name for reader in reversed(self.readers)}
                seen = "; ".join(f"{dtype} in {quote(file)}" for dtype, file in examples.items())
                raise CalframeError(
                    f"Column {quote(name)} has types that cannot be combined: {seen}. Store it as one type."
                )
