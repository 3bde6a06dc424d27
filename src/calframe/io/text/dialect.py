"""How a delimited file is laid out, and a tidy copy of one that polars would misread."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from calframe.io.copies import new_copy_of, once_per_file
from calframe.io.storage import File
from calframe.io.text.decoding import MAX_LINE, note_encoding, open_text, read_lines
from calframe.messages.errors import note, pluralize, quote, quote_list, warn
from calframe.values.numbers import MISSING_WORDS
from calframe.values.truth import TRUTH_WORDS

_Row = tuple[int, list[str]]
"""The line on which a row ends, and its cells."""

_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*%?")
_ESCAPED_QUOTES = (
    "Its quotes seem to be escaped by backslashes, and CSV doubles them. "
    """In Spark, write it with .option("escape", '"')."""
)
_LAST_LINES = 200
_PADDING = " \t\xa0\ufeff\u200b\x1a\0"


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: tuple[str, ...]
    header_line: int
    """The line on which the header ends, from 1."""
    spaced: bool = True
    """Whether spaces may stand between a separator and an opening quote."""
    cut_line: str | None = None
    """The file's last line, if it was cut off."""

    def is_filler(self, cells: list[str]) -> bool:
        """Whether a row is empty, a comment, or the header again, as `cat *.csv` leaves it."""
        comment = len(cells) < len(self.header) and bool(cells) and cells[0].startswith(("#", "```"))
        return not any(cells) or comment or tuple(cells) == self.header


def sniff_dialect(file: File, sample: str) -> Dialect:
    """Find the separator and the header. The separator is the one under which most rows are as wide as the header."""
    if sample.count("\0") > len(sample) / 20:
        raise file.unreadable("it is neither text, Parquet nor Arrow. Save it in one of those formats.")
    guesses = [guess for separator in _SEPARATORS if (guess := _try_separator(sample, separator))]
    best = (
        max(guesses, key=lambda guess: guess[0], default=None)
        or _try_separator(sample, " ")
        or _try_separator(sample, ",", 1)
    )
    if best is None:
        raise file.unreadable("it has no header row. Its first line must name the columns.")
    separator = best[1].separator
    dialect = replace(best[1], spaced=separator == " " or f'{separator} "' in sample or '  "' in sample)
    if all(_NUMBER.fullmatch(name) for name in dialect.header if name):
        # Whole numbers, each once, may be names: epochs, or pandas' default columns.
        if not all(name.isdigit() for name in dialect.header if name) or set(dialect.header) <= {"0", "1"}:
            raise file.unreadable(f"it starts with {quote_list(dialect.header, 4)}. Add a header row of names.")
        note(f"Taking the numbers on the first line of {quote(file.name)} as the columns' names.")
    repeated = [name for name, times in Counter(dialect.header).items() if name and times > 1]
    if repeated:
        raise file.unreadable(f"its header has {quote(repeated[0])} twice. Give each column its own name.")
    return dialect


def _try_separator(sample: str, separator: str, narrowest: int = 2) -> tuple[int, Dialect] | None:
    """How many of the first rows have the usual width under this separator, and the dialect that it gives."""
    try:
        rows = [row for row in islice(_parse_rows(io.StringIO(sample), separator), 200) if any(row[1])]
    except csv.Error:
        return None
    rows = [(line, cells) for line, cells in rows if not cells[0].lower().startswith("sep=")]
    wide = [cells for _, cells in rows if len(cells) >= narrowest]
    if not wide:
        return None
    width = max(Counter(map(len, wide)).items(), key=lambda entry: (entry[1], entry[0]))[0]
    line, header = _find_header([row for row in rows if len(row[1]) >= narrowest], width)
    header[0] = header[0].removeprefix("# ")
    return sum(len(cells) == width for cells in wide), Dialect(separator, tuple(header), line)


def _find_header(rows: list[_Row], width: int) -> _Row:
    """The fullest row of names above the data. A title fills fewer cells than the header does."""

    def fullness(row: _Row) -> tuple[bool, int]:
        return len(row[1]) == width, sum(map(bool, row[1]))

    most = max(map(fullness, rows))[1]
    names: list[_Row] = []
    for row in rows:
        if not any(_NUMBER.fullmatch(cell) for cell in row[1]):
            if fullness(row)[1] > 1 or most <= 2:
                names.append(row)
        elif fullness(row) >= (True, max(most - 1, min(most, 3))):
            # Over two columns, a title with a comma is as full as the header.
            if len(names) == 2 and fullness(names[1]) == (True, 2) and _starts_with_title([cells for _, cells in rows]):
                return names[1]
            # With no names above it, this row is the header, and has numbers for some of its names.
            return max(names, key=fullness, default=row)
    return max(names or rows, key=fullness)


def _starts_with_title(rows: list[list[str]]) -> bool:
    """Whether the first row is phrases, the second is plain names, and all the others have numbers."""
    title, names, *data = rows
    are_values = any(cell.lower() in (*MISSING_WORDS, *TRUTH_WORDS) for cell in names if len(cell) > 1)
    are_names = all(map(str.isidentifier, names)) and not are_values
    return (
        any(" " in cell for cell in title) and are_names and all(any(map(_NUMBER.fullmatch, cells)) for cells in data)
    )


def _parse_rows(lines: Iterable[str], separator: str, *, spaced: bool = True, trim: bool = True) -> Iterator[_Row]:
    if separator == " ":
        lines = (line.strip() for line in lines)
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced)
    for cells in reader:
        yield reader.line_num, [cell.strip(_PADDING) for cell in cells] if trim else cells


