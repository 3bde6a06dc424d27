"""Writing tables as CSV, JSON, Parquet and Arrow."""

import json
import math
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl
import polars.selectors as cs

from calframe.io.reader import VERBATIM
from calframe.io.writing.cells import check_dates, with_times_as_text
from calframe.io.writing.output import write_atomically
from calframe.messages.errors import note, pluralize
from calframe.values.keys import as_text, is_text

_CONTROLS = {chr(code): f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"}


def write_csv(table: pl.LazyFrame, stream: IO[str], separator: str = ",", unnamed: Collection[str] = ()) -> None:
    """Write text so that neither a spreadsheet nor a terminal would run it. `VERBATIM` cells stay as they are."""
    table = with_times_as_text(check_dates(table), nested_only=True)
    schema = table.collect_schema()
    name = pl.col("name")
    header = pl.when(name.str.starts_with(VERBATIM)).then(name.str.strip_prefix(VERBATIM)).otherwise(_neutralise(name))
    names = pl.DataFrame({"name": [None if own in unnamed else own for own in schema]}, {"name": pl.String}).select(
        header
    )
    stream.write(names.transpose().write_csv(include_header=False, separator=separator))
    guarded = cs.string() - cs.by_name([str(at) for at, own in enumerate(schema) if own.startswith(VERBATIM)])
    cells = table.select(_as_csv_value(pl.nth(at), dtype).alias(str(at)) for at, dtype in enumerate(schema.dtypes()))
    changed: list[int] = []

    def write(batch: pl.DataFrame) -> None:
        texts = batch.select(guarded)
        safe = texts.select(_neutralise(pl.all()).name.keep())
        changed.extend((safe != texts).sum().row(0) if texts.width else ())
        stream.write(batch.with_columns(safe).write_csv(include_header=False, separator=separator))

    _write_batches(cells, write)
    if sum(changed):
        note(
            f"Escaped {pluralize(sum(changed), 'cell')} that a spreadsheet would run as a formula, or that held "
            "control characters. Parquet and JSON keep every value exactly."
        )


def _write_batches(table: pl.LazyFrame, write: Callable[[pl.DataFrame], None]) -> None:
    """Hand the rows to `write` a batch at a time.

    This is a sink and not an iterator, since an iterator that is abandoned on a full disk aborts the process at exit.
    """
    table.sink_batches(write, chunk_size=50_000)


def _as_csv_value(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_nested():
        return value.map_batches(_spell_nested, pl.String, is_elementwise=True)
    return as_text(value, dtype) if is_text(dtype) or dtype in (pl.Binary, pl.Duration) else value


def _spell_nested(values: pl.Series) -> pl.Series:
    return pl.Series([None if item is None else to_json(item) for item in values.to_list()], dtype=pl.String)


def _neutralise(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would take for a formula, and escape control characters."""
    formula = text.str.contains(r"^\s*[=+\-@]") & ~text.str.contains(r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    return pl.when(formula).then("'" + text).otherwise(text).str.replace_many(_CONTROLS)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON at full precision, with infinity and NaN as strings."""
    try:
        return json.dumps(value, allow_nan=False, default=str, indent=indent)
    except ValueError:
        return json.dumps(_spell_non_finite(value), allow_nan=False, default=str, indent=indent)


def _spell_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _spell_non_finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_spell_non_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _to_json_records(batch: pl.DataFrame) -> list[str]:
    if not any(name.startswith(VERBATIM) for name in batch.columns):
        # polars' own writer turns infinity into null, which would read as undefined.
        return [to_json(row) for row in batch.iter_rows(named=True)]

    def pair(values: pl.Series) -> pl.Expr:
        text = values if values.name.startswith(VERBATIM) else pl.Series(map(to_json, values.to_list()))
        return f"{json.dumps(values.name.removeprefix(VERBATIM))}: " + pl.lit(text)

    pairs = pl.concat_str(map(pair, batch), separator=", ", ignore_nulls=True)
    return pl.select("{" + pairs + "}").to_series().to_list()


def write_json(table: pl.LazyFrame, stream: IO[str]) -> None:
    separator = "\n"

    def write(batch: pl.DataFrame) -> None:
        nonlocal separator
        if batch.height:
            stream.write(separator + ",\n".join(_to_json_records(batch)))
            separator = ",\n"

    stream.write("[")
    _write_batches(with_times_as_text(check_dates(table)), write)
    stream.write("\n]\n")


def _write_json_lines(table: pl.LazyFrame, stream: IO[str]) -> None:
    table = with_times_as_text(check_dates(table))
    _write_batches(table, lambda batch: stream.writelines(f"{record}\n" for record in _to_json_records(batch)))


def _file_writer(write: Callable[[pl.LazyFrame, IO[str]], None]) -> Callable[[pl.LazyFrame, Path], None]:
    def save(table: pl.LazyFrame, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as stream:
            write(table, stream)

    return save


SEPARATORS = {".csv": ",", ".tsv": "\t"}
WRITERS: dict[str, Callable[[pl.LazyFrame, Path], None]] = {
    ".parquet": lambda table, path: table.sink_parquet(path),
    ".arrow": lambda table, path: table.sink_ipc(path),
    **{suffix: _file_writer(partial(write_csv, separator=own)) for suffix, own in SEPARATORS.items()},
    ".json": _file_writer(write_json),
    ".jsonl": _file_writer(_write_json_lines),
}
"""The formats that keep every value, and so can be read back."""
SYNTAX_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json"}


def save_table(table: pl.LazyFrame, target: Path) -> None:
    with write_atomically(target) as draft:
        WRITERS[draft.suffix](table, draft)
