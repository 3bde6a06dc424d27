"""Comparing like with like, and what a verdict says."""

import numpy as np
import polars as pl
import pytest

import calframe as cf
from tests.analysis.examples import models
from tests.rows import assert_same, frame, lines, near, one_model, write

EASY = one_model(1000, power=1)
HARD = one_model(1000, 1, power=8).with_columns(pl.col("id") + 1000)
ALL = pl.concat([EASY, HARD])
DIFFER = "examples differ.*the 1,000 examples that they all have"


@pytest.mark.parametrize("id", ["id", None])
def test_models_are_compared_on_the_examples_that_they_share(id, tmp_path):
    rows = models(a=ALL, b=EASY)
    for call in (lambda: cf.compare(rows, id=id), lambda: cf.gate(EASY, against=ALL, margin=0, id=id)):
        with pytest.warns(cf.CalframeWarning, match=DIFFER):
            assert call().select("difference", "ece_baseline").row(0) == near((0, cf.summary(EASY)["ece"].item()))
    with pytest.warns(cf.CalframeWarning, match=DIFFER):
        assert cf.rank(rows.lazy(), id=id).collect().select("count", "rank").rows() == [(1000, 1)] * 2
    assert cf.compare(rows, id="")["verdict"].item() == "better"


@pytest.mark.slow
def test_the_report_is_on_the_shared_examples(tmp_path):
    with pytest.warns(cf.CalframeWarning, match=DIFFER):
        cf.write_report(models(a=ALL, b=EASY), "r.html")
    assert "<td>2,000</td>" not in (tmp_path / "r.html").read_text()


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("wide", [False, True])
def test_an_example_that_one_model_dropped_counts_for_none(wide):
    gaps = pl.when(pl.col("id") < 1000).then("score")
    rows = ALL.with_columns(b=gaps).drop("id") if wide else models(a=ALL, b=ALL.with_columns(gaps))
    with pytest.warns(cf.CalframeWarning, match=DIFFER):
        found = cf.compare(rows, invalid="drop", **({"score": ["score", "b"]} if wide else {}))
    assert found.select("difference", "dropped").row(0) == (near(0), 1000)


def test_groups_and_conditions_on_what_a_model_said_keep_their_own_examples():
    rows = models(a=EASY, b=one_model(1000, 2, power=1))
    for options in ({"where": "score > 0.9"}, {"by": "sure", "derive": {"sure": "score > 0.9"}}):
        expected = cf.summary(rows, metrics="ece", **options).filter(model="b")["ece"]
        assert cf.compare(rows, **options)["ece_candidate"].to_list() == near(expected.to_list())


def test_dumps_with_other_examples_are_independent_samples():
    other = EASY.with_columns(pl.col("id") + 900)
    assert_same(cf.gate(other, against=EASY, margin=0.1), cf.gate(other, against=EASY, margin=0.1, id=""))
    assert_same(cf.compare(models(a=EASY, b=other)), cf.compare(models(a=EASY, b=other), id=""))


def test_a_mean_is_over_the_categories_that_every_model_has():
    rows = models(a=ALL.with_columns(dataset=pl.col("id") // 500), b=EASY.with_columns(dataset=pl.col("id") // 500))
    with pytest.warns(cf.CalframeWarning, match="leaves out 2 values of 'dataset'"):
        assert cf.compare(rows, average="dataset").select("difference", "groups").row(0) == (near(0), 2)


def test_a_gate_keeps_apart_in_both_dumps_what_it_finds_in_one():
    old, new = models(a=EASY, b=EASY), models(a=EASY)
    with pytest.warns(cf.CalframeWarning, match="no usable rows"):
        assert cf.gate(new, against=old, margin=0.1).select("model", "verdict").rows() == [("a", "pass"), ("b", "fail")]


@pytest.mark.filterwarnings("ignore::calframe.CalframeWarning")
@pytest.mark.parametrize("metric", ["ece", "brier", "auc"])
@pytest.mark.parametrize(
    "options", [{}, {"id": ""}, {"cluster": pl.col("id") // 60}, {"level": 0.8, "per_group": True}]
)
def test_the_p_value_agrees_with_the_verdict_and_the_interval_stays_in_range(metric, options):
    noise = np.random.default_rng(0).random(1000)
    other = EASY.with_columns(
        pl.when(pl.col("id") % 20 * 0.08 > noise).then(1 - pl.col("score")).otherwise("score").alias("score")
    )
    found = cf.compare(models(a=EASY, b=other, c=EASY), by=(pl.col("id") % 20).alias("part"), metric=metric, **options)
    judged = found.drop_nulls("difference_low")
    assert judged.height == found["p_value"].count()
    assert ((judged["p_value"] < 1 - options.get("level", 0.95)) == (judged["verdict"] != "undecided")).all()
    assert metric == "auc" or judged["verdict"].n_unique() > 1
    assert judged.select(pl.all_horizontal(pl.col("difference_low", "difference_high").abs() <= 1).all()).item()


def test_an_undecided_gate_stops_a_release_that_looks_bad_or_cannot_be_judged(ask):
    lines("score,correct / .99,0 / .99,1 / .99,0", "few.csv")
    write("one.parquet", frame(0.9, [False] * 1000, site=0))
    for flags in (
        "few.csv --max-ece 0.02",
        "few.csv --require 'accuracy >= 0.6'",
        "one.parquet --max-ece 0.02 --cluster site",
    ):
        result = ask(f"gate {flags}")
        assert (result.code, '"undecided"' in result.out) == (1, True)
    assert ask("gate few.csv --require 'accuracy >= 0.3'").code == 0
    lines("score,correct / .99,1 / .99,1 / .99,0", "old.csv")
    codes = [
        ask(f"gate {new} --against {old} --metric accuracy --margin 0.1").code
        for new, old in (("few.csv", "old.csv"), ("old.csv", "few.csv"))
    ]
    assert codes == [1, 0]


def test_runs_are_compared_on_shared_examples_unless_each_drew_its_own():
    runs = pl.concat(ALL.with_columns(seed=seed) for seed in range(3))
    with pytest.warns(cf.CalframeWarning, match="the 1,500 examples"):
        short = cf.compare(models(a=runs, b=runs.filter((pl.col("seed") > 0) | (pl.col("id") < 1500))))
    assert short["difference"].item() == near(0)
    drawn = runs.filter(np.random.default_rng(0).random(runs.height) < 0.3)
    found = cf.compare(models(a=drawn, b=drawn), runs="seed")
    assert found["ece_baseline"].item() == near(cf.summary(drawn, runs="seed")["ece"].item())
