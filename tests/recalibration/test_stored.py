"""A recalibrator's file: what it holds, that older files open, and that damaged ones are refused."""

import json
import math
from pathlib import Path

import polars as pl
import pytest
from scipy.special import expit

import calframe as cf
from tests.recalibration.test_fit import METHODS, ROWS
from tests.rows import ROOT, assert_same, near, write

pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows", "ignore:log_loss_before is infinite")

_SCORE, _OTHER = pl.col("score").clip(0.01, 0.99), pl.col("score").clip(0.01, 0.99).sqrt()
EVERY_LAYOUT = ROWS.head(400).select(
    "correct",
    label=pl.col("correct").cast(pl.Int64),
    a=_SCORE,
    b=_OTHER,
    percent=_SCORE * 100,
    z=(_SCORE / (1 - _SCORE)).log(),
    p_0=1 - _SCORE,
    p_1=_SCORE,
    old=pl.concat_list(1 - _SCORE, _SCORE),
    new=pl.concat_list(1 - _OTHER, _OTHER),
    tags=pl.concat_list("correct", "correct").cast(pl.List(pl.Int64)),
)
# The options of a fit, and fields that the file's `layout` must then have.
LAYOUTS = {
    "a score": ({"score": "a", "correct": "correct"}, {"kind": "score", "columns": ["a"]}),
    "a derived score": (
        {"score": "s", "correct": "correct", "derive": {"s": "percent / 100"}},
        {"derive": {"s": "percent / 100"}},
    ),
    "a logit": ({"logits": "z", "label": "label"}, {"kind": "sigmoid", "exact_logits": True}),
    "a score per model": ({"score": ["a", "b"], "correct": "correct"}, {"kind": "models", "columns": ["a", "b"]}),
    "a score per model, beside a column named model": (
        {"score": ["a", "b"], "correct": "correct", "derive": {"model": "'m'"}, "by": "model"},
        {"model_key": "score_column"},
    ),
    "a vector": ({"probs": "old", "label": "label"}, {"kind": "top_label", "logits": False, "width": 2}),
    "a vector per model": ({"probs": ["old", "new"], "label": "label"}, {"models": ["old", "new"]}),
    "a column per class": ({"probs": "p_*", "label": "label"}, {"columns": ["p_0", "p_1"], "pattern": "p_*"}),
    "ragged vectors": ({"logits": "old", "label": "label", "ragged": True}, {"ragged": True}),
    "classwise": ({"probs": "old", "label": "label", "classwise": True}, {"kind": "classwise"}),
    "multi-label": ({"probs": "old", "label": "tags", "multilabel": True}, {"kind": "multilabel"}),
}


