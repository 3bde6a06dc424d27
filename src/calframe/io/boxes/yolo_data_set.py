"""What lies beside YOLO's labels: the data set's YAML, and the images."""

import math
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from calframe.errors import CalframeError, first_line, import_extra, note, pluralize, quote, quote_list, warn
from calframe.io.boxes.yolo import read_text
from calframe.io.storage import File, local_file
from calframe.suggestions import as_list

_USUAL_NAMES = ("data.yaml", "data.yml", "dataset.yaml")
_PICTURES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".avif",
    ".heic",
    ".heif",
    ".jp2",
    ".mpo",
    ".dng",
)
_TIFF_WIDTH, _TIFF_HEIGHT, _ORIENTATION = 256, 257, 274
_SIDEWAYS = (5, 6, 7, 8)


def _folder(files: Sequence[File]) -> Path:
    return Path(files[0].name).absolute().parent


def _nearby_folders(files: Sequence[File]) -> list[Path]:
    """The folders in which to look for a YAML, nearest first."""
    return [_folder(files), *_folder(files).parents[:3]]


def _find_data_yaml(files: Sequence[File]) -> Path | None:
    found = (folder / name for folder in _nearby_folders(files) for name in _USUAL_NAMES)
    return next((path for path in found if path.is_file() and not _is_of_another_data_set(path, files)), None)


def _is_of_another_data_set(path: Path, files: Sequence[File]) -> bool:
    """Whether a YAML points at a folder that is there and does not hold these files.

    One that lies in the data set's own folder is trusted over a `path` that leads out of it, as a copy's does.
    """
    try:
        home = _find_home(path)
    except CalframeError:
        # Only its names need the extra, or valid YAML, and reading those will say so.
        return False
    is_trusted = path.parent in _nearby_folders(files)[:3] and not home.is_relative_to(path.parent)
    return home.is_dir() and not is_trusted and not _folder(files).resolve().is_relative_to(home.resolve())


def _find_home(path: Path) -> Path:
    """The folder that holds a YAML's splits, such as `images/val` or `valid/images`."""
    document = _load_yaml(path)
    above_split = PurePosixPath(str(next(iter(_list_splits(document)), ""))).parts[:-2]
    return Path(os.path.normpath(path.parent.joinpath(str(document.get("path") or ""), *above_split)))


def _list_splits(document: dict[str, Any]) -> list[str]:
    """The folders and lists of images that a YAML names, those for validation first."""
    return [str(each) for split in ("val", "test", "train") for each in as_list(document.get(split) or None)]


def _load_yaml(path: Path) -> dict[str, Any]:
    yaml, file = import_extra("yaml", f"Reading {quote(path.name)}", "yolo"), local_file(str(path))
    try:
        document = yaml.safe_load(read_text(file))
    except (yaml.YAMLError, ValueError) as error:
        raise file.unreadable("it is not valid YAML. Mend it, or move it away.") from error
    return document if isinstance(document, dict) else {}


def list_keypoint_fields(files: Sequence[File]) -> tuple[int, ...]:
    """How many numbers follow a pose's box, by each YAML near the files that has a `kpt_shape`, nearest first.

    The search ends at the data set's `data.yaml`, which gives 0 if it has no poses.
    """
    counts, last = [], _find_data_yaml(files)
    for folder in _nearby_folders(files):
        with suppress(OSError):
            for path in sorted(folder.glob("*.y*ml"), key=lambda path: (path != last, path.name)):
                if (count := _count_keypoint_fields(path)) or path == last:
                    counts.append(count)
        if last and folder == last.parent:
            break
    return tuple(counts)


def _count_keypoint_fields(path: Path) -> int:
    # Unrelated files are not parsed, so that they can neither fail nor need the extra.
    shape = _load_yaml(path).get("kpt_shape") if path.is_file() and b"kpt_shape" in path.read_bytes() else None
    return math.prod(shape) if isinstance(shape, list) and all(isinstance(each, int) for each in shape) else 0


def read_class_names(files: Sequence[File]) -> pl.DataFrame | None:
    """`id` and `name`, from the nearest `data.yaml`, or else from a `classes.txt`."""
    if path := _find_data_yaml(files):
        names = _load_yaml(path).get("names")
        if names and path.parent not in _nearby_folders(files)[:3]:
            note(f"The classes' names come from {quote(os.path.relpath(path))}.")
    else:
        listing = next(filter(Path.is_file, (folder / "classes.txt" for folder in _nearby_folders(files)[:2])), None)
        names = list(filter(str.strip, read_text(local_file(str(listing))).split("\n"))) if listing else []
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    rows = [(int(number), str(name).strip()) for number, name in pairs if str(number).isdigit()]
    return pl.DataFrame(rows, {"id": pl.Int64, "name": pl.String}, orient="row") if rows else None


