"""Ultralytics' labels and predictions, and what lies beside them."""

import base64
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import calframe as cf
from tests.rows import near, pasted, write

LABELS = "set/labels/val"
BOX = "0 0.25 0.5 0.1 0.5"
FOUND = {"image_id": "a", "category_id": 0, "bbox": [40, 25, 20, 50], "score": 0.75}
"""`BOX` in a picture of 200 by 100."""
BLACK_HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWl4AAAAAG1pZjFoZWl4bWlhZgAAAVBtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAA"
    "AERAAAEAAQAAAAABdAABAAAAAAAAACQAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA0GlwcnAAAACx"
    "aXBjbwAAAHRodmNDAQQIAAAAn/gAAAAAHvAA/Pz4+AAADwNgAAEAF0ABDAH//wQIAAADAJ/4AAADAAAeugJAYQABAChCAQEECAAAAwCf+AAAAwAA"
    "HsBkgafLlupJKa5sCAAAAwDIAAADAAhAYgABAAdEAcFysGJAAAAAE2NvbHJuY2x4AAEADQAGgAAAABRpc3BlAAAAAAAAAMgAAABkAAAADnBpeGkA"
    "AAAAAQgAAAAXaXBtYQAAAAAAAAABAAEEgQIDBAAAACxtZGF0AAAAICgBrgoonfQd5L/92nYexVfgi4AGBKKAAAiYACGADQXQ"
)


def picture(name, size=(200, 100), **options):
    Image.new("L", size).save(write(f"set/images/val/{name}", ""), **options)


def in_pixels(*changes, **options):
    write("predictions.json", json.dumps([FOUND | each for each in changes or [{}]]))
    return cf.match_detections(LABELS, "predictions.json", **options)


def poses(points, fields):
    """A hundred lines, whose keypoints lie inside their boxes."""
    rng, lines = np.random.default_rng(0), []
    for centre, size in zip(rng.uniform(0.2, 0.8, (100, 2)), rng.uniform(0.05, 0.2, (100, 2)), strict=True):
        keypoints = np.c_[centre + size * rng.uniform(-0.5, 0.5, (points, 2)), np.full(points, 2)][:, :fields]
        lines.append(" ".join(f"{each:g}" for each in (0, *centre, *size, *keypoints.ravel())))
    return lines


def copied(lines, ending=" 0.9"):
    for at, line in enumerate(lines):
        write(f"{LABELS}/{at}.txt", line)
        write(f"runs/labels/{at}.txt", line + ending)
    return f"match coco {LABELS} runs -o m.parquet"


@pytest.mark.parametrize("shape", [[12, 2], [4, 3], [17, 3]])
@pytest.mark.parametrize(("name", "ending"), [("data.yaml", " 0.9"), ("tiger-pose.yml", " 0.9 7")])
def test_copies_of_poses_are_all_correct(name, ending, shape):
    copied(poses(*shape), ending)
    write(f"set/{name}", f"kpt_shape: {shape}")
    matches = cf.match_detections(LABELS, "runs")
    assert matches["iou"].to_list() == near([1] * 100, 1e-9)
    assert matches["score"].unique().to_list() == [0.9]


@pytest.mark.parametrize("shape", [(12, 2), (12, 3), (17, 3)])
@pytest.mark.parametrize("ending", [" 0.9", " 0.9 7"])
def test_poses_that_nothing_declares_are_asked_about(run, shape, ending):
    asked = run(copied(poses(*shape), ending))
    asked.refuses("--yolo-shape")
    assert run(asked.suggestion_for("If they are poses")).code == 0
    widths = sorted(float(line.split()[3]) for line in poses(*shape))
    assert pl.read_parquet("m.parquet")["width"].sort().to_list() == near(widths, 1e-9)
    assert pl.read_parquet("m.parquet")["score"].unique().to_list() == [0.9]


def test_poses_without_scores_are_refused(run):
    write("set/data.yaml", "kpt_shape: [17, 3]")
    run(copied(poses(17, 3), "")).refuses("save_conf")


