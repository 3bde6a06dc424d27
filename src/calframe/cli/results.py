"""Where a command's table goes: a file, a pipe, or a person's terminal."""

import io
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
import polars.selectors as cs

from calframe.calls import Evaluation
from calframe.calls.question import Question
from calframe.cli.options import Output
from calframe.cli.terminal import format_table, print_for_people, print_for_programs, wrap_paragraph
from calframe.core.columns import as_roles, col
from calframe.engine.stored import binning_of
from calframe.io.progress import hide_progress
from calframe.io.writing.cells import check_dates
from calframe.io.writing.documents import DOCUMENTS, TextColumn, as_text_columns, format_value
from calframe.io.writing.output import check_output, write_atomically
from calframe.io.writing.tables import WRITERS, save_table, write_csv, write_json
from calframe.layouts.kinds import Kind
from calframe.layouts.stacking import is_row_number
from calframe.messages.errors import note, pluralize


@dataclass(frozen=True)
class Result:
    """A public call's table, with how its data was read and where it is to go."""

    table: pl.DataFrame
    evaluation: Evaluation
    output: Output
    path: Path | None = None

    def send(
        self,
        heading: str | None = None,
        *,
        label_columns: int = 0,
        for_people: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
        footer: Sequence[str] = (),
    ) -> None:
        """Print or save the table. In formats for programs, the heading and the footer go to stderr.

        `label_columns` is how many columns after the keys also name a row. `for_people` rearranges the table for
        reading.
        """
        key_count = len(self.evaluation.key_names) + label_columns
        heading = heading or describe_reading(self.evaluation)
        if self.output.is_for_people:
            self.show(heading, self.as_text(for_people(self.table) if for_people else self.table, key_count), footer)
        else:
            self.export(heading, self.table, key_count, footer)

    def as_text(self, table: pl.DataFrame, key_count: int) -> list[TextColumn]:
        table = with_words_of_kind(self.evaluation.layout.kind, check_dates(table.lazy()).collect(), key_count)
        return as_text_columns(table, key_count, self.output.decimals)

    def show(self, heading: str, columns: Sequence[TextColumn], footer: Sequence[str]) -> None:
        """Print or save a table for people."""
        if self.output.form == "table":
            show_sections(heading, [("", columns)], footer)
            return
        text = DOCUMENTS[self.output.form].write(heading, columns, footer)
        if self.path:
            save_text(text, self.path)
        else:
            hide_progress()
            print_for_programs(text)

    def export(self, heading: str, table: pl.DataFrame, key_count: int, footer: Sequence[str]) -> None:
        """Print or save a table for programs."""
        for line in (heading, *footer):
            note(line)
        if self.output.digits is not None:
            # A rounded threshold would keep other rows.
            figures = cs.float() - cs.by_name(table.columns[:key_count]) - cs.matches("^(logit_)?threshold$")
            table = table.with_columns(figures.round(self.output.digits))
        if self.path:
            save_and_note(table.lazy(), self.path, table.height)
            return
        text = io.StringIO()
        (write_csv if self.output.form == "csv" else write_json)(table.lazy(), text)
        hide_progress()
        print_for_programs(text.getvalue())

    def with_intervals(self, table: pl.DataFrame) -> pl.DataFrame:
        """Put each interval's two columns into one, where the first stood. Several are told apart by name."""
        figures = [name for name in table.columns if name not in self.evaluation.key_names]
        highs = {name: name[:-3] + "high" for name in figures if name.endswith("low") and name[:-3] + "high" in figures}

        def as_one_column(low: str) -> pl.Expr:
            both = format_interval(low, highs[low], self.evaluation.spec.level, self.output.decimals)
            return both.name.prefix(f"{low[:-4]} ") if len(highs) > 1 else both

        return table.select(
            as_one_column(name) if name in highs else col(name) for name in table.columns if name not in highs.values()
        )


def run_question(question: Question, output: Output, more_suffixes: Collection[str] = ()) -> Result:
    """Answer a question. The output's path is checked before the work is done."""
    path = None
    if output.output is not None:
        suffixes = [*WRITERS, *(document.suffix for document in DOCUMENTS.values()), *more_suffixes]
        path = check_output(output.output, suffixes, [*question.evaluation.files, *question.other_files])
    answer = question.answer()
    return Result(answer.result, answer.evaluation, output, path)


def with_words_of_kind(kind: Kind, table: pl.DataFrame, key_count: int = 0) -> pl.DataFrame:
    """The table with the kind's words for accuracy, confidence and the directions.

    The first `key_count` columns are left alone.
    """
    words = {"accuracy": kind.outcome.replace(" ", "_"), "confidence": kind.score.replace(" ", "_")}
    figures = table.columns[key_count:]
    names = {name: name.replace(old, new) for name in figures for old, new in words.items() if old in name}
    if "direction" in figures:
        table = table.with_columns(pl.col("direction").replace(kind.directions))
    return table.rename({name: new for name, new in names.items() if new not in table.columns})


def save_and_note(table: pl.LazyFrame, path: Path, rows: int | None = None) -> None:
    save_table(table, path)
    note(f"Wrote {'' if rows is None else pluralize(rows, 'row') + ' to '}{path}.")


def save_text(text: str, path: Path) -> None:
    with write_atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")
    note(f"Wrote {path}.")


def describe_reading(evaluation: Evaluation, *, bins: bool = True) -> str:
    """Which columns, bins and edge rule were used."""
    rows, binning = evaluation.rows, str(binning_of(evaluation))
    parts = [evaluation.layout.description, *([f"{binning[0].upper()}{binning[1:]}."] if bins else [])]
    parts += evaluation.design.describe()
    roles = {"Weight": rows.weight, "Count": rows.count, "Cluster": rows.cluster}
    parts += [f"{name}: {role.name}." for name, role in roles.items() if role]
    return " ".join([*parts, *([f"Where: {evaluation.spec.where}."] if evaluation.spec.where else [])])


def describe_pairing(evaluation: Evaluation) -> str:
    """The same, with what pairs the models."""
    # Rows are numbered across the table, which pairs only models that are its columns.
    cluster = None if is_row_number(evaluation.rows.cluster) else evaluation.rows.cluster
    paired_by = " and ".join(role.name for role in evaluation.design.id or as_roles(cluster))
    return describe_reading(evaluation) + (f" Paired by {paired_by}." if paired_by else "")


def show_sections(heading: str, sections: Iterable[tuple[str, Sequence[TextColumn]]], footer: Sequence[str]) -> None:
    """Print tables, each under its title."""
    hide_progress()
    print_for_people(wrap_paragraph(heading))
    for title, columns in sections:
        if columns[0].cells or not footer:
            print_for_people(["", *wrap_paragraph(title), *format_table(columns)])
    if footer:
        print_for_people(["", *(line for text in footer for line in wrap_paragraph(text))])


def format_span(low: str, high: str, decimals: int, separator: str) -> pl.Expr:
    """Two columns of numbers as one of text, to fit a terminal."""
    ends = (pl.col(name).map_elements(partial(format_value, digits=decimals), pl.String) for name in (low, high))
    return pl.concat_str(ends, separator=separator)


def format_interval(low: str, high: str, level: float, decimals: int, separator: str = " to ") -> pl.Expr:
    return format_span(low, high, decimals, separator).alias(f"{level * 100:g}% interval")
