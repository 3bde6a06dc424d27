"""Vectors, labels, a column per model, and guessed names."""

import math

import polars as pl
import pytest

import calframe as cf
from tests.recognition.test_recognition import risks
from tests.rows import DIGITS, assert_same, frame, near, write

PROBS = [[0.25, 0.65, 0.10], [0.05, 0.20, 0.75]]
WIDE = {name: [row[at] for row in PROBS] for at, name in enumerate(["cat", "car", "dog"])}
LAYOUTS = {
    "list": ({"p": PROBS, "label": [1, 2]}, "--probs p"),
    "array": ({"p": pl.Series(PROBS, dtype=pl.Array(pl.Float64, 3)), "label": [1.0, 2.0]}, "--probs p"),
    "log-probabilities": ({"z": [[math.log(p) for p in row] for row in PROBS], "label": [1, 2]}, "--logits z"),
    "printed": ({"p": ["[0.25 0.65 0.1 ]", "[0.05, 0.2, 0.75]"], "label": ["1", "2"]}, "--probs p"),
    "named": ({"p": PROBS, "label": pl.Series(["b", "c"], dtype=pl.Categorical)}, "--probs p --classes a,b,c"),
    "wide": ({"p_2": WIDE["dog"], "p_0": WIDE["cat"], "p_1": WIDE["car"], "label": [1, 2]}, "--probs 'p_*'"),
    "wide from 1": ({"p1": WIDE["cat"], "p2": WIDE["car"], "p3": WIDE["dog"], "label": [2, 3]}, "--probs 'p*'"),
    "wide text": ({"p_a": WIDE["cat"], "p_b": WIDE["car"], "p_c": WIDE["dog"], "label": ["b", "c"]}, "--probs 'p*'"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_vector_layout_gives_the_worked_values(ask, name):
    columns, flags = LAYOUTS[name]
    write("d.parquet", pl.DataFrame(columns))
    assert ask(f"summary d.parquet {flags} --label label").column("ece") == near([0.3])
    classwise = ask(f"summary d.parquet {flags} --label label --classwise")
    assert classwise.column("ece") == near([0.15, 0.275, 0.175])
    assert ask(f"summary d.parquet {flags} --label label --average class --metrics ece").column("ece") == near([0.2])


def test_the_output_says_whether_it_is_positive_class_or_top_label(run):
    write("d.parquet", pl.DataFrame({"p1": [0.25, 0.75], "p": [[0.75, 0.25], [0.25, 0.75]], "label": [1, 1]}))
    positive = run("summary d.parquet --score p1 --label label --positive 1 --metrics ece").out
    top = run("summary d.parquet --probs p --label label --metrics ece").out
    assert "positive-class" in positive
    assert "0.5000" in positive
    assert "top-label" in top
    assert "0.2500" in top


def test_the_softmax_is_stable():
    rows = pl.DataFrame({"z": [[1000, 0], [-math.inf, -1000.0]], "label": [0, 0]}, strict=False)
    assert cf.top_label(rows, logits="z").select("score", "correct").rows() == [(1, True), (1, False)]
    assert cf.one_vs_rest(rows, logits="z")["score"].to_list() == [1, 0, 0, 1]


def test_a_single_logit_takes_a_sigmoid(ask):
    write("d.parquet", pl.DataFrame({"z": [math.log(3), -math.log(3)], "y": [1, 1]}))
    for outcome in ("--correct y", "--label y", "--label y --positive 1"):
        assert ask(f"summary d.parquet --logits z {outcome}").column("ece") == near([0.5])


def test_a_names_ending_is_its_class():
    rows = pl.DataFrame({f"p_{n}": [float(n == 10)] for n in sorted(range(12), key=str)} | {"label": [10]})
    assert cf.top_label(rows, probs="p_*").select("predicted", "correct").row(0) == (10, True)
    named = pl.DataFrame({f"p_{name}": values for name, values in WIDE.items()} | {"label": ["car", "cat"]})
    assert cf.top_label(named, probs=["p_cat", "p_car", "p_dog"])["predicted"].to_list() == ["car", "dog"]
    with pytest.raises(cf.CalframeError, match="which class is 0"):
        cf.top_label(named.with_columns(label=1), probs="p_*")
    assert cf.top_label(named.with_columns(label=0), probs="p_*", classes=["dog", "cat", "car"])[
        "correct"
    ].to_list() == [False, True]


def test_yes_and_no_can_name_classes_in_a_csv(ask):
    write("d.csv", "p_yes,p_no,label\n0.75,0.25,yes\n0.25,0.75,no\n")
    assert ask("summary d.csv --probs 'p_*' --label label").column("accuracy") == [1]


@pytest.mark.parametrize(
    ("second", "label", "words"),
    [
        ([0.5, 0.9], 0, "sum to about 1.*1 of 3.*1.4"),
        ([0.2, 0.3, 0.5], 0, "same length.*1 of 3.*value is 3"),
        ([math.nan, 0.5], 0, "NaN.*1 of 3"),
        ([None, 1.0], 0, "null.*1 of 3"),
        (None, 0, "null.*1 of 3"),
        ([1.5, -0.5], 0, "negative"),
        ([0.5, 0.5], 2, "classes 0 to 1.*value is 2"),
        ([0.5, 0.5], -1, "hold a label.*value is -1"),
    ],
)
@pytest.mark.parametrize("adapter", [cf.top_label, cf.one_vs_rest])
@pytest.mark.filterwarnings("ignore:Dropped")
def test_a_bad_vector_says_what_is_wrong_with_it(adapter, second, label, words):
    rows = pl.DataFrame({"p": [[0.5, 0.5], second, [0.5, 0.5]], "label": [0, label, 0]})
    for route in (
        lambda: adapter(rows, probs="p"),
        lambda: adapter(rows.lazy(), probs="p").select("correct").collect(),
        lambda: cf.summary(adapter(rows.lazy(), probs="p"), invalid="drop").collect(),
    ):
        with pytest.raises(cf.CalframeError, match=words):
            route()
    kept = cf.summary(adapter(rows, probs="p", invalid="drop"), invalid="drop")
    assert kept["count"].item() == 2 * kept["dropped"].item() > 0


def test_lengths_are_compared_across_files(ask):
    write("d/a.parquet", pl.DataFrame({"z": [[0.0, 1.0]] * 3, "label": 0}))
    write("d/b.parquet", pl.DataFrame({"z": pl.Series([[0.0, 1.0, 2.0]], dtype=pl.Array(pl.Float32, 3)), "label": 0}))
    ask("summary d --logits z --label label").refuses("same length", "1 of 4", "b.parquet")


def test_the_samples_vectors_give_its_scores():
    assert_same(
        cf.summary(cf.top_label(cf.scan(DIGITS), probs="probs"), by="model").collect(), cf.summary(DIGITS, by="model")
    )


def test_several_score_columns_are_a_model_each(ask):
    write("d.parquet", pl.DataFrame({"score_a": [0.75], "score_b": pl.Series([0.5], dtype=pl.Float32), "correct": [1]}))
    for flags in ("--score 'score_*'", "--score score_a --score score_b --by model"):
        rows = ask(f"summary d.parquet {flags} --metrics ece").rows
        assert [tuple(row.values()) for row in rows] == [("score_a", 1, 0.25), ("score_b", 1, 0.5)]
    assert ask("summary d.parquet --score 'score_*' --where \"model = 'score_b'\"").column("ece") == [0.5]
    assert ask("compare d.parquet --score 'score_*'").column("difference") == [0.25]
    with pytest.raises(cf.CalframeError, match="'model' already"):
        cf.stack_models(pl.read_parquet("d.parquet").with_columns(model=1), scores="score_*")


@pytest.mark.parametrize(
    ("columns", "flags", "words"),
    [
        ({"label": ["cat", "dog"]}, "--label label --positive bird", ["'bird' never occurs", "'cat', 'dog'"]),
        ({"label": [0, 1], "guess": ["cat", "dog"]}, "--label label --predicted guess", ["0, 1", "'cat', 'dog'"]),
        ({"label": [0.0, math.nan], "guess": [0, 1]}, "--label label --predicted guess", ["'label'", "1 of 2"]),
        ({"label": [0, 1]}, "", ["--correct", "--positive", "may even be the prediction"]),
        ({"matched": [0, 1], "hit": [0, 1]}, "", ["'matched', 'hit'", "--correct"]),
        ({"matched": [0, 1], "y_true": [0, 1], "y_pred": [0, 1]}, "", ["'matched'", "'y_true'"]),
        ({"correct": [0, 1]}, "--correct correct --label correct", ["cannot be combined"]),
        ({"label": [1, 2]}, "--logits score --label label", ["1, 2", "--positive"]),
        ({"correct": [0, 1]}, "--classwise", ["--probs"]),
    ],
)
def test_unclear_outcomes_are_asked_about(ask, columns, flags, words):
    write("d.parquet", pl.DataFrame({"score": [0.5, 0.5], **columns}))
    ask(f"summary d.parquet {flags}").refuses(*words)


def test_usual_names_are_recognised_in_any_case(ask):
    write("a.parquet", frame([0.75], [1]).rename({"score": "Confidence", "correct": "IS_CORRECT"}))
    result = ask("summary a.parquet")
    assert result.column("ece") == [0.25]
    assert "Score: Confidence. Outcome: IS_CORRECT." in result.err
    write("b.parquet", pl.DataFrame({"conf": [0.75], "prob": [0.5], "correct": [1]}))
    ask("summary b.parquet").refuses("'conf', 'prob'", "--score")


def test_a_positive_class_probability_is_not_quietly_taken_for_a_confidence(ask):
    write("d.parquet", pl.DataFrame({"y_prob": [0.1, 0.9], "y_true": [0, 1], "y_pred": [0, 1]}))
    assert " --score y_prob --positive 1\n" in ask("summary d.parquet --predicted y_pred").err


def test_models_that_are_columns_are_paired_by_their_rows(ask):
    old, y = risks(600)
    rows = pl.DataFrame({"old": old, "new": old**1.5, "correct": y})
    write("d.parquet", rows)
    for at, shard in enumerate(rows.iter_slices(250)):
        write(f"shards/{at}.csv", shard.write_csv())
    whole, shards = (ask(f"compare {each} --score old --score new --metric brier") for each in ("d.parquet", "shards"))
    apart = cf.compare(cf.stack_models(rows, scores=["old", "new"]), metric="brier", baseline="old")
    assert apart["verdict"].item() == "undecided"
    assert whole.column("baseline") == ["new"]
    assert whole.column("verdict") == ["better"]
    assert "Paired by row" in whole.err
    assert shards.column("difference_low") == near(whole.column("difference_low"))


def test_a_column_model_that_lacks_some_rows_is_warned_of():
    old, y = risks(600)
    with pytest.warns(cf.CalframeWarning, match="examples differ"):
        cf.compare(score={"old": old, "new": [None, *old[1:]]}, correct=y, invalid="drop")
