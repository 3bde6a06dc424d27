"""Maps of whole vectors, and that every fit reports what it serves."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

import calframe as cf
from calframe.core.hashing import hash_to_bucket, stable_hash
from calframe.recalibration import whole_vectors
from tests.recalibration.test_fit import FORMS, METHODS
from tests.recalibration.test_serving import assert_agree
from tests.rows import ROOT, assert_same, frame, near, one_model, write

pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows", "ignore:A pooled map")


def biased(rows=3000, classes=4, seed=0, rarity=0.0, mixing=0.3):
    """A model that favours some classes, and mistakes each for its neighbour. The last classes may be rare."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 2, (rows, classes)) - rarity * np.linspace(0, 1, classes)
    logits = 1.5 * (truth + mixing * np.roll(truth, 1, axis=1)) + np.cos(np.arange(classes))
    label = (truth + rng.gumbel(size=truth.shape)).argmax(1)
    others = {"w": rng.random(rows) + 0.2, "site": rng.choice(["a", "b"], rows), "patient": np.arange(rows)}
    return pl.DataFrame({"logits": logits, "label": label, **others})


def matrix(rows):
    return np.array(rows["logits"].to_list())


def log_loss(chances, labels):
    return -np.log(chances[np.arange(len(labels)), labels.to_numpy()]).mean()


def assert_as_good_as_scikit_learn(rows):
    fitting, judging = rows[::2], rows[1::2]
    peer = LogisticRegression(max_iter=5000).fit(log_softmax(matrix(fitting), axis=1), fitting["label"])
    theirs = peer.predict_proba(log_softmax(matrix(judging), axis=1))
    ours = cf.fit(fitting, logits="logits", label="label", method="dirichlet").predict(matrix(judging))
    assert log_loss(ours, judging["label"]) < 1.02 * log_loss(theirs, judging["label"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["agnews_gpt2", "cifar10_resnet-20", "sst2_gpt2"])
def test_dirichlet_on_real_models(public, name):
    assert_as_good_as_scikit_learn(pl.read_parquet(public / f"vectors/{name}.parquet"))


@pytest.mark.slow
def test_dirichlet_with_rare_classes():
    rows = biased(6000, classes=12, rarity=7)
    assert 1 <= rows[::2]["label"].value_counts()["count"].min() < 10
    assert_as_good_as_scikit_learn(rows)


@pytest.mark.slow
def test_the_real_four_class_model_gets_what_its_report_promised(public):
    rows = pl.read_parquet(public / "vectors/agnews_gpt2.parquet")
    fitted = cf.fit(rows, classwise=True, method="auto")
    served = cf.summary(fitted.apply(rows, replace=True), classwise=True, metrics="ece")
    assert set(fitted.report["method"]) == {"dirichlet"}
    assert served["ece"].to_numpy() == near(fitted.report["ece_after"].to_numpy(), 0.005)
    assert fitted.report.select("accuracy_before", "accuracy_after", "changed").row(0) == near((0.41, 0.74, 0.54), 0.01)


def held_out_scores(rows, **options):
    """Each fold's rows, as a fit on the other folds serves them."""
    fold = hash_to_bucket(stable_hash(pl.col("patient"), pl.Int64()), 5)
    for own in range(5):
        yield cf.fit(rows.filter(fold != own), **options), rows.filter(fold == own)


LAYOUTS = {
    "score": {"score": "chance", "correct": "is_first"},
    "logit": {"logits": "logit", "correct": "is_first"},
    "models": {"score": ["chance", "other"], "correct": "is_first"},
    "top label": {"logits": "logits", "label": "label"},
    "classwise": {"logits": "logits", "label": "label", "classwise": True},
    "class columns": {"probs": "p_*", "label": "label", "classwise": True},
    "multi-label": {"logits": "logits", "label": "tags", "multilabel": True},
}


def in_every_layout(rows):
    chances = softmax(matrix(rows), axis=1)
    return rows.with_columns(
        pl.DataFrame(chances, [f"p_{at}" for at in range(chances.shape[1])]),
    ).with_columns(
        chance="p_0",
        other=pl.col("p_0").sqrt(),
        logit=pl.col("logits").arr.first(),
        is_first=pl.col("label") == 0,
        tags=pl.Series(np.eye(chances.shape[1], dtype=int)[rows["label"]]),
    )


def cases(methods):
    for layout in LAYOUTS:
        for method in (*methods, *(["dirichlet"] if layout.startswith(("top", "class")) else [])):
            is_quick = method in ("platt", "dirichlet") and layout in ("top label", "classwise")
            yield pytest.param(layout, method, marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "method"), list(cases(METHODS)))
