"""Hand-worked values."""

import math

import polars as pl
import pytest

import calframe as cf
from tests.rows import frame, near


@pytest.mark.parametrize(
    ("score", "correct", "options", "ece", "mce"),
    [
        ([0.0, 0.05, 0.75], [1, 0, 1], {}, 0.4, 0.475),
        ([0.92, 0.92, 1.0], [1, 1, 0], {}, 0.28, 0.28),
        ([0.5, 0.55], [1, 0], {}, 0.025, 0.025),
        ([0.5, 0.55], [1, 0], {"edge_rule": "right"}, 0.525, 0.55),
        ([0.3, 0.35], [1, 0], {}, 0.175, 0.175),
        ([0.3, 0.35], [1, 0], {"edge_rule": "left"}, 0.525, 0.7),
        ([0.3, 0.35], [1, 0], {"edge_rule": "right"}, 0.525, 0.7),
        (pl.Series([0.7, 0.75], dtype=pl.Float32), [1, 0], {}, 0.5250000059604645, 0.75),
        ([0.25] * 4 + [0.95], [1, 0, 0, 0, 0], {}, 0.19, 0.95),
        ([0.4, 0.5], [1, 0], {"bins": [0, 0.5, 1]}, 0.55, 0.6),
        ([0.4, 0.5], [1, 0], {"bins": [0, 0.5, 1], "edge_rule": "right"}, 0.05, 0.05),
        ([0.0, 1.0], [1, 1], {"bins": 1, "edge_rule": "left"}, 0.5, 0.5),
    ],
)
def test_every_route_gives_the_worked_value(score, correct, options, ece, mce):
    rows = frame(score, correct)
    assert cf.summary(rows, **options).select("ece", "mce").row(0) == near((ece, mce))
    assert cf.calibration_error(cf.calibration_curve(rows, **options)).row(0) == near((len(rows), ece, mce))
    assert rows.select(cf.ece(**options), cf.mce(**options)).row(0) == near((ece, mce))


def test_weights_count_in_every_route_but_not_in_count():
    rows = frame([0.25, 0.95], [0, 0], w=[9, 1])
    assert cf.summary(rows, weight="w").select("count", "ece").row(0) == near((2, 0.32))
    assert cf.calibration_error(cf.calibration_curve(rows, weight="w"))["ece"].item() == near(0.32)
    assert rows.select(cf.ece(weight="w")).item() == near(0.32)


def test_a_row_of_weight_zero_has_no_say_even_as_a_certain_miss():
    table = cf.summary(frame([0.5, 1.0], [1, 0], w=[1, 0]), weight="w", metrics="mce,log_loss,kuiper,mcb")
    assert table.row(0) == near((2, 0.5, math.log(2), 0.5, 0.25))


def test_means_and_norms_equal_their_hand_worked_values():
    table = cf.summary(frame([0.25, 0.25, 0.95], [1, 0, 1]), metrics="accuracy,confidence,l2,brier,log_loss,mce_count")
    l2 = math.sqrt((2 * 0.25**2 + 0.05**2) / 3)
    assert table.row(0) == near((3, 2 / 3, 1.45 / 3, l2, 0.6275 / 3, -math.log(0.25 * 0.75 * 0.95) / 3, 2))


def test_soft_targets_give_their_hand_worked_figures():
    table = cf.summary(pl.DataFrame({"score": [0.75, 0.75], "iou": [0.5, 0.6]}), target="iou")
    assert table.select("ece", "brier").row(0) == near((0.2, (0.25**2 + 0.15**2) / 2))


def test_equal_scores_share_one_quantile_bin():
    curve = cf.calibration_curve(frame([0.8] * 4, [1, 0, 0, 0]), strategy="quantile")
    assert curve["count"].to_list() == [4] + [0] * 9
    assert cf.calibration_error(curve)["ece"].item() == near(0.55)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float16])
def test_narrow_floats_are_summed_wide(dtype):
    rows = pl.select(score=pl.repeat(0.9, 20_000_000).cast(dtype), correct=True, key=1)
    assert cf.summary(rows, by="key", metrics=["confidence"])["confidence"].item() == near(rows["score"][0], 1e-9)


def test_a_certain_miss_makes_log_loss_infinite_and_says_so():
    with pytest.warns(cf.CalframeWarning, match="infinite"):
        assert cf.summary(frame([1.0], [0]), metrics=["log_loss"])["log_loss"].item() == math.inf


def test_kuiper_sums_equal_scores_first():
    assert cf.summary(frame([0.5] * 1000, [1] * 500 + [0] * 500), metrics="kuiper,kuiper_p").row(0) == (1000, 0, 1)
    assert cf.summary(frame([1.0, 0.0], [1, 0]), metrics="kuiper_p")["kuiper_p"].item() is None


def test_smooth_ece_counts_scores_of_exactly_one_in_full():
    assert cf.summary(frame([1.0] * 4, [1, 1, 1, 0]), metrics="smooth_ece")["smooth_ece"].item() == near(0.25, 1e-9)


def test_empty_bins_have_null_means():
    curve = cf.calibration_curve(frame([0.75], [1]), bins=2)
    assert curve.row(0) == (0, 0.0, 0.5, 0, 0.0, None, None, None, None)


def test_bin_index_clamps_and_keeps_nulls():
    rows = pl.DataFrame({"score": [-1, 0, 0.3, 1, math.inf, math.nan, None]}, strict=False)
    assert rows.select(cf.bin_index())["bin"].to_list() == [0, 0, 3, 9, 9, None, None]
    assert rows.select(cf.bin_index(edge_rule="right"))["bin"].to_list() == [0, 0, 2, 9, 9, None, None]


def test_fewer_keys_pool_bins_rather_than_average_errors():
    curve = cf.calibration_curve(frame([0.75] * 4, [1, 1, 1, 0], day=[1, 1, 2, 2]), by="day")
    assert cf.calibration_error(curve)["ece"].to_list() == [0.25, 0.25]
    assert cf.calibration_error(curve, by=[]).row(0) == (4, 0, 0)


def test_bins_with_different_edges_are_not_pooled():
    curve = cf.calibration_curve(
        frame([0.1, 0.2, 0.7, 0.9], [0, 1] * 2, day=[1, 1, 2, 2]), by="day", strategy="quantile"
    )
    with pytest.raises(cf.CalframeError, match="different edges"):
        cf.calibration_error(curve, by=[])
