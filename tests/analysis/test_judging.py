"""Comparisons on any metric, the leaderboard, and gates with rules."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import calframe as cf
from calframe.core.hashing import BLOCKS, hash_to_bucket, stable_hash
from tests.rows import DIGITS, LOANS, assert_same, frame, lopsided, near, write

GOOD = lopsided(4000, power=1).drop("model")
SHUFFLED = GOOD.with_columns(pl.col("score").shuffle(seed=0))


def models(**rows):
    return pl.concat(each.with_columns(model=pl.lit(name)) for name, each in rows.items())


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
    assert (row["verdict"], np.sign(row["difference"])) == ("worse", sign)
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
    together, apart = (cf.gate(rows, by="category", max_ece=0.03, per_group=alone) for alone in (False, True))
    assert ((together["ece_low"] < apart["ece_low"]).all(), together["ece_high"].to_list()) == (
        True,
        near(apart["ece_high"].to_list()),
    )


def test_a_leaderboard_in_each_group_with_ties_and_absent_models():
    rows = models(a=GOOD, b=GOOD, c=SHUFFLED.filter(category=0))
    table = cf.rank(rows.lazy(), by="category", metric="auc").filter(pl.col("category") < 2).collect()
    assert table.drop("count", "auc").rows() == [
        (0, "a", 1, 1, 2, True),
        (0, "b", 1, 1, 2, True),
        (0, "c", 3, 3, 3, False),
        (1, "a", 1, 1, 2, True),
        (1, "b", 1, 1, 2, True),
    ]
    assert cf.rank(models(a=GOOD)).select("rank", "rank_low", "rank_high", "tied_with_best").row(0) == (1, 1, 1, True)


def test_thirty_models_fit_on_a_screen(run):
    write(
        "d.parquet", models(**{f"checkpoint-{step}000": lopsided(200, seed=step).drop("model") for step in range(30)})
    )
    assert len(run("rank d.parquet --id id").out.splitlines()) <= 36


def test_rules_hold_in_every_group(ask):
    line = f"gate {LOANS} --label defaulted --where \"model = 'current'\" --by region"
    line += " --require 'auc >= 0.7' --require '1.2 >= oe_ratio'"
    result = ask(line)
    table = pl.read_json(result.out.encode())
    assert (result.code, table.columns) == (1, ["region", "rule", "count", "value", "low", "high", "verdict"])
    assert table.filter(pl.col("verdict") != "pass").select("region", "rule", "verdict").rows() == [
        ("south", "oe_ratio <= 1.2", "fail")
    ]


def test_a_rule_that_the_interval_straddles_is_undecided(run):
    write("d.parquet", GOOD)
    assert cf.gate(GOOD, require="0.99 <= slope <= 2", max_ece=0.5).select("rule", "verdict").rows() == [
        ("ece <= 0.5", "pass"),
        ("slope >= 0.99", "undecided"),
        ("slope <= 2", "pass"),
    ]
    assert [run(f"gate d.parquet --require 'slope >= 0.99' {strict}").code for strict in ("", "--strict")] == [0, 1]
    with pytest.warns(cf.CalframeWarning, match="cannot pass"):
        assert cf.gate(GOOD.clear(), require="auc >= 0.5", by="category")["verdict"].item() == "fail"


@pytest.mark.parametrize("rule", ["auc", "auc = 0.8", "ici <= 0.1", "auc >= high", "0.1 < auc < x", ""])
def test_a_rule_that_cannot_be_used_lists_those_that_can(rule):
    with pytest.raises(cf.CalframeError, match=r"with an interval are.*'oe_ratio'"):
        cf.gate(GOOD, require=rule)