def test_polygons_beside_another_data_sets_poses_stay_polygons(run):
    write("poses.yaml", "kpt_shape: [17, 3]")
    write("broken.yaml", "{{")
    assert "2 correct" in run(copied(["0 .1 .1 .2 .1 .2 .3", "0 .5 .5 .6 .5 .7 .6 .6 .7 .5 .6"])).err


def test_of_several_data_sets_yamls_the_one_that_fits_counts():
    write("a-pose.yaml", "kpt_shape: [17, 3]")
    write("b-pose.yaml", "kpt_shape: [12, 2]")
    widths = sorted(float(line.split()[3]) for line in poses(12, 2))
    copied(poses(12, 2))
    assert cf.match_detections(LABELS, "runs")["width"].sort().to_list() == near(widths, 1e-9)


def test_a_yaml_that_does_not_fit_does_not_make_poses_polygons(run):
    write("other-pose.yaml", "kpt_shape: [17, 3]")
    run(copied(poses(12, 2))).refuses("poses or polygons")


@pytest.mark.parametrize(
    ("corners", "meaning"), [(".6 .5 .7 .6 .6 .7 .5 .6", "envelopes"), (".5 .5 .7 .52 .64 .7 .55 .6", "are polygons")]
)
def test_four_corners_beside_another_data_sets_two_keypoints(run, corners, meaning):
    write("set/data.yaml", "names: [car]")
    write("set/other-pose.yaml", "kpt_shape: [2, 2]")
    run(run(copied([f"0 {corners}"] * 2)).suggestion_for(meaning))
    assert pl.read_parquet("m.parquet").select("width", "iou").rows() == [near((0.2, 1))] * 2


@pytest.mark.parametrize("pointer", ["path: pets\nval: images/val", "val: pets/images/val"])
def test_the_data_yaml_of_another_data_set_neither_rules_poses_out_nor_names_the_classes(pointer):
    write("pets/images/val/a.txt", "")
    write("data.yaml", f"{pointer}\nnames: [cat]")
    write("pose.yaml", "kpt_shape: [2, 2]")
    copied(["0 .5 .5 .6 .6 .4 .3 .7 .6"] * 2)
    matches = cf.match_detections(LABELS, "runs")
    assert matches["width"].to_list() == near([0.6, 0.6])
    assert matches["category"].cast(pl.String).to_list() == ["0", "0"]


@pytest.mark.parametrize("place", ["set/cars.yaml", "cars.yaml"])
def test_a_yaml_that_names_the_data_set_replaces_one_that_does_not(place):
    write("data.yaml", "path: pets\nval: images/val\nnames: [cat]")
    write(place, "path: set\nval: images/val\nnames: [car]")
    copied([BOX])
    assert cf.match_detections(LABELS, "runs")["category"].item() == "car"


def test_pictures_that_differ_only_in_their_suffix_are_refused(run):
    picture("0.jpg")
    picture("0.png")
    run(copied([BOX])).refuses("differ only in their suffix")


def test_a_broken_data_yaml_beside_the_predictions_is_not_needed():
    copied([BOX])
    write("runs/data.yaml", "{{")
    assert cf.match_detections(LABELS, "runs")["correct"].item()


@pytest.mark.parametrize("pointer", ["path: ../original\nval: images/val", "val: splits/first/val.txt"])
def test_a_data_set_keeps_its_names_wherever_its_own_yaml_points(pointer):
    write("original/images/val/a.txt", "")
    write("set/splits/first/val.txt", "0.jpg")
    write("set/data.yaml", f"{pointer}\nnames: [cat]")
    copied([BOX])
    assert cf.match_detections(LABELS, "runs")["category"].item() == "cat"


@pytest.mark.parametrize(("detected", "objects"), [("0", 2), ("2", 1), ("02", 3)])
def test_a_splits_list_says_which_images_count(detected, objects):
    write("set/cars.yaml", "train: train.txt\nval: val.txt")
    write("set/val.txt", "./images/val/0.jpg\n./images/val/1.jpg\n")
    write("set/train.txt", "./images/val/2.jpg\n")
    for stem in "012":
        write(f"{LABELS}/{stem}.txt", BOX)
    for stem in detected:
        write(f"runs/{stem}.txt", f"{BOX} 0.9")
    assert cf.match_detections(LABELS, "runs")["all_objects"][0] == objects


