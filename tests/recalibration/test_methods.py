"""Scores of exactly 0 and 1, the beta map, and choosing a method."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import calframe as cf
from tests.rows import assert_same, frame, near, write

pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows", "ignore:log_loss_before is infinite")
CURVES = ["temperature", "platt", "beta"]


def events_at(events, rows=1000):
    """So many rows at each score, with these many events among them."""
    return frame(np.repeat(list(events), rows), [at < count for count in events.values() for at in range(rows)])


def drawn(truth, rows=20_000, seed=0):
    rng = np.random.default_rng(seed)
    score = rng.uniform(0.001, 0.999, rows)
    return frame(score, rng.random(rows) < truth(score))


def logit(score):
    return np.log(score / (1 - score))


@pytest.mark.parametrize("method", CURVES)
def test_zeros_get_a_value_of_their_own_and_leave_the_curve_alone(method):
    fitted = cf.fit(events_at({0.0: 50, 0.2: 200, 0.8: 800}), method=method)
    at_zero = (50 + 0.2) / 1001
    assert fitted.predict([0, 1e-9, 0.2, 0.8]).tolist() == near([at_zero, at_zero, 0.2, 0.8], 1e-6)
    assert fitted.report["at_zero"].item() == near(at_zero, 1e-6)


def test_an_end_stays_on_its_side_of_the_curve():
    fitted = cf.fit(events_at({0.0: 400, 0.2: 200, 0.8: 800, 1.0: 600}), method="platt")
    assert fitted.predict([0, 0.2, 0.8, 1]).tolist() == near([0.2, 0.2, 0.8, 0.8], 1e-6)


@pytest.mark.filterwarnings("ignore:The scores run against")
def test_reversed_scores_keep_their_ends_reversed():
    fitted = cf.fit(events_at({0.0: 950, 0.2: 800, 0.8: 200}), method="platt")
    assert fitted.predict([0, 0.2, 0.8]).tolist() == near([0.95, 0.8, 0.2], 1e-3)


@pytest.mark.parametrize("method", CURVES)
def test_hard_predictions_get_their_event_rates(method):
    assert cf.fit(events_at({0.0: 600, 1.0: 900}), method=method).predict([0, 1]).tolist() == near([0.6, 0.9], 1e-3)


def test_a_logit_whose_score_rounds_to_one_is_no_end():
    rows = drawn(lambda score: score).select("correct", z=logit(pl.col("score")) * 20)
    report = cf.fit(rows, logits="z", correct="correct", method="temperature").report
    assert report["temperature"].item() == near(20, 0.5)
    assert report["at_one"].item() is None


def test_beta_is_a_logistic_regression_on_two_logs():
    rows = drawn(lambda score: expit(0.5 * np.log(score) - 2 * np.log(1 - score) - 1))
    score = rows["score"].to_numpy()
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(np.log([score, 1 / (1 - score)]).T, rows["correct"])
    found = cf.fit(rows, method="beta").report.select("beta_a", "beta_b", "beta_c").row(0)
    assert found == near((*peer.coef_[0], peer.intercept_.item()), 1e-4)


def test_a_negative_slope_of_beta_is_held_at_zero():
    rows = drawn(lambda score: expit(-0.4 * np.log(score) - 2 * np.log(1 - score) - 2))
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(-np.log(1 - rows.select("score").to_numpy()), rows["correct"])
    found = cf.fit(rows, method="beta").report.select("beta_a", "beta_b", "beta_c").row(0)
    assert found == near((0, peer.coef_.item(), peer.intercept_.item()), 1e-4)


@pytest.mark.slow
def test_auto_takes_the_simplest_method_that_suits_each_group():
    truths = {
        "none": lambda score: score,
        "temperature": lambda score: expit(logit(score) / 2),
        "platt": lambda score: expit(logit(score) - 1),
        "beta": lambda score: expit(0.1 * np.log(score) - 2 * np.log(1 - score) - 1),
        "isotonic": lambda score: np.where(score < 0.3, 0.1, np.where(score < 0.7, 0.5, 0.9)),
    }
    rows = pl.concat(drawn(truth).with_columns(suited=pl.lit(name)) for name, truth in truths.items())
    fitted = cf.fit(rows, method="auto", by="suited")
    assert fitted.report["method"].to_list() == fitted.report["suited"].to_list()
    assert fitted.predict([0, 0.123, 1], suited="none").tolist() == [0, 0.123, 1]
    for method in (*CURVES, "isotonic"):
        alone = cf.fit(rows, method=method, by="suited").report["log_loss_after"]
        assert fitted.report[f"log_loss_{method}"].to_list() == near(alone.to_list())


def test_a_key_may_be_called_method():
    report = cf.fit(drawn(np.sqrt, 500).with_columns(method=pl.lit("ours")), method="platt", by="method").report
    assert report.select("method", "map_method").row(0) == ("ours", "platt")


def test_a_method_that_does_badly_suggests_auto(run):
    write("d.parquet", drawn(lambda score: score, 400))
    assert "calframe fit d.parquet -o m.json --method auto" in run("fit d.parquet --method isotonic -o m.json").err


@pytest.mark.parametrize(
    ("method", "lowest"), [("platt", 0.1), ("isotonic", 0), ("platt", 0), ("beta", 0.1), ("auto", 0.1)]
)
def test_every_file_has_the_newest_version(method, lowest):
    fitted = cf.fit(events_at({lowest: 50, 0.2: 200, 0.8: 700}), method=method)
    fitted.save("maps.json")
    assert json.loads(Path("maps.json").read_text())["format_version"] == 3
    assert_same(cf.load_recalibrator("maps.json").report, fitted.report)


def test_a_named_method_says_when_a_pooled_map_harms_a_small_group():
    large, small = drawn(lambda score: score**4, 3000), drawn(lambda score: score, 45)
    rows = pl.concat([large.with_columns(size=pl.lit("large")), small.with_columns(size=pl.lit("small"))])
    with pytest.warns(cf.CalframeWarning) as caught:
        cf.fit(rows, method="platt", by="size")
    said = " ".join(str(each.message) for each in caught)
    assert "makes brier worse in 1 of 2 groups ('small'). A pooled map need not suit" in said


def test_auto_says_when_it_could_try_nothing():
    with pytest.warns(cf.CalframeWarning) as caught:
        fitted = cf.fit(drawn(np.sqrt, 500).with_columns(site=1), method="auto", cluster="site")
    assert fitted.report["method"].item() == "none"
    assert any("No method could be tried" in str(each.message) for each in caught)


@pytest.mark.parametrize("method", ["isotonic", "platt"])
def test_a_dump_of_middling_size_keeps_its_map_on_fewer_cells(monkeypatch, method):
    rng = np.random.default_rng(0)
    score = np.r_[rng.beta(0.6, 0.4, 20_000), [0, 1] * 20]
    rows = frame(score, rng.random(len(score)) < 0.02 + 0.9 * score**2, key=rng.choice(["a", "b"], len(score)))
    fine = cf.fit(rows, by="key", method=method)
    monkeypatch.setattr("calframe.recalibration.score_fit._FEW_ROWS", 1000)
    merged = cf.fit(rows, by="key", method=method)
    assert_same(merged.apply(rows), fine.apply(rows), 1e-9 if method == "isotonic" else 1e-5)
    assert_same(*(each.report.select("count", "^.*_before$") for each in (merged, fine)), 1e-9)
    assert_same(*(each.report.select("brier_after") for each in (merged, fine)), 1e-3)


@pytest.mark.slow
def test_vectors_of_middling_size_keep_their_isotonic_maps_on_fewer_cells(monkeypatch):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    rows = pl.DataFrame({"logits": 1.5 * logits, "label": (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)})
    fine = cf.fit(rows, method="isotonic", classwise=True)
    monkeypatch.setattr("calframe.recalibration.score_fit._FEW_ROWS", 1000)
    merged = cf.fit(rows, method="isotonic", classwise=True)
    assert_same(merged.apply(rows), fine.apply(rows), 1e-9)
