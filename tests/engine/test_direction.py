"""Scores that run against the outcome are warned of, and scores of no skill are not."""

import numpy as np
import polars as pl
import pytest

import calframe as cf
from tests.recognition.test_recognition import risks
from tests.rows import frame

P, Y = risks()


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: cf.summary(rows),
        lambda rows: cf.summary(rows.lazy(), metrics="brier").collect(),
        lambda rows: cf.summary(rows, strategy="quantile"),
        lambda rows: cf.summary(rows, metrics="auc"),
        lambda rows: cf.fit(rows, method="platt"),
        lambda rows: cf.summary(rows.rename({"score": "prob", "correct": "y_true"}), positive=1),
    ],
)
def test_the_other_classes_scores(call):
    with pytest.warns(cf.CalframeWarning, match="may be the probability of the other class"):
        call(frame(1 - P, Y))


def test_risks_that_share_one_bin():
    with pytest.warns(cf.CalframeWarning, match="run against the outcome"):
        cf.summary(score=1 - P / 20, label=Y, positive=1)


def test_the_group_is_named_and_a_stored_tally_shows_it_too():
    rows = pl.concat([frame(P, Y, model="good"), frame(1 - P, Y, model="bad")])
    with pytest.warns(cf.CalframeWarning, match=r"in 1 of 2 groups \('bad'\)"):
        sums = cf.tally(rows, by="model")
    with pytest.warns(cf.CalframeWarning, match="'bad'"):
        cf.summary(sums, by="model")


def test_many_groups_with_no_skill_raise_no_alarm(recwarn):
    rng = np.random.default_rng(0)
    cf.summary(score=rng.random(50_000), label=rng.integers(0, 2, 50_000), by=np.arange(50_000) % 1000)
    assert recwarn.list == []