@pytest.mark.parametrize(
    ("yamls", "objects"),
    [
        ({"a/set/data.yaml": "val: [first.txt, second.txt]"}, 2),
        ({"data.yaml": "path: a/set\nval: [first.txt, second.txt]"}, 2),
        ({"a/set/data.yaml": "val: images/val\ntrain: train.txt"}, 3),
        ({"a/set/data.yaml": "val: images/val", "a/set/smoke.yaml": "val: [first.txt, second.txt]"}, 3),
    ],
    ids=["two lists", "a project's YAML", "another folder's list", "another YAML's lists"],
)
def test_only_the_lists_of_these_images_count(yamls, objects):
    lists = {
        "first": "images/val/0.jpg",
        "second": "images/val/1.jpg",
        "train": "images/train/0.jpg\nimages/train/1.jpg",
    }
    labels = {f"a/{LABELS}/{stem}.txt": BOX for stem in "012"}
    for name, text in (yamls | labels | {f"a/set/{name}.txt": text for name, text in lists.items()}).items():
        write(name, text)
    for stem in "01":
        write(f"runs/{stem}.txt", f"{BOX} 0.9")
    assert cf.match_detections(f"a/{LABELS}", "runs")["all_objects"][0] == objects


def test_an_image_with_corrupt_labels_counts_only_if_it_was_detected_on():
    copied([BOX, "0 1.3 .5 .1 .1"])
    write(f"{LABELS}/skipped.txt", f"{BOX}\n0 1.3 .5 .1 .1")
    assert cf.match_detections(LABELS, "runs")["all_objects"].to_list() == [2, 2]


def test_a_model_that_ignores_classes_is_asked_about(run):
    line = copied([BOX] * 20)
    for at in range(10):
        write(f"{LABELS}/{at}.txt", f"1{BOX[1:]}")
    run(line).refuses("single_cls")


def test_a_yaml_as_the_truth_points_to_the_labels(run):
    run(copied([BOX]).replace(LABELS, str(write("set/data.yaml", "names: [cat]")))).refuses("labels/val")


def test_dropping_every_detection_gets_a_warning(run):
    write(f"{LABELS}/a.txt", BOX)
    write("runs/cam0_a.txt", f"{BOX} 0.9")
    assert "None of the detections" in run(f"match coco {LABELS} runs --drop-unknown-images -o m.parquet").err


def test_two_keypoints_beside_a_plain_data_yaml_are_asked_about():
    write("set/data.yaml", "names: [car]")
    write("set/pose.yaml", "kpt_shape: [2, 2]")
    copied(poses(2, 2))
    with pytest.raises(cf.CalframeError, match="yolo_shape"):
        cf.match_detections(LABELS, "runs")
    assert cf.match_detections(LABELS, "runs", yolo_shape="pose")["width"].max() < 0.2


def test_predicted_poses_against_a_truth_of_boxes_are_asked_about(run):
    line = copied(poses(12, 2))
    write("set/data.yaml", "names: [tiger]")
    for at, pose in enumerate(poses(12, 2)):
        write(f"{LABELS}/{at}.txt", " ".join(pose.split()[:5]))
    with pytest.raises(cf.CalframeError, match="poses or polygons"):
        cf.match_detections(LABELS, "runs")
    assert "100 correct" in run(f"{line} --yolo-shape pose").err


def test_a_run_that_was_appended_to_its_own_files_counts_once(run):
    line = copied([BOX])
    write("runs/labels/0.txt", f"{BOX} 0.9\n" * 2)
    assert "Ultralytics appends" in run(line).err
    assert pl.read_parquet("m.parquet")["correct"].to_list() == [True]


def test_upright_rectangles_in_text_are_their_own_envelopes():
    copied(["0 .1 .1 .3 .1 .3 .2 .1 .2", "0 .5 .5 .5 .6 .7 .6 .7 .5"])
    assert cf.match_detections(LABELS, "runs")["width"].to_list() == near([0.2, 0.2])