def test_the_reported_figures_are_those_of_the_served_scores(layout, method):
    rows, reading = in_every_layout(biased(2000, classes=3)), LAYOUTS[layout]
    options = {**reading, "method": method, "by": "site", "weight": "w", "cluster": "patient"}
    report, served = cf.fit(rows, **options).report, []
    for fitted, own in held_out_scores(rows, **options):
        found = fitted.apply(own)
        if "class" in found:
            outcome = pl.col("class") == pl.col("label")
        elif layout == "top label":
            predicted = pl.col("calibrated_class") if method == "dirichlet" else pl.col("logits").arr.arg_max()
            outcome = predicted == pl.col("label")
        else:
            outcome = pl.col("is_first")
        served.append(found.with_columns(outcome=outcome))
    keys = report.columns[: report.columns.index("count")]
    figures = cf.summary(
        pl.concat(served),
        score="calibrated_score",
        correct="outcome",
        by=keys,
        weight="w",
        metrics="ece,brier,log_loss",
    )
    # Each of those fits chooses its own method and penalties, and the grid merges neighbouring scores.
    tolerance = 1e-5 if method in FORMS else 0.015
    for name in ("ece", "brier", "log_loss"):
        assert report[f"{name}_after"].to_numpy() == near(figures[name].to_numpy(), tolerance), name


@pytest.mark.parametrize(
    ("layout", "method"),
    [case for case in cases(METHODS) if "class" in case.values[0] or case.values[1] == "dirichlet"],
)
def test_apply_replace_predict_and_the_saved_file_agree(layout, method):
    rows, reading = in_every_layout(biased(1000, classes=3)), LAYOUTS[layout]
    fitted = cf.fit(rows, **reading, method=method, by="site")
    fitted.save("maps.json")
    loaded, in_logits = cf.load_recalibrator("maps.json"), "logits" in reading
    assert_same(loaded.report, fitted.report.cast({"class": pl.String} if "classwise" in reading else {}))
    vectors = loaded.predict(matrix(rows) if in_logits else rows.select("^p_.*$").to_numpy(), site=rows["site"])
    assert_agree(vectors.sum(axis=1), 1)
    replaced, added = loaded.apply(rows, replace=True), fitted.apply(rows)
    assert_agree(softmax(matrix(replaced), axis=1) if in_logits else replaced.select("^p_.*$"), vectors)
    assert_agree(added["calibrated_score"], vectors.ravel() if "classwise" in reading else vectors.max(axis=1))
    if "classwise" not in reading:
        assert added["calibrated_class"].to_list() == vectors.argmax(axis=1).tolist()


@pytest.mark.parametrize("classwise", [False, True])
def test_the_figures_before_are_those_of_a_summary(classwise):
    rows = biased(600).with_columns(pl.col("logits") * 8)
    options = {"by": "site", "weight": "w", "classwise": classwise}
    report = cf.fit(rows, method="dirichlet", **options).report
    expected = cf.summary(rows, metrics="ece,brier,log_loss", **options).select("count", "ece", "brier", "log_loss")
    assert report.select("count", "^(ece|brier|log_loss)_before$").to_numpy() == near(expected.to_numpy(), 1e-9)


def test_the_accuracies_and_the_changes_are_those_of_the_served_vectors():
    rows, counts = biased(2000), np.zeros(3)
    options = {"method": "platt", "classwise": True, "cluster": "patient"}
    for fitted, own in held_out_scores(rows, **options):
        old, new, label = matrix(own).argmax(1), fitted.predict(matrix(own)).argmax(1), own["label"].to_numpy()
        counts += [(old == label).sum(), (new == label).sum(), (old != new).sum()]
    assert cf.fit(rows, **options).report.select("accuracy_before", "accuracy_after", "changed").row(0) == near(
        counts / 2000
    )


@pytest.mark.slow
def test_auto_chooses_for_each_group_by_the_whole_vector():
    rng = np.random.default_rng(1)
    truth = rng.normal(0, 2, (3000, 4))
    plain = biased().with_columns(logits=truth, label=(truth + rng.gumbel(size=truth.shape)).argmax(1))
    groups = {
        "good": plain,
        "hot": plain.with_columns(logits=3 * truth),
        "mixed": biased(mixing=0.6),
        "small": plain[:49],
    }
    rows = pl.concat(own.with_columns(site=pl.lit(name)) for name, own in groups.items())
    fitted = cf.fit(rows, by="site", classwise=True, method="auto")
    chosen = dict(fitted.report.select("site", "method").unique().rows())
    assert chosen == {"good": "none", "hot": "vector_temperature", "mixed": "dirichlet", "small": "none"}
    assert_agree(fitted.predict(truth[:3], site="small"), softmax(truth[:3], axis=1))
    assert_agree(fitted.predict(truth[:3], site="new", unseen="pooled").sum(axis=1), 1)


