"""Thresholds for a precision, a recall, an F1 or a cost, and the curve of them all."""

import math
import re

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from scipy.stats import beta
from sklearn.metrics import precision_recall_curve, roc_curve

import calframe as cf
from tests.rows import DIGITS, LOANS, ROOT, frame, lopsided, near, write

SHAPES = {
    "spread": lambda risk: risk,
    "narrow": lambda risk: 0.3 + risk / 1e6,
    "tied": lambda risk: risk.round(1),
}


def risks(shape="spread", rows=20_000, seed=0):
    rng = np.random.default_rng(seed)
    risk = rng.beta(1, 5, rows)
    return pl.DataFrame({"score": SHAPES[shape](risk), "y_true": (rng.random(rows) < risk).astype(int)})


def by_scikit_learn(rows):
    precision, recall, thresholds = precision_recall_curve(rows["y_true"], rows["score"])
    alarms = roc_curve(rows["y_true"], rows["score"], drop_intermediate=False)[0][:0:-1]
    figures = {"precision": precision[:-1], "recall": recall[:-1], "false_positive_rate": alarms}
    f1 = 2 / (1 / pl.col("precision") + 1 / pl.col("recall"))
    return pl.DataFrame({"threshold": thresholds, **figures}).with_columns(f1=f1)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "aim", [{"precision": 0.15}, {"recall": 0.9}, {"cost": 4}, {"maximise": "f1"}, {"curve": True}]
)
def test_the_figures_at_a_threshold_are_scikit_learns(shape, aim):
    peer, found = by_scikit_learn(risks(shape)), cf.threshold(risks(shape), **aim)
    assert found.select(peer.columns).to_numpy() == near(
        found.select("threshold").join(peer, on="threshold", maintain_order="left").to_numpy()
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_no_threshold_has_a_better_f1_or_cost_or_is_higher_with_the_recall(shape):
    rows = risks(shape)
    peer, events = by_scikit_learn(rows), rows["y_true"].sum()
    assert cf.threshold(rows, maximise="f1")["f1"].item() == near(peer["f1"].max())
    cost = (4 * events * (1 - pl.col("recall")) + (rows.height - events) * pl.col("false_positive_rate")).min()
    assert cf.threshold(rows, cost=4).select(cost).item() == near(peer.select(cost).item(), 1e-6)
    hits = (peer["recall"] * events).round().to_numpy()
    bounds = peer.with_columns(recall_low=beta.ppf(0.05, hits, events - hits + 1)).filter(pl.col("recall_low") >= 0.9)
    found = cf.threshold(rows, recall=0.9)
    assert found["threshold"].item() == bounds["threshold"].max()
    assert found["recall_low"].item() == near(bounds["recall_low"][-1])


@pytest.mark.parametrize("shape", ["spread", "narrow"])
def test_a_curve_has_about_a_hundred_thresholds_from_the_lowest_up(shape):
    curve = cf.threshold(risks(shape).lazy(), curve=True).collect()
    assert 85 <= curve.height <= 101
    assert curve["threshold"].is_sorted()
    assert curve["coverage"][0] == 1


def test_net_benefit_by_hand():
    rows = pl.DataFrame({"score": [0.2, 0.2, 0.5, 0.5, 0.8], "y_true": [0, 1, 0, 1, 1]})
    assert cf.threshold(rows, curve=True)["net_benefit"].to_list() == near([(3 - 2 / 4) / 5, (2 - 1) / 5, 1 / 5])


def test_precision_is_accuracy_by_another_name():
    by_precision, by_accuracy = cf.threshold(risks(), precision=0.4), cf.threshold(risks(), accuracy=0.4)
    assert by_accuracy.columns == ["threshold", "coverage", "accuracy", "accuracy_low", "precision", "recall"]
    assert by_precision.select("threshold", "coverage", "precision", "precision_low", "recall").row(0) == near(
        by_accuracy.drop("precision").row(0)
    )


def test_keeping_nothing_may_cost_least():
    with pytest.warns(cf.CalframeWarning, match="keep nothing"):
        found = cf.threshold(risks("tied").filter(pl.col("score") < 0.5), cost=0.1)
    assert found.row(0) == (math.inf, 0, None, 0, 0, 0)


def test_a_recall_needs_enough_events():
    assert cf.threshold(frame([0.9] * 29, [1] * 29), recall=0.9)["threshold"].item() == 0.9
    with pytest.warns(cf.CalframeWarning, match=r"takes 29 events\. The best that can be shown is 0\.898\."):
        assert cf.threshold(frame([0.9] * 28, [1] * 28), recall=0.9)["threshold"].item() is None


def test_an_aim_out_of_reach_gives_the_best_that_passes():
    with pytest.warns(cf.CalframeWarning) as caught:
        cf.threshold(risks(), precision=0.9)
    said = str(caught[0].message)
    assert "Even with no mistakes" not in said
    best = float(re.search(r"precision=([\d.]+)", said)[1])
    assert cf.threshold(risks(), precision=best)["precision_low"].item() == near(best, 0.03)
    with pytest.warns(cf.CalframeWarning, match="No threshold"):
        cf.threshold(risks(), precision=best + 0.001)


def test_copies_in_a_cluster_prove_no_more_recall_than_one_of_each():
    rows = risks(rows=2000).with_row_index("id")
    alone, copies = cf.threshold(rows, recall=0.8), pl.concat([rows] * 20)
    clustered, naive = cf.threshold(copies, recall=0.8, cluster="id"), cf.threshold(copies, recall=0.8, cluster="")
    assert naive["recall"].item() < 0.81 < alone["recall"].item()
    assert clustered["recall"].item() == near(alone["recall"].item(), 0.015)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "Give one aim"),
        ("--recall 0.9 --curve", "Give one aim"),
        ("--cost 0", "one miss"),
        ("--recall 90", "between"),
    ],
)
def test_a_missing_or_senseless_aim_is_refused(run, flags, words):
    run(f"threshold {LOANS} --label defaulted {flags}").refuses(words)


