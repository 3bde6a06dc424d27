"""What `apply` writes, and what it leaves alone."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax

import calframe as cf
from tests.recalibration.test_fit import ROWS, vectors
from tests.rows import assert_same, frame, near, write

pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows")


def test_calibrated_vectors_can_be_measured_at_once(run, ask):
    write("d.parquet", vectors())
    assert (
        run("fit d.parquet --method temperature -o t.json").code
        == run("apply t.json d.parquet -o out.parquet").code
        == 0
    )
    bare, calibrated = ask("summary out.parquet"), ask("summary out.parquet --score calibrated_score")
    assert "'calibrated_score' is there and unused" in bare.err
    assert calibrated.column("accuracy") == bare.column("accuracy")
    assert calibrated.column("ece")[0] < bare.column("ece")[0] / 5


@pytest.mark.parametrize("title", ["", "A title\n"])
def test_csv_is_passed_through_as_it_was_spelled(run, title):
    cf.fit(ROWS, method="platt", pool="model").save("maps.json")
    write(
        "d.csv",
        f'{title}version,share,flag,note,id,score\n1.10,5%,yes," x ",9007199254740993,50%\n1.1,NA,no,=1+1,007,.25\n',
    )
    assert run("apply maps.json d.csv -o out.csv").code == run("apply maps.json d.csv --replace -o same.csv").code == 0
    added, replaced = (
        [line.split(",") for line in Path(name).read_text().splitlines()] for name in ("out.csv", "same.csv")
    )
    assert [row[:6] for row in added[1:]] == [
        ["1.10", "5%", "yes", " x ", "9007199254740993", "50%"],
        ["1.1", "NA", "no", "=1+1", "007", ".25"],
    ]
    assert replaced == [added[0][:6], *([*row[:5], row[6]] for row in added[1:])]


def test_floats_are_refused_for_keys_that_the_fit_told_apart_by_spelling():
    rows = pl.DataFrame({"score": 0.5, "correct": [1, 1, 1, 0] * 50 + [1, 0, 0, 0] * 50})
    rows = rows.with_columns(version=pl.Series(["1.1"] * 200 + ["1.10"] * 200))
    fitted = cf.fit(rows, method="isotonic", by="version")
    assert fitted.apply(rows)["calibrated_score"][[0, -1]].to_list() == pytest.approx([0.75, 0.25])
    with pytest.raises(cf.CalframeError, match="Give the column as text"):
        fitted.apply(rows.cast({"version": pl.Float64}))


def test_json_is_passed_through_as_it_was_spelled(run):
    cf.fit(ROWS, method="platt", pool="model").save("maps.json")
    write("d.jsonl", '{"a": 1.10, "score": 0.5, "b": {}}\n{"a": "x", "score": 0.5, "c": [1, 2.0]}\n')
    assert run("apply maps.json d.jsonl -o out.jsonl").code == 0
    kept = [line.partition(', "calibrated_score"')[0] + "}" for line in Path("out.jsonl").read_text().splitlines()]
    assert kept == Path("d.jsonl").read_text().splitlines()


def layouts():
    rows = vectors()
    z = rows["logits"].to_numpy()
    probs = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
    first = (rows["label"] == 0).cast(int)
    return {
        "logits": (rows, {"logits": "logits"}, "temperature"),
        "a column per class": (
            pl.DataFrame(probs, [f"p_{at}" for at in range(5)]).with_columns(rows["label"]),
            {"probs": "p_*"},
            "temperature",
        ),
        "one logit": (pl.DataFrame({"z": z[:, 0], "y": first}), {"logits": "z", "label": "y"}, "platt"),
        "a column per model": (
            pl.DataFrame({"a": expit(z[:, 0]), "b": probs[:, 0], "correct": first}),
            {"score": ["a", "b"]},
            "isotonic",
        ),
        "multi-label": (
            pl.DataFrame({"z": z[:, :2], "cat": first, "dog": rows["label"] == 1}),
            {"logits": "z", "multilabel": True},
            "platt",
        ),
    }


@pytest.mark.parametrize("name", layouts())
def test_replaced_rows_are_read_as_before_and_give_the_calibrated_figures(name):
    rows, options, method = layouts()[name]
    cf.fit(rows, method=method, **options).save("maps.json")
    loaded = cf.load_recalibrator("maps.json")
    replaced = loaded.apply(rows, replace=True)
    assert replaced.columns == rows.columns
    before, after = (cf.summary(each, **options) for each in (rows, replaced))
    assert (after["ece"] < before["ece"]).all()
    assert after["confidence"].mean() == near(loaded.apply(rows)["calibrated_score"].mean(), 1e-9)


@pytest.mark.parametrize("name", ["logits", "a column per class"])
def test_classwise_maps_give_vectors_that_sum_to_one(name):
    rows, options, _ = layouts()[name]
    fitted = cf.fit(rows, method="isotonic", classwise=True, **options)
    replaced = fitted.apply(rows, replace=True).drop("label", "w", "part", strict=False)
    each = fitted.apply(rows)["calibrated_score"].to_numpy().reshape(-1, 5)
    found = softmax(np.array(replaced["logits"].to_list()), axis=1) if name == "logits" else replaced.to_numpy()
    assert found == near(each)
    assert found.sum(axis=1) == near(np.ones(len(found)))


def test_classwise_maps_of_one_number_a_row_give_one_number():
    options = {"probs": "score", "label": "correct"}
    fitted = cf.fit(ROWS, method="platt", classwise=True, **options)
    second = fitted.apply(ROWS).filter(pl.col("class") == 1)["calibrated_score"]
    assert fitted.apply(ROWS, replace=True)["score"].to_numpy() == near(second.to_numpy(), 1e-6)


def test_vectors_printed_in_csv_cells_are_replaced_as_printed(run):
    z = vectors()["logits"].to_numpy()
    write("d.csv", vectors().select("label", probs=pl.Series([str(row) for row in softmax(z, axis=1).tolist()])))
    assert run("fit d.csv --method temperature -o t.json").code == 0
    assert run("apply t.json d.csv --replace -o out.csv").code == 0
    temperature = cf.load_recalibrator("t.json").report["temperature"].item()
    found = [json.loads(cell) for cell in pl.read_csv("out.csv")["probs"]]
    assert np.array(found) == near(softmax(z / temperature, axis=1))


@pytest.mark.parametrize(("stored", "formula"), [(pl.col("score").log(), "exp(p)"), (pl.col("score") * 100, "p / 100")])
def test_a_derived_score_does_not_replace_its_namesake_in_other_units(stored, formula):
    rows = ROWS.select("correct", p=stored)
    with pytest.raises(cf.CalframeError, match="computed, so there is no column to replace"):
        cf.fit(rows, method="platt", score="p", derive={"p": formula}).apply(rows, replace=True)


def test_a_map_of_the_top_label_gives_no_vector():
    with pytest.raises(cf.CalframeError, match="whole new vector"):
        cf.fit(vectors(), method="platt").apply(vectors(), replace=True)


def test_a_derived_score_is_derived_again():
    rows = ROWS.with_columns(pl.col("score") * 100)
    cf.fit(rows, method="platt", derive={"unused": "id + 1", "score": "score / 100"}).save("maps.json")
    applied = cf.load_recalibrator("maps.json").apply(rows)
    assert_same(applied.drop("calibrated_score"), rows)
    assert applied["calibrated_score"].to_list() == near(
        cf.fit(ROWS, method="platt").apply(ROWS)["calibrated_score"].to_list(), 1e-6
    )


def test_a_small_group_falls_back_one_key_at_a_time():
    rows = pl.concat([ROWS, ROWS.head(10).with_columns(model=pl.lit("a"), category=pl.lit(9, pl.Int64))])
    rows = rows.with_columns(score=pl.when(model="a").then(pl.col("score") ** 4).otherwise("score"))
    with pytest.warns(cf.CalframeWarning, match="pooled map"):
        report = cf.fit(rows, method="platt", by=["model", "category"]).report
    own_model = cf.fit(rows.filter(model="a"), method="platt").report
    assert report.filter("fallback").select("slope", "intercept").row(0) == near(
        own_model.select("slope", "intercept").row(0), 1e-6
    )


def test_a_temperature_on_its_bound_gets_a_warning():
    with pytest.warns(cf.CalframeWarning, match="ended on its bound"):
        cf.fit(frame([0.4, 0.6] * 50, [0, 1] * 50), method="temperature")
