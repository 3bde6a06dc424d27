"""Why tracks match badly: they run past their truth, or their boxes, frames or units are not the truth's."""

import polars as pl

from calframe.boxes.detection.boxes import BOX, box_iou
from calframe.boxes.detection.diagnosis import BoxReading, explain_by_box_format, explain_by_units
from calframe.messages.errors import pluralize, quote, warn

_SAMPLE_ROWS = 20_000
_FRAME = pl.col("frame")


def warn_of_frames(tracks: pl.DataFrame, truth: pl.DataFrame, lengths: dict[str, int | None], place: str) -> None:
    """Warn of rows outside their sequence's frames, or outside those that the truth covers.

    `lengths` are those of MOTChallenge's sequences, whose frames count from 1.
    """
    length = (
        pl.col("sequence").replace_strict(lengths, default=None, return_dtype=pl.Int64) if lengths else pl.lit(None)
    )
    starts_at_one = bool(truth.height) and truth.select(_FRAME.min() >= 1).item()
    is_outside = (((_FRAME < 1) & starts_at_one) | (_FRAME > length)).fill_null(False)
    if (outside := tracks.filter(is_outside)).height:
        sequence, number = outside.select("sequence", "frame").row(0)
        warn(
            f"{pluralize(outside.height, 'row')} of {place} lie outside their sequence's frames (first frame "
            f"{number} of {quote(sequence)}), which TrackEval refuses. They count as wrong here. If the frames count "
            "from 0, add 1."
        )
    spans = truth.group_by("sequence").agg(first=_FRAME.min(), last=_FRAME.max())
    inside = tracks.filter(~is_outside).join(spans, on="sequence", maintain_order="left")
    # A scene may well begin or end with a few false tracks and no object.
    unlabelled = inside.filter(~_FRAME.is_between("first", "last"))
    beyond_known_end = unlabelled.filter(_FRAME > pl.col("last"), length.is_null())
    if beyond_known_end.height or unlabelled.height > inside.height / 20:
        sequence, first, last = unlabelled.select("sequence", "first", "last").row(0)
        warn(
            f"{pluralize(unlabelled.height, 'row')} of {place} lie before the truth's first frame or after its last "
            f"({first} and {last} in {quote(sequence)}), and count as wrong. If those frames were never labelled, "
            "remove the rows."
        )


def warn_of_negative_sizes(tracks: pl.DataFrame, place: str) -> None:
    if negative := tracks.filter(pl.min_horizontal("w", "h") < 0).height:
        warn(
            f"{pluralize(negative, 'row')} of {place} have a negative width or height. As in TrackEval, they are wrong."
        )


def warn_of_poor_tracks(matched: pl.DataFrame, truth: pl.DataFrame, place: str, reading: BoxReading) -> None:
    """If few of one tracker's rows are `correct`, look for the cause and warn."""
    hits, possible = int(matched["correct"].sum()), min(matched.height, truth.height)
    if hits >= possible / 2:
        return
    known = truth.lazy().with_row_index("box").select("box", "sequence", "frame", *BOX)

    def count_overlapped(tracks: pl.DataFrame) -> int:
        pairs = tracks.lazy().select("sequence", "frame", *BOX).join(known, on=["sequence", "frame"])
        return pairs.filter(box_iou() >= 0.5).select("box").unique().collect().height

    if cause := explain_by_box_format(matched.head(_SAMPLE_ROWS), reading, count_overlapped, place):
        warn(cause)
    elif count_overlapped(matched) <= possible / 50:
        cause = explain_by_units(matched, truth, place)
        cause = cause or "Check that both sides have the same sequences, frame numbers and image size."
        warn(f"Hardly any of {place} are correct ({hits:,} of {matched.height:,}). {cause}")
