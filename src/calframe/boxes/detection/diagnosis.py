"""Why a match went badly: boxes in other units or another format, or classes numbered from elsewhere."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from calframe.boxes.detection.boxes import BOX, BoxFormat, box_iou, find_position, is_in_shares
from calframe.boxes.detection.settings import MatchSettings
from calframe.boxes.detection.truth import Truth
from calframe.messages.errors import warn
from calframe.messages.suggestions import Fix, suggest

_SAMPLE_ROWS = 20_000
_FEWEST_TO_JUDGE = 20
_X, _Y, _W, _H = map(pl.col, BOX)
_IMAGE_SIDES = ["image_width", "image_height"]
_OTHER_READINGS = {
    "xywh": {
        "corners": {"w": _W - _X, "h": _H - _Y},
        "a centre and a size": {"x": _X - _W / 2, "y": _Y - _H / 2},
        "corners with y first": {"x": _Y, "y": _X, "w": _H - _Y, "h": _W - _X},
    },
    "xyxy": {
        "a corner and a size": {"w": _W + _X, "h": _H + _Y},
        "corners with y first": {"x": _Y, "y": _X, "w": _H, "h": _W},
    },
}
"""For boxes that were read in each format: what else they may be, and their `x, y, w, h` if so."""
_OPTION_FOR = {"corners": "xyxy", "a corner and a size": "xywh"}


class BoxReading(NamedTuple):
    format: BoxFormat
    has_option: bool
    """Whether `box_format` would change these boxes, and leave the truth's alone."""


def warn_of_poor_match(
    found: pl.DataFrame, truth: Truth, settings: MatchSettings, hits: int, place: str, reading: BoxReading | None
) -> None:
    """If few detections are correct, look for the cause and warn.

    `found` are plain detections, of which `hits` were correct at the lowest threshold. `reading` is None where the
    boxes' format cannot have been mistaken.
    """
    objects = truth.boxes.filter(~pl.col("ignored"), pl.col("image").is_in(found["image"].implode()))
    possible = min(found.height, objects.height)
    has_one_class = found["own_category"].n_unique() == 1 and objects["category"].n_unique() > 1
    if hits >= possible / 2 and not has_one_class:
        return
    sample = found.head(_SAMPLE_ROWS)

    def count_overlapped(detections: pl.DataFrame, on: Sequence[str] = ("image", "category")) -> int:
        known = truth.boxes.lazy().with_row_index("box").select("box", *on, *BOX)
        pairs = detections.lazy().select(*on, *BOX).join(known, on=on)
        return pairs.filter(box_iou() >= max(0.5, min(settings.thresholds))).select("box").unique().collect().height

    if has_one_class:
        of_any_class, as_read = count_overlapped(sample, ["image"]), count_overlapped(sample)
        if of_any_class >= 1.5 * as_read + 3:
            warn(
                f"All of {place} have one class. They overlap {of_any_class:,} objects, of which {as_read:,} have it. "
                "If the model ignores classes, as with single_cls, give every object of the truth that class too."
            )
    if hits >= possible / 2:
        return
    cause = _explain_by_class_offset(sample, truth, settings.class_offset, count_overlapped, place)
    if cause := cause or (explain_by_box_format(sample, reading, count_overlapped, place) if reading else ""):
        warn(cause)
        return
    cause = explain_by_units(found, truth.boxes, place)
    if hits <= possible / 50 and (cause or possible >= _FEWEST_TO_JUDGE):
        cause = cause or "Check that both sides have the same image ids, classes and image sizes."
        warn(f"Hardly any of {place} are correct ({hits:,} of {found.height:,}). {cause}")


def _is_far_more(overlapped: int, as_read: int) -> bool:
    return overlapped >= 2 * as_read + 3


def _explain_by_class_offset(
    found: pl.DataFrame, truth: Truth, offset: int, count_overlapped: Callable[[pl.DataFrame], int], place: str
) -> str:
    """Say so if far more objects would be overlapped with the class numbers shifted by one. Otherwise empty."""
    ids = truth.categories["id"]
    if not (found.schema["own_category"].is_integer() and ids.dtype.is_integer()):
        return ""
    number = pl.col("own_category").cast(pl.Int64) + offset
    counts = {
        shift: count_overlapped(found.with_columns(category=find_position(number + shift, pl.Int64(), ids)))
        for shift in (-1, 0, 1)
    }
    best = max(counts, key=lambda shift: counts[shift])
    if not _is_far_more(counts[best], counts[0]):
        return ""
    return (
        f"With their classes shifted by {best:+}, {place} would overlap {counts[best]:,} objects in place of "
        f"{counts[0]:,}, so they seem to be numbered differently."
        + suggest(Fix("To shift them", {"class_offset": offset + best}))
    )


