"""CSV and TSV files.

A tidy file goes straight to polars, with types inferred from its first rows. If a later row does not fit them the read
fails, and `verify_types` then infers them from every row. An untidy file is rewritten first.
"""

import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from calframe.core.columns import col
from calframe.io.lazy_source import scan_pieces
from calframe.io.reader import DECODE_ERRORS, PATH, VERBATIM, Format, Reader, blame_file
from calframe.io.storage import File
from calframe.io.text.column_types import ANY_TEXT, BOOLEANS, DECIMALS, EMPTY, WHOLE_NUMBERS, TextType, infer_types
from calframe.io.text.decoding import copy_as_utf8, find_guessed_encoding, note_encoding, read_lines
from calframe.io.text.dialect import Dialect, is_cut_off, is_tidy, make_tidy_copy, report_tidying, sniff_dialect
from calframe.messages.errors import note, quote
from calframe.values.numbers import INTEGER

_SAMPLE_BYTES = 1 << 18
_PIECE_BYTES = 1_000_000
_FEW_FILES = 32
_SPELLINGS = {WHOLE_NUMBERS: INTEGER, BOOLEANS: "(?i)^(true|false)$"}


@dataclass(frozen=True, eq=False)
class DelimitedReader(Reader):
    syntax = "csv"
    dialect: Dialect
    is_local_utf8: bool
    """Whether it is local, unzipped UTF-8."""
    tidy: bool
    """Whether polars can read it as it is. If not, it reads a tidy copy."""
    names: Mapping[str, str]
    """The header's name for each column. Internally they are c0, c1 and so on, since a name may be anything."""
    text_types: Mapping[str, TextType]
    sampled: frozenset[str]
    """The columns whose type rests on the first rows only."""
    is_verified: bool
    """Whether every line is known to parse."""
    keys: frozenset[str] = frozenset()
    is_cut: bool = False
    """Whether polars is given the text a piece at a time."""

    def scan(self) -> pl.LazyFrame:
        return self.scan_with([], self.schema)

    def scan_with(self, others: Sequence[Self], types: pl.Schema) -> pl.LazyFrame:
        # Where another file makes a column text, this one gives it as typed too.
        text_types = {
            column: ANY_TEXT if types[name] == pl.String else self._type_of(column)
            for column, name in self.names.items()
        }
        verbatim = [col(column).alias(VERBATIM + name) for column, name in self.names.items() if self.has_verbatim]
        if verbatim and self.tidy:
            # One scan gives both the cells and their values.
            values = (own.convert(col(column)).alias(self.names[column]) for column, own in text_types.items())
            return self._scan_csv({}).select(*values, *verbatim)
        native = {column: text_type.dtype for column, text_type in text_types.items() if text_type.native}
        frame = self._scan_csv(native, [reader._path for reader in (self, *others)] if others else None).select(
            *(self._convert(column, text_type).alias(self.names[column]) for column, text_type in text_types.items()),
            *([PATH] if others else []),
        )
        if not verbatim:
            return frame
        untrimmed = self._scan_csv({}, make_tidy_copy(self.text_file, self.dialect, trim=False).path)
        return pl.concat([frame, untrimmed.select(verbatim)], how="horizontal")

    def can_share_scan(self, other: Reader) -> bool:
        return (
            isinstance(other, DelimitedReader)
            and all(each.text_file is each.file for each in (self, other))
            and all(
                each.is_local_utf8 and each.tidy and not (each.has_verbatim or each.is_cut) for each in (self, other)
            )
            and (other.dialect, other.text_types, other.names) == (self.dialect, self.text_types, self.names)
        )

    def prepare_columns(self, columns: Collection[str], keys: Collection[str]) -> Self:
        names = dict(self.names)
        for wanted in set(columns) - set(names.values()) - set(self.path_columns):
            alike = [column for column, name in names.items() if name.casefold() == wanted.casefold()]
            if len(alike) == 1:
                note(f"Reading the column {quote(names[alike[0]])} as {quote(wanted)}.")
                names[alike[0]] = wanted
        key_columns = self.keys | {column for column, name in names.items() if name in keys}
        for column, name in names.items():
            if (example := self.text_types[column].ambiguous) and name in columns and column not in key_columns:
                raise self.file.unreadable(
                    f"{quote(example)} in column {quote(name)} could hold a decimal mark or a thousands separator. "
                    "Save the numbers with a decimal point and no thousands separator."
                )
        if names == self.names and all(self.text_types[column] == ANY_TEXT for column in key_columns - self.keys):
            return self
        return replace(self, names=names, keys=key_columns)._with_spellings_checked(key_columns)

    def verify_types(self) -> Self:
        if self.is_verified:
            return self
        try:
            # Counting each column makes polars parse it.
            blank = pl.all_horizontal(pl.all().is_null()).any()
            if not self.scan().select(blank=blank, parsed=pl.sum_horizontal(pl.all().count())).collect().item(0, 0):
                return self
        except DECODE_ERRORS:
            pass
        return self._from_a_tidy_copy()

    def prepare_all_columns(self) -> Self:
        return replace(self.verify_types(), is_verified=True)._with_spellings_checked(self.names)

    def in_pieces(self) -> Self:
        return replace(self, is_cut=True) if self.file.size > _PIECE_BYTES or not self.is_local_utf8 else self

    def add_verbatim_columns(self) -> Self:
        return replace(self, has_verbatim=True)._with_types(self.text_types, self.sampled)

    @property
    def text_file(self) -> File:
        """The file that holds the text. For a workbook it is a copy of the sheet."""
        return self.file

    @property
    def unnamed_columns(self) -> list[str]:
        """Those whose cell in the header is empty, as that of pandas' index is."""
        return [name for name, cell in zip(self.names.values(), self.dialect.header, strict=True) if not cell]

    @property
    def guessed_encoding(self) -> str | None:
        return None if self.is_local_utf8 else find_guessed_encoding(self.text_file)

    @property
    def _path(self) -> str:
        if not self.tidy:
            return make_tidy_copy(self.text_file, self.dialect).path
        return self.text_file.path if self.is_local_utf8 else copy_as_utf8(self.text_file)

    def _from_a_tidy_copy(self) -> Self:
        report_tidying(self.text_file, self.dialect)
        return replace(self, tidy=False, is_verified=True)._infer_from_all_rows(list(self.names))

    def _type_of(self, column: str) -> TextType:
        """The type in which a column is read. A key stays text, unless its type keeps every spelling apart."""
        text_type = self.text_types[column]
        if column in self.keys and text_type not in (WHOLE_NUMBERS, BOOLEANS, EMPTY):
            return ANY_TEXT
        if text_type.dtype == pl.Null and column in self.sampled:
            # Later rows may have values. Numbers are tried, and anything else fails the read.
            return ANY_TEXT if column in self.keys else replace(text_type, dtype=pl.Float64())
        return text_type

    def _convert(self, column: str, text_type: TextType) -> pl.Expr:
        if not text_type.native:
            return text_type.convert(col(column))
        # A NaN beyond the first rows is missing, as one among them is.
        return col(column).fill_nan(None) if text_type == DECIMALS and self.is_verified else col(column)

    def _scan_csv(
        self, dtypes: Mapping[str, pl.DataType], source: bytes | str | list[str] | None = None
    ) -> pl.LazyFrame:
        """Scan the file, or another `source` of its text. Columns that are not in `dtypes` are read as text."""
        source = source or self._path
        if self.is_cut and isinstance(source, str):
            path, schema = source, self._scan_csv(dtypes, b"\n").collect_schema()
            return scan_pieces(
                lambda names: (self._scan_csv(dtypes, piece).select(names).collect() for piece in _cut(path)), schema
            )
        frame = pl.scan_csv(
            source,
            separator=self.dialect.separator,
            has_header=False,
            skip_rows=1,
            schema={column: dtypes.get(column, pl.String()) for column in (*self.names, "overflow")},
            missing_columns="insert",
            raise_if_empty=False,
            glob=False,
            include_file_paths=PATH if isinstance(source, list) else None,
        )
        # polars misses a row with too many fields unless every column is read. `overflow` is null except in such a row,
        # where "!" + its text is never a number, so the strict cast raises.
        return frame.filter(("!" + pl.col("overflow")).cast(pl.Int8).is_null()).drop("overflow")

    def _with_spellings_checked(self, columns: Iterable[str]) -> Self:
        """Check on every row that these columns' integers and Booleans are spelled as such.

        A late 0.5 would fail to parse as an integer, but a late 007 would quietly become 7. And a comparison with a
        word must know whether a column of true and false ever holds another word.
        """
        to_check = [column for column in columns if column in self.sampled and self.text_types[column] in _SPELLINGS]
        try:
            exact = (pl.col(column).str.contains(_SPELLINGS[self.text_types[column]]).all() for column in to_check)
            if to_check and not all(self._scan_csv({}).select(exact).collect().row(0)):
                return self._infer_from_all_rows(to_check)
        except DECODE_ERRORS:
            return self._from_a_tidy_copy()
        return self._with_types(self.text_types, self.sampled - set(to_check))

    def _infer_from_all_rows(self, columns: list[str]) -> Self:
        with blame_file(self.file):
            return self._with_types(
                {**self.text_types, **infer_types(self._scan_csv({}), columns)}, self.sampled - set(columns)
            )

    def _with_types(self, text_types: Mapping[str, TextType], sampled: frozenset[str]) -> Self:
        reader = replace(self, text_types=text_types, sampled=sampled)
        types = {name: reader._type_of(column).dtype for column, name in self.names.items()}
        verbatim = {VERBATIM + name: pl.String() for name in types if self.has_verbatim}
        return replace(reader, schema=pl.Schema(types | verbatim))


