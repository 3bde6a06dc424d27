"""The risk-model figures, against the same figures from the rows."""

import math

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import calframe as cf
from tests.rows import assert_same, frame, near, one_model, write

ROWS = one_model(8000, power=2).with_columns(w=pl.col("id") % 5 + 0.5)
S, Y, W = (ROWS[name].to_numpy() for name in ("score", "correct", "w"))
X, Z = logit(S), stats.norm.ppf(0.975)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_figures_agree_with_scikit_learn(weighted):
    w = W if weighted else np.ones_like(W)
    found = cf.summary(ROWS, metrics="risk,spiegelhalter_z", weight="w" if weighted else None).row(0, named=True)
    assert found["slope"] == near(LogisticRegression(C=np.inf, tol=1e-12).fit(X[:, None], Y, w).coef_.item(), 1e-5)
    assert found["intercept"] == near(brentq(lambda a: w @ (Y - expit(a + X)), -5, 5), 1e-5)
    assert found["auc"] == near(roc_auc_score(Y, S, sample_weight=w), 1e-3)
    assert found["oe_ratio"] == near(w @ Y / (w @ S))
    assert found["spiegelhalter_z"] == near(
        w @ ((Y - S) ** 2 - S * (1 - S)) / np.sqrt(w**2 @ ((1 - 2 * S) ** 2 * S * (1 - S))), 1e-9
    )


def test_the_intervals_follow_the_formulas():
    found = cf.summary(ROWS, metrics="risk,brier_low,ece,ece_bound_low,ece_bound_high").row(0, named=True)
    wilson = stats.binomtest(int(Y.sum()), len(Y)).proportion_ci(method="wilson")
    assert (found["oe_ratio_low"], found["oe_ratio_high"]) == near(
        (wilson.low / S.mean(), wilson.high / S.mean()), 1e-9
    )
    p = expit(found["intercept"] + X)
    information = (p * (1 - p)).sum()
    assert found["intercept_high"] - found["intercept"] == near(
        Z * np.sqrt(max(((Y - p) ** 2).sum(), information)) / information, 1e-4
    )
    p = LogisticRegression(C=np.inf, tol=1e-12).fit(X[:, None], Y).predict_proba(X[:, None])[:, 1]
    design = np.column_stack([np.ones_like(X), X])
    wald = np.linalg.inv((design.T * p * (1 - p)) @ design)
    sandwich = wald @ (design.T * (Y - p) ** 2) @ design @ wald
    assert found["slope_high"] - found["slope"] == near(Z * max(wald[1, 1], sandwich[1, 1]) ** 0.5, 1e-4)
    wins = S[Y][:, None] > S[~Y]
    error = np.sqrt(wins.mean(1).var(ddof=1) / Y.sum() + wins.mean(0).var(ddof=1) / (~Y).sum())
    assert (found["auc_high"] - found["auc_low"]) / 2 == near(Z * error, 1e-4)
    assert found["brier"] - found["brier_low"] == near(Z * np.sqrt(((Y - S) ** 2).var() / len(S) + (2 / len(S)) ** 2))
    for name, side, log in (
        ("ece_bound_low", -1, math.log(80) + 10 * math.log(2)),
        ("ece_bound_high", 1, math.log(80)),
    ):
        assert found[name] == near(
            found["ece"] + side * (math.sqrt(2 * found["brier"] * log / 7999) + 14 * log / (3 * 7999))
        )


def test_ici_is_that_of_a_loess_on_the_rows():
    s, y = S[:1500], Y[:1500]

    def fitted(centre):
        d = np.abs(s - centre)
        kernel = (1 - (d / np.quantile(d, 0.75)).clip(0, 1) ** 3) ** 3
        return np.polyfit(s - centre, y, 1, w=np.sqrt(kernel))[1]

    assert cf.summary(ROWS.head(1500), metrics="ici")["ici"].item() == near(
        np.abs([fitted(each) - each for each in s]).mean(), 5e-4
    )


def test_all_groups_at_once_equal_each_alone():
    alone = pl.concat(cf.summary(part, metrics="risk") for part in ROWS.sort("category").partition_by("category"))
    assert_same(cf.summary(ROWS, by="category", metrics="risk").drop("category"), alone, 1e-7)


def test_scores_of_0_and_1_are_left_out_of_the_regression():
    more = pl.concat([ROWS.select("score", "correct"), frame([0.0, 1.0, 1.0], [True, False, True])])
    found, before = (cf.summary(each, metrics="slope,intercept,saturated").row(0)[1:] for each in (more, ROWS))
    assert found == (near(before[0], 1e-9), near(before[1], 1e-9), 3)


