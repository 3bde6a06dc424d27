"""How a detection and an object overlap: as boxes, as masks, or as poses. Nothing else in matching differs."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import polars as pl

from calframe.boxes.detection.boxes import BOX, box_iou
from calframe.messages.errors import CalframeError, first_line, import_extra, pluralize, spell_option

IouType: TypeAlias = Literal["bbox", "segm", "keypoints"]

COCO_SIGMAS = tuple(value / 1000 for value in (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89))
_PAIRS_AT_ONCE = 100_000


@dataclass(frozen=True)
class IouKind:
    """What one `iou_type` matches, and how."""

    column: str | None
    """The field that holds the mask or the pose. None for boxes."""
    max_detections: int
    """How many detections count in an image and category, by default."""
    chunk_rows: int
    """How many detections to hold at once."""
    overlaps: Callable[[pl.LazyFrame, pl.DataFrame, pl.DataFrame, Sequence[float]], pl.LazyFrame]
    """Adds `iou` to pairs of a detection's position `at` and an object's position `box`.

    It gets both tables, and the sigmas.
    """
    envelope: Callable[[pl.DataFrame], pl.DataFrame] | None = None
    """Gives the box `x, y, w, h` around each row's `shape`."""


def _box_overlaps(pairs: pl.LazyFrame, *_: object) -> pl.LazyFrame:
    return pairs.with_columns(iou=box_iou(pl.col("crowd")))


def _import_mask_module() -> Any:
    return import_extra("hotcoco", "Matching masks", "masks").mask


def _encode_masks(rows: pl.DataFrame, wanted: pl.Series) -> dict[int, Any]:
    """The `shape` of the rows at these positions, each as a run-length code of its image's size."""
    mask, codes = _import_mask_module(), []
    for shape, height, width in rows[wanted].select("shape", "image_height", "image_width").iter_rows():
        try:
            shape = json.loads(shape) if isinstance(shape, str) else shape
            if isinstance(shape, dict) and isinstance(shape["counts"], str):
                codes.append(shape)
            elif isinstance(shape, dict):
                codes.append(mask.frPyObjects(shape, *shape["size"]))
            elif height is None or width is None:
                raise CalframeError(
                    f"Polygons need their image's size: from the truth, or {spell_option('image_size')}."
                )
            else:
                # Fewer than three points enclose nothing, and four numbers would be taken for a box.
                polygons = [polygon for polygon in shape if len(polygon) >= 6] or [[0.0] * 6]
                codes.append(mask.merge(mask.frPyObjects(polygons, int(height), int(width))))
        except CalframeError:
            raise
        except (TypeError, ValueError, KeyError, OverflowError) as error:
            raise CalframeError(f"A mask is neither polygons nor RLE ({first_line(error)}). Mend it.") from error
    return dict(zip(wanted, codes, strict=True))


def _mask_overlaps(pairs: pl.LazyFrame, detections: pl.DataFrame, truth: pl.DataFrame, _: object) -> pl.LazyFrame:
    import numpy as np

    mask, ordered = _import_mask_module(), pairs.sort("model", "image", "category", "at", "box").collect()
    found, known = _encode_masks(detections, ordered["at"].unique()), _encode_masks(truth, ordered["box"].unique())
    scenes = ordered.group_by("model", "image", "category", maintain_order=True)
    crowd = truth["crowd"].cast(pl.UInt8).to_list()
    try:
        tables = [
            mask.iou([found[at] for at in ats], [known[box] for box in boxes], [crowd[box] for box in boxes])
            for *_, ats, boxes in scenes.agg(pl.col("at", "box").unique(maintain_order=True)).iter_rows()
        ]
    except (TypeError, ValueError) as error:
        raise CalframeError(f"A mask's run-length code is damaged ({first_line(error)}). Write it again.") from error
    ious = pl.Series("iou", np.concatenate([np.zeros(0), *map(np.ravel, tables)]))
    if differing := int((ious < 0).sum()):
        raise CalframeError(
            f"A detection's mask has another size than the truth's in {pluralize(differing, 'pair')}. "
            "Resize the masks to the original image before encoding them."
        )
    return ordered.with_columns(ious).lazy()


