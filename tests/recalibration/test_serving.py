"""`predict`, `expr` and `to_sql` give what `apply` gives."""

import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax

import calframe as cf
from tests.databases import in_duckdb, in_sqlite
from tests.recalibration.test_fit import METHODS, ROWS, vectors
from tests.rows import ROOT, lopsided, near

pytestmark = pytest.mark.filterwarnings(
    "ignore:On held-out rows", "ignore:log_loss_before", "ignore:A pooled map", "ignore:The calibrated score is null"
)
SHOP = 'the "shop"'
SHOPS = ["O'Brien", 'a "b"', "x'); DROP TABLE t; --", "back\\slash", None]
PROBABILITIES = [0, 1e-300, 1e-13, 1e-6, 0.01, 0.2, 0.5, 0.73, 0.999, 1 - 1e-13, 1, -0.1, 1.5, None, float("nan")]
LOGITS = [-np.inf, -900, -40, -3, 0, 0.4, 9, 40, 900, np.inf, None, float("nan")]


def shops(logits):
    """Each shop is miscalibrated in its own way. One has scores of 0 and 1, and one is too small for its own map."""
    rng = np.random.default_rng(0)
    truth, shop = rng.normal(0, 2, 8000), np.arange(8000) % 5
    z = np.choose(shop, [truth, 2 * truth, truth - 1, 3 * np.floor(truth), truth + np.maximum(truth, 0)])
    z = np.where((shop == 1) & (np.abs(z) > 5), np.copysign(np.inf, z), z)
    names = [SHOPS[each] for each in shop[:-9]] + ["small"] * 9
    return pl.DataFrame({"a score": z if logits else expit(z), "y": rng.random(8000) < expit(truth), SHOP: names})


def assert_agree(found, expected):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=0, atol=1e-12)


def assert_all_serve_alike(fitted, rows, score, keys, **rules):
    expected = fitted.apply(rows, invalid="drop", **rules)["calibrated_score"]
    assert_agree(rows.lazy().select(fitted.expr(invalid="drop", **rules)).collect().to_series(), expected)
    assert_agree(fitted.predict(rows[score], invalid="drop", **rules, **{key: rows[key] for key in keys}), expected)
    one_by_one = [
        fitted.predict(row[score], invalid="drop", **rules, **{key: row[key] for key in keys})
        for row in rows.filter(expected.is_not_null()).iter_rows(named=True)
    ]
    assert_agree(one_by_one, expected.drop_nulls())
    assert_agree(in_duckdb(fitted.to_sql(**rules), rows), expected)
    assert_agree(in_sqlite(fitted.to_sql(**rules), rows), expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("role", ["score", "logits"])
def test_every_way_of_serving_agrees_with_apply(method, role):
    cf.fit(shops(role == "logits"), method=method, by=SHOP, correct="y", **{role: "a score"}).save("maps.json")
    scores = pl.Series("a score", LOGITS if role == "logits" else PROBABILITIES, pl.Float64)
    rows = scores.to_frame().join(pl.DataFrame({SHOP: [*SHOPS, "small", "new"]}), how="cross")
    assert_all_serve_alike(cf.load_recalibrator("maps.json"), rows, "a score", [SHOP], unseen="pooled")


@pytest.mark.slow
@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        [1, 20],
        [1.0, 0.5],
        [-0.0, 1.0],
        [0.00001, 1e-9],
        ["1", "1.0"],
        [datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)],
        [datetime.datetime(2026, 1, 1), datetime.datetime(2026, 1, 1, 9, 30)],
    ],
    ids=str,
)
def test_keys_of_any_type_find_their_maps(values):
    rows = ROWS.with_columns(key=pl.Series(values).gather(ROWS["id"] % 2))
    fitted = cf.fit(rows, method="platt", by=["model", "key"])
    assert_all_serve_alike(fitted, rows.select("score", "model", "key").head(12), "score", ["model", "key"])


