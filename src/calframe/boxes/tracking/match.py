"""`cf.match_tracks`."""

from collections.abc import Mapping

import polars as pl

from calframe.boxes.detection.boxes import BoxFormat
from calframe.boxes.detection.diagnosis import BoxReading, check_truth_format
from calframe.boxes.formats.mot import find_sequence_files, read_sequence_length
from calframe.boxes.tracking import diagnosis, tables
from calframe.boxes.tracking.rules import match_one_tracker, select_boxes, summarise_tracks
from calframe.boxes.tracking.sources import find_mot_files, name_trackers, read_detections, read_tracks, read_truth
from calframe.calls.public import public_call
from calframe.io.storage import File
from calframe.messages.errors import CalframeError, check_choice, note, quote, quote_list, warn
from calframe.prepare.inputs import Data, Table, is_lazy, without_rows
from calframe.tools.registry import list_data_files


@public_call
def match_tracks(
    truth: Data,
    tracks: Data | Mapping[str, Data],
    *,
    iou: float = 0.5,
    scores_from: Data | None = None,
    box_format: BoxFormat | None = None,
    frame_offset: int | None = None,
    per_track: bool = False,
) -> Table:
    """Decide which tracked boxes were on an object, and which on the right one, as TrackEval does.

    Parameters
    ----------
    truth
        A MOTChallenge folder or file, or a table with frame, id and box columns (docs/detection.md).
    tracks
        The same, with scores. Each path is a tracker, named by its folder or file; a mapping gives
        the names; and a table's own ``model`` column wins over both.
    iou
        The overlap that a match needs.
    scores_from
        The detections that the trackers were given. Rows take their score from the detection with
        the same frame and box, or null if there is none.
    box_format
        ``"xywh"`` (the default) or ``"xyxy"``, for boxes in a list column.
    frame_offset
        Is added to the tracks' frame numbers: 1 if they count from 0 and the truth from 1.
    per_track
        Give a row per track: ``model``, ``sequence``, ``track_id``, ``length``, its mean ``score``, ``purity`` (the
        share of its boxes on the one object that it followed most) and ``correct`` (a purity of at least a half).

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        ``model``, ``sequence``, ``frame``, ``track_id``, ``track_key`` (for ``cluster``), ``score``,
        ``correct`` (CLEAR's match), ``same_identity`` (IDF1's), ``iou`` and ``track_age`` (frames
        since the track began); and ``category`` if the tracks have one. Lazy if any input was.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> truth = pl.DataFrame({"frame": [1, 2, 3], "id": 7, "bbox": [[0, 0, 10, 10]] * 3})
    >>> tracks = truth.with_columns(id=pl.Series([1, 1, 2]), score=0.9)
    >>> cf.match_tracks(truth, tracks).select("correct", "same_identity", "track_age").rows()
    [(True, True, 0), (True, True, 1), (True, False, 0)]
    """
    if not 0 < iou <= 1:
        raise CalframeError(f"An IoU threshold must be above 0 and at most 1, such as 0.5; got {iou}.")
    check_choice("box_format", box_format or "xywh", ("xywh", "xyxy"))

    select = summarise_tracks if per_track else select_boxes

    def compute() -> pl.DataFrame:
        return select(_match_all(truth, tracks, iou, scores_from, box_format, frame_offset))

    if not is_lazy(truth, tracks, scores_from):
        return compute()
    names = list(find_mot_files(truth, "gt"))
    trackers = name_trackers(without_rows(tracks), names)
    unread = [read_tracks(source, name, names, box_format or "xywh").rows.clear() for name, source in trackers.items()]
    blank = pl.concat(unread, how="diagonal_relaxed")
    blank = blank.with_columns(correct=False, same_identity=False, iou=0.0, identity=0)
    return pl.defer(compute, schema=select(blank).schema)


def list_track_files(truth: str, tracks: list[str], scores_from: str | None) -> list[File]:
    """Every file that matching would read."""
    kinds = [(truth, "gt"), *((path, "gt") for path in tracks), (scores_from, "det")]
    found = (
        find_sequence_files(path, kind).values() or list_data_files([path])
        for path, kind in kinds
        if path and path != "-"
    )
    return [file for files in found for file in files]


def _match_all(
    truth: Data,
    tracks: Data | Mapping[str, Data],
    iou: float,
    scores_from: Data | None,
    given_format: BoxFormat | None,
    offset: int | None,
) -> pl.DataFrame:
    files, box_format = find_mot_files(truth, "gt"), given_format or "xywh"
    known, truth_boxes = read_truth(files or truth, box_format)
    given = [name for name, value in (("box_format", given_format), ("frame_offset", offset)) if value is not None]
    check_truth_format(known, BoxReading(truth_boxes.format, truth_boxes.follows_box_format, box_format), given)
    names = list(files) or known["sequence"].unique(maintain_order=True).to_list()
    detections = None if scores_from is None else read_detections(scores_from, names, box_format)
    results, lengths = [], {name: read_sequence_length(file) for name, file in files.items()}
    if offset and detections is not None and (detections["frame"] < 1).any():
        detections = detections.with_columns(pl.col("frame") + offset)
    sources = name_trackers(tracks, names)
    opened = {name: read_tracks(source, name, names, box_format) for name, source in sources.items()}
    if offset != 0:
        diagnosis.refuse_mixed_first_frames({name: rows for name, (rows, _) in opened.items()}, known)
    for (name, source), (rows, boxes) in zip(sources.items(), opened.values(), strict=True):
        place = f"the tracks {quote(name)}"
        rows = rows.with_columns(pl.col("frame") + (offset or 0))
        own = list(source) if isinstance(source, dict) else rows["sequence"].unique().sort().to_list()
        tables.check_sequences(own, names, place, "the truth")
        tables.refuse_repeated_ids(rows, place)
        tables.refuse_other_classes(rows, known, place)
        if doubt := diagnosis.doubt_frames(rows, known, lengths, offset or 0, place):
            doubt.raise_unless_named(given)
        diagnosis.warn_of_negative_sizes(rows, place)
        if rows.is_empty():
            warn(f"There are no rows in {place}.")
        elif absent := [each for each in names if each not in own]:
            note(f"There is nothing in {place} for the sequences {quote_list(absent)}.")
        if detections is None:
            tables.check_own_scores(rows, place)
        else:
            rows = tables.with_detection_scores(rows, detections, place)
        reading = BoxReading(boxes.format, boxes.follows_box_format and not truth_boxes.follows_box_format, box_format)
        for one in rows.partition_by("model") or [rows]:
            results.append(match_one_tracker(known, one, iou))
            diagnosis.check_tracks(results[-1], known, place, reading, offset or 0, given)
    return pl.concat(results, how="diagonal_relaxed")
