"""Outcomes, labels, periods and slices mean the same in every format."""

import math
from datetime import date, timedelta

import polars as pl
import pytest

import calframe as cf
from tests.rows import assert_same, frame, lines, lopsided, near, one_model, write
from tests.values.stores import FORMATS, store


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        (["yes", "unsure"], ["yes", "no"]),
        (["Yes", "unsure"], ["yes", "no"]),
        (["7", "dunno"], [7, 12]),
        ([1, 1], ["yes", "no"]),
        (["T", "N"], ["T", "F"]),
    ],
)
def test_an_answer_that_is_no_label_is_wrong(kind, answer, gold):
    path = store(f"d.{kind}", {"score": [0.95, 0.65], "answer": answer, "gold": gold})
    assert cf.summary(path, label="gold", predicted="answer")["ece"].item() == near(0.35)


def test_none_is_a_class_among_yes_and_no():
    rows = pl.DataFrame({"score": 0.5, "gold": ["yes", "no", "none", "none"], "said": ["yes", "none", "none", "no"]})
    assert cf.summary(rows, label="gold", predicted="said")["ece"].item() == 0
    assert cf.summary(rows, derive={"correct": "gold = said"})["ece"].item() == 0


def test_the_expressions_take_outcomes_of_yes_and_no():
    rows = cf.scan(lines("score,correct / 0.95,yes / 0.25,no"))
    assert rows.select(cf.ece("score", "correct")).collect().item() == near(0.15)


