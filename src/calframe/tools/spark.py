"""Spark's folders of part files: which parts count, and what its CSV and JSON leave out."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from posixpath import basename, dirname
from urllib.parse import unquote

import polars as pl

from calframe.io.reader import Reader
from calframe.io.storage import File, find_file
from calframe.io.text.decoding import open_text
from calframe.io.text.delimited import DelimitedReader
from calframe.io.text.json_text import load_json
from calframe.layouts.layout import Evidence, Layout, ValueCheck
from calframe.layouts.vector_formats import as_lists
from calframe.layouts.vector_steps import VectorStep
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, UnreadableError, note, pluralize, quote_list
from calframe.messages.suggestions import Fix
from calframe.tools.tool import Tool

_RAW = "rawPrediction"
_LOG_ENTRY = re.compile(r"(.*)/_spark_metadata/\d+(\.compact)?")
_JOB_MARKER = re.compile(r".*/_(?P<state>started|committed)_(?P<job>[^/]+)")
_PART_OF_JOB = re.compile(r"part-\d+-tid-(?P<job>\d+)-")
_PARTITIONS = re.compile(r"(/[^/]*=[^/]*)+$")
_JSON_PART = re.compile(r"part-\d+.*\.json(\.gz)?")
_SURELY_A_VALUE = re.compile(r"-?\d\.\d{4,}(E-?\d+)?")


class Spark(Tool):
    bookkeeping = r"_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_.*|_temporary|.*\.crc"

    def select_files(self, found: list[File]) -> list[File]:
        return _drop_uncommitted_parts(found)

    def review_files(self, files: list[File]) -> list[File]:
        return _drop_empty_parts(files)

    def amend_readers(self, readers: list[Reader]) -> list[Reader]:
        for reader in readers:
            if isinstance(reader, DelimitedReader) and re.match(r"part-\d+-", basename(reader.file.path)):
                _refuse_missing_header(reader)
        # Spark writes no null field to JSON, so a part lacks any column that is all null in it.
        return [
            replace(reader, omits_null_columns=True) if _JSON_PART.fullmatch(basename(reader.file.path)) else reader
            for reader in readers
        ]

    def amend_layout(self, layout: Layout, schema: pl.Schema) -> Layout:
        vectors = (step.vectors for step in layout.steps if isinstance(step, VectorStep))
        if "multilabel" in layout.named or not any(each.logits and each.name == _RAW for each in vectors):
            return layout
        return replace(
            layout, value_checks=(ValueCheck(None, partial(_ask_about_margins, schema)), *layout.value_checks)
        )


def _ask_about_margins(schema: pl.Schema, evidence: Evidence) -> None:
    what = (
        f"The softmax of Spark's {_RAW!r} is the model's probability only for multinomial regression, naive Bayes and "
        "perceptrons. For others, keep the column 'probability'. LinearSVC has none to judge."
    )
    width = evidence.peek_at_source(lambda rows: rows.head(1).select(as_lists([_RAW], schema).list.len().max())).item()
    readings = [Fix("If the model is one of those")]
    if width == 2 and schema[_RAW].is_nested():
        margin = f"array_get({_RAW}{'.values' if schema[_RAW] == pl.Struct else ''}, 2)"
        readings.insert(
            0, Fix("If it is a binary logistic regression", {"logits": "margin"}, {"derive": {"margin": margin}})
        )
    evidence.ask(Doubt(what, readings, "logits"))


def _refuse_missing_header(part: DelimitedReader) -> None:
    if any(map(_SURELY_A_VALUE.fullmatch, part.dialect.header)):
        raise part.file.unreadable(
            f"it starts with {quote_list(part.dialect.header, 4)}. Spark writes no header by default: "
            'write it with .option("header", True).'
        )


def _drop_empty_parts(files: list[File]) -> list[File]:
    """Leave out the text files of no bytes that tasks with no rows write.

    Without `_SUCCESS`, such a file may come from a failed job, so it is kept.
    """

    @cache
    def succeeded(folder: str) -> bool:
        return any(find_file(f"{place}/_SUCCESS") for place in (folder, _PARTITIONS.sub("", folder)))

    def is_empty_part(file: File) -> bool:
        is_text_part = re.fullmatch(r"part-.*\.(csv|json)", basename(file.path))
        return not file.size and bool(is_text_part) and succeeded(dirname(file.path))

    if not (kept := [file for file in files if not is_empty_part(file)]):
        raise files[0].unreadable("the Spark job succeeded, but wrote no rows. Check its filters.")
    return kept


def _drop_uncommitted_parts(files: list[File]) -> list[File]:
    """Leave out the parts that Spark would not read. They come from failed or overwritten jobs, and repeat rows."""
    stale = {*_find_parts_not_in_logs(files), *_find_parts_ruled_out_by_markers(files)}
    if not stale:
        return files
    names = [file.name for file in files if file in stale]
    if all(file in stale for file in files if basename(file.path).startswith("part-")):
        raise CalframeError(
            f"Spark has replaced or never committed every part: {quote_list(names, 3)}. The job may have failed. "
            "Run it again, or name the parts to read them anyway."
        )
    note(f"Skipped {pluralize(len(names), 'file')} that Spark has replaced or never committed: {quote_list(names, 3)}.")
    return [file for file in files if file not in stale]


def _find_parts_not_in_logs(files: list[File]) -> Iterator[File]:
    """A streaming job lists its parts in `_spark_metadata`."""
    logs: dict[str, list[File]] = {}
    for file in files:
        if entry := _LOG_ENTRY.fullmatch(file.path):
            logs.setdefault(entry[1], []).append(file)
    for folder, entries in logs.items():
        names = _read_logged_names(entries)
        parts = (
            file for file in files if file.path.startswith(f"{folder}/") and basename(file.path).startswith("part-")
        )
        yield from (file for file in parts if basename(file.path) not in names)


def _find_parts_ruled_out_by_markers(files: list[File]) -> Iterator[File]:
    """On Databricks a job writes `_started_ID` in each folder, and `_committed_ID` once it succeeds.

    The second lists the parts that the job added, and those that it removed. The parts of a job with no marker count.
    """
    if not any("-tid-" in file.path for file in files):
        return
    markers = {file: marker for file in files if (marker := _JOB_MARKER.fullmatch(file.path))}
    jobs = {(dirname(file.path), marker["job"]) for file, marker in markers.items()}
    added, removed = set(), set()
    for file in (file for file, marker in markers.items() if marker["state"] == "committed"):
        folder = dirname(file.path)
        try:
            changes = load_json(file)
            added |= {f"{folder}/{name}" for name in changes["added"]}
            removed |= {f"{folder}/{name}" for name in changes["removed"]}
        except (UnreadableError, KeyError, TypeError) as error:
            raise file.unreadable(
                "it does not list its job's parts, so those that the job replaced cannot be told. "
                "Write the folder again, or name the parts to read."
            ) from error
    for file in files:
        part = _PART_OF_JOB.match(basename(file.path))
        has_marker = part is not None and (dirname(file.path), part["job"]) in jobs
        if file.path in removed or (has_marker and file.path not in added):
            yield file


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
