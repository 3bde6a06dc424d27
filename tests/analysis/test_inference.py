"""Intervals, comparisons, slices, gates and thresholds on fixed rows."""

import logging
import math

import numpy as np
import polars as pl
import pytest
from scipy import stats

import calframe as cf
from calframe.core.hashing import BLOCKS, hash_to_bucket, stable_hash
from tests.rows import DIGITS, assert_same, frame, lopsided, near, write

Z = stats.norm.ppf(0.975)


def by_the_book(rows, clustered):
    """The formulas on dense arrays: ECE, bias, total variance, the ECE without each block, and the freedom."""
    s, y = rows["score"].to_numpy(), rows["correct"].to_numpy()
    bins = np.minimum(s * 10, 9).astype(int)
    block = np.unique(rows.select(hash_to_bucket(stable_hash(pl.col("id"), pl.Int64()), BLOCKS)), return_inverse=True)[
        1
    ].ravel()
    sizes, n = np.bincount(block), len(s)
    parts = np.zeros((len(sizes), 10))
    np.add.at(parts, (block, bins), y - s)
    gaps, blocks = parts.sum(0), len(sizes)
    observed = np.bincount(bins, (y - s) ** 2, 10)
    if clustered:
        observed = blocks / (blocks - 1) * ((parts - np.outer(sizes / n, gaps)) ** 2).sum(0)
    variance = np.maximum(observed, np.bincount(bins, s * (1 - s), 10))
    deviation = np.sqrt(variance[variance > 0])
    t = np.maximum(np.abs(gaps[variance > 0]) / deviation - 1, 0)
    bias = (deviation * 2 * (stats.norm.pdf(t) - t * stats.norm.cdf(-t))).sum() / n
    return (
        np.abs(gaps).sum() / n,
        bias,
        variance.sum(),
        np.abs(gaps - parts).sum(1) / (n - sizes),
        n**2 / (sizes**2).sum() - 1,
    )


def jackknife(values):
    return (len(values) - 1) * values.var()


