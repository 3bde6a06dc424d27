"""Boxes in a table: which columns hold them, what makes one valid, and how two overlap."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import polars as pl

from calframe.core.columns import col
from calframe.core.rules import Rule
from calframe.layouts.layout import AdvisedRule
from calframe.messages.errors import CalframeError, quote, quote_list, spell_option
from calframe.values.keys import common_type

BoxFormat: TypeAlias = Literal["xywh", "xyxy"]
BOX = ("x", "y", "w", "h")
_USUAL_NAMES = {
    "image": ("image_id", "image", "file_name"),
    "category": ("category_id", "category", "class_id", "class", "label"),
    "category_name": ("category_name", "class_name", "category_id", "category", "class_id", "class", "label"),
    "score": ("score", "confidence", "conf"),
    "box": ("bbox", "box"),
    "rotated_box": ("rbox", "obb", "poly", "angle"),
    "crowd": ("iscrowd", "is_crowd", "crowd"),
    "truth_id": ("id", "annotation_id"),
    "track_id": ("track_id", "id", "object_id", "identity"),
    "frame": ("frame", "frame_id"),
    "sequence": ("sequence", "seq", "video"),
}
"""The names that each kind of column goes by, likeliest first. A kind that is not listed goes by its own name."""
_FOUR_COLUMNS: dict[tuple[str, ...], BoxFormat] = {
    ("x", "y", "w", "h"): "xywh",
    ("x", "y", "width", "height"): "xywh",
    ("left", "top", "width", "height"): "xywh",
    ("bb_left", "bb_top", "bb_width", "bb_height"): "xywh",
    ("bbox_x", "bbox_y", "bbox_w", "bbox_h"): "xywh",
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("x_min", "y_min", "x_max", "y_max"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
}


OTHER_SHAPES = {"segmentation": "segm", "keypoints": "keypoints"}
"""The columns that can be matched in place of a box, and the `iou_type` that does so."""
_OTHER_FORMATS = {"LabelName": "Open Images", "box2d": "BDD100K", "labels": "BDD100K"}


def find_column(schema: Collection[str], role: str) -> str | None:
    """The first of the role's usual names that the table has, in any letter case."""
    names, by_case = _USUAL_NAMES.get(role, [role]), {name.casefold(): name for name in schema}
    return next((name if name in schema else by_case[name] for name in names if name in by_case), None)


def require_column(schema: pl.Schema, role: str, table: str) -> str:
    if (found := find_column(schema, role)) is None:
        names = " or ".join(map(quote, _USUAL_NAMES.get(role, [role])))
        raise CalframeError(f"A column named {names} is needed in {table}, which has {quote_list(schema, 30)}.")
    return found


def optional_column(schema: pl.Schema, role: str) -> pl.Expr:
    """The column for a role, or null if the table has none."""
    return col(found) if (found := find_column(schema, role)) else pl.lit(None)


