"""Folders that Hugging Face's `save_to_disk` wrote: Arrow files beside their bookkeeping, a folder a split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from calframe.io.binary.columnar import open_arrow
from calframe.io.reader import Format, Reader
from calframe.io.storage import File


def _sift(files: list[File]) -> list[File]:
    folders = {file.path.removesuffix("state.json") for file in files if file.path.endswith("/state.json")}
    folders = {folder for folder in folders if any(file.path.startswith(f"{folder}data-") for file in files)}
    if not folders:
        return files
    # `map` leaves cached copies of the rows there.
    own = tuple(folder + name for folder in folders for name in ("state.json", "dataset_info.json", "cache-"))
    return [file for file in files if not (file.path.startswith(own) or file.path.endswith("/dataset_dict.json"))]


def _is_split(file: File) -> bool:
    return file.path.endswith(".arrow") and (Path(file.path).parent.parent / "dataset_dict.json").is_file()


def _open(files: Sequence[File]) -> list[Reader]:
    return [replace(reader, given={"split": PurePath(reader.file.path).parent.name}) for reader in open_arrow(files)]


HUGGING_FACE = Format("Hugging Face", (), _open, claims=_is_split, sift=_sift)
