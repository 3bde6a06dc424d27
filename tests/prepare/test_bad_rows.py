"""Bad rows and options get a message with the cause and the fix."""

import math

import polars as pl
import pytest

import calframe as cf
from tests.rows import ON_ANY_ROWS, frame, lopsided, near, write


def test_a_bad_rows_message_has_the_rule_the_count_the_value_and_the_fix():
    write("dump/a.parquet", frame([0.5], [1]))
    write("dump/b.parquet", frame([0.5, 95, 80], [1, 1, 2]))
    with pytest.raises(cf.CalframeError) as error:
        cf.summary("dump")
    assert str(error.value).split("\n") == [
        "Column 'score' must hold scores in [0, 1], but 2 of 4 rows do not. The first bad value is 95.0, "
        "in 'dump/b.parquet'.",
        "Column 'correct' must be Boolean or 0/1, but 1 of 4 rows is not. The first bad value is 2, "
        "in 'dump/b.parquet'. If these are percentages, divide them by 100. "
        'For labels, pass label="correct" instead, with positive= or predicted= if need be (see derive=).',
    ]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (frame([0.85, 0.85, None], [1, 0, 1]), "1 of 3.*null"),
        (frame([0.85, 0.85, math.nan], [1, 0, 1]), "1 of 3.*nan"),
        (frame([95, 80, 12], [1, 0, 1]), "percentages"),
        (frame([-2, 3], [1, 0]), "logits"),
        (frame([1.0000001], [1]), "rounding"),
        (frame([0.5] * 3, [0, 1, 2]), "labels"),
        (frame([0.5], [-1]), "value is -1"),
        (frame([0.5], [0.3]), "soft target"),
        (frame([0.5, 0.5], [True, None]), "'correct'.*null"),
        (frame(["0.5", "high"], [1, 1]), "'high'"),
    ],
)
def test_bad_rows_raise_by_every_route(rows, words):
    routes = [
        lambda: cf.summary(rows),
        lambda: cf.summary(rows, strategy="quantile"),
        lambda: cf.calibration_curve(rows.lazy()).collect(),
        lambda: rows.select(cf.ece()),
        lambda: rows.lazy().group_by(key=pl.lit(1)).agg(cf.mce()).collect(),
    ]
    for route in routes:
        with pytest.raises(cf.CalframeError, match=words):
            route()


@pytest.mark.parametrize("weight", [-1, None, math.nan, math.inf])
def test_bad_weights_are_refused(weight):
    with pytest.raises(cf.CalframeError, match=r"'w'.*1 of 2"):
        cf.summary(frame([0.5, 0.5], [1, 0], w=[1.0, weight]), weight="w")


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
@pytest.mark.filterwarnings("ignore:Dropped")
def test_dropped_rows_are_counted_and_an_all_bad_group_stays(strategy):
    rows = frame([0.85, 0.85, None, 7], [1, 0, 1, 1], key=list("aaab"))
    table = cf.summary(rows, by="key", invalid="drop", metrics=ON_ANY_ROWS, strategy=strategy)
    assert table.select("count", "ece", "dropped").row(0) == near((2, 0.35, 1))
    assert table.row(1) == ("b", 0, *[None] * len(ON_ANY_ROWS), 1)
    curve = cf.calibration_curve(rows, by="key", invalid="drop", strategy=strategy)
    assert cf.calibration_error(curve)["ece"].to_list() == [near(0.35), None]


@pytest.mark.filterwarnings("ignore:.*assumes independent rows")
@pytest.mark.parametrize("options", [{}, {"strategy": "quantile"}, {"cluster": "id"}])
def test_no_rows_never_read_as_perfect(options):
    nothing = lopsided().clear()
    with pytest.warns(cf.CalframeWarning, match="no rows"):
        assert cf.summary(nothing, metrics=ON_ANY_ROWS, **options).row(0) == (0, *[None] * len(ON_ANY_ROWS))
    with pytest.warns(cf.CalframeWarning, match="no rows"):
        assert cf.summary(nothing, by="model", metrics=ON_ANY_ROWS, **options).is_empty()
    with pytest.warns(cf.CalframeWarning, match="no rows"):
        assert cf.summary(nothing.lazy(), **options).collect()["ece"].item() is None
    with pytest.warns(cf.CalframeWarning, match="no rows"):
        assert cf.calibration_error(cf.calibration_curve(nothing, **options)).row(0) == (0, None, None)
    assert nothing.select(cf.ece(), cf.mce()).row(0) == (None, None)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bins": 0}, "from 1 to 10,000"),
        ({"bins": 10_001}, "from 1 to 10,000"),
        ({"bins": 2.5}, "whole number"),
        ({"bins": [0, 0.6, 0.5, 1]}, "rise from 0 to 1"),
        ({"bins": [0, 0.5, 1], "strategy": "quantile"}, "count"),
        ({"edge_rule": "ceil"}, "'floor', 'left', 'right'"),
        ({"invalid": "skip"}, "'raise', 'drop'"),
        ({"level": 95}, "0.95"),
        ({"metrics": ["f1"]}, "'brier'"),
        ({"score": "Score"}, "'model', 'category', 'id'. Did you mean 'score'"),
        ({"score": "correct"}, "must be numbers"),
        ({"by": pl.col("model").alias("ece")}, "name of an output column"),
        ({"by": ["model", "model"]}, "twice"),
        ({"by": pl.struct("model")}, "single values"),
        ({"by": pl.all()}, "several columns"),
        ({"where": "model = "}, "Cannot use the condition"),
        ({"where": "model > 3"}, "cannot be compared with 3"),
        ({"correct": "id", "target": "score"}, "not both"),
    ],
)
def test_bad_options_are_refused_before_a_row_is_read(options, words):
    with pytest.raises(cf.CalframeError, match=words):
        cf.summary(lopsided(5).lazy(), **options)


def test_a_curve_by_id_is_refused_before_it_is_laid_out():
    with pytest.raises(cf.CalframeError, match=r"20,000,000 rows.*'id'"):
        cf.calibration_curve(lopsided(2001), by="id", bins=10_000)


def test_check_scores_refuses_bad_scores_at_once():
    assert cf.check_scores(pl.DataFrame({"p": [0, 1]}), score="p") is None
    with pytest.raises(cf.CalframeError, match="1 of 2"):
        cf.check_scores(pl.LazyFrame({"score": [0.5, math.nan]}))


def test_plain_lists_are_pointed_to_arrays():
    with pytest.raises(cf.CalframeError, match='"score": p, "label": y'):
        cf.summary([0.5, 0.7])
