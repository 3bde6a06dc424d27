"""ECE's interval, its noise floor and its direction, on fixed rows."""

import math

import polars as pl
import pytest
from scipy import stats

import calframe as cf
from tests.analysis.examples import interval_by_formula, jackknife
from tests.rows import assert_same, frame, lopsided, near, one_model

Z = stats.norm.ppf(0.975)


@pytest.mark.parametrize("clustered", [False, True])
def test_the_interval_follows_the_formulas(clustered):
    rows = one_model(power=3).with_columns(pl.col("id") // 20)
    ece, bias, variance, without, freedom = interval_by_formula(rows, clustered)
    z = stats.t.ppf(0.975, freedom) if clustered else Z
    variance = max(variance, jackknife(without * 2000)) if clustered else variance
    expected = (ece - bias - z * math.sqrt(variance) / 2000, ece + z * math.sqrt(variance + 4) / 2000)
    assert cf.summary(rows, cluster="id" if clustered else "").select("ece_low", "ece_high").row(0) == near(expected)


def test_the_noise_floor_and_wilsons_interval():
    rows = frame([0.5] * 100, [1] * 60 + [0] * 40)
    assert cf.summary(rows)["noise_floor"].item() == near(math.sqrt(2 / math.pi * 25) / 100)
    wilson = stats.binomtest(60, 100).proportion_ci(0.9, method="wilson")
    assert cf.calibration_curve(rows, bins=1, level=0.9).select("accuracy_low", "accuracy_high").row(0) == near(
        tuple(wilson)
    )


def test_copies_of_a_row_in_one_cluster_do_not_narrow_a_bins_interval():
    rows = one_model(60, power=6)
    widths = [
        cf.calibration_curve(data, bins=1, cluster=cluster)
        .select(pl.col("accuracy_high") - pl.col("accuracy_low"))
        .item()
        for data, cluster in ((rows, None), (pl.concat([rows] * 25), "id"), (pl.concat([rows] * 25), ""))
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.2)
    assert widths[2] < widths[0] / 4


def test_a_bin_with_no_variance_does_not_reset_the_lower_end():
    rows = frame([0.55] * 400 + [1.0] * 100, [0] * 400 + [1] * 100)
    assert 0.3 < cf.summary(rows)["ece_low"].item() < 0.44


def test_the_direction_says_which_way_the_scores_err():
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
    cf.summary(one_model(), cluster=pl.col("id") % 30)
    with pytest.warns(cf.CalframeWarning, match="fewer than 30 clusters"):
        cf.summary(one_model(), cluster=pl.col("id") % 29)
    with pytest.warns(cf.CalframeWarning, match="fewer than 30 clusters"):
        assert cf.summary(one_model(), cluster=pl.col("id") * 0).select("ece_low", "ece_high").row(0) == (None, None)
    with pytest.warns(cf.CalframeWarning, match="kuiper_p is null"):
        assert cf.summary(one_model(), cluster="id", metrics="kuiper_p")["kuiper_p"].item() is None