def test_the_slice_of_a_word_among_dates_is_a_condition_that_selects_it():
    pending, day = pl.col("id") % 5 == 0, (pl.col("id") // 20).cast(pl.Date).cast(pl.String)
    rows = one_model(5000, power=1).with_columns(
        x=pl.when(pending).then(pl.lit("pending")).otherwise(day), correct=pl.col("correct") & ~pending
    )
    found = cf.find_slices(rows, on="x")["slice"][0]
    assert found == "x = 'pending'"
    assert cf.summary(rows, where=found)["count"].item() == 1000


def test_letters_among_other_classes_are_no_truth_words():
    rows = pl.DataFrame({"score": 0.5, "gold": ["y", "1", "a", "a"], "answer": ["Y", "t", "a", "a"]})
    assert cf.summary(rows.lazy(), label="gold", predicted="answer").collect()["ece"].item() == 0


@pytest.mark.parametrize("keys", [["no", "yes"], [None, None]])
def test_a_key_stays_text_though_a_weight_is_computed_over_it(keys):
    path = store("d.csv", {"score": [0.5, 0.75], "correct": [0, 1], "key": keys})
    plain, weighted = cf.summary(path, by="key"), cf.summary(path, by="key", weight=1 / pl.len().over("key"))
    assert weighted["key"].equals(plain["key"], check_dtypes=True)


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("options", [{"correct": "y"}, {"label": "y"}, {"label": "y", "positive": True}])
def test_outcomes_of_yes_and_no(kind, options):
    path = store(f"d.{kind}", {"prob": [0.95, 0.25, 0.5], "y": ["Yes", "no", "NA"]})
    assert cf.summary(path, invalid="drop", **options).select("ece", "dropped").row(0) == (near(0.15), 1)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("labels", [["[0, 1]", "[1, 0]"], ["[0. 1.]", "[1. 0.]"], ["yes", "no"]])
def test_labels_as_text_beside_vectors(kind, labels):
    path = store(f"d.{kind}", {"probs": ["[0.05, 0.95]", "[0.35, 0.65]"], "label": labels})
    assert cf.summary(path)["ece"].item() == near(0.35)


@pytest.mark.parametrize("kind", FORMATS)
def test_scores_as_people_type_them(kind):
    path = store(f"d.{kind}", {"score": ["95%", "0,25"], "correct": [1, 0]})
    assert cf.summary(path)["ece"].item() == near(0.15)


@pytest.mark.parametrize(
    "shards", [[["F"], ["M"]], [["F"] * 70_000 + ["M"]], [["1.50"], ["beta"]], [["1.1"], ["1.10"]]]
)
def test_text_comes_back_as_typed(run, shards):
    for at, values in enumerate(shards):
        write(f"d/{at}.csv", "key,score\n" + "".join(f"{value},0.5\n" for value in values))
    cf.fit(one_model(), method="platt").save("map.json")
    run("apply map.json d -o out.parquet")
    for found in (cf.scan("d").collect(), pl.read_parquet("out.parquet")):
        assert found["key"].to_list() == [value for values in shards for value in values]


def test_a_shard_with_no_values_does_not_decide_the_type():
    lines("x,score,correct / ,0.5,1", "d/a.csv")
    lines("x,score,correct / 3,0.5,1", "d/b.csv")
    assert cf.summary("d", by="x")["x"].to_list() == [None, 3]


@pytest.mark.parametrize(
    ("values", "every", "periods"),
    [
        (["1.2.9", "1.2.10", "1.2.11"], None, ["1.2.9", "1.2.10", "1.2.11"]),
        (pl.Series(["Jan", "Feb", "Mar"], dtype=pl.Enum(["Jan", "Feb", "Mar"])), None, ["Jan", "Feb", "Mar"]),
        (pl.Series([0.6, 0.7, 0.8], dtype=pl.Float32), 0.1, [0.6, 0.7, 0.8]),
        (["1.5", "4.5", "12.5"], 5, ["0.0", "10.0"]),
    ],
)
def test_periods_are_what_the_values_mean(values, every, periods):
    rows = frame([0.5] * 3, [1, 0, 1], x=values).reverse()
    assert cf.trend(rows, over="x", every=every)["period"].to_list() == periods


def test_periods_of_folder_keys():
    for value in ("1.5", "4.5", "12.5"):
        write(f"d/x={value}/rows.parquet", frame([0.5], [1]))
    assert cf.trend("d", over="x", every=5)["count"].to_list() == [2, 1]


@pytest.mark.parametrize("spelling", ["%F", "%d %b %Y"])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_dates_as_text_are_sliced_as_dates_are(kind, spelling):
    rows = lopsided(1000).with_columns(day=pl.Series([date(2026, 1, 1) + timedelta(at % 200) for at in range(1000)]))
    path = store(f"d.{kind}", rows.with_columns(pl.col("day").dt.to_string(spelling)).to_dict(as_series=False))
    assert_same(cf.slices(path, on="day"), cf.slices(rows, on="day"))


def test_numbers_as_text_are_sliced_as_numbers_are():
    rows = lopsided(1000).with_columns(x=pl.col("id") / 8)
    assert_same(cf.slices(rows.cast({"x": pl.String}), on="x"), cf.slices(rows, on="x"))


def test_the_slice_of_nan_is_a_condition_that_selects_it():
    is_nan = pl.col("id") % 5 == 0
    rows = one_model(5000, power=1).with_columns(
        x=pl.when(is_nan).then(math.nan).otherwise(pl.col("id") / 5000), correct=pl.col("correct") & ~is_nan
    )
    found = cf.find_slices(rows, on="x")["slice"][0]
    assert found == "x IS NULL"
    assert cf.summary(rows, where=found)["count"].item() == 1000


@pytest.mark.parametrize(
    "keys",
    [
        ["part-2", "part-10"],
        ["1e-05", "0.25", "0.5", "10", "none"],
        ["3.8", "3.9", "3.10"],
        ["0.10", "0.25", "0.5"],
        ["Jan", "Feb", "Mar"],
    ],
)
def test_keys_are_in_natural_order(keys):
    assert cf.summary(frame([0.5] * len(keys), [1] * len(keys), x=keys[::-1]), by="x")["x"].to_list() == keys


def test_cells_that_csv_must_guard_are_counted(run):
    pl.DataFrame({"user": ["@bob", "-", "-3"], "score": 0.5}).write_parquet("d.parquet")
    cf.fit(one_model(), method="platt").save("map.json")
    assert "Escaped 2 cells" in run("apply map.json d.parquet -o out.csv").err
    assert pl.read_csv("out.csv")["user"].to_list() == ["'@bob", "'-", "-3"]
