"""What monitoring meets in production: scores that break, days that wobble, labels that are late."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.special import expit, ndtri

import calframe as cf
from tests.simulations.experiments import quietly
from tests.simulations.judging import DESIGNS, design


@dataclass(frozen=True)
class Days:
    """Each array has a value per row, but for `of`, which spreads one value a trial and day over the rows."""

    t: np.ndarray
    z: np.ndarray
    rng: np.random.Generator
    shape: tuple[int, int]

    @property
    def x(self):
        return -0.5 + 1.3 * self.z

    def of(self, values):
        return values.ravel().repeat(len(self.t) // values.size)

    def effects(self, spread, memory=0.0):
        noise = self.rng.standard_normal((self.shape[0], self.shape[1] + 50))
        return self.of(spread * lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)[:, 50:])

    def some(self, share):
        return self.rng.random(len(self.t)) < share


@dataclass(frozen=True)
class Trend:
    """From the days to the scores and the true chances."""

    make: Callable
    change: int | None = None
    """Where a lasting change begins, if one does."""
    days: int = 20
    rows: int = 1000
    observe: Callable | None = None
    """Changes the table of rows, once the outcomes are drawn."""


def shifted(shift):
    return lambda days: (expit(days.x), expit(days.x + shift(days)))


def rescored(score):
    return lambda days: (score(days, expit(days.x)), expit(days.x))


def moving(logit, chance):
    return lambda days: (expit(logit(days)), expit(chance(logit(days))))


def late_labels(days, table):
    """Events are labelled within 2 days, and the others within 6."""
    delay = days.rng.random(table.height) * np.where(table["correct"], 2, 6)
    return table.with_columns(pl.when(pl.Series(delay <= days.shape[1] - days.t)).then("correct"))


def only_labelled(days, table):
    return late_labels(days, table).drop_nulls("correct")


def down_sampled(days, table, before=0.1, after=0.02):
    share = np.where(table["correct"], 1, np.where(days.t < 12, before, after))
    return table.with_columns(pl.col("weight") / share).filter(days.some(share))


def thinly_sampled(days, table):
    return down_sampled(days, table, 1, 0.01)


def uneven_days(days, table):
    return table.filter(days.some(days.of(np.exp(-5 * days.rng.random(days.shape)))))


def rare(days):
    return (expit(-4 + 1.1 * days.z),) * 2


TRENDS = {
    "scores divided by 100": Trend(rescored(lambda days, p: np.where(days.t >= 12, p / 100, p)), 12),
    "scores all 0": Trend(rescored(lambda days, p: p * (days.t < 12)), 12),
    "scores move, and stay calibrated": Trend(moving(lambda days: days.x - 5 * (days.t >= 12), lambda x: x)),
    "day effects of sd 0.1": Trend(shifted(lambda days: days.effects(0.1)), None, 28, 5000),
    "weekends +0.2": Trend(shifted(lambda days: 0.2 * (days.t % 7 > 4)), None, 28, 5000),
    "AR(1) day effects": Trend(shifted(lambda days: days.effects(0.1, 0.7)), None, 28, 5000),
    "a step of 0.5 among day effects": Trend(
        shifted(lambda days: days.effects(0.1) + 0.5 * (days.t >= 14)), 14, 28, 5000
    ),
    "a step of 0.5, and an odd last day": Trend(
        shifted(lambda days: np.where(days.t == 27, -2, 0.5 * (days.t >= 14))), 14, 28
    ),
    "a moving mix of extreme scores": Trend(
        moving(lambda days: 12 + 3 * days.z - 2 * (days.t >= 12), lambda x: 0.25 * x - 1.5)
    ),
    "a moving mix of narrow scores": Trend(moving(lambda days: 0.15 * (days.z + (days.t >= 12)), lambda x: 6 * x)),
    "late labels": Trend(shifted(lambda days: 0), None, 30, observe=late_labels),
    "late labels, after a step of 0.5": Trend(shifted(lambda days: 0.5 * (days.t >= 14)), 14, 30, observe=late_labels),
    "30% of the scores fall back to 0": Trend(rescored(lambda days, p: p * ~(days.some(0.3) & (days.t >= 12))), 12),
    "one day's scores are all 0": Trend(rescored(lambda days, p: p * (days.t != 12))),
    "scores rounded to 0.05 from day 12": Trend(
        rescored(lambda days, p: np.where(days.t >= 12, (p * 20).round() / 20, p))
    ),
    "rare events, 10% then 2% of negatives kept": Trend(rare, None, 20, 10_000, down_sampled),
    "rare events, all then 1% of negatives kept": Trend(rare, None, 20, 2000, thinly_sampled),
    "rare events, days of 30 to 5,000 rows": Trend(rare, None, 20, 5000, uneven_days),
    "a moving mix within one cell": Trend(
        moving(lambda days: 0.2 + 0.01 * (days.z + (days.t >= 12)), lambda x: 150 * (x - 0.2))
    ),
    "unlabelled rows are absent": Trend(shifted(lambda days: 0), None, 30, observe=only_labelled),
}


def trend_of(name, kind, trials, seed=0):
    shape, rng = TRENDS[name], np.random.default_rng(seed)
    table, draw = design(rng, kind, shape.rows, trials * shape.days, clusters=100)
    days = Days(table["trial"].to_numpy() % shape.days, ndtri(draw()), rng, (trials, shape.days))
    score, chance = shape.make(days)
    table = table.with_columns(pl.col("trial") // shape.days, day=days.t, score=score, correct=draw() < chance)
    table = table if kind == "weighted" else table.with_columns(weight=1.0)
    table = shape.observe(days, table) if shape.observe else table
    options = DESIGNS[kind] | ({"weight": "weight"} if shape.observe in (down_sampled, thinly_sampled) else {})
    return cf.trend(table, over="day", by="trial", invalid="drop", **options)


def shares_of_trials(found, change):
    """With any period `changed`; any worse or better; any lasting change; and one within a day of the true one."""
    placed = pl.col("change_point") & ((pl.col("period") - (change or -9)).abs() <= 1)
    verdicts = {
        "changed": pl.col("changed"),
        "beyond": pl.col("status").is_in(["worse", "better"]),
        "lasting": pl.col("change_point"),
        "placed": placed,
    }
    return (
        found.group_by("trial").agg(**{name: each.any() for name, each in verdicts.items()}).mean().row(0, named=True)
    )


@quietly
def trend_rates(name, kind, trials, seed=0):
    return shares_of_trials(trend_of(name, kind, trials, seed), TRENDS[name].change)


@quietly
def a_million_a_day(step, trials, seed=0):
    """As counted rows: 100 scores a day, each for 10,000 predictions."""
    trial, day, level = np.indices((trials, 28, 100)).reshape(3, -1)
    x = -0.5 + 1.3 * ndtri((level + 0.5) / 100)
    events = np.random.default_rng(seed).binomial(10_000, expit(x + step * (day >= 14)))
    table = pl.DataFrame({"trial": trial, "day": day, "score": expit(x), "rate": events / 10_000, "rows": 10_000})
    return shares_of_trials(cf.trend(table, over="day", by="trial", target="rate", count="rows"), 14)


@quietly
def shift_coverage(centre, shift, kind, rows, trials, seed=0):
    """How often the interval of one period against four holds the true shift."""
    table, draw = design(np.random.default_rng(seed), kind, rows, trials * 5, clusters=min(rows // 10, 100))
    day, x = table["trial"].to_numpy() % 5, centre + 1.3 * ndtri(draw())
    correct = draw() < expit(x + shift * (day == 4))
    table = table.with_columns(pl.col("trial") // 5, day=day, score=expit(x), correct=correct)
    found = cf.trend(table, over="day", by="trial", reference=4, **DESIGNS[kind]).drop_nulls("shift")
    return ((found["shift_low"] <= shift) & (found["shift_high"] >= shift)).mean()


_OLD = (pl.col("region") == "c") & (pl.col("age") > 61)
SLICES = {
    "scores all 0 on tablets": (pl.col("device") == "tablet", None, "device = 'tablet'"),
    "a shift of 0.8 on 70% of the rows": (pl.col("device") == "android", 0.8, "device = 'android'"),
    "a shift of 2 that starts between cuts": (_OLD, 2, "region = 'c' AND age >"),
}
"""The faulty rows, their shift, and how the finding begins."""


@quietly
def slice_rates(name, kind, trials, rows=20_000, seed=0):
    """The shares of trials in which the fault comes first, and in which it is the only finding."""
    (faulty, shift, sql), rng = SLICES[name], np.random.default_rng(seed)
    table, draw = design(rng, kind, rows, trials, clusters=1000)
    table = table.with_columns(
        region=np.array(list("abcd"))[(draw() * 4).astype(int)],
        age=18 + (draw() * 61).astype(int),
        device=rng.choice(["android", "tablet", "desk"], table.height, p=[0.7, 0.1, 0.2]),
    )
    x, is_faulty = -0.5 + 1.3 * ndtri(draw()), table.select(faulty).to_series().to_numpy()
    score = expit(x) if shift else expit(x) * ~is_faulty
    table = table.with_columns(score=score, correct=draw() < expit(x + (shift or 0) * is_faulty))
    found = cf.find_slices(table, by="trial", on=["region", "age", "device"], **DESIGNS[kind])
    first = pl.col("slice").first()
    is_first = first.str.starts_with(sql) if "AND" in sql else first == sql
    counts = found.group_by("trial").agg(first=is_first, only=is_first & (pl.len() == 1)).drop("trial").sum()
    return counts["first"].item() / trials, counts["only"].item() / trials
