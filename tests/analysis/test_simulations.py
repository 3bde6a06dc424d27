"""A small seeded run of the simulations."""

import pytest

from tests.simulations.experiments import CEILINGS, SHAPES, TRUTHS, coverage, planted_slices, thresholds, verdicts


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("truth", TRUTHS)
def test_the_interval_covers_the_true_error(shape, truth):
    assert coverage(shape, truth, "plain", 200, 1000) >= 0.93
    assert coverage(shape, truth, "plain", 2000, 400) >= 0.93
    assert coverage(shape, truth, "clustered", 2000, 1000) >= 0.90


@pytest.mark.parametrize("variant", ["50 bins", "weighted", "quantile bins", "soft targets"])
@pytest.mark.parametrize("truth", ["calibrated", "overconfident"])
def test_it_also_covers_with(variant, truth):
    assert coverage("confident", truth, variant, 2000, 400) >= 0.93


def test_many_bins_do_not_make_a_calibrated_model_look_wrong():
    assert coverage("uniform", "calibrated", "200 bins", 10_000, 300) >= 0.93
    assert sum(verdicts(("sharp", "uniform"), (0, 0), "paired", 10_000, 200, 200)) <= 0.07


def test_it_covers_on_many_rows_but_not_if_clusters_are_ignored():
    assert coverage("confident", "overconfident", "plain", 50_000, 100) >= 0.93
    assert coverage("confident", "overconfident", "clusters ignored", 2000, 300) < 0.8


@pytest.mark.parametrize("pairing", ["paired", "independent", "clustered"])
@pytest.mark.parametrize(
    ("shapes", "bins"), [(("sharp", "uniform"), 50), (("sharp", "middling"), 10), (("confident",) * 2, 10)]
)
def test_equally_calibrated_models_are_rarely_called_different(pairing, shapes, bins):
    assert sum(verdicts(shapes, (0, 0), pairing, 2000, 300, bins)) <= 0.07


def test_a_real_difference_is_found():
    worse, better = verdicts(("confident",) * 2, (0.02, 0.04), "paired", 2000, 400)
    assert (worse >= 0.92, better) == (True, 0)


def test_planted_slices_come_first():
    top, raw, alarms = planted_slices(30)
    assert (top >= 3.7, raw < 1.5, alarms <= 0.1) == (True, True, True)


@pytest.mark.parametrize("ceiling", CEILINGS)
def test_thresholds_rarely_miss_and_keep_more_than_preset_levels(ceiling):
    missed, kept, preset = thresholds("confident", ceiling, 3000, 500)
    assert missed <= 0.06
    assert kept >= preset
