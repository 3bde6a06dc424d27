"""What holds for any rows."""

import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import calframe as cf
from calframe.io.runner import Runner
from calframe.prepare.inputs import as_dataset
from tests.rows import ON_ANY_ROWS, assert_same, lopsided

pytestmark = pytest.mark.slow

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
).map(lambda binning: binning | {"edge_rule": "right"} if binning["strategy"] == "quantile" else binning)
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
def test_ece_is_at_most_l2_which_is_at_most_mce(rows, binning):
    low, ece, high, l2, mce = cf.summary(rows, metrics="ece_low,ece,ece_high,l2,mce", **binning).row(0)[1:]
    assert 0 <= low <= ece <= high <= 1
    assert ece - 1e-12 <= l2 <= mce + 1e-12 <= 1 + 1e-12


score, w = pl.col("score"), pl.col("w")
expressions = st.fixed_dictionaries(
    {},
    optional={
        "where": st.sampled_from(
            ["w = max(w)", "w > 1 OR key = 'a'", score >= score.median(), w == w.min().over("key")]
        ),
        "weight": st.sampled_from(["w", 1 / pl.len().over("key"), w / w.sum()]),
        "score": st.sampled_from([score / score.max().clip(0.01), score.rank() / pl.len(), 1 - score]),
        "by": st.sampled_from(["key", ["key", "w"], (w > w.mean()).alias("heavy"), pl.len().over("key").alias("size")]),
        "derive": st.sampled_from([{"score": "score * w / max(w)"}, {"correct": score > score.mean()}]),
    },
)


@pytest.mark.filterwarnings("ignore:There are no rows")
@given(tables, binnings, expressions, st.integers(1, 15))
def test_one_answer_however_the_rows_are_stored(rows, binning, options, size):
    options |= {"metrics": f"{POINT_FIGURES},ece_low,ece_high", **binning}
    expected = cf.summary(rows, **options)
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        # Small files are otherwise read together.
        patch.setattr("calframe.io.dataset._LARGE_ROWS", 0)
        folder = Path(name)
        (folder / "parts").mkdir()
        parts = list(rows.sample(fraction=1, shuffle=True, seed=size).iter_slices(size))
        for number, part in enumerate(parts):
            part.write_parquet(folder / "parts" / f"{number}.parquet")
        assert len(Runner().partitions(as_dataset(folder / "parts"))) == len(parts)
        rows.write_parquet(folder / "one.parquet")
        rows.write_csv(folder / "one.csv")
        for source in (
            rows.lazy(),
            folder / "one.parquet",
            folder / "parts",
            cf.scan(folder / "parts"),
            folder / "one.csv",
        ):
            assert_same(cf.summary(source, **options).lazy().collect(), expected, 1e-9)


@given(tables, binnings)
def test_weight_k_equals_k_repeated_rows(rows, binning):
    repeated = rows.select(pl.all().repeat_by("w").explode())
    weighted = cf.summary(rows, by="key", weight="w", metrics=POINT_FIGURES, **binning)
    assert_same(weighted.drop("count"), cf.summary(repeated, by="key", metrics=POINT_FIGURES, **binning).drop("count"))


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_small_equal_weights_are_no_weights(strategy):
    rows, options = lopsided(), {"metrics": ON_ANY_ROWS, "strategy": strategy}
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
