"""Matching boxes by COCO's rules."""

import json
import math
from dataclasses import replace

import polars as pl
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import calframe as cf
from calframe.boxes.detection.shapes import SHAPES
from tests.rows import assert_same, near, write
from tests.scenes import coco_scene

BOX = [10, 0, 10, 10]


def truth_file(annotations=({},), images=(0, 1), **more):
    document = {
        "images": [{"id": image, "width": 40, "height": 20, "file_name": f"{image}.jpg"} for image in images],
        "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
        "annotations": [{"id": 0, "image_id": images[0], "category_id": 0, "bbox": BOX} | each for each in annotations],
    }
    return write("truth.json", json.dumps(document | more))


def results_file(*results):
    return write(
        "model.json",
        json.dumps([{"image_id": 0, "category_id": 0, "bbox": BOX, "score": 0.85} | each for each in results]),
    )


@pytest.mark.parametrize("seed", range(8))
def test_row_for_row_with_pycocotools(seed, monkeypatch):
    monkeypatch.setitem(SHAPES, "bbox", replace(SHAPES["bbox"], chunk_rows=100 if seed % 2 else 1000))
    truth, results = coco_scene(seed)
    paths = write("truth.json", json.dumps(truth)), write("model.json", json.dumps(results))
    known = COCO(paths[0])
    evaluation = COCOeval(known, known.loadRes(str(paths[1])), "bbox")
    evaluation.params.iouThrs, evaluation.params.areaRng, evaluation.params.maxDets = (
        [0, 0.3, 0.5, 1.0],
        [[0, 1e10]],
        [100],
    )
    evaluation.evaluate()
    expected = {}
    for image in filter(None, evaluation.evalImgs):
        for at, threshold in enumerate(evaluation.params.iouThrs):
            for row, (number, box) in enumerate(zip(image["dtIds"], image["dtMatches"][at], strict=True)):
                if not image["dtIgnore"][at][row]:
                    ious = evaluation.ious[image["image_id"], image["category_id"]]
                    order = [each["id"] for each in evaluation._gts[image["image_id"], image["category_id"]]]
                    expected[threshold, number - 1] = ious[row, order.index(box)] if box else 0
    matches = cf.match_detections(*paths, iou=[0, 0.3, 0.5, 1])
    assert {(row[0], row[1]): row[2] for row in matches.select("iou_threshold", "serial", "iou").rows()} == near(
        expected
    )
    assert matches.height == len(expected) < 4 * len(results)


def test_a_row_describes_its_box_and_keeps_extras():
    matches = cf.match_detections(truth_file(info=None, licenses="junk"), results_file({"size": 3, "note": "x"}))
    assert matches.to_dicts() == [
        {
            "model": "model",
            "image_id": 0,
            "category": "cat",
            "category_has_truth": True,
            "iou_threshold": 0.5,
            "score": 0.85,
        }
        | {
            "correct": True,
            "iou": 1,
            "size": "small",
            "cx": 0.375,
            "cy": 0.25,
            "width": 0.25,
            "height": 0.5,
            "category_id": 0,
            "detection_row": 0,
            "truth_id": 0,
            "category_objects": 1,
            "all_objects": 1,
            "input_size": 3,
            "note": "x",
        }
    ]


def test_image_ids_may_be_text():
    matches = cf.match_detections(
        truth_file(images=("007", "7")), results_file({"image_id": "007"}, {"image_id": "7", "score": 0.65})
    )
    assert matches["correct"].to_list() == [True, False]
    assert cf.summary(matches, metrics="ece")["ece"].item() == near(0.4)


def test_a_category_without_truth_counts_in_ece_and_not_in_laece():
    matches = cf.match_detections(truth_file(), results_file({}, {"category_id": 1, "score": 0.65}))
    assert (cf.summary(matches, metrics="ece")["ece"].item(), cf.laece(matches).item()) == near((0.4, 0.15))


@pytest.mark.parametrize(("lefts", "ece"), [((11, 9), 0.35), ((9, 11), 0.15)])
def test_tied_scores_go_in_input_order(lefts, ece):
    truth = truth_file([{}, {"bbox": [14, 0, 10, 10]}])
    matches = cf.match_detections(truth, results_file(*({"bbox": [left, 0, 10, 10]} for left in lefts)))
    assert cf.summary(matches, metrics="ece")["ece"].item() == near(ece)


def test_no_results_give_no_rows_and_a_warning():
    with pytest.warns(cf.CalframeWarning, match="no rows"):
        assert cf.match_detections(truth_file(), results_file()).shape == (0, 18)


def test_no_truth_makes_every_detection_a_miss():
    assert cf.match_detections(truth_file([]), results_file({}))["correct"].to_list() == [False]


