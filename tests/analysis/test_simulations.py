"""A small seeded run of the simulations."""

import numpy as np
import pytest

import calframe as cf
from tests.simulations import judging, monitoring, production, sweeps
from tests.simulations.experiments import CEILINGS, SHAPES, TRUTHS, coverage, planted_slices, thresholds, verdicts

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("truth", TRUTHS)
def test_the_interval_covers_the_true_error(shape, truth):
    assert coverage(shape, truth, "plain", 200, 1000) >= 0.93
    assert coverage(shape, truth, "plain", 2000, 400) >= 0.93
    assert coverage(shape, truth, "clustered", 2000, 400) >= 0.90


@pytest.mark.parametrize("variant", ["50 bins", "weighted", "quantile bins", "soft targets"])
@pytest.mark.parametrize("truth", ["calibrated", "overconfident"])
def test_the_interval_covers_under_other_bins_weights_and_targets(variant, truth):
    assert coverage("confident", truth, variant, 2000, 400) >= 0.93


def test_many_bins_do_not_make_a_calibrated_model_look_wrong():
    assert coverage("uniform", "calibrated", "200 bins", 10_000, 300) >= 0.93
    assert sum(verdicts(("sharp", "uniform"), (0, 0), "paired", 10_000, 200, 200)) <= 0.07


def test_the_interval_covers_on_many_rows_but_not_if_clusters_are_ignored():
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
    assert worse >= 0.92
    assert better == 0


def test_planted_slices_come_first():
    top, raw, alarms = planted_slices(30)
    assert top >= 3.7
    assert raw < 1.5
    assert alarms <= 0.1


@pytest.mark.parametrize("ceiling", CEILINGS)
def test_thresholds_rarely_miss_and_keep_more_than_preset_levels(ceiling):
    missed, kept, preset = thresholds("confident", ceiling, 3000, 500)
    assert missed <= 0.06
    assert kept >= preset


@pytest.mark.parametrize(("case", "rows"), [(case, rows) for case in judging.LOPSIDED for rows in (10, 20, 1000)])
def test_lopsided_data_rarely_give_a_verdict(case, rows):
    assert judging.lopsided_false_alarms(case, rows, 300) <= 0.09


@pytest.mark.parametrize("clusters", [10, 30])
def test_a_few_unequal_clusters_still_cover(clusters):
    assert judging.few_cluster_coverage(clusters, 1000, 500) >= 0.89


def test_many_equal_groups_rarely_give_any_verdict():
    assert max(judging.alarms_among_groups(50, 12)) <= 0.1


@pytest.mark.parametrize(
    ("risk", "kind", "least"),
    [("rare events", "plain", 0.93), ("five values", "weighted", 0.92), ("common events", "unequal clusters", 0.9)],
)
def test_the_risk_figures_intervals_cover(risk, kind, least):
    assert min(judging.risk_coverage(risk, "understated", kind, 1000, 600).values()) >= least


@pytest.mark.parametrize("metric", ["brier", "log_loss", "accuracy", "auc"])
def test_equal_models_are_rarely_called_different_on_any_metric(metric):
    assert judging.metric_false_alarms(metric, "common events", "plain", 500, 400) <= 0.07


def test_the_true_best_is_among_the_tied():
    assert judging.best_among_tied("brier", 8, 400, 100) >= 0.95


def test_trends_raise_few_alarms_and_place_a_change():
    assert monitoring.trends("common events", "too extreme", "plain", 150, mix_moves=True)[0] <= 0.08
    assert monitoring.trends("common events", "calibrated", "plain", 60, shift=0.5)[1] >= 0.9


def test_the_slice_search_raises_few_alarms_and_finds_what_was_planted():
    assert monitoring.searches("common events", "too extreme", "plain", 60)[0] <= 0.05
    assert monitoring.searches("common events", "calibrated", "plain", 20, shift=1.2)[1] >= 0.9


@pytest.mark.parametrize("name", [name for name, shape in production.TRENDS.items() if shape.change])
def test_a_change_in_production_is_placed(name):
    assert production.trend_rates(name, "plain", 10)["placed"] >= 0.9


_ALARMING = ("one day's scores are all 0", "unlabelled rows are absent")


@pytest.mark.parametrize(
    "name", [name for name, shape in production.TRENDS.items() if not shape.change and name not in _ALARMING]
)
def test_ordinary_days_rarely_raise_an_alarm(name):
    shape = production.TRENDS[name]
    rates = production.trend_rates(name, "plain", 25 if shape.rows <= 1000 else 10)
    assert rates["beyond"] <= 0.2
    assert rates["lasting"] <= 0.1


