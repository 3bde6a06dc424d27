"""Tracks, their truth and their detections as plain, checked tables."""

from typing import Literal, TypeAlias

import polars as pl

from calframe.boxes.detection.boxes import BOX, BoxColumns, BoxFormat, find_column, optional_column, require_column
from calframe.core.columns import col
from calframe.core.rules import Rule
from calframe.messages.errors import CalframeError, note, pluralize, quote, quote_list, spell_option, warn
from calframe.prepare.bad_rows import check_frame, number_rule, present_rule
from calframe.values.truth import as_boolean

TableKind: TypeAlias = Literal["truth", "tracks", "detections"]


def to_plain_boxes(table: pl.DataFrame, box_format: BoxFormat, place: str, side: TableKind) -> pl.DataFrame:
    """Check a table, and give `frame`, `track_id` and the box; and `sequence`, `score`, `category`, `flag` and `model`
    if it has them.

    Detections need no id. A tracker's filter can extrapolate a box to a negative size, so only the truth's are refused
    for that.
    """
    schema = table.schema
    boxes = BoxColumns.find(schema, box_format, place)
    frame = require_column(schema, "frame", place)
    names = {"track_id": require_column(schema, "track_id", place)} if side != "detections" else {}
    for role in ("sequence", "category", "score", "flag", "model"):
        names |= {role: name} if (name := find_column(schema, role)) else {}
    number = (col(frame).cast(pl.String) if schema[frame].is_temporal() else col(frame)).cast(pl.Float64, strict=False)
    rules = [boxes.rule(negative_sizes=side != "truth"), Rule(frame, "hold whole numbers", col(frame), number % 1 == 0)]
    rules += [present_rule(name) for role, name in names.items() if role not in ("score", "flag")]
    check_frame(table.lazy(), rules, place)
    columns = {role: col(name) for role, name in names.items()} | boxes.xywh
    crowd = as_boolean(optional_column(schema, "crowd")).fill_null(False)
    plain = table.select(**columns, frame=number.cast(pl.Int64), crowd=crowd).head(table.height)
    types = {"sequence": pl.String, "model": pl.String, "score": pl.Float64, "flag": pl.Float64}
    return plain.cast({role: types[role] for role in names if role in types}, strict=False)


def refuse_repeated_ids(table: pl.DataFrame, place: str) -> None:
    keys = [name for name in ("model", "sequence", "category", "frame", "track_id") if name in table.columns]
    repeated = table.filter(pl.len().over(keys) > 1)
    if repeated.height:
        first = repeated.row(0, named=True)
        raise CalframeError(
            f"In {place}, the id {quote(first['track_id'])} occurs more than once in frame {first['frame']} of "
            f"sequence {quote(first['sequence'])} ({pluralize(repeated.height, 'row')} in all). "
            "An id can have only one box per frame."
        )


def check_sequences(wanted: list[str], present: list[str], place: str, other: str) -> None:
    if missing := [name for name in wanted if name not in present]:
        raise CalframeError(
            f"The sequences {quote_list(missing)} of {place} are not in {other}, which has {quote_list(present)}. "
            "Give each sequence the same name on both sides."
        )


def refuse_other_classes(tracks: pl.DataFrame, truth: pl.DataFrame, place: str) -> None:
    """Refuse MOTChallenge text with other classes than pedestrians, if only those count in the truth."""
    # MOT15 keeps a world coordinate in the same field.
    has_classes = "class" in tracks.columns and (tracks["class"] % 1 == 0).all()
    truth_has_classes = "category" in truth.columns and truth["category"].count()
    if has_classes and truth_has_classes and (others := tracks.filter(pl.col("class") > 1)).height:
        raise CalframeError(
            f"{pluralize(others.height, 'row')} of {place} have another class than pedestrians "
            f"({others['class'][0]:g}), which TrackEval refuses too. Remove them, or write 1 as their class."
        )


def check_own_scores(tracks: pl.DataFrame, place: str) -> None:
    """Refuse a tracker that wrote a constant such as -1 or 1 in place of its scores."""
    advice = f"Take them from the detections that it was given, with {spell_option('scores_from')}."
    for (model,), rows in tracks.group_by("model", maintain_order=True):
        scores = rows["score"].unique().sort().to_list()
        if set(scores) <= {-1, 1, None}:
            raise CalframeError(f"{quote(model)} wrote no confidences: every score is {quote_list(scores)}. {advice}")
        if len(scores) == 1 and rows.height > 100:
            warn(f"Every score of {quote(model)} is {scores[0]}, so it may have written no confidences. {advice}")
    check_frame(tracks.lazy(), [number_rule("score")], place)


def with_detection_scores(tracks: pl.DataFrame, detections: pl.DataFrame, place: str) -> pl.DataFrame:
    """Give each row the score of the detection with the same frame and box, to a hundredth of a pixel.

    If detections share a box, the highest score counts.
    """
    keys = [pl.col("sequence"), pl.col("frame"), *((pl.col(side) * 100).round().cast(pl.Int64) for side in BOX)]
    keyed = {f"key_{position}": key for position, key in enumerate(keys)}
    scores = detections.with_columns(**keyed).group_by(list(keyed)).agg(pl.col("score").max())
    unscored = tracks.drop("score").with_columns(**keyed)
    joined = unscored.join(scores, on=list(keyed), how="left", maintain_order="left").drop(keyed)
    missing = joined["score"].null_count()
    if missing and missing == joined.height:
        raise CalframeError(
            f"No box of {place} is among the detections. Were these the ones that the tracker was given? "
            "A tracker that smooths its boxes has to write its own scores."
        )
    if missing:
        warn(
            f"{missing:,} of {pluralize(joined.height, 'row')} of {place} found no detection, so their score is null; "
            f"{spell_option('invalid', 'drop')} leaves them out of later figures."
        )
    else:
        note(f"Every row of {place} found its detection's score.")
    return joined
