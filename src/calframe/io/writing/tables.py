"""Writing tables as CSV, JSON, Markdown, Parquet and Arrow."""

import json
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl
import polars.selectors as cs

from calframe.errors import escape_unprintable, note, pluralize
from calframe.io.reader import VERBATIM
from calframe.io.writing.output import replacing
from calframe.values.keys import as_text, is_text

_CONTROLS = {chr(code): f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"}


def write_csv(table: pl.LazyFrame, stream: IO[str], separator: str = ",") -> None:
    """Write text so that neither a spreadsheet nor a terminal would run it."""
    schema = table.collect_schema()
    names = pl.DataFrame({"name": [name.removeprefix(VERBATIM) for name in schema]}, {"name": pl.String})
    stream.write(names.select(_inert(pl.col("name"))).transpose().write_csv(include_header=False, separator=separator))
    cells = table.select(_cell(pl.nth(at), dtype).alias(str(at)) for at, dtype in enumerate(schema.dtypes()))
    changed: list[int] = []

    def write(batch: pl.DataFrame) -> None:
        texts = batch.select(cs.string())
        inert = texts.select(_inert(pl.all()).name.keep())
        changed.extend((inert != texts).sum().row(0) if texts.width else ())
        stream.write(batch.with_columns(inert).write_csv(include_header=False, separator=separator))

    _each_batch(cells, write)
    if sum(changed):
        note(
            f"Guarded {pluralize(sum(changed), 'cell')} that a spreadsheet or a terminal could run, "
            "with an apostrophe or an escape. Parquet and JSON keep every value exactly."
        )


def _each_batch(table: pl.LazyFrame, write: Callable[[pl.DataFrame], object]) -> None:
    """A sink, not an iterator: one that is abandoned on a full disk would abort the process at exit."""
    table.sink_batches(lambda batch: bool(write(batch)) and False, chunk_size=50_000)


def _cell(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_nested():
        return value.map_elements(
            lambda item: to_json(item.to_list() if isinstance(item, pl.Series) else item), pl.String
        )
    return as_text(value, dtype) if is_text(dtype) or dtype in (pl.Binary, pl.Duration) else value


def _inert(text: pl.Expr) -> pl.Expr:
    formula = text.str.contains(r"^\s*[=+\-@]") & ~text.str.contains(r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    return pl.when(formula).then("'" + text).otherwise(text).str.replace_many(_CONTROLS)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON at full precision, with infinity and NaN as strings."""
    try:
        return json.dumps(value, allow_nan=False, default=str, indent=indent)
    except ValueError:
        return json.dumps(_finite(value), allow_nan=False, default=str, indent=indent)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _records(batch: pl.DataFrame) -> list[str]:
    if not any(name.startswith(VERBATIM) for name in batch.columns):
        # polars' own writer turns infinity into null, which would read as undefined.
        return [to_json(row) for row in batch.iter_rows(named=True)]

    def pair(values: pl.Series) -> pl.Expr:
        text = values if values.name.startswith(VERBATIM) else pl.Series(map(to_json, values.to_list()))
        return f"{json.dumps(values.name.removeprefix(VERBATIM))}: " + pl.lit(text)

    pairs = pl.concat_str(map(pair, batch), separator=", ", ignore_nulls=True)
    return pl.select("{" + pairs + "}").to_series().to_list()


def write_json(table: pl.LazyFrame, stream: IO[str]) -> None:
    started: list[bool] = []

    def write(batch: pl.DataFrame) -> None:
        if batch.height:
            stream.write(("," if started else "") + "\n" + ",\n".join(_records(batch)))
            started[:] = [True]

    stream.write("[")
    _each_batch(table, write)
    stream.write("\n]\n")


def _write_json_lines(table: pl.LazyFrame, stream: IO[str]) -> None:
    _each_batch(table, lambda batch: stream.writelines(f"{record}\n" for record in _records(batch)))


def for_people(value: object, key: bool = False) -> str:
    """A value as a table for reading shows it: figures rounded, and keys as they are."""
    if value is None:
        return "null" if key else "-"
    if isinstance(value, bool):
        return str(value).lower() if key else "yes" if value else "no"
    if isinstance(value, int | float) and not key:
        return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
    return escape_unprintable(str(value))


def markdown_text(text: str) -> str:
    """Text that stays text: no tag, link, mention, emphasis or new cell."""
    escaped = re.sub(r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", escape_unprintable(text))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Sites link these even when escaped, but not across a comment.
    return re.sub(r"@|:(?=//)|\bwww(?=\.)|\\#(?=\d)", r"\g<0><!---->", escaped)


def write_markdown(table: pl.LazyFrame, stream: IO[str], keys: int = 0) -> None:
    rows = table.collect()
    lines = [
        list(map(markdown_text, rows.columns)),
        ["--:" if dtype.is_numeric() else "---" for dtype in rows.dtypes],
        *([markdown_text(for_people(value, at < keys)) for at, value in enumerate(row)] for row in rows.rows()),
    ]
    stream.writelines(f"| {' | '.join(cells)} |\n" for cells in lines)


def _to_file(write: Callable[[pl.LazyFrame, IO[str]], None]) -> Callable[[pl.LazyFrame, Path], None]:
    def save(table: pl.LazyFrame, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as stream:
            write(table, stream)

    return save


WRITERS: dict[str, Callable[[pl.LazyFrame, Path], None]] = {
    ".parquet": lambda table, path: table.sink_parquet(path),
    ".arrow": lambda table, path: table.sink_ipc(path),
    ".csv": _to_file(write_csv),
    ".tsv": _to_file(partial(write_csv, separator="\t")),
    ".json": _to_file(write_json),
    ".jsonl": _to_file(_write_json_lines),
}
"""The formats that keep every value, and so can be read back."""
SYNTAX = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json"}


def save_table(table: pl.LazyFrame, target: Path) -> None:
    with replacing(target) as draft:
        WRITERS[draft.suffix](table, draft)
