"""CSV and TSV files.

A tidy file goes straight to polars, with types judged from its first rows. If a later row proves
that judgement wrong the read fails, and `verified` then judges by every row.
"""

import io
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from calframe.core.columns import col
from calframe.errors import note, shown
from calframe.io.dialect import Dialect, is_tidy, sniff, tidy_copy
from calframe.io.part import DECODE_ERRORS, Part, decoding
from calframe.io.path_keys import INTEGER
from calframe.io.storage import File
from calframe.io.text import GZIP_MAGIC, SAMPLE_BYTES, open_text, sample_bytes
from calframe.io.text_types import TEXT, WHOLE_NUMBERS, Kind, kinds_of


@dataclass(frozen=True, eq=False)
class DelimitedPart(Part):
    is_text = True
    dialect: Dialect
    tidy: bool
    names: Mapping[str, str]
    """Columns go by position inside; this gives each its name."""
    kinds: Mapping[str, Kind]
    sampled: frozenset[str]
    """The columns whose kind rests on the first rows only."""
    all_seen: bool
    """Whether every line is known to be in order."""
    keys: frozenset[str] = frozenset()

    def scan(self) -> pl.LazyFrame:
        kinds = {column: self._kind(column) for column in self.names}
        frame = self._raw({column: kind.dtype for column, kind in kinds.items() if kind.native})
        return frame.select(
            (col(column) if kind.native else kind.convert(col(column))).alias(self.names[column])
            for column, kind in kinds.items()
        )

    def reading(self, columns: Collection[str], keys: Collection[str]) -> Self:
        names = dict(self.names)
        for wanted in set(columns) - set(names.values()):
            alike = [column for column, name in names.items() if name.casefold() == wanted.casefold()]
            if len(alike) == 1:
                note(f"Reading the column {shown(names[alike[0]])} as {shown(wanted)}.")
                names[alike[0]] = wanted
        keyed = self.keys | {column for column, name in names.items() if name in keys}
        for column, name in names.items():
            if (example := self.kinds[column].ambiguous) and name in columns and column not in keyed:
                raise self.file.unreadable(
                    f"{shown(example)} in column {shown(name)} could hold a decimal mark or a thousands separator. "
                    "Save the numbers with a decimal point and no thousands separator."
                )
        return replace(self, names=names, keys=keyed)._with_integers_checked(keyed)

    def pinned(self) -> Self:
        return self._with_integers_checked(self.names)

    def verified(self) -> Self:
        if self.all_seen:
            return self
        try:
            # Counting each column makes polars parse it.
            blank = pl.all_horizontal(pl.all().is_null()).any()
            if not self.scan().select(blank=blank, parsed=pl.sum_horizontal(pl.all().count())).collect().item(0, 0):
                return self
        except DECODE_ERRORS:
            pass
        return self._from_a_tidy_copy()

    def _from_a_tidy_copy(self) -> Self:
        return replace(self, tidy=False, all_seen=True)._judged(list(self.names))

    def _kind(self, column: str) -> Kind:
        kind = self.kinds[column]
        return TEXT if column in self.keys and kind not in (WHOLE_NUMBERS, Kind(pl.Boolean())) else kind

    def _raw(self, dtypes: Mapping[str, pl.DataType], text: bytes | None = None) -> pl.LazyFrame:
        frame = pl.scan_csv(
            text or (self.file.path if self.tidy else tidy_copy(self.file, self.dialect)),
            separator=self.dialect.separator,
            has_header=False,
            skip_rows=1,
            schema={column: dtypes.get(column, pl.String()) for column in (*self.names, "overflow")},
            missing_columns="insert",
            raise_if_empty=False,
            glob=False,
        )
        # polars misses a row with too many fields unless every column is read. This cast fails on one.
        return frame.filter(("!" + pl.col("overflow")).cast(pl.Int8).is_null()).drop("overflow")

    def _with_integers_checked(self, columns: Iterable[str]) -> Self:
        """A late 0.5 would fail to parse as an integer, but a late 007 would quietly become 7."""
        doubted = [column for column in columns if column in self.sampled and self.kinds[column] == WHOLE_NUMBERS]
        try:
            exact = (pl.col(column).str.contains(INTEGER).all() for column in doubted)
            if doubted and not all(self._raw({}).select(exact).collect().row(0)):
                return self._judged(doubted)
        except DECODE_ERRORS:
            return self._from_a_tidy_copy()
        return self._with(self.kinds, self.sampled - set(doubted))

    def _judged(self, columns: list[str]) -> Self:
        with decoding(self.file):
            return self._with({**self.kinds, **kinds_of(self._raw({}), columns)}, self.sampled - set(columns))

    def _with(self, kinds: Mapping[str, Kind], sampled: frozenset[str]) -> Self:
        part = replace(self, kinds=kinds, sampled=sampled)
        return replace(part, schema=pl.Schema({name: part._kind(column).dtype for column, name in self.names.items()}))


def open_delimited(file: File) -> Part:
    raw = sample_bytes(file)
    with open_text(file) as text:
        sample = text.read(SAMPLE_BYTES) + text.readline() + text.readline()
        whole = not text.read(1)
    dialect = sniff(file, sample)
    names = {f"c{position}": name or f"column_{position}" for position, name in enumerate(dialect.header)}
    tidy = not file.remote and _is_plain_utf8(raw) and is_tidy(sample, dialect) and not _ends_blank(file)
    part = DelimitedPart(file, pl.Schema(), dialect, tidy, names, {}, frozenset(names), all_seen=whole or not tidy)
    if part.all_seen:
        return part._judged(list(names))
    with decoding(file):
        return part._with(kinds_of(part._raw({}, sample.encode()), list(names)), part.sampled)


def _is_plain_utf8(raw: bytes) -> bool:
    try:
        text = raw[: raw.rfind(b"\n") + 1 or None].decode()
    except UnicodeDecodeError:
        return False
    return "\0" not in text and "\r" not in text.replace("\r\n", "")


def _ends_blank(file: File) -> bool:
    if file.head(2) == GZIP_MAGIC:
        return False
    with Path(file.path).open("rb") as stream:
        stream.seek(-min(file.size, 4), io.SEEK_END)
        return stream.read().replace(b"\r", b"").endswith(b"\n\n")
