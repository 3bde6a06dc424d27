"""A detector or a tracker that matches badly is refused with the likely cause, until an option settles it."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import calframe as cf
from tests.boxes.detection.test_match import results_file, truth_file
from tests.rows import write

BOXES = np.random.default_rng(0).uniform(0, 1, (100, 4)) * [300, 300, 200, 200] + [0, 0, 20, 20]
BOXES[:15, :2] = 0
"""Those at the origin read the same in both formats, so that a misreading still matches some."""
CORNERS = np.c_[BOXES[:, :2], BOXES[:, :2] + BOXES[:, 2:]]
CENTRED = np.c_[BOXES[:, :2] + BOXES[:, 2:] / 2, BOXES[:, 2:]]


def detect(run, boxes):
    truth = truth_file([{"id": at, "bbox": box} for at, box in enumerate(BOXES.tolist())])
    return run(f"match coco {truth} {results_file(*({'bbox': box} for box in boxes.tolist()))} -o m.parquet")


def mot_text(boxes, frames=range(1, 101), ending="0.75"):
    return "".join(f"{frame},1,{x},{y},{w},{h},{ending}\n" for frame, (x, y, w, h) in zip(frames, boxes, strict=False))


def track(run, tracks):
    write("truth/A/gt/gt.txt", mot_text(BOXES, ending="1,1,1"))
    return run(f"match mot truth {tracks} -o m.parquet")


def test_corners_that_match_a_few_objects_by_chance(run):
    asked = detect(run, CORNERS)
    asked.refuses("Read as corners", "--box-format")
    assert not Path("m.parquet").exists()
    assert "warning" not in run(asked.suggestion_for("To read them so")).err
    assert pl.read_parquet("m.parquet")["correct"].all()
    named = run(asked.suggestion_for("read rightly"))
    assert (named.code, "warning: Read as corners" in named.err) == (0, True)


def test_centres_are_named_though_no_option_reads_them(run):
    detect(run, CENTRED).refuses("Read as a centre and a size")


def test_the_other_format_is_not_named_unless_it_fits(run):
    said = detect(run, CORNERS + np.array([900, 900, 1800, 1800]))
    said.refuses("Hardly any")
    assert "xyxy" not in said.err
    assert run(f"{said.suggestions[0].replace('--box-format xywh', '')}").code == 2
    assert run(said.suggestions[0]).code == 0


def test_the_option_is_not_offered_where_it_would_change_the_truth_too():
    truth = pl.DataFrame({"image_id": range(100), "category": "cat", "bbox": BOXES.tolist()})
    with pytest.raises(cf.CalframeError, match="write them as left, top, width, height"):
        cf.match_detections(truth, truth.with_columns(bbox=pl.Series(CORNERS.tolist()), score=0.5))


def both_sides(boxes, **columns):
    rows = pl.DataFrame(
        {"image_id": range(100), "frame": range(100), "id": 1, "category": "cat", "bbox": boxes.tolist(), **columns}
    )
    return f"{write('truth.parquet', rows)} {write('found.parquet', rows.with_columns(score=0.5))} -o m.parquet"


SIZES = {"image_width": 520, "image_height": 520}


@pytest.mark.parametrize(("command", "sizes"), [("coco", {}), ("coco", SIZES), ("mot", {})])
def test_corners_on_both_sides_are_asked_about_until_a_format_is_named(run, command, sizes):
    asked = run(f"match {command} {both_sides(CORNERS, **sizes)}")
    asked.refuses("The truth's boxes may be corners")
    for meaning in ("To read them so", "read rightly"):
        assert "warning" not in run(asked.suggestion_for(meaning)).err


@pytest.mark.parametrize("command", ["coco", "mot"])
@pytest.mark.parametrize("unit", [1, 520])
def test_centres_on_both_sides_are_asked_about(run, command, unit):
    run(f"match {command} {both_sides(CENTRED / unit)}").refuses("may be a centre and a size")


def test_corners_with_y_first_are_named(run):
    detect(run, CORNERS[:, [1, 0, 3, 2]]).refuses("Read as corners with y first")


def test_boxes_in_shares_have_no_size_and_need_no_scaling(run):
    assert "warning" not in run(f"match coco {both_sides(BOXES / 520, **SIZES)}").err
    assert pl.read_parquet("m.parquet").select("size", "width").row(0) == (None, BOXES[0, 2] / 520)


def test_corners_on_both_sides_in_text_are_asked_about(run):
    write("truth/A/gt/gt.txt", mot_text(CORNERS, ending="1,1,1"))
    run(f"match mot truth {write('A/A.txt', mot_text(CORNERS))} -o m.parquet").refuses("may be corners")


def test_large_objects_inside_their_images_get_no_warning(run):
    large = BOXES / 10 + [0, 0, 400, 400]
    assert "warning" not in run(f"match coco {both_sides(large, **SIZES)}").err


def test_a_table_of_tracks_in_corners(run):
    rows = pl.DataFrame({"frame": range(1, 101), "id": 1, "bbox": CORNERS.tolist(), "score": 0.75})
    assert run(track(run, write("tracks.parquet", rows)).suggestion_for("To read them so")).code == 0
    assert pl.read_parquet("m.parquet")["correct"].all()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (mot_text(CORNERS), "Read as corners"),
        (mot_text(BOXES / 1000), "in shares of the image"),
        (mot_text(BOXES + np.array([900, 900, 0, 0])), "Hardly any"),
        (mot_text(BOXES) + mot_text(BOXES, range(101, 111)), "10 rows of the tracks 'A' lie before"),
    ],
    ids=["corners", "shares", "elsewhere", "past the truth"],
)
def test_tracks_in_text_are_asked_about_with_the_cause(run, text, words):
    track(run, write("A/A.txt", text)).refuses(words)
    assert not Path("m.parquet").exists()


def test_frames_that_count_from_0_are_asked_about(run):
    asked = track(run, write("A/A.txt", mot_text(BOXES, range(100))))
    asked.refuses("first frame 0", "--frame-offset")
    assert "warning" not in run(asked.suggestion_for("count from 0")).err
    assert pl.read_parquet("m.parquet").select("frame", "correct").rows() == [(at, True) for at in range(1, 101)]


def test_detections_that_count_from_0_are_shifted_with_their_tracks(run):
    write("dets/A.txt", mot_text(BOXES, range(100)))
    tracks = write("A/A.txt", mot_text(BOXES, range(100), "-1"))
    track(run, f"{tracks} --scores-from dets --frame-offset 1")
    assert pl.read_parquet("m.parquet").select("score", "correct").unique().rows() == [(0.75, True)]


def test_one_offset_is_not_offered_for_trackers_that_count_differently(run):
    write("early/A.txt", mot_text(BOXES, range(100)))
    write("good/A.txt", mot_text(BOXES))
    track(run, "early good").refuses("'early'", "on their own")


def test_a_format_that_cannot_be_applied_settles_nothing(run):
    track(run, f"{write('A/A.txt', mot_text(CORNERS))} --box-format xyxy").refuses("Write them as left, top")


def test_no_category_in_common_is_asked_about(run):
    truth = pl.DataFrame({"image_id": range(100), "category_id": 1, "bbox": BOXES.tolist()})
    found = write("found.parquet", truth.with_columns(category_id=0, score=0.5))
    asked = run(f"match coco {write('truth.parquet', truth)} {found} -o m.parquet")
    asked.refuses("No category")
    assert "100 correct" in run(asked.suggestion_for("If its 0 is the truth's 1")).err


def test_thin_rotated_boxes_that_cross_are_matched_only_on_request(run):
    rising, falling = [0, 1, 1, 0, 100, 99, 99, 100], [0, 99, 99, 0, 100, 1, 1, 100]
    truth = pl.DataFrame({"image_id": 1, "category_id": 1, "poly": [rising]})
    found = write("found.parquet", truth.with_columns(poly=pl.Series([falling]), score=0.5))
    asked = run(f"match coco {write('truth.parquet', truth)} {found} -o m.parquet")
    asked.refuses("rotated", "--iou-type bbox")
    assert "1 correct" in run(asked.suggestions[0]).err


def test_good_tracks_get_no_warning(run):
    assert "warning" not in track(run, write("A/A.txt", mot_text(BOXES))).err


def test_a_track_of_negative_width_is_a_false_positive(run):
    x, y, w, h = BOXES[-1]
    assert "negative width" in track(run, write("A/A.txt", mot_text([*BOXES[:-1], (x + w, y, -w, h)]))).err
    assert pl.read_parquet("m.parquet")["correct"].to_list() == [True] * 99 + [False]