@pytest.mark.parametrize(("name", "column", "scores"), [("platt", "z", LOGITS), ("isotonic", "p", PROBABILITIES)])
def test_files_of_version_1_are_served_as_they_are_applied(name, column, scores):
    rows = pl.DataFrame({column: pl.Series(scores, dtype=pl.Float64), "model": "a"})
    fitted = cf.load_recalibrator(ROOT / f"tests/stored/{name}_v1.json")
    assert_all_serve_alike(fitted, rows, column, ["model"] if name == "isotonic" else [])


@pytest.mark.parametrize(("score", "model", "words"), [(1.5, "a", r"in \[0, 1\]"), (0.5, "new", "did not see.*'new'")])
def test_what_apply_refuses_is_refused_and_is_null_in_sql(score, model, words):
    fitted, row = cf.fit(ROWS, method="beta", by="model"), pl.DataFrame({"score": [score], "model": [model]})
    with pytest.raises(cf.CalframeError, match=words):
        fitted.predict(score, model=model)
    with pytest.raises(cf.CalframeError, match=words):
        row.select(fitted.expr())
    assert in_duckdb(fitted.to_sql(), row).to_list() == [None]
    assert in_sqlite(fitted.to_sql(), row).to_list() == [None]


def test_text_that_is_no_number_is_null_in_sqlite():
    assert in_sqlite(cf.fit(ROWS, method="platt").to_sql(), pl.DataFrame({"score": ["n/a"]})).to_list() == [None]


def test_sql_for_thousands_of_groups_runs():
    rows = ROWS.with_columns(key=pl.col("id") % 3000)
    fitted = cf.fit(rows, method="platt", by="key")
    assert_agree(in_sqlite(fitted.to_sql(), rows.tail(3)), fitted.apply(rows.tail(3))["calibrated_score"])


def test_predict_keeps_the_shape_and_takes_a_key_for_each_row():
    fitted = cf.fit(ROWS, method="isotonic", by="model")
    one, other = fitted.predict(0.8, model="a"), fitted.predict(0.8, model="b")
    assert type(one) is float
    assert fitted.predict([], model="a").shape == (0,)
    assert fitted.predict(np.full((2, 3), 0.8), model="a").tolist() == [[one] * 3] * 2
    assert_agree(fitted.predict(np.full((2, 3), 0.8), model=["a", "b"]), [[one] * 3, [other] * 3])
    assert pickle.loads(pickle.dumps(fitted)).predict(0.8, model="a") == one
    with pytest.raises(cf.CalframeError, match="has 3 values"):
        fitted.predict([0.1, 0.2], model=["a", "b", "a"])
    with pytest.raises(cf.CalframeError, match="takes the keys 'model'"):
        fitted.predict(0.8)


def test_a_column_a_model_is_served_by_its_name():
    rows = ROWS.select("correct", a="score", b=pl.col("score") ** 3).head(500)
    fitted = cf.fit(rows, method="platt", score=["a", "b"])
    expected = fitted.apply(rows).filter(model="b")["calibrated_score"]
    assert_agree(fitted.predict(rows["b"], model="b"), expected)
    assert_agree(rows.select(fitted.expr("b")).to_series(), expected)
    assert_agree(in_duckdb(fitted.to_sql("b"), rows), expected)


def test_derived_scores_are_derived_by_predict_and_asked_for_by_queries():
    rows = ROWS.drop("model").with_columns(pl.col("score") * 100)
    fitted = cf.fit(rows, method="platt", derive={"score": "score / 100"})
    expected = fitted.apply(rows)["calibrated_score"]
    assert_agree(fitted.predict(rows["score"]), expected)
    assert_agree(rows.select(fitted.expr(pl.col("score") / 100)).to_series(), expected)
    for serve in (fitted.expr, fitted.to_sql):
        with pytest.raises(cf.CalframeError, match="derived its scores by 'score / 100'"):
            serve()


