"""Where a command's table goes: a file, a pipe, or a person's terminal."""

import io
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from calframe.calls import Evaluation
from calframe.calls.question import Question
from calframe.cli.options import Output
from calframe.cli.terminal import format_table, print_for_people, print_for_programs, wrap_paragraph
from calframe.core.columns import col
from calframe.engine.stored import binning_of
from calframe.io.progress import hide_progress
from calframe.io.writing.cells import check_dates
from calframe.io.writing.output import check_output, write_atomically
from calframe.io.writing.tables import WRITERS, escape_markdown, save_table, write_csv, write_json, write_markdown
from calframe.layouts.kinds import Kind
from calframe.messages.errors import note, pluralize


@dataclass(frozen=True)
class Result:
    """A public call's table, with how its data was read and where it is to go."""

    table: pl.DataFrame
    evaluation: Evaluation
    format: str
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
        key_count, heading = (
            len(self.evaluation.key_names) + label_columns,
            heading or describe_reading(self.evaluation),
        )
        table, form, path = self.table, self.format, self.path
        if form in ("table", "markdown"):
            table = check_dates(table.lazy()).collect()
            table = with_words_of_kind(
                self.evaluation.layout.kind, for_people(table) if for_people else table, key_count
            )
        if form == "table":
            show_sections(heading, [("", table, key_count)], footer)
            return
        text = io.StringIO()
        if form == "markdown":
            text.write(f"{escape_markdown(heading)}\n\n")
            write_markdown(table.lazy(), text, key_count)
            text.writelines(f"\n{escape_markdown(line)}\n" for line in footer)
        else:
            for line in (heading, *footer):
                note(line)
        if path and form == "markdown":
            save_text(text.getvalue(), path)
        elif path:
            save_and_note(table.lazy(), path, table.height)
        else:
            if form != "markdown":
                (write_csv if form == "csv" else write_json)(table.lazy(), text)
            hide_progress()
            print_for_programs(text.getvalue())

    def with_intervals(self, table: pl.DataFrame) -> pl.DataFrame:
        """Put each interval's two columns into one, where the first stood. Several are told apart by name."""
        figures = [name for name in table.columns if name not in self.evaluation.key_names]
        highs = {name: name[:-3] + "high" for name in figures if name.endswith("low") and name[:-3] + "high" in figures}

        def as_one_column(low: str) -> pl.Expr:
            both = format_interval(low, highs[low], self.evaluation.spec.level)
            return both.name.prefix(f"{low[:-4]} ") if len(highs) > 1 else both

        return table.select(
            as_one_column(name) if name in highs else col(name) for name in table.columns if name not in highs.values()
        )


def run_question(question: Question, output: Output, more_suffixes: Collection[str] = ()) -> Result:
    """Answer a question. The output's path is checked before the work is done."""
    form, path = output.format, None
    if output.output is not None:
        inputs = [*question.evaluation.files, *question.other_files]
        path = check_output(output.output, [*WRITERS, ".md", *more_suffixes], inputs)
        form = "markdown" if output.is_for_people else "csv"
    answer = question.answer()
    return Result(answer.result, answer.evaluation, form, path)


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


def show_sections(heading: str, sections: Iterable[tuple[str, pl.DataFrame, int]], footer: Sequence[str]) -> None:
    """Print tables, each with a title and its number of key columns."""
    hide_progress()
    print_for_people(wrap_paragraph(heading))
    for title, table, keys in sections:
        if table.height or not footer:
            print_for_people(["", *wrap_paragraph(title), *format_table(table, keys)])
    if footer:
        print_for_people(["", *(line for text in footer for line in wrap_paragraph(text))])


def format_span(low: str, high: str, decimals: int, separator: str) -> pl.Expr:
    """Two columns of numbers as one of text, to fit a terminal."""
    ends = (pl.col(name).map_elements(lambda value: f"{value:.{decimals}f}", pl.String) for name in (low, high))
    return pl.concat_str(ends, separator=separator)


def format_interval(low: str, high: str, level: float, decimals: int = 4, separator: str = " to ") -> pl.Expr:
    return format_span(low, high, decimals, separator).alias(f"{level * 100:g}% interval")
