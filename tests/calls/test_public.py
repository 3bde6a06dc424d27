"""Arrays in every call, options in `help`, and wrong keywords."""

import inspect
import pydoc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import calframe as cf
from calframe.prepare.spec import read_option_meanings
from tests.recognition.test_recognition import risks
from tests.rows import DIGITS, assert_same, near

P, Y = risks(400)
GROUP = np.arange(400) % 2
ROWS = pl.DataFrame({"score": P, "label": Y})
MATRIX = np.stack([1 - P, P], 1)


@pytest.mark.parametrize(
    "convert",
    [np.asarray, list, tuple, pd.Series, pl.Series, lambda a: a[:, None], lambda a: a.astype(object), np.ma.array],
)
def test_any_kind_of_array_gives_the_same_figures(convert):
    expected = cf.summary(ROWS, label="label", positive=1)
    assert_same(cf.summary(score=convert(P), label=convert(Y)), expected)
    assert_same(cf.summary({"y_prob": convert(P), "y_true": convert(Y)}), expected)


@pytest.mark.parametrize(
    ("call", "arrays", "options"),
    [
        (cf.calibration_curve, {"by": "group"}, {}),
        (cf.tally, {"weight": "weight"}, {}),
        (cf.rank, {"across": "model"}, {}),
        (cf.compare, {"across": "model"}, {"metric": "brier"}),
        (cf.gate, {"by": "group"}, {"max_ece": 0.1}),
        (cf.slices, {"on": "slice"}, {}),
        (cf.find_slices, {"on": "slice"}, {}),
        (cf.trend, {"over": "time"}, {}),
        (cf.threshold, {}, {"accuracy": 0.6}),
    ],
)
def test_every_call_takes_arrays(call, arrays, options):
    rows = ROWS.with_columns(pl.Series(name, GROUP) for name in arrays.values())
    expected = call(rows, score="score", label="label", **arrays, **options)
    assert_same(call(score=P, label=Y, **dict.fromkeys(arrays, GROUP), **options), expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:On held-out rows")
def test_a_matrix_is_fitted_applied_and_adapted(tmp_path):
    fitted = cf.fit(probs=MATRIX, label=Y, method="temperature")
    expected = cf.fit(pl.DataFrame({"probs": MATRIX, "label": Y}), method="temperature")
    assert_same(fitted.report, expected.report, 1e-9)
    assert fitted.apply({"probs": MATRIX}).height == 400
    assert cf.top_label(probs=MATRIX, label=Y)["score"].to_list() == near(MATRIX.max(1).tolist())
    cf.write_report(tmp_path / "r.html", score=P, label=Y)
    assert "Event rate" in (tmp_path / "r.html").read_text()
    with pytest.raises(cf.CalframeError, match="1 of 2"):
        cf.check_scores(score=[0.5, None])


def test_a_mapping_or_a_frame_names_models_classes_and_keys():
    models = cf.summary(score={"old": P, "new": P**2}, label=Y, by=pd.Series(GROUP, name="site"))
    assert models.select("model", "site").rows() == [("new", 0), ("new", 1), ("old", 0), ("old", 1)]
    named = cf.summary(probs=pd.DataFrame({"spam": P, "ham": 1 - P}), label=np.array(["ham", "spam"])[Y])
    assert_same(named, cf.summary(probs=MATRIX, label=Y))


def test_a_frame_with_numbered_columns_is_a_matrix_and_a_named_one_goes_by_its_names():
    assert_same(cf.summary(probs=pd.DataFrame(MATRIX), label=1 - Y, classes=[1, 0]), cf.summary(probs=MATRIX, label=Y))
    named, words = pd.DataFrame(MATRIX, columns=["ham", "spam"]), np.array(["ham", "spam"])[Y]
    assert_same(cf.summary(probs=named, label=pd.get_dummies(words).iloc[:, ::-1]), cf.summary(probs=MATRIX, label=Y))
    with warnings.catch_warnings(action="ignore"):
        fitted = cf.fit(probs=named, label=words, method="platt", classwise=True)
    applied = (fitted.apply({"probs": each}) for each in (named, named.iloc[:, ::-1]))
    assert_same(*applied)


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA])
def test_a_missing_label_is_a_bad_row(missing):
    with pytest.raises(cf.CalframeError, match="1 of 3"):
        cf.summary(score=[0.9, 0.8, 0.2], label=["dog", missing, "cat"], positive="dog")


@pytest.mark.parametrize(
    "key",
    [
        np.array(["2026-01", "2026-02"], "datetime64[M]")[GROUP],
        pd.Series(pd.period_range("2026-01", periods=2, freq="M")[GROUP]),
        pd.cut(GROUP, 2),
        pd.Series(GROUP, name="y_pred"),
        np.where(GROUP, np.nan, 1),
    ],
)
def test_any_kind_of_array_can_be_a_key(key):
    figures = cf.summary(score=P, label=Y, by=key)["ece"].sort().to_list()
    assert figures == near(cf.summary(score=P, label=Y, by=GROUP)["ece"].sort().to_list())


def test_a_few_high_risks_are_still_risks():
    assert cf.summary(score=[0.75, 0.75], label=[1, 0])["ece"].item() == 0.25


