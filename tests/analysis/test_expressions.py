"""`cf.metric`, held to `summary` in each of polars' contexts."""

import math
import pickle
import traceback
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import calframe as cf
from calframe.core.binning import Binning
from calframe.metrics.catalogue import CATALOGUE
from tests.rows import ROOT, assert_same, frame, lopsided, near

FROM_SUMS = [name for name, each in CATALOGUE.items() if each.grid in ("bin", "any") and not each.needs_vectors]
SOME = ["ece", "ece_high", "mce", "brier_low", "direction"]


def summarise(rows, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cf.CalframeWarning)
        return cf.summary(rows, score="score", correct="correct", cluster="", **options).drop("count")


def test_the_metrics_with_an_expression_are_those_that_the_docs_say_come_from_sums():
    rows = [line.split("|") for line in (ROOT / "docs/metrics.md").read_text().splitlines() if "| sums |" in line]
    documented = {name.strip(" `") for row in rows for name in row[1].split(",")}
    assert set(FROM_SUMS) == documented - {"multiclass_log_loss", "multiclass_brier"}


@pytest.mark.slow
@given(
    seed=st.integers(0, 1000),
    size=st.sampled_from([1, 7, 300, 3000]),
    bins=st.sampled_from([1, 7, 10, [0, 0.3, 0.9, 1], "logit"]),
    edge_rule=st.sampled_from(["floor", "left", "right"]),
    weights=st.sampled_from([None, "even", "by outcome"]),
    dtype=st.sampled_from([pl.Float32, pl.Float64]),
    decimals=st.sampled_from([1, 9]),
    is_rare=st.booleans(),
)
def test_every_metric_is_that_of_summary(seed, size, bins, edge_rule, weights, dtype, decimals, is_rare):
    rng = np.random.default_rng(seed)
    score = rng.beta(*((0.3, 20) if is_rare else (2, 1)), size).round(decimals)
    correct = rng.random(size) < score ** rng.uniform(0.7, 1.3)
    weight = np.where(correct, 1, 9) if weights == "by outcome" else rng.integers(0, 4, size) / 2
    rows = frame(pl.Series(score, dtype=dtype), correct, w=weight, key=rng.choice(["a", "b"], size))
    options = {"bins": bins, "edge_rule": edge_rule, "weight": weights and "w", "level": 0.9}
    names = [name for name in FROM_SUMS if not (weights and CATALOGUE[name].needs_iid_rows)]
    found = rows.lazy().group_by("key").agg(cf.metric(name, **options) for name in names).sort("key").collect()
    assert_same(found, summarise(rows, by="key", metrics=names, **options), 1e-7)


@pytest.mark.parametrize("edge_rule", ["floor", "left", "right"])
@pytest.mark.parametrize("bins", [3, 10, 15, 49, 1000, "logit"])
def test_each_bin_starts_at_the_very_double_where_its_index_does(bins, edge_rule):
    binning = Binning.of(bins, edge_rule)
    starts = np.array(binning.least_scores[1:])
    for scores, first in ((starts, 1), (np.nextafter(starts, 0), 0)):
        found = pl.select(binning.index(pl.lit(pl.Series(scores)))).to_series()
        assert found.to_list() == list(range(first, first + len(starts)))


