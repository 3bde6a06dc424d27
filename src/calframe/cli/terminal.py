"""Text for a terminal: tables that fit, and users' text that cannot act on it."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl
from rich.cells import cell_len, chop_cells

from calframe.io.writing.tables import format_value
from calframe.messages.errors import CalframeError, escape_unprintable

_GUTTER = "  "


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
    return max(40, shutil.get_terminal_size().columns)


@dataclass
class _Column:
    cells: list[str]
    """The heading first."""
    is_right_aligned: bool
    width: int

    @classmethod
    def of(cls, values: pl.Series, key: bool) -> "_Column":
        cells = [escape_unprintable(values.name), *(format_value(value, key) for value in values.to_list())]
        return cls(cells, values.dtype.is_numeric(), max(map(cell_len, cells)))

    def pad(self, text: str) -> str:
        space = " " * (self.width - cell_len(text))
        return space + text if self.is_right_aligned else text + space


def format_table(table: pl.DataFrame, key_count: int) -> Iterator[str]:
    """A table's lines.

    Columns that do not fit go to a further block, under the same first `key_count` columns. Nothing is cut off.
    """
    columns = [_Column.of(values, position < key_count) for position, values in enumerate(table)]
    heads, figures = columns[:key_count], columns[key_count:]
    # Long names wrap, to leave room for the widest figure.
    spare = max(
        _terminal_width() // 2, _terminal_width() - 28, _terminal_width() - _total_width(figures) - len(_GUTTER)
    )
    while heads and _total_width(heads) > spare and (widest := max(heads, key=lambda column: column.width)).width > 8:
        widest.width -= 1
    blocks = [list(heads)]
    for column in figures:
        if len(blocks[-1]) > key_count and _total_width([*blocks[-1], column]) > _terminal_width():
            blocks.append(list(heads))
        blocks[-1].append(column)
    for block in blocks:
        if block is not blocks[0]:
            yield ""
        yield from _format_row(block, 0)
        yield _GUTTER.join(("─" if column.cells[0].strip() else " ") * column.width for column in block).rstrip()
        for row in range(1, table.height + 1):
            yield from _format_row(block, row)


def _total_width(columns: Sequence[_Column]) -> int:
    return sum(column.width + len(_GUTTER) for column in columns) - len(_GUTTER)


def _format_row(block: Sequence[_Column], row: int) -> Iterator[str]:
    cells = [chop_cells(column.cells[row], column.width) for column in block]
    for line in range(max(1, *map(len, cells))):
        texts = (column.pad(cell[line] if line < len(cell) else "") for column, cell in zip(block, cells, strict=True))
        yield _GUTTER.join(texts).rstrip()