@pytest.mark.filterwarnings("ignore:Dropped")
def test_a_masked_value_is_a_bad_row():
    scores = np.ma.array([0.75, 0.25, 0.5], mask=[0, 0, 1])
    assert cf.summary(score=scores, label=[1, 0, 1], invalid="drop", metrics="ece").rows() == [(2, 0.25, 1)]


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((), {"score": P, "label": Y[1:]}, "differ in length: 'score' has 400, 'label' has 399"),
        ((), {"probs": MATRIX.T, "label": Y}, "differ in length"),
        ((), {"probs": np.zeros((4, 3, 2)), "label": Y}, r"shape \(4, 3, 2\)"),
        ((), {"score": MATRIX, "label": Y}, r"probs=score"),
        ((), {"score": 0.5, "label": Y}, "single float"),
        ((), {"score": P, "label": np.eye(2)[Y]}, "need class vectors"),
        ((), {"score": P, "label": Y, "where": P > 0.5}, "Apply a mask"),
        ((), {"score": P, "label": Y, "derive": "q = score / 2"}, "derive takes a mapping"),
        ((ROWS,), {"score": P}, "names one of its columns"),
        ((P,), {"label": "y"}, "a dict that names each array"),
        (({"score": P, "correct": 1},), {}, "single int"),
    ],
)
def test_arrays_that_do_not_fit_get_a_plain_error(arguments, options, words):
    with pytest.raises(cf.CalframeError, match=words):
        cf.summary(*arguments, **options)


@pytest.mark.parametrize("arguments", [(Y, P), ()])
def test_arrays_must_be_named(arguments):
    with pytest.raises(TypeError, match=r"cf.summary\(score=p, label=y\)"):
        cf.summary(*arguments)


@pytest.mark.parametrize("call", [cf.summary, cf.rank, cf.fit, cf.write_report, cf.Options])
def test_help_shows_every_option_with_its_meaning(call):
    text = pydoc.render_doc(call, renderer=pydoc.plaintext)
    assert [name for name in cf.Options.__annotations__ if read_option_meanings()[name] not in text] == []


def test_a_signature_has_the_calls_own_options_and_no_others(run):
    assert {"bins", "positive", "metrics"} <= set(inspect.signature(cf.summary).parameters)
    assert "bins" not in inspect.signature(cf.threshold).parameters
    assert "The true class, or several one-hot" in " ".join(run("summary --help").out.replace("│", "").split())


@pytest.mark.parametrize(
    ("wrong", "meant"),
    [("n_bins", "bins"), ("pos_label", "positive"), ("sample_weight", "weight"), ("bin", "bins"), ("y_true", "label")],
)
def test_a_wrong_keyword_names_the_call_and_the_nearest_option(run, wrong, meant):
    with pytest.raises(TypeError, match=rf"cf.summary\(\).*'{wrong}'. Did you mean '{meant}'"):
        cf.summary(DIGITS, **{wrong: 1})
    run(f"summary {DIGITS} --{wrong.replace('_', '-')} 1").refuses(f"Did you mean --{meant}?")


def test_the_data_by_another_name_and_an_option_of_another_call():
    with pytest.raises(TypeError, match=r"cf.laece\(\).*Did you mean 'matches'"):
        cf.laece(data=ROWS)
    with pytest.raises(TypeError, match=r"cf.threshold\(\).*'n_bins'. help\(cf.threshold\)"):
        cf.threshold(ROWS, n_bins=5)


@pytest.mark.parametrize("call", [cf.summary, cf.top_label])
def test_help_says_that_either_kind_of_frame_is_returned(call):
    assert inspect.signature(call).return_annotation == pl.DataFrame | pl.LazyFrame


QUESTIONS = ["summary", "calibration_curve", "rank", "compare", "gate", "slices", "find_slices", "trend", "threshold"]


@pytest.mark.parametrize("name", [*QUESTIONS, "tally", "laece", "d_ece"])
def test_a_command_has_the_defaults_of_its_call(name):
    call = inspect.unwrap(getattr(cf, name))
    assert getattr(inspect.getmodule(call), f"ask_{name}").__kwdefaults__ == call.__kwdefaults__


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: cf.summary(ROWS.with_columns(correct=1), correct="correct", target="label"), "cannot be combined"),
        (lambda: cf.summary(cf.tally(score=P, label=Y), correct="correct"), "Leave correct= out"),
        (lambda: cf.fit({"p": MATRIX, "y": Y}, method="platt", probs="p", label="y", correct="correct"), "combined"),
    ],
)
def test_an_option_that_spells_its_own_name_counts_like_any_other(call, words):
    with pytest.raises(cf.CalframeError, match=words):
        call()


@pytest.mark.parametrize("name", ["summary", "top_label", "one_vs_rest", "stack_models", "check_scores"])
def test_the_example_for_arrays_is_a_call_that_works(name):
    p = [[0.25, 0.75], [0.5, 0.5]] if name in ("top_label", "one_vs_rest") else [0.25, 0.75]
    with pytest.raises(TypeError, match="For arrays, write") as caught:
        getattr(cf, name)(p, [0, 1])
    result = eval(str(caught.value).partition("write ")[2][:-1], {"cf": cf, "p": p, "q": p, "y": [0, 1]})
    assert name == "check_scores" or result.height