def _cut(path: str) -> Iterator[bytes]:
    """Whole records, each piece of them under the header."""
    with Path(path).open("rb") as stream:

        def read_records(size: int) -> bytes:
            lines = [stream.read(size) + stream.readline()]
            quotes = lines[0].count(b'"')
            while quotes % 2 and (line := stream.readline()):
                lines.append(line)
                quotes += line.count(b'"')
            return b"".join(lines)

        header = read_records(0)
        while records := read_records(_PIECE_BYTES):
            yield header + records


def _open(files: Sequence[File]) -> list[Reader]:
    """Open each file. Among many small files, a clean one with the last one's header is taken to have its types too."""
    readers: list[Reader] = []
    template, header = None, b""
    for file in files:
        start = file.head(_SAMPLE_BYTES + 1)
        if template and start.startswith(header) and _is_clean(start, template.dialect.separator):
            readers.append(replace(template, file=file))
            continue
        readers.append(reader := _open_one(file, start))
        if len(files) > _FEW_FILES and reader.is_local_utf8 and reader.tidy:
            template = replace(reader, is_verified=False)._with_types(reader.text_types, frozenset(reader.names))
            header = start[: start.find(b"\n") + 1] or b"\0"
    return readers


def _is_clean(content: bytes, separator: str) -> bool:
    """Whether this is all of a small file, with no stray quote, padding, comment, empty line or second header."""
    header, _, body = content.partition(b"\n")
    if not (body.isascii() and body.endswith(b"\n") and len(content) <= _SAMPLE_BYTES) or header in body:
        return False
    text, mark = b"\n" + body, separator.encode()
    if b'"' in body:
        quoted = rb'(?<=[\n%b])"[^"\s]+(?: [^"\s]+)*"(?=[\r\n%b])' % ((re.escape(mark),) * 2)
        text = re.sub(quoted, b"x", text)
    padding = (b"\n ", b" \n", b" \r", b" " + mark, mark + b" ") if b" " in text else ()
    return not any(each in text for each in (b'"', b"#", b"\0", b"\n\n", b"\n\r", b"\n" + mark, *padding))


