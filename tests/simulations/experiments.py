"""Each experiment runs all its trials as the groups of one public call."""

import warnings
from functools import cache, wraps

import numpy as np
import polars as pl
from scipy.special import betaincinv, expit, logit, ndtr

import calframe as cf

SHAPES = {
    "uniform": (1, 1),
    "confident": (6, 0.6),
    "bimodal": (0.4, 0.4),
    "sharp": (20, 0.1),
    "rare events": (1, 8),
    "middling": (5, 5),
}
"""Beta distributions of the score."""
TRUTHS = {
    "calibrated": lambda score: score,
    "slightly off": lambda score: score * 0.98,
    "overconfident": lambda score: expit(logit(score) / 2),
}
"""The chance of being right, given the score."""
VARIANTS = {
    "plain": {},
    "50 bins": {"bins": 50},
    "200 bins": {"bins": 200},
    "clustered": {"cluster": "cluster"},
    "clusters ignored": {},
    "weighted": {"weight": "weight"},
    "quantile bins": {"strategy": "quantile"},
    "soft targets": {"target": "target"},
}
_GRID = (np.arange(2**20) + 0.5) / 2**20


def quietly(experiment):
    """Few clusters and missing thresholds are the point here, and need no warning."""

    @wraps(experiment)
    def run(*arguments, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cf.CalframeWarning)
            return experiment(*arguments, **options)

    return run


@cache
def population(shape):
    """A million evenly spaced quantiles, which stand for the whole distribution."""
    return betaincinv(*SHAPES[shape], _GRID)


