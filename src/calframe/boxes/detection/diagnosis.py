"""Why a match went badly: boxes in other units or another format, or classes numbered from elsewhere."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from calframe.boxes.detection.boxes import BOX, BoxFormat, box_iou, find_position, is_in_shares
from calframe.boxes.detection.settings import MatchSettings
from calframe.boxes.detection.truth import Truth
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, spell_option
from calframe.messages.suggestions import Fix

_SAMPLE_ROWS = 20_000
FEWEST_TO_JUDGE = 20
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
    given_format: BoxFormat
    """The value of `box_format` under which they were read."""


def check_match(
    found: pl.DataFrame, truth: Truth, settings: MatchSettings, hits: int, place: str, reading: BoxReading | None
) -> None:
    """If few detections are correct, look for the cause, and ask.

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

    as_numbered = {"class_offset": settings.class_offset}
    if has_one_class:
        of_any_class, of_own = count_overlapped(sample, ["image"]), count_overlapped(sample)
        if of_any_class >= 1.5 * of_own + 3:
            what = (
                f"All of {place} have one class. They overlap {of_any_class:,} objects, of which {of_own:,} have it. "
                "If the model ignores classes, as with single_cls, give every object of the truth that class too."
            )
            only_that = Fix("If the model does mean that class", as_numbered)
            Doubt(what, [only_that], "class_offset").raise_unless_named(settings.given)
    if hits >= possible / 2:
        return
    refuse_other_units(found, truth.boxes, place)
    doubt = _doubt_class_numbers(sample, truth, settings.class_offset, count_overlapped, place)
    if doubt := doubt or (doubt_box_format(sample, reading, count_overlapped, place) if reading else None):
        doubt.raise_unless_named(settings.given)
    elif hits <= possible / 50 and possible >= FEWEST_TO_JUDGE:
        as_read = {**as_numbered, "box_format": settings.box_format}
        ask_if_truly_poor(
            f"{place} are correct ({hits:,} of {found.height:,})", "image ids, classes", as_read, settings.given
        )


def ask_if_truly_poor(few: str, shared: str, as_read: Mapping[str, object], given: Collection[str]) -> None:
    """For a match that fails with no known cause. One option alone may have been given for another reason, so it takes
    all those of `as_read` to settle it.
    """
    what = f"Hardly any of {few}. Check that both sides have the same {shared} and image sizes."
    option = next((name for name in as_read if name not in given), "box_format")
    Doubt(what, [Fix("If they do, and the model is that poor", as_read)], option).raise_unless_named(given)


def _is_far_more(overlapped: int, as_read: int) -> bool:
    return overlapped >= 2 * as_read + 3


def _doubt_class_numbers(
    found: pl.DataFrame, truth: Truth, offset: int, count_overlapped: Callable[[pl.DataFrame], int], place: str
) -> Doubt | None:
    """A doubt, if far more objects would be overlapped with the class numbers shifted by one."""
    ids = truth.categories["id"]
    if not (found.schema["own_category"].is_integer() and ids.dtype.is_integer()):
        return None
    number = pl.col("own_category").cast(pl.Int64) + offset
    shifted = {
        shift: found.with_columns(category=find_position(number + shift, pl.Int64(), ids)) for shift in (-1, 0, 1)
    }
    # A shift that leads outside the truth's list of categories would be refused.
    usable = (
        shift
        for shift, rows in shifted.items()
        if not (shift and truth.lists_categories and rows["category"].has_nulls())
    )
    counts = {shift: count_overlapped(shifted[shift]) for shift in usable}
    best = max(counts, key=lambda shift: counts[shift])
    if not _is_far_more(counts[best], counts[0]):
        return None
    return Doubt(
        f"With their classes shifted by {best:+}, {place} would overlap {counts[best]:,} objects in place of "
        f"{counts[0]:,}, so they seem to be numbered differently.",
        [Fix("To shift them", {"class_offset": offset + best}), Fix("If they are not", {"class_offset": offset})],
        "class_offset",
    )


