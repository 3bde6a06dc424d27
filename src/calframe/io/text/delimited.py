"""CSV and TSV files.

A tidy file goes straight to polars, with types judged from its first rows. If a later row proves
that judgement wrong the read fails, and `verified` then judges by every row.
"""

import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from calframe.core.columns import col
from calframe.errors import note, quote, warn
from calframe.io.reader import DECODE_ERRORS, PATH, VERBATIM, Format, Reader, decoding
from calframe.io.storage import File
from calframe.io.text.column_types import BOOLEANS, DECIMALS, EMPTY, TEXT, WHOLE_NUMBERS, Kind, kinds_of
from calframe.io.text.decoding import lines_of, utf8_copy
from calframe.io.text.dialect import Dialect, is_cut_off, is_tidy, sniff, tidy_copy
from calframe.values.numbers import INTEGER

_SAMPLE = 1 << 18
_FEW_FILES = 32
_SPELLINGS = {WHOLE_NUMBERS: INTEGER, BOOLEANS: "(?i)^(true|false)$"}


@dataclass(frozen=True, eq=False)
class DelimitedReader(Reader):
    syntax = "csv"
    dialect: Dialect
    is_local_utf8: bool
    """Whether it is local, unzipped UTF-8."""
    tidy: bool
    names: Mapping[str, str]
    """Columns go by position inside; this gives each its name."""
    kinds: Mapping[str, Kind]
    sampled: frozenset[str]
    """The columns whose kind rests on the first rows only."""
    all_seen: bool
    """Whether every line is known to be in order."""
    keys: frozenset[str] = frozenset()
    with_verbatim: bool = False

    def scan(self) -> pl.LazyFrame:
        return self.scan_with([], self.schema)

    def scan_with(self, others: Sequence[Self], types: pl.Schema) -> pl.LazyFrame:
        # Where another file makes a column text, this one gives it as typed too.
        kinds = {
            column: TEXT if types[name] == pl.String else self._kind(column) for column, name in self.names.items()
        }
        native = {column: kind.dtype for column, kind in kinds.items() if kind.native}
        frame = self._raw(native, [reader._path for reader in (self, *others)] if others else None).select(
            *(self._value(column, kind).alias(self.names[column]) for column, kind in kinds.items()),
            *([PATH] if others else []),
        )
        if not self.with_verbatim:
            return frame
        untrimmed = self._raw({}, None if self.tidy else tidy_copy(self.text_file, self.dialect, trim=False))
        twins = untrimmed.rename({column: VERBATIM + name for column, name in self.names.items()})
        return pl.concat([frame, twins], how="horizontal")

    def joins(self, other: Reader) -> bool:
        return (
            isinstance(other, DelimitedReader)
            and all(each.text_file is each.file for each in (self, other))
            and all(each.is_local_utf8 and each.tidy and not each.with_verbatim for each in (self, other))
            and (other.dialect, other.kinds, other.names) == (self.dialect, self.kinds, self.names)
        )

    def reading(self, columns: Collection[str], keys: Collection[str]) -> Self:
        names = dict(self.names)
        for wanted in set(columns) - set(names.values()) - set(self.given):
            alike = [column for column, name in names.items() if name.casefold() == wanted.casefold()]
            if len(alike) == 1:
                note(f"Reading the column {quote(names[alike[0]])} as {quote(wanted)}.")
                names[alike[0]] = wanted
        keyed = self.keys | {column for column, name in names.items() if name in keys}
        for column, name in names.items():
            if (example := self.kinds[column].ambiguous) and name in columns and column not in keyed:
                raise self.file.unreadable(
                    f"{quote(example)} in column {quote(name)} could hold a decimal mark or a thousands separator. "
                    "Save the numbers with a decimal point and no thousands separator."
                )
        if names == self.names and all(self.kinds[column] == TEXT for column in keyed - self.keys):
            return self
        return replace(self, names=names, keys=keyed)._with_spellings_checked(keyed)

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

    def whole(self) -> Self:
        return replace(self.verified(), all_seen=True)._with_spellings_checked(self.names)

    def verbatim(self) -> Self:
        return replace(self, with_verbatim=True)._with(self.kinds, self.sampled)

    @property
    def text_file(self) -> File:
        return self.file

    @property
    def _path(self) -> str:
        if not self.tidy:
            return tidy_copy(self.text_file, self.dialect)
        return self.text_file.path if self.is_local_utf8 else utf8_copy(self.text_file)

    def _from_a_tidy_copy(self) -> Self:
        return replace(self, tidy=False, all_seen=True)._judged(list(self.names))

    def _kind(self, column: str) -> Kind:
        kind = self.kinds[column]
        if column in self.keys and kind not in (WHOLE_NUMBERS, BOOLEANS, EMPTY):
            return TEXT
        if kind.dtype == pl.Null and column in self.sampled:
            # Later rows may have values. Numbers are tried, and anything else fails the read.
            return TEXT if column in self.keys else replace(kind, dtype=pl.Float64())
        return kind

    def _value(self, column: str, kind: Kind) -> pl.Expr:
        if not kind.native:
            return kind.convert(col(column))
        # A NaN beyond the first rows is missing, as one among them is.
        return col(column).fill_nan(None) if kind == DECIMALS and self.all_seen else col(column)

    def _raw(self, dtypes: Mapping[str, pl.DataType], source: bytes | str | list[str] | None = None) -> pl.LazyFrame:
        frame = pl.scan_csv(
            source or self._path,
            separator=self.dialect.separator,
            has_header=False,
            skip_rows=1,
            schema={column: dtypes.get(column, pl.String()) for column in (*self.names, "overflow")},
            missing_columns="insert",
            raise_if_empty=False,
            glob=False,
            include_file_paths=PATH if isinstance(source, list) else None,
        )
        # polars misses a row with too many fields unless every column is read. This cast fails on one.
        return frame.filter(("!" + pl.col("overflow")).cast(pl.Int8).is_null()).drop("overflow")

    def _with_spellings_checked(self, columns: Iterable[str]) -> Self:
        """A late 0.5 would fail to parse as an integer, but a late 007 would quietly become 7.

        And a comparison with a word must know whether a column of true and false ever holds another.
        """
        doubted = [column for column in columns if column in self.sampled and self.kinds[column] in _SPELLINGS]
        try:
            exact = (pl.col(column).str.contains(_SPELLINGS[self.kinds[column]]).all() for column in doubted)
            if doubted and not all(self._raw({}).select(exact).collect().row(0)):
                return self._judged(doubted)
        except DECODE_ERRORS:
            return self._from_a_tidy_copy()
        return self._with(self.kinds, self.sampled - set(doubted))

    def _judged(self, columns: list[str]) -> Self:
        with decoding(self.file):
            return self._with({**self.kinds, **kinds_of(self._raw({}), columns)}, self.sampled - set(columns))

    def _with(self, kinds: Mapping[str, Kind], sampled: frozenset[str]) -> Self:
        reader = replace(self, kinds=kinds, sampled=sampled)
        types = {name: reader._kind(column).dtype for column, name in self.names.items()}
        twins = {VERBATIM + name: pl.String() for name in types if self.with_verbatim}
        return replace(reader, schema=pl.Schema(types | twins))


