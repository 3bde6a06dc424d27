"""Rows and reference formulas that several of these tests share."""

import numpy as np
import polars as pl
from scipy import stats
from scipy.special import expit

from calframe.core.hashing import BLOCKS, hash_to_bucket, stable_hash
from tests.rows import frame, lopsided


def interval_by_formula(rows, clustered):
    """The formulas on dense arrays: ECE, bias, total variance, the ECE without each block, and the freedom."""
    s, y = rows["score"].to_numpy(), rows["correct"].to_numpy()
    bins = np.minimum(s * 10, 9).astype(int)
    block = np.unique(rows.select(hash_to_bucket(stable_hash(pl.col("id"), pl.Int64()), BLOCKS)), return_inverse=True)[
        1
    ].ravel()
    sizes, n = np.bincount(block), len(s)
    parts = np.zeros((len(sizes), 10))
    np.add.at(parts, (block, bins), y - s)
    gaps, blocks = parts.sum(0), len(sizes)
    observed = np.bincount(bins, (y - s) ** 2, 10)
    if clustered:
        observed = blocks / (blocks - 1) * ((parts - np.outer(sizes / n, gaps)) ** 2).sum(0)
    variance = np.maximum(observed, np.bincount(bins, s * (1 - s), 10))
    deviation = np.sqrt(variance[variance > 0])
    t = np.maximum(np.abs(gaps[variance > 0]) / deviation - 1, 0)
    bias = (deviation * 2 * (stats.norm.pdf(t) - t * stats.norm.cdf(-t))).sum() / n
    return (
        np.abs(gaps).sum() / n,
        bias,
        variance.sum(),
        np.abs(gaps - parts).sum(1) / (n - sizes),
        n**2 / (sizes**2).sum() - 1,
    )


def jackknife(values):
    return (len(values) - 1) * values.var()


GOOD = lopsided(4000, power=1).drop("model")

SHUFFLED = GOOD.with_columns(pl.col("score").shuffle(seed=0))


def models(**rows):
    return pl.concat(each.with_columns(model=pl.lit(name)) for name, each in rows.items())


DAY = pl.col("day")


def days(shift=lambda day: 0, count=20, rows=1000):
    rng = np.random.default_rng(0)
    day, x = np.arange(count).repeat(rows), -0.5 + 1.3 * rng.standard_normal(count * rows)
    return frame(expit(x), rng.random(len(x)) < expit(x + shift(day)), day=day, age=rng.integers(18, 80, len(x)))


SOME = days(count=3, rows=100)
