"""Ground truth for detection: the images, the categories and their boxes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from calframe.core.columns import col
from calframe.core.rules import Rule
from calframe.detection.boxes import (
    BOX,
    CATEGORY_NAMES,
    Boxes,
    crowd_flag,
    find_column,
    position_among,
    present_rule,
    require_column,
)
from calframe.detection.settings import Settings
from calframe.detection.shapes import Shape, unlabelled_poses
from calframe.engine.bad_rows import check_frame
from calframe.errors import CalframeError, counted, listed, note, option
from calframe.values.keys import is_text

IMAGE_NAMES = ("image_id", "image", "file_name")


@dataclass(frozen=True, eq=False)
class Truth:
    images: pl.DataFrame
    """`id`, `width`, `height` and `file_name`, of which the last three may be null; and LVIS's lists of categories."""
    categories: pl.DataFrame
    """`id` and `name`."""
    boxes: pl.DataFrame
    """In input order: `id`; `image` and `category` as positions in the above; `x, y, w, h`, `area` and any `shape`;
    whether it is `ignored`; and whether it is a `crowd`, which is ignored and can absorb many detections."""
    lists_categories: bool
    in_shares: bool = False
    """Whether the images' sizes are unknown, and every box is in shares of its image."""

    @classmethod
    def of(
        cls,
        table: pl.DataFrame,
        settings: Settings,
        place: str,
        images: pl.DataFrame | None = None,
        categories: pl.DataFrame | None = None,
        *,
        in_shares: bool = False,
    ) -> Self:
        """Without lists of its own, a table's images and categories are those that its rows name."""
        shape, schema, lists_categories = settings.shape, table.schema, categories is not None
        boxes = Boxes.beside(shape.column, schema, settings.box_format, place)
        image, category = (require_column(schema, names, place) for names in (IMAGE_NAMES, CATEGORY_NAMES))
        number = find_column(schema, ("id", "annotation_id"))
        table = table.with_columns(truth_id=col(number) if number else pl.int_range(pl.len()))
        if images is None:
            check_frame(table.lazy(), [present_rule(image)], place)
            images = _images_named(table, image)
            # A row with no box is how a table lists an image that holds nothing.
            table = table.filter(~boxes.absent if boxes else col(str(shape.column)).is_not_null())
        sizes = zip(("width", "height"), settings.image_size or (), strict=False)
        images = images.with_columns(pl.col(side).cast(pl.Float64).fill_null(pixels) for side, pixels in sizes)
        if unsized := in_shares and images["width"].has_nulls():
            images = images.with_columns(width=1.0, height=1.0)
        categories = (
            _categories_named(table, category) if categories is None else _once_each(categories, "category", place)
        )
        truth = cls(
            _once_each(images, "image", place),
            _with_distinct_names(categories),
            pl.DataFrame(),
            lists_categories,
            unsized,
        )
        rules = [present_rule(image), present_rule(category), *([boxes.rule()] if boxes else [])]
        check_frame(table.lazy(), [*rules, *([present_rule(shape.column)] if shape.column else [])], place)
        area = find_column(schema, ["area"])
        rows = table.select(
            **(boxes.xywh if boxes else {}),
            **({"shape": col(shape.column)} if shape.column else {}),
            id="truth_id",
            image=truth.image_position(schema, image),
            category=truth.category_position(schema, category),
            crowd=crowd_flag(schema),
            area=(col(area) if area else pl.lit(None)).cast(pl.Float64, strict=False),
        ).head(table.height)
        if unlisted := rows.height - (rows := rows.drop_nulls(["image", "category"])).height:
            if rows.is_empty():
                raise CalframeError(
                    f"No annotation of {place} is on an image and of a category that it lists. Mend their ids."
                )
            note(
                f"Left out {counted(unlisted, 'annotation')} of images or categories that {place} does not list, "
                "as COCO does."
            )
        rows = truth.placed(rows.lazy(), shape, in_shares).collect()
        ignored = pl.col("crowd") | (unlabelled_poses(rows) if settings.iou_type == "keypoints" else False)
        # Where no area is given, COCO's masks fill about 0.53 of their box.
        return replace(
            truth, boxes=rows.with_columns(pl.col("area").fill_null(0.53 * pl.col("w") * pl.col("h")), ignored=ignored)
        )

    @cached_property
    def objects(self) -> pl.Series:
        """How many count in each category."""
        counts = self.boxes.filter(~pl.col("ignored")).group_by("category").len()
        return pl.zeros(self.categories.height, pl.Int64, eager=True).scatter(
            counts["category"], counts["len"].cast(pl.Int64)
        )

    @property
    def is_lvis(self) -> bool:
        return "neg_category_ids" in self.images.columns

    @cached_property
    def judged(self) -> pl.DataFrame | None:
        """In LVIS, the `image` and `category` of all that was looked for: those present, and those known absent."""
        return (
            pl.concat([self.boxes.select("image", "category"), self._listed("neg_category_ids")])
            if self.is_lvis
            else None
        )

    @cached_property
    def incomplete(self) -> pl.DataFrame:
        """Likewise where not every object was labelled, so that a detection with no match may still be right."""
        return (
            self._listed("not_exhaustive_category_ids")
            if self.is_lvis
            else self.boxes.select("image", "category").clear()
        )

    def _listed(self, column: str) -> pl.DataFrame:
        ids = self.images.select(column, image=pl.int_range(pl.len(), dtype=pl.Int32)).explode(column).drop_nulls()
        return ids.select("image", category=self.category_position(ids.schema, column))

    def placed(self, rows: pl.LazyFrame, shape: Shape, in_shares: bool) -> pl.LazyFrame:
        """Add each row's image's size, and leave it with a box in the truth's units."""
        sizes = {
            f"image_{side}": pl.lit(self.images[side].cast(pl.Float64)).gather(pl.col("image"))
            for side in ("width", "height")
        }
        rows = rows.with_columns(**sizes)
        if "x" not in rows.collect_schema() and (envelope := shape.envelope):
            box = pl.struct("shape", *sizes).map_batches(
                lambda some: envelope(some.struct.unnest()).to_struct(),
                pl.Struct(dict.fromkeys(BOX, pl.Float64)),
                is_elementwise=True,
            )
            return rows.with_columns(envelope=box).unnest("envelope")
        if not in_shares:
            return rows
        if self.images["width"].has_nulls():
            raise CalframeError(
                f"YOLO's boxes are in shares of the image, whose size the truth lacks. Pass {option('image_size')}."
            )
        return rows.with_columns(pl.col("x", "w") * pl.col("image_width"), pl.col("y", "h") * pl.col("image_height"))

    def image_position(self, schema: pl.Schema, column: str, file_name: str | None = None) -> pl.Expr:
        """By file name where a column gives one; else by id, or by a name or stem in its place."""
        names = self.images["file_name"]
        stems = names.str.replace(r"^.*[/\\]", "").str.replace(r"\.[A-Za-z]{3,4}$", "")
        found = [_by_name(file_name, schema[file_name], names)] if file_name and file_name != column else []
        found += [position_among(col(column), schema[column], self.images["id"])]
        if is_text(schema[column]) or is_text(self.images["id"].dtype):
            # Ultralytics names an image by its stem, and makes a number of one that is all digits.
            spellings = (names, stems, stems.str.replace(r"^0+(\d+)$", "${1}"))
            found += [_by_name(column, schema[column], each) for each in spellings]
        return pl.coalesce(found)

    def category_position(self, schema: pl.Schema, column: str, offset: int = 0) -> pl.Expr:
        dtype, ids = schema[column], self.categories["id"]
        if offset:
            return position_among(col(column).cast(pl.Int64, strict=False) + offset, pl.Int64(), ids)
        by_id = position_among(col(column), dtype, ids)
        return pl.coalesce(by_id, _by_name(column, dtype, self.categories["name"])) if is_text(dtype) else by_id

    def renumbered(
        self, results: pl.DataFrame, images: pl.DataFrame, categories: pl.DataFrame | None, place: str
    ) -> pl.DataFrame:
        """Give our ids to results that were saved as a whole data set, with ids of their own."""
        if categories is not None:
            names = pl.lit(categories["name"]).gather(
                position_among(pl.col("category_id"), results.schema["category_id"], categories["id"])
            )
            results = results.with_columns(category_id=names)
        if images["file_name"].has_nulls() or self.images["file_name"].has_nulls():
            return results
        ours, theirs = self.images["file_name"], images["file_name"]
        if not theirs.is_in(ours.implode()).any():
            # The two may have been saved from different folders.
            ours, theirs = (names.str.replace(r"^.*[/\\]", "") for names in (ours, theirs))
        if repeated := ours.filter(ours.is_duplicated()).unique().to_list():
            raise CalframeError(
                f"Cannot join {place} by file name: the truth has {counted(len(repeated), 'name')} twice: "
                f"{listed(repeated, 3)}."
            )
        name = pl.lit(theirs).gather(position_among(pl.col("image_id"), results.schema["image_id"], images["id"]))
        check_frame(
            results.lazy(), [Rule("image_id", "name a listed image", pl.col("image_id"), name.is_not_null())], place
        )
        return results.with_columns(image_id=pl.lit(self.images["id"]).gather(position_among(name, pl.String(), ours)))


