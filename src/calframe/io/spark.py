"""Which of the part files in a Spark job's folder count."""

import json
import re
from collections.abc import Sequence
from functools import cache
from posixpath import basename, dirname
from urllib.parse import unquote

from calframe.errors import note, pluralize, quote_list
from calframe.io.storage import File, file_at
from calframe.io.text.decoding import open_text

_LOG_ENTRY = re.compile(r"(.*)/_spark_metadata/\d+(\.compact)?")
_PARTITIONS = re.compile(r"(/[^/]*=[^/]*)+$")


def omits_null_columns(file: File) -> bool:
    """Spark writes no null field to JSON, so a part lacks any column that is null in all its rows."""
    return bool(re.fullmatch(r"part-\d+.*\.json(\.gz)?", basename(file.path)))


def without_empty_parts(files: list[File]) -> list[File]:
    """A task with no rows writes a text file of no bytes. `_SUCCESS` tells that from a job that failed."""

    @cache
    def succeeded(folder: str) -> bool:
        return any(file_at(f"{each}/_SUCCESS") for each in (folder, _PARTITIONS.sub("", folder)))

    def is_empty_part(file: File) -> bool:
        is_text_part = re.fullmatch(r"part-.*\.(csv|json)", basename(file.path))
        return not file.size and bool(is_text_part) and succeeded(dirname(file.path))

    return [file for file in files if not is_empty_part(file)] or files


def committed_parts(files: list[File]) -> list[File]:
    """A streaming job logs the files that it committed. Others are left from attempts that failed, and repeat rows."""
    logs: dict[str, list[File]] = {}
    for file in files:
        if entry := _LOG_ENTRY.fullmatch(file.path):
            logs.setdefault(entry[1], []).append(file)
    for folder, entries in logs.items():
        names = _logged_names(entries)
        parts = (
            file for file in files if file.path.startswith(f"{folder}/") and basename(file.path).startswith("part-")
        )
        if uncommitted := dict.fromkeys(file for file in parts if basename(file.path) not in names):
            examples = quote_list((file.name for file in uncommitted), 3)
            note(f"Passed over {pluralize(len(uncommitted), 'file')} that Spark never committed: {examples}.")
            files = [file for file in files if file not in uncommitted]
    return files


def _logged_names(entries: Sequence[File]) -> set[str]:
    """An entry is a line with its version, then a line of JSON a file. Only names are kept, as folders get moved."""
    names: set[str] = set()
    for entry in entries:
        with open_text(entry) as text:
            lines = text.read().splitlines()[1:]
        try:
            names |= {unquote(basename(json.loads(line)["path"])) for line in lines}
        except (ValueError, KeyError, TypeError) as error:
            raise entry.unreadable(error) from error
    return names