def doubt_box_format(
    found: pl.DataFrame, reading: BoxReading, count_overlapped: Callable[[pl.DataFrame], int], place: str
) -> Doubt | None:
    """A doubt, if far more objects would be overlapped with the boxes read in another format."""
    as_read = count_overlapped(found)
    counts = {
        name: count_overlapped(found.with_columns(**sides)) for name, sides in _OTHER_READINGS[reading.format].items()
    }
    best = max(counts, key=lambda name: counts[name])
    if not _is_far_more(counts[best], as_read):
        return None
    cause = f"Read as {best}, the boxes of {place} would overlap {counts[best]:,} objects in place of {as_read:,}."
    return _doubt_of_format(cause, best, reading)


def _doubt_of_format(cause: str, other: str, reading: BoxReading) -> Doubt:
    """`other` is what the boxes seem to be."""
    as_read = Fix("If they were read rightly", {"box_format": reading.given_format})
    if reading.has_option and other in _OPTION_FOR:
        return Doubt(cause, [Fix("To read them so", {"box_format": _OPTION_FOR[other]}), as_read], "box_format")
    wanted = "left, top, width, height" if reading.format == "xywh" else "left, top, right, bottom"
    if _OPTION_FOR.get(other) == reading.given_format:
        raise CalframeError(
            f"{cause} {spell_option('box_format')} applies only to a table's list column. Write them as {wanted}."
        )
    return Doubt(f"{cause} If that is what they are, write them as {wanted}.", [as_read], "box_format")


def check_truth_format(boxes: pl.DataFrame, reading: BoxReading, given: Collection[str]) -> None:
    """Ask if the truth's boxes were read as a corner and a size, and look like something else.

    If the detections are written the same way they still match, with wrong overlaps. So only the boxes themselves can
    tell. They may have `image_width` and `image_height`.
    """
    if boxes.is_empty() or reading.format != "xywh" or (reading.has_option and "box_format" in given):
        return
    boxes = boxes.gather_every(math.ceil(boxes.height / _SAMPLE_ROWS))
    if is_in_shares(boxes):
        boxes = boxes.with_columns(image_width=1.0, image_height=1.0)
    if "image_width" in boxes.columns and not any(side.has_nulls() for side in boxes[_IMAGE_SIDES]):
        found = _find_reading_inside_images(boxes)
    else:
        found = _find_corners(boxes, reading.has_option) or _find_centres(boxes)
    if found:
        name, evidence = found
        _doubt_of_format(f"The truth's boxes may be {name}: {evidence}.", name, reading).raise_unless_named(given)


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
    if distinct.height < FEWEST_TO_JUDGE or not distinct.select(((_W > _X) & (_H > _Y)).all()).item():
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
    if len(margin) < FEWEST_TO_JUDGE or touching < max(3, len(margin) / 100) or (margin < -0.02).any():
        return None
    return (
        "a centre and a size",
        f"read so, {touching:,} of {len(margin):,} touch the top or left edge, and none crosses it",
    )


def refuse_other_units(found: pl.DataFrame, truth: pl.DataFrame, place: str) -> None:
    """Refuse boxes that are in pixels on one side, and in shares of the image on the other."""
    if (ours := is_in_shares(found)) != is_in_shares(truth):
        shares, pixels = (place, "the truth") if ours else ("the truth", place)
        raise CalframeError(
            f"The boxes of {shares} are in shares of the image, and those of {pixels} in pixels. "
            "Multiply the shares by each image's width and height."
        )


def check_rotated_boxes(evidence: str, given: Collection[str]) -> None:
    """Ask before rotated boxes are matched by their envelopes. `evidence` says how they showed."""
    if "iou_type" not in given:
        what = f"{evidence} Only their upright envelopes can be matched, and those overlap even where the boxes cross."
        raise Doubt(what, [Fix("To match the envelopes", {"iou_type": "bbox"})], "iou_type").error()
