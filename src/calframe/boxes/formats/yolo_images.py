"""The images that go with YOLO's labels: which of them count, and their sizes."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from calframe.boxes.formats.yolo import read_text
from calframe.boxes.formats.yolo_yaml import find_image_lists, labels_folder
from calframe.io.storage import File
from calframe.messages.errors import CalframeError, first_line, import_extra, note, pluralize, quote, quote_list, warn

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


def list_images(files: Sequence[File], corrupt: Collection[str], detected_on: Callable[[], set[str]]) -> pl.DataFrame:
    """`id`, `file_name`, and `width` and `height` where they are known.

    As in Ultralytics, a picture with no label file holds no objects. Its validator skips label files with no picture,
    those that are `corrupt`, and pictures outside the split. They are left out here too, unless they were
    `detected_on`.
    """
    pictures = _find_pictures_by_stem(labels_folder(files))
    labelled = [Path(file.name).stem for file in files]
    stems, detected = list(dict.fromkeys([*labelled, *pictures])), cache(detected_on)
    lists, unlisted = _find_unlisted(files, stems, detected)
    for reason, skipped in {
        f"missing from {quote_list(map(os.path.relpath, lists))}": unlisted,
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


def _find_unlisted(
    files: Sequence[File], stems: list[str], detected_on: Callable[[], set[str]]
) -> tuple[list[str], list[str]]:
    """If a split's lists name every image that was detected on: their paths, and the stems that they lack."""
    # Only the last folder is compared, since the data set may have been moved.
    folders = ("", labels_folder(files).name, labels_folder(files).name.replace("labels", "images"))
    for lists in find_image_lists(files):
        lines = (line.strip().replace("\\", "/") for each in lists for line in read_text(each).split("\n"))
        listed = {path.stem for path in map(PurePosixPath, lines) if path.parent.name in folders}
        unlisted = [stem for stem in stems if stem not in listed]
        if detected_on() and not any(_is_among(stem, detected_on()) for stem in unlisted):
            return [each.name for each in lists], unlisted
    return [], []


def _find_pictures_by_stem(labels: Path) -> dict[str, Path]:
    found = list(_find_pictures(labels))
    pictures = {path.stem: path for path in found}
    if twins := [path.name for path in found if path.suffix != pictures[path.stem].suffix]:
        raise CalframeError(
            f"Pictures that differ only in their suffix share one file of labels, and Ultralytics predicts on each: "
            f"{quote_list(twins, 3)}. Keep one of each, and predict again."
        )
    return pictures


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