def list_images(files: Sequence[File], corrupt: Collection[str], detected_on: Callable[[], set[str]]) -> pl.DataFrame:
    """`id`, `file_name`, and `width` and `height` where they are known.

    As in Ultralytics, a picture with no label file holds no objects. Its validator skips label files with no picture,
    those that are `corrupt`, and pictures outside the split. So are they here, unless they were `detected_on`.
    """
    pictures = {path.stem: path for path in _find_pictures(_folder(files))}
    labelled = [Path(file.name).stem for file in files]
    stems, detected = list(dict.fromkeys([*labelled, *pictures])), cache(detected_on)
    for reason, skipped in {
        "that the split's list does not name": _find_unlisted(files, stems, detected),
        "with no image": [stem for stem in labelled if stem not in pictures],
        "with coordinates outside the image": [stem for stem in labelled if stem in corrupt],
    }.items():
        # What is true of every file says nothing of any one.
        if len(set(skipped) & set(labelled)) == len(labelled):
            continue
        kept = set(stems)
        if ignored := dict.fromkeys(stem for stem in skipped if stem in kept and not _is_among(stem, detected())):
            count = pluralize(len(ignored), "label file")
            note(f"Left out {count} {reason}, as Ultralytics does: {quote_list(ignored, 3)}.")
            stems = [stem for stem in stems if stem not in ignored]
    sizes = _read_sizes({stem: pictures[stem] for stem in stems if stem in pictures})
    rows = [(stem, *sizes.get(stem, (None, None)), stem) for stem in stems]
    schema = {"id": pl.String, "width": pl.Float64, "height": pl.Float64, "file_name": pl.String}
    return pl.DataFrame(rows, schema, orient="row")


def _is_among(stem: str, detected: set[str]) -> bool:
    """Ultralytics' JSON makes a number of a stem that is all digits."""
    return stem in detected or (stem.lstrip("0") or "0") in detected


def _find_unlisted(files: Sequence[File], stems: list[str], detected_on: Callable[[], set[str]]) -> list[str]:
    """If splits are lists of images, and one has all those that were detected on: the stems that it lacks."""
    for listing in _find_image_lists(files):
        listed = {PurePosixPath(line.strip().replace("\\", "/")).stem for line in read_text(listing).split("\n")}
        unlisted = [stem for stem in stems if stem not in listed]
        if detected_on() and not any(_is_among(stem, detected_on()) for stem in unlisted):
            return unlisted
    return []


def _find_image_lists(files: Sequence[File]) -> Iterator[File]:
    """The text files that the YAMLs nearby name as splits."""
    for path in (path for folder in _nearby_folders(files) for path in sorted(folder.glob("*.y*ml"))):
        # A YAML that cannot be read may well be unrelated.
        with suppress(OSError, CalframeError):
            document = _load_yaml(path) if b".txt" in path.read_bytes() else {}
            roots = (path.parent / str(document.get("path") or ""), path.parent)
            found = (root / split for split in _list_splits(document) if split.endswith(".txt") for root in roots)
            yield from [local_file(str(each)) for each in found if each.is_file()]


def _find_pictures(labels: Path) -> Iterator[Path]:
    """The pictures beside the labels, and those in the same path with `images` in place of its last `labels`."""
    before, found, after = f"{labels}/".rpartition("/labels/")
    for folder in filter(Path.is_dir, [Path(f"{before}/images/{after}"), labels] if found else [labels]):
        yield from (
            path for path in sorted(folder.iterdir()) if path.suffix.lower() in _PICTURES and path.name[0] != "."
        )


def _read_sizes(pictures: dict[str, Path]) -> dict[str, tuple[int, int]]:
    """Each picture's width and height. Only detections in pixels need them, so one that cannot be read is a warning."""
    if not pictures:
        return {}
    try:
        pillow = import_extra("PIL.Image", "Reading the images' sizes", "yolo")
        if any(path.suffix.lower() in (".heic", ".heif") for path in pictures.values()):
            import_extra("pi_heif", "Reading HEIC images' sizes", "yolo").register_heif_opener()
    except CalframeError as error:
        warn(str(error))
        return {}
    sizes, failures = {}, []
    # Only headers are read, so Pillow's guard against huge pictures protects nothing.
    limit, pillow.MAX_IMAGE_PIXELS = pillow.MAX_IMAGE_PIXELS, None
    try:
        for stem, path in pictures.items():
            try:
                sizes[stem] = _read_upright_size(pillow, path)
            except (OSError, ValueError, SyntaxError) as error:
                failures.append(f"{quote(path.name)}: {first_line(error)}")
    finally:
        pillow.MAX_IMAGE_PIXELS = limit
    if failures:
        warn(f"Cannot read the size of {pluralize(len(failures), 'image')}, first {failures[0]}.")
    return sizes


def _read_upright_size(pillow: Any, path: Path) -> tuple[int, int]:
    """The size of a picture as it is shown, after any turn that its EXIF asks for. Labels are drawn on that."""
    with pillow.open(path) as picture:
        # Some versions of Pillow turn a TIFF's size themselves.
        is_tiff = picture.format == "TIFF"
        width, height = (picture.tag_v2[_TIFF_WIDTH], picture.tag_v2[_TIFF_HEIGHT]) if is_tiff else picture.size
        # A PNG's own method would decode every pixel.
        tags = pillow.Image.getexif(picture) if picture.format == "PNG" else picture.getexif()
        return (height, width) if tags.get(_ORIENTATION) in _SIDEWAYS else (width, height)