@pytest.fixture(scope="module")
def matches():
    return cf.match_detections(ROOT / "data/detection/truth.json", ROOT / "data/detection/eager.json")


def test_a_detectors_recall_is_of_all_its_objects(matches):
    found = cf.threshold(matches, recall=0.3).row(0, named=True)
    hits = matches.filter("correct", pl.col("score") >= found["threshold"]).height
    assert found["recall"] == near(hits / matches["all_objects"][0])
    assert found["false_positive_rate"] is None


@pytest.mark.parametrize(
    "options",
    [
        {"where": "image_id <= 20"},
        {"by": "size"},
        {"derive": {"half": "image_id % 2"}, "by": "half"},
        {"join": "images.parquet", "join_on": "image_id", "where": "night"},
    ],
)
def test_recall_is_null_where_the_objects_are_unknown(matches, options):
    write("images.parquet", matches.select(pl.col("image_id").unique()).with_columns(night=pl.col("image_id") % 2 == 0))
    for aim in ({"maximise": "f1"}, {"recall": 0.3}, {"cost": 2}):
        with pytest.warns(cf.CalframeWarning, match="Recall is null"):
            assert cf.threshold(matches, **aim, **options)["recall"].is_null().all()


def test_two_models_that_are_pooled_have_no_recall(matches):
    half = matches.filter(pl.col("score") > pl.col("score").quantile(0.8))
    with pytest.raises(cf.CalframeError, match="pools several models"):
        cf.threshold(pl.concat([half, half.with_columns(model=pl.lit("twin"))]), pool="model", maximise="f1")


def test_recall_is_null_by_a_column_of_the_users_own_unless_it_names_models_or_runs(matches):
    with pytest.warns(cf.CalframeWarning, match="Recall is null.*'sequence'"):
        found = cf.threshold(matches.with_columns(sequence=pl.col("image_id") % 20), by="sequence", maximise="f1")
    assert (found.height, found["recall"].count(), found["threshold"].count()) == (20, 0, 0)
    found = cf.threshold(matches.with_columns(run=1), by="run", maximise="f1")
    assert found.drop("run").equals(cf.threshold(matches, maximise="f1", where="score > 0.01"))


def test_chosen_categories_with_as_many_objects_are_not_taken_for_one(matches):
    with pytest.raises(cf.CalframeError, match="its recall is undefined"):
        cf.threshold(matches.with_columns(category_objects=9999), where="category != 'car'", maximise="f1")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows", [50, 200_000])
def test_aurc_is_the_mean_error_rate_from_the_top_down(shape, rows):
    data = risks(shape, rows)
    peer = data.join(by_scikit_learn(data), left_on="score", right_on="threshold")
    assert cf.summary(data, metrics="aurc")["aurc"].item() == near(1 - peer["precision"].mean(), 1e-6)


