"""Tables whose log says which of their files are live: Delta, which is read, and Iceberg and Hudi, which are not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from posixpath import dirname
from typing import Any, Self

import polars as pl

from calframe.core.columns import col
from calframe.io import stores
from calframe.io.reader import Format, Reader
from calframe.io.storage import File, is_folder, list_names, map_requests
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

    partition: tuple[tuple[str, Any], ...] = ()
    """The values of the one partition to read, if not all."""

    def scan(self) -> pl.LazyFrame:
        table, number = self._version
        options = stores.find_settings(table)
        rows = pl.scan_delta(table, version=number, storage_options=options, credential_provider=None)
        conditions = [col(name).is_null() if value is None else col(name) == value for name, value in self.partition]
        return rows.filter(conditions) if conditions else rows

    def split(self) -> list[Self]:
        from deltalake import DeltaTable

        path, number = self._version
        keys = DeltaTable(path, number, stores.find_settings(path)).metadata().partition_columns
        partitions = self.scan().select(map(col, keys)).unique().sort(keys).collect().rows() if keys else []
        return [replace(self, partition=tuple(zip(keys, values, strict=True))) for values in partitions] or [self]

    @property
    def _version(self) -> tuple[str, int]:
        table, _, entry = self.file.path.rpartition(_LOG)
        return table, int(entry.removesuffix(".json"))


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
    if file.remote and (odd := re.search(r"[^!-~]|[%#?]", table)):
        raise CalframeError(f"deltalake cannot find {quote(table)}, because of its {quote(odd[0])}. Rename or move it.")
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
        if newest and not find_spec("deltalake"):
            raise _raw_files_error("Delta", found[0])
        if newest:
            inside = tuple(f"{table}/" for table in newest)
            tables = [replace(file, name=file.name.rpartition(_LOG)[0] + "/table") for file in newest.values()]
            found = [file for file in found if not file.path.startswith(inside)]
        return [*(file for file in found if _LOG not in file.path), *tables]

    def review_files(self, files: list[File]) -> list[File]:
        """Refuse Parquet files that lie inside a table, and were reached without its log."""
        in_each_folder = {dirname(file.path): file for file in files if file.path.endswith(".parquet")}
        above = {parent: file for folder, file in in_each_folder.items() for parent in _list_parents(folder)}
        kinds = map_requests(_find_table_kind, list(above), any(file.remote for file in files))
        for kind, file in zip(kinds, above.values(), strict=True):
            if kind:
                raise _raw_files_error(kind, file)
        return files


def _list_parents(folder: str) -> list[str]:
    """A folder and those above it, up to the bucket or the root."""
    return [folder[: end.start()] for end in re.finditer("(?<![:/])/", f"{folder}/")]


def _find_table_kind(folder: str) -> str | None:
    if is_folder(f"{folder}/_delta_log"):
        return "Delta"
    if is_folder(f"{folder}/.hoodie"):
        return "Hudi"
    beside = list_names(f"{dirname(folder)}/metadata") if folder.endswith("/data") else []
    return "Iceberg" if any(name.endswith(".metadata.json") for name in beside) else None


def _raw_files_error(kind: str, file: File) -> CalframeError:
    source = quote(file.source) if file.source else "The list of sources"
    lacks_extra = kind == "Delta" and not find_spec("deltalake")
    fix = missing_extra_error("Skipping deleted rows", "delta") if lacks_extra else _LIVE_ROWS_ADVICE[kind]
    return CalframeError(f"{source} includes raw files of a table in {kind} format, where removed rows stay. {fix}")
