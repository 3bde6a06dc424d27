"""Tables whose log says which of their files are live: Delta, which is read, and Iceberg and Hudi, which are not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from posixpath import dirname

import polars as pl

from calframe.io import s3
from calframe.io.reader import Format, Reader
from calframe.io.storage import File
from calframe.messages.errors import CalframeError, first_line, missing_extra_error, quote
from calframe.tools.tool import Tool

_LOG = "/_delta_log/"
_BROKEN_VERSIONS = re.compile(r"0\.|1\.[0-35]\.|1\.4\.[01]$")
"""The versions of deltalake that polars cannot read through, and that the extra rules out."""
_LIVE_ROWS_ADVICE = {
    "Delta": "Name the table's own folder to get only its live rows.",
    "Iceberg": "For the live rows, pass polars.scan_iceberg(table) to calframe in Python, or export them.",
    "Hudi": "For the live rows, export a snapshot query as Parquet.",
}


@dataclass(frozen=True, eq=False)
class DeltaReader(Reader):
    """A whole table. Its `file` is the newest entry of the log, so that every scan sees the same version."""

    def scan(self) -> pl.LazyFrame:
        table, _, entry = self.file.path.rpartition(_LOG)
        options = s3.polars_options() if self.file.remote else None
        return pl.scan_delta(table, version=int(entry.removesuffix(".json")), storage_options=options)


def _is_log_entry(file: File) -> bool:
    return _LOG in file.path and file.path.rpartition(_LOG)[2].removesuffix(".json").isdigit()


def _open(files: Sequence[File]) -> list[Reader]:
    if not find_spec("deltalake"):
        raise missing_extra_error("A Delta table", "delta")
    if _BROKEN_VERSIONS.match(installed := version("deltalake")):
        raise missing_extra_error(f"polars cannot read through deltalake {installed}, so a Delta table", "delta")
    return [_open_table(file) for file in files]


def _open_table(file: File) -> Reader:
    from deltalake.exceptions import DeltaError, DeltaProtocolError

    table = file.path.rpartition(_LOG)[0]
    if not file.remote and (escape := re.search("%[0-9A-Fa-f]{2}", table)):
        raise file.unreadable(
            f"deltalake takes the {escape[0]} in {quote(table)} for an escape, and would look in another folder. "
            "Rename or move it."
        )
    try:
        return DeltaReader(file, DeltaReader(file, pl.Schema()).scan().collect_schema())
    except DeltaProtocolError as error:
        raise file.unreadable(
            f"{first_line(error)}. Export its rows as Parquet with the tool that wrote it."
        ) from error
    except (DeltaError, OSError, pl.exceptions.PolarsError) as error:
        raise file.unreadable(error) from error


class Delta(Tool):
    bookkeeping = "_delta_log|_change_data"
    formats = (Format("Delta", (), _open, recognises=_is_log_entry),)

    def select_files(self, found: list[File]) -> list[File]:
        """Let each table's newest log entry stand for all its files."""
        newest = {file.path.rpartition(_LOG)[0]: file for file in found if _is_log_entry(file)}
        tables = []
        if newest and find_spec("deltalake"):
            inside = tuple(f"{table}/" for table in newest)
            tables = [replace(file, name=file.name.rpartition(_LOG)[0] + "/table") for file in newest.values()]
            found = [file for file in found if not file.path.startswith(inside)]
        # In object storage, only the listing can show a log. On disk, `review_files` looks for one.
        if paths := "\n".join(file.path for file in found if file.remote):
            signs = {"Delta": _LOG, "Iceberg": ".metadata.json", "Hudi": "/.hoodie/"}
            _refuse_raw_files([kind for kind, sign in signs.items() if sign in paths], found[0])
        return [*(file for file in found if _LOG not in file.path), *tables]

    def review_files(self, files: list[File]) -> list[File]:
        """Refuse Parquet files on disk that lie inside a table, and were reached without its log."""
        in_each_folder = {
            dirname(file.path): file for file in files if not file.remote and file.path.endswith(".parquet")
        }
        above = {
            parent: file for folder, file in in_each_folder.items() for parent in (Path(folder), *Path(folder).parents)
        }
        for folder, file in above.items():
            signs = {
                "Delta": (folder / "_delta_log").is_dir(),
                "Iceberg": folder.name == "data" and any(folder.parent.glob("metadata/*.metadata.json")),
                "Hudi": (folder / ".hoodie").is_dir(),
            }
            _refuse_raw_files([kind for kind, is_there in signs.items() if is_there], file)
        return files


def _refuse_raw_files(kinds: list[str], file: File) -> None:
    source = quote(file.source) if file.source else "The list of sources"
    for kind in kinds:
        lacks_extra = kind == "Delta" and not find_spec("deltalake")
        fix = missing_extra_error("Skipping deleted rows", "delta") if lacks_extra else _LIVE_ROWS_ADVICE[kind]
        raise CalframeError(f"{source} includes raw files of a table in {kind} format, where removed rows stay. {fix}")
