"""Writing rows that were read from a dataset, so that its columns come out as they went in."""

from pathlib import Path

import polars as pl

from calframe.io.dataset import Dataset
from calframe.io.reader import VERBATIM
from calframe.io.runner import reading_unchanged
from calframe.io.text.delimited import DelimitedReader
from calframe.io.writing.cells import with_bytes_as_text
from calframe.io.writing.output import write_atomically
from calframe.io.writing.stored_types import describe_for_pandas, find_stored_fields, write_in_stored_types
from calframe.io.writing.tables import SEPARATORS, SYNTAX_BY_SUFFIX, WRITERS, write_csv
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, quote
from calframe.messages.suggestions import Fix


def prepare_to_pass_on(source: Dataset, suffix: str | None) -> Dataset:
    """Get ready to give every column as it is stored, as far as a file with this suffix, or a frame, can hold it."""
    for name, reason in source.lost_columns.items():
        raise CalframeError(f"Cannot pass the column {quote(name)} on: {reason}. Or leave it out of the data.")
    source, syntax = source.in_pieces() if suffix else source, SYNTAX_BY_SUFFIX.get(suffix or "")
    if syntax and {reader.syntax for reader in source.readers} == {syntax}:
        return source.verify_types().add_verbatim_columns()
    source = source.prepare_all_columns()
    if suffix and source.numbered_columns and not source.is_text:
        source = source.add_verbatim_columns()
    return source if syntax else source.add_stored_columns()


def without_verbatim_names(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.rename(lambda name: name.removeprefix(VERBATIM))


def save_rows(rows: pl.LazyFrame, source: Dataset, target: Path, metadata: dict[str, str]) -> None:
    """Write the rows, unless their source changes meanwhile. Text cannot keep the `metadata`."""
    suffix, syntax = target.suffix.lower(), SYNTAX_BY_SUFFIX.get(target.suffix.lower())
    csv_readers = [reader for reader in source.readers if type(reader) is DelimitedReader]
    are_cells = syntax == "csv" and len(csv_readers) == len(source.readers)
    encoding = _choose_encoding(source, are_cells)
    with write_atomically(target) as draft, reading_unchanged(source):
        if are_cells:
            unnamed = {VERBATIM + name for reader in csv_readers for name in reader.unnamed_columns}
            with draft.open("w", encoding=encoding, newline="") as stream:
                write_csv(rows, stream, SEPARATORS[suffix], unnamed)
        elif syntax:
            are_records = syntax == "json" and source.is_text
            WRITERS[suffix](with_bytes_as_text(rows if are_records else without_verbatim_names(rows)), draft)
        else:
            fields = find_stored_fields(source, rows.collect_schema())
            write_in_stored_types(
                without_verbatim_names(rows), draft, fields, describe_for_pandas(source, fields) | metadata
            )


def _choose_encoding(source: Dataset, are_cells: bool) -> str:
    """UTF-8. But where the source's encoding is a guess, only that same one is sure to keep its bytes."""
    guesses = {reader.guessed_encoding: reader.file for reader in source.readers}
    if (guess := next(filter(None, guesses), None)) is None:
        return "utf-8"
    if len(guesses) > 1:
        raise CalframeError(
            f"{quote(guesses[guess].name)} is not Unicode, unlike other files, and its text could be garbled. "
            "Save it as UTF-8, or apply the recalibrator to it alone."
        )
    if are_cells:
        return guess
    what = f"{quote(guesses[guess].name)} is not Unicode, and its text would be garbled if it is not {guess}."
    readings = [Fix("If it is Western European", {"encoding": guess}), Fix("If it is Cyrillic", {"encoding": "cp1251"})]
    raise Doubt(what, readings, "encoding").error(try_first=False)
