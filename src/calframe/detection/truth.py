"""Ground truth for detection: the images, the categories and their boxes."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from calframe.core.columns import col, is_text
from calframe.core.rules import Rule
from calframe.detection.boxes import (
    CATEGORY_NAMES,
    Boxes,
    BoxFormat,
    find_column,
    position_among,
    present_rule,
    require_column,
)
from calframe.engine.bad_rows import check_frame
from calframe.errors import CalframeError, counted, listed, shown

IMAGE_NAMES = ("image_id", "image", "file_name")

_TRUE = ["1", "1.0", "true", "yes"]


@dataclass(frozen=True, eq=False)
class Truth:
    images: pl.DataFrame
    """`id`, `width`, `height` and `file_name`; the last three may be null."""
    categories: pl.DataFrame
    """`id` and `name`."""
    boxes: pl.DataFrame
    """`image` and `category` as positions in the above, `crowd`, and the box as `x, y, w, h`; in input order."""
    lists_categories: bool

    @classmethod
    def of(
        cls,
        table: pl.DataFrame,
        box_format: BoxFormat,
        place: str,
        images: pl.DataFrame | None = None,
        categories: pl.DataFrame | None = None,
    ) -> Self:
        """Without lists of its own, a table's images and categories are those that its rows name."""
        image, category = (require_column(table.schema, names, place) for names in (IMAGE_NAMES, CATEGORY_NAMES))
        boxes = Boxes.find(table.schema, box_format, place)
        lists_categories = categories is not None
        if images is None:
            check_frame(table.lazy(), [present_rule(image)], place)
            images = _images_named(table, image)
            # A row with no box is how a table lists an image that holds nothing.
            table = table.filter(~boxes.absent)
        if categories is None:
            categories = _categories_named(table, category)
        for kind, ids in (("image", images["id"]), ("category", categories["id"])):
            if ids.has_nulls() or ids.is_duplicated().any():
                culprit = ids.filter(ids.is_duplicated() | ids.is_null())[0]
                raise CalframeError(f"Each {kind} in {place} needs an id of its own, but one has {shown(culprit)}.")
        truth = cls(images, _with_distinct_names(categories), pl.DataFrame(), lists_categories)
        places = {
            "image": truth.image_position(table.schema, image),
            "category": truth.category_position(table.schema, category),
        }
        known = (
            Rule(name, f"name a listed {kind}", col(name), places[kind].is_not_null())
            for kind, name in (("image", image), ("category", category))
        )
        check_frame(table.lazy(), [boxes.rule(), *known], place)
        crowd = find_column(table.schema, ("iscrowd", "is_crowd", "crowd"))
        is_crowd = (
            col(crowd).cast(pl.String).str.to_lowercase().is_in(_TRUE).fill_null(False) if crowd else pl.lit(False)
        )
        return replace(truth, boxes=table.select(**boxes.xywh, **places, crowd=is_crowd).head(table.height))

    def image_position(self, schema: pl.Schema, column: str) -> pl.Expr:
        return _position(column, schema[column], self.images["id"], self.images["file_name"])

    def category_position(self, schema: pl.Schema, column: str) -> pl.Expr:
        return _position(column, schema[column], self.categories["id"], self.categories["name"])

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


def _position(column: str, dtype: pl.DataType, ids: pl.Series, names: pl.Series) -> pl.Expr:
    """Text may give a name in place of an id."""
    by_id = position_among(col(column), dtype, ids)
    if not is_text(dtype) or names.has_nulls() or names.is_duplicated().any():
        return by_id
    return pl.coalesce(by_id, position_among(col(column), dtype, names))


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