def test_results_saved_as_a_data_set_join_by_names():
    own = {
        "images": [{"id": 1, "file_name": "val/0.jpg"}, {"id": 0, "file_name": "val/1.jpg"}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": image, "category_id": 1, "bbox": BOX, "score": 0.5} for image in (1, 0)],
    }
    matches = cf.match_detections(truth_file(), write("own.json", json.dumps(own)))
    assert matches.select("image_id", "category", "correct").rows() == [(0, "cat", True), (1, "cat", False)]


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ({"image_id": 5}, ["1 of 2", "--drop-unknown-images"]),
        ({"category_id": 9}, ["category of the truth", "value is 9"]),
        ({"bbox": [0, 0, -1, 5]}, ["negative size", "-1"]),
        ({"bbox": [0, 0, math.nan, 5]}, ["finite", "nan"]),
        ({"bbox": [0, 0, 5]}, ["four"]),
        ({"score": None}, ["'score'", "null"]),
    ],
)
def test_bad_detections_are_refused_with_their_cause(run, result, words):
    run(f"match coco {truth_file()} {results_file({}, result)} -o m.parquet").refuses(*words)


def test_bad_files_are_refused_with_their_cause(run):
    line = f"match coco {truth_file()} {results_file({})} -o"
    run(f"{line} model.json").refuses("one of the inputs")
    write("model.json", '[{"image_id": 0, "category_id": 0, "segmentation": {"counts": "x"}, "score": 1}]')
    run(f"{line} m.parquet").refuses("--iou-type segm")
    write("truth.json", '{"images": [,]}')
    run(f"{line} m.parquet").refuses("truth.json", "malformed at line 1")


def test_what_was_left_out_is_reported_and_thresholds_stay_apart(run, ask):
    truth = truth_file([{}, {"bbox": [20, 0, 20, 20], "iscrowd": 1}])
    results = results_file({}, {"bbox": [25, 5, 5, 5]}, {"score": 0.5}, {"score": 0.01})
    said = run(f"match coco {truth} {results} --iou 0.5 --iou 0.75 --max-detections 2 --min-score 0.1 -o m.parquet").err
    assert "1 left out with a score under" in said
    assert "1 left out beyond the limit" in said
    assert "1 absorbed by crowds at IoU 0.75" in said
    for command in ("summary", "laece", "d-ece"):
        assert ask(f"{command} m.parquet").column("iou_threshold") == [0.5, 0.75]


def test_tables_match_as_json_does():
    truth, results = coco_scene(0)
    expected = cf.match_detections(write("t.json", json.dumps(truth)), write("a.json", json.dumps(results)))
    known = pl.DataFrame([*truth["annotations"], {"image_id": 5}]).with_columns(image_width=22, image_height=22)
    x, y, w, h = (pl.col("bbox").list.get(at) for at in range(4))
    found = pl.DataFrame(results)
    corners = found.with_columns(x1=x, y1=y, x2=x + w, y2=y + h).drop("bbox")
    listed = {"bbox": pl.concat_list(x, y, x + w, y + h)}
    for matches in (
        cf.match_detections(write("t.parquet", known), write("a.parquet", corners)),
        cf.match_detections(known.lazy(), {"a": corners.lazy()}).collect(),
        cf.match_detections(known.with_columns(**listed), {"a": found.with_columns(**listed)}, box_format="xyxy"),
    ):
        assert_same(matches.with_columns(category=pl.format("kind {}", "category")), expected)


def test_a_model_column_keeps_models_from_taking_each_others_boxes():
    found = pl.DataFrame({"model": ["a", "b"], "image_id": 0, "category": "cat", "bbox": [BOX] * 2, "score": 0.5})
    assert cf.match_detections(truth_file(), found).select("model", "correct").rows() == [("a", True), ("b", True)]


def test_d_ece_refuses_pixels():
    with pytest.raises(cf.CalframeError, match=r"'cx' must lie in \[0, 1\]"):
        cf.d_ece(pl.DataFrame({"score": [0.5], "correct": [1], "cx": [320], "cy": [0.5]}))


def test_detections_may_go_by_names_where_the_truth_has_both():
    truth = pl.DataFrame(
        {"image_id": [3], "file_name": "a.jpg", "category_id": 0, "category": "cat", "bbox": [BOX], "iscrowd": "false"}
    )
    found = pl.DataFrame({"file_name": ["a.jpg"], "category": "cat", "bbox": [BOX], "score": 0.5})
    assert cf.match_detections(truth, found).select("image_id", "correct").row(0) == (3, True)
    with pytest.raises(cf.CalframeError, match=r"No category.*'cat'.*has 0"):
        cf.match_detections(truth.drop("category"), found)