@pytest.mark.filterwarnings("ignore::calframe.CalframeWarning")
@pytest.mark.parametrize(("options", "fields"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_is_saved_by_its_documented_fields_and_loads_whole(options, fields):
    fitted = cf.fit(EVERY_LAYOUT, method="platt", **options)
    fitted.save("maps.json")
    layout = json.loads(Path("maps.json").read_text())["layout"]
    assert {name: layout.get(name) for name in fields} == fields
    assert [name for name in layout if f"`{name}`" not in (ROOT / "docs/methods.md").read_text()] == []
    loaded = cf.load_recalibrator("maps.json")
    assert_same(loaded.apply(EVERY_LAYOUT), fitted.apply(EVERY_LAYOUT))
    loaded.save("again.json")
    assert Path("again.json").read_text() == Path("maps.json").read_text()


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_recalibrator_applies_alike_whatever_the_keys_type(method):
    fitted = cf.fit(ROWS, method=method, by=["model", "category"])
    fitted.save("maps.json")
    loaded = cf.load_recalibrator("maps.json")
    other = ROWS.cast({"model": pl.Categorical, "category": pl.UInt8})
    assert loaded.apply(other.lazy()).collect()["calibrated_score"].equals(fitted.apply(ROWS)["calibrated_score"])
    assert_same(loaded.report, fitted.report.cast({"category": pl.String}))


def test_an_expression_applies_until_it_is_saved():
    rows = ROWS.with_columns(pl.col("score") * 100)
    fitted = cf.fit(rows, method="platt", score=pl.col("score") / 100)
    fitted.save("maps.json")
    with pytest.raises(cf.CalframeError, match="expression"):
        cf.load_recalibrator("maps.json").apply(rows)
    assert_same(cf.load_recalibrator("maps.json").apply(rows, score=pl.col("score") / 100), fitted.apply(rows))


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        ("isotonic", {"model": ["a", "a", "a", "b"], "p": [0.1, 0.5, 0.9, 0.5]}, [0.25, 0.5, 0.75, 0.4]),
        ("platt", {"z": [0.0, math.log(3)]}, [1 / 3, 9 / 11]),
        ("temperature", {"p_cat": [0.9], "p_dog": [0.1]}, [0.75]),
    ],
)
def test_the_stored_files_of_version_1_open(name, rows, expected):
    loaded = cf.load_recalibrator(ROOT / f"tests/stored/{name}_v1.json")
    assert loaded.apply(pl.DataFrame(rows))["calibrated_score"].to_list() == near(expected)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 4}, "upgrade"),
        ({"format": "other"}, "not a calframe recalibrator"),
        ({"method": "magic"}, "damaged.*magic"),
        ({"pooled": {"scores": [0.5, 0.2], "values": [0.1, 0.2]}}, "damaged"),
        ({"pooled": {"scores": [0.5], "values": [None]}}, "damaged"),
        ({"pooled": None}, "damaged"),
        ({"by": []}, "damaged"),
        ({"groups": [3]}, "damaged"),
        ({"layout": {"kind": "top_label", "columns": ["p"]}}, "damaged"),
        ({"layout": {"kind": "top_label", "columns": ["p"], "logits": False, "width": -1}}, "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(change, words):
    text = (ROOT / "tests/stored/isotonic_v1.json").read_text()
    with pytest.raises(cf.CalframeError, match=words):
        cf.load_recalibrator(write("maps.json", json.dumps(json.loads(text) | change)))
    with pytest.raises(cf.CalframeError, match="malformed"):
        cf.load_recalibrator(write("maps.json", text[:99]))


def test_a_class_column_that_the_fit_did_not_see_is_refused():
    loaded = cf.load_recalibrator(ROOT / "tests/stored/temperature_v1.json")
    with pytest.raises(cf.CalframeError, match="also has 'p_emu'"):
        loaded.apply(pl.DataFrame({"p_cat": [0.5], "p_dog": [0.5], "p_emu": [0.0]}))


def test_the_stored_file_of_version_2_opens():
    loaded = cf.load_recalibrator(ROOT / "tests/stored/auto_v2.json")
    assert loaded.report["method"].to_list() == ["none", "beta", "isotonic", "platt"]
    assert loaded.predict(0.3, model="a") == 0.3
    assert loaded.predict([0, 0.01, 0.5, 1], model="b").tolist() == near([0.05, 0.05, 1 / 3, 0.9])
    assert loaded.predict(0.35, model="c") == near(0.375)
    assert loaded.predict(0.5, model="d") == near(1 / (1 + math.e))


@pytest.mark.parametrize(
    "pooled",
    [
        {"slope": 1, "intercept": 0},
        {"method": "magic"},
        {"method": "beta", "slope": 1, "intercept": 0},
        {"method": "platt", "slope": 1, "intercept": 0, "at_zero": 0.1},
        {"method": "platt", "slope": 1, "intercept": 0, "at_zero": 0.1, "at_one": 7},
        {"method": "platt", "slope": "steep", "intercept": 0},
    ],
)
def test_a_damaged_map_of_version_2_is_refused(pooled):
    document = json.loads((ROOT / "tests/stored/auto_v2.json").read_text()) | {"pooled": pooled}
    with pytest.raises(cf.CalframeError, match="damaged"):
        cf.load_recalibrator(write("maps.json", json.dumps(document)))


def test_a_file_fitted_on_capped_logits_still_caps_them():
    document = json.loads((ROOT / "tests/stored/platt_v1.json").read_text())
    document["pooled"] = {"slope": 0.05, "intercept": 0.0}
    document["groups"] = [group | {"map": None} for group in document["groups"]]
    loaded = cf.load_recalibrator(write("maps.json", json.dumps(document)))
    assert loaded.apply(pl.DataFrame({"z": [200.0]}))["calibrated_score"].item() == near(expit(0.05 * 27.631), 1e-4)
