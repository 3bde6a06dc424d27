"""Verdicts on small and lopsided data, the risk figures' intervals, and comparisons on any metric."""

from functools import cache

import numpy as np
import polars as pl
from scipy.optimize import root
from scipy.special import expit, logit, ndtr, ndtri

import calframe as cf
from tests.simulations.experiments import quietly, scores_at, true_error

RISKS = {
    "common events": lambda draw: expit(-0.5 + 1.3 * ndtri(draw)),
    "rare events": lambda draw: expit(-5 + 1.1 * ndtri(draw)),
    "five values": lambda draw: np.array([0.05, 0.2, 0.5, 0.7, 0.95])[(draw * 5).astype(int)],
}
"""From a uniform draw to a score."""
OTHER_RISKS = {
    "very rare events": lambda draw: expit(-5.5 + 1.3 * ndtri(draw)),
    "rare misses": lambda draw: expit(5 + 1.1 * ndtri(draw)),
}
CHANCES = {
    "calibrated": lambda score: score,
    "understated": lambda score: expit(logit(score) + 1.2),
    "too extreme": lambda score: expit(0.6 * logit(score) - 0.5),
}
DESIGNS = {"plain": {}, "weighted": {"weight": "weight"}, "unequal clusters": {"cluster": "cluster"}}
WITH_INTERVALS = ("ece", "oe_ratio", "intercept", "slope", "auc", "accuracy", "brier", "log_loss")