def uniforms(rng, total, cluster_size=1):
    """Uniform draws. Within a cluster, half of their latent variance is shared."""
    if cluster_size == 1:
        return rng.random(total)
    shared = rng.standard_normal(total // cluster_size).repeat(cluster_size)
    return ndtr((shared + rng.standard_normal(total)) / np.sqrt(2))


def scores_at(shape, draws):
    return population(shape)[np.minimum(draws * len(_GRID), len(_GRID) - 1).astype(int)]


def cluster_size(rows):
    return 5 if rows < 1000 else 20


def trial_rows(rows, trials, size=1, **columns):
    position = np.arange(rows * trials)
    return pl.DataFrame({"trial": position // rows, "id": position, "cluster": position // size, **columns})


def true_error(shape, truth, variant):
    score, bins = population(shape), VARIANTS[variant].get("bins", 10)
    if variant == "quantile bins":
        index = np.searchsorted(np.quantile(score, np.linspace(0, 1, bins + 1))[1:-1], score)
    else:
        index = np.minimum(score * bins, bins - 1).astype(int)
    weight = 1.5 - score if variant == "weighted" else np.ones_like(score)
    return np.abs(np.bincount(index, weight * (TRUTHS[truth](score) - score))).sum() / weight.sum()


def coverage(shape, truth, variant, rows, trials, seed=0):
    """The share of trials whose 95% interval holds the true binned error."""
    rng, total = np.random.default_rng(seed), rows * trials
    size = cluster_size(rows) if variant.startswith("cluster") else 1
    score = scores_at(shape, uniforms(rng, total, size))
    chance = TRUTHS[truth](score)
    columns = {"score": score, "correct": uniforms(rng, total, size) < chance}
    if variant == "weighted":
        columns["weight"] = (1.5 - score) * rng.lognormal(0, 1, total)
    if variant == "soft targets":
        columns["target"] = rng.beta(2 * chance + 1e-9, 2 * (1 - chance) + 1e-9)
    table = cf.summary(
        trial_rows(rows, trials, size, **columns), by="trial", metrics="ece_low,ece_high", **VARIANTS[variant]
    )
    error = true_error(shape, truth, variant)
    return ((table["ece_low"] <= error + 1e-12) & (table["ece_high"] >= error)).mean()


def verdicts(shapes, errors, pairing, rows, trials, bins=10, seed=0):
    """The shares of `worse` and of `better` for two models whose chances are their scores less `errors`."""
    rng, total = np.random.default_rng(seed), rows * trials
    size = cluster_size(rows) if pairing == "clustered" else 1
    models, draws = [], None
    for name, shape, error in zip("ab", shapes, errors, strict=True):
        # With equal errors, shared draws would make two models of one shape identical.
        if draws is None or pairing == "independent" or (shapes[0] == shapes[1] and errors[0] == errors[1]):
            draws = uniforms(rng, total, size), uniforms(rng, total, size)
        score = scores_at(shape, draws[0])
        columns = {"score": score, "correct": draws[1] < score - error}
        if pairing == "weighted":
            columns["weight"] = np.random.default_rng(seed + 1).lognormal(0, 1, total)
        if pairing == "soft targets":
            columns["target"] = (columns["correct"] + score - error).clip(0, 2) / 2
        models.append(trial_rows(rows, trials, size, **columns).with_columns(model=pl.lit(name)))
    options = {"independent": {"id": ""}, "paired": {"id": "id"}, "clustered": {"cluster": "cluster"}}.get(pairing)
    options = {"id": "id", **VARIANTS[pairing]} if options is None else options
    verdict = cf.compare(pl.concat(models), by="trial", bins=bins, per_group=True, **options)["verdict"]
    return (verdict == "worse").mean(), (verdict == "better").mean()


def planted_slices(trials, seed=0):
    """Of 100 slices of 10 to 5,000 rows, five with 200 or more are 0.1 overconfident.

    Gives how many of those are in the top five, how many would be by raw ECE, and the share of
    trials in which a sound slice is flagged.
    """
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.uniform(np.log(10), np.log(5000), (trials, 100))).astype(int)
    bad = np.argsort(np.argsort(rng.random(sizes.shape) + (sizes < 200))) < 5
    cell = np.arange(sizes.size).repeat(sizes.ravel())
    score = rng.beta(4, 2, len(cell))
    is_bad = bad.ravel()[cell]
    rows = pl.DataFrame(
        {
            "trial": cell // 100,
            "slice": cell % 100 + 100 * is_bad,
            "score": score,
            "correct": rng.random(len(cell)) < score - 0.1 * is_bad,
        }
    )
    table = cf.slices(rows, on="slice", by="trial", ranges=0).with_columns(bad=pl.col("value").cast(int) >= 100)
    is_bad = pl.col("bad")
    figures = table.group_by("trial").agg(
        top=is_bad.head(5).sum(), raw=is_bad.sort_by("ece").tail(5).sum(), alarm=(pl.col("flagged") & ~is_bad).any()
    )
    return figures.drop("trial").mean().row(0)


CEILINGS = {"calibrated": 1.0, "levels off just under": 0.945, "levels off just over": 0.96}


@quietly
def thresholds(shape, ceiling, rows, trials, aim=0.95, seed=0):
    """The share of thresholds that miss the aim, their mean coverage, and that of 20 preset levels at 0.05/20 each."""
    rng = np.random.default_rng(seed)
    score = scores_at(shape, rng.random(rows * trials))
    correct = rng.random(len(score)) < np.minimum(score, CEILINGS[ceiling])
    table = cf.threshold(trial_rows(rows, trials, score=score, correct=correct), by="trial", accuracy=aim)
    everyone = population(shape)
    accuracy_above = np.cumsum(np.minimum(everyone, CEILINGS[ceiling])[::-1])[::-1] / np.arange(len(everyone), 0, -1)
    missed = accuracy_above[np.searchsorted(everyone, table["threshold"].drop_nulls())] < aim
    order = np.argsort(-score.reshape(trials, rows))
    kept = rows * np.arange(1, 21) // 20
    hits = np.take_along_axis(correct.reshape(trials, rows), order, 1).cumsum(1)[:, kept - 1]
    preset = np.where(betaincinv(hits, kept - hits + 1, 0.05 / 20) >= aim, kept / rows, 0).max(1).mean()
    return missed.sum() / trials, table["coverage"].fill_null(0).mean(), preset
