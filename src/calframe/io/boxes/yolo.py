"""YOLO's text files: one an image, with a line `class cx cy w h` a box, in shares of the image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from calframe.errors import CalframeError, counted, import_extra, note, shown
from calframe.io.storage import File, local_file
from calframe.io.text.decoding import open_text

_NOT_LABELS = ("classes", "labels", "readme", "train", "val", "test")
_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_ORIENTATION, _SIDEWAYS = 274, (5, 6, 7, 8)


def label_files(path: str) -> list[File]:
    """The text files of a folder, or of its `labels`; nothing if it is no such folder."""
    folder = Path(path).expanduser()
    if not folder.is_dir() or any(folder.glob("*.parquet")) or any(folder.glob("*.csv")):
        return []
    found = sorted(folder.glob("*.txt")) or sorted(folder.glob("labels/*.txt"))
    labels = [file for file in found if file.stem.lower().partition(".")[0] not in _NOT_LABELS and file.name[0] != "."]
    if not labels and any(folder.glob("*.xml")):
        raise CalframeError(f"{shown(path)} looks like Pascal VOC, which is not read. Convert it to COCO JSON first.")
    return [local_file(str(file)) for file in labels]


def read_boxes(files: Sequence[File], *, scored: bool, poses: bool = False) -> pl.DataFrame:
    """`image_id` (the file's stem), `category_id`, `x, y, w, h` from the corner and, if `scored`, `score`."""
    texts = [(Path(file.name).stem, file.name, _text(file)) for file in files]
    text, numbers = pl.col("text"), pl.col("numbers")
    lines = (
        pl.DataFrame(texts, ["image_id", "file", "text"], orient="row")
        .with_columns(text.str.split("\n"))
        .explode("text")
        .with_columns(text.str.strip_chars(), line=pl.int_range(1, pl.len() + 1).over("file"))
        .filter(text != "", ~text.str.starts_with("#"))
        .with_columns(numbers=text.str.extract_all(r"\S+").cast(pl.List(pl.Float64), strict=False))
    )
    length, kind = numbers.list.len().cast(pl.Int64) - 1 - scored, numbers.list.first()
    shaped = (length >= 4) if poses else (length == 4) | ((length >= 6) & (length % 2 == 0))
    sound = shaped & (kind % 1 == 0) & (numbers.list.drop_nulls().list.len() == numbers.list.len())
    if (bad := lines.filter(~sound.fill_null(False))).height:
        file, line, first = bad.select("file", "line", "text").row(0)
        lacks_score = scored and len(first.split()) == 5
        fix = "Predictions need their scores: save them with save_conf=True." if lacks_score else ""
        fix = "If these are KITTI's labels, convert them to COCO JSON first." if first[0].isalpha() else fix
        raise CalframeError(
            f"Line {line:,} of {shown(file)} is not 'class cx cy w h{' score' * scored}': {shown(first)} "
            f"({counted(bad.height, 'such line')} in all). {fix}".strip()
        )
    outline = pl.lit(False) if poses else length > 4
    if outlines := lines.filter(outline).height:
        note(f"{counted(outlines, 'line')} hold polygons or rotated boxes, whose upright envelopes are matched.")
    box = {}
    for at, (corner, size) in enumerate([("x", "w"), ("y", "h")]):
        along = numbers.list.slice(1, length).list.gather_every(2, at)
        centre, extent = (numbers.list.get(position + at, null_on_oob=True) for position in (1, 3))
        box[corner] = pl.when(outline).then(along.list.min()).otherwise(centre - extent / 2)
        box[size] = pl.when(outline).then(along.list.max() - along.list.min()).otherwise(extent)
    score = {"score": numbers.list.last()} if scored else {}
    return lines.select("image_id", category_id=kind.cast(pl.Int64), **box, **score)


def _text(file: File) -> str:
    raw = file.head(file.size)
    if raw.isascii() and b"\0" not in raw:
        return raw.decode().replace("\r", "\n")
    with open_text(file) as text:
        return text.read()


def description(files: Sequence[File]) -> dict[str, Any]:
    """The nearest `data.yaml`, or else the names in a `classes.txt`."""
    folder = Path(files[0].name).absolute().parent
    names = ("data.yaml", "data.yml", "dataset.yaml")
    nearby = (parent / name for parent in (folder, *folder.parents[:3]) for name in names)
    if found := next(filter(Path.is_file, nearby), None):
        yaml, file = import_extra("yaml", f"Reading {shown(found.name)}", "yolo"), local_file(str(found))
        try:
            document = yaml.safe_load(_text(file))
        except yaml.YAMLError as error:
            raise file.unreadable("it is not valid YAML. Mend it, or move it away.") from error
        return document if isinstance(document, dict) else {}
    listing = next((path for path in (folder / "classes.txt", folder.parent / "classes.txt") if path.is_file()), None)
    return {"names": [line for line in _text(local_file(str(listing))).split("\n") if line.strip()]} if listing else {}


def class_names(document: dict[str, Any]) -> pl.DataFrame | None:
    names = document.get("names")
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    rows = [(int(number), str(name).strip()) for number, name in pairs if str(number).isdigit()]
    return pl.DataFrame(rows, {"id": pl.Int64, "name": pl.String}, orient="row") if rows else None


def images_of(files: Sequence[File], size: tuple[int, int] | None) -> pl.DataFrame:
    """`id`, `width`, `height` and `file_name`. A picture beside the labels with no file of its own holds no objects."""
    folder = Path(files[0].name).absolute().parent
    before, found, after = f"{folder}/".rpartition("/labels/")
    folders = [Path(f"{before}/images/{after}"), folder] if found else [folder]
    beside = (path for each in folders if each.is_dir() for path in sorted(each.iterdir()))
    pictures = {path.stem: path for path in beside if path.suffix.lower() in _PICTURES}
    stems = dict.fromkeys([*(Path(file.name).stem for file in files), *pictures])
    rows = [(stem, *(size or (_size(pictures[stem]) if stem in pictures else (None, None))), stem) for stem in stems]
    schema = {"id": pl.String, "width": pl.Float64, "height": pl.Float64, "file_name": pl.String}
    return pl.DataFrame(rows, schema, orient="row")


def _size(path: Path) -> tuple[int, int]:
    try:
        with import_extra("PIL.Image", "Reading the images' sizes", "yolo").open(path) as picture:
            # Labels are drawn on the picture as it is shown, which may be turned.
            width, height = picture.size
            return (height, width) if picture.getexif().get(_ORIENTATION) in _SIDEWAYS else (width, height)
    except OSError as error:
        raise local_file(str(path)).unreadable(error) from error