def design(rng, kind, rows, trials, clusters=60):
    """The trials' columns, and a source of uniform draws that share half their latent variance within a cluster."""
    position = np.arange(rows * trials)
    columns = {"trial": position // rows, "id": position, "weight": rng.lognormal(0, 0.7, len(position))}
    if kind != "unequal clusters":
        return pl.DataFrame(columns), lambda: rng.random(len(position))
    sizes = rng.lognormal(0, 1, (trials, clusters))
    counts = 1 + rng.multinomial(rows - clusters, sizes / sizes.sum(axis=1, keepdims=True))
    cluster = np.arange(counts.size).repeat(counts.ravel())

    def draw():
        return ndtr((rng.standard_normal(counts.size)[cluster] + rng.standard_normal(len(position))) / np.sqrt(2))

    return pl.DataFrame(columns | {"cluster": cluster}), draw


@cache
def true_figures(risk, chance):
    score = (RISKS | OTHER_RISKS)[risk]((np.arange(100_000) + 0.5) / 100_000)
    p, x = CHANCES[chance](score), logit(score)
    group = np.unique(score, return_inverse=True)[1]
    events, others = np.bincount(group, p), np.bincount(group, 1 - p)
    return {
        "ece": np.abs(np.bincount(np.minimum(score * 10, 9).astype(int), p - score)).sum() / len(p),
        "oe_ratio": p.mean() / score.mean(),
        "intercept": root(lambda a: (p - expit(a + x)).mean(), 0).x[0],
        "slope": root(
            lambda t: [(p - expit(t[0] + t[1] * x)).mean(), (x * (p - expit(t[0] + t[1] * x))).mean()], [0, 1]
        ).x[1],
        "auc": events @ (others.cumsum() - others / 2) / events.sum() / others.sum(),
        "accuracy": p.mean(),
        "brier": (p * (1 - score) ** 2 + (1 - p) * score**2).mean(),
        "log_loss": -(p * np.log(score) + (1 - p) * np.log1p(-score)).mean(),
    }


@quietly
def risk_coverage(risk, chance, kind, rows, trials, seed=0, clusters=60):
    """For each figure, the share of the intervals given that hold its true value."""
    table, draw = design(np.random.default_rng(seed), kind, rows, trials, clusters)
    score = (RISKS | OTHER_RISKS)[risk](draw())
    table = table.with_columns(score=score, correct=draw() < CHANCES[chance](score))
    names = [f"{name}_{end}" for name in WITH_INTERVALS for end in ("low", "high")]
    found = cf.summary(table, by="trial", metrics=names, **DESIGNS[kind])
    return _covered(found, true_figures(risk, chance))


def _covered(found, truth):
    """None for a figure that has an interval in under a tenth of the trials."""
    holds = {name: (found[f"{name}_low"] <= truth[name]) & (found[f"{name}_high"] >= truth[name]) for name in truth}
    return {name: each.mean() if 10 * each.count() >= len(each) else None for name, each in holds.items()}


def twins(rng, risk, kind, rows, trials, models=2, noises=None):
    """Models that see the same truth through noise of their own, so that with equal noises none is better."""
    table, draw = design(rng, kind, rows, trials)
    chance = RISKS[risk](draw())
    table = table.with_columns(correct=draw() < chance)

    def seen(noise):
        if risk == "five values":
            return np.where(rng.random(len(chance)) < noise / 2, RISKS[risk](draw()), chance)
        return expit(logit(chance) + noise * ndtri(draw()))

    return pl.concat(
        table.with_columns(model=at, score=seen(noise)) for at, noise in enumerate(noises or [0.6] * models)
    )


@quietly
def metric_false_alarms(metric, risk, kind, rows, trials, seed=0):
    rng = np.random.default_rng(seed)
    table = twins(rng, risk, kind, rows, trials)
    if metric == "accuracy":
        table = table.with_columns(correct=(pl.col("score") > pl.col("score").quantile(0.8)) == pl.col("correct"))
    pairing = {} if kind == "unequal clusters" else {"id": "id"}
    found = cf.compare(table, by="trial", metric=metric, per_group=True, **pairing, **DESIGNS[kind])
    return (found["verdict"] != "undecided").mean()


@quietly
def best_among_tied(metric, models, rows, trials, seed=0):
    """How often a model that is truly the best, if only just, is tied with the best."""
    table = twins(
        np.random.default_rng(seed), "common events", "plain", rows, trials, noises=[0.59] + [0.6] * (models - 1)
    )
    return cf.rank(table, by="trial", metric=metric, id="id", per_group=True).filter(model=0)["tied_with_best"].mean()


LOPSIDED = {
    "0.9 against 1.0, at an accuracy of 0.95": (0.95, 0.9, 1.0),
    "halved against 1.5 times, at 0.1% events": (0.001, 0.0005, 0.0015),
}
"""The chance, and two constant scores that are equally far from it."""


@quietly
def lopsided_false_alarms(case, rows, trials, metric="ece", seed=0):
    chance, *scores = LOPSIDED[case]
    table, draw = design(np.random.default_rng(seed), "plain", rows, trials)
    table = table.with_columns(correct=draw() < chance)
    both = pl.concat(table.with_columns(model=at, score=score) for at, score in enumerate(scores))
    return (cf.compare(both, by="trial", id="id", metric=metric, per_group=True)["verdict"] != "undecided").mean()


@quietly
def few_cluster_coverage(clusters, rows, trials, seed=0):
    """How often ECE's interval holds the true error, with a few clusters of lognormal size."""
    table, draw = design(np.random.default_rng(seed), "unequal clusters", rows, trials, clusters)
    score = scores_at("confident", draw())
    table = table.with_columns(score=score, correct=draw() < expit(logit(score) / 2))
    found, error = cf.summary(table, by="trial", cluster="cluster"), true_error("confident", "overconfident", "plain")
    return ((found["ece_low"] <= error) & (found["ece_high"] >= error)).mean()


@quietly
def alarms_among_groups(groups, trials, seed=0):
    """How often any of many equal groups gets a verdict from `compare`, and any at a gate's limit fails it."""
    rng, compared, failed = np.random.default_rng(seed), 0, 0
    limit = true_figures("common events", "calibrated")["brier"]
    for _ in range(trials):
        table = twins(rng, "common events", "plain", 400, groups, noises=[0.0, 0.6, 0.6])
        verdicts = cf.compare(table.filter(pl.col("model") > 0), by="trial", id="id", metric="brier")["verdict"]
        compared += (verdicts != "undecided").any()
        failed += (cf.gate(table.filter(model=0), by="trial", require=f"brier <= {limit}")["verdict"] == "fail").any()
    return compared / trials, failed / trials


@quietly
def clustered_thresholds(tracks, shared, trials, aim=0.9, seed=0):
    """The shares of thresholds that miss their aim with and without the cluster, and the first's mean coverage.

    Tracks are of lognormal length, and their frames have `shared` of their latent variance in common.
    """
    rng = np.random.default_rng(seed)
    track = np.arange(tracks * trials).repeat(1 + rng.lognormal(2.5, 1, tracks * trials).astype(int))

    def draw():
        return ndtr(
            np.sqrt(shared) * rng.standard_normal(tracks * trials)[track]
            + np.sqrt(1 - shared) * rng.standard_normal(len(track))
        )

    score = 0.5 + 0.5 * draw()
    table = pl.DataFrame({"trial": track // tracks, "track": track, "score": score, "correct": draw() < score})
    results = [cf.threshold(table, by="trial", accuracy=aim, cluster=cluster) for cluster in ("track", None)]
    # The scores are uniform and calibrated, so those above a threshold are right (1 + threshold) / 2 of the time.
    missed = [((1 + each["threshold"]) / 2 < aim).sum() / trials for each in results]
    return *missed, results[0]["coverage"].fill_null(0).mean()


@quietly
def recall_thresholds(events, shared, trials, aim=0.9, seed=0):
    """The shares of thresholds that miss their recall, with and without the cluster, and the first's mean true recall.

    With `shared` above 0, `events` counts clusters of lognormal size, whose scores have that share of their variance
    in common. The events' scores are uniform, so a threshold's true recall is 1 less itself.
    """
    rng = np.random.default_rng(seed)
    cluster = np.arange(events * trials)
    cluster = cluster.repeat(1 + rng.lognormal(1, 1, len(cluster)).astype(int)) if shared else cluster
    common, own = rng.standard_normal(events * trials)[cluster], rng.standard_normal(len(cluster))
    score = ndtr(np.sqrt(shared) * common + np.sqrt(1 - shared) * own)
    table = pl.DataFrame({"trial": cluster // events, "cluster": cluster, "score": score, "correct": True})
    recalls = [1 - cf.threshold(table, by="trial", recall=aim, cluster=each)["threshold"] for each in ("cluster", None)]
    suited = recalls[0 if shared else 1]
    return (suited < aim).sum() / trials, (recalls[1] < aim).sum() / trials, suited.fill_null(1).mean()


SAMPLINGS = {
    "1% of negatives kept": lambda score, outcome: np.where(outcome, 1, 0.01),
    "20% of negatives kept": lambda score, outcome: np.where(outcome, 1, 0.2),
    "low scores sampled more thinly": lambda score, outcome: (10 * score).clip(0.01, 1),
}
"""The chance that a row is kept. Its weight undoes that."""


@quietly
def sampled_coverage(sampling, chance, kind, trials, rows=50_000, seed=0):
    """Each interval's coverage; O/E's width over what its spread calls for; and how often Spiegelhalter rejects."""
    rng, samples = np.random.default_rng(seed), []
    for trial in range(trials):
        table, draw = design(rng, kind, rows, 1, clusters=2000)
        score = OTHER_RISKS["very rare events"](draw())
        correct = draw() < CHANCES[chance](score)
        kept = SAMPLINGS[sampling](score, correct)
        weight = (pl.col("weight") if kind == "weighted" else pl.lit(1.0)) / kept
        samples.append(
            table.with_columns(trial=trial, score=score, correct=correct, weight=weight).filter(rng.random(rows) < kept)
        )
    truth = true_figures("very rare events", chance)
    names = ["oe_ratio", "spiegelhalter_p", *(f"{name}_{end}" for name in truth for end in ("low", "high"))]
    found = cf.summary(pl.concat(samples), by="trial", metrics=names, **DESIGNS[kind] | {"weight": "weight"})
    width = (found["oe_ratio_high"] - found["oe_ratio_low"]).mean() / (2 * 1.96 * found["oe_ratio"].std())
    return _covered(found, truth), width, (found["spiegelhalter_p"] < 0.05).mean()


@quietly
def noisy_label_coverage(kind, trials, rows=2000, seed=0):
    """Of the slope, for very sharp scores of which a tenth of the labels are random."""

    def chance(x):
        return 0.05 + 0.9 * expit(x)

    everyone = 6 * ndtri((np.arange(100_000) + 0.5) / 100_000)
    slope = root(lambda b: (everyone * (chance(everyone) - expit(b * everyone))).mean(), 0.3).x[0]
    table, draw = design(np.random.default_rng(seed), kind, rows, trials)
    x = 6 * ndtri(draw())
    table = table.with_columns(score=expit(x), correct=draw() < chance(x))
    return _covered(cf.summary(table, by="trial", metrics="slope_low,slope_high", **DESIGNS[kind]), {"slope": slope})


@quietly
def sharpened_model_found(kind, trials, rows=500, seed=0):
    """How often the Brier score tells a calibrated model from its own logits times 1.6."""
    table, draw = design(np.random.default_rng(seed), kind, rows, trials)
    x = logit(RISKS["common events"](draw()))
    table = table.with_columns(correct=draw() < expit(x))
    both = pl.concat(table.with_columns(model=factor, score=expit(factor * x)) for factor in (1.0, 1.6))
    pairing = {} if kind == "unequal clusters" else {"id": "id"}
    found = cf.compare(both, by="trial", metric="brier", per_group=True, **pairing, **DESIGNS[kind])
    return (found["verdict"] == "worse").mean()
