"""Counted rows, and weights that depend on the outcome."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import calframe as cf
from tests.rows import ON_ANY_ROWS, assert_same, frame, lines, near, write


def predictions(rows=20_000):
    """Few distinct rows, with a weak region and a change on day 5."""
    rng = np.random.default_rng(0)
    x, day, region = rng.integers(-6, 7, rows) / 3, rng.integers(0, 10, rows), rng.choice(list("abcd"), rows)
    correct = rng.random(rows) < expit(x - (region == "c") + 0.6 * (day >= 5))
    more = {"model": rng.choice(["old", "new"], rows), "site": rng.integers(0, 40, rows), "w": 1 + day % 3 / 2}
    return frame(expit(x), correct, day=day, region=region, **more)


ROWS = predictions()
FORMS = {
    "a row an outcome": (ROWS.group_by(pl.all()).len("n"), {"count": "n"}),
    "a share of events": (
        ROWS.group_by(pl.exclude("correct")).agg(n=pl.len(), rate=pl.mean("correct")),
        {"count": "n", "target": "rate"},
    ),
}
INDEPENDENT_ONLY = ("kuiper_p", "spiegelhalter_z", "spiegelhalter_p")
CALLS = {
    "summary": lambda data, **more: cf.summary(data, by="model", metrics=[*ON_ANY_ROWS, "ece_bound_high"], **more),
    "weights and clusters": lambda data, **more: cf.summary(
        data, weight="w", cluster="site", metrics=[each for each in ON_ANY_ROWS if each not in INDEPENDENT_ONLY], **more
    ),
    "lazily": lambda data, **more: cf.summary(data.lazy(), by="model", **more).collect(),
    "quantile curve": lambda data, **more: cf.calibration_curve(data, strategy="quantile", bins=4, **more),
    "tally": lambda data, **more: cf.tally(data, by="day", **more),
    "compare": lambda data, **more: cf.compare(data, metric="brier", **more),
    "gate": lambda data, **more: cf.gate(data, require="auc >= 0.7", **more),
    "threshold": lambda data, **more: cf.threshold(data, accuracy=0.75, **more),
    "trend": lambda data, **more: cf.trend(data, over="day", **more),
    "slices": lambda data, **more: cf.slices(data, on="region", **more),
    "find_slices": lambda data, **more: cf.find_slices(data, on=["region", "day"], **more),
    "fit": lambda data, **more: cf.fit(data, method="platt", **more).report,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:On held-out rows")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("call", CALLS)
def test_counted_rows_give_what_the_rows_that_they_stand_for_give(call, form):
    counted, options = FORMS[form]
    assert_same(CALLS[call](counted, **options), CALLS[call](ROWS), 1e-7)


def test_a_million_predictions_in_a_few_rows_are_not_within_noise(ask):
    lines("score,rate,n / 0.25,0.35,500000 / 0.75,0.65,500000 / 0.5,,0")
    result = ask("summary d.csv --target rate --count n --metrics ece,ece_low")
    assert result.rows == [{"count": 1_000_000, "ece": near(0.1), "ece_low": near(0.099, 1e-3)}]
    assert "rate (share of events)" in result.err


def test_large_whole_weights_are_pointed_to_count(ask):
    lines("score,rate,n / 0.25,0.35,500000 / 0.75,0.65,500000")
    (suggestion,) = ask("summary d.csv --target rate --weight n").suggestions
    assert "--count n" in suggestion
    assert ask(suggestion.replace("--format json", "")).column("count") == [1_000_000]
    lines("score,correct,w / 0.25,0,100 / 0.75,0,100 / 0.5,1,1")
    assert "--count" not in ask("summary d.csv --weight w").err


def test_a_bad_row_is_dropped_with_all_that_it_stands_for():
    with pytest.warns(cf.CalframeWarning, match="Dropped 31 of 131"):
        found = cf.summary(score=[0.5, None, 0.5], target=[0.5, 0.2, 0.5], count=[100, 30, -1], invalid="drop")
    assert found.select("count", "dropped").row(0) == (100, 31)


def test_what_cannot_take_counts_says_so(ask):
    write("d.parquet", FORMS["a row an outcome"][0])
    write("t.parquet", cf.tally(ROWS))
    ask("summary d.parquet --count w").refuses("whole numbers", "--weight w")
    ask("compare d.parquet --count n --id site").refuses("--id pairs single examples")
    ask("summary t.parquet --count n").refuses("needs the rows")


def down_sampled(rows=200_000):
    rng = np.random.default_rng(0)
    score = expit(-5.5 + 1.3 * rng.standard_normal(rows))
    correct = rng.random(rows) < 1.5 * score
    table = frame(score, correct, w=np.where(correct, 1.0, 100.0), day=np.arange(rows) % 3)
    return table.filter(correct | (rng.random(rows) < 0.01))


def test_the_intervals_after_down_sampling_follow_the_formulas():
    rows = down_sampled()
    s, y, w = (rows[name].to_numpy() for name in ("score", "correct", "w"))
    found = cf.summary(rows, weight="w", metrics="oe_ratio_high,spiegelhalter_z").row(0, named=True)
    r = w @ y / (w @ s)
    assert found["oe_ratio_high"] == near(r * np.exp(1.959964 * np.sqrt(w**2 @ (y - r * s) ** 2 + 1) / (w @ y)), 1e-6)
    variance = w @ ((1 - 2 * s) ** 2 * s * (1 - s) * (1 - s + 100 * s))
    assert found["spiegelhalter_z"] == near(w @ ((y - s) * (1 - 2 * s)) / np.sqrt(variance), 1e-9)


def test_tallies_remember_a_down_sampling_and_add_to_those_that_do_not():
    rows = down_sampled()
    for (day,), own in rows.partition_by("day", as_dict=True).items():
        write(f"t/{day}.parquet", cf.tally(own, weight="w"))
    expected = cf.summary(rows, weight="w")
    assert expected["ece_low"].item() > 0
    assert_same(cf.summary("t"), expected, 1e-9)
    assert_same(cf.calibration_curve("t"), cf.calibration_curve(rows, weight="w"), 1e-9)
    older = pl.read_parquet("t/0.parquet").select(cf.tally(rows).columns)
    write("t/0.parquet", older)
    for mixed in ("t", cf.merge_tallies([older, *map(pl.read_parquet, ["t/1.parquet", "t/2.parquet"])])):
        found = cf.summary(mixed)
        assert found["ece"].item() == near(expected["ece"].item())
        assert found["ece_high"].item() > expected["ece_high"].item()
