"""What a file format is, and what it offers for each of its files."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import polars as pl

from calframe.core.columns import col
from calframe.core.steps import INTERNAL
from calframe.io.storage import File

DECODE_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
PATH = f"{INTERNAL}path"
"""The column that holds each row's file, where one scan reads several."""
VERBATIM = f"{INTERNAL}verbatim_"
"""The prefix of a column that holds another column's values just as the file stores them."""
VALUES_PER_ROW = 4
"""About how many values a plain row has. By this, a row of long vectors counts as many rows of a partition."""


class RowRange(NamedTuple):
    """Consecutive rows of one file."""

    rows: int | None = None
    """None where only reading them would tell."""
    offset: int | None = None
    """None for the whole file."""
    constants: Mapping[str, object] = {}
    """The columns that are known to hold one value in these rows."""


@dataclass(frozen=True, eq=False)
class Reader:
    """One opened file. A format overrides `scan`, and whichever other methods it can do better."""

    file: File
    schema: pl.Schema
    path_columns: Mapping[str, object] = field(default_factory=dict, kw_only=True)
    """The columns that its path gives, with their values. A column of the same name in the file wins."""
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)
    """For each column that has stored names: what its whole numbers stand for, or the positions of its arrays."""
    has_verbatim: bool = field(default=False, kw_only=True)
    """Whether `add_verbatim_columns` was asked for."""
    metadata: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """What the file's writer stored beside the rows."""
    omits_null_columns: bool = field(default=False, kw_only=True)
    """Whether a column that it lacks is all null, and no mistake."""
    conversions: Mapping[str, pl.Expr] = field(default_factory=dict, kw_only=True)
    stored_types: Mapping[str, pl.DataType] = field(default_factory=dict, kw_only=True)
    """For the columns that `scan` gives in other types than the `schema` has: how to convert them, and those types."""
    row_index: str | None = field(default=None, kw_only=True)
    """A column that is not stored, but converted from the rows' numbers."""
    unusable: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """The columns that no call can use, with the reason and the fix. One whose values are lost has the type Null."""
    arrow_schema: Any = field(default=None, kw_only=True)
    """The columns' types as their writer gave them, if those are Arrow's."""
    syntax: ClassVar[str | None] = None
    """`csv` or `json`, for formats whose types are inferred from text."""

    @property
    def numbered_columns(self) -> dict[str, tuple[str, ...]]:
        """The columns that store classes as numbers, with the names. A dataset gives each as an Enum of those."""
        return {column: names for column, names in self.class_names.items() if self.schema[column].is_integer()}

    @property
    def types(self) -> dict[str, pl.DataType]:
        """Its columns' types as a dataset gives them."""
        numbered = self.numbered_columns
        verbatim = {VERBATIM + column: self.schema[column] for column in numbered if self.has_verbatim}
        return {**self.schema, **{column: pl.Enum(names) for column, names in numbered.items()}, **verbatim}

    @property
    def guessed_encoding(self) -> str | None:
        return None

    def scan(self) -> pl.LazyFrame:
        raise NotImplementedError

    def scan_range(self, offset: int, rows: int, types: pl.Schema) -> pl.LazyFrame:
        return self.scan_with([], types).slice(offset, rows)

    def scan_with(self, others: Sequence[Self], types: pl.Schema) -> pl.LazyFrame:
        """Read this file and others that `can_share_scan` with it. With others, a `PATH` column tells them apart.

        The result may include the path columns, in their `types`.
        """
        return self.scan()

    def can_share_scan(self, other: "Reader") -> bool:
        return False

    def may_skip_files_by(self, column: str) -> bool:
        """Whether it stands for many files, some of which a filter on this column could rule out."""
        return False

    def ranges(self, rows: int, keys: Collection[str]) -> list[RowRange]:
        """Cut the file into runs of about this many rows, saying which of the keys are constant in each."""
        return [RowRange()]

    def row_count(self) -> int:
        with blame_file(self.file):
            return int(self.scan().select(pl.len()).collect().item())

    def split(self) -> list[Self]:
        """Get ready to be shared among workers: learn the number of rows, or give a reader for each part."""
        return [self]

    def in_pieces(self) -> Self:
        """Read no further ahead than a slow writer can follow. polars would hold some hundred megabytes of text."""
        return self

    def without_columns(self, names: Collection[str]) -> Self:
        schema = pl.Schema({name: dtype for name, dtype in self.schema.items() if name not in names})
        return replace(
            self, schema=schema, unusable={name: why for name, why in self.unusable.items() if name in schema}
        )

    def prepare_columns(self, columns: Collection[str], keys: Collection[str]) -> Self:
        """Get ready to read these columns, and to give the keys among them as they were typed."""
        return self

    def may_start_with(self, column: str, is_wanted: Callable[[str], bool]) -> bool:
        """Whether a column's first rows may hold such a text. It can be asked before the column is parsed."""
        return True

    def verify_types(self) -> Self:
        """Check the types that were inferred from a sample against every row. Gives `self` if none changes."""
        return self

    def prepare_all_columns(self) -> Self:
        """Get ready to read every column, in types that hold for every row."""
        return self

    def add_verbatim_columns(self) -> Self:
        """Also give a `VERBATIM` copy of each column that reading changes: all of a text file's, or numbered ones."""
        return replace(self, has_verbatim=True)

    def add_stored_columns(self) -> Self:
        """Also give a `VERBATIM` copy of each column whose conversion could not be undone."""
        types = {
            name: dtype for name, dtype in self.stored_types.items() if isinstance(dtype, pl.Extension | pl.Binary)
        }
        if not types:
            return self
        schema = pl.Schema({**self.schema, **{VERBATIM + name: dtype for name, dtype in types.items()}})
        return replace(
            self, schema=schema, conversions={**self.conversions, **{VERBATIM + name: col(name) for name in types}}
        )


@dataclass(frozen=True)
class Format:
    """A file format: how to recognise its files, and how to open them."""

    name: str
    suffixes: tuple[str, ...]
    """In lower case. A folder's files of other kinds are skipped."""
    open: Callable[[Sequence[File]], Sequence[Reader]]
    recognises: Callable[[File], bool] | None = None
    """Says whether a file is in this format. By default its suffix decides."""
    magic: tuple[bytes, ...] = ()
    """How a file starts, which tells its format whatever it is called."""


@contextmanager
def blame_file(file: File) -> Iterator[None]:
    """Report a library's failure as an error that names this file."""
    try:
        yield
    except DECODE_ERRORS as error:
        raise file.unreadable(error) from error
