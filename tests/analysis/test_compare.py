"""`compare`: differences between models, on any metric."""

import logging
import math

import numpy as np
import polars as pl
import pytest
from scipy import stats

import calframe as cf
from calframe.core.hashing import BLOCKS, hash_to_bucket, stable_hash
from tests.analysis.examples import GOOD, SHUFFLED, interval_by_formula, jackknife, models
from tests.rows import DIGITS, assert_same, frame, lopsided, near


def test_the_paired_interval_follows_the_formulas():
    a, b = (lopsided(seed=seed, power=power).with_columns(model=seed) for seed, power in ((0, 1.2), (1, 2)))
    (ece_a, bias_a, _, without_a, freedom), (ece_b, bias_b, _, without_b, _) = (
        interval_by_formula(a, False),
        interval_by_formula(b, False),
    )
    half = stats.t.ppf(0.975, freedom) * math.sqrt(jackknife(without_b - without_a) + (4 / 2000) ** 2)
    difference, bias = ece_b - ece_a, 7 / 6 * (bias_b - bias_a)
    row = cf.compare(pl.concat([a, b]), id="id").row(0, named=True)
    assert (row["difference_low"], row["difference_high"]) == near(
        (difference - max(bias, 0) - half, difference + max(-bias, 0) + half)
    )
    assert row["verdict"] == "worse"
    assert row["accuracy_candidate"] == near(b["correct"].mean())
    assert cf.gate(b, against=a, margin=0, id="id")["difference_high"].item() == near(
        difference + 7 / 6 * bias_a + half
    )


@pytest.mark.filterwarnings("ignore:.*Brier score is worse")
def test_compare_takes_every_pair_or_a_baseline_and_widens_for_their_number():
    pairs = cf.compare(DIGITS, id="example_id")
    against = cf.compare(DIGITS, id="example_id", baseline="logistic")
    assert pairs.height == 6
    assert against["baseline"].to_list() == ["logistic"] * 3
    assert (pairs.head(3)["difference_low"] < against["difference_low"]).all()
    with pytest.raises(cf.CalframeError, match=r"'nope' is not in.*'logistic'"):
        cf.compare(DIGITS, baseline="nope")
    with pytest.raises(cf.CalframeError, match="two or more"):
        cf.compare(DIGITS, where="model = 'logistic'")


def test_compare_says_how_it_paired(caplog):
    rows = pl.concat(lopsided(500).with_columns(model=pl.lit(name)) for name in "ab")
    with caplog.at_level(logging.INFO, "calframe"):
        cf.compare(rows.drop("id"))
    assert "independent" in caplog.text
    assert cf.compare(rows, id="id").select("difference_low", "difference_high", "verdict").row(0) == (
        near(0, 1e-8),
        near(0, 1e-8),
        "undecided",
    )
    with pytest.warns(cf.CalframeWarning, match="examples differ"):
        cf.compare(rows.with_columns(id=pl.when(model="b", id=7).then(9999).otherwise("id")), id="id")
    assert_same(cf.compare(rows, id=pl.col("id") // 2), cf.compare(rows, cluster=pl.col("id") // 2))
    cf.compare(rows, id=pl.col("id") // 2, by=(pl.col("id") % 2).alias("half"))


def test_a_model_that_a_group_lacks_is_undecided_there():
    rows = lopsided().filter((pl.col("model") != "c") | (pl.col("category") > 0))
    absent = cf.compare(rows, by="category").filter(category=0, candidate="c")
    assert absent.select("difference", "verdict").rows() == [(None, "undecided")] * 2


def test_twenty_lucky_rows_decide_nothing():
    rows = frame([0.9] * 20, [1] * 20, id=range(20))
    assert cf.compare(models(a=rows, b=rows.with_columns(score=1.0)), id="id")["verdict"].item() == "undecided"


def test_a_paired_difference_in_brier_follows_the_formula():
    losses = [(each["score"] - each["correct"]).to_numpy() ** 2 for each in (GOOD, SHUFFLED)]
    block = GOOD.select(hash_to_bucket(stable_hash(pl.col("id"), pl.Int64()), BLOCKS)).to_series().to_numpy()
    sizes, change = np.bincount(block), losses[1] - losses[0]
    shifts = (change.mean() * sizes - np.bincount(block, change)) / (4000 - sizes)
    floor = (2 / 4000) ** 2 * min(1, 4 * (np.bincount(block, GOOD["score"] - SHUFFLED["score"]) ** 2).sum() / 4000)
    half = stats.t.ppf(0.975, 4000**2 / (sizes**2).sum() - 1) * np.sqrt(255 * shifts.var() + floor)
    row = cf.compare(models(a=GOOD, b=SHUFFLED), metric="brier", id="id").row(0, named=True)
    assert (row["difference_low"], row["difference_high"]) == near((change.mean() - half, change.mean() + half))


@pytest.mark.parametrize(("metric", "sign"), [("brier", 1), ("log_loss", 1), ("auc", -1)])
@pytest.mark.parametrize("id", [None, "id"])
def test_a_shuffled_model_is_worse_whichever_way_the_metric_runs(metric, sign, id):
    row = cf.compare(models(a=GOOD, b=SHUFFLED), metric=metric, id=id).row(0, named=True)
    assert row["verdict"] == "worse"
    assert np.sign(row["difference"]) == sign
    assert row["difference_low"] < row[f"{metric}_candidate"] - row[f"{metric}_baseline"] < row["difference_high"]
    assert cf.rank(models(z=GOOD, b=SHUFFLED), metric=metric, id=id).select("model", "rank_high").rows() == [
        ("z", 1),
        ("b", 2),
    ]
    verdicts = [
        cf.gate(new, against=old, metric=metric, margin=0.005, id=id)["verdict"].item()
        for new, old in ((SHUFFLED, GOOD), (GOOD, SHUFFLED))
    ]
    assert verdicts == ["fail", "pass"]


def test_whole_vectors_and_accuracy_can_be_compared():
    for metric in ("multiclass_brier", "accuracy"):
        assert cf.rank(DIGITS, probs="probs", metric=metric, id="example_id")["model"][-1] == "naive_bayes"
    with pytest.raises(cf.CalframeError, match="'auc'"):
        cf.compare(DIGITS, metric="mce")


def test_an_infinite_loss_is_worse():
    certain = GOOD.with_columns(score=1.0)
    with pytest.warns(cf.CalframeWarning, match="infinite"):
        assert cf.gate(certain, against=GOOD, metric="log_loss", margin=0.1, id="id")["verdict"].item() == "fail"


@pytest.mark.filterwarnings("ignore:The scores run against")
def test_auc_gives_no_verdict_on_under_ten_events():
    rows = frame(np.linspace(0, 1, 200), [0] * 191 + [1] * 9, id=range(200))
    assert (
        cf.compare(models(a=rows, b=rows.with_columns(score=1 - pl.col("score"))), metric="auc", id="id")[
            "verdict"
        ].item()
        == "undecided"
    )


def test_groups_widen_the_intervals_unless_each_is_judged_alone():
    rows = lopsided(6000)
    together, apart = (cf.compare(rows, by="category", per_group=alone) for alone in (False, True))
    assert (together["difference_low"] < apart["difference_low"]).all()
    assert_same(apart.filter(category=0).drop("category"), cf.compare(rows.filter(category=0)))
    together, apart = (
        cf.gate(rows, pool="model", by="category", max_ece=0.03, per_group=alone) for alone in (False, True)
    )
    assert (together["ece_low"] < apart["ece_low"]).all()
    assert together["ece_high"].to_list() == near(apart["ece_high"].to_list())
