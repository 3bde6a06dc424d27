"""Agreement with hotcoco, scikit-learn and netcal."""

import dataclasses
import json

import numpy as np
import polars as pl
import pytest
from hotcoco import metrics as hotcoco
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import brier_score_loss, log_loss

import calframe as cf
from calframe.engine import refiner
from tests.rows import ROOT, frame, near

SHAPES = {
    "lopsided": lambda rng, rows: rng.beta(6, 0.6, rows),
    "bimodal": lambda rng, rows: rng.beta(0.3, 0.3, rows),
    "two decimals": lambda rng, rows: rng.beta(2, 1, rows).round(2),
    "crowded near 1": lambda rng, rows: 1 / (1 + np.exp(-rng.normal(25, 8, rows))),
    "one narrow cluster": lambda rng, rows: 0.3 + rng.integers(0, 10**6, rows) * 1e-15,
}


@pytest.fixture(params=SHAPES)
def sample(request):
    rng = np.random.default_rng(1)
    score = SHAPES[request.param](rng, 3001)
    return score, rng.random(3001) < score * 0.9


@pytest.mark.parametrize("bins", [1, 7, 10, 100])
def test_figures_equal_hotcocos(sample, bins):
    expected = hotcoco.calibration_error(*sample, bins)
    assert cf.summary(frame(*sample), bins=bins).select("ece", "mce").row(0) == near(expected)
    curve = cf.arrays.calibration_curve(*sample, bins)
    assert cf.arrays.calibration_error(curve) == near(expected)
    assert [dataclasses.asdict(each) for each in curve] == [
        near(each) for each in hotcoco.calibration_curve(*sample, bins)
    ]


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
@pytest.mark.parametrize("bins", [1, 10, 15, 300])
def test_curves_equal_scikit_learns(sample, strategy, bins):
    accuracy, confidence = calibration_curve(sample[1], sample[0], n_bins=bins, strategy=strategy)
    curve = cf.calibration_curve(frame(*sample), bins=bins, edge_rule="right", strategy=strategy).filter(
        pl.col("count") > 0
    )
    assert curve["avg_accuracy"].to_numpy() == near(accuracy)
    assert curve["avg_confidence"].to_numpy() == near(confidence)


def test_quantile_edges_are_numpys_to_the_last_bit_even_in_many_passes(sample, monkeypatch):
    monkeypatch.setattr(refiner, "CELLS_PER_SCAN", 1)
    curve = cf.calibration_curve(frame(*sample), bins=13, strategy="quantile")
    assert [0, *curve["bin_upper"]][1:] == np.percentile(sample[0], np.linspace(0, 1, 14) * 100)[1:].tolist()


def test_scikit_learn_scores_with_weights(sample):
    score, correct, weight = sample[0].clip(1e-9, 1 - 1e-9), sample[1], np.linspace(0.1, 3, 3001)
    table = cf.summary(frame(score, correct, w=weight), weight="w", metrics="brier,log_loss")
    assert table.row(0)[1:] == near(
        [each(correct, score, sample_weight=weight) for each in (brier_score_loss, log_loss)]
    )


def test_the_corp_decomposition_uses_scikit_learns_isotonic_fit():
    rng = np.random.default_rng(2)
    score = rng.beta(2, 1, 900).round(2)
    correct = rng.random(900) < score**2
    brier, best = (brier_score_loss(correct, q) for q in (score, IsotonicRegression().fit_transform(score, correct)))
    table = cf.summary(frame(score, correct), metrics="mcb,dsc,unc")
    assert table.row(0)[1:] == near((brier - best, correct.var() - best, correct.var()))


@pytest.mark.slow
def test_ece_equals_netcals_under_the_left_edge_rule():
    cases = [json.loads(line) for line in (ROOT / "tests/stored/netcal.jsonl").read_text().splitlines()]
    assert len(cases) >= 150
    differ_under_floor = 0
    for case in cases:
        rows = frame(case["score"], case["correct"])
        left, floor = (
            cf.summary(rows, bins=case["bins"], edge_rule=rule, metrics=["ece"])["ece"].item()
            for rule in ("left", "floor")
        )
        assert left == near(case["ece"])
        assert case["on_edges"] or floor == near(case["ece"])
        differ_under_floor += floor != near(case["ece"])
    assert differ_under_floor, "the cases on edges should tell the rules apart"
