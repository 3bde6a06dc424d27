"""Why tracks match badly: they run past their truth, or their boxes, frames or units are not the truth's."""

from collections.abc import Collection

import polars as pl

from calframe.boxes.detection.boxes import BOX, box_iou
from calframe.boxes.detection.diagnosis import (
    FEWEST_TO_JUDGE,
    BoxReading,
    ask_if_truly_poor,
    doubt_box_format,
    refuse_other_units,
)
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, pluralize, quote, quote_list, spell_option, warn
from calframe.messages.suggestions import Fix

_SAMPLE_ROWS = 20_000
_FEW_ROWS = 3
_FRAME = pl.col("frame")


def doubt_frames(
    tracks: pl.DataFrame, truth: pl.DataFrame, lengths: dict[str, int | None], offset: int, place: str
) -> Doubt | None:
    """A doubt, if rows lie outside their sequence's frames, or many lie outside those that the truth covers.

    `lengths` are those of MOTChallenge's sequences, whose frames count from 1. `offset` has been added already.
    """
    length = (
        pl.col("sequence").replace_strict(lengths, default=None, return_dtype=pl.Int64) if lengths else pl.lit(None)
    )
    starts_at_one = bool(truth.height) and truth.select(_FRAME.min() >= 1).item()
    is_outside = (((_FRAME < 1) & starts_at_one) | (_FRAME > length)).fill_null(False)
    as_wrong = Fix("To count those rows as wrong", {"frame_offset": offset})
    if (outside := tracks.filter(is_outside)).height:
        sequence, number = outside.select("sequence", "frame").sort("frame").row(0)
        shifted = [Fix("If the frames count from 0", {"frame_offset": offset + 1})] if number == 0 else []
        what = (
            f"{pluralize(outside.height, 'row')} of {place} lie outside their sequence's frames (first frame "
            f"{number} of {quote(sequence)}), which TrackEval refuses too."
        )
        return Doubt(what, [*shifted, as_wrong], "frame_offset")
    spans = truth.group_by("sequence").agg(first=_FRAME.min(), last=_FRAME.max())
    unlabelled = tracks.join(spans, on="sequence", maintain_order="left").filter(~_FRAME.is_between("first", "last"))
    # A scene may well begin or end with a few false tracks and no object.
    if unlabelled.height <= max(tracks.height / 20, _FEW_ROWS):
        return None
    sequence, first, last = unlabelled.select("sequence", "first", "last").row(0)
    what = (
        f"{pluralize(unlabelled.height, 'row')} of {place} lie before the truth's first frame or after its last "
        f"({first} and {last} in {quote(sequence)}). If those frames were never labelled, remove the rows."
    )
    return Doubt(what, [as_wrong], "frame_offset")


def refuse_mixed_first_frames(tracks: dict[str, pl.DataFrame], truth: pl.DataFrame) -> None:
    """Refuse trackers of which only some count their frames from 0, since one offset cannot serve both kinds."""
    from_0 = [name for name, rows in tracks.items() if (rows["frame"] < 1).any()]
    if 0 < len(from_0) < len(tracks) and (truth["frame"] >= 1).all():
        raise CalframeError(
            f"Only the tracks {quote_list(from_0)} have a frame 0, and {spell_option('frame_offset')} would shift all. "
            "Match those on their own."
        )


def warn_of_negative_sizes(tracks: pl.DataFrame, place: str) -> None:
    if negative := tracks.filter(pl.min_horizontal("w", "h") < 0).height:
        warn(
            f"{pluralize(negative, 'row')} of {place} have a negative width or height. As in TrackEval, they are wrong."
        )


def check_tracks(
    matched: pl.DataFrame, truth: pl.DataFrame, place: str, reading: BoxReading, offset: int, given: Collection[str]
) -> None:
    """If few of one tracker's rows are `correct`, look for the cause, and ask."""
    hits, possible = int(matched["correct"].sum()), min(matched.height, truth.height)
    if hits >= possible / 2:
        return
    known = truth.lazy().with_row_index("box").select("box", "sequence", "frame", *BOX)

    def count_overlapped(tracks: pl.DataFrame) -> int:
        pairs = tracks.lazy().select("sequence", "frame", *BOX).join(known, on=["sequence", "frame"])
        return pairs.filter(box_iou() >= 0.5).select("box").unique().collect().height

    refuse_other_units(matched, truth, place)
    if doubt := doubt_box_format(matched.head(_SAMPLE_ROWS), reading, count_overlapped, place):
        doubt.raise_unless_named(given)
    elif possible >= FEWEST_TO_JUDGE and count_overlapped(matched) <= possible / 50:
        as_read: dict[str, object] = {"box_format": reading.given_format, "frame_offset": offset}
        ask_if_truly_poor(f"{place} are correct ({hits:,} of {matched.height:,})", "sequences, frames", as_read, given)
