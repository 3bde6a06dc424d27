"""Opening the truth, the tracks and their detections, from tables or from MOTChallenge's files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from calframe.boxes.detection.boxes import BOX, BoxColumns, BoxFormat
from calframe.boxes.formats.mot import find_sequence_files, read_sequence
from calframe.boxes.tracking import tables
from calframe.boxes.tracking.rules import with_track_key_and_age
from calframe.io.path_keys import name_models
from calframe.io.storage import File
from calframe.messages.errors import CalframeError, note, pluralize, quote
from calframe.prepare.inputs import Data, as_dataset, as_paths

_Source = Data | dict[str, File]
"""A table, or MOTChallenge files by sequence."""
_UNNAMED = "sequence"


def find_mot_files(data: Data, kind: str, sequences: Sequence[str] = ()) -> dict[str, File]:
    """The MOTChallenge files by sequence.

    If the truth has one sequence, a file that is given by its own path is matched to it, whatever its name.
    """
    return {
        _pair_sequence_name(name, sequences) if Path(path).is_file() else name: file
        for path in as_paths(data) or []
        for name, file in find_sequence_files(path, kind).items()
    }


def name_trackers(tracks: Data | Mapping[str, Data], sequences: list[str]) -> dict[str, _Source]:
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
    return {name: find_mot_files(data, "gt", sequences) or data for name, data in named.items()}


def _pair_sequence_name(name: str, sequences: Sequence[str]) -> str:
    """The truth's name for a sequence.

    If the truth has just one, any name means it, except another of MOTChallenge's own.
    """
    official = re.compile(r"MOT\d+-\d+")
    ours, theirs = official.match(name), official.match(sequences[0]) if sequences else None
    clash = ours and theirs and ours[0] != theirs[0]
    return sequences[0] if len(sequences) == 1 and not clash else name


class _Opened(NamedTuple):
    rows: pl.DataFrame
    boxes: BoxColumns
    """Which of the source's columns held the boxes."""


def _read_source(source: _Source, box_format: BoxFormat, place: str, side: tables.TableKind) -> _Opened:
    if not isinstance(source, dict):
        rows = as_dataset(source).prepare_all_columns().scan().collect()
        return _Opened(
            tables.to_plain_boxes(rows, box_format, place, side), BoxColumns.find(rows.schema, box_format, place)
        )
    parts = []
    for name, file in source.items():
        rows = read_sequence(file)
        boxes = tables.to_plain_boxes(rows.drop("line", "class"), "xywh", quote(file.name), side)
        parts.append(boxes.with_columns(rows["class"], sequence=pl.lit(name)))
    return _Opened(pl.concat(parts), BoxColumns(BOX, "xywh"))


def _with_sequence(table: pl.DataFrame, sequences: list[str]) -> pl.DataFrame:
    if "sequence" not in table.columns:
        return table.with_columns(sequence=pl.lit(_pair_sequence_name(_UNNAMED, sequences)))
    return table


def read_truth(source: _Source, box_format: BoxFormat) -> _Opened:
    table, boxes = _read_source(source, box_format, "the truth", "truth")
    table = _with_sequence(table, [])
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
        note(f"{pluralize(crowds, 'row')} of the truth are crowds. As on distractors, tracks on them are left out.")
    tables.refuse_repeated_ids(table.filter(pl.col("flag").ne_missing(0), ~pl.col("crowd")), "the truth")
    return _Opened(table, boxes)


def read_tracks(source: _Source, name: str, sequences: list[str], box_format: BoxFormat) -> _Opened:
    table, boxes = _read_source(source, box_format, f"the tracks {quote(name)}", "tracks")
    table = _with_sequence(table, sequences)
    defaults = {"model": pl.lit(name), "score": pl.lit(None, pl.Float64)}
    table = table.with_columns(value.alias(name) for name, value in defaults.items() if name not in table)
    return _Opened(with_track_key_and_age(table), boxes)


def read_detections(data: Data, sequences: list[str], box_format: BoxFormat) -> pl.DataFrame:
    source = find_mot_files(data, "det", sequences) or data
    table = _with_sequence(_read_source(source, box_format, "the detections", "detections").rows, sequences)
    if "score" not in table.columns:
        raise CalframeError("The detections to take scores from have no column 'score' or 'confidence'. Add one.")
    return table
