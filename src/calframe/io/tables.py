"""Tables as CSV, JSON, Parquet and Arrow."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from calframe.core.columns import is_text
from calframe.io.output import replacing

_CONTROLS = {chr(code): f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"}


def write_csv(table: pl.LazyFrame, stream: IO[str], separator: str = ",") -> None:
    """Write text so that neither a spreadsheet nor a terminal would run it."""
    schema = table.collect_schema()
    header = pl.DataFrame({"name": schema.names()}, {"name": pl.String}).select(_inert(pl.col("name"))).transpose()
    stream.write(header.write_csv(include_header=False, separator=separator))
    cells = table.select(_cell(pl.nth(at), dtype).alias(str(at)) for at, dtype in enumerate(schema.dtypes()))
    for batch in cells.collect_batches():
        stream.write(batch.write_csv(include_header=False, separator=separator))


def _cell(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
        return value.map_elements(
            lambda item: to_json(item.to_list() if isinstance(item, pl.Series) else item), pl.String
        )
    return _inert(value.cast(pl.String)) if is_text(dtype) else value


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


def _json_rows(table: pl.LazyFrame) -> Iterator[str]:
    # polars' own writer turns infinity into null, which would read as undefined.
    return (to_json(row) for batch in table.collect_batches() for row in batch.iter_rows(named=True))


def write_json(table: pl.LazyFrame, stream: IO[str]) -> None:
    stream.write("[")
    stream.writelines(f"{',' if position else ''}\n{row}" for position, row in enumerate(_json_rows(table)))
    stream.write("\n]\n")


def _as_text(write: Callable[[pl.LazyFrame, IO[str]], None]) -> Callable[[pl.LazyFrame, Path], None]:
    def save(table: pl.LazyFrame, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as stream:
            write(table, stream)

    return save


WRITERS: dict[str, Callable[[pl.LazyFrame, Path], None]] = {
    ".parquet": lambda table, path: table.sink_parquet(path),
    ".arrow": lambda table, path: table.sink_ipc(path),
    ".csv": _as_text(write_csv),
    ".tsv": _as_text(lambda table, stream: write_csv(table, stream, "\t")),
    ".json": _as_text(write_json),
    ".jsonl": _as_text(lambda table, stream: stream.writelines(f"{row}\n" for row in _json_rows(table))),
}


def save_table(table: pl.LazyFrame, target: Path) -> None:
    with replacing(target) as draft:
        WRITERS[draft.suffix](table, draft)