@dataclass(frozen=True)
class BoxColumns:
    """Where a table has its boxes: in one list column, or in four columns."""

    columns: tuple[str, ...]
    format: BoxFormat
    is_outline: bool = False
    """Whether the list holds a rotated box's four corners, whose upright envelope is the box."""

    @classmethod
    def find(cls, schema: pl.Schema, box_format: BoxFormat, table: str) -> Self:
        """Find the boxes, or say why there are none.

        Four columns tell their format by their names; only a list needs `box_format`.
        """
        # Writers of masks often leave every box empty.
        is_blank = any(name in schema for name in OTHER_SHAPES) and schema.get("bbox") == pl.List(pl.Null)
        if not is_blank and (column := find_column(schema, "box")):
            if not isinstance(schema[column], pl.List | pl.Array | pl.Null):
                kind = "records" if schema[column] == pl.Struct else schema[column]
                raise CalframeError(
                    f"{quote(column)} in {table} holds {kind}. Give lists of four numbers, or in its place the "
                    "columns x1, y1, x2, y2."
                )
            return cls((column,), box_format)
        for names, named_format in _FOUR_COLUMNS.items():
            if all(found := [find_column(schema, name) for name in names]):
                return cls(tuple(name for name in found if name), named_format)
        if isinstance(schema.get("poly"), pl.List | pl.Array):
            return cls(("poly",), "xyxy", is_outline=True)
        if other := next((name for name in OTHER_SHAPES if name in schema), None):
            fix = (
                f"If the truth and the detections both have it, {spell_option('iou_type', OTHER_SHAPES[other])} "
                "matches that."
            )
            raise CalframeError(f"There is {quote(other)} but no 'bbox' in {table}. {fix}")
        if other := next((name for column, name in _OTHER_FORMATS.items() if column in schema), None):
            raise CalframeError(f"{other}'s format, which {table} seems to have, is not read. Convert it to COCO JSON.")
        raise CalframeError(
            f"There are no boxes in {table}: give a list column 'bbox', the columns x, y, w, h, or the columns "
            f"x1, y1, x2, y2. It has {quote_list(schema, 30)}."
        )

    @classmethod
    def find_beside_shape(cls, shape: str | None, schema: pl.Schema, box_format: BoxFormat, table: str) -> Self | None:
        """Like `find`. But where a mask or a pose is matched, a box is optional, and the result may be None."""
        if shape is None:
            return cls.find(schema, box_format, table)
        require_column(schema, shape, table)
        try:
            return cls.find(schema, box_format, table)
        except CalframeError:
            return None

    @property
    def follows_box_format(self) -> bool:
        """Whether the option `box_format` says how they are read."""
        return len(self.columns) == 1 and not self.is_outline

    @property
    def as_list(self) -> pl.Expr:
        if len(self.columns) == 1:
            return col(self.columns[0]).cast(pl.List(pl.Float64), strict=False)
        return pl.concat_list(self._numbers())

    @property
    def xywh(self) -> dict[str, pl.Expr]:
        x, y, third, fourth = self._numbers()
        sizes = (third, fourth) if self.format == "xywh" else (third - x, fourth - y)
        return dict(zip(BOX, (x, y, *sizes), strict=True))

    @property
    def is_absent(self) -> pl.Expr:
        return pl.all_horizontal(number.is_null() for number in self._numbers())

    def rule(self, *, negative_sizes: bool = False) -> Rule:
        x, y, w, h = self.xywh.values()
        holds = (x + y + w + h).is_finite() & (pl.lit(negative_sizes) | ((w >= 0) & (h >= 0)))
        if self.is_outline:
            return Rule("poly", "hold four corners' x and y", self.as_list, holds & (self.as_list.list.len() == 8))
        if len(self.columns) == 1:
            holds &= self.as_list.list.len() == 4
        demand = "hold four finite numbers" + ("" if negative_sizes else " with no negative size")
        advice = (
            f"They were read as {self.format}; for a list column, {spell_option('box_format')} changes that. "
            "Rotated boxes are not matched: give their upright envelopes."
        )
        return AdvisedRule(", ".join(self.columns), demand, self.as_list, holds, advice)

    def _numbers(self) -> list[pl.Expr]:
        if self.is_outline:
            across, down = (self.as_list.list.gather_every(2, axis) for axis in (0, 1))
            return [across.list.min(), down.list.min(), across.list.max(), down.list.max()]
        if len(self.columns) == 1:
            return [self.as_list.list.get(position, null_on_oob=True) for position in range(4)]
        return [col(column).cast(pl.Float64, strict=False) for column in self.columns]


def is_in_shares(boxes: pl.DataFrame) -> bool:
    """Whether `x, y, w, h` are shares of the image, and not pixels."""
    are_small = boxes.select(pl.max_horizontal(pl.col(BOX).max()) <= 1.5).item()
    return bool(are_small and boxes.select(pl.any_horizontal(pl.col(BOX) % 1 != 0).any()).item())


def box_iou(crowd: pl.Expr | None = None) -> pl.Expr:
    """The IoU of the boxes `x, y, w, h` and `x_right, …`.

    Against a crowd it is the share of the first box that is covered.
    """
    x, y, w, h = map(pl.col, BOX)
    other_x, other_y, other_w, other_h = (pl.col(f"{name}_right") for name in BOX)
    across = pl.min_horizontal(x + w, other_x + other_w) - pl.max_horizontal(x, other_x)
    down = pl.min_horizontal(y + h, other_y + other_h) - pl.max_horizontal(y, other_y)
    shared = across * down
    union = w * h + other_w * other_h - shared
    if crowd is not None:
        union = pl.when(crowd).then(w * h).otherwise(union)
    # Rounding can put two identical boxes a hair above 1, which no target may be.
    return pl.when((across > 0) & (down > 0)).then((shared / union).clip(upper_bound=1)).otherwise(0.0)


def find_position(value: pl.Expr, dtype: pl.DataType, known: pl.Series) -> pl.Expr:
    """The position of each id in `known`, or null. Ids are compared as text unless both sides are numbers."""
    if known.is_empty():
        # The product gives a null for each row, where a bare literal would give one row even for an empty table.
        return value.is_null() * pl.lit(None, pl.Int32)
    positions = pl.int_range(len(known), dtype=pl.Int32, eager=True)
    common = common_type([dtype, known.dtype]) if dtype.is_numeric() and known.dtype.is_numeric() else None
    return value.cast(common or pl.String).replace_strict(known.cast(common or pl.String), positions, default=None)
