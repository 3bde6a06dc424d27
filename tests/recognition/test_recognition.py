"""Names propose and values decide: a table is read rightly, or asked about, and never read wrongly."""

import numpy as np
import polars as pl
import pytest

import calframe as cf
from tests.calls.test_question import counting_reads
from tests.recognition.headers import ece, tables
from tests.rows import lines, near, write

TABLES = tables()


def saved(rows):
    if any(dtype.is_nested() for dtype in rows.dtypes):
        return write("d.parquet", rows)
    return write("d.csv", rows.write_csv())


def risks(rows=2000, seed=0, mean=0.0):
    rng = np.random.default_rng(seed)
    p = 1 / (1 + np.exp(-rng.normal(mean, 1.5, rows)))
    return p, (rng.random(rows) < p).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_tables_as_tools_write_them(ask, run, name):
    table = TABLES[name]
    result = ask(f"summary {saved(table.rows)} --metrics ece")
    if not table.is_bare:
        result.refuses("The columns are" if "percent" not in name else "percentages")
        assert bool(result.suggestions) == bool(table.ece)
        result = run(result.suggestions[0]) if table.ece else None
    if result:
        assert result.column("ece") == near(table.ece, 1e-9)
        assert "warning" not in result.err


def test_two_thirds_of_them_need_no_options():
    assert len(TABLES) >= 40
    assert sum(table.is_bare for table in TABLES.values()) > 2 / 3 * len(TABLES)


@pytest.mark.parametrize(
    ("text", "flags", "figures"),
    [
        ("p_0,p_1,label / .9,.1,0 / .1,.9,1", "--score p_1 --label label", [0.1]),
        ("p_0,p_1,label / .9,.1,0 / .1,.9,1", "--score p_0 --label label", [0.1]),
        ("p_a,p_b,label / .9,.8,1 / .1,.3,0", "", [0.1, 0.25]),
        ("p_a,p_b,label / .9,.8,1 / .1,.3,0", "--score p_a", [0.1]),
        ("p_a,p_b,label / .9,.8,1 / .1,.3,0", "--score 'p_*'", [0.1, 0.25]),
        ("amount,churn_true,churn_pred,churn_pred_proba / 188.69,1,1,.9 / 20.5,0,0,.1 / 3.5,1,0,.4", "", [0.8 / 3]),
        ("target,prediction_0,prediction_1,prediction_2 / 0,.8,.1,.1 / 2,.1,.3,.6", "", [0.3]),
        ("predict,p0,p1,label / 0,.8,.2,0 / 1,.4,.6,1", "", [0.3]),
        ("0,1,y_true / .8,.2,0 / .4,.6,1", "", [0.3]),
        ("Purchase,prediction_label,prediction_score / CH,CH,.8 / MM,CH,.6 / MM,MM,.9", "", [0.3]),
        ("Purchase,prediction_label,prediction_score / 0,0,.8 / 1,0,.6 / 1,1,.9", "", [0.3]),
        ("y_true,oof_proba,fold / 1,.9,0 / 0,.1,1", "", [0.1]),
        ("target,prediction / 1,.9 / 0,.1", "", [0.1]),
        ("true_label,predicted_prob,predicted_label / 1,.9,1 / 0,.1,0", "", [0.1]),
        ("risk_score,label / .9,1 / .1,0", "", [0.1]),
        ("oof_lgb,oof_xgb,target / .9,.8,1 / .1,.3,0", "--score 'oof_*' --label target", [0.1, 0.25]),
        ("p_1,p_0,y_1,y_0 / .95,.05,1,0", "--probs 'p_*' --label 'y_*'", [0.05]),
        ("p_cat,p_dog,y_dog,y_cat / .95,.05,0,1", "--probs 'p_*' --label 'y_*'", [0.05]),
        (
            "p_cat,p_dog,y_dog,y_cat / .95,.05,0,1",
            "--probs 'p_*' --label 'y_*' --multilabel --classes cat,dog",
            [0.05] * 2,
        ),
        ("P_Cat,P_Dog,label / .95,.05,cat / .05,.95,dog", "", [0.05]),
        ("confidence,risk_score,correct / .9,.2,1", "", [0.1]),
        ("risk_score,calibrated_score,correct / .2,.9,1", "", [0.1]),
        ("prob,label / .9,1 / .1,0 / .5,2", "--where 'label < 2'", [0.1]),
    ],
)
def test_small_tables_are_read_by_their_names(ask, text, flags, figures):
    assert ask(f"summary {lines(text)} {flags}").column("ece") == near(figures)