def test_aurc_by_hand_with_ties_and_weights():
    rows = frame([0.9, 0.6, 0.6, 0.2], [1, 1, 0, 0], w=[2, 1, 1, 1])
    assert cf.summary(rows, metrics="aurc")["aurc"].item() == near((0 + 1 / 3 + 1 / 3 + 2 / 4) / 4)
    assert cf.summary(rows, metrics="aurc", weight="w")["aurc"].item() == near((0 + 1 / 4 + 1 / 4 + 2 / 5) / 5)


def large_logits():
    rng = np.random.default_rng(0)
    logit = rng.normal(0, 40, 3000)
    return pl.DataFrame({"z": logit, "score": expit(logit / 20), "y": rng.random(3000) < expit((logit - 50) / 8)})


@pytest.mark.parametrize("cluster", [None, "index"])
def test_logits_whose_scores_round_to_1_keep_their_order_in_aurc_and_auc(cluster):
    figures = cf.summary(large_logits().with_row_index(), logits="z", label="y", metrics="aurc,auc", cluster=cluster)
    tamed = cf.summary(large_logits(), score="score", label="y", metrics="aurc,auc")
    assert figures.row(0) == near(tamed.row(0), 1e-3)


def test_no_events_have_no_best_f1():
    with pytest.warns(cf.CalframeWarning, match="no best F1, since there are no events"):
        assert cf.threshold(frame([0.2, 0.6], [0, 0]), maximise="f1")["threshold"].item() is None


def test_a_threshold_keeps_what_it_says_and_equal_scores_stay_together():
    rows = lopsided(30_000, power=1).with_columns(pl.col("score").round(2))
    for model, threshold, coverage, accuracy, low in cf.threshold(rows, accuracy=0.97, by="model").rows():
        own = rows.filter(model=model)
        kept = own.filter(pl.col("score") >= threshold)
        assert (coverage, accuracy) == near((kept.height / own.height, kept["correct"].mean()))
        assert 0.97 <= low < accuracy < 0.98


def test_no_threshold_is_null_with_a_note(run):
    with pytest.warns(cf.CalframeWarning, match="459 rows"):
        assert cf.threshold(frame([0.9] * 458, [1] * 458), accuracy=0.99).row(0) == (None,) * 4
    assert cf.threshold(frame([0.9] * 459, [1] * 459), accuracy=0.99)["coverage"].item() == 1
    run(f"threshold {DIGITS} --accuracy 0.9 --target score").refuses("--target")


@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize("aim", [{"maximise": "f1"}, {"cost": 2}, {"precision": 0.9}, {"recall": 0.9}])
@pytest.mark.parametrize("cluster", ["", "id"])
def test_large_logits_are_told_apart(scale, aim, cluster):
    rows = pl.DataFrame({"logit": [40.0 * scale, 60 * scale, -5] * 300, "y_true": [0, 1, 0] * 300}).with_row_index("id")
    found = cf.threshold(rows, logits="logit", cluster=cluster, **aim)
    assert found.select("f1", "logit_threshold", "threshold").rows() == [(1, 60 * scale, None)]


def test_a_threshold_on_logits_is_also_one_on_their_scores():
    rows = pl.DataFrame({"logit": [0.1, 3, 50, -np.inf] * 50, "y_true": [0, 1, 1, 0] * 50})
    assert cf.threshold(rows, logits="logit", maximise="f1").select("threshold", "logit_threshold").row(0) == near(
        (1 / (1 + np.exp(-3)), 3)
    )
    curve = cf.threshold(rows, logits="logit", curve=True)
    assert curve["logit_threshold"].to_list() == [-np.inf, 0.1, 3, 50]
    assert curve["threshold"].gather([0, 3]).to_list() == [0, 1]


@pytest.mark.parametrize(("top", "expected"), [(50, np.inf), (np.inf, None)])
def test_no_logit_reaches_a_threshold_that_keeps_nothing(top, expected):
    rows = pl.DataFrame({"logit": [-3.0, 2, top] * 10, "y_true": [1, 0, 0] * 10})
    with pytest.warns(cf.CalframeWarning):
        found = cf.threshold(rows, logits="logit", positive=1, cost=0.1)
    assert found.select("threshold", "logit_threshold").rows() == [(np.inf, expected)]
