"""Ground truth for detection: the images, the categories and their boxes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from calframe.boxes.detection.boxes import (
    BOX,
    BoxColumns,
    BoxFormat,
    find_column,
    find_position,
    is_in_shares,
    optional_column,
    require_column,
)
from calframe.boxes.detection.settings import MatchSettings
from calframe.boxes.detection.shapes import IouKind, find_unlabelled_poses
from calframe.core.columns import col
from calframe.core.rules import Rule
from calframe.messages.errors import CalframeError, note, pluralize, quote_list, spell_option
from calframe.prepare.bad_rows import check_frame, present_rule
from calframe.values.class_names import as_position, categories_of, has_word_names
from calframe.values.keys import is_text
from calframe.values.truth import as_boolean


@dataclass(frozen=True, eq=False)
class Truth:
    """The objects that there are to find, with the lists of images and categories."""

    images: pl.DataFrame
    """`id`, `width`, `height` and `file_name`, of which the last three may be null; and LVIS's lists of categories."""
    categories: pl.DataFrame
    """`id` and `name`."""
    boxes: pl.DataFrame
    """One row per object, in input order.

    It has `id`; `image` and `category` as positions in the lists above; `x, y, w, h`, `area` and any `shape`; whether
    it is `ignored`; and whether it is a `crowd`, which is ignored and can absorb many detections.
    """
    lists_categories: bool
    """Whether the source has a list of categories. Only then is a detection of another category an error."""
    is_normalised: bool = False
    """Whether the images' sizes are unknown, and every box is in shares of its image."""
    columns: tuple[str, ...] = ()
    """The columns of the table that it was read from."""
    follows_box_format: bool = False
    """Whether `box_format` says how its boxes are read."""
    box_format: BoxFormat | None = None
    """How they were read, if it has boxes."""
    keypoint_fields: tuple[int, ...] = ()
    """How many numbers a YOLO pose on these images may have after its box."""

    @classmethod
    def of(
        cls,
        table: pl.DataFrame,
        settings: MatchSettings,
        place: str,
        images: pl.DataFrame | None = None,
        categories: pl.DataFrame | None = None,
        *,
        is_normalised: bool = False,
    ) -> Self:
        """Check a table of objects.

        Without lists of their own, the images and categories are those that its rows name.
        """
        shape, schema, lists_categories = settings.shape, table.schema, categories is not None
        boxes = BoxColumns.find_beside_shape(shape.column, schema, settings.box_format, place)
        image, category = (require_column(schema, role, place) for role in ("image", "category"))
        number = find_column(schema, "truth_id")
        table = table.with_columns(truth_id=col(number) if number else pl.int_range(pl.len()))
        follows_box_format = images is None and boxes is not None and boxes.follows_box_format
        if images is None:
            check_frame(table.lazy(), [present_rule(image)], place)
            images = _images_named_by_rows(table, image)
            # A row with no box is how a table lists an image that holds nothing.
            table = table.filter(~boxes.is_absent if boxes else col(str(shape.column)).is_not_null())
        sizes = zip(("width", "height"), settings.image_size or (), strict=False)
        images = images.with_columns(pl.col(side).cast(pl.Float64).fill_null(pixels) for side, pixels in sizes)
        if unsized := is_normalised and images["width"].has_nulls():
            images = images.with_columns(width=1.0, height=1.0)
        categories = _categories_named_by_rows(table, category) if categories is None else categories
        categories = _with_distinct_names(_drop_repeated_ids(categories, "category", place))
        images = _drop_repeated_ids(images, "image", place)
        truth = cls(images, categories, pl.DataFrame(), lists_categories, unsized, tuple(schema), follows_box_format)
        rules = [present_rule(image), present_rule(category), *([boxes.rule()] if boxes else [])]
        check_frame(table.lazy(), [*rules, *([present_rule(shape.column)] if shape.column else [])], place)
        rows = table.select(
            **(boxes.xywh if boxes else {}),
            **({"shape": col(shape.column)} if shape.column else {}),
            id="truth_id",
            image=truth.image_position(schema, image),
            category=truth.category_position(schema, category),
            crowd=as_boolean(optional_column(schema, "crowd")).fill_null(False),
            area=optional_column(schema, "area").cast(pl.Float64, strict=False),
        ).head(table.height)
        rows = rows.drop_nulls(["image", "category"])
        if unlisted := table.height - rows.height:
            if rows.is_empty():
                raise CalframeError(f"No annotation of {place} refers to a listed image and category. Mend the ids.")
            annotations = pluralize(unlisted, "annotation")
            note(f"Left out {annotations} of images or categories that are not listed in {place}, as COCO does.")
        if boxes and not (shape.column or is_normalised) and is_in_shares(rows):
            truth = replace(truth, images=truth.images.with_columns(width=1.0, height=1.0))
        rows = truth.convert_to_truth_units(rows.lazy(), shape, is_normalised).collect()
        if truth.is_lvis and (empty := int((rows["area"] == 0).sum())):
            rows = rows.filter(pl.col("area").ne_missing(0))
            note(f"Left out {pluralize(empty, 'annotation')} of no area, as LVIS does.")
        ignored = pl.col("crowd") | (find_unlabelled_poses(rows) if settings.iou_type == "keypoints" else False)
        # Where no area is given, COCO's masks fill about 0.53 of their box.
        area = pl.col("area").fill_null(0.53 * pl.col("w") * pl.col("h"))
        return replace(
            truth, boxes=rows.with_columns(area, ignored=ignored), box_format=boxes.format if boxes else None
        )

    @cached_property
    def objects(self) -> pl.Series:
        """How many objects count in each category."""
        categories, counts = self.boxes.filter(~pl.col("ignored")).group_by("category").len()
        return pl.zeros(self.categories.height, pl.Int64, eager=True).scatter(categories, counts.cast(pl.Int64))

    @cached_property
    def has_pixels(self) -> bool:
        """Whether the boxes are in pixels. Otherwise every image counts as 1 by 1."""
        return not (self.images.height and self.images["width"].eq_missing(1).all())

    @property
    def is_lvis(self) -> bool:
        return "neg_category_ids" in self.images.columns

    @cached_property
    def checked_pairs(self) -> pl.DataFrame | None:
        """For LVIS: each `image` and `category` that annotators looked for, whether they found it or not."""
        present = self.boxes.select("image", "category")
        return pl.concat([present, self._pairs_listed_in("neg_category_ids")]) if self.is_lvis else None

    @cached_property
    def non_exhaustive_pairs(self) -> pl.DataFrame:
        """For LVIS: each `image` and `category` in which not every object was labelled, so that an unmatched
        detection may be right.
        """
        none = self.boxes.select("image", "category").clear()
        return self._pairs_listed_in("not_exhaustive_category_ids") if self.is_lvis else none

    def _pairs_listed_in(self, column: str) -> pl.DataFrame:
        ids = self.images.select(column, image=pl.int_range(pl.len(), dtype=pl.Int32)).explode(column).drop_nulls()
        return ids.select("image", category=self.category_position(ids.schema, column))

    def convert_to_truth_units(self, rows: pl.LazyFrame, shape: IouKind, is_normalised: bool) -> pl.LazyFrame:
        """Add the size of each row's image, and give each row a box in the truth's units."""
        sides = self.images.select("width", "height").cast(pl.Float64)
        sizes = {f"image_{side.name}": pl.lit(side).gather(pl.col("image")) for side in sides}
        rows = rows.with_columns(**sizes)
        if "x" not in rows.collect_schema() and (envelope := shape.envelope):
            box = pl.struct("shape", *sizes).map_batches(
                lambda some: envelope(some.struct.unnest()).to_struct(),
                pl.Struct(dict.fromkeys(BOX, pl.Float64)),
                is_elementwise=True,
            )
            return rows.with_columns(envelope=box).unnest("envelope")
        if not is_normalised:
            return rows
        if self.images["width"].has_nulls():
            raise CalframeError(
                "YOLO's boxes are in shares of the image, whose size the truth lacks. Pass "
                f"{spell_option('image_size')}."
            )
        return rows.with_columns(pl.col("x", "w") * pl.col("image_width"), pl.col("y", "h") * pl.col("image_height"))

    def image_position(self, schema: pl.Schema, column: str, file_name: str | None = None) -> pl.Expr:
        """Each row's position among the images: by file name if a column has one, else by id, or by a name or
        stem in its place.
        """
        names, found = self.images["file_name"], []
        stems = pl.select(file_stem(pl.lit(names))).to_series()
        if file_name and file_name != column:
            found += [_position_by_name(file_name, schema[file_name], names)]
        if file_name and is_text(schema[file_name]) and self.images["id"].equals(names):
            # YOLO's labels know an image only by its stem.
            found += [find_position(file_stem(col(file_name).cast(pl.String)), pl.String(), names)]
        found += [find_position(col(column), schema[column], self.images["id"])]
        if is_text(schema[column]) or is_text(self.images["id"].dtype):
            # Ultralytics names an image by its stem, and makes a number of one that is all digits.
            spellings = (names, stems, stems.str.replace(r"^0+(\d+)$", "${1}"))
            found += [_position_by_name(column, schema[column], each) for each in spellings]
        return pl.coalesce(found)

    def refuse_equal_numbers(self, numbers: pl.LazyFrame, place: str) -> None:
        """Refuse detections that give only their images' `numbers`, and lie on images such as 01 and 1."""
        names = self.images["id"].cast(pl.String)
        own = names.cast(pl.Int64, strict=False)
        if not (is_equal := own.is_duplicated() & own.is_not_null()).any():
            return
        detected = numbers.unique().cast(pl.Int64).collect().to_series()
        if equal := names.filter(is_equal & own.is_in(detected.implode())).to_list():
            raise CalframeError(
                f"The images {quote_list(equal, 4)} cannot be told apart: {place} give only an image's number. "
                "Add a file_name to each detection, or rename the images."
            )

    def category_position(self, schema: pl.Schema, column: str, offset: int = 0) -> pl.Expr:
        dtype, ids = schema[column], self.categories["id"]
        if has_word_names(ids.dtype) and dtype.is_numeric():
            return find_position(col(column).cast(pl.Int64, strict=False) + offset, pl.Int64(), ids.to_physical())
        has_known_names = not set(categories_of(dtype)).isdisjoint(self.categories["name"].cast(pl.String))
        if has_word_names(dtype) and ids.dtype.is_numeric() and not has_known_names:
            return find_position(as_position(col(column)) + offset, pl.Int64(), ids)
        if offset and dtype != pl.Enum:
            return find_position(col(column).cast(pl.Int64, strict=False) + offset, pl.Int64(), ids)
        by_id = find_position(col(column), dtype, ids)
        return (
            pl.coalesce(by_id, _position_by_name(column, dtype, self.categories["name"])) if is_text(dtype) else by_id
        )

    def map_ids_to_truth(
        self, results: pl.DataFrame, images: pl.DataFrame, categories: pl.DataFrame | None, place: str
    ) -> pl.DataFrame:
        """For results that were saved as a whole data set with ids of its own: map those to the truth's, by name."""

        def entry(column: str, entries: pl.DataFrame, names: pl.Series) -> pl.Expr:
            return pl.lit(names).gather(find_position(pl.col(column), results.schema[column], entries["id"]))

        if categories is not None:
            results = results.with_columns(category_id=entry("category_id", categories, categories["name"]))
        if images["file_name"].has_nulls() or self.images["file_name"].has_nulls():
            return results
        ours, theirs = self.images["file_name"], images["file_name"]
        if not theirs.is_in(ours.implode()).any():
            # The two may have been saved from different folders.
            ours, theirs = (names.str.replace(r"^.*[/\\]", "") for names in (ours, theirs))
        if repeated := ours.filter(ours.is_duplicated()).unique().to_list():
            twice = f"{pluralize(len(repeated), 'name')} twice: {quote_list(repeated, 3)}"
            raise CalframeError(f"Cannot join {place} by file name: the truth has {twice}.")
        name = entry("image_id", images, theirs)
        rule = Rule("image_id", "name a listed image", pl.col("image_id"), name.is_not_null())
        check_frame(results.lazy(), [rule], place)
        return results.with_columns(image_id=pl.lit(self.images["id"]).gather(find_position(name, pl.String(), ours)))