def test_an_archive_of_one_probability_and_labels_is_a_risk(ask):
    np.savez("d.npz", probs=[0.9, 0.1, 0.1], labels=[1, 0, 0])
    assert ask("summary d.npz").column("ece") == near([0.1])


def test_a_filter_does_not_change_the_reading(ask):
    p = np.repeat([0.1, 0.7, 0.9], 100)
    y = np.concatenate([np.arange(100) < events for events in (10, 70, 90)]).astype(int)
    saved(pl.DataFrame({"y_true": y, "y_pred": (p > 0.8).astype(int), "y_prob": p}))
    assert ask("summary d.csv --where 'y_prob > 0.5'").column("ece") == near([0])


@pytest.fixture
def _small_samples(monkeypatch):
    monkeypatch.setattr("calframe.prepare.sampling._MOST_ROWS", 150)


@pytest.mark.slow
@pytest.mark.usefixtures("_small_samples")
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    "name", ["by hand, cut at 0.8", "by hand, words", "PyCaret 3", "Keras by hand, by position", "Azure ML", "Weka"]
)
def test_the_order_of_the_rows_does_not_change_the_reading(name, descending):
    table = TABLES[name]
    for column in table.rows.columns[-3:]:
        rows = table.rows.sort(column, descending=descending)
        assert cf.summary(rows, metrics="ece")["ece"].to_list() == near(table.ece, 1e-9), column


@pytest.mark.usefixtures("_small_samples")
def test_a_class_that_first_comes_late_is_seen():
    p, y = risks(5000, mean=-8)
    y[-3:], p[-3:] = 1, 0.6
    rows = pl.DataFrame({"prob_fraud": p, "label": np.array(["fair", "fraud"])[y]}).sort("label")
    assert cf.summary(rows)["ece"].item() == near(ece(p, y))


def test_a_confidence_that_is_often_low_stays_a_confidence():
    p, right = risks()
    said = np.arange(len(p)) % 2
    rows = pl.DataFrame({"confidence": p, "y_pred": said, "y_true": np.where(right, said, 1 - said)})
    assert cf.summary(rows)["ece"].item() == near(ece(p, right))


def test_a_label_that_is_a_threshold_of_the_score_is_not_taken_in_silence(ask):
    p, y = risks()
    rows = pl.DataFrame({"prob": p, "label": (p > 0.5).astype(int)})
    ask(f"summary {saved(rows)}").refuses("may be the prediction", "--join")
    assert ask(f"summary {saved(rows.with_columns(churned=y))}").column("ece") == near([ece(p, y)])


