"""Which tracked boxes were right, by TrackEval's MOTChallenge rules."""

import sys

import polars as pl

from calframe.detection.boxes import BOX, box_iou
from calframe.errors import note, pluralize, quote, warn
from calframe.values.keys import align_keys

_PEDESTRIAN = 1
_DISTRACTORS, _MOT20_DISTRACTOR = [2, 7, 8, 12], 6
_DISTRACTOR_IOU = 0.5
_SLACK = sys.float_info.epsilon
_IOU, _FRAME = pl.col("iou"), ("sequence", "group", "frame")


def match_one_tracker(truth: pl.DataFrame, tracks: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Add `correct`, `same_identity`, `iou` and the matched `identity` to the plain tracks that count."""
    from calframe.tracking.assignment import best_pairs, best_sparse_pairs, continued_pairs

    truth, tracks = _by_class(truth, tracks)
    truth = truth.with_columns(pl.col("counts") & ~pl.col("crowd"), pl.col("distractor") | pl.col("crowd"))
    if tracks.height and truth.height and truth.filter("counts").join(tracks, on="group", how="semi").is_empty():
        warn(
            f"No truth that counts is of a class that {quote(tracks['model'][0])} tracks, so no row can be correct. "
            "Both tables must name their classes alike; if only the truth has any, MOTChallenge's class 1 counts."
        )
    track = _numbered("sequence", "group", "track_id")
    truth = truth.select(*_FRAME, *BOX, "counts", "distractor", identity=track).with_row_index("box")
    tracks = tracks.with_row_index("row").with_columns(track=track, scene=_numbered(*_FRAME))
    pairs = (
        tracks.lazy()
        .join(truth.lazy(), on=_FRAME)
        .select(*_FRAME, "row", "box", "track", "identity", "scene", "counts", "distractor", iou=box_iou())
        .filter(_IOU >= min(threshold, _DISTRACTOR_IOU) - _SLACK)
        .collect()
    )
    near = pairs.filter(_IOU >= _DISTRACTOR_IOU - _SLACK).filter(pl.col("distractor").any().over("scene"))
    distracted = best_pairs(near, "scene", "box", "row", "iou").filter("distractor")
    kept = tracks.join(distracted, on="row", how="anti", maintain_order="left")
    pairs = pairs.filter("counts", _IOU >= threshold - _SLACK).join(distracted, on="row", how="anti")
    hits = continued_pairs(pairs.join(_steps(truth.filter("counts"), kept), on=_FRAME))
    meetings = pairs.filter(_IOU >= threshold)
    totals = meetings.group_by("sequence", "identity", "track").len()
    own = meetings.join(best_sparse_pairs(totals, "identity", "track", "len"), on=["identity", "track"], how="semi")
    if tracks.height:
        switches = hits.select((pl.col("track") != pl.col("track").shift().over("identity")).sum()).item()
        note(
            f"{quote(tracks['model'][0])}: {pluralize(tracks.height, 'row')}; "
            f"{distracted.height:,} on distractors and left out; "
            f"{hits.height:,} correct; {own.height:,} with the same identity; {switches:,} identity switches. "
            f"Precision {hits.height / max(1, kept.height):.3f}, "
            f"recall {hits.height / max(1, int(truth['counts'].sum())):.3f}."
        )
    return kept.join(hits.select("row", "iou", "identity"), on="row", how="left", maintain_order="left").with_columns(
        _IOU.fill_null(0), correct=_IOU.is_not_null(), same_identity=pl.col("row").is_in(own["row"].implode())
    )


def by_box(boxes: pl.DataFrame) -> pl.DataFrame:
    track = ("model", "sequence", "frame", "track_id", "track_key")
    category = ["category"] if "category" in boxes.columns else []
    return boxes.select(*track, "score", "correct", "same_identity", "iou", "track_age", *category)


def by_track(boxes: pl.DataFrame) -> pl.DataFrame:
    track = ["model", "sequence", "track_id", *(["category"] if "category" in boxes.columns else [])]
    longest = pl.col("identity").drop_nulls().unique_counts().max().fill_null(0)
    figures = {"length": pl.len().cast(pl.Int64), "score": pl.col("score").mean(), "purity": longest / pl.len()}
    tracks = boxes.group_by(track).agg(**figures).with_columns(correct=pl.col("purity") >= 0.5)
    return tracks.sort(track).select(*track[:3], *figures, "correct", *track[3:])


def described(tracks: pl.DataFrame) -> pl.DataFrame:
    """Add `track_key` and `track_age`, before any row is left out."""
    track = [name for name in ("model", "sequence", "category", "track_id") if name in tracks.columns]
    age = pl.col("frame") - pl.col("frame").min().over(track)
    return tracks.with_columns(track_key=pl.concat_str(track, separator="/"), track_age=age)


def _by_class(truth: pl.DataFrame, tracks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add `group`, within which boxes may match, and say of the truth what `counts` and what is a `distractor`."""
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
    """They count from 1; a class 0 shows that a table numbers its own."""
    return classes.dtype.is_numeric() and not (classes < _PEDESTRIAN).any()


def _numbered(*columns: str) -> pl.Expr:
    return pl.struct(columns).rank("dense")


def _steps(truth: pl.DataFrame, tracks: pl.DataFrame) -> pl.DataFrame:
    """Number the frames that have both truth and tracks: TrackEval remembers pairs across the others."""
    both = truth.select(_FRAME).unique().join(tracks, on=_FRAME, how="semi")
    return both.sort(_FRAME).with_row_index("step")