def test_rotated_boxes_in_text_are_matched_by_their_envelopes_on_request():
    copied(["0 .2 .1 .3 .2 .2 .3 .1 .2", "0 .6 .5 .7 .6 .6 .7 .5 .6"])
    with pytest.raises(cf.CalframeError, match="rotated boxes"):
        cf.match_detections(LABELS, "runs")
    assert cf.match_detections(LABELS, "runs", iou_type="bbox")["width"].to_list() == near([0.2, 0.2])


def test_text_is_not_matched_as_masks(run):
    run(f"{copied([BOX])} --iou-type segm").refuses("boxes only", "COCO JSON")


def test_a_trackers_lines_keep_their_scores_and_ids():
    write(f"{LABELS}/a.txt", BOX)
    write("runs/a.txt", f"{BOX} 0.75 1\n{BOX} 0.5")
    assert cf.match_detections(LABELS, "runs").select("score", "track_id").rows() == [(0.75, 1), (0.5, None)]


def test_ids_in_place_of_scores_are_refused(run):
    run(copied([BOX], " 3")).refuses("track ids")


def test_a_trackers_lines_are_no_mot_rows(run):
    write("truth/A/gt/gt.txt", "1,1,0,0,10,10,1,1,1")
    run(f"match mot truth {write('runs/A_1.txt', f'{BOX} 0.75 1')} -o t.parquet").refuses("Ultralytics", "match coco")


def test_a_classifiers_lines_are_named(run):
    write(f"{LABELS}/a.txt", BOX)
    run(f"match coco {LABELS} {write('runs/a.txt', '0.93 cat').parent} -o m.parquet").refuses("classifier")


def test_the_data_sets_own_folder_names_its_splits(run):
    copied([BOX])
    run("match coco set runs -o m.parquet").refuses(f"Name one: '{LABELS}'")


def test_rotated_boxes_in_json_are_matched_by_their_envelopes():
    write(f"{LABELS}/a.txt", "0 .25 .25 .3 .5 .25 .75 .2 .5")
    rotated = {"rbox": [50, 50, 27, 27, 0.8], "poly": [50, 25, 60, 50, 50, 75, 40, 50]}
    write("predictions.json", json.dumps([{"image_id": "a", "category_id": 0, "score": 0.75} | rotated]))
    assert cf.match_detections(LABELS, "predictions.json", image_size="200x100", iou_type="bbox")["iou"].item() == near(
        1
    )


def test_a_label_file_with_no_image_is_left_out(caplog):
    write(f"{LABELS}/a.txt", BOX)
    write(f"{LABELS}/orphan.txt", BOX)
    picture("a.jpg")
    with caplog.at_level("INFO", "calframe"):
        assert in_pixels().select("correct", "all_objects").rows() == [(True, 1)]
    assert "no image, as Ultralytics does: 'orphan'" in caplog.text


def test_the_given_size_only_fills_gaps():
    write(f"{LABELS}/a.txt", BOX)
    write(f"{LABELS}/b.txt", BOX)
    picture("a.jpg")
    matches = in_pixels({}, {"image_id": "b", "bbox": [80, 50, 40, 100]}, image_size="400x200")
    assert matches["iou"].to_list() == near([1, 1])


@pytest.mark.parametrize("suffix", ["avif", "heic", "jp2", "JPG"])
def test_sizes_come_from_every_kind_of_picture(suffix):
    write(f"{LABELS}/a.txt", BOX)
    if suffix == "heic":
        write("set/images/val/a.heic", BLACK_HEIC)
    else:
        picture(f"a.{suffix}")
    assert in_pixels()["iou"].item() == near(1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "avif"])
def test_a_rotated_picture_is_turned_once(suffix):
    write(f"{LABELS}/a.txt", BOX)
    tags = Image.Exif()
    tags[274] = 6
    picture(f"a.{suffix}", (100, 200), exif=tags)
    assert in_pixels()["iou"].item() == near(1)