@pytest.mark.parametrize("kind", ["weighted", "unequal clusters"])
def test_that_holds_with_weights_and_clusters(kind):
    assert production.trend_rates("scores divided by 100", kind, 4)["placed"] == 1
    assert production.trend_rates("a moving mix of narrow scores", kind, 10)["changed"] <= 0.1


def test_a_tiny_step_on_a_million_a_day_is_seen_and_raises_no_alarm():
    rates = production.a_million_a_day(0.02, 5)
    assert rates["changed"] == 1
    assert rates["beyond"] == 0
    assert rates["lasting"] == 0


@pytest.mark.parametrize(("centre", "shift"), [(-0.5, 0.5), (-4, 2)])
def test_the_shifts_interval_covers(centre, shift):
    assert production.shift_coverage(centre, shift, "plain", 500, 300) >= 0.92


@pytest.mark.parametrize("name", production.SLICES)
def test_a_faulty_slice_is_the_only_finding(name):
    assert production.slice_rates(name, "plain", 5) == (1, 1)


def test_intervals_after_down_sampling_cover_and_are_no_wider_than_they_need_be():
    covered, width, _ = judging.sampled_coverage("1% of negatives kept", "understated", "plain", 150, rows=20_000)
    assert min(covered.values()) >= 0.89
    assert 0.85 < width < 1.2


def test_the_means_of_rare_events_in_unequal_clusters_are_covered():
    covered = judging.risk_coverage("rare events", "calibrated", "unequal clusters", 2000, 200)
    assert min(covered[name] for name in ("ece", "oe_ratio", "accuracy", "brier", "log_loss")) >= 0.9


def test_the_auc_is_covered_where_low_scores_were_sampled_thinly():
    covered, *_ = judging.sampled_coverage("low scores sampled more thinly", "calibrated", "plain", 150, rows=50_000)
    assert covered["auc"] >= 0.92


def test_rare_events_in_few_clusters_give_the_slope_and_the_intercept_no_interval():
    covered = judging.risk_coverage("rare events", "calibrated", "unequal clusters", 4000, 50)
    assert (covered["slope"], covered["intercept"]) == (None, None)
    assert covered["ece"] >= 0.9


def test_rare_events_that_are_spread_over_many_clusters_keep_those_intervals():
    rng = np.random.default_rng(0)
    risk = rng.beta(1, 24, 20_000)
    rows = {"risk": risk, "y_true": rng.random(20_000) < risk, "site": np.arange(20_000) % 100}
    low, high = cf.summary(rows, cluster="site", metrics="slope_low,slope_high").row(0)[1:]
    assert low < 1 < high


def test_the_slope_is_covered_though_labels_are_noisy():
    assert judging.noisy_label_coverage("plain", 400, rows=1000, seed=1)["slope"] >= 0.91


def test_a_paired_brier_score_tells_a_sharpened_model():
    assert judging.sharpened_model_found("plain", 200) >= 0.4


def test_thresholds_on_tracks_need_their_cluster():
    missed, without, kept = judging.clustered_thresholds(400, 0.95, 100)
    assert missed <= 0.07
    assert without > 0.2
    assert kept > 0


@pytest.mark.parametrize(("events", "shared"), [(100, 0), (200, 0.9)])
def test_a_guaranteed_recall_is_rarely_missed(events, shared):
    missed, _, recall = judging.recall_thresholds(events, shared, 600)
    assert missed <= 0.06
    assert recall < 0.97


@pytest.mark.parametrize("kind", judging.DESIGNS)
@pytest.mark.parametrize("runs", [2, 3])
def test_equal_recipes_are_rarely_called_different_and_their_means_are_covered(kind, runs):
    assert max(sweeps.run_verdicts([(0.45, 0.3, runs)] * 2, kind, 300, rows=1000).values()) <= 0.07
    assert min(sweeps.run_coverage(0.45, 0.3, runs, kind, 300, rows=1000).values()) >= 0.93


def test_pooled_runs_are_often_called_different_and_a_real_difference_is_found():
    assert sweeps.run_verdicts([(0.45, 0.3, 3)] * 2, "plain", 50, pool="seed")["ece"] > 0.5
    assert sweeps.run_verdicts([(0.2, 0.1, 5), (0.45, 0.1, 5)], "plain", 50)["ece"] > 0.8


@pytest.mark.parametrize("kind", judging.DESIGNS)
def test_the_mean_over_categories_is_covered(kind):
    coverage, false_verdicts = sweeps.category_means(20, True, 0.45, kind, 100, rows=2000)
    assert (coverage >= 0.93, false_verdicts <= 0.07) == (True, True)


def test_the_noise_floor_in_clusters_is_near_a_calibrated_models_error():
    error, floor, naive = sweeps.clustered_floor(100)
    assert naive < 0.5 * error < 0.9 * error < floor < 1.1 * error
