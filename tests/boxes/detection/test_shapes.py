"""Masks, poses and LVIS; recall; and the way back to a results file."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pycocotools import mask
from pycocotools.coco import COCO

import calframe as cf
from tests.boxes.detection.peer import ours, theirs
from tests.boxes.detection.test_match import BOX, results_file, truth_file
from tests.rows import ROOT, near, write
from tests.scenes import coco_scene

SAMPLE = ROOT / "data/detection"


def triangle(rng, box):
    x, y, w, h = box
    return [[x, y, x + w, y + rng.uniform(0, h), x + w, y + h, x + rng.uniform(0, w), y + h]]


def encoded(polygons):
    code = mask.merge(mask.frPyObjects(polygons, 22, 22))
    return {"size": code["size"], "counts": code["counts"].decode()}


@pytest.mark.parametrize("seed", range(4))
def test_masks_row_for_row_with_pycocotools(seed):
    (truth, results), rng = coco_scene(seed), random.Random(seed)
    for each in truth["annotations"]:
        polygons = triangle(rng, each["bbox"])
        each["segmentation"] = (
            {"size": [22, 22], "counts": [100, 200, 184]}
            if each["iscrowd"]
            else rng.choice([polygons, encoded(polygons)])
        )
    results = [each | {"segmentation": encoded(triangle(rng, each.pop("bbox")))} for each in results]
    paths = write("truth.json", json.dumps(truth)), write("model.json", json.dumps(results))
    found = ours(*paths, "segm")
    assert found == near(theirs(*paths, "segm"))
    assert sum(key[2] is not None for key in found) > 15


@pytest.mark.parametrize("seed", range(4))
def test_poses_row_for_row_with_pycocotools(seed):
    (truth, results), rng = coco_scene(seed), random.Random(seed)

    def pose(box, seen):
        return [
            value
            for corner in (0, 0.5, 1)
            for value in (box[0] + corner * box[2] + rng.random(), box[1] + corner * box[3], seen())
        ]

    for each in truth["annotations"]:
        points = pose(each["bbox"], lambda: rng.choice([0, 0, 1, 2]))
        each |= {
            "keypoints": points,
            "num_keypoints": sum(map(bool, points[2::3])),
            "area": each["bbox"][2] * each["bbox"][3],
        }
    results = [each | {"keypoints": pose(each.pop("bbox"), lambda: 1)} for each in results]
    paths, sigmas = (
        (write("truth.json", json.dumps(truth)), write("model.json", json.dumps(results))),
        np.array([0.2, 0.3, 0.25]),
    )
    found = ours(*paths, "keypoints", sigmas.tolist())
    assert found == near(theirs(*paths, "keypoints", sigmas))
    assert sum(key[2] is not None for key in found) > 15
    with pytest.raises(cf.CalframeError, match="3 keypoints, and there are 17 sigmas"):
        ours(*paths, "keypoints")


def test_odd_masks_are_read_or_refused_with_their_cause(run):
    square = [[10, 0, 20, 0, 20, 10, 10, 10]]
    truth = truth_file([{"segmentation": square}, {"segmentation": []}, {"segmentation": [[0, 0, 40, 20]]}])
    found = cf.match_detections(
        truth, results_file({"segmentation": square}, {"segmentation": [[0, 0, 40, 0, 40, 20, 0, 20]]}), iou_type="segm"
    )
    assert found["iou"].to_list() == [1, 0]
    run(f"match coco {truth} {results_file({'segmentation': encoded(square)})} --iou-type segm -o m.parquet").refuses(
        "another size"
    )


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ({"segmentation": [[1, 1, 2, 2, 3, 1]]}, "--iou-type segm"),
        ({"keypoints": [1, 1, 1] * 17, "area": 4}, "--iou-type keypoints"),
        ({"attributes": {}}, "1 correct"),
    ],
)
def test_other_shapes_beside_boxes_get_a_note(run, field, words):
    result = run(f"match coco {truth_file([field])} {results_file(field)} -o m.parquet")
    assert result.code == 0
    assert words in result.err
    assert run(f"match coco {truth_file()} model.json -o m.parquet").suggestions == []


def test_lvis_counts_only_what_was_checked(run):
    lists = [
        {"neg_category_ids": [1], "not_exhaustive_category_ids": [0]},
        {"neg_category_ids": [], "not_exhaustive_category_ids": []},
    ]
    document = json.loads(truth_file().read_text())
    truth = write(
        "lvis.json", json.dumps(document | {"images": [a | b for a, b in zip(document["images"], lists, strict=True)]})
    )
    results = results_file({}, {"bbox": [0, 0, 3, 3]}, {"category_id": 1}, {"image_id": 1})
    assert "is LVIS" in run(f"match coco {truth} {results} -o m.parquet").err
    assert pl.read_parquet("m.parquet").select("detection_row", "correct").rows() == [(0, True), (2, False)]


def test_a_truth_with_strays_is_read_as_coco_reads_it(run):
    truth = truth_file([{}, {"image_id": 9}, {"category_id": 9}], images=(0, 1, 0))
    result = run(f"match coco {truth} {results_file({})} -o m.parquet")
    assert all(
        words in result.err
        for words in (
            "Left out 2 annotations",
            "listed again",
            "precision 1.000, recall 1.000 of 1 object",
            "Next: calframe summary",
        )
    )


@pytest.mark.parametrize("boxes", [([], []), ([], [0, 0, 5, 5])])
def test_masks_whose_boxes_are_empty_lists(boxes):
    square = [[10, 0, 20, 0, 20, 10, 10, 10]]
    results = results_file(*({"bbox": box, "segmentation": square} for box in boxes))
    matches = cf.match_detections(truth_file([{"segmentation": square}]), results, iou_type="segm")
    assert matches["correct"].to_list() == [True, False]


def test_lvis_leaves_out_what_has_no_area():
    document = json.loads(truth_file([{"area": 100}, {"id": 9, "area": 0}]).read_text())
    document["images"][0]["neg_category_ids"] = []
    matches = cf.match_detections(write("t.json", json.dumps(document)), results_file({}, {"bbox": [3, 3, 0, 5]}))
    assert matches.select("correct", "all_objects").rows() == [(True, 1)]


def test_stems_join_a_coco_truth_by_file_name():
    document = json.loads(truth_file().read_text())
    document["images"][0]["file_name"] = "val/first.jpg"
    assert cf.match_detections(write("t.json", json.dumps(document)), results_file({"image_id": "first"}))[
        "correct"
    ].item()


def test_boxes_in_shares_against_pixels():
    with pytest.raises(cf.CalframeError, match="in shares of the image"):
        cf.match_detections(truth_file(), results_file({"bbox": [0.25, 0, 0.25, 0.5]}))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("voc/a.xml", "<annotation/>", "Pascal VOC"),
        ("kitti/a.txt", "Car 0.00 0 -1.5 587 173 614 200 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5\n", "KITTI"),
        ("open/a.csv", "ImageID,LabelName,Left\na,/m/01,0.5\n", "Open Images"),
        ("bdd/a.json", '[{"name": "a.jpg", "labels": [{"box2d": {"x1": 1}}]}]', "BDD100K"),
    ],
)
def test_other_formats_are_recognised(run, name, content, words):
    run(f"match coco {write(name, content).parent} {results_file({})} -o m.parquet").refuses(words, "COCO JSON")


def test_a_detector_against_itself_with_another_floor(ask):
    results = json.loads((SAMPLE / "careful.json").read_text())
    low = [each | {"score": 0.01, "bbox": [0, 0, 2, 2]} for each in results * 2]
    paths = (
        write("all.json", json.dumps(results + low)),
        write("cut.json", json.dumps([each for each in results if each["score"] >= 0.25])),
    )
    write("m.parquet", cf.match_detections(SAMPLE / "truth.json", paths))
    result = ask("compare m.parquet")
    assert "compared on the scores from 0.25" in result.err
    assert (result.column("difference"), result.column("verdict")) == (near([0]), ["undecided"])
    assert "decide the ECE" in ask("summary m.parquet --where \"model = 'all'\"").err


def test_the_best_f1_by_hand():
    truth = truth_file([{"id": at, "bbox": [10 * at, 0, 10, 10]} for at in range(4)])
    places = {0.9: [0, 0, 10, 10], 0.8: [0, 12, 5, 5], 0.7: BOX, 0.3: [9, 12, 5, 5], 0.2: [18, 12, 5, 5]}
    matches = cf.match_detections(
        truth, results_file(*({"score": score, "bbox": box} for score, box in places.items()))
    )
    assert cf.threshold(matches, maximise="f1", by="category").row(0) == ("cat", 0.7, near(2 / 3), 0.5, near(4 / 7))
    with pytest.raises(cf.CalframeError, match="its recall is undefined"):
        cf.threshold(pl.concat([matches] * 3), maximise="f1")


def test_results_that_are_recalibrated_and_matched_again_have_a_lower_ece(run, ask):
    shutil.copy(SAMPLE / "truth.json", ".")
    results = [
        each | {"note": {"a": [1, 2.50]}} if at % 2 else each
        for at, each in enumerate(json.loads((SAMPLE / "eager.json").read_text()))
    ]
    write("eager.json", json.dumps(results, indent=1))
    for line in (
        "match coco truth.json eager.json -o before.parquet",
        "fit before.parquet --by category_id --method platt -o maps.json",
        "apply maps.json eager.json --replace -o calibrated.json",
        "match coco truth.json calibrated.json -o after.parquet",
    ):
        assert run(line).code == 0
    known = COCO("truth.json")
    known.dataset.setdefault("info", {})
    assert len(known.loadRes("calibrated.json").anns) == len(results)
    written = json.loads(Path("calibrated.json").read_text())
    assert [json.dumps(each | {"score": 0}) for each in written] == [
        json.dumps(each | {"score": 0}) for each in results
    ]
    assert ask("summary after.parquet").column("ece")[0] < ask("summary before.parquet").column("ece")[0] / 3