def test_a_matrix_gives_a_matrix_of_probabilities():
    rows = vectors()
    z = rows["logits"].to_numpy()
    scaled = cf.fit(logits=z, label=rows["label"], method="temperature")
    assert_agree(scaled.predict(z), softmax(z / scaled.report["temperature"].item(), axis=1))
    assert_agree(scaled.predict(z[0]), scaled.predict(z)[0])
    each_class = cf.fit(rows, method="beta", classwise=True)
    per_class = each_class.apply(rows)["calibrated_score"].to_numpy().reshape(z.shape)
    assert_agree(each_class.predict(z), per_class)
    assert_agree(per_class.sum(axis=1), 1)
    with pytest.raises(cf.CalframeError, match="vectors of 5 classes"):
        scaled.predict(z[:, :3])
    with pytest.raises(cf.CalframeError, match="Use predict or apply"):
        scaled.to_sql()


def test_a_map_of_the_top_label_gives_a_score_for_each_vector(caplog):
    with caplog.at_level("INFO", "calframe"):
        fitted = cf.fit(vectors(), method="platt")
    assert "one number for each row" in caplog.text
    assert "classwise=True" in caplog.text
    assert "top label only" in repr(fitted)
    assert fitted.predict(vectors()["logits"].to_numpy()) == near(
        fitted.apply(vectors())["calibrated_score"].to_numpy()
    )


@pytest.mark.parametrize(
    ("stored", "given"),
    [
        (pl.Series([np.nan, None]), [np.nan, None]),
        (pl.Series([None, 1.0]), [np.nan, 1]),
        (pl.Series([0.1, 0.7], dtype=pl.Float32), np.float32([0.1, 0.7])),
    ],
)
def test_predict_finds_the_groups_of_numpy_keys(stored, given):
    fitted = cf.fit(ROWS.drop("model").with_columns(key=stored.gather(ROWS["id"] % 2)), method="platt", by="key")
    expected = fitted.apply(pl.DataFrame({"score": 0.3, "key": stored}))["calibrated_score"]
    assert_agree([fitted.predict(0.3, key=key) for key in given], expected)


@pytest.mark.parametrize("key", ["band", "category"])
def test_an_expression_derives_the_keys_as_the_fit_did(key):
    rows = ROWS.drop("model")
    cf.fit(rows, method="platt", derive={key: "(category + 1) % 4"}, by=key).save("maps.json")
    fitted = cf.load_recalibrator("maps.json")
    expected = fitted.apply(rows)["calibrated_score"]
    assert_agree(rows.select(fitted.expr()).to_series(), expected)
    if key == "category":
        with pytest.raises(cf.CalframeError, match="a new name for the key"):
            fitted.to_sql()
    else:
        derived = rows.select("score", band=(pl.col("category") + 1) % 4)
        assert_agree(derived.select(fitted.expr()).to_series(), expected)
        assert_agree(in_duckdb(fitted.to_sql(), derived), expected)


def test_an_expression_refuses_a_key_that_needs_other_rows():
    fitted = cf.fit(ROWS, method="platt", derive={"late": "id > median(id)"}, by="late", pool="model")
    with pytest.raises(cf.CalframeError, match="other rows"):
        ROWS.select(fitted.expr())


def test_large_logits_keep_their_own_isotonic_values():
    rows = pl.DataFrame({"logit": [40.0, 60, -5, 800, 900] * 300, "y_true": [0, 1, 0, 1, 1] * 300})
    cf.fit(rows, logits="logit", method="isotonic").save("maps.json")
    fitted = cf.load_recalibrator("maps.json")
    assert fitted.predict([40, 50, 60]) == near([0, 0.5, 1], 0.001)
    assert_all_serve_alike(fitted, pl.DataFrame({"logit": pl.Series([*LOGITS, 45], dtype=pl.Float64)}), "logit", [])
    huge = cf.fit(rows.with_columns(pl.col("logit") * 20), logits="logit", method="isotonic")
    assert huge.predict([800, 1200]) == near([0, 1], 0.001)


def test_a_notebook_shows_the_report_with_its_text_escaped():
    page = cf.fit(lopsided().with_columns(model=pl.lit("<b>")), by="model", method="platt")._repr_html_()
    assert all(word in page for word in ("Recalibrator: platt", "ece_after", "&lt;b&gt;"))
    assert "<b>" not in page