@pytest.mark.parametrize("name", SOME)
def test_it_works_in_each_context(name):
    rows, metric = lopsided(600).drop("model"), cf.metric(name)
    by_category = summarise(rows, by="category", metrics=name)
    assert_same(rows.select(metric), summarise(rows, metrics=name))
    assert_same(rows.select("category", metric.over("category")).unique().sort("category"), by_category)
    blocks = summarise(rows, by=pl.col("id") // 200 * 200, metrics=name)
    assert_same(rows.group_by_dynamic("id", every="200i").agg(metric), blocks)
    windows = rows.rolling("id", period="200i").agg(metric)
    assert_same(windows[199::200].drop("id"), blocks.drop("id"))
    pair = pl.element().struct
    wide = rows.with_columns(pair=pl.struct("score", "correct"), all=1).pivot(
        "category", index="all", values="pair", aggregate_function=cf.metric(name, pair["score"], pair["correct"])
    )
    assert_same(wide.select("0", "1", "2", "3").transpose(column_names=[name]), by_category.drop("category"))


def test_no_rows_give_null():
    nothing = frame([0.5], [True], key=1).clear()
    assert set(nothing.select(map(cf.metric, FROM_SUMS)).row(0)) == {None}
    assert nothing.group_by("key").agg(map(cf.metric, SOME)).shape == (0, 6)


def test_it_takes_expressions_and_text_and_can_be_pickled():
    rows = pl.LazyFrame({"p": ["25%", "0,75"], "y": ["no", "yes"], "outcome": 5, "weight": None})
    query = rows.select(cf.metric("brier", "p", "y"), cf.ece(pl.lit(0.5).repeat_by(2).explode(), pl.col("y") == "yes"))
    assert pickle.loads(pickle.dumps(query)).collect().row(0) == near((0.0625, 0))


def test_an_input_may_hold_infinity_or_a_function():
    score = pl.col("score").map_batches(lambda values: values / 2, pl.Float64, is_elementwise=True).clip(0, math.inf)
    assert frame([0.5, 1.0], [0, 1]).select(cf.metric("brier", score)).item() == (0.0625 + 0.25) / 2


def test_a_wrong_score_of_one_makes_the_log_loss_infinite():
    assert frame([1.0, 0.5], [0, 1]).select(cf.metric("log_loss")).item() == math.inf


@pytest.mark.parametrize("name", ["auc", "slope", "smooth_ece", "kuiper", "multiclass_brier", "ece_sd", "risk"])
def test_another_metric_points_to_summary(name):
    with pytest.raises(cf.CalframeError, match=rf'cf.summary\(.*metrics="{name}"'):
        cf.metric(name)


@pytest.mark.parametrize(
    "refused",
    [
        lambda rows: cf.summary(rows),
        lambda rows: cf.summary(rows, by="nothing"),
        lambda rows: cf.summary(rows.lazy()).collect(),
        lambda rows: cf.rank(rows.lazy(), across="correct").collect(),
        lambda rows: rows.select(cf.ece()),
        lambda rows: cf.scan("nowhere"),
        lambda rows: cf.plot.reliability(rows),
    ],
)
def test_a_refusal_shows_at_most_two_frames_of_calframe(refused, monkeypatch):
    def count_frames():
        with pytest.raises(cf.CalframeError) as caught:
            refused(frame([2.0, 0.5], [1, 0]))
        return "".join(traceback.format_exception(caught.value)).count("src/calframe")

    few = count_frames()
    assert few <= 2
    monkeypatch.setenv("CALFRAME_DEBUG", "1")
    assert count_frames() > few


@pytest.mark.parametrize("name", [*SOME, "accuracy", "oe_ratio", "mce_count"])
@pytest.mark.parametrize(
    "given", [{"weight": pl.lit(2)}, {"score": pl.col("correct").mean()}, {"weight": pl.col("id") / pl.col("id").sum()}]
)
def test_a_literal_or_an_aggregate_counts_for_every_row(name, given):
    rows, ((option, value),) = lopsided(300).drop("model"), given.items()
    stored = rows.with_columns(value.over("category").alias(option))
    expected = summarise(stored, by="category", metrics=name, weight="weight" if option == "weight" else None)
    for table in (rows, rows.lazy()):
        found = table.group_by("category").agg(cf.metric(name, **given)).lazy().sort("category").collect()
        assert_same(found, expected, 1e-9)


def test_bad_rows_are_counted_in_one_group_however_often_polars_repeats_it():
    rows = frame([0.2, None, 0.6, 0.9], [0, 1, 1, 1], key=[1, 1, 2, 2])
    with pytest.raises(cf.CalframeError, match=r"1 of 2 rows .* null, in a group"):
        rows.lazy().select(cf.ece().over("key")).collect()
