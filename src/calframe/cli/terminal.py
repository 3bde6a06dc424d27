"""Text for a terminal: tables that fit, and users' text that cannot act on it."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len, chop_cells

from calframe.io.writing.documents import TextColumn
from calframe.messages.errors import CalframeError, escape_unprintable

_GUTTER = "  "
_LEAST_KEY_WIDTH, _WIDEST_FIGURE = 14, 28


def print_message(kind: str, message: str) -> None:
    """Print a note, a warning or an error to stderr. If that is closed or full, the exit code must not change."""
    try:
        sys.stderr.write(f"{kind}: " + "\n".join(map(escape_unprintable, message.split("\n"))) + "\n")
        sys.stderr.flush()
    except (OSError, AttributeError, ValueError):
        _silence(sys.stderr)


def print_for_people(lines: Iterable[str]) -> None:
    """Print for a person, in whatever characters the terminal has."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    signs = zip("─│█▐▌–…", "-|###-~", strict=True)
    plainer = {ord(sign): plain for sign, plain in signs if not sign.encode(encoding, "ignore")}
    _write("".join(f"{line}\n" for line in lines).translate(plainer).encode(encoding, "backslashreplace"))


def print_for_programs(text: str) -> None:
    """Print for a program: always UTF-8."""
    _write(text.encode(errors="backslashreplace"))


def _write(data: bytes) -> None:
    if sys.stdout is None:
        return
    try:
        if hasattr(sys.stdout, "buffer"):
            # An unbuffered stream writes only what fits, and raises at the next try.
            rest = memoryview(data)
            while rest:
                rest = rest[sys.stdout.buffer.write(rest) or 0 :]
        else:
            sys.stdout.write(data.decode(sys.stdout.encoding or "utf-8"))
        sys.stdout.flush()
    except OSError as error:
        _silence(sys.stdout)
        # A reader such as `head` has what it wanted, and the command goes on to its own exit code.
        if not isinstance(error, BrokenPipeError):
            raise CalframeError(f"Cannot write to standard output: {error.strerror}.") from error


def _silence(stream: Any) -> None:
    """Point a broken stream at the null device.

    Otherwise Python would try it again at exit, and change the exit code.
    """
    with suppress(OSError, AttributeError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def wrap_paragraph(text: str) -> list[str]:
    return textwrap.wrap(escape_unprintable(text), _terminal_width(), break_on_hyphens=False)


def _terminal_width() -> int:
    """It is 80 for a pipe or a file."""
    return max(40, shutil.get_terminal_size().columns)


@dataclass
class _Column:
    cells: list[str]
    """The heading first."""
    is_right_aligned: bool
    width: int

    @classmethod
    def of(cls, column: TextColumn) -> "_Column":
        cells = [column.title, *column.cells]
        return cls(cells, column.is_right_aligned, max(map(cell_len, cells)))

    def pad(self, text: str) -> str:
        space = " " * (self.width - cell_len(text))
        return space + text if self.is_right_aligned else text + space


def fits_terminal(table: Iterable[TextColumn]) -> bool:
    return _total_width(list(map(_Column.of, table))) <= _terminal_width()


def format_table(table: Sequence[TextColumn]) -> Iterator[str]:
    """A table's lines. Nothing is cut off, and only a terminal's table is wrapped or split."""
    columns, key_count = list(map(_Column.of, table)), sum(column.is_key for column in table)
    is_terminal = sys.stdout is not None and sys.stdout.isatty()
    for position, block in enumerate(_split(columns[:key_count], columns[key_count:]) if is_terminal else [columns]):
        if position:
            yield ""
        yield from _format_row(block, 0)
        yield _GUTTER.join(("─" if column.cells[0].strip() else " ") * column.width for column in block).rstrip()
        for row in range(1, len(block[0].cells)):
            yield from _format_row(block, row)


def _split(keys: list[_Column], figures: list[_Column]) -> list[list[_Column]]:
    """Wrap long names to make one block. If that would leave them too little room, make several under the same keys."""
    width = _terminal_width()
    room = width - _total_width(figures) - len(_GUTTER)
    if room < min(_total_width(keys), _LEAST_KEY_WIDTH * len(keys)):
        room = max(width // 2, width - _WIDEST_FIGURE)
    while keys and _total_width(keys) > room and (widest := max(keys, key=lambda column: column.width)).width > 8:
        widest.width -= 1
    blocks = [list(keys)]
    for column in figures:
        if len(blocks[-1]) > len(keys) and _total_width([*blocks[-1], column]) > width:
            blocks.append(list(keys))
        blocks[-1].append(column)
    return blocks


def _total_width(columns: Sequence[_Column]) -> int:
    return sum(column.width + len(_GUTTER) for column in columns) - len(_GUTTER)


def _format_row(block: Sequence[_Column], row: int) -> Iterator[str]:
    cells = [chop_cells(column.cells[row], column.width) for column in block]
    for line in range(max(1, *map(len, cells))):
        texts = (column.pad(cell[line] if line < len(cell) else "") for column, cell in zip(block, cells, strict=True))
        yield _GUTTER.join(texts).rstrip()