def test_a_picture_past_pillows_limit(monkeypatch):
    write(f"{LABELS}/a.txt", BOX)
    picture("a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert in_pixels()["iou"].item() == near(1)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_a_damaged_picture_takes_the_given_size():
    write(f"{LABELS}/a.txt", BOX)
    write("set/images/val/a.jpg", "no picture")
    with pytest.warns(cf.CalframeWarning, match="size of 1 image"):
        assert in_pixels(image_size="200x100")["iou"].item() == near(1)


def test_train_txt_is_a_label_file_only_if_it_holds_labels():
    write(f"{LABELS}/train.txt", BOX)
    write(f"{LABELS}/test.txt", "./images/val/train.jpg")
    assert in_pixels({"image_id": "train"}, image_size="200x100")["correct"].item()


def test_names_with_the_same_number_are_told_apart_by_file_name():
    write(f"{LABELS}/01.txt", BOX)
    write(f"{LABELS}/1.txt", "")
    matches = in_pixels(*({"image_id": 1, "file_name": name} for name in ("01.jpg", "1.jpg")), image_size="200x100")
    assert matches.select("image_id", "correct").rows() == [("01", True), ("1", False)]
    with pytest.raises(cf.CalframeError, match="cannot be told apart"):
        in_pixels({"image_id": 1}, image_size="200x100")


def test_a_repeated_label_is_one_object():
    write(f"{LABELS}/a.txt", f"{BOX}\n{BOX}0")
    assert in_pixels({}, {"score": 0.5}, image_size="200x100")["correct"].to_list() == [True, False]


def yolo_scene():
    write("set/data.yaml", "names: [cat, dog, emu]\n")
    write("set/labels/val/007.txt", "".join(f"{at % 2} {at / 10 + 0.05} 0.5 0.1 0.5\n" for at in range(8)))
    write("set/labels/val/blank.txt", "")
    found = [
        {"image_id": 7, "category_id": at % 2 + 1, "bbox": [at * 20, 25, 20, 50], "score": 0.75} for at in range(8)
    ]
    write("predictions.json", json.dumps(found))
    return "match coco set/labels/val predictions.json -o m.parquet"


def test_yolo_labels_name_the_cause_of_each_mismatch(run):
    line = yolo_scene()
    run(line).refuses("--image-size")
    warned = run(f"{line} --image-size 200x100").err
    assert run(f"{line} --image-size 200x100 {pasted(warned, '--class-offset')}").code == 0
    matches = pl.read_parquet("m.parquet")
    assert matches["iou"].to_list() == near([1] * 8, 1e-9)
    assert matches.select("image_id", "category", "category_id").row(1) == ("007", "dog", 2)


def test_yolo_sizes_come_from_the_images_and_text_predictions_need_none(run):
    line = yolo_scene()
    write("runs/007.txt", "0 0.05 0.5 0.1 0.5 0.9\r\n")
    write("runs/blank.txt", "2 0.5 0.5 0.1 0.1 0.4\n")
    assert cf.match_detections("set/labels/val", "runs").select("category", "correct", "size").rows() == [
        ("cat", True, None),
        ("emu", False, None),
    ]
    for name in ("007", "blank"):
        Image.new("RGB", (200, 100)).save(write(f"set/images/val/{name}.png", ""))
    assert "8 correct" in run(f"{line} --class-offset -1").err
    write("runs/blank.txt", "2 0.5 0.5 0.1 0.1\n")
    run("match coco set/labels/val runs -o m.parquet").refuses("blank.txt", "save_conf")


def test_labels_in_a_subfolder_are_refused(run):
    write(f"{LABELS}/night/b.txt", BOX)
    run(copied([BOX])).refuses("labels in subfolders")
    Path(f"{LABELS}/night").rename(f"{LABELS}/.ipynb_checkpoints")
    assert run(copied([BOX])).code == 0


def test_poses_beside_a_data_yaml_that_lacks_their_shape_are_asked_about(run):
    write("set/data.yaml", "names: [tiger]")
    run(copied(poses(12, 2))).refuses("poses or polygons")


def test_predictions_in_pixels_are_refused(run):
    line = copied([BOX])
    picture("0.jpg")
    write("runs/labels/0.txt", "0 50 50 20 50 0.9")
    run(line).refuses("in pixels")