@pytest.mark.parametrize("clustered", [False, True])
def test_the_interval_follows_the_formulas(clustered):
    rows = lopsided(power=3).with_columns(pl.col("id") // 20)
    ece, bias, variance, without, freedom = by_the_book(rows, clustered)
    z = stats.t.ppf(0.975, freedom) if clustered else Z
    variance = max(variance, jackknife(without * 2000)) if clustered else variance
    expected = (ece - bias - z * math.sqrt(variance) / 2000, ece + z * math.sqrt(variance + 4) / 2000)
    assert cf.summary(rows, cluster="id" if clustered else None).select("ece_low", "ece_high").row(0) == near(expected)


def test_the_paired_interval_follows_the_formulas():
    a, b = (lopsided(seed=seed, power=power).with_columns(model=seed) for seed, power in ((0, 1.2), (1, 2)))
    (ece_a, bias_a, _, without_a, freedom), (ece_b, bias_b, _, without_b, _) = (
        by_the_book(a, False),
        by_the_book(b, False),
    )
    half = stats.t.ppf(0.975, freedom) * math.sqrt(jackknife(without_b - without_a) + (4 / 2000) ** 2)
    difference, bias = ece_b - ece_a, 7 / 6 * (bias_b - bias_a)
    row = cf.compare(pl.concat([a, b]), id="id").row(0, named=True)
    assert (row["difference_low"], row["difference_high"]) == near(
        (difference - max(bias, 0) - half, difference + max(-bias, 0) + half)
    )
    assert (row["verdict"], row["accuracy_candidate"]) == ("worse", near(b["correct"].mean()))
    assert cf.gate(b, against=a, margin=0, id="id")["difference_high"].item() == near(
        difference + 7 / 6 * bias_a + half
    )


def test_the_noise_floor_and_wilsons_interval():
    rows = frame([0.5] * 100, [1] * 60 + [0] * 40)
    assert cf.summary(rows)["noise_floor"].item() == near(math.sqrt(2 / math.pi * 25) / 100)
    wilson = stats.binomtest(60, 100).proportion_ci(0.9, method="wilson")
    assert cf.calibration_curve(rows, bins=1, level=0.9).select("accuracy_low", "accuracy_high").row(0) == near(
        tuple(wilson)
    )


def test_copies_of_a_row_in_one_cluster_do_not_narrow_a_bins_interval():
    rows = lopsided(60, power=6)
    widths = [
        cf.calibration_curve(data, bins=1, cluster=cluster)
        .select(pl.col("accuracy_high") - pl.col("accuracy_low"))
        .item()
        for data, cluster in ((rows, None), (pl.concat([rows] * 25), "id"), (pl.concat([rows] * 25), None))
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.2)
    assert widths[2] < widths[0] / 4


def test_a_bin_with_no_variance_does_not_reset_the_lower_end():
    rows = frame([0.55] * 400 + [1.0] * 100, [0] * 400 + [1] * 100)
    assert 0.3 < cf.summary(rows)["ece_low"].item() < 0.44


def test_directions():
    half = [1, 0] * 500
    rows = pl.concat(
        frame(score * (1000 // len(score)), half, model=name)
        for name, score in {"a": [0.8], "b": [0.2], "c": [0.2, 0.2, 0.8, 0.8], "d": [0.51]}.items()
    )
    assert cf.summary(rows, by="model", metrics="direction")["direction"].to_list() == [
        "overconfident",
        "underconfident",
        "mixed",
        "within noise",
    ]


@pytest.mark.parametrize(
    "types", [(pl.Int16, pl.UInt64, pl.Float64), (pl.String, pl.Categorical, pl.Enum(map(str, range(100))))]
)
def test_clusters_do_not_depend_on_the_ids_type(types):
    ids = (pl.col("id") // 20).cast(types[0])
    first, *others = (cf.summary(lopsided(), cluster=ids.cast(dtype)) for dtype in types)
    for other in others:
        assert_same(other, first)


def test_few_clusters_get_a_warning_and_one_gets_no_interval():
    cf.summary(lopsided(), cluster=pl.col("id") % 30)
    with pytest.warns(cf.CalframeWarning, match="fewer than 30 clusters"):
        cf.summary(lopsided(), cluster=pl.col("id") % 29)
    with pytest.warns(cf.CalframeWarning, match="fewer than 30 clusters"):
        assert cf.summary(lopsided(), cluster=pl.col("id") * 0).select("ece_low", "ece_high").row(0) == (None, None)
    with pytest.warns(cf.CalframeWarning, match="kuiper_p is null"):
        assert cf.summary(lopsided(), cluster="id", metrics="kuiper_p")["kuiper_p"].item() is None


@pytest.mark.filterwarnings("ignore:.*Brier score is worse")
def test_compare_takes_every_pair_or_a_baseline_and_widens_for_their_number():
    pairs = cf.compare(DIGITS, id="example_id")
    against = cf.compare(DIGITS, id="example_id", baseline="logistic")
    assert (pairs.height, against["baseline"].to_list()) == (6, ["logistic"] * 3)
    assert (pairs.head(3)["difference_low"] < against["difference_low"]).all()
    with pytest.raises(cf.CalframeError, match=r"'nope' is not in.*'logistic'"):
        cf.compare(DIGITS, baseline="nope")
    with pytest.raises(cf.CalframeError, match="two or more"):
        cf.compare(DIGITS, where="model = 'logistic'")


def test_compare_says_how_it_paired(caplog):
    rows = pl.concat(lopsided(500).with_columns(model=pl.lit(name)) for name in "ab")
    with caplog.at_level(logging.INFO, "calframe"):
        cf.compare(rows)
    assert "independent" in caplog.text
    assert cf.compare(rows, id="id").select("difference_low", "difference_high", "verdict").row(0) == (
        near(0, 1e-8),
        near(0, 1e-8),
        "undecided",
    )
    with pytest.warns(cf.CalframeWarning, match="examples differ"):
        cf.compare(rows.with_columns(id=pl.when(model="b", id=7).then(9999).otherwise("id")), id="id")
    with pytest.warns(cf.CalframeWarning, match="Ids repeat.*250 rows"):
        cf.compare(rows, id=pl.col("id") // 2)
    cf.compare(rows, id=pl.col("id") // 2, by=(pl.col("id") % 2).alias("half"))


def test_a_model_that_a_group_lacks_is_undecided_there():
    rows = lopsided().filter((pl.col("model") != "c") | (pl.col("category") > 0))
    absent = cf.compare(rows, by="category").filter(category=0, candidate="c")
    assert absent.select("difference", "verdict").rows() == [(None, "undecided")] * 2


def test_slices_cut_numbers_into_ranges_and_keep_nulls():
    rows = lopsided(3000).with_columns(
        size=pl.when(pl.col("id") > 9).then(pl.col("id") * 1e-3 + 1.7e9).when(pl.col("id") > 4).then(math.nan),
        age=pl.col("id") % 400,
        class_id=pl.col("id") % 400,
    )
    table = cf.slices(rows, on=["size", "age", "class_id", "model"], ranges=4)
    counts = {name: dict(part.select("value", "count").rows()) for (name,), part in table.group_by("column")}
    assert (counts["size"].pop(None), counts["size"].pop("NaN"), sorted(counts["size"].values())) == (
        5,
        5,
        [747, 747, 748, 748],
    )
    assert set(counts["age"]) == {"[0, 93]", "(93, 187]", "(187, 292]", "(292, 399]"}
    assert (len(counts["class_id"]), len(counts["model"])) == (400, 3)
    assert table["ece_low"].is_sorted(descending=True)


@pytest.mark.parametrize(
    ("flags", "verdict", "code"),
    [
        ("--max-ece 0.2", "pass", 0),
        ("--max-ece 0.001", "fail", 1),
        ("--max-ece 0.04", "undecided", 0),
        ("--max-ece 0.04 --strict", "undecided", 1),
    ],
)
def test_the_gates_exit_code(run, flags, verdict, code):
    write("d.parquet", lopsided())
    result = run(f"gate d.parquet {flags} --format csv")
    assert (result.code, result.out.split(",")[-1].strip()) == (code, verdict)


def test_a_gate_against_an_older_dump(run):
    write("old.parquet", lopsided(8000, power=1).cast({"category": pl.Int8}))
    write("new.parquet", lopsided(8000, power=2))
    assert run("gate new.parquet --against old.parquet --margin 0.01 --id id --by category").code == 1
    assert run("gate old.parquet --against new.parquet --margin 0.01 --id id --by category --strict").code == 0
    run("gate new.parquet --against old.parquet").refuses("--margin")


@pytest.mark.filterwarnings("ignore:The models' examples differ")
@pytest.mark.parametrize("by", [None, "category"])
def test_what_is_empty_or_has_vanished_never_passes(by):
    rows = lopsided()
    for new, options in [
        (rows.clear(), {"max_ece": 1}),
        (rows.clear(), {"against": rows, "margin": 1, "id": "id"}),
        (rows, {"against": rows.clear(), "margin": 1}),
        (rows.clear(), {"against": rows.clear(), "margin": 1}),
    ]:
        with pytest.warns(cf.CalframeWarning, match="cannot pass"):
            assert set(cf.gate(new, by=by, **options)["verdict"]) == {"fail"}
    with pytest.warns(cf.CalframeWarning, match="cannot pass"):
        table = cf.gate(
            rows.filter(pl.col("category") > 0), against=rows.filter(pl.col("category") < 3), margin=1, by="category"
        )
    assert table["verdict"].to_list() == ["fail", "pass", "pass", "undecided"]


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


def test_the_same_predictions_pass_a_margin_of_0_however_they_were_saved(run):
    # So far off that the ECE has no bias to allow for.
    rows = lopsided().with_columns(score=pl.col("score") / 11)
    write("new.parquet", rows.rename({"score": "confidence"}))
    for seed in range(5):
        write(
            "old.parquet", rows.sample(fraction=1, shuffle=True, seed=seed).with_columns(pl.col("id").cast(pl.String))
        )
        result = run("gate new.parquet --against old.parquet --margin 0 --id id --strict --format json")
        assert result.rows[0]["difference_low"] == near(0)
        assert "differ in" not in result.err


def test_a_gate_against_a_tally(run):
    assert run(f"tally {DIGITS} --by model -o old.parquet").code == 0
    for sides in (f"{DIGITS} --against old.parquet", f"old.parquet --against {DIGITS}"):
        assert run(f"gate {sides} --by model --probs probs --label label --margin 0.1 --strict").code == 0
