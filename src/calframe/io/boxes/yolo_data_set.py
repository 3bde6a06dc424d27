"""What lies beside YOLO's labels: the data set's YAML, and the images."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from calframe.errors import CalframeError, first_line, import_extra, note, pluralize, quote, quote_list, warn
from calframe.io.boxes.yolo import read_text
from calframe.io.storage import File, local_file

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


def _load_data_yaml(files: Sequence[File]) -> dict[str, Any] | None:
    found = next(
        filter(Path.is_file, (folder / name for folder in _nearby_folders(files) for name in _USUAL_NAMES)), None
    )
    return _load_yaml(found) if found else None


def _load_yaml(path: Path) -> dict[str, Any]:
    yaml, file = import_extra("yaml", f"Reading {quote(path.name)}", "yolo"), local_file(str(path))
    try:
        document = yaml.safe_load(read_text(file))
    except (yaml.YAMLError, ValueError) as error:
        raise file.unreadable("it is not valid YAML. Mend it, or move it away.") from error
    return document if isinstance(document, dict) else {}


def list_keypoint_fields(files: Sequence[File]) -> tuple[int, ...]:
    """How many numbers follow a pose's box, by each YAML near the files that has a `kpt_shape`, nearest first.

    Some may be of other data sets. The search ends at a `data.yaml`, which gives 0 if it has no poses.
    """
    counts = []
    for folder in _nearby_folders(files):
        with suppress(OSError):
            documents = sorted(folder.glob("*.y*ml"), key=lambda path: (path.name not in _USUAL_NAMES, path.name))
            counts += [
                count for path in documents if (count := _count_keypoint_fields(path)) or path.name in _USUAL_NAMES
            ]
            if any(path.name in _USUAL_NAMES for path in documents):
                break
    return tuple(counts)


def _count_keypoint_fields(path: Path) -> int:
    # Unrelated files are not parsed, so that they can neither fail nor need the extra.
    shape = _load_yaml(path).get("kpt_shape") if path.is_file() and b"kpt_shape" in path.read_bytes() else None
    return math.prod(shape) if isinstance(shape, list) and all(isinstance(each, int) for each in shape) else 0


def read_class_names(files: Sequence[File]) -> pl.DataFrame | None:
    """`id` and `name`, from the nearest `data.yaml`, or else from a `classes.txt`."""
    if (document := _load_data_yaml(files)) is not None:
        names = document.get("names")
    else:
        listing = next(filter(Path.is_file, (folder / "classes.txt" for folder in _nearby_folders(files)[:2])), None)
        names = list(filter(str.strip, read_text(local_file(str(listing))).split("\n"))) if listing else []
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    rows = [(int(number), str(name).strip()) for number, name in pairs if str(number).isdigit()]
    return pl.DataFrame(rows, {"id": pl.Int64, "name": pl.String}, orient="row") if rows else None


def list_images(files: Sequence[File], detected_on: Callable[[], set[str]]) -> pl.DataFrame:
    """`id`, `file_name`, and `width` and `height` where they are known.

    As in Ultralytics, a picture with no label file holds no objects, and a label file with no picture is ignored.
    It is kept if no label file has a picture, or if its stem is among those that were `detected_on`.
    """
    pictures = {path.stem: path for path in _find_pictures(_folder(files))}
    stems = [Path(file.name).stem for file in files]
    orphans = [stem for stem in stems if stem not in pictures]
    if 0 < len(orphans) < len(stems):
        detected = detected_on()
        if ignored := dict.fromkeys(each for each in orphans if detected.isdisjoint((each, each.lstrip("0") or "0"))):
            count = pluralize(len(ignored), "label file")
            note(f"Left out {count} with no image, as Ultralytics does: {quote_list(ignored, 3)}.")
        stems = [stem for stem in stems if stem not in ignored]
    sizes = _read_sizes(pictures)
    rows = [(stem, *sizes.get(stem, (None, None)), stem) for stem in dict.fromkeys([*stems, *pictures])]
    schema = {"id": pl.String, "width": pl.Float64, "height": pl.Float64, "file_name": pl.String}
    return pl.DataFrame(rows, schema, orient="row")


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
