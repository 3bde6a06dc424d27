"""Which tracked boxes were right, by TrackEval's MOTChallenge rules."""

import sys

import polars as pl

from calframe.boxes.detection.boxes import BOX, box_iou
from calframe.messages.errors import CalframeError, note, pluralize, quote
from calframe.values.keys import align_keys

_PEDESTRIAN = 1
_DISTRACTORS, _MOT20_DISTRACTOR = [2, 7, 8, 12], 6
_DISTRACTOR_IOU = 0.5
_IOU_TOLERANCE = sys.float_info.epsilon
_IOU, _FRAME = pl.col("iou"), ("sequence", "group", "frame")


def match_one_tracker(truth: pl.DataFrame, tracks: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Add `correct`, `same_identity`, `iou` and the matched `identity` to the plain tracks that count."""
    from calframe.boxes.tracking.assignment import assign_frame_by_frame, assign_pairs, assign_sparse_pairs

    truth, tracks = _apply_class_rules(truth, tracks)
    truth = truth.with_columns(pl.col("counts") & ~pl.col("crowd"), pl.col("distractor") | pl.col("crowd"))
    has_objects = truth.filter(pl.col("flag").ne_missing(0), ~pl.col("distractor")).height
    if tracks.height and has_objects and truth.filter("counts").join(tracks, on="group", how="semi").is_empty():
        raise CalframeError(
            f"No evaluated object of the truth has a class that {quote(tracks['model'][0])} tracks, so no row can be "
            "correct. Both tables must name their classes alike; if only the truth has any, MOTChallenge's class 1 "
            "counts."
        )
    track = _dense_id("sequence", "group", "track_id")
    truth = truth.select(*_FRAME, *BOX, "counts", "distractor", identity=track).with_row_index("box")
    tracks = tracks.with_row_index("row").with_columns(track=track, scene=_dense_id(*_FRAME))
    pairs = (
        tracks.lazy()
        .join(truth.lazy(), on=_FRAME)
        .select(*_FRAME, "row", "box", "track", "identity", "scene", "counts", "distractor", iou=box_iou())
        .filter(_IOU >= min(threshold, _DISTRACTOR_IOU) - _IOU_TOLERANCE)
        .collect()
    )
    # A row that matches a distractor, such as a reflection, is left out before anything is counted.
    near = pairs.filter(_IOU >= _DISTRACTOR_IOU - _IOU_TOLERANCE).filter(pl.col("distractor").any().over("scene"))
    on_distractors = assign_pairs(near, "scene", "box", "row", "iou").filter("distractor")
    kept = tracks.join(on_distractors, on="row", how="anti", maintain_order="left")
    pairs = pairs.filter("counts", _IOU >= threshold - _IOU_TOLERANCE).join(on_distractors, on="row", how="anti")
    clear_matches = assign_frame_by_frame(pairs.join(_number_frames(truth.filter("counts"), kept), on=_FRAME))
    # IDF1 pairs each identity with one track for the whole sequence, by how many frames they overlap in.
    overlaps = pairs.filter(_IOU >= threshold)
    totals = overlaps.group_by("sequence", "identity", "track").len()
    same_identity = overlaps.join(
        assign_sparse_pairs(totals, "identity", "track", "len"), on=["identity", "track"], how="semi"
    )
    if tracks.height:
        switches = clear_matches.select((pl.col("track") != pl.col("track").shift().over("identity")).sum()).item()
        note(
            f"{quote(tracks['model'][0])}: {pluralize(tracks.height, 'row')}; {on_distractors.height:,} on "
            f"distractors and left out; {clear_matches.height:,} correct; {same_identity.height:,} with the same "
            f"identity; {switches:,} identity switches. Precision {clear_matches.height / max(1, kept.height):.3f}, "
            f"recall {clear_matches.height / max(1, int(truth['counts'].sum())):.3f}."
        )
    return kept.join(
        clear_matches.select("row", "iou", "identity"), on="row", how="left", maintain_order="left"
    ).with_columns(
        _IOU.fill_null(0), correct=_IOU.is_not_null(), same_identity=pl.col("row").is_in(same_identity["row"].implode())
    )


def select_boxes(boxes: pl.DataFrame) -> pl.DataFrame:
    track = ("model", "sequence", "frame", "track_id", "track_key")
    category = ["category"] if "category" in boxes.columns else []
    return boxes.select(*track, "score", "correct", "same_identity", "iou", "track_age", *category)


def summarise_tracks(boxes: pl.DataFrame) -> pl.DataFrame:
    """A row for each track, with its length, its mean score, and the share of its boxes on the object that it
    followed most.
    """
    track = ["model", "sequence", "track_id", *(["category"] if "category" in boxes.columns else [])]
    longest = pl.col("identity").drop_nulls().unique_counts().max().fill_null(0)
    figures = {"length": pl.len().cast(pl.Int64), "score": pl.col("score").mean(), "purity": longest / pl.len()}
    tracks = boxes.group_by(track).agg(**figures).with_columns(correct=pl.col("purity") >= 0.5)
    return tracks.sort(track).select(*track[:3], *figures, "correct", *track[3:])


def with_track_key_and_age(tracks: pl.DataFrame) -> pl.DataFrame:
    """Add `track_key` and `track_age`. This must come before any row is left out."""
    track = [name for name in ("model", "sequence", "category", "track_id") if name in tracks.columns]
    age = pl.col("frame") - pl.col("frame").min().over(track)
    return tracks.with_columns(track_key=pl.concat_str(track, separator="/"), track_age=age)


def _apply_class_rules(truth: pl.DataFrame, tracks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add `group`, within which boxes may match, to both tables; and `counts` and `distractor` to the truth."""
    flagged, category = pl.col("flag").ne_missing(0), pl.col("category")
    if "category" in truth.columns and "category" in tracks.columns:
        ours, theirs = align_keys((category, truth.schema["category"]), (category, tracks.schema["category"]))
        return truth.with_columns(group=ours, counts=flagged, distractor=False), tracks.with_columns(group=theirs)
    if "category" not in truth.columns or not _are_mot_classes(truth["category"]):
        truth = truth.with_columns(category=None)
    number = category.cast(pl.Int64)
    only_in_mot20 = (number == _MOT20_DISTRACTOR) & pl.col("sequence").str.starts_with("MOT20")
    distractor = (number.is_in(_DISTRACTORS) | only_in_mot20).fill_null(False)
    counts = flagged & (number == _PEDESTRIAN).fill_null(True)
    return truth.with_columns(group=0, counts=counts, distractor=distractor), tracks.with_columns(group=0)


def _are_mot_classes(classes: pl.Series) -> bool:
    """Whether these could be MOTChallenge's classes, which count from 1.

    A class 0 shows that a table numbers its own.
    """
    return classes.dtype.is_numeric() and not (classes < _PEDESTRIAN).any()


def _dense_id(*columns: str) -> pl.Expr:
    return pl.struct(columns).rank("dense")


def _number_frames(truth: pl.DataFrame, tracks: pl.DataFrame) -> pl.DataFrame:
    """Add `step` to the frames that have both truth and tracks. TrackEval remembers pairs across the other frames."""
    both = truth.select(_FRAME).unique().join(tracks, on=_FRAME, how="semi")
    return both.sort(_FRAME).with_row_index("step")
