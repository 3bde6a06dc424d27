"""A model that wins on ECE alone is not passed off as the better one."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import calframe as cf
from tests.analysis.examples import days
from tests.rows import frame


def base_rate_and_true_model(rows=60_000):
    rng = np.random.default_rng(0)
    score = expit(-5.6 + 1.3 * rng.standard_normal(rows))
    true = frame(score, rng.random(rows) < score, id=np.arange(rows))
    return true.with_columns(score=pl.mean("correct")), true


@pytest.mark.parametrize("id", [None, "id"])
def test_a_model_that_wins_on_ece_by_saying_nothing_gets_a_warning(id):
    constant, true = base_rate_and_true_model()
    both = pl.concat([constant.with_columns(model=pl.lit("constant")), true.with_columns(model=pl.lit("true"))])
    with pytest.warns(cf.CalframeWarning, match="'constant' ranks first by ECE, but its Brier score is worse"):
        cf.rank(both, id=id)
    with pytest.warns(cf.CalframeWarning, match="Brier score is worse beyond noise"):
        assert cf.gate(constant, against=true, margin=0.01, id=id)["verdict"].item() == "pass"
    assert cf.gate(true, against=constant, margin=0.01, id=id)["verdict"].item() == "pass"


def test_a_gate_on_tallies_also_warns_of_a_model_that_says_nothing():
    true = days()
    with pytest.warns(cf.CalframeWarning, match="Brier score is worse beyond noise"):
        cf.gate(cf.tally(true.with_columns(score=pl.mean("correct"))), against=cf.tally(true), margin=0.05)
