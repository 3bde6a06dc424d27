"""How well the maps do beside scikit-learn's, and how fast one is served."""

import timeit
import warnings
from functools import partial

import numpy as np
import polars as pl
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import calframe as cf
from tests.benchmarks.harness import race, show
from tests.benchmarks.workloads import workload

MODELS = {
    "forest": partial(RandomForestClassifier, 60, random_state=0),
    "nearest neighbours": partial(KNeighborsClassifier, 7),
    "naive Bayes": GaussianNB,
    "boosting": partial(HistGradientBoostingClassifier, random_state=0),
    "class-weighted regression": partial(LogisticRegression, class_weight="balanced"),
}
TRAINING, JUDGING = slice(0, 6000), slice(11_000, None)
SEEDS = range(100, 108)


def brier_scores(model, seed, rows):
    """Raw, under scikit-learn's sigmoid and isotonic maps, and under Platt's and auto; all on rows that none saw."""
    others = (0.85, 0.5, 0.95, 0.7)[seed % 4]
    x, y = make_classification(31_000, n_informative=8, n_redundant=6, weights=[others], random_state=seed)
    trained, fitting = model().fit(x[TRAINING], y[TRAINING]), slice(6000, 6000 + rows)
    raw = trained.predict_proba(x[JUDGING])[:, 1]
    peers = [CalibratedClassifierCV(FrozenEstimator(trained), method=each) for each in ("sigmoid", "isotonic")]
    scores = [raw, *(peer.fit(x[fitting], y[fitting]).predict_proba(x[JUDGING])[:, 1] for peer in peers)]
    seen = {"score": trained.predict_proba(x[fitting])[:, 1], "label": y[fitting], "positive": 1}
    scores += [cf.fit(**seen, method=method).predict(raw) for method in ("platt", "auto")]
    return [np.mean((score - y[JUDGING]) ** 2) for score in scores]


def maps():
    warnings.simplefilter("ignore")
    for rows in (5000, 1000):
        print(f"\n### Fitted on {rows:,} rows\n")
        print("| Model | Raw | sigmoid | isotonic | `platt` | `auto` | `auto` over the better peer | At worst |")
        print("|---|" + "--:|" * 7)
        for name, model in MODELS.items():
            scores = np.array([brier_scores(model, seed, rows) for seed in SEEDS])
            ratios = scores[:, -1] / scores[:, 1:3].min(axis=1)
            means = " | ".join(f"{each:.4f}" for each in scores.mean(axis=0))
            print(f"| {name} | {means} | {ratios.mean():.3f} | {ratios.max():.3f} |", flush=True)


def serving():
    from sklearn.isotonic import IsotonicRegression

    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    score = rng.random(100_000).round(3)
    label, shop = rng.random(len(score)) < score**2, rng.integers(0, 100, len(score))
    calls = {"scikit-learn's isotonic": partial(IsotonicRegression().fit(score, label).predict, [0.3])}
    for method in ("platt", "beta", "isotonic"):
        calls[method] = partial(cf.fit(score=score, label=label, by=shop, method=method).predict, 0.3, group=7)
    times = {name: min(timeit.repeat(call, number=2000, repeat=5)) / 2000 for name, call in calls.items()}
    print("\n### One score, among 100 groups\n\n| Map | Microseconds | Times scikit-learn |\n|---|--:|--:|")
    for name, seconds in times.items():
        print(f"| {name} | {seconds * 1e6:.0f} | {seconds / next(iter(times.values())):.2f} |")


@workload
def biased_logits(folder, rng, rows, classes):
    truth = rng.normal(0, 3, (rows, classes)).astype(np.float32)
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    logits = (1.4 * truth + rng.normal(0, 0.5, classes)).astype(np.float32)
    pl.DataFrame({"logits": logits, "label": labels}).write_parquet(folder / "rows.parquet", row_group_size=rows)


def fit_vectors(folder, **options):
    cf.fit(folder, **options)


def vectors():
    ways = {"temperature": {}, "dirichlet": {}, "auto": {"classwise": True}}
    for rows, classes in ((100_000, 10), (50_000, 1000)):
        folder = biased_logits(rows, classes)
        jobs = {name: partial(fit_vectors, folder, method=name, **more) for name, more in ways.items()}
        show(f"{rows:,} rows of {classes:,} classes", race(jobs, 1), "temperature")