@pytest.mark.parametrize(
    ("rows", "undefined"),
    [
        (frame([0.2, 0.6] * 20, [1] * 40), {"slope", "intercept", "auc"}),
        (frame([0.7] * 40, [0, 1] * 20), {"slope"}),
        (frame([0.2, 0.6] * 20, [0, 1] * 20), {"slope"}),
        (frame([0.0] * 40, [0, 1] * 20), {"slope", "intercept", "oe_ratio"}),
    ],
    ids=["one outcome", "one score", "separable", "all zero"],
)
def test_what_the_rows_do_not_fix_is_null(rows, undefined):
    found = cf.summary(rows, metrics="risk").row(0, named=True)
    assert {name for name, value in found.items() if value is None} == {
        name + end for name in undefined for end in ("", "_low", "_high")
    }
    assert not any(math.isnan(value or 0) for value in found.values())


@pytest.mark.parametrize("outcome", [False, True])
def test_clusters_with_one_outcome_give_no_nan(outcome):
    names = [f"{name}_{end}" for name in ("ece", "oe_ratio", "accuracy", "log_loss") for end in ("low", "high")]
    found = cf.summary(ROWS.with_columns(correct=outcome), metrics=names, cluster="id").row(0)
    assert all(map(math.isfinite, found))


def test_logits_keep_their_precision():
    z = np.repeat([-200.0, -60, 60, 200], 100)
    y = np.concatenate([np.arange(100) < events for events in (2, 23, 77, 98)])
    expected = np.logaddexp(0, np.where(y, -z, z)).mean()
    rows = pl.DataFrame({"z": z, "pair": np.column_stack([0 * z, z]), "y": y.astype(int)})
    for options in ({"logits": "z"}, {"logits": "pair"}, {"logits": "pair", "classwise": True}):
        assert cf.summary(rows, label="y", metrics="log_loss", **options)["log_loss"][0] == near(expected, 1e-9)
        report = cf.fit(rows, label="y", method="temperature", **options).report
        assert report.select("temperature", "log_loss_before").row(0) == near((50.58, expected), 0.01)


def test_the_whole_vectors_losses_are_scikit_learns():
    rng = np.random.default_rng(0)
    probs, label = rng.dirichlet([1] * 4, 200), rng.integers(0, 4, 200)
    expected = (log_loss(label, probs), ((probs - np.eye(4)[label]) ** 2).sum(1).mean())
    for name, values in (("probs", probs), ("logits", np.log(probs) + 3)):
        assert cf.summary(
            pl.DataFrame({name: values, "label": label}), metrics="multiclass_log_loss,multiclass_brier"
        ).row(0)[1:] == near(expected)
    with pytest.raises(cf.CalframeError, match="whole class vectors"):
        cf.summary(ROWS, metrics="multiclass_brier")


@pytest.mark.parametrize("options", [{"weight": "w"}, {"cluster": "id"}, {"strategy": "quantile"}])
def test_the_proven_interval_is_given_only_where_it_is_proven(options):
    with pytest.raises(cf.CalframeError, match="not proven"):
        cf.summary(ROWS, metrics="ece_bound_high", **options)


def test_rare_events_are_pointed_to_the_risk_figures(run):
    write("d.parquet", frame([0.01] * 200, [1] * 2 + [0] * 198))
    assert "--metrics risk" in run("summary d.parquet").err
    assert run("summary d.parquet --metrics risk").err == ""


@pytest.mark.parametrize("power", [1, 1.3])
@pytest.mark.parametrize("weighted", [False, True])
def test_figures_on_every_score_are_exact_though_few_cells_are_split(power, weighted, monkeypatch):
    monkeypatch.setattr("calframe.engine.refiner.CELLS_PER_SCAN", 200)
    rng = np.random.default_rng(1)
    score = np.r_[rng.beta(0.6, 0.4, 30_000), rng.integers(0, 11, 500) / 10]
    weight = rng.lognormal(0, 1, len(score)) if weighted else np.ones(len(score))
    rows = frame(score, rng.random(len(score)) < score**power).with_columns(w=weight, half=np.arange(len(score)) % 2)
    found = cf.summary(rows, by="half", weight="w", metrics="kuiper,mcb,dsc")
    for half, _, kuiper, mcb, dsc in found.rows():
        s, y, w = rows.filter(half=half).select("score", pl.col("correct").cast(float), "w").to_numpy().T
        running = np.r_[0, np.bincount(np.unique(s, return_inverse=True)[1], w * (y - s)).cumsum()]
        best = np.average((y - IsotonicRegression().fit(s, y, w).predict(s)) ** 2, weights=w)
        brier, constant = (np.average((y - q) ** 2, weights=w) for q in (s, np.average(y, weights=w)))
        assert (kuiper, mcb, dsc) == near((np.ptp(running) / w.sum(), brier - best, constant - best), 1e-9)
