"""`cf.match_detections`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import TypeAlias, Unpack

import polars as pl

from calframe.boxes.detection.boxes import find_column
from calframe.boxes.detection.detections import OUTCOME_COLUMNS, Detections
from calframe.boxes.detection.diagnosis import BoxReading, check_rotated_boxes, check_truth_format
from calframe.boxes.detection.settings import MatchOptions, MatchSettings
from calframe.boxes.detection.shapes import COCO_SIGMAS
from calframe.boxes.detection.truth import Truth, file_stem
from calframe.boxes.formats import yolo, yolo_images, yolo_yaml
from calframe.boxes.formats.coco import empty_boxes, is_data_set, read_data_set
from calframe.calls.public import public_call
from calframe.core.columns import col
from calframe.io.dataset import Dataset
from calframe.io.path_keys import name_models
from calframe.io.storage import File
from calframe.messages.errors import CalframeError, note, quote, spell_option
from calframe.messages.suggestions import current_call, use_call
from calframe.prepare.inputs import Data, Table, as_dataset, as_paths, is_lazy, without_rows
from calframe.tools.registry import list_data_files, open_files

_Source: TypeAlias = list[File] | File | Dataset
"""YOLO's text files, a COCO data set's file, or a table."""


@public_call
def match_detections(truth: Data, detections: Data | Mapping[str, Data], **options: Unpack[MatchOptions]) -> Table:
    """Decide which detections were right, by COCO's rules.

    In each image and category, detections take the free object that they overlap most, highest score
    first. One that finds none but lies within a crowd box is not counted.

    Parameters
    ----------
    truth
        A COCO or LVIS JSON file, a folder of YOLO labels, or a table (docs/detection.md).
    detections
        COCO result files, folders of YOLO text files, or tables that also have a score. Each path is a
        model, named by its file; a mapping gives the names; and a table's own ``model`` column wins over both.
    iou
        One threshold (0.5) or several. Each gives its own set of rows.
    iou_type
        ``"bbox"``, ``"segm"`` for masks, or ``"keypoints"`` for poses, whose overlap is OKS. Rotated boxes are
        refused unless it is ``"bbox"``, which matches their upright envelopes.
    sigmas
        One for each keypoint, if they are not COCO's 17.
    max_detections
        How many of the highest scores count in each image and category: 100, or 20 poses; in LVIS, 300 an image.
    min_score
        Leaves out lower scores.
    box_format
        ``"xywh"`` or ``"xyxy"``, for boxes in a list column. A COCO data set is always ``xywh``.
    class_offset
        Is added to the detections' class numbers: -1 if they count from 1 and the truth from 0.
    image_size
        The width and height of images whose size the truth does not give.
    drop_unknown_images
        Leave out detections on images that the truth does not list, rather than refuse them.
    yolo_shape
        ``"pose"`` or ``"polygon"``: what YOLO's longer lines hold, where no YAML says.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        ``model``, ``image_id``, ``category``, ``category_has_truth``, ``iou_threshold``, ``score``,
        ``correct``, ``iou`` (0 for a false positive), ``size``, and ``cx``, ``cy``, ``width`` and ``height``
        as shares of the image; ``category_id``, ``detection_row``, ``truth_id``, ``category_objects`` and
        ``all_objects``; then the detections' other columns. Lazy if any input was.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> truth = pl.DataFrame({"image_id": [1], "category": ["cat"], "bbox": [[0, 0, 10, 10]]})
    >>> found = pl.DataFrame({"image_id": 1, "category": "cat", "bbox": [[0, 0, 10, 8]] * 2, "score": [0.9, 0.6]})
    >>> cf.match_detections(truth, found).select("score", "correct", "iou").rows()
    [(0.9, True, 0.8), (0.6, False, 0.0)]
    """
    settings, call = MatchSettings.of(options), current_call()

    def compute() -> pl.DataFrame:
        with use_call(call):
            return stream_matches(truth, detections, settings).collect()

    if not is_lazy(truth, detections):
        return compute()
    unread = _open_models(without_rows(truth), without_rows(detections), settings)
    nothing = [pl.DataFrame(schema=OUTCOME_COLUMNS)] * len(settings.thresholds)
    return pl.defer(compute, schema=_stack(model.rows_with_outcomes(nothing) for model in unread).collect_schema())


def list_input_files(path: str) -> list[File]:
    return [] if path == "-" else yolo.find_label_files(path) or list_data_files([path])


def stream_matches(truth: Data, detections: Data | Mapping[str, Data], settings: MatchSettings) -> pl.LazyFrame:
    """Match now, but leave the rows to stream, so that they can be written without being held."""
    return _stack(model.match() for model in _open_models(truth, detections, settings))


def _stack(frames: Iterable[pl.LazyFrame]) -> pl.LazyFrame:
    return pl.concat(frames, how="diagonal_relaxed")


def _open_models(truth: Data, detections: Data | Mapping[str, Data], settings: MatchSettings) -> list[Detections]:
    truth_source = _open_source(truth)
    named = detections if isinstance(detections, Mapping) else _name_by_file(detections)
    if not named:
        raise CalframeError("No detections were given. Pass a file or a table.")
    sources = {str(name): _open_source(data) for name, data in named.items()}
    if settings.shape.column and any(isinstance(each, list) for each in (truth_source, *sources.values())):
        raise CalframeError(
            f"YOLO's text is matched by its boxes only. Leave {spell_option('iou_type')} out, or use COCO JSON on "
            "both sides."
        )
    known = _read_truth(truth_source, settings, list(sources.values()))
    if known.box_format and not (isinstance(truth_source, list) or settings.shape.column):
        reading = BoxReading(known.box_format, known.follows_box_format, settings.box_format)
        check_truth_format(known.boxes, reading, settings.given)
    return [_read_detections(source, name, known, settings) for name, source in sources.items()]


def _name_by_file(detections: Data) -> dict[str, Data]:
    """The detections by model.

    Each JSON file is a model, even in a folder; other files under one path are one model's shards.
    """
    paths = as_paths(detections)
    if paths is None:
        return {"detections": detections}
    sources = []
    for path in paths:
        names = [file.name for file in list_input_files(path)]
        sources += names if names and all(".json" in PurePath(name).suffixes for name in names) else [path]
    sources = list(dict.fromkeys(sources))
    return dict(zip(name_models(sources), sources, strict=True))


def _open_source(data: Data) -> _Source:
    if (paths := as_paths(data)) is None:
        return as_dataset(data)
    if len(paths) == 1 and (labels := yolo.find_label_files(paths[0])):
        return labels
    files = list_data_files(paths)
    return files[0] if len(files) == 1 and is_data_set(files[0]) else open_files(files).prepare_all_columns()


def _read_truth(source: _Source, settings: MatchSettings, detections: list[_Source]) -> Truth:
    if isinstance(source, Dataset):
        return Truth.of(source.scan().collect(), settings, "the truth")
    if isinstance(source, list):
        keypoint_fields = yolo_yaml.list_keypoint_fields(source)
        boxes = _read_yolo(source, settings, keypoint_fields, scored=False)
        corrupt = set(boxes.filter("is_corrupt")["image_id"])
        images = yolo_images.list_images(source, corrupt, partial(_images_named_in, detections))
        boxes = boxes.filter(pl.col("image_id").is_in(images["id"].implode()))
        truth = Truth.of(
            boxes, settings, "the YOLO labels", images, yolo_yaml.read_class_names(source), is_normalised=True
        )
        return replace(truth, keypoint_fields=keypoint_fields)
    found, place = read_data_set(source, settings.shape.column, extras=False), quote(source.name)
    truth = Truth.of(found.annotations, replace(settings, box_format="xywh"), place, found.images, found.categories)
    if truth.is_lvis:
        note(f"{place} is LVIS, so its rules apply: only the categories that an image was checked for count.")
    return replace(truth, keypoint_fields=(3 * len(COCO_SIGMAS),)) if "keypoints" in truth.columns else truth


def _read_yolo(
    files: list[File], settings: MatchSettings, keypoint_fields: tuple[int, ...], *, scored: bool
) -> pl.DataFrame:
    boxes = yolo.read_boxes(files, scored=scored, keypoint_fields=keypoint_fields, shape=settings.yolo_shape)
    if 2 * boxes["is_tilted"].sum() > boxes.height:
        folder = quote(str(PurePath(files[0].name).parent))
        check_rotated_boxes(f"The lines in {folder} hold rotated boxes.", settings.given)
    return boxes.drop("is_tilted")


def _images_named_in(detections: list[_Source]) -> set[str]:
    """The stems of the images that the detections lie on, or their numbers."""
    stems: set[str] = set()
    for source in detections:
        if isinstance(source, list):
            stems |= {PurePath(file.name).stem for file in source}
            continue
        rows = source.scan() if isinstance(source, Dataset) else read_data_set(source, None, extras=False).images.lazy()
        schema = rows.collect_schema()
        column = find_column(schema, "file_name") or find_column(schema, "image")
        if column and not schema[column].is_nested():
            names = rows.select(col(column).cast(pl.String).unique().alias("name")).collect()
            stems |= {*names["name"], *names.select(file_stem(pl.col("name"))).to_series()}
    return stems


def _read_detections(source: _Source, model: str, truth: Truth, settings: MatchSettings) -> Detections:
    if isinstance(source, list):
        # A truth without poses does not rule them out here: a pose model can be judged by its boxes.
        inherited = truth.keypoint_fields if any(truth.keypoint_fields) else ()
        keypoint_fields = (*inherited, *yolo_yaml.list_keypoint_fields(source))
        boxes = _read_yolo(source, settings, keypoint_fields, scored=True)
        return Detections(boxes.lazy(), model, truth, settings, is_normalised=True)
    if truth.is_normalised:
        raise CalframeError(
            f"YOLO's labels are in normalised coordinates and the detections {quote(model)} in pixels, and not every "
            f"label has an image beside it to take the size from. Pass {spell_option('image_size')}, such as 640x480."
        )
    if isinstance(source, File):
        found = read_data_set(source, settings.shape.column, extras=True)
        table = truth.map_ids_to_truth(found.annotations, found.images, found.categories, quote(source.name))
        return Detections(table.lazy(), model, truth, settings, follows_box_format=False)
    frame = (
        source.scan().select(map(col, source.columns)) if source.schema else empty_boxes(settings.shape.column).lazy()
    )
    # Someone else's query may give its rows in another order each time.
    return Detections(frame if source.files else frame.collect().lazy(), model, truth, settings)