def test_a_group_keeps_its_scores_where_the_pooled_map_is_worse():
    rows = frame(
        [0.9] * 2040, [0, 1] * 1000 + [0] + [1] * 9 + [0, 0, 0] + [1] * 27, group=["big"] * 2000 + ["small"] * 40
    )
    fitted = cf.fit(rows, by="group", method="auto")
    assert fitted.predict(0.9, group="small") == 0.9
    assert fitted.predict(0.9, group="big") == near(0.5, 0.01)
    small = fitted.report.row(1, named=True)
    assert (small["method"], small["fallback"], small["log_loss_after"]) == (
        "none",
        False,
        near(small["log_loss_before"]),
    )


def test_small_groups_of_one_model_keep_most_of_their_pools_gain():
    rows = one_model(20_000, power=3).with_columns(group=pl.col("id") % 200)
    fitted, fresh = cf.fit(rows[:2000], by="group", method="auto"), rows[2000:]
    before, after = (
        cf.summary(fitted.apply(fresh), score=score, metrics="brier")["brier"][0]
        for score in ("score", "calibrated_score")
    )
    pooled = cf.summary(cf.fit(rows[:2000], method="auto").apply(fresh), score="calibrated_score", metrics="brier")[
        "brier"
    ][0]
    assert before - after > 0.9 * (before - pooled) > 0


def test_a_forests_zeros_are_no_outliers_to_dirichlet():
    rng = np.random.default_rng(0)
    truth = softmax(rng.normal(0, 2, (4000, 4)), axis=1)
    votes, label = rng.multinomial(10, truth) / 10, rng.multinomial(1, truth).argmax(1)
    with pytest.warns(cf.CalframeWarning, match="log_loss_before is infinite"):
        fits = [cf.fit(probs=votes, label=label, classwise=True, method=method) for method in ("dirichlet", "isotonic")]
    whole, each = (fitted.report["multiclass_log_loss_after"][0] for fitted in fits)
    assert whole < 1.02 * each


@pytest.mark.slow
def test_weights_counts_and_order_are_as_repeated_rows():
    rows = biased(1500).with_columns(n=pl.col("patient") % 3 + 1).drop("w")
    repeated = rows.select(pl.all().gather(pl.int_range(pl.len()).repeat_by("n").explode()))
    options = {"method": "dirichlet", "logits": "logits", "label": "label", "cluster": "patient"}
    expected = cf.fit(repeated, **options).predict(matrix(rows))
    assert cf.fit(rows, count="n", **options).predict(matrix(rows)) == near(expected, 1e-3)
    assert cf.fit(rows, weight="n", **options).predict(matrix(rows)) == near(expected, 0.03)
    unclustered = {**options, "cluster": ""}
    assert_same(cf.fit(rows.reverse(), **unclustered).report, cf.fit(rows, **unclustered).report, 1e-6)


def test_equal_vectors_are_spread_over_the_folds():
    rng = np.random.default_rng(0)
    voted = rng.integers(0, 3, 3000)
    label = np.where(rng.random(3000) < 0.7, voted, rng.integers(0, 3, 3000))
    with pytest.warns(cf.CalframeWarning, match="log_loss_before is infinite"):
        report = cf.fit(probs=np.eye(3)[voted], label=label, classwise=True, method="auto").report
    assert report["multiclass_log_loss_after"][0] == near(-0.8 * np.log(0.8) - 0.2 * np.log(0.1), 0.02)


@pytest.mark.slow
def test_a_large_dump_is_sampled_with_its_rare_classes_whole(monkeypatch, caplog):
    rows = biased(20_000, classes=6, rarity=6)
    whole = cf.fit(rows, method="dirichlet").report
    monkeypatch.setattr(whole_vectors, "_MOST_ROWS_TO_MIX", 5000)
    with caplog.at_level("INFO", "calframe"):
        fitted = cf.fit(rows, method="dirichlet")
    assert "of the 20,000 rows" in caplog.text
    assert fitted.report.select("count", "ece_before").row(0) == near(whole.select("count", "ece_before").row(0), 0.02)
    assert log_loss(fitted.predict(matrix(rows)), rows["label"]) == near(whole["multiclass_log_loss_after"][0], 0.01)


