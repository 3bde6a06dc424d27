"""The options of `match_detections`, checked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from calframe.boxes.detection.boxes import BoxFormat
from calframe.boxes.detection.shapes import COCO_SIGMAS, SHAPES, IouKind, IouType
from calframe.boxes.formats.yolo import YoloShape
from calframe.messages.errors import CalframeError, check_choice, quote, quote_list, spell_option


class MatchOptions(TypedDict, total=False):
    iou: float | Iterable[float]
    iou_type: IouType | None
    sigmas: Sequence[float] | None
    max_detections: int | None
    min_score: float | None
    box_format: BoxFormat
    class_offset: int
    image_size: str | tuple[int, int] | None
    drop_unknown_images: bool
    yolo_shape: YoloShape | None


@dataclass(frozen=True)
class MatchSettings:
    thresholds: Sequence[float]
    iou_type: IouType | None = None
    sigmas: Sequence[float] = COCO_SIGMAS
    max_detections: int | None = None
    min_score: float | None = None
    box_format: BoxFormat = "xywh"
    class_offset: int = 0
    image_size: tuple[int, int] | None = None
    drop_unknown_images: bool = False
    yolo_shape: YoloShape | None = None
    given: frozenset[str] = frozenset()
    """The names of the options that the user gave."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in options.items() if value is not None}
        iou, size = given.pop("iou", 0.5), given.pop("image_size", None)
        thresholds = list(dict.fromkeys(map(float, iou if isinstance(iou, Iterable) else [iou])))
        settings = cls(
            thresholds,
            image_size=None if size is None else _parse_image_size(size),
            given=frozenset(given),
            **given,
        )
        if not thresholds or not all(0 <= threshold <= 1 for threshold in thresholds):
            raise CalframeError(f"An IoU threshold must be from 0 to 1, such as 0.5; got {quote_list(thresholds)}.")
        check_choice("box_format", settings.box_format, ("xywh", "xyxy"))
        check_choice("iou_type", settings.iou_type or "bbox", list(SHAPES))
        check_choice("yolo_shape", settings.yolo_shape or "pose", ("pose", "polygon"))
        if settings.max_detections is not None and settings.max_detections < 1:
            raise CalframeError(f"max_detections must be at least 1, not {settings.max_detections}.")
        if "sigmas" in given and not (settings.iou_type == "keypoints" and min(settings.sigmas, default=0) > 0):
            raise CalframeError(
                f"{spell_option('sigmas')} are numbers above 0, and go with {spell_option('iou_type', 'keypoints')}."
            )
        return settings

    @property
    def shape(self) -> IouKind:
        return SHAPES[self.iou_type or "bbox"]


def _parse_image_size(size: object) -> tuple[int, int]:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if not (found := re.fullmatch(r"\s*([1-9]\d*)\s*(?:[x×,]\s*([1-9]\d*)\s*)?", text, re.I)):
        raise CalframeError(
            f"{spell_option('image_size')} is a width and a height in pixels, such as 640x480; got {quote(size)}."
        )
    return int(found[1]), int(found[2] or found[1])
