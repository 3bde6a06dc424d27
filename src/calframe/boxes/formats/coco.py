"""COCO's data-set JSON as three tables."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl

from calframe.io.storage import File
from calframe.io.text.decoding import first_characters
from calframe.io.text.json_records import build_typed_column
from calframe.io.text.json_text import load_json

_FIELDS = ("id", "image_id", "category_id", "bbox", "iscrowd", "area")
_SECTION = re.compile(r'"(images|annotations|categories|info|licenses)"\s*:')


def empty_boxes(shape: str | None) -> pl.DataFrame:
    schema = {"image_id": pl.Int64(), "category_id": pl.Int64(), "bbox": pl.List(pl.Float64), "score": pl.Float64()}
    return pl.DataFrame(schema=schema | ({shape: pl.String()} if shape else {}))


@dataclass(frozen=True, eq=False)
class CocoDataSet:
    annotations: pl.DataFrame
    images: pl.DataFrame
    """`id`, `width`, `height` and `file_name`."""
    categories: pl.DataFrame | None
    """`id` and `name`."""


def is_data_set(file: File) -> bool:
    """Whether a file is a COCO data set, as opposed to a table of boxes, which may also be JSON."""
    start = first_characters(file, 1 << 16) if file.size and file.head(4) != b"PAR1" else ""
    return start.startswith("{") and bool(_SECTION.search(start))


def read_data_set(file: File, shape: str | None, *, extras: bool) -> CocoDataSet:
    """Read the annotations, images and categories.

    The field `shape`, a mask or a pose, is kept as JSON text. With `extras`, every field of single values is kept too.
    """
    document = load_json(file)
    sections = {name: document.get(name) for name in ("images", "annotations", "categories")}
    for name, records in sections.items():
        is_sound = isinstance(records, list) and all(isinstance(record, dict) for record in records)
        if not is_sound and (records is not None or name != "categories"):
            raise file.unreadable(f"a COCO data set needs a list of objects under {name!r}.")
    annotations = sections["annotations"]
    present = dict.fromkeys(field for annotation in annotations for field in annotation)
    singles = [name for name in present if not isinstance(annotations[0].get(name), list | dict)] if extras else []
    wanted = [name for name in present if name in (*_FIELDS, *singles)]
    # The other shapes become null columns, so that a note can say that the file has them.
    shapes = [pl.lit(None).alias(name) for name in ("segmentation", "keypoints") if name in present and name != shape]
    if shape in present:
        texts = [None if (value := each.get(shape)) is None else json.dumps(value) for each in annotations]
        shapes.append(pl.lit(pl.Series(shape, texts, pl.String)))
    images = _build_table(sections["images"], ["id", "width", "height", "file_name"])
    if any("neg_category_ids" in image for image in sections["images"]):
        for name in ("neg_category_ids", "not_exhaustive_category_ids"):
            ids = [image.get(name) or [] for image in sections["images"]]
            images = images.with_columns(pl.Series(name, ids, pl.List(pl.Int64)))
    size = pl.col("width", "height").cast(pl.Float64, strict=False)
    categories = _build_table(sections["categories"], ["id", "name"]) if sections["categories"] else None
    return CocoDataSet(
        _build_table(annotations, wanted).with_columns(shapes) if annotations else empty_boxes(shape),
        images.with_columns(pl.when(size > 0).then(size), pl.col("file_name").cast(pl.String)),
        None if categories is None else categories.with_columns(name=pl.coalesce(pl.col("name", "id").cast(pl.String))),
    )


def _build_table(records: list[dict[str, Any]], fields: list[str]) -> pl.DataFrame:
    if not records:
        return pl.DataFrame(schema=dict.fromkeys(fields, pl.Int64))
    return pl.DataFrame([_build_column(field, [record.get(field) for record in records]) for field in fields])


def _build_column(name: str, values: list[Any]) -> pl.Series:
    """One field as a column. Single values and boxes take a short cut, since polars converts nested objects slowly."""
    kinds = set(map(type, values))
    with suppress(TypeError, ValueError, OverflowError):
        if len(kinds) == 1 and not kinds & {list, dict}:
            return pl.Series(name, values)
        if kinds == {list} and set(map(len, values)) == {4}:
            return pl.Series(name, list(chain.from_iterable(values)), pl.Float64).reshape((-1, 4))
    return build_typed_column(name, values)
