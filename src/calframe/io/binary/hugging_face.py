"""Folders that Hugging Face's `save_to_disk` wrote: Arrow files beside their manifests, a folder a split.

Saving again leaves the shards and splits of the earlier save, so only the manifests tell which files count.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from posixpath import basename, dirname
from typing import Any

from calframe.io.binary.columnar import open_arrow
from calframe.io.reader import Format, Reader
from calframe.io.storage import File, find_file
from calframe.io.text.json_text import load_json
from calframe.messages.errors import UnreadableError, note, pluralize, quote, quote_list

_SHARDS, _SPLITS = "state.json", "dataset_dict.json"


def _select_files(files: list[File]) -> list[File]:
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


def _is_split(file: File) -> bool:
    return file.path.endswith(".arrow") and find_file(f"{dirname(dirname(file.path))}/{_SPLITS}") is not None


def _open(files: Sequence[File]) -> list[Reader]:
    return [
        replace(reader, path_columns={"split": basename(dirname(reader.file.path))}) for reader in open_arrow(files)
    ]


HUGGING_FACE = Format("Hugging Face", (), _open, recognises=_is_split, select_files=_select_files)
