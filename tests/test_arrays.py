"""hotcoco's contract on plain sequences."""

import dataclasses
import math

import numpy as np
import pytest

from calframe.arrays import CalibrationBin, calibration_curve, calibration_error, scores_in_unit_interval
from tests.rows import near


def errors(scores, matched):
    return calibration_error(calibration_curve(scores, matched, 10))


def test_errors_equal_their_hand_worked_values():
    assert errors([0.9] * 100, [True, False] * 50) == near((0.4, 0.4))
    assert errors(np.full(100, 0.95), np.ones(100, bool)) == near((0.05, 0.05))


def test_mce_catches_the_one_bad_bin_that_ece_averages_away():
    ece, mce = errors([0.05] * 99 + [0.95], [False] * 100)
    assert ece < 0.06
    assert mce == near(0.95)


def test_one_lands_in_the_last_bin_and_empty_bins_hold_zeros():
    assert calibration_curve([1.0], [True], 2) == [CalibrationBin(0, 0.5, 0, 0, 0), CalibrationBin(0.5, 1, 1, 1, 1)]


def test_bins_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        calibration_curve([], [], 1)[0].count = 3


def test_no_predictions_give_errors_of_0():
    assert calibration_curve([0.5], [True], 0) == []
    assert errors([], []) == calibration_error([]) == (0.0, 0.0)


def test_unequal_lengths_are_refused():
    with pytest.raises(ValueError, match=r"parallel arrays.*3 and 2"):
        calibration_curve([0.1] * 3, [True] * 2, 10)


def test_out_of_range_scores_enter_the_means_unchanged():
    assert errors([5, -3], [True, False]) == (3.5, 4.0)


def test_nan_goes_to_bin_zero_poisons_ece_and_is_skipped_by_mce():
    assert calibration_curve([math.nan], [True], 10)[0].count == 1
    ece, mce = errors([math.nan, 0.75], [True, True])
    assert math.isnan(ece)
    assert mce == 0.25


def test_scores_in_unit_interval_refuses_bad_scores():
    assert scores_in_unit_interval([0, 1]) is None
    with pytest.raises(ValueError, match=r"2 of 3.*NaN.*sigmoid or softmax"):
        scores_in_unit_interval([0.5, math.nan, 4])
