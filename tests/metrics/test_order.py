"""AUC and the slope on scores of any spread."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import calframe as cf
from tests.rows import assert_same, frame, near

SHAPES = {
    "narrow": lambda z, width, rng: 0.52 + width * z / 10,
    "near 1": lambda z, width, rng: 1 - width * expit(-z),
    "extreme": lambda z, width, rng: np.exp(-np.exp(4 - 0.5 * z)),
    "levels with a tie-break": lambda z, width, rng: rng.integers(1, 400, len(z)) / 400 + width * z / 10_000,
    "narrow, with outliers": lambda z, width, rng: np.where(abs(z) > 2, expit(z), 0.5 + max(width, 1e-5) * z / 10),
    "many at 0 and 1": lambda z, width, rng: np.where(abs(z) > 1, z > 0, expit(z)),
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=8)
@given(
    rows=st.sampled_from([60, 700, 5000]),
    digits=st.integers(0, 9),
    seed=st.integers(0, 1000),
    options=st.sampled_from([{}, {"weight": "w"}, {"cluster": "id"}]),
)
@pytest.mark.filterwarnings("ignore::calframe.CalframeWarning")
def test_auc_and_the_slope_are_scikit_learns(shape, rows, digits, seed, options):
    rng = np.random.default_rng(seed)
    z, w = rng.standard_normal(rows), rng.lognormal(0, 1, rows) if "weight" in options else np.ones(rows)
    s, y = SHAPES[shape](z, 10.0**-digits, rng), rng.random(rows) < expit(1.5 * z)
    found = cf.summary(frame(s, y, w=w, id=np.arange(rows)), metrics="auc,slope", **options)
    assert found["auc"].item() == near(roc_auc_score(y, s, sample_weight=w), 0.001)
    inner = (s > 0) & (s < 1)
    x = logit(s[inner]) - np.median(logit(s[inner]))
    scale = np.median(abs(x))
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(x[:, None] / scale, y[inner], w[inner])
    assert found["slope"].item() * scale == pytest.approx(fit.coef_.item(), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("lazy", [False, True])
def test_four_close_scores_in_order_have_an_auc_of_1(lazy):
    rows = frame([0.2001, 0.2002, 0.2003, 0.2004], [0, 0, 1, 1])
    assert cf.summary(rows.lazy() if lazy else rows, metrics="auc,slope").lazy().collect().row(0) == (4, 1, None)


def test_logits_keep_their_order_where_scores_round_to_1():
    assert cf.summary(logits=[50.0, 60, 70, 80, -800, -900], label=[0, 1, 1, 1, 0, 0], metrics="auc")["auc"].item() == 1


def test_scores_that_the_slope_leaves_out_are_counted_in_a_note(ask):
    frame([0.0, 1.0, 0.2, 0.4, 0.6, 0.8], [0, 1, 0, 1, 0, 1]).write_csv("d.csv")
    assert "leave out 2 rows of 6" in ask("summary d.csv --metrics risk").err


def test_rare_events_in_few_clusters_give_the_slope_no_interval_and_in_many_one():
    rng = np.random.default_rng(0)
    score = expit(-5 + rng.standard_normal(30_000))
    rows = frame(score, rng.random(30_000) < score, few=score.argsort().argsort() // 600, many=np.arange(30_000) // 3)
    assert cf.summary(rows, metrics="slope,slope_low", cluster="many")["slope_low"].item() < 1
    with pytest.warns(cf.CalframeWarning, match="bunched in few clusters"):
        found = cf.summary(rows, metrics="slope,slope_low", cluster="few")
    assert (found["slope"].count(), found["slope_low"].count()) == (1, 0)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_curves_are_the_same_beside_auc_whose_cells_are_finer(shape):
    rng = np.random.default_rng(0)
    z = rng.normal(size=20_000)
    rows = frame(SHAPES[shape](z, 1e-3, rng), rng.random(len(z)) < expit(z), key=rng.choice(["a", "b"], len(z)))
    options = {"by": "key", "metrics": "slope,intercept,ici"}
    alone, beside = cf.summary(rows, **options), cf.summary(rows, **options | {"metrics": "auc,slope,intercept,ici"})
    assert_same(beside.drop("auc"), alone, 2e-3)