def test_many_classes_get_one_weight_each():
    cf.fit(biased(400, classes=101), method="dirichlet").save("maps.json")
    pooled = json.loads(Path("maps.json").read_text())["pooled"]
    assert (len(pooled["weights"]), len(pooled["biases"])) == (101, 101)


@pytest.mark.parametrize("classwise", [False, True])
def test_the_classes_may_come_in_another_order(classwise):
    rows, names, order = biased(classes=3), np.array(["cat", "dog", "emu"]), [2, 0, 1]
    np.savez("a.npz", logits=matrix(rows), label=names[rows["label"]], classes=names)
    np.savez("b.npz", logits=matrix(rows)[:, order], label=names[rows["label"]], classes=names[order])
    fitted = cf.fit("a.npz", method="dirichlet", classwise=classwise)
    first, second = (softmax(matrix(fitted.apply(name, replace=True)), axis=1) for name in ("a.npz", "b.npz"))
    assert_agree(second, first[:, order])
    if not classwise:
        assert fitted.apply("b.npz")["calibrated_class"].to_list() == names[first.argmax(axis=1)].tolist()


@pytest.mark.parametrize("classwise", [False, True])
@pytest.mark.filterwarnings("ignore:The calibrated score is null")
def test_a_bad_vector_or_a_new_group_is_refused_or_null(classwise):
    fitted = cf.fit(biased(500, classes=3), method="dirichlet", by="site", classwise=classwise)
    rows = pl.DataFrame({"logits": [[1.0, 0, 0], None, [np.nan, 0, 0], [1.0, 0]], "site": "a"})
    with pytest.raises(cf.CalframeError, match="logits"):
        fitted.apply(rows)
    found = fitted.apply(rows, invalid="drop")["calibrated_score"].is_null().to_numpy().reshape(4, -1)
    assert found.mean(axis=1).tolist() == [0, 1, 1, 1]
    with pytest.raises(cf.CalframeError, match="did not see"):
        fitted.predict([1, 0, 0], site="new")


def test_what_has_no_whole_vectors_is_refused():
    with pytest.raises(cf.CalframeError, match="dirichlet maps whole vectors"):
        cf.fit(frame([0.2, 0.7], [0, 1]), method="dirichlet")
    with pytest.raises(cf.CalframeError, match="whole vectors, so no filter"):
        cf.fit(biased(), method="platt", classwise=True, where="score > 0.1")


def test_an_old_classwise_file_is_served_rescaled():
    fitted, rows = cf.load_recalibrator(ROOT / "tests/stored/classwise_v2.json"), pl.DataFrame({"probs": [[0.5, 0.5]]})
    # Its maps give 1/2 and 3/4.
    assert fitted.apply(rows)["calibrated_score"].to_list() == near([0.4, 0.6])
    assert fitted.apply(rows, replace=True)["probs"].item().to_list() == near([0.4, 0.6])
    assert fitted.predict([0.5, 0.5]) == near([0.4, 0.6])


def test_the_stored_files_of_version_3_open():
    fitted = cf.load_recalibrator(ROOT / "tests/stored/vectors_v3.json")
    assert fitted.report["method"].to_list() == ["dirichlet"] * 2 + ["vector_temperature"] * 2
    # Site a swaps the classes and doubles the second's mass. Site b squares both.
    assert fitted.predict([[0.2, 0.8]] * 2, site=["a", "b"]) == near(np.array([[2 / 3, 1 / 3], [1 / 17, 16 / 17]]))
    assert cf.load_recalibrator(ROOT / "tests/stored/logit_knots_v3.json").predict(45.0) == near(0.3)


@pytest.mark.parametrize(
    "change", [{"weights": [1, 2, 3]}, {"weights": [1] * 3, "biases": [0] * 3}, {"biases": [0, None]}]
)
def test_a_damaged_map_of_version_3_is_refused(change):
    document = json.loads((ROOT / "tests/stored/vectors_v3.json").read_text())
    document["groups"][0]["map"] |= change
    with pytest.raises(cf.CalframeError, match="damaged"):
        cf.load_recalibrator(write("maps.json", json.dumps(document)))


def test_the_terminal_shows_the_choice_and_leaves_the_other_losses_to_programs(run, ask):
    write("d.parquet", biased(600))
    command = "fit d.parquet --classwise --method auto -o maps.json"
    shown = run(command).out
    assert all(word in shown for word in ("method", "ece_after", "accuracy_after", "changed"))
    assert not any(word in shown for word in ("log_loss_platt", "log_loss_dirichlet"))
    assert {"log_loss_platt", "multiclass_log_loss_dirichlet"} <= set(ask(command).rows[0])
