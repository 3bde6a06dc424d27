"""How often trends and the slice search raise a false alarm, and how often they find what was planted."""

import numpy as np
import polars as pl
from scipy.special import expit, logit

import calframe as cf
from tests.simulations.experiments import quietly
from tests.simulations.judging import CHANCES, DESIGNS, RISKS, design

PERIODS, CHANGE = 20, 12


@quietly
def trends(risk, chance, kind, trials, shift=0.0, mix_moves=False, rows=500, seed=0):
    """The share of trials with any alarm, and with a change point within one period of the planted one."""
    rng = np.random.default_rng(seed)
    table, draw = design(rng, kind, rows, trials * PERIODS, clusters=40)
    period = table["trial"].to_numpy() % PERIODS
    score = RISKS[risk](draw() ** (1 + 2 * period / PERIODS if mix_moves else 1))
    correct = draw() < expit(logit(CHANCES[chance](score)) + shift * (period >= CHANGE))
    table = table.with_columns(pl.col("trial") // PERIODS, week=period, score=score, correct=correct)
    found = cf.trend(table, over="week", by="trial", **DESIGNS[kind])
    placed = pl.col("change_point") & ((pl.col("period") - CHANGE).abs() <= 1)
    alarms = found.group_by("trial").agg(alarm=(pl.col("changed") | pl.col("change_point")).any(), placed=placed.any())
    return alarms["alarm"].mean(), alarms["placed"].mean()


@quietly
def searches(risk, chance, kind, trials, shift=0.0, rows=10_000, seed=0):
    """The share of trials with any finding, and of those whose first finding is mostly the planted 4.5% of rows."""
    rng = np.random.default_rng(seed)
    table, draw = design(rng, kind, rows, trials, clusters=500)
    region, age = (draw() * 6).astype(int), 18 + (draw() * 60).astype(int)
    planted = (region == 2) & (age > 61)
    # The mix of scores differs between regions, which is no fault.
    score = RISKS[risk](draw() ** (0.6 + region / 5))
    correct = draw() < expit(logit(CHANCES[chance](score)) - shift * planted)
    others = {"device": rng.choice(["phone", "tablet", "desk"], len(age)), "income": rng.lognormal(10, 1, len(age))}
    table = table.with_columns(
        region=np.array(list("abcdef"))[region], age=age, score=score, correct=correct, planted=planted, **others
    )
    found = cf.find_slices(table, by="trial", on=["region", "age", *others], **DESIGNS[kind]).unique(
        "trial", keep="first"
    )
    if not shift:
        return found.height / trials, 0.0
    overlap = [
        table.filter(trial=trial)
        .select((pl.sql_expr(sql) & pl.col("planted")).sum() / (pl.sql_expr(sql) | pl.col("planted")).sum())
        .item()
        for trial, sql in found.select("trial", "slice").rows()
    ]
    return found.height / trials, sum(share > 0.5 for share in overlap) / trials
