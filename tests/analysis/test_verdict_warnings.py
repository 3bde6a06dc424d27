"""An option with no effect, or a verdict with no evidence, gets a warning."""

import polars as pl
import pytest

import calframe as cf
from tests.analysis.examples import DAY, SOME


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: cf.trend(SOME, over="day", reference=50), "all 3 periods, so none is left"),
        (lambda: cf.summary(SOME, strategy="quantile", edge_rule="left"), "has no effect"),
        (lambda: cf.find_slices(SOME.head(20), on="age"), "No slice could be tested"),
        (lambda: cf.summary(SOME.with_columns(pl.when(DAY > 0).then("score")), invalid="drop"), r"100 of 300.*33%"),
    ],
)
def test_what_has_no_effect_or_no_evidence_gets_a_warning(call, words):
    with pytest.warns(cf.CalframeWarning, match=words):
        call()


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("ece <= 2", "always holds.*'ece <= 2%'"),
        ("auc >= 80", "never holds"),
        ("auc >= 0", "always"),
        ("ece < 0", "never"),
    ],
)
def test_a_rule_beyond_the_metrics_range_is_refused(rule, words):
    with pytest.raises(cf.CalframeError, match=words):
        cf.gate(SOME, require=rule)
