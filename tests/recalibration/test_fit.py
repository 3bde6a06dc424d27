"""Fitting maps."""

import math

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import calframe as cf
from tests.rows import DIGITS, assert_same, frame, lopsided, near, one_model, write

FORMS = ["temperature", "platt", "beta", "isotonic"]
METHODS = [*FORMS, "auto"]
ROWS = lopsided(6000, power=3).with_columns(w=pl.col("id") % 4 + 0.5)
pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows", "ignore:log_loss_before is infinite")


def vectors(rows=3000, temperature=2.5):
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, (rows, 5))
    label = (z + rng.gumbel(size=z.shape)).argmax(1)
    return pl.DataFrame({"logits": z * temperature, "label": label, "w": rng.random(rows), "part": np.arange(rows) % 2})


@pytest.mark.parametrize("rows", [300, 50_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_platt_and_isotonic_agree_with_scikit_learn(rows, weighted):
    data = one_model(rows, power=3).with_columns(w=pl.col("id") % 4 * weighted + 0.5)
    score, correct, weight = (data[name].to_numpy() for name in ("score", "correct", "w"))
    options = {"weight": "w"} if weighted else {}
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(logit(score)[:, None], correct, weight)
    report = cf.fit(data, method="platt", **options).report
    assert report.select("slope", "intercept").row(0) == near((peer.coef_.item(), peer.intercept_.item()), 1e-4)
    ours = cf.fit(data, method="isotonic", **options).apply(data)["calibrated_score"].to_numpy()
    assert np.abs(ours - IsotonicRegression().fit_transform(score, correct, sample_weight=weight)).mean() < 0.002


def test_a_temperature_on_scores_minimises_log_loss_for_soft_targets():
    rows = ROWS.with_columns(iou=pl.Series(expit(logit(ROWS["score"].to_numpy()) / 1.7)))
    report = cf.fit(rows, method="temperature", target="iou").report
    assert report.select("temperature", "brier_after", "ece_after").row(0) == near((1.7, 0, 0), 1e-4)


@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_a_temperature_on_vectors_minimises_log_loss_and_keeps_the_class(kind):
    rows = vectors()
    data = rows.with_columns(probs=softmax(rows["logits"].to_numpy(), axis=1), score=pl.lit("mine"))
    fitted = cf.fit(data, method="temperature", by="part", weight="w", **{kind: kind})
    applied = fitted.apply(data.drop("label"))
    assert_same(applied.drop("calibrated_score"), data.drop("label"))
    for part, temperature in fitted.report.select("part", "temperature").rows():
        z, label, w = (rows.filter(part=part)[name].to_numpy() for name in ("logits", "label", "w"))

        def loss(t, z=z, label=label, w=w):
            return -w @ log_softmax(z / t, axis=1)[np.arange(len(z)), label]

        assert temperature == near(minimize_scalar(loss, bounds=(1, 5), options={"xatol": 1e-8}).x, 1e-4)
        assert applied.filter(part=part)["calibrated_score"].to_numpy() == near(softmax(z / temperature, axis=1).max(1))
    assert (fitted.report["ece_after"] < fitted.report["ece_before"] / 3).all()


def test_the_figures_before_are_exact_and_those_after_are_held_out():
    noise = one_model(400, power=1)
    with pytest.warns(cf.CalframeWarning, match="isotonic makes brier worse"):
        fitted = cf.fit(noise, method="isotonic", bins=15)
    before = cf.summary(noise, bins=15, metrics="ece,brier,log_loss").row(0)[1:]
    assert fitted.report.select("ece_before", "brier_before", "log_loss_before").row(0) == near(before)
    in_sample = cf.summary(fitted.apply(noise), score="calibrated_score", bins=15)["ece"].item()
    assert in_sample < 0.003 < 0.01 < fitted.report["ece_after"].item()


def test_folds_keep_clusters_together():
    copies = pl.concat([one_model(200, power=1)] * 20)
    leaky, honest = (cf.fit(copies, method="isotonic", cluster=cluster).report for cluster in ("", "id"))
    assert leaky["brier_after"].item() < 0.9 * honest["brier_after"].item()


@pytest.mark.slow
@pytest.mark.parametrize("method", FORMS)
def test_small_and_one_sided_groups_fall_back_and_unseen_ones_may(method):
    key = pl.when(pl.col("id") < 20).then(pl.lit("small")).when(pl.col("id") < 200, "correct").then(pl.lit("sure"))
    rows = ROWS.drop("model").with_columns(key=key)
    with pytest.warns(cf.CalframeWarning, match="pooled map.*'small', 'sure'"):
        fitted = cf.fit(rows, method=method, by="key")
    assert fitted.report.select("key", "fallback").rows() == [(None, False), ("small", True), ("sure", True)]
    new = pl.DataFrame({"score": 0.8, "key": ["small", "new", None]})
    with pytest.raises(cf.CalframeError, match=r"(?s)1 group.*'new'.*unseen=\"pooled\""):
        fitted.apply(new.lazy()).select("key").collect()
    small, unseen, own = fitted.apply(new, unseen="pooled")["calibrated_score"]
    assert small == unseen == near(cf.fit(rows, method=method).apply(new)["calibrated_score"][0], 1e-9) != own


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The scores run against")
@pytest.mark.filterwarnings("ignore:With under 50 rows", "ignore:Some figures after", "ignore:The temperature ended")
@pytest.mark.parametrize("method", FORMS)
@pytest.mark.parametrize(
    ("score", "correct"),
    [
        ([0.0, 1.0] * 50, [0, 1] * 50),
        ([0.0, 1.0] * 50, [1, 0] * 50),
        ([0.4, 0.6] * 50, [0, 1] * 50),
        ([0.7] * 100, [0, 1] * 50),
        ([0.9] * 60, [1] * 60),
        ([0.5], [1]),
    ],
    ids=["certain", "certainly wrong", "separable", "constant", "one outcome", "one row"],
)
def test_degenerate_rows_give_finite_maps(method, score, correct):
    fitted = cf.fit(frame(score, correct), method=method)
    calibrated = fitted.apply(pl.DataFrame({"score": [0, 0.5, 1.0]}, strict=False))["calibrated_score"]
    assert calibrated.is_between(0, 1, closed="none").all()
    report = fitted.report.row(0, named=True)
    assert 0.01 - 1e-9 < report.get("temperature", 1) < 100 + 1e-9
    assert abs(report.get("slope", 0)) < 20
    assert math.isfinite(report["log_loss_after"] or 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "repeats"),
    [
        ("--score s --correct correct --by file", 1),
        ("--score s --score t --correct correct", 2),
        ("--logits z --correct correct", 1),
        ("--probs probs --label label", 1),
        ("--probs probs --label label --classwise", 10),
    ],
)
@pytest.mark.parametrize("method", ["temperature", "isotonic"])
def test_the_commands_remember_the_layout_and_keep_the_order(run, flags, repeats, method):
    score = pl.col("score")
    rows = (
        pl.read_parquet(DIGITS / "model=random_forest")
        .with_columns(s=score, t=score**2, z=score * 3)
        .drop("score")
        .reverse()
    )
    write("d.parquet", rows, row_group_size=100)
    assert run(f"fit d.parquet {flags} --method {method} -o maps.json").code == 0
    assert run("apply maps.json d.parquet -o out.parquet").code == 0
    out = pl.read_parquet("out.parquet")
    assert out["example_id"].to_list() == np.repeat(rows["example_id"], repeats).tolist()
    assert out["calibrated_score"].is_between(0, 1).sum() == out.height
    if repeats == 1:
        assert_same(out.drop("calibrated_score"), rows)


def test_apply_refuses_bad_rows_or_keeps_them_as_null(run, tmp_path):
    cf.fit(ROWS, method="platt", pool="model").save("maps.json")
    write("d.parquet", pl.DataFrame({"score": [0.5, 7.0]}))
    run("apply maps.json d.parquet -o out.parquet").refuses("1 of 2", "7.0")
    assert {path.name for path in tmp_path.iterdir()} == {"maps.json", "d.parquet"}
    run("apply maps.json d.parquet -o maps.json").refuses("one of the inputs")
    assert "null in 1 bad row" in run("apply maps.json d.parquet --invalid drop -o out.parquet").err
    run("apply maps.json out.parquet -o again.parquet").refuses("already")