def is_cut_off(ending: str, dialect: Dialect) -> bool:
    """Whether a file's last line has no line ending, and lacks the last field, which the lines before it all have."""
    _, *lines = ending.split("\n")
    if not lines or '"' in lines[-1] or not lines[-1].strip(_PADDING):
        return False
    named = max(at for at, name in enumerate(dialect.header, 1) if name)
    rows = [next(_parse_rows([line], dialect.separator), (0, []))[1] for line in lines[-_LAST_LINES:]]
    *earlier, last = (not dialect.is_filler(cells) and not any(cells[named - 1 :]) for cells in rows)
    return last and not any(earlier)


def is_tidy(sample: str, dialect: Dialect) -> bool:
    """Whether the lines are a header and then full rows of unpadded cells, with no stray quote."""
    if dialect.header_line != 1 or dialect.separator == " ":
        return False
    try:
        rows = list(csv.reader(io.StringIO(sample), delimiter=dialect.separator, strict=True))
    except csv.Error:
        return False
    return all(
        len(cells) == len(dialect.header)
        and not dialect.is_filler(cells)
        and all(cell == cell.strip(_PADDING) and '"' not in cell for cell in cells)
        for cells in rows[1:]
    )


class TidyCopy(NamedTuple):
    path: str
    lines_above_header: int


def report_tidying(file: File, dialect: Dialect) -> None:
    """Say what making a tidy copy of the file has left out."""
    copy = make_tidy_copy(file, dialect)
    note_encoding(file)
    if copy.lines_above_header:
        note(f"Skipped {pluralize(copy.lines_above_header, 'line')} above the header of {quote(file.name)}.")
    if dialect.cut_line:
        warn(
            f"The last row of {quote(file.name)} is cut off, so its numbers are null: {quote(dialect.cut_line)}. "
            "If it is whole, end it with a line break."
        )


@once_per_file
def make_tidy_copy(file: File, dialect: Dialect, trim: bool = True) -> TidyCopy:
    """Write the file again as plain UTF-8. Python's parser is slow, but forgives what polars' does not."""
    width, line, lines_above_header = len(dialect.header), 0, 0
    held: list[str] = []

    def remember(lines: Iterable[str]) -> Iterator[str]:
        for each in lines:
            held.append(each)
            yield each

    with open_text(file) as text, (path := new_copy_of(file)).open("w", encoding="utf-8", newline="") as copy:
        writer = csv.writer(copy, delimiter=dialect.separator, lineterminator="\n")
        writer.writerow(["header"] * width)
        try:
            for last_line, untrimmed in _parse_rows(
                remember(read_lines(file, text)), dialect.separator, spaced=dialect.spaced, trim=False
            ):
                cells = [cell.strip(_PADDING) for cell in untrimmed]
                start, line, as_written = line + 1, last_line, "".join(held)
                held.clear()
                # In a single column, pandas quotes a missing value to tell it from an empty line.
                is_missing_value = width == 1 and as_written.strip() == '""'
                if line <= dialect.header_line or (dialect.is_filler(cells) and not is_missing_value):
                    lines_above_header += line < dialect.header_line and any(cells)
                    continue
                if any(cells[width:]):
                    raise file.unreadable(
                        f"line {start:,} has {len(cells)} fields, but the header has {width}. "
                        + _advise_on_quotes(
                            cells,
                            f"Put quotes around values that hold {quote(dialect.separator)}, or add the missing name.",
                        )
                    )
                if line > start and _has_swallowed_rows(cells, dialect):
                    raise file.unreadable(
                        f"a quote opens on line {start:,} and is not closed there. "
                        f"{_advise_on_quotes(cells, 'Close it.')}"
                    )
                if '\\"' in as_written and not _is_well_quoted(as_written, dialect):
                    raise file.unreadable(f"line {start:,} would be garbled. {_ESCAPED_QUOTES}")
                if not trim and '"' in as_written and not _is_well_quoted(as_written, dialect):
                    raise file.unreadable(
                        f"line {start:,} has text after a closing quote, so its quotes would be lost. "
                        "Put quotes around the whole value, and double those within it."
                    )
                if as_written == dialect.cut_line:
                    cells = ["NA" if _NUMBER.fullmatch(cell) else cell for cell in cells]
                writer.writerow((cells if trim else untrimmed)[:width] + [""] * (width - len(cells)))
        except csv.Error as error:
            raise file.unreadable(f"line {line + 1:,} is malformed ({error}). Look for an unclosed quote.") from error
    return TidyCopy(str(path), lines_above_header)


def _is_well_quoted(row: str, dialect: Dialect) -> bool:
    try:
        list(csv.reader(io.StringIO(row), delimiter=dialect.separator, skipinitialspace=dialect.spaced, strict=True))
    except csv.Error:
        return False
    return True


def _advise_on_quotes(cells: list[str], otherwise: str) -> str:
    """Advice for a row that did not parse. CSV doubles a quote within a value, but some writers escape it."""
    return _ESCAPED_QUOTES if any("\\" in cell and '"' in cell for cell in cells) else otherwise


def _has_swallowed_rows(cells: list[str], dialect: Dialect) -> bool:
    """Whether a cell of several lines holds what look like whole rows, as it does after an unclosed quote."""
    later = [line for cell in cells for line in cell.split("\n")[1:] if line]
    rows = sum(
        line.count(dialect.separator) == len(dialect.header) - 1 and any(map(str.isdigit, line)) for line in later
    )
    return len(cells) < len(dialect.header) or rows > len(later) / 2
