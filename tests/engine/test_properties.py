"""What holds for any rows."""

import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import calframe as cf
from calframe.metrics.catalogue import CATALOGUE
from tests.rows import assert_same, lopsided

scores = st.floats(0, 1).map(lambda u: 1 - u**3) | st.integers(0, 20).map(lambda n: n / 20)
tables = st.lists(
    st.tuples(scores, st.booleans(), st.sampled_from(["a", "b", None]), st.integers(1, 4)), min_size=1, max_size=40
).map(
    lambda rows: pl.DataFrame(
        rows, {"score": pl.Float64, "correct": pl.Boolean, "key": pl.String, "w": pl.Int64}, orient="row"
    )
)
binnings = st.fixed_dictionaries(
    {
        "bins": st.integers(1, 12),
        "edge_rule": st.sampled_from(["floor", "left", "right"]),
        "strategy": st.sampled_from(["uniform", "quantile"]),
    }
)
POINT_FIGURES = "accuracy,confidence,ece,mce,l2,brier,kuiper,mcb,dsc,unc"


@given(tables, binnings)
def test_counts_partition_the_rows_and_means_lie_in_their_bins(rows, binning):
    curve = cf.calibration_curve(rows, by="key", **binning)
    assert curve["count"].sum() == rows.height
    assert curve.height == rows["key"].n_unique() * binning["bins"]
    occupied = curve.filter(pl.col("count") > 0)
    assert occupied.select(
        pl.col("avg_confidence").is_between(pl.col("bin_lower") - 1e-12, pl.col("bin_upper") + 1e-12).all()
    ).item()
    assert occupied.select(pl.col("avg_accuracy").is_between("accuracy_low", "accuracy_high").all()).item()


@given(tables, binnings)
def test_figures_are_ordered(rows, binning):
    low, ece, high, l2, mce = cf.summary(rows, metrics="ece_low,ece,ece_high,l2,mce", **binning).row(0)[1:]
    assert 0 <= low <= ece <= high <= 1
    assert ece - 1e-12 <= l2 <= mce + 1e-12 <= 1 + 1e-12


@given(tables, binnings, st.integers(1, 15))
def test_row_order_and_splitting_into_files_change_nothing(rows, binning, size):
    with tempfile.TemporaryDirectory() as folder:
        for number, part in enumerate(rows.sample(fraction=1, shuffle=True, seed=size).iter_slices(size)):
            part.write_parquet(Path(folder) / f"{number}.parquet")
        assert_same(cf.summary(folder, by="key", **binning), cf.summary(rows, by="key", **binning))


@given(tables, binnings)
def test_weight_k_equals_k_repeated_rows(rows, binning):
    repeated = rows.select(pl.all().repeat_by("w").explode())
    weighted = cf.summary(rows, by="key", weight="w", metrics=POINT_FIGURES, **binning)
    assert_same(weighted.drop("count"), cf.summary(repeated, by="key", metrics=POINT_FIGURES, **binning).drop("count"))


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_small_equal_weights_are_no_weights(strategy):
    rows, options = lopsided(), {"metrics": list(CATALOGUE), "strategy": strategy}
    assert_same(cf.summary(rows, weight=pl.lit(1 / 2000), **options), cf.summary(rows, **options), 1e-9)


@given(tables, binnings)
def test_a_grouped_result_equals_each_group_alone(rows, binning):
    options = {"metrics": f"{POINT_FIGURES},ece_low,ece_high,smooth_ece,kuiper_p", **binning}
    alone = [cf.summary(part, **options) for part in rows.sort("key").partition_by("key")]
    assert_same(cf.summary(rows, by="key", **options).drop("key"), pl.concat(alone), 1e-9)


@pytest.mark.parametrize("name", ["score", "cell", "key_0", "whole", "valid", "weight", "*", "^a.*$", "a.b"])
def test_a_key_may_have_any_name_but_an_outputs(name):
    rows = lopsided(200).rename({"score": "p"})
    expected = cf.summary(rows, score="p", by=["category", "model"], strategy="quantile").rename({"model": name})
    assert_same(
        cf.summary(rows.rename({"model": name}), score="p", by=["category", name], strategy="quantile"), expected
    )