def _open(files: Sequence[File]) -> list[Reader]:
    """Among many small files, one that looks like the last is taken to have its types too, until `verified`."""
    readers: list[Reader] = []
    model, header = None, b""
    for file in files:
        start = file.head(_SAMPLE + 1)
        if model and start.startswith(header) and _is_spotless(start, model.dialect.separator):
            readers.append(replace(model, file=file))
            continue
        readers.append(reader := _open_one(file, start))
        if len(files) > _FEW_FILES and reader.is_local_utf8 and reader.tidy:
            model = replace(reader, all_seen=False)._with(reader.kinds, frozenset(reader.names))
            header = start[: start.find(b"\n") + 1] or b"\0"
    return readers


def _is_spotless(content: bytes, separator: str) -> bool:
    """Whether a whole small file has no stray quote, padding, comment, empty line or second header."""
    header, _, body = content.partition(b"\n")
    if not (body.isascii() and body.endswith(b"\n") and len(content) <= _SAMPLE) or header in body:
        return False
    lined, between = b"\n" + body, separator.encode()
    if b'"' in body:
        quoted = rb'(?<=[\n%b])"[^"\s]+(?: [^"\s]+)*"(?=[\r\n%b])' % ((re.escape(between),) * 2)
        lined = re.sub(quoted, b"x", lined)
    padding = (b"\n ", b" \n", b" \r", b" " + between, between + b" ") if b" " in lined else ()
    return not any(each in lined for each in (b'"', b"#", b"\0", b"\n\n", b"\n\r", b"\n" + between, *padding))


def _open_one(file: File, start: bytes) -> DelimitedReader:
    plain = not file.remote and not file.encoding and _is_plain_utf8(start)
    path = Path(file.path if plain else utf8_copy(file))
    with path.open(encoding="utf-8-sig", errors="replace") as text:
        lines = lines_of(file, text)
        sample = text.read(_SAMPLE) + next(lines, "") + next(lines, "")
        whole = not text.read(1)
    dialect, ending = sniff(file, sample), _ending(path)
    if "\n" in ending and is_cut_off(ending.rpartition("\n")[2], dialect):
        warn(f"The last row of {quote(file.name)} stops short, so the file may have been cut off. Check how it ends.")
    names = {f"c{position}": name or f"column_{position}" for position, name in enumerate(dialect.header)}
    tidy = is_tidy(sample, dialect) and not ending.endswith("\n\n")
    reader = DelimitedReader(file, pl.Schema(), dialect, plain, tidy, names, {}, frozenset(names), whole or not tidy)
    if reader.all_seen:
        return reader._judged(list(names))
    with decoding(file):
        return reader._with(kinds_of(reader._raw({}, sample.encode()), list(names)), reader.sampled)


def _is_plain_utf8(start: bytes) -> bool:
    try:
        text = start[: start.rfind(b"\n") + 1 or None].decode() if len(start) > _SAMPLE else start.decode()
    except UnicodeDecodeError:
        return False
    return not re.search("\0|\r(?!\n)", text)


def _ending(path: Path) -> str:
    with path.open("rb") as stream:
        stream.seek(-min(path.stat().st_size, 1 << 16), io.SEEK_END)
        return stream.read().replace(b"\r", b"").decode(errors="replace")


CSV = Format("CSV", tuple(f".{kind}{zipped}" for kind in ("csv", "tsv") for zipped in ("", ".gz", ".gzip")), _open)