def _mask_envelopes(rows: pl.DataFrame) -> pl.DataFrame:
    import numpy as np

    codes = _encode_masks(rows, pl.int_range(rows.height, eager=True))
    boxes = _import_mask_module().toBbox(list(codes.values())) if rows.height else []
    return pl.DataFrame(np.array(boxes, float).reshape(-1, 4), list(BOX), orient="row")


def _keypoint_array(rows: pl.DataFrame, count: int | None = None) -> Any:
    """The poses as an array of rows × keypoints × (x, y, visibility). `count` is how many keypoints each must have."""
    import numpy as np

    shapes = rows["shape"].str.json_decode(pl.List(pl.Float64)) if rows.schema["shape"] == pl.String else rows["shape"]
    shapes = shapes.cast(pl.List(pl.Float64), strict=False)
    lengths = shapes.list.len().unique().to_list()
    if len(lengths) > 1 or any(not length or length % 3 for length in lengths):
        raise CalframeError(
            f"Every pose needs x, y and a visibility for the same keypoints, but their lengths are {lengths[:6]}."
        )
    if count and lengths not in ([], [3 * count]):
        raise CalframeError(
            f"The poses have {lengths[0] // 3} keypoints, and there are {count} sigmas. "
            f"Give one for each as {spell_option('sigmas')}."
        )
    return shapes.explode().to_numpy().reshape(len(shapes), -1, 3) if len(shapes) else np.zeros((0, count or 1, 3))


def _pose_overlaps(
    pairs: pl.LazyFrame, detections: pl.DataFrame, truth: pl.DataFrame, sigmas: Sequence[float]
) -> pl.LazyFrame:
    """Object keypoint similarity (OKS), as COCO defines it."""
    import numpy as np

    found, known = _keypoint_array(detections, len(sigmas)), _keypoint_array(truth, len(sigmas))
    table, corner, size = pairs.collect(), truth.select("x", "y").to_numpy(), truth.select("w", "h").to_numpy()
    spread = 2 * (truth["area"].to_numpy()[:, None] + np.spacing(1)) * (2 * np.array(sigmas)) ** 2
    parts = [np.zeros(0)]
    for some in table.iter_slices(_PAIRS_AT_ONCE):
        box, points = some["box"].to_numpy(), found[some["at"].to_numpy(), :, :2]
        labelled = known[box, :, 2] > 0
        blank = ~labelled.any(axis=1, keepdims=True)
        # With no point labelled, what counts is how far a point lies outside the box, grown by its size on each side.
        low, high = (corner - size)[box, None], (corner + 2 * size)[box, None]
        away = np.where(blank[..., None], points - points.clip(low, high), points - known[box, :, :2])
        parts.append(np.exp(-(away**2).sum(axis=2) / spread[box]).mean(axis=1, where=labelled | blank))
    return table.with_columns(iou=pl.Series(np.concatenate(parts))).lazy()


def _pose_envelopes(rows: pl.DataFrame) -> pl.DataFrame:
    import numpy as np

    points = _keypoint_array(rows)[..., :2]
    return pl.DataFrame(np.hstack([points.min(axis=1), np.ptp(points, axis=1)]), list(BOX), orient="row")


def find_unlabelled_poses(rows: pl.DataFrame) -> pl.Series:
    return pl.Series(~(_keypoint_array(rows)[..., 2] > 0).any(axis=1), dtype=pl.Boolean)


SHAPES: dict[str, IouKind] = {
    "bbox": IouKind(None, 100, 1_000_000, _box_overlaps),
    "segm": IouKind("segmentation", 100, 50_000, _mask_overlaps, _mask_envelopes),
    "keypoints": IouKind("keypoints", 20, 200_000, _pose_overlaps, _pose_envelopes),
}
