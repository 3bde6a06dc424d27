"""Means over runs and categories, and the noise floor in clusters."""

import warnings
from functools import cache
from itertools import product

import numpy as np
import polars as pl
from scipy.special import expit, ndtri, softmax

import calframe as cf
from tests.simulations.experiments import quietly
from tests.simulations.judging import DESIGNS, design

METRICS = ("ece", "brier")
_POINTS = 1 + 1.5 * ndtri((np.arange(2000) + 0.5) / 2000)
_NOISES = 0.3 * ndtri((np.arange(50) + 0.5) / 50)


@cache
def true_figures(shift):
    """Of one run whose logits are off by this much."""
    score = expit(_POINTS[:, None] + shift + _NOISES).ravel()
    chance = expit(_POINTS).repeat(len(_NOISES))
    gaps = np.bincount(np.minimum(score * 10, 9).astype(int), chance - score)
    return {
        "ece": np.abs(gaps).sum() / len(score),
        "brier": (chance * (1 - score) ** 2 + (1 - chance) * score**2).mean(),
    }


def true_mean(metric, shift, spread):
    """Over endless runs."""
    return np.mean(
        [true_figures(round(each, 3))[metric] for each in shift + spread * ndtri((np.arange(100) + 0.5) / 100)]
    )


def sweep(rng, kind, recipes, rows, trials, category=None):
    """Each recipe is a shift, the spread of its runs' effects, and its number of runs. All share their examples."""
    table, draw = design(rng, kind, rows, trials)
    x = 1 + 1.5 * ndtri(draw())
    table = table.with_columns(correct=draw() < expit(x), category=category)
    return pl.concat(
        table.with_columns(
            model=model,
            seed=seed,
            score=expit(x + shift + rng.normal(0, spread, trials).repeat(rows) + 0.3 * ndtri(draw())),
        )
        for model, (shift, spread, runs) in enumerate(recipes)
        for seed in range(runs)
    )


def covered(found, metric, truth):
    return ((found[f"{metric}_low"] <= truth) & (found[f"{metric}_high"] >= truth)).mean()


@quietly
def run_coverage(shift, spread, runs, kind, trials, rows=5000, seed=0):
    table = sweep(np.random.default_rng(seed), kind, [(shift, spread, runs)], rows, trials)
    names = [f"{metric}_{end}" for metric, end in product(METRICS, ("low", "high"))]
    found = cf.summary(table, by="trial", runs="seed", metrics=names, **DESIGNS[kind])
    return {metric: covered(found, metric, true_mean(metric, shift, spread)) for metric in METRICS}


@quietly
def run_verdicts(recipes, kind, trials, rows=5000, seed=0, **options):
    """How often two recipes are called different."""
    table = sweep(np.random.default_rng(seed), kind, recipes, rows, trials)
    options = {
        "by": "trial",
        "per_group": True,
        **({} if "pool" in options else {"runs": "seed"}),
        **DESIGNS[kind],
        **options,
    }
    return {
        metric: (cf.compare(table, metric=metric, **options)["verdict"] != "undecided").mean() for metric in METRICS
    }


@quietly
def category_means(groups, zipf, shift, kind, trials, runs=1, rows=5000, seed=0):
    """How often the mean's intervals cover, and how often two equal models are called different."""
    rng, spread = np.random.default_rng(seed), 0.2 if runs > 1 else 0
    chances = 1 / np.arange(1, groups + 1) if zipf else np.ones(groups)
    category = pl.Series(rng.choice(groups, rows * trials, p=chances / chances.sum()))
    table = sweep(rng, kind, [(shift, spread, runs)] * 2, rows, trials, category)
    options = {"by": "trial", "average": "category", "runs": "seed", **DESIGNS[kind]}
    found = cf.summary(table.filter(model=0), metrics="ece_low,ece_high,brier_low,brier_high", **options)
    coverage = min(covered(found, metric, true_mean(metric, shift, spread)) for metric in METRICS)
    verdicts = (cf.compare(table, metric=metric, per_group=True, **options)["verdict"] for metric in METRICS)
    return coverage, max((each != "undecided").mean() for each in verdicts)


def _vectors(rng, classes, rows, sharpness):
    logits = 2 * rng.standard_normal((rows, classes))
    return softmax(sharpness * logits, axis=1), softmax(logits, axis=1)


@quietly
def class_mean_coverage(classes, sharpness, trials, rows=2000, seed=0):
    """Of the mean over a vector's classes, which share their rows."""
    rng = np.random.default_rng(seed)
    scores, chances = (each.ravel() for each in _vectors(rng, classes, 2_000_000 // classes, sharpness))
    truth = np.abs(np.bincount(np.minimum(scores * 10, 9).astype(int), chances - scores)).sum() / len(scores)
    scores, chances = _vectors(rng, classes, rows * trials, sharpness)
    label = (chances.cumsum(axis=1) < rng.random((len(chances), 1))).sum(axis=1)
    table = pl.DataFrame({"trial": np.arange(len(label)) // rows, "probs": scores, "label": label})
    return covered(cf.summary(table, by="trial", probs="probs", label="label", average="class"), "ece", truth)


@quietly
def clustered_floor(trials, rows=5000, seed=0):
    """A calibrated model's mean ECE in unequal clusters; and its noise floor with the clusters, and without."""
    table, draw = design(np.random.default_rng(seed), "unequal clusters", rows, trials)
    score = expit(1 + 1.5 * ndtri(draw()))
    table = table.with_columns(score=score, correct=draw() < score)
    clustered, naive = (cf.summary(table, by="trial", cluster=cluster) for cluster in ("cluster", ""))
    return clustered["ece"].mean(), clustered["noise_floor"].mean(), naive["noise_floor"].mean()


@cache
def network_runs(seeds):
    """Real seeds of one recipe: a small network that is stopped early, on scikit-learn's digits."""
    from sklearn.datasets import load_digits
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    # It is stopped early on purpose.
    warnings.simplefilter("ignore", ConvergenceWarning)
    images, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(images / 16, labels, train_size=500, random_state=0)
    runs = []
    for seed in range(seeds):
        probs = MLPClassifier(16, max_iter=100, random_state=seed).fit(train, train_labels).predict_proba(test)
        columns = {"score": probs.max(axis=1), "correct": probs.argmax(axis=1) == test_labels}
        runs.append(pl.DataFrame(columns).with_row_index("id").with_columns(seed=seed))
    return runs


@quietly
def network_verdicts(runs, trials, seeds=60, seed=0):
    """How often two random sets of real seeds are called different, by ECE: as runs, and pooled."""
    rng, trained = np.random.default_rng(seed), network_runs(seeds)
    table = pl.concat(
        trained[chosen].with_columns(trial=trial, model=at // runs)
        for trial in range(trials)
        for at, chosen in enumerate(rng.choice(seeds, 2 * runs, replace=False))
    )
    found = (cf.compare(table, by="trial", per_group=True, **options) for options in ({}, {"pool": "seed"}))
    return [(each["verdict"] != "undecided").mean() for each in found]