def explain_by_box_format(
    found: pl.DataFrame, reading: BoxReading, count_overlapped: Callable[[pl.DataFrame], int], place: str
) -> str:
    """Say so if far more objects would be overlapped with the boxes read in another format. Otherwise empty."""
    read_as, has_option = reading
    as_read = count_overlapped(found)
    counts = {name: count_overlapped(found.with_columns(**sides)) for name, sides in _OTHER_READINGS[read_as].items()}
    best = max(counts, key=lambda name: counts[name])
    if not _is_far_more(counts[best], as_read):
        return ""
    cause = f"Read as {best}, the boxes of {place} would overlap {counts[best]:,} objects in place of {as_read:,}."
    if has_option and best in _OPTION_FOR:
        return cause + suggest(Fix("To read them so", {"box_format": _OPTION_FOR[best]}))
    return f"{cause} Write them as {'left, top, width, height' if read_as == 'xywh' else 'left, top, right, bottom'}."


def warn_of_truth_format(boxes: pl.DataFrame, has_option: bool) -> None:
    """Warn if the truth's boxes, which were read as a corner and a size, look like something else.

    If the detections are written the same way they still match, with wrong overlaps. So only the boxes themselves can
    tell. They may have `image_width` and `image_height`.
    """
    if boxes.is_empty():
        return
    boxes = boxes.gather_every(math.ceil(boxes.height / _SAMPLE_ROWS))
    if is_in_shares(boxes):
        boxes = boxes.with_columns(image_width=1.0, image_height=1.0)
    if "image_width" in boxes.columns and not any(side.has_nulls() for side in boxes[_IMAGE_SIDES]):
        found = _find_reading_inside_images(boxes)
    else:
        found = _find_corners(boxes, has_option) or _find_centres(boxes)
    if found is None:
        return
    name, evidence = found
    cause = f"The truth's boxes may be {name}: {evidence}."
    if has_option and name in _OPTION_FOR:
        fixes = Fix("To read them so", {"box_format": "xyxy"}), Fix("If they are not", {"box_format": "xywh"})
        warn(cause + suggest(*fixes))
    else:
        warn(f"{cause} Write them as left, top, width, height.")


def _find_reading_inside_images(boxes: pl.DataFrame) -> tuple[str, str] | None:
    """Another reading, and the evidence for it, if it alone keeps the boxes inside their images."""
    width, height = map(pl.col, _IMAGE_SIDES)
    overhang = pl.max_horizontal(-_X / width, -_Y / height, (_X + _W) / width - 1, (_Y + _H) / height - 1)
    is_outside = (overhang > 0.01) | (pl.min_horizontal(_W, _H) < 0)
    outside = boxes.filter(is_outside).height
    if outside < max(3, boxes.height / 50):
        return None
    readings = _OTHER_READINGS["xywh"].items()
    name = next((name for name, sides in readings if boxes.with_columns(**sides).filter(is_outside).is_empty()), None)
    return (name, f"{outside:,} of {boxes.height:,} reach out of their image, and none would if so") if name else None


def _find_corners(boxes: pl.DataFrame, has_option: bool) -> tuple[str, str] | None:
    """The same where the images' sizes are unknown. Few real boxes are larger than their distance from the origin."""
    # At the origin, both readings are the same.
    distinct = boxes.select(BOX).filter(_X + _Y > 0).unique()
    if distinct.height < _FEWEST_TO_JUDGE or not distinct.select(((_W > _X) & (_H > _Y)).all()).item():
        return None
    # Photographs of one large object are the exception. So if no option can settle it, the corners must move together.
    if not (has_option or distinct.select(pl.min_horizontal(pl.corr(_X, _W), pl.corr(_Y, _H))).item() > 0.5):
        return None
    return "corners", f"in all {distinct.height:,}, the third number exceeds the first, and the fourth the second"


def _find_centres(boxes: pl.DataFrame) -> tuple[str, str] | None:
    """Read as centres, some real boxes would touch the image's top or left edge, and none would cross it."""
    distinct = boxes.select(BOX).unique().select(margin=pl.min_horizontal(_X / _W, _Y / _H) - 0.5)
    margin = distinct["margin"].drop_nans()
    touching = int((margin.abs() < 0.005).sum())
    if len(margin) < _FEWEST_TO_JUDGE or touching < max(3, len(margin) / 100) or (margin < -0.02).any():
        return None
    return (
        "a centre and a size",
        f"read so, {touching:,} of {len(margin):,} touch the top or left edge, and none crosses it",
    )


def explain_by_units(found: pl.DataFrame, truth: pl.DataFrame, place: str) -> str:
    """Say so if one side is in pixels and the other in shares of the image. Otherwise empty."""
    ours, theirs = is_in_shares(found), is_in_shares(truth)
    shares, pixels = (place, "the truth") if ours else ("the truth", place)
    cause = f"The boxes of {shares} are in shares of the image, and those of {pixels} in pixels. Scale them alike."
    return "" if ours == theirs else cause