def traps():
    """Each is a table, its options, and the scores with their outcomes: in the result, or by the first suggestion."""
    (p, y), (other, flag), rng = risks(), risks(seed=1), np.random.default_rng(2)
    said, top, letters = (p > 0.5) * 1, np.maximum(p, 1 - p), np.array(list("ABC"))
    probs = rng.dirichlet([1, 1, 1], len(p))
    truth, ranks = (np.log(probs) + rng.gumbel(size=probs.shape)).argmax(1), np.argsort(-probs)
    risk, confidence, classes = (p, y), (top, said == y), (probs.max(1), ranks[:, 0] == truth)
    sure = np.where(y, 0.6 + p / 3, 0.4 - p / 3)
    top_k = {f"pred_{at + 1}": ranks[:, at] + 1 for at in range(3)}
    top_k |= {f"prob_{at + 1}": -np.sort(-probs)[:, at] for at in range(3)}

    def wide(start, values=probs):
        return {start + letter: values[:, at] for at, letter in enumerate(letters)}

    return {
        "a class called A": ({"answer": letters[truth], **wide("prob_")}, "", [classes]),
        "log-probabilities": ({"label": letters[truth], **wide("logprob_", np.log(probs))}, "", [classes]),
        "a class called -1": ({"label": truth - 1, **{f"p_{at}": probs[:, at] for at in range(3)}}, "", [classes]),
        "the top three": ({"label": truth + 1, **top_k}, "", [classes]),
        "a perfect model": ({"label": y, "prob": sure, "smoker": said}, "", [(sure, y)]),
        "a risk called score": ({"y_true": y, "y_pred": said, "score": p, "correct": said == y}, "", [risk]),
        "a flag and a truth": ({"died": y, "risk": p, "correct": said == y}, "", [risk]),
        "a flag and no truth": ({"predicted": said, "probability": p, "is_correct": said == y}, "", [confidence]),
        "a grade called score": ({"confidence": p, "score": y, "correct": y}, "", [risk]),
        "a feature called hit": ({"label": y, "hit": flag, "score": p}, "", [risk]),
        "a feature that the score names": ({"default": flag, "bad_loan": y, "prob_default": p}, "", [risk]),
        "a feature called confidence": ({"confidence": other, "label": y, "xgb_prob": p}, "", [risk]),
        "a flag for wrong": ({"confidence": p, "incorrect": 1 - y}, "", [risk]),
        "a flag each": ({"a_conf": p, "a_correct": y, "b_conf": other, "correct": flag}, "--score a_conf", [risk]),
        "a label each": ({"toxic": flag, "insult": y, "toxic_prob": other, "insult_prob": p}, "--label insult", [risk]),
        "an answer each": (
            {"gold": truth, "a_answer": ranks[:, 1], "b_answer": ranks[:, 0], "b_conf": probs.max(1)},
            "",
            [classes],
        ),
        "two answers": ({"answer": letters[truth], "reply": letters[ranks[:, 0]], "conf": probs.max(1)}, "", [classes]),
        "other codes": ({"label": 2 * y - 1, "pred": said, "confidence": top}, "", [confidence]),
        "a tree among models": ({"y": y, "lr_prob": p, "tree_prob": said * 1.0}, "", [risk, (said * 1.0, y)]),
    }


@pytest.mark.slow
@pytest.mark.parametrize(("name", "trap"), traps().items(), ids=lambda each: each if isinstance(each, str) else "")
def test_values_overrule_names_that_mislead(ask, run, name, trap):
    columns, flags, pairs = trap
    result = ask(f"summary {saved(pl.DataFrame(columns))} {flags}")
    result = run(result.suggestions[0]) if result.code else result
    assert result.column("ece") == near([ece(*pair) for pair in pairs], 1e-9)


def test_a_usual_name_is_asked_about_if_the_values_speak_against_it(ask, run):
    (p, y), noise = risks(), risks(seed=1)[0]
    result = ask(f"summary {saved(pl.DataFrame({'prob': noise, 'label': y, 'xgb_score': p}))}")
    result.refuses("more than one way")
    assert [run(each).column("ece") for each in result.suggestions] == [near([ece(p, y)]), near([ece(noise, y)])]
    ask(f"summary {saved(pl.DataFrame({'prob': np.maximum(p, 1 - p), 'label': y}))}").refuses("--predicted")


def test_a_feature_is_never_offered_as_the_score(ask):
    p, y = risks()
    rows = pl.DataFrame({"age": 20 + 50 * p, "noise": risks(seed=1)[0], "quality_score": risks(seed=2)[0], "target": y})
    result = ask(f"summary {saved(rows)}")
    result.refuses("The columns are")
    assert result.suggestions == []


def test_a_lone_column_that_could_be_the_truth_is_asked_about_beside_features():
    p, y = risks()
    assert cf.summary({"probability": p, "won": y})["ece"].item() == near(ece(p, y))
    with pytest.raises(cf.CalframeError, match='label="won"'):
        cf.summary({"probability": p, "won": y, "age": 20 + 50 * risks(seed=1)[0]})


def test_renumbered_classes_are_noticed(ask):
    p, y = risks()
    rows = pl.DataFrame({"label": 1 - y, "indexedLabel": y, "probability": np.stack([1 - p, p], 1)})
    assert "--label indexedLabel" in ask(f"summary {saved(rows)}").suggestions[0]


def test_coco_results_are_sent_to_be_matched(ask):
    write("d.json", '[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 0.5}]')
    result = ask("summary d.json")
    result.refuses("match coco")
    assert result.suggestions == []