def file_stem(name: pl.Expr) -> pl.Expr:
    return name.str.replace(r"^.*[/\\]", "").str.replace(r"\.([A-Za-z]{3,4}|jp2)$", "")


def _position_by_name(column: str, dtype: pl.DataType, names: pl.Series) -> pl.Expr:
    usable = not (names.has_nulls() or names.is_duplicated().any())
    return find_position(col(column), dtype, names if usable else names.clear())


def _drop_repeated_ids(entries: pl.DataFrame, kind: str, place: str) -> pl.DataFrame:
    if entries["id"].has_nulls():
        raise CalframeError(f"Each {kind} in {place} needs an id, but one has none.")
    distinct = entries.unique("id", keep="last", maintain_order=True)
    if repeats := entries.height - distinct.height:
        note(f"In {place}, {pluralize(repeats, f'{kind} id')} is listed again. The last entry counts, as in COCO.")
    return distinct


def _images_named_by_rows(table: pl.DataFrame, image: str) -> pl.DataFrame:
    width, height, name = (optional_column(table.schema, role) for role in ("image_width", "image_height", "file_name"))
    rows = table.select(id=col(image), file_name=name.cast(pl.String, strict=False), width=width, height=height)
    size = pl.col("width", "height").cast(pl.Float64, strict=False)
    return rows.with_columns(pl.when(size > 0).then(size)).group_by("id", maintain_order=True).max()


def _categories_named_by_rows(table: pl.DataFrame, category: str) -> pl.DataFrame:
    """A table may have names beside its ids, so that detections can go by either."""
    texts = pl.Schema({name: dtype for name, dtype in table.schema.items() if is_text(dtype)})
    name = find_column(texts, "category_name") or category
    names = pl.coalesce(col(name).cast(pl.String), col(category).cast(pl.String))
    return table.select(id=col(category), name=names).drop_nulls("id").unique("id", keep="first", maintain_order=True)


def _with_distinct_names(categories: pl.DataFrame) -> pl.DataFrame:
    """Add the id to a name that two categories share. Otherwise every later grouping would pool them."""
    if not categories["name"].is_duplicated().any():
        return categories
    name, numbered = pl.col("name"), pl.format("{} ({})", "name", "id")
    return categories.with_columns(name=pl.when(name.is_duplicated()).then(numbered).otherwise(name))
