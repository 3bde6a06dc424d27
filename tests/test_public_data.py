"""Published and peer-computed values on real dumps."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import calframe as cf
from tests.boxes.detection.peer import ours, theirs
from tests.rows import assert_same, near

pytestmark = pytest.mark.slow

IMAGENET = {"score": "confidence", "correct": pl.col("true_label") == pl.col("pred_label"), "by": "model"}
TOLERANCES = {"smooth_ece": 1e-3, "kuiper_p": 1e-6}


def test_imagenet_from_the_bare_command(ask, public, reference):
    result = ask(f"summary {public}/imagenet --by model --bins 20")
    assert "Score: confidence. Outcome: true_label = pred_label." in result.err
    for row in result.rows:
        expected = reference["imagenet"][row["model"]]
        assert (row["count"], row["ece"], row["mce"]) == near((50_000, expected["ece_20"], expected["mce_20"]), 1e-9)


@pytest.mark.parametrize(
    ("key", "metric", "options"),
    [
        *((name, name, {}) for name in ("accuracy", "brier", "smooth_ece", "mcb", "dsc", "unc")),
        ("ece_10", "ece", {}),
        ("mce_10", "mce", {}),
        ("ece_quantile_15", "ece", {"bins": 15, "strategy": "quantile"}),
        ("debiased_l2_right_10", "debiased_l2", {"edge_rule": "right"}),
    ],
)
def test_imagenet_gives_the_reference_figures(public, reference, key, metric, options):
    found = dict(cf.summary(public / "imagenet", metrics=[metric], **IMAGENET, **options).drop("count").rows())
    expected = {model: values[key] for model, values in reference["imagenet"].items() if key in values}
    assert {model: found[model] for model in expected} == near(expected, TOLERANCES.get(key, 1e-9))


@pytest.mark.parametrize("name", ["agnews_gpt2", "cifar10_resnet-20", "sst2_gpt2"])
def test_public_vectors_give_the_reference_figures(ask, public, reference, name):
    expected, path = reference["vectors"][name], public / "vectors" / f"{name}.parquet"
    assert ask(f"summary {path} --bins 15").column("ece") == near([expected["top_label_ece_15"]], 1e-9)
    classwise = ask(f"summary {path} --logits logits --label label --classwise --bins 15")
    errors = classwise.column("ece")
    assert sum(errors) / len(errors) == near(expected["classwise_ece_15"], 1e-9)
    assert ask(f"summary {path} --average class --bins 15").column("ece") == near([expected["classwise_ece_15"]], 1e-9)
    if "class_1_ece_15" in expected:
        assert errors[1] == near(expected["class_1_ece_15"], 1e-9)
    fitted = cf.fit(path, method="temperature", logits="logits")
    assert fitted.report["temperature"].item() == near(expected["best_temperature"], 1e-4)


def test_solar_flares_give_the_reference_figures(ask, public, reference):
    expected, source = (
        reference["solar_flares_c1"]["NOAA"],
        f"{public}/forecasts/solar_flares_c1.csv --correct rlz.C1",
    )
    for key, flags in {
        **{f"ece_10_{rule}": f"--edge-rule {rule}" for rule in ("floor", "left", "right")},
        "ece_quantile_10": "--strategy quantile",
    }.items():
        assert ask(f"summary {source} --score NOAA {flags}").column("ece") == near([expected[key]], 1e-9)
    ask(f"summary {source} --score MCEVOL").refuses("-0.01", "missing")
    stacked = ask(f"summary {source} --score 'M*' --score NOAA --score ASAP --invalid drop").rows
    assert {row["count"] + row["dropped"] for row in stacked} == {731}


def test_the_first_suggestion_reads_a_table_of_forecasters(ask, run, public, reference):
    rain = run(ask(f"summary {public}/forecasts/niamey_rain.csv").suggestions[0]).rows
    expected = {name: figures["brier"] for name, figures in reference["niamey_rain"].items()}
    assert {row["model"]: row["brier"] for row in rain} == near(expected, TOLERANCES.get("brier", 1e-9))
    flares = run(ask(f"summary {public}/forecasts/solar_flares_c1.csv").suggestions[0]).rows
    (noaa,) = (row for row in flares if row["model"] == "NOAA")
    assert noaa["ece"] == near(reference["solar_flares_c1"]["NOAA"]["ece_10_floor"], 1e-9)


def test_niamey_gives_the_reference_figures(ask, public, reference):
    expected = reference["niamey_rain"]
    scores = " ".join(f"--score {name}" for name in expected)
    rows = ask(
        f"summary {public}/forecasts/niamey_rain.csv {scores} --correct obs --metrics brier,mcb,dsc,unc,kuiper,kuiper_p"
    ).rows
    assert len(rows) == 4
    for row in rows:
        for name, value in expected[row["model"]].items():
            assert row[name] == near(value, TOLERANCES.get(name, 1e-9))


def test_isotonic_mends_every_imagenet_model(public):
    with pytest.warns(cf.CalframeWarning, match="infinite"):
        report = cf.fit(public / "imagenet", method="isotonic", **IMAGENET).report
    assert report["ece_before"].min() > 0.05
    assert 1e-3 < report["ece_after"].min() <= report["ece_after"].max() < 0.02


@pytest.mark.parametrize("model", ["yolov5s_96", "yolov5s_224"])
def test_coco_gives_the_reference_figures(public, reference, model):
    matches = cf.match_detections(public / "coco/truth.json", public / f"coco/{model}.json", iou=[0.5, 0.75])
    assert matches["model"].unique().to_list() == [model]
    for threshold in (0.75, 0.5):
        expected, rows = reference["coco"][model][f"iou_{threshold}"], matches.filter(iou_threshold=threshold)
        assert rows.height == expected["count"]
        assert rows["correct"].sum() == expected["correct"]
        assert cf.summary(rows).select("ece", "mce").row(0) == near((expected["ece_10"], expected["mce_10"]), 1e-9)
        assert cf.summary(rows, by="category", metrics="ece").filter(category="person")["ece"].item() == near(
            expected["person_ece_10"], 1e-9
        )
    assert cf.laece(rows).item() == near(expected["laece_25"], 1e-9)
    assert cf.d_ece(rows, bins=5).item() == near(expected["d_ece_score5_cx3_cy3"], 1e-9)


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        (
            lambda row: {"bbox": [*row["bbox"][:2], *np.add(row["bbox"][:2], row["bbox"][2:]).tolist()]},
            "--box-format xyxy",
        ),
        (lambda row: {"bbox": [each / 640 for each in row["bbox"]]}, None),
        (lambda row: {"category_id": row["category_id"] - 1}, "--class-offset 1"),
    ],
    ids=["corners", "shares", "classes"],
)
def test_misread_coco_results_write_nothing(run, public, reference, change, flag):
    rows = json.loads((public / "coco/yolov5s_224.json").read_text())
    Path("found.json").write_text(json.dumps([row | change(row) for row in rows]))
    asked = run(f"match coco {public}/coco/truth.json found.json -o m.parquet")
    asked.refuses(flag or "shares of the image")
    assert not Path("m.parquet").exists()
    if flag:
        run(asked.suggestions[0])
        assert pl.read_parquet("m.parquet")["correct"].sum() == reference["coco"]["yolov5s_224"]["iou_0.5"]["correct"]


def test_coco_results_on_other_images(run, public):
    line = f"match coco {public}/coco/truth.json {public}/coco/yolov5s_96_all_images.json -o m.parquet"
    run(line).refuses("6,001 of 6,682", "--drop-unknown-images")
    assert "6,001 left out on unknown images" in run(f"{line} --drop-unknown-images").err
    assert pl.read_parquet("m.parquet").height == 680


def test_mot17_gives_the_reference_figures(run, public, reference):
    expected, folder = reference["mot17"], public / "mot17"
    result = run(f"match mot {folder}/truth {folder}/tracks --scores-from {folder}/detections -o t.parquet")
    assert f"{expected['identity_switches']} identity switches" in result.err
    rows = pl.read_parquet("t.parquet")
    assert rows.height == expected["count"]
    assert rows["correct"].sum() == expected["correct"]
    assert rows["same_identity"].sum() == expected["same_identity"]
    assert cf.summary(rows)["ece"].item() == near(expected["ece_10"], 1e-4)
    with pytest.warns(cf.CalframeWarning, match="no intervals"):
        assert cf.summary(cf.tally(rows)).select("ece_low", "ece_high").row(0) == (None, None)


def test_imagenet_from_a_plan_that_can_be_read(public, reference):
    result = cf.summary(pl.scan_parquet(public / "imagenet"), by="model")
    assert "Parquet SCAN" in result.explain()
    assert "PYTHON SCAN" not in result.explain()
    assert dict(result.select("model", "ece").collect().rows()) == near(
        {name: own["ece_10"] for name, own in reference["imagenet"].items()}, 1e-9
    )


def test_the_leaderboard_of_imagenet(public):
    assert cf.rank(public / "imagenet", id="example_id").select(
        "model", "rank_low", "rank_high", "tied_with_best"
    ).rows() == [
        ("gluon_senet154", 1, 1, True),
        ("resnext50_32x4d", 2, 2, False),
        ("resnet34", 3, 4, False),
        ("resnext101_32x8d", 3, 4, False),
    ]


def test_risk_figures_equal_the_reference(public, reference):
    names = list(reference["risk"]["NOAA"])
    flares = {"score": ["NOAA", "ASSA"], "correct": "rlz.C1", "invalid": "drop"}
    tables = (
        cf.summary(public / "imagenet", by="model", metrics=names),
        cf.summary(public / "forecasts/solar_flares_c1.csv", metrics=names, **flares),
    )
    found = {row["model"]: row for table in tables for row in table.to_dicts()}
    tolerances = {"slope": 1e-5, "intercept": 1e-5, "auc": 1e-3}
    for model, expected in reference["risk"].items():
        for name in names:
            assert found[model][name] == near(expected[name], tolerances.get(name, 1e-9)), (model, name)


def test_whole_vector_scores_equal_the_reference(public, reference):
    for name, expected in reference["all_classes"].items():
        assert cf.summary(public / f"vectors/{name}.parquet", metrics=list(expected)).drop("count").row(
            0, named=True
        ) == near(expected, 1e-9)


def test_dumps_as_they_were_saved(ask, public, reference):
    arrays, ecg = public / "arrays/lenet-5-cifar-10.npz", public / "ecg"
    cases = [
        (f"{arrays}", cf.summary(arrays), {"": reference["arrays"]["top_label_ece_10"]}),
        (
            f"{ecg}/model.npy --join {ecg}/gold_standard.csv --multilabel",
            cf.summary(ecg / "model.npy", join=ecg / "gold_standard.csv", multilabel=True),
            reference["ecg"]["ece_10"],
        ),
        (
            f"{public}/lm_eval --by model --by task",
            cf.summary(public / "lm_eval", by=["model", "task"]),
            {name: own["ece_10"] for name, own in reference["lm_eval"].items()},
        ),
    ]
    for line, table, expected in cases:
        for rows in (ask(f"summary {line}").rows, table.to_dicts()):
            assert {
                " ".join(row[key] for key in ("model", "task", "class") if key in row): row["ece"] for row in rows
            } == near(expected, 1e-9)
    assert len(ask(f"compare {public}/lm_eval --across model --by task --id doc_id").rows) == 2
    assert ask(f"summary {public}/lm_eval --by doc.topic").column("doc.topic") == [None, "easy", "hard"] * 2


@pytest.mark.parametrize(
    ("files", "options", "key"),
    [
        ("masks/truth.json masks/mask_rcnn.json", {"iou_type": "segm"}, "masks iou_0.5"),
        ("masks/truth.json masks/mask_rcnn.json", {"iou_type": "segm", "iou": 0.9}, "masks iou_0.9"),
        ("keypoints/truth.json keypoints/poses.json", {"iou_type": "keypoints"}, "keypoints oks_0.5"),
        ("keypoints/truth.json keypoints/poses.json", {"iou_type": "keypoints", "iou": 0.75}, "keypoints oks_0.75"),
        ("lvis/truth.json lvis/simulated.json", {}, "lvis bbox"),
        ("lvis/truth.json lvis/simulated.json", {"iou_type": "segm"}, "lvis segm"),
        ("yolo/labels yolo/predictions.json", {"image_size": "640x640", "class_offset": -1}, "yolo"),
    ],
)
def test_masks_poses_lvis_and_yolo(public, reference, files, options, key):
    matches, expected = cf.match_detections(*(public / name for name in files.split()), **options), reference
    for part in key.split():
        expected = expected[part]
    found = {
        "count": matches.height,
        "correct": matches["correct"].sum(),
        "objects": matches["all_objects"][0],
        "ece_10": cf.summary(matches, metrics="ece")["ece"].item(),
    }
    assert {name: found[name] for name in expected} == near(expected, 1e-9)


@pytest.mark.parametrize(
    ("folder", "results", "kind"), [("masks", "mask_rcnn", "segm"), ("keypoints", "poses", "keypoints")]
)
def test_their_rows_and_overlaps_are_pycocotools(public, folder, results, kind):
    paths = public / folder / "truth.json", public / folder / f"{results}.json"
    assert ours(*paths, kind) == near(theirs(*paths, kind), 1e-9)


def test_a_threshold_by_f1_exists_wherever_there_is_a_hit(public):
    matches = cf.match_detections(
        public / "coco/truth.json", [public / "coco/yolov5s_96.json", public / "coco/yolov5s_224.json"]
    )
    table = cf.threshold(matches, by=["model", "category"], maximise="f1")
    assert table["threshold"].count() == matches.filter("correct").n_unique(["model", "category"]) > 100


@pytest.mark.filterwarnings("ignore:log_loss")
def test_the_four_imagenet_models_are_kept_apart_by_every_call(public, reference, run):
    folder = public / "imagenet"
    expected = cf.summary(folder, by="model")
    assert (expected.height, expected["ece"].min() > 0.05) == (4, True)
    for data in (folder, cf.scan(folder), cf.tally(folder)):
        assert_same(cf.summary(data).lazy().collect(), expected)
    assert sorted(cf.fit(folder, method="platt").report["ece_before"]) == near(sorted(expected["ece"]))
    assert cf.threshold(folder, accuracy=0.9).height == 4
    assert run(f"report {folder} -o r.html").code == 0
    assert all(f"{ece:.4f}" in Path("r.html").read_text() for ece in expected["ece"])


@pytest.mark.filterwarnings("ignore::calframe.CalframeWarning")
def test_coco_is_kept_apart_by_threshold_clustered_by_image_and_compared_within_range(public):
    paths = [public / f"coco/yolov5s_{size}.json" for size in (96, 224)]
    matches = cf.match_detections(public / "coco/truth.json", paths, iou=[0.5, 0.75, 0.9])
    found = cf.summary(matches)
    assert found.height == 6
    assert_same(found, cf.summary(matches, by=["model", "iou_threshold"], cluster="image_id"))
    pairs = cf.compare(matches.filter(iou_threshold=0.5), by="category")
    assert (pairs["difference_low"].min(), pairs["difference_high"].max()) == (-1, 1)


@pytest.mark.filterwarnings("ignore::calframe.CalframeWarning")
def test_clustering_by_image_makes_cocos_precision_interval_cover(public):
    matches = cf.match_detections(public / "coco/truth.json", public / "coco/yolov5s_224.json", iou=0.5)
    images, trials = matches["image_id"].unique().sort(), 400
    draws = pl.DataFrame({"image_id": images.sample(trials * len(images), with_replacement=True, seed=0)})
    resampled = draws.with_row_index("draw").join(matches, on="image_id")
    resampled = resampled.with_columns(trial=pl.col("draw") // len(images), image_id="draw").drop("draw")
    covers = pl.lit(cf.summary(matches)["accuracy"].item()).is_between("accuracy_low", "accuracy_high").mean()
    clustered, independent = (
        cf.summary(resampled, by="trial", metrics=["accuracy_low", "accuracy_high"], **options).select(covers).item()
        for options in ({}, {"cluster": ""})
    )
    assert independent < 0.93 <= clustered
