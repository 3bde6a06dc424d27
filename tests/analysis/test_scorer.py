"""`cf.scorer`, within scikit-learn and against its own scorers."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score

import calframe as cf
from tests.rows import near

NAMES = np.array(["spam", "ham", "NA", "eggs"])


def problem(classes):
    X, y = make_classification(300, n_informative=5, n_classes=classes, random_state=0)
    return X, NAMES[y]


@pytest.mark.parametrize(
    ("classes", "ours", "theirs"),
    [
        (2, "log_loss", "neg_log_loss"),
        (2, "auc", "roc_auc"),
        (2, "accuracy", "accuracy"),
        (2, "multiclass_log_loss", "neg_log_loss"),
        (4, "accuracy", "accuracy"),
        (4, "multiclass_log_loss", "neg_log_loss"),
    ],
)
def test_it_agrees_with_scikit_learn(classes, ours, theirs):
    scores = (
        cross_val_score(LogisticRegression(), *problem(classes), scoring=each) for each in (cf.scorer(ours), theirs)
    )
    assert next(scores) == near(next(scores), 1e-3 if ours == "auc" else 1e-9)


def test_two_classes_are_a_risk_and_more_a_top_label():
    X, y = problem(2)
    model = LogisticRegression().fit(X, y)
    risk = cf.summary(score=model.predict_proba(X)[:, 1], label=y, positive="spam", bins=7)
    assert cf.scorer(bins=7)(model, X, y) == near(-risk["ece"].item())
    X, y = problem(4)
    probs = model.fit(X, y).predict_proba(X)
    top = cf.summary(score=probs.max(axis=1), correct=model.predict(X) == y)
    assert cf.scorer("mce")(model, X, y) == near(-top["mce"].item())
    each = [cf.scorer(positive=name)(model, X, y) for name in NAMES]
    assert cf.scorer(classwise=True)(model, X, y) == near(np.mean(each))


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_search_weights_it_as_it_does_its_own(is_routed, jobs):
    (X, y), weights = problem(2), np.random.default_rng(0).uniform(0, 3, 300)
    with sklearn.config_context(enable_metadata_routing=is_routed):
        theirs = make_scorer(
            brier_score_loss, response_method="predict_proba", greater_is_better=False, pos_label="spam"
        )
        scoring, model = {"ours": cf.scorer("brier"), "theirs": theirs}, LogisticRegression()
        if is_routed:
            scoring = {name: each.set_score_request(sample_weight=True) for name, each in scoring.items()}
            model.set_fit_request(sample_weight=False)
        search = GridSearchCV(model, {"C": [0.01, 1]}, scoring=scoring, refit="ours", n_jobs=jobs, cv=2)
        results = search.fit(X, y, sample_weight=weights).cv_results_
    assert results["mean_test_ours"] == near(results["mean_test_theirs"])
    assert pickle.loads(pickle.dumps(search)).score(X, y) != cf.scorer("brier")(search, X, y, weights)


def test_a_class_that_training_lacked_has_no_chance():
    model = DummyClassifier().fit([[0]] * 4, ["a", "a", "a", "b"])
    y, weights = ["a"] * 10 + ["c"], [1] * 10 + [10]
    assert cf.scorer("multiclass_brier")(model, [[0]] * 11, y, weights) == near(-(0.125 + 1.625) / 2)
    assert math.isnan(cf.scorer("auc")(model, [[0]] * 2, ["a", "a"]))
    assert cf.scorer("accuracy")(model, [[0]] * 2, ["b", "a"]) == get_scorer("accuracy")(model, [[0]] * 2, ["b", "a"])


def test_what_it_cannot_score_is_refused():
    model = DummyClassifier().fit([[0]] * 2, [0, 1])
    refusals = {
        "must be one of": lambda: cf.scorer("slope"),
        "bins must be": lambda: cf.scorer(bins=0),
        "only one": lambda: cf.scorer(positive=1, classwise=True),
        "not one of the classes": lambda: cf.scorer(positive=2)(model, [[0]], [1]),
        "the model's classes are 0, 1": lambda: cf.scorer()(model, [[0]] * 2, ["0", "1"]),
        "y holds 0.0, nan": lambda: cf.scorer()(model, [[0]] * 2, [0, math.nan]),
        "y holds 1, 2.* stratify": lambda: cf.scorer()(model, [[0]] * 2, [1, 2]),
        "y holds -1, 0.* no label": lambda: cf.scorer()(model, [[0]] * 21, [0] * 20 + [-1]),
        "y holds 0, 255.* no label": lambda: cf.scorer()(model, [[0]] * 21, [0] * 20 + [255]),
        "one class for each row": lambda: cf.scorer()(model, [[0]], [[0, 1]]),
    }
    for words, refused in refusals.items():
        with pytest.raises(cf.CalframeError, match=words):
            refused()


@pytest.mark.slow
def test_it_needs_no_scikit_learn():
    script = """
import sys, calframe as cf
sys.modules["sklearn"] = None
class Model:
    classes_ = ["a", "b"]
    def predict_proba(self, X): return [[0.25, 0.75]] * len(X)
assert cf.scorer()(Model(), [0, 0], ["a", "b"]) == -0.25
"""
    subprocess.run([sys.executable, "-c", script], check=True)
