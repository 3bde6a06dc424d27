"""`cf.match_detections`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePath

import polars as pl

from calframe.detection.boxes import BoxFormat
from calframe.detection.detections import Detections, Settings, check_thresholds
from calframe.detection.truth import Truth
from calframe.engine.inputs import Data, Table, as_dataset, as_paths, is_lazy, without_rows
from calframe.errors import CalframeError, check_choice, shown
from calframe.io.coco import EMPTY_BOXES, is_data_set, read_data_set
from calframe.io.dataset import Dataset
from calframe.io.listing import list_files
from calframe.io.path_keys import model_names
from calframe.io.storage import File


def match_detections(
    truth: Data,
    detections: Data | Mapping[str, Data],
    *,
    iou: float | Iterable[float] = 0.5,
    max_detections: int = 100,
    min_score: float | None = None,
    box_format: BoxFormat = "xywh",
    drop_unknown_images: bool = False,
) -> Table:
    """Decide which detections were right, by COCO's rules.

    In each image and category, detections take the free box that they overlap most, highest score
    first. One that finds none but lies within a crowd box is not counted. Boxes only: no masks or keypoints.

    Parameters
    ----------
    truth
        A COCO data set's JSON file, or a table with image, category and box columns (docs/detection.md).
    detections
        COCO result files, or tables that also have a score. Each path is a model, named by its
        file; a mapping gives the names; and a table's own ``model`` column wins over both.
    iou
        One threshold or several. Each gives its own set of rows.
    max_detections
        How many of the highest scores count in each image and category.
    min_score
        Leaves out lower scores.
    box_format
        ``"xywh"`` or ``"xyxy"``, for boxes in a list column. A COCO data set is always ``xywh``.
    drop_unknown_images
        Leave out detections on images that the truth does not list, rather than refuse them.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        ``model``, ``image_id``, ``category``, ``category_has_truth``, ``iou_threshold``, ``score``,
        ``correct``, ``iou`` (0 for a miss), ``size``, and ``cx``, ``cy``, ``width`` and ``height``
        as shares of the image; then the detections' other columns. Lazy if any input was.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> truth = pl.DataFrame({"image_id": [1], "category": ["cat"], "bbox": [[0, 0, 10, 10]]})
    >>> found = pl.DataFrame({"image_id": 1, "category": "cat", "bbox": [[0, 0, 10, 8]] * 2, "score": [0.9, 0.6]})
    >>> cf.match_detections(truth, found).select("score", "correct", "iou").rows()
    [(0.9, True, 0.8), (0.6, False, 0.0)]
    """
    settings = detection_settings(iou, max_detections, min_score, box_format, drop_unknown_images)

    def compute() -> pl.DataFrame:
        return detection_matches(truth, detections, settings).collect()

    if not is_lazy(truth, detections):
        return compute()
    unread = _models(without_rows(truth), without_rows(detections), settings)
    nothing = [pl.Series([], dtype=pl.Float64)] * len(settings.thresholds)
    return pl.defer(compute, schema=_together(model.rows_with(nothing) for model in unread).collect_schema())


def detection_settings(
    iou: float | Iterable[float],
    max_detections: int,
    min_score: float | None,
    box_format: BoxFormat,
    drop_unknown_images: bool,
) -> Settings:
    thresholds = list(dict.fromkeys(map(float, iou if isinstance(iou, Iterable) else [iou])))
    check_thresholds(thresholds)
    check_choice("box_format", box_format, ("xywh", "xyxy"))
    if max_detections < 1:
        raise CalframeError(f"max_detections must be at least 1, not {max_detections}.")
    return Settings(thresholds, max_detections, min_score, box_format, drop_unknown_images)


def detection_matches(truth: Data, detections: Data | Mapping[str, Data], settings: Settings) -> pl.LazyFrame:
    """Match now. The rows are left to stream, so that they can be written without being held."""
    return _together(model.matches() for model in _models(truth, detections, settings))


def _together(frames: Iterable[pl.LazyFrame]) -> pl.LazyFrame:
    return pl.concat(frames, how="diagonal_relaxed")


def _models(truth: Data, detections: Data | Mapping[str, Data], settings: Settings) -> list[Detections]:
    known = _truth(truth, settings.box_format)
    named = detections if isinstance(detections, Mapping) else _by_file(detections)
    if not named:
        raise CalframeError("No detections were given. Pass a file or a table.")
    return [_detections(data, str(name), known, settings) for name, data in named.items()]


def _by_file(detections: Data) -> dict[str, Data]:
    """A JSON file is a model, even in a folder. Other files under one path are shards of one table."""
    paths = as_paths(detections)
    if paths is None:
        return {"detections": detections}
    sources = []
    for path in paths:
        names = [file.name for file in list_files([path])] if path != "-" else []
        sources += names if names and all(".json" in PurePath(name).suffixes for name in names) else [path]
    sources = list(dict.fromkeys(sources))
    return dict(zip(model_names(sources), sources, strict=True))


def _opened(data: Data) -> File | Dataset:
    """A COCO data set's file, or else a dump."""
    if (paths := as_paths(data)) is None:
        return as_dataset(data)
    files = list_files(paths)
    return files[0] if len(files) == 1 and is_data_set(files[0]) else Dataset.of(files).whole()


def _truth(data: Data, box_format: BoxFormat) -> Truth:
    source = _opened(data)
    if isinstance(source, Dataset):
        return Truth.of(source.scan().collect(), box_format, "the truth")
    found = read_data_set(source, extras=False)
    return Truth.of(found.annotations, "xywh", shown(source.name), found.images, found.categories)


def _detections(data: Data, model: str, truth: Truth, settings: Settings) -> Detections:
    source = _opened(data)
    if isinstance(source, File):
        found = read_data_set(source, extras=True)
        table = truth.renumbered(found.annotations, found.images, found.categories, shown(source.name))
        return Detections(table.lazy(), model, truth, replace(settings, box_format="xywh"))
    frame = source.scan() if source.schema else EMPTY_BOXES.lazy()
    # Someone else's query may give its rows in another order each time.
    return Detections(frame if source.files else frame.collect().lazy(), model, truth, settings)