@pytest.mark.parametrize(
    ("columns", "options", "is_read"),
    [
        (("score", "correct"), {}, False),
        (("Confidence", "is_correct"), {}, False),
        (("y_prob", "y_true"), {}, False),
        (("risk", "defaulted"), {"label": "defaulted"}, False),
        (("p", "y"), {"score": "p", "label": "y", "positive": 1}, False),
        (("oof", "y"), {}, True),
    ],
)
def test_a_sample_is_read_only_where_the_names_leave_doubt(columns, options, is_read):
    source, reads = counting_reads(pl.DataFrame(dict(zip(columns, risks(), strict=True))))
    result = cf.summary(source, **options)
    assert bool(reads) == is_read
    assert result.collect()["ece"].item() == near(ece(*risks()))


def forecasts(**more):
    """Two forecasters of no telling name, then more columns, then a third forecaster and the outcome."""
    p, y = risks()
    blurred = np.clip(p + np.random.default_rng(1).normal(0, 0.15, len(p)), 0, 1)
    columns = {name: make(p) for name, make in more.items()}
    return pl.DataFrame({"north": p, "south": blurred, **columns, "west": (p + 0.5) / 2, "rained": y})


def test_a_model_too_badly_calibrated_to_have_skill_is_offered_with_the_others(ask, run):
    rows = forecasts(east=lambda p: p**0.1)
    result = run(ask(f"summary {saved(rows)}").suggestions[0])
    assert result.column("model") == ["east", "north", "south", "west"]
    expected = [ece(rows[name].to_numpy(), rows["rained"].to_numpy()) for name in result.column("model")]
    assert result.column("ece") == near(expected)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda p: (p + 3 * np.random.default_rng(2).random(len(p))) ** 4 / 256, id="a feature"),
        pytest.param(lambda p: np.full(len(p), 0.5), id="a constant"),
        pytest.param(lambda p: 100 * p, id="percent"),
        pytest.param(lambda p: 1 - p**2, id="the other class"),
        pytest.param(lambda p: np.where(np.arange(len(p)) % 5, p, -0.01), id="-0.01 for missing"),
        pytest.param(lambda p: (p + np.random.default_rng(2).normal(0, 0.1, len(p)) > 0.5).astype(int), id="yes or no"),
    ],
)
def test_a_column_that_might_be_a_model_is_named_but_not_offered(ask, make):
    result = ask(f"summary {saved(forecasts(east=make))}")
    result.refuses("each of 'north', 'south', 'west' is the chance", "and 'east' is not a model:")
    assert "--score north --score south --score west --label rained" in result.suggestions[0]


@pytest.mark.parametrize("command", ["rank", "compare"])
def test_to_compare_one_skilful_column_is_offered_with_a_poor_one(ask, run, command):
    rows = forecasts(east=lambda p: p**0.1).drop("south", "west")
    assert "--score east" not in ask(f"summary {saved(rows)}").suggestions[0]
    suggestion = ask(f"{command} d.csv").suggestions[0]
    assert "--score north --score east" in suggestion
    assert run(suggestion).code == 0


def test_a_name_that_hides_better_models_is_asked_about(ask, run):
    rows = forecasts().rename({"west": "baseline_prob", "rained": "y"}).drop("south")
    result = ask(f"summary {saved(rows)}")
    result.refuses("more than one way")
    expected = [ece(rows[name].to_numpy(), rows["y"].to_numpy()) for name in ("baseline_prob", "north")]
    assert run(result.suggestion_for("each of 'baseline_prob', 'north'")).column("ece") == near(expected)


@pytest.mark.slow
def test_models_are_found_after_many_features(ask):
    noise = np.random.default_rng(3).random((40, 2000))
    features = {f"u{at}": each for at, each in enumerate(noise)} | {
        f"b{at}": each < 0.5 for at, each in enumerate(noise)
    }
    rows = pl.DataFrame(features).hstack(forecasts())
    assert "--score north --score south --score west --label rained" in ask(f"summary {saved(rows)}").suggestions[0]


def test_a_better_model_beside_a_usual_name_raises_no_doubt():
    p, y = risks()
    rough = (p + risks(seed=1)[0]) / 2
    assert cf.summary(pl.DataFrame({"prob": rough, "label": y, "teacher_prob": p}))["ece"].item() == near(ece(rough, y))
