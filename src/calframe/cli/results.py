"""Where a command's table goes: a file, a pipe, or a person's terminal."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from calframe.cli.options import Output
from calframe.cli.terminal import paragraph, show, table_lines
from calframe.core.columns import col
from calframe.errors import counted, note
from calframe.execution.progress import hide_progress
from calframe.io.output import check_output
from calframe.io.storage import File
from calframe.io.tables import WRITERS, save_table, write_csv, write_json


@dataclass(frozen=True)
class Destination:
    format: str
    path: Path | None = None

    @classmethod
    def of(cls, output: Output, inputs: Iterable[File]) -> Self:
        """Check the path before the work is done."""
        return cls(output.format, None if output.output is None else check_output(output.output, WRITERS, inputs))

    @property
    def is_terminal_table(self) -> bool:
        return self.path is None and self.format == "table"

    def send(
        self,
        table: pl.DataFrame,
        keys: int,
        heading: str,
        *,
        for_people: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
        footer: Sequence[str] = (),
    ) -> None:
        """Outside the terminal table, the heading and footer go to stderr."""
        if self.is_terminal_table:
            show_sections(heading, [("", for_people(table) if for_people else table, keys)], footer)
            return
        for text in (heading, *footer):
            note(text)
        if self.path:
            save(table.lazy(), self.path, table.height)
        else:
            hide_progress()
            (write_csv if self.format == "csv" else write_json)(table.lazy(), sys.stdout)


def save(table: pl.LazyFrame, path: Path, rows: int | None = None) -> None:
    save_table(table, path)
    note(f"Wrote {'' if rows is None else counted(rows, 'row') + ' to '}{path}.")


def show_sections(heading: str, sections: Iterable[tuple[str, pl.DataFrame, int]], footer: Sequence[str]) -> None:
    """Print tables, each with a title and its number of key columns."""
    hide_progress()
    show(paragraph(heading))
    for title, table, keys in sections:
        show(["", *paragraph(title)])
        show(table_lines(table, keys))
    if footer:
        show(["", *(line for text in footer for line in paragraph(text))])


def span(low: str, high: str, decimals: int, separator: str) -> pl.Expr:
    """Two columns as one, to fit a terminal."""
    ends = (pl.col(name).map_elements(lambda value: f"{value:.{decimals}f}", pl.String) for name in (low, high))
    return pl.concat_str(ends, separator=separator)


def interval(low: str, high: str, level: float, decimals: int = 4, separator: str = " to ") -> pl.Expr:
    return span(low, high, decimals, separator).alias(f"{level * 100:g}% interval")


def with_interval(low: str, high: str, level: float, table: pl.DataFrame) -> pl.DataFrame:
    """Put an interval's two columns into one, where the first stood."""
    if not {low, high} <= set(table.columns):
        return table
    return table.select(
        interval(low, high, level) if name == low else col(name) for name in table.columns if name != high
    )
