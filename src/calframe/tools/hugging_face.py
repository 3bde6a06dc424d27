"""What Hugging Face's `datasets` writes: the folders of `save_to_disk`, and the names of a `ClassLabel`.

A folder holds Arrow files beside their manifests. Saving again leaves the shards and splits of the earlier save, so
only the manifests tell which files count.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from posixpath import basename, dirname
from typing import Any

import polars as pl

from calframe.io.reader import Reader
from calframe.io.storage import File, find_file
from calframe.io.text.json_text import load_json
from calframe.messages.errors import UnreadableError, note, pluralize, quote, quote_list
from calframe.tools.tool import Tool
from calframe.values.class_names import list_positions

_SHARDS, _SPLITS = "state.json", "dataset_dict.json"
_METADATA_KEY = "huggingface"


class HuggingFace(Tool):
    def select_files(self, found: list[File]) -> list[File]:
        return _drop_stale_shards(found)

    def amend_readers(self, readers: list[Reader]) -> list[Reader]:
        readers = list(map(_add_split, readers))
        stored = [_read_class_labels(reader.metadata.get(_METADATA_KEY)) for reader in readers]
        # A file that another program has rewritten has lost its names, and numbers its classes as the others do.
        usual = {column: names for labels in reversed(stored) for column, names in labels.items()}
        if not usual:
            return readers
        return [_add_class_names(reader, usual | labels) for reader, labels in zip(readers, stored, strict=True)]


def describe_features(
    source: Reader, kept: Collection[str], class_names: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """The metadata that gives the `kept` columns their features again, and makes a `ClassLabel` of those with names."""
    stored = _read_features(source.metadata.get(_METADATA_KEY))
    features = {column: feature for column, feature in stored.items() if column in kept}
    features |= {column: {"names": names, "_type": "ClassLabel"} for column, names in class_names.items()}
    return {_METADATA_KEY: json.dumps({"info": {"features": features}})} if features else {}


def _read_features(metadata: str | None) -> dict[str, Any]:
    try:
        return dict(json.loads(metadata or "{}")["info"]["features"].items())
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


@lru_cache(maxsize=16)
def _read_class_labels(metadata: str | None) -> dict[str, tuple[str, ...]]:
    """Each `ClassLabel`'s names. Names that repeat, or that are only the numbers from 0, add nothing to the numbers."""
    labels = {
        column: tuple(map(str, feature["names"]))
        for column, feature in _read_features(metadata).items()
        if isinstance(feature, dict) and isinstance(feature.get("names"), list)
    }
    return {
        column: names
        for column, names in labels.items()
        if len(set(names)) == len(names) and list(names) != list_positions(names)
    }


def _add_class_names(reader: Reader, labels: Mapping[str, tuple[str, ...]]) -> Reader:
    numbered = {column: names for column, names in labels.items() if reader.schema.get(column, pl.Null()).is_integer()}
    return replace(reader, class_names={**reader.class_names, **numbered})


def _add_split(reader: Reader) -> Reader:
    folder = dirname(reader.file.path)
    is_split = reader.file.path.endswith(".arrow") and find_file(f"{dirname(folder)}/{_SPLITS}")
    return replace(reader, path_columns={"split": basename(folder)}) if is_split else reader


def _drop_stale_shards(files: list[File]) -> list[File]:
    """Leave out the manifests, the caches, and whatever an earlier save left behind."""
    shards_in = cache(_list_shards)
    folders = {dirname(file.path) for file in files if file.path.endswith(".arrow")}
    if not (saved := {folder for folder in folders if shards_in(folder) is not None}):
        return files
    dictionaries = {dirname(file.path) for file in files if basename(file.path) == _SPLITS}
    stale_splits = {folder for folder in saved if _is_superseded(folder, dictionaries)}

    def is_bookkeeping(file: File) -> bool:
        # `map` leaves cached copies of the rows there.
        is_own = basename(file.path).startswith((_SHARDS, "dataset_info.json", "cache-"))
        return (is_own and dirname(file.path) in saved) or basename(file.path) == _SPLITS

    def is_stale(file: File) -> bool:
        folder = dirname(file.path)
        is_unlisted = folder in saved and basename(file.path) not in (shards_in(folder) or ())
        return file.path.endswith(".arrow") and (is_unlisted or folder in stale_splits)

    files = [file for file in files if not is_bookkeeping(file)]
    if stale := [file.name for file in files if is_stale(file)]:
        note(f"Skipped {pluralize(len(stale), 'file')} left from an earlier save: {quote_list(stale, 3)}.")
    return [file for file in files if not is_stale(file)]


def _read_manifest(path: str, field: str) -> list[Any] | None:
    """The list under `field` in a JSON file. None if there is no such file or list."""
    document = load_json(file) if (file := find_file(path)) else None
    entries = document.get(field) if isinstance(document, dict) else None
    return entries if isinstance(entries, list) else None


def _list_shards(folder: str) -> set[str] | None:
    """The names of a data set's own files, all of which must be there. None for any other folder."""
    if (entries := _read_manifest(f"{folder}/{_SHARDS}", "_data_files")) is None:
        return None
    names = {str(entry.get("filename")) for entry in entries if isinstance(entry, dict)}
    if missing := sorted(name for name in names if not find_file(f"{folder}/{name}")):
        raise UnreadableError(
            f"The data set in {quote(folder)} lacks {quote_list(missing, 3)}, which its {_SHARDS} lists. Save it again."
        )
    return names


def _is_superseded(folder: str, dictionaries: set[str]) -> bool:
    """Whether `load_from_disk` would ignore this split. `dictionaries` are the folders that have a list of splits."""
    if (parent := dirname(folder)) not in dictionaries:
        return False
    splits = _read_manifest(f"{parent}/{_SPLITS}", "splits")
    return _list_shards(parent) is not None or (splits is not None and basename(folder) not in splits)
