"""Folders that Hugging Face's `save_to_disk` wrote: Arrow files beside their manifests, a folder a split.

Saving again leaves the shards and splits of the earlier save, so only the manifests tell which files count.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from posixpath import basename, dirname
from typing import Any

from calframe.errors import UnreadableError, note, pluralize, quote, quote_list
from calframe.io.binary.columnar import open_arrow
from calframe.io.reader import Format, Reader
from calframe.io.storage import File, file_at
from calframe.io.text.json_text import load_json

_SHARDS, _SPLITS = "state.json", "dataset_dict.json"


def _sift(files: list[File]) -> list[File]:
    shards_in = cache(_shards_in)
    folders = {dirname(file.path) for file in files if file.path.endswith(".arrow")}
    if not (saved := {folder for folder in folders if shards_in(folder) is not None}):
        return files
    sources = {dirname(file.path) for file in files if basename(file.path) == _SPLITS}
    stale_splits = {folder for folder in saved if _is_superseded(folder, sources)}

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
        note(f"Passed over {pluralize(len(stale), 'file')} left from an earlier save: {quote_list(stale, 3)}.")
    return [file for file in files if not is_stale(file)]


def _manifest(path: str, field: str) -> list[Any] | None:
    """None unless there is such a file with such a list."""
    document = load_json(file) if (file := file_at(path)) else None
    entries = document.get(field) if isinstance(document, dict) else None
    return entries if isinstance(entries, list) else None


def _shards_in(folder: str) -> set[str] | None:
    """The names of a data set's own files, all of which must be there. None for any other folder."""
    if (entries := _manifest(f"{folder}/{_SHARDS}", "_data_files")) is None:
        return None
    names = {str(entry.get("filename")) for entry in entries if isinstance(entry, dict)}
    if missing := sorted(name for name in names if not file_at(f"{folder}/{name}")):
        raise UnreadableError(
            f"The data set in {quote(folder)} lacks {quote_list(missing, 3)}, which its {_SHARDS} lists. Save it again."
        )
    return names


def _is_superseded(folder: str, dictionaries: set[str]) -> bool:
    """Whether a split is one that `load_from_disk` would not load from its parent, one of the `dictionaries`."""
    if (parent := dirname(folder)) not in dictionaries:
        return False
    splits = _manifest(f"{parent}/{_SPLITS}", "splits")
    return _shards_in(parent) is not None or (splits is not None and basename(folder) not in splits)


def _is_split(file: File) -> bool:
    return file.path.endswith(".arrow") and file_at(f"{dirname(dirname(file.path))}/{_SPLITS}") is not None


def _open(files: Sequence[File]) -> list[Reader]:
    return [replace(reader, given={"split": basename(dirname(reader.file.path))}) for reader in open_arrow(files)]


HUGGING_FACE = Format("Hugging Face", (), _open, claims=_is_split, sift=_sift)