def _open_one(file: File, start: bytes) -> DelimitedReader:
    plain = not file.remote and not file.encoding and _is_plain_utf8(start)
    path = Path(file.path if plain else copy_as_utf8(file))
    with path.open(encoding="utf-8-sig", errors="replace") as text:
        lines = read_lines(file, text)
        sample = text.read(_SAMPLE_BYTES) + next(lines, "") + next(lines, "")
        whole = not text.read(1)
    dialect, ending = sniff_dialect(file, sample), _read_ending(path)
    if is_cut_off(ending, dialect):
        dialect = replace(dialect, cut_line=ending.rpartition("\n")[2])
    names = {f"c{position}": name or f"column_{position}" for position, name in enumerate(dialect.header)}
    tidy = is_tidy(sample, dialect) and not ending.endswith("\n\n") and not dialect.cut_line
    reader = DelimitedReader(file, pl.Schema(), dialect, plain, tidy, names, {}, frozenset(names), whole)
    if not tidy:
        return reader._from_a_tidy_copy()
    if not plain:
        note_encoding(file)
    if reader.is_verified:
        return reader._infer_from_all_rows(list(names))
    with blame_file(file):
        return reader._with_types(infer_types(reader._scan_csv({}, sample.encode()), list(names)), reader.sampled)


def _is_plain_utf8(start: bytes) -> bool:
    try:
        text = start[: start.rfind(b"\n") + 1 or None].decode() if len(start) > _SAMPLE_BYTES else start.decode()
    except UnicodeDecodeError:
        return False
    return not re.search("\0|\r(?!\n)", text)


def _read_ending(path: Path) -> str:
    with path.open("rb") as stream:
        stream.seek(-min(path.stat().st_size, 1 << 16), io.SEEK_END)
        return stream.read().replace(b"\r", b"").decode(errors="replace")


CSV = Format("CSV", tuple(f".{suffix}{zipped}" for suffix in ("csv", "tsv") for zipped in ("", ".gz", ".gzip")), _open)
