"""YOLO's text files: one per image, with a line per object, in shares of the image.

A line is a class and a shape: a box `cx cy w h`, a polygon's corners, or a box and its keypoints. A prediction adds
its score, and a tracker's then adds an id. Nothing in the file says which shape it holds.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import polars as pl

from calframe.io.storage import File, local_file
from calframe.io.text.decoding import open_text
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, note, pluralize, quote, quote_list
from calframe.messages.suggestions import Fix, suggest_or_explain

YoloShape: TypeAlias = Literal["pose", "polygon"]

_USUALLY_NOT_LABELS = ("classes", "labels", "readme", "train", "val", "test")
_LABEL_LINE = re.compile(r"\s*\d+(\s+[-\d.e]+){4}")
_NUMBERS, _SHAPE = pl.col("numbers"), pl.col("shape")
_FOUR_CORNERS = 8
"""The length of a rotated box or a quadrilateral: the only outlines that are usually all of one length."""
_CORNERS = [[_SHAPE.list.get(at, null_on_oob=True) for at in range(axis, _FOUR_CORNERS, 2)] for axis in (0, 1)]
"""The x of each of four corners, and the y."""
_IS_PARALLELOGRAM = pl.all_horizontal(
    _SHAPE.list.len() == _FOUR_CORNERS, *((a + c - b - d).abs() < 0.01 for a, b, c, d in _CORNERS)
)
"""Its diagonals share their midpoint. In shares of the image, a rotated box is such a shape."""
_IS_UPRIGHT = pl.min_horizontal((b - a).abs() for a, b, *_ in _CORNERS) < 0.001
_FLATTEN_ADVICE = "move its labels into one folder, and its images likewise, and predict again."


def find_label_files(path: str) -> list[File]:
    """The text files of a folder, or of its `labels`; nothing if it is not such a folder."""
    folder = Path(path).expanduser()
    if folder.suffix in (".yaml", ".yml") and folder.is_file():
        raise CalframeError(f"{quote(path)} describes a whole data set. Name one split's labels, such as labels/val.")
    if not folder.is_dir() or any(folder.glob("*.parquet")) or any(folder.glob("*.csv")):
        return []
    found = ([file for file in sorted(folder.glob(each)) if _is_label_file(file)] for each in ("*.txt", "labels/*.txt"))
    if labels := next(filter(None, found), []):
        _refuse_subfolders(labels[0].parent)
        return [local_file(str(file)) for file in labels]
    if any(folder.glob("*.xml")):
        raise CalframeError(f"{quote(path)} looks like Pascal VOC, which is not read. Convert it to COCO JSON first.")
    below = (file for each in ("*/*.txt", "labels/*/*.txt", "*/labels/*.txt") for file in folder.glob(each))
    if not any(folder.glob("*.json")) and (splits := sorted({str(file.parent) for file in below if _has_boxes(file)})):
        raise CalframeError(
            f"{quote(path)} holds YOLO labels in folders of their own. Name one: {quote_list(splits)}. "
            f"If they are all one split, {_FLATTEN_ADVICE}"
        )
    return []


def _refuse_subfolders(folder: Path) -> None:
    """Refuse labels further down.

    Ultralytics reads those too, but its predictions do not say which folder they are of.
    """
    if below := next(filter(_has_boxes, sorted(folder.glob("[!.]*/*.txt"))), None):
        raise CalframeError(
            f"There are labels in subfolders too, such as {quote(str(below.parent))}. If they belong to this split, "
            f"{_FLATTEN_ADVICE} If not, move them away."
        )


def _is_label_file(file: Path) -> bool:
    """Whether a text file holds labels.

    `train.txt` is usually a list of images, but may be the labels of `train.jpg`.
    """
    is_usual = file.stem.lower().partition(".")[0] not in _USUALLY_NOT_LABELS
    return file.name[0] != "." and (is_usual or _has_boxes(file))


def _has_boxes(file: Path) -> bool:
    return bool(_LABEL_LINE.match(local_file(str(file)).head(200).decode("utf-8-sig", "replace")))


def read_boxes(
    files: Sequence[File], *, scored: bool, keypoint_fields: Sequence[int], shape: YoloShape | None
) -> pl.DataFrame:
    """`image_id` (the file's stem), `category_id`, `x, y, w, h` from the corner, and whether the box `is_tilted`.

    If `scored`, also `score`, and `track_id` where some line has one. If not, `is_corrupt`: whether Ultralytics would
    skip the line's image for it.
    `keypoint_fields` are how many numbers a pose may have after its box, by the YAMLs nearby; 0 stands for one that
    has no poses. `shape` is the user's word on that.
    """
    lines = _read_label_lines(files)
    fields = _NUMBERS.list.len().cast(pl.Int64) - 1
    pose_fields = _find_pose_length(lines, scored, keypoint_fields, shape)

    def is_shape(length: pl.Expr) -> pl.Expr:
        return (length == 4) | (length == pose_fields if pose_fields else (length >= 6) & (length % 2 == 0))

    last = _NUMBERS.list.last()
    has_id = pl.lit(scored) & ~is_shape(fields - 1) & (last % 1 == 0) & (last >= 1)
    length = fields - int(scored) - has_id.cast(pl.Int64)
    is_numbers = (_NUMBERS.list.first() % 1 == 0) & (_NUMBERS.list.drop_nulls().list.len() == _NUMBERS.list.len())
    _refuse_lines(lines.filter(~(is_shape(length) & is_numbers).fill_null(False)), scored, pose_fields)
    lines = lines.with_columns(
        shape=_NUMBERS.list.slice(1, 4 if pose_fields else length),
        score=_NUMBERS.list.get(length + 1, null_on_oob=True),
        track_id=pl.when(has_id).then(last).cast(pl.Int64, strict=False),
    )
    if scored:
        _refuse_ids_as_scores(lines["score"])
        if lines.select((_SHAPE.list.max() > 2).mean() > 0.5).item():
            raise CalframeError(
                f"The predictions in {quote(lines['file'][0])} are in pixels. YOLO's are in shares of the image."
            )
    lines = _drop_repeats(lines, scored)
    if pose_fields:
        note("The lines hold poses. Their boxes are matched.")
    if (outlines := lines.filter(_SHAPE.list.len() > 4)).height:
        # Quadrilaterals are common, so for those a data.yaml with no kpt_shape is believed, unless another one fits.
        are_quadrilaterals = (outlines["shape"].list.len() == _FOUR_CORNERS).all()
        if shape is None and not (are_quadrilaterals and 0 in keypoint_fields and 4 not in keypoint_fields):
            _check_polygons_are_not_poses(outlines)
        note(f"{pluralize(outlines.height, 'line')} hold outlines, whose upright envelopes are matched.")
    if scored:
        extras = pl.col("score", "track_id") if lines["track_id"].count() else pl.col("score")
    else:
        extras = ((_SHAPE.list.max() > 1.01) | (_SHAPE.list.min() < -0.01)).alias("is_corrupt")
    category = _NUMBERS.list.first().cast(pl.Int64).alias("category_id")
    return lines.select("image_id", category, *_box_columns(), extras, is_tilted=_IS_PARALLELOGRAM & ~_IS_UPRIGHT)


def _find_pose_length(
    lines: pl.DataFrame, scored: bool, keypoint_fields: Sequence[int], shape: YoloShape | None
) -> int | None:
    """How many numbers each pose has, with its box. None if the lines hold no poses."""
    most_trailing = 2 if scored else 0  # a score and a track's id
    longer = lines.filter(_NUMBERS.list.len() > 5 + most_trailing)
    lengths = longer["numbers"].list.len().cast(pl.Int64) - 1
    if longer.is_empty() or shape == "polygon":
        return None
    if shape == "pose":
        last = longer["numbers"].list.last()
        ends_in_ids = scored and ((last % 1 == 0) & (last >= 1)).all() and (last > 1).any()
        return int(min(lengths)) - scored - ends_in_ids
    # A YAML may be of another data set, or a segmenter may have been run on this one, so every length must fit.
    fitting = (
        4 + each for each in keypoint_fields if each and lengths.is_between(4 + each, 4 + each + most_trailing).all()
    )
    length = next(fitting, None)
    if length == _FOUR_CORNERS:
        return (
            None
            if keypoint_fields[0] == 0 or _are_rotated_boxes(longer.select(shape=_NUMBERS.list.slice(1, length)))
            else length
        )
    return length


def _read_label_lines(files: Sequence[File]) -> pl.DataFrame:
    texts, text = [(Path(file.name).stem, file.name, read_text(file)) for file in files], pl.col("text")
    return (
        pl.DataFrame(texts, ["image_id", "file", "text"], orient="row")
        .with_columns(text.str.split("\n"))
        .explode("text")
        .with_columns(text.str.strip_chars(), line=pl.int_range(1, pl.len() + 1).over("file"))
        .filter(text != "", ~text.str.starts_with("#"))
        .with_columns(numbers=text.str.extract_all(r"\S+").cast(pl.List(pl.Float64), strict=False))
    )


def read_text(file: File) -> str:
    """A small file's text.

    ASCII takes a short cut, since there may be too many files to detect the encoding of each.
    """
    raw = file.head(file.size)
    if raw.isascii() and b"\0" not in raw:
        return raw.decode().replace("\r", "\n")
    with open_text(file) as text:
        return text.read()


def _refuse_lines(bad: pl.DataFrame, scored: bool, pose: int | None) -> None:
    if bad.is_empty():
        return
    file, line, first = bad.select("file", "line", "text").row(0)
    fields, save_scores = len(first.split()) - 1, "Predictions need their scores: save them with save_conf=True."
    if first[0].isalpha():
        fix = "If these are KITTI's labels, convert them to COCO JSON first."
    elif re.match(r"[01]\.\d\d \D", first):
        fix = "These look like a classifier's five best classes, which have no boxes. Use summary on a table of them."
    elif scored and fields in (4, pose):
        fix = save_scores
    elif fields > 6:
        as_poses = "" if pose else suggest_or_explain(Fix("If they are poses", {"yolo_shape": "pose"}))
        fix = f"{save_scores if scored and fields % 2 == 0 else ''}{as_poses}"
    else:
        fix = "If these are predictions, give the truth first." if fields == 5 and not scored else ""
    expected = "class cx cy w h score" if scored else "class cx cy w h"
    raise CalframeError(
        f"Line {line:,} of {quote(file)} is not '{expected}': {quote(first)} "
        f"({pluralize(bad.height, 'such line')} in all). {fix}".strip()
    )


def _refuse_ids_as_scores(scores: pl.Series) -> None:
    if (scores > 1).any() and (scores % 1 == 0).all():
        raise CalframeError(
            "The predictions end in whole numbers, which look like track ids. For scores, track with save_conf=True."
        )


def _drop_repeats(lines: pl.DataFrame, scored: bool) -> pl.DataFrame:
    distinct = lines.unique(["file", "numbers"], keep="first", maintain_order=True)
    if repeats := lines.height - distinct.height:
        reason = "since Ultralytics appends to an earlier run's files" if scored else "as Ultralytics does"
        note(f"Left out {pluralize(repeats, 'line')} that repeat another of the same image, {reason}.")
    return distinct


def _check_polygons_are_not_poses(outlines: pl.DataFrame) -> None:
    """Ask about lines that may be poses. Polygons vary in length, and poses do not."""
    if outlines.height > 1 and outlines["shape"].list.len().n_unique() == 1 and not _are_rotated_boxes(outlines):
        raise Doubt(
            f"The lines in {quote(str(Path(outlines['file'][0]).parent))} all have the same length, so they may be "
            "poses or polygons, and no YAML near them settles it.",
            [Fix(f"If they are {each}s", {"yolo_shape": each}) for each in ("pose", "polygon")],
            "yolo_shape",
        ).error()


def _are_rotated_boxes(outlines: pl.DataFrame) -> bool:
    return bool(outlines.select(_IS_PARALLELOGRAM.mean() >= 0.5).item())


def _box_columns() -> list[pl.Expr]:
    """`x, y, w, h` from the corner: of a box that is given by its centre, or of the upright box around a polygon."""
    is_outline, sides = _SHAPE.list.len() > 4, {}
    for axis, (corner, size) in enumerate([("x", "w"), ("y", "h")]):
        along = _SHAPE.list.gather_every(2, axis)
        centre, extent = along.list.first(), along.list.last()
        sides[corner] = pl.when(is_outline).then(along.list.min()).otherwise(centre - extent / 2)
        sides[size] = pl.when(is_outline).then(along.list.max() - along.list.min()).otherwise(extent)
    return [side.alias(name) for name, side in sides.items()]
