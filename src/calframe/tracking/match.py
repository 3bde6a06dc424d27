"""`cf.match_tracks`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from calframe.detection.boxes import BOX, BoxColumns, BoxFormat
from calframe.detection.diagnosis import BoxReading
from calframe.engine.inputs import Data, Table, as_dataset, as_paths, is_lazy, without_rows
from calframe.engine.public import public_call
from calframe.errors import CalframeError, check_choice, note, pluralize, quote, quote_list, warn
from calframe.io.boxes.mot import find_sequence_files, read_sequence, read_sequence_length
from calframe.io.listing import list_files
from calframe.io.path_keys import name_models
from calframe.io.storage import File
from calframe.tracking import diagnosis, tables
from calframe.tracking.rules import by_box, by_track, described, match_one_tracker

_Source = Data | dict[str, File]
"""A table, or MOTChallenge files by sequence."""

_UNNAMED = "sequence"


@public_call
def match_tracks(
    truth: Data,
    tracks: Data | Mapping[str, Data],
    *,
    iou: float = 0.5,
    scores_from: Data | None = None,
    box_format: BoxFormat = "xywh",
    per_track: bool = False,
) -> Table:
    """Decide which tracked boxes were on an object, and which on the right one, as TrackEval does.

    Parameters
    ----------
    truth
        A MOTChallenge folder or file, or a table with frame, id and box columns (docs/tracking.md).
    tracks
        The same, with scores. Each path is a tracker, named by its folder or file; a mapping gives
        the names; and a table's own ``model`` column wins over both.
    iou
        The overlap that a match needs.
    scores_from
        The detections that the trackers were given. Rows take their score from the detection with
        the same frame and box, or null if there is none.
    box_format
        ``"xywh"`` or ``"xyxy"``, for boxes in a list column.
    per_track
        Give a row a track: ``model``, ``sequence``, ``track_id``, ``length``, its mean ``score``, ``purity`` (the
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
    check_choice("box_format", box_format, ("xywh", "xyxy"))

    select = by_track if per_track else by_box

    def compute() -> pl.DataFrame:
        return select(_matches(truth, tracks, iou, scores_from, box_format))

    if not is_lazy(truth, tracks, scores_from):
        return compute()
    names = list(_text_files(truth, "gt"))
    trackers = _trackers(without_rows(tracks), names)
    unread = [_tracks(source, name, names, box_format).rows.clear() for name, source in trackers.items()]
    blank = pl.concat(unread, how="diagonal_relaxed")
    blank = blank.with_columns(correct=False, same_identity=False, iou=0.0, identity=0)
    return pl.defer(compute, schema=select(blank).schema)


def track_files(truth: str, tracks: list[str], scores_from: str | None) -> list[File]:
    """Every file that matching would read."""
    kinds = [(truth, "gt"), *((path, "gt") for path in tracks), (scores_from, "det")]
    found = (
        find_sequence_files(path, kind).values() or list_files([path]) for path, kind in kinds if path and path != "-"
    )
    return [file for files in found for file in files]


def _matches(
    truth: Data, tracks: Data | Mapping[str, Data], iou: float, scores_from: Data | None, box_format: BoxFormat
) -> pl.DataFrame:
    files = _text_files(truth, "gt")
    known, truth_boxes = _truth(files or truth, box_format)
    names = list(files) or known["sequence"].unique(maintain_order=True).to_list()
    detections = None if scores_from is None else _detections(scores_from, names, box_format)
    results, lengths = [], {name: read_sequence_length(file) for name, file in files.items()}
    for name, source in _trackers(tracks, names).items():
        place = f"the tracks {quote(name)}"
        rows, boxes = _tracks(source, name, names, box_format)
        own = list(source) if isinstance(source, dict) else rows["sequence"].unique().sort().to_list()
        tables.check_sequences(own, names, place, "the truth")
        tables.refuse_repeated_ids(rows, place)
        tables.warn_of_other_classes(rows, place)
        diagnosis.warn_of_frames(rows, known, lengths, place)
        diagnosis.warn_of_negative_sizes(rows, place)
        if rows.is_empty():
            warn(f"There are no rows in {place}.")
        elif absent := [each for each in names if each not in own]:
            note(f"There is nothing in {place} for the sequences {quote_list(absent)}.")
        if detections is None:
            tables.check_own_scores(rows, place)
        else:
            rows = tables.with_detection_scores(rows, detections, place)
        reading = BoxReading(boxes.format, boxes.follows_box_format and not truth_boxes.follows_box_format)
        for one in rows.partition_by("model") or [rows]:
            results.append(match_one_tracker(known, one, iou))
            diagnosis.diagnose(results[-1], known, place, reading)
    return pl.concat(results, how="diagonal_relaxed")


def _text_files(data: Data, kind: str, sequences: Sequence[str] = ()) -> dict[str, File]:
    """A file that was named itself need not be called after the truth's only sequence."""
    return {
        _paired(name, sequences) if Path(path).is_file() else name: file
        for path in as_paths(data) or []
        for name, file in find_sequence_files(path, kind).items()
    }


def _trackers(tracks: Data | Mapping[str, Data], sequences: list[str]) -> dict[str, _Source]:
    named: dict[str, Data]
    if isinstance(tracks, Mapping):
        named = {str(name): data for name, data in tracks.items()}
    elif (paths := as_paths(tracks)) is None:
        named = {"tracks": tracks}
    else:
        # Files named after sequences are one tracker's, which their folder names.
        owners: dict[str, list[str]] = {}
        for given in paths:
            path = Path(given)
            owner = path.absolute().parent if path.is_file() and path.stem in sequences else path
            owners.setdefault(str(owner.parent if owner.name == "data" and owner.is_dir() else owner), []).append(given)
        named = dict(zip(name_models(list(owners)), owners.values(), strict=True))
    if not named:
        raise CalframeError("No tracks were given. Pass a folder, a file or a table.")
    return {name: _text_files(data, "gt", sequences) or data for name, data in named.items()}


def _paired(name: str, sequences: Sequence[str]) -> str:
    """A lone sequence needs no matching name, unless the name is plainly that of another."""
    official = re.compile(r"MOT\d+-\d+")
    ours, theirs = official.match(name), official.match(sequences[0]) if sequences else None
    clash = ours and theirs and ours[0] != theirs[0]
    return sequences[0] if len(sequences) == 1 and not clash else name


class _Opened(NamedTuple):
    rows: pl.DataFrame
    boxes: BoxColumns
    """Where the source had them."""


def _table(source: _Source, box_format: BoxFormat, place: str, side: tables.Side) -> _Opened:
    if not isinstance(source, dict):
        rows = as_dataset(source).prepare_all_columns().scan().collect()
        return _Opened(
            tables.plain_boxes(rows, box_format, place, side), BoxColumns.find(rows.schema, box_format, place)
        )
    parts = []
    for name, file in source.items():
        rows = read_sequence(file)
        boxes = tables.plain_boxes(rows.drop("class"), "xywh", quote(file.name), side)
        parts.append(boxes.with_columns(rows["class"], sequence=pl.lit(name)))
    return _Opened(pl.concat(parts), BoxColumns(BOX, "xywh"))


def _in_sequences(table: pl.DataFrame, sequences: list[str]) -> pl.DataFrame:
    if "sequence" not in table.columns:
        return table.with_columns(sequence=pl.lit(_paired(_UNNAMED, sequences)))
    return table


def _truth(source: _Source, box_format: BoxFormat) -> _Opened:
    table, boxes = _table(source, box_format, "the truth", "truth")
    table = _in_sequences(table, [])
    if isinstance(source, dict):
        # MOT15 keeps -1 or a world coordinate where later years keep the class.
        kind = pl.col("class")
        is_class = (kind >= 1) & (kind % 1 == 0)
        has_classes = (is_class.mean() >= 0.5).over("sequence")
        if (strays := table.filter(has_classes, ~is_class.fill_null(False))).height:
            sequence, frame, value = strays.select("sequence", "frame", "class").row(0)
            raise CalframeError(
                f"The truth of {quote(sequence)} has classes, but {pluralize(strays.height, 'row')} with none "
                f"({quote(value)}, first in frame {frame}), which TrackEval refuses too. Give each its class."
            )
        table = table.with_columns(flag="score", category=pl.when(has_classes).then(kind))
    elif "flag" not in table.columns:
        table = table.with_columns(flag=1.0)
    if crowds := int(table["crowd"].sum()):
        note(f"{pluralize(crowds, 'row')} of the truth are crowds, so distractors: tracks on them are left out.")
    tables.refuse_repeated_ids(table.filter(pl.col("flag").ne_missing(0), ~pl.col("crowd")), "the truth")
    return _Opened(table, boxes)


def _tracks(source: _Source, name: str, sequences: list[str], box_format: BoxFormat) -> _Opened:
    table, boxes = _table(source, box_format, f"the tracks {quote(name)}", "tracks")
    table = _in_sequences(table, sequences)
    defaults = {"model": pl.lit(name), "score": pl.lit(None, pl.Float64)}
    table = table.with_columns(value.alias(name) for name, value in defaults.items() if name not in table)
    return _Opened(described(table), boxes)


def _detections(data: Data, sequences: list[str], box_format: BoxFormat) -> pl.DataFrame:
    source = _text_files(data, "det", sequences) or data
    table = _in_sequences(_table(source, box_format, "the detections", "detections").rows, sequences)
    if "score" not in table.columns:
        raise CalframeError("The detections to take scores from have no column 'score' or 'confidence'. Add one.")
    return table