def _by_name(column: str, dtype: pl.DataType, names: pl.Series) -> pl.Expr:
    usable = not (names.has_nulls() or names.is_duplicated().any())
    return position_among(col(column), dtype, names if usable else names.clear())


def _once_each(entries: pl.DataFrame, kind: str, place: str) -> pl.DataFrame:
    if entries["id"].has_nulls():
        raise CalframeError(f"Each {kind} in {place} needs an id, but one has none.")
    if repeats := entries.height - (entries := entries.unique("id", keep="last", maintain_order=True)).height:
        note(f"In {place}, {counted(repeats, f'{kind} id')} is listed again. The last entry counts, as in COCO.")
    return entries


def _images_named(table: pl.DataFrame, image: str) -> pl.DataFrame:
    def optional(name: str, dtype: type[pl.DataType]) -> pl.Expr:
        found = find_column(table.schema, [name])
        return (col(found) if found else pl.lit(None)).cast(dtype, strict=False)

    sizes = {side: optional(f"image_{side}", pl.Float64) for side in ("width", "height")}
    rows = table.select(
        id=col(image),
        file_name=optional("file_name", pl.String),
        **{side: pl.when(size > 0).then(size) for side, size in sizes.items()},
    )
    return rows.group_by("id", maintain_order=True).max()


def _categories_named(table: pl.DataFrame, category: str) -> pl.DataFrame:
    """A table may have names beside its ids, so that detections can go by either."""
    texts = pl.Schema({name: dtype for name, dtype in table.schema.items() if is_text(dtype)})
    name = find_column(texts, ("category_name", "class_name", *CATEGORY_NAMES)) or category
    names = pl.coalesce(col(name).cast(pl.String), col(category).cast(pl.String))
    return table.select(id=col(category), name=names).drop_nulls("id").unique("id", keep="first", maintain_order=True)


def _with_distinct_names(categories: pl.DataFrame) -> pl.DataFrame:
    """Two categories of one name would be pooled by every later grouping."""
    if not categories["name"].is_duplicated().any():
        return categories
    name = pl.col("name")
    return categories.with_columns(
        name=pl.when(name.is_duplicated()).then(pl.format("{} ({})", name, "id")).otherwise(name)
    )
