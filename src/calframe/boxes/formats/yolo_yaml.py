"""What the YAML near YOLO's labels says: the classes, the shape of a pose, and the splits."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from calframe.boxes.formats.yolo import read_text
from calframe.io.copies import once_per_file
from calframe.io.storage import File, local_file
from calframe.io.text.decoding import note_encoding
from calframe.messages.errors import CalframeError, import_extra, note, quote
from calframe.messages.suggestions import as_list

_USUAL_NAMES = ("data.yaml", "data.yml", "dataset.yaml")
_SPLITS = ("val", "test", "train")
_LEVELS = 3
"""How many folders above the labels a YAML may lie."""


def list_keypoint_fields(files: Sequence[File]) -> tuple[int, ...]:
    """How many numbers follow a pose's box, by each YAML near the files that has a `kpt_shape`, nearest first.

    The search ends at the data set's `data.yaml`, which gives 0 if it has no poses.
    """
    counts, last = [], _find_data_yaml(files)
    for path in _list_yamls(files):
        if last is None or len(path.parts) >= len(last.parts):
            with suppress(OSError):
                count = _count_keypoint_fields(path)
                counts += [count] if count or path == last else []
    return tuple(counts)


def _count_keypoint_fields(path: Path) -> int:
    # Unrelated files are not parsed, so that they can neither fail nor need the extra.
    shape = _load_yaml(path).get("kpt_shape") if b"kpt_shape" in path.read_bytes() else None
    return math.prod(shape) if isinstance(shape, list) and all(isinstance(each, int) for each in shape) else 0


def read_class_names(files: Sequence[File]) -> pl.DataFrame | None:
    """`id` and `name`, from the data set's YAML, or else from a `classes.txt` nearby."""
    if path := _find_data_yaml(files):
        if (names := _load_yaml(path).get("names")) and not _is_in_data_set(path, files):
            note(f"The classes' names come from {quote(os.path.relpath(path))}.")
    else:
        listing = next(filter(Path.is_file, (folder / "classes.txt" for folder in _nearby_folders(files)[:2])), None)
        names = list(filter(str.strip, read_text(local_file(str(listing))).split("\n"))) if listing else []
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    rows = [(int(number), str(name).strip()) for number, name in pairs if str(number).isdigit()]
    return pl.DataFrame(rows, {"id": pl.Int64, "name": pl.String}, orient="row") if rows else None


def find_image_lists(files: Sequence[File]) -> Iterator[list[File]]:
    """For each split that is given by lists of images: those lists.

    The data set's YAML decides if it names any split. Otherwise any YAML may, even that of a project further up.
    """
    own = _find_data_yaml(files)
    for path in [own] if own and _find_home(own) else _list_yamls(files, _LEVELS + 2):
        document = _load_yaml_if_possible(path)
        roots = (path.parent / str(document.get("path") or ""), path.parent)
        for split in _SPLITS:
            names = [name for name in map(str, as_list(document.get(split))) if name.endswith(".txt")]
            if found := [root / name for name in names for root in roots if (root / name).is_file()]:
                yield [local_file(str(each)) for each in dict.fromkeys(found)]


def _find_data_yaml(files: Sequence[File]) -> Path | None:
    """The nearest `data.yaml`, unless it is of another data set. A YAML that names this one then takes its place."""
    yamls, folder_names = _list_yamls(files), [folder.name for folder in _nearby_folders(files)]
    usual = [path for path in yamls if path.name in _USUAL_NAMES]
    for path in yamls if usual else ():
        if (home := _find_home(path)) and home.name in folder_names:
            return path
        leads_further_down = home is not None and home.is_relative_to(path.parent)
        if path in usual and _is_in_data_set(path, files) and not leads_further_down:
            # A copied data set keeps its YAML, whose `path` still leads to the original.
            return path
    return next((path for path in usual if not ((home := _find_home(path)) and home.is_dir())), None)


def _is_in_data_set(path: Path, files: Sequence[File]) -> bool:
    """Whether a YAML lies no higher than the folder that holds `labels/val` or `valid/labels`."""
    return path.parent in _nearby_folders(files)[:3]


def _find_home(path: Path) -> Path | None:
    """The folder that holds a YAML's splits, such as `images/val` or `valid/images`. None if it names no split."""
    document = _load_yaml_if_possible(path)
    if not (splits := _list_splits(document)):
        return None
    parts = PurePosixPath(splits[0]).parts
    above_split = parts[:-2] if "images" in parts[-2:] else ()
    return Path(os.path.normpath(path.parent.joinpath(str(document.get("path") or ""), *above_split)))


def _list_splits(document: dict[str, Any]) -> list[str]:
    """The folders and lists of images that a YAML names, those for validation first."""
    return [str(each) for split in _SPLITS for each in as_list(document.get(split) or None)]


def _list_yamls(files: Sequence[File], levels: int = _LEVELS) -> list[Path]:
    """The YAMLs near the files: the nearest first, and in each folder those with a usual name first."""
    found = (path for folder in _nearby_folders(files, levels) for path in folder.glob("*.y*ml") if path.is_file())
    return sorted(found, key=lambda path: (-len(path.parts), path.name not in _USUAL_NAMES, path.name))


def _nearby_folders(files: Sequence[File], levels: int = _LEVELS) -> list[Path]:
    """The folders in which to look for a YAML, nearest first."""
    return [labels_folder(files), *labels_folder(files).parents[:levels]]


def labels_folder(files: Sequence[File]) -> Path:
    return Path(files[0].name).absolute().parent


def _load_yaml_if_possible(path: Path) -> dict[str, Any]:
    """For a YAML that may be unrelated, and so must neither fail nor need the extra."""
    try:
        return _load_yaml(path) if re.search(rb"\b(val|test|train)\W*:", path.read_bytes()) else {}
    except (OSError, CalframeError):
        return {}


def _load_yaml(path: Path) -> dict[str, Any]:
    note_encoding(file := local_file(str(path)))
    return _parse_yaml(file)


@once_per_file
def _parse_yaml(file: File) -> dict[str, Any]:
    """Names, poses and splits each look at the same few files, and one may list a thousand classes."""
    yaml = import_extra("yaml", f"Reading {quote(Path(file.name).name)}", "yolo")
    try:
        document = yaml.safe_load(read_text(file))
    except (yaml.YAMLError, ValueError) as error:
        raise file.unreadable("it is not valid YAML. Mend it, or move it away.") from error
    return document if isinstance(document, dict) else {}
