"""Tables whose log says which of their files are live: Delta, which is read, and Iceberg and Hudi, which are not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from calframe.io import s3
from calframe.io.reader import Format, Reader
from calframe.io.storage import File
from calframe.messages.errors import first_line, missing_extra_error, quote, warn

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


def _select_files(files: list[File]) -> list[File]:
    """Let each table's newest log entry stand for all its files."""
    newest = {file.path.rpartition(_LOG)[0]: file for file in files if _is_log_entry(file)}
    if not newest or not find_spec("deltalake"):
        return [file for file in files if _LOG not in file.path]
    inside = tuple(f"{table}/" for table in newest)
    tables = [replace(file, name=file.name.rpartition(_LOG)[0] + "/table") for file in newest.values()]
    return [*(file for file in files if not file.path.startswith(inside)), *tables]


def warn_of_removed_rows(source_in_words: str, files: Sequence[File], beside: Sequence[File]) -> None:
    """Warn if these data files belong to a table whose log may have removed some of them.

    `beside` are all the files that the source reached, which is how a log is found in S3.
    """
    data = [file for file in files if not _is_log_entry(file)]
    folders = {Path(folder) for folder in {file.path.rpartition("/")[0] for file in data if not file.remote}}
    above = {parent for folder in folders for parent in (folder, *folder.parents)}
    paths = "\n".join(file.path for file in beside if file.remote) if data else ""
    found = {
        "Delta": _LOG in paths or any((folder / "_delta_log").is_dir() for folder in above),
        "Iceberg": ".metadata.json" in paths
        or any(next(folder.parent.glob("metadata/*.metadata.json"), None) for folder in above if folder.name == "data"),
        "Hudi": "/.hoodie/" in paths or any((folder / ".hoodie").is_dir() for folder in above),
    }
    for kind in (kind for kind, present in found.items() if present):
        lacks_extra = kind == "Delta" and not find_spec("deltalake")
        fix = missing_extra_error("Skipping deleted rows", "delta") if lacks_extra else _LIVE_ROWS_ADVICE[kind]
        warn(f"{source_in_words} includes raw files of a table in {kind} format, so removed rows may count. {fix}")


DELTA = Format("Delta", (), _open, recognises=_is_log_entry, select_files=_select_files)
