"""Which of the part files in a Spark job's folder count."""

import json
import re
from collections.abc import Sequence
from functools import cache
from posixpath import basename, dirname
from urllib.parse import unquote

from calframe.errors import note, pluralize, quote_list
from calframe.io.storage import File, find_file
from calframe.io.text.decoding import open_text

_LOG_ENTRY = re.compile(r"(.*)/_spark_metadata/\d+(\.compact)?")
_PARTITIONS = re.compile(r"(/[^/]*=[^/]*)+$")


def omits_null_columns(file: File) -> bool:
    """Whether a file is a Spark JSON part. Spark writes no null field, so a part lacks a column that is all null."""
    return bool(re.fullmatch(r"part-\d+.*\.json(\.gz)?", basename(file.path)))


def drop_empty_parts(files: list[File]) -> list[File]:
    """Leave out the text files of no bytes that tasks with no rows write.

    Without `_SUCCESS`, such a file may come from a failed job, so it is kept.
    """

    @cache
    def succeeded(folder: str) -> bool:
        return any(find_file(f"{each}/_SUCCESS") for each in (folder, _PARTITIONS.sub("", folder)))

    def is_empty_part(file: File) -> bool:
        is_text_part = re.fullmatch(r"part-.*\.(csv|json)", basename(file.path))
        return not file.size and bool(is_text_part) and succeeded(dirname(file.path))

    return [file for file in files if not is_empty_part(file)] or files


def drop_uncommitted_parts(files: list[File]) -> list[File]:
    """Keep only the parts that a streaming job's log lists. Others are left from failed attempts, and repeat rows."""
    logs: dict[str, list[File]] = {}
    for file in files:
        if entry := _LOG_ENTRY.fullmatch(file.path):
            logs.setdefault(entry[1], []).append(file)
    for folder, entries in logs.items():
        names = _read_logged_names(entries)
        parts = (
            file for file in files if file.path.startswith(f"{folder}/") and basename(file.path).startswith("part-")
        )
        if uncommitted := dict.fromkeys(file for file in parts if basename(file.path) not in names):
            examples = quote_list((file.name for file in uncommitted), 3)
            note(f"Skipped {pluralize(len(uncommitted), 'file')} that Spark never committed: {examples}.")
            files = [file for file in files if file not in uncommitted]
    return files


def _read_logged_names(entries: Sequence[File]) -> set[str]:
    """The names of the files in a log. Only names are kept, since the folder may have been moved.

    An entry is a line with its version, then a line of JSON for each file.
    """
    names: set[str] = set()
    for entry in entries:
        with open_text(entry) as text:
            lines = text.read().splitlines()[1:]
        try:
            names |= {unquote(basename(json.loads(line)["path"])) for line in lines}
        except (ValueError, KeyError, TypeError) as error:
            raise entry.unreadable(error) from error
    return names
