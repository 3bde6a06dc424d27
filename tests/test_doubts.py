"""Where calframe doubts a figure, it gives the right one, or null, or asks with a command for each reading."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import calframe as cf
from tests.calls.test_question import counting_reads
from tests.recognition.headers import ece
from tests.recognition.test_recognition import risks
from tests.rows import LOANS, lines, near, write

P, Y = risks()
RNG = np.random.default_rng(5)


def saved(**columns):
    return write("d.parquet", pl.DataFrame(columns))


def calibrated_vectors(rows=6000, classes=3):
    rng = np.random.default_rng(0)
    probs = rng.dirichlet([1] * classes, rows)
    return probs, (np.log(probs) + rng.gumbel(size=probs.shape)).argmax(1)


@pytest.mark.parametrize("word", ["NA", "N/A", "none", "NULL"])
def test_a_word_for_no_label_is_a_bad_row_unless_it_is_a_class(ask, run, word):
    line = f"summary {lines(f'confidence,true_label,pred_label / .9,cat,cat / .9,{word},dog')}"
    asked = ask(line)
    asked.refuses(repr(word), "1 of 2 rows")
    (row,) = run(asked.suggestion_for("leave those rows out")).rows
    assert (row["accuracy"], row["dropped"]) == (1, 1)
    assert run(asked.suggestion_for("is a class")).column("accuracy") == [0.5]
    assert ask(f"{line} --classes cat,dog,{word}").column("accuracy") == [0.5]
    lines(f"confidence,true_label,pred_label / .9,cat,cat / .9,{word},dog / .9,{word},{word} / .9,dog,dog")
    assert ask(f"{line} --invalid drop").column("accuracy") == [0.75]


LAYOUTS = {
    "prediction": lambda label: {"confidence": 1.0, "pred": [0, 1, 2, 1], "label": label},
    "vectors": lambda label: {"probs": np.eye(3)[[0, 1, 2, 1]], "label": label},
    "risk": lambda label: {"y_prob": [0.0, 1.0, 0.0, 1.0], "y_true": label.replace(label[2], label[0])},
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("mark", [255, -100, -1])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_has_the_same_marks_for_no_label(layout, mark):
    for dtype in (pl.Int16, pl.Float64, pl.String):
        rows = pl.DataFrame(LAYOUTS[layout](pl.Series([0, 1, 2, mark]).cast(dtype)))
        for data in (rows, rows.lazy()):
            with pytest.raises(cf.CalframeError, match=f'(?s){mark}.*invalid="drop"'):
                cf.summary(data).lazy().collect()
            assert cf.summary(data, metrics="ece", invalid="drop").lazy().collect().rows() == [(3, 0, 1)]


@pytest.mark.parametrize("invalid", ["raise", "drop"])
@pytest.mark.parametrize(
    "columns",
    [
        {"y_prob": [0.75, 0.25], "y_true": [1, -1]},
        {"confidence": 0.75, "label": [255, 300], "pred": [300, 300]},
        {"confidence": 0.75, "label": [255, -1], "pred": [255, -1]},
        {"confidence": 0.75, "label": pl.Series(["none", "some"], dtype=pl.Enum(["none", "some"])), "pred": "some"},
    ],
    ids=["-1 and 1", "among many classes", "predicted", "an Enum"],
)
def test_a_mark_that_is_a_class_keeps_its_rows(columns, invalid):
    found = cf.summary(pl.DataFrame(columns), invalid=invalid)
    assert found.select("count", "ece").row(0) == (2, 0.25)


def test_a_mark_is_judged_by_all_the_rows_and_not_the_first():
    label = np.r_[np.arange(150_000) % 3, 255]
    rows = pl.DataFrame({"confidence": 1.0, "label": label, "pred": label})
    assert cf.summary(rows, invalid="drop").select("accuracy", "dropped").row(0) == (1, 0)
    with pytest.raises(cf.CalframeError, match="255 in 1 of"):
        cf.summary(rows.with_columns(pl.col("pred") % 3))


@pytest.mark.parametrize("flags", ["", "--invalid drop"])
def test_the_only_other_class_is_never_dropped(ask, run, flags):
    asked = ask(f"summary {lines('p_fraud,label / .75,fraud / .25,N/A')} --positive fraud {flags}")
    asked.refuses("only one class is left")
    assert [run(each).column("count") for each in asked.suggestions] == [[2]]


@pytest.mark.parametrize("word", ["none", "None", "-"])
def test_none_beside_one_class_is_the_other(ask, word):
    assert ask(f"summary {lines(f'p_fraud,label / .75,fraud / .25,{word}')}").column("ece") == [0.25]


def test_a_filter_does_not_make_a_class_a_missing_label(ask):
    line = f"summary {lines('confidence,label,pred / .5,none,none / .5,none,mild / .5,mild,mild / .5,bad,bad')}"
    for flags in ("", "--invalid drop"):
        assert ask(f"{line} {flags} --where \"pred = 'mild'\"").column("accuracy") == [0.5]


def test_padding_in_the_label_and_the_prediction_is_no_class(ask):
    line = f"summary {lines('confidence,label,pred / .5,0,1 / .5,1,1 / .5,-100,-100')}"
    assert ask(f"{line} --invalid drop").column("accuracy") == [0.5]


def test_multi_label_signs_are_not_dropped(ask, run):
    line = f"summary {lines('p_a,p_b,y_a,y_b / .75,.25,1,-1 / .25,.75,-1,1')} --probs 'p_*' --label 'y_*' --multilabel"
    assert run(ask(f"{line} --invalid drop").suggestions[0]).column("ece") == [0.25, 0.25]


@pytest.mark.parametrize(
    ("labels", "predictions"),
    [([1, 2, 3], [0, 1, 2]), (["cat", "dog"], ["Cat", "Dog"]), ([0, 1, 2], [-1, 1, 3]), ([-1, 0, 1], [0, 1, 2])],
)
def test_other_codes_are_asked_about_though_the_columns_are_named(ask, run, labels, predictions):
    line = f"summary {saved(c=0.75, truth=labels * 50, said=predictions * 50)} --score c --label truth --predicted said"
    assert run(ask(line).suggestions[0]).column("accuracy") == [1]


def test_a_score_that_equals_the_outcome_is_a_grade(ask, run):
    asked = ask(f"summary {saved(confidence=P, correct=Y, score=Y * 1.0)}")
    assert [run(each).column("ece") for each in asked.suggestions] == [near([ece(P, Y)])]


def test_a_mark_does_not_make_the_label_a_prediction(ask, run):
    text = (
        "score,label,flagged / .9,1,True / .8,0,True / .7,1,True / .3,0,False / .2,1,False / .1,0,False / .4,-1,False"
    )
    asked = ask(f"summary {lines(text)}")
    asked.refuses("-1")
    assert run(asked.suggestions[0]).column("ece") == near([0.4])


def test_an_outcome_with_ties_is_offered_as_a_target_and_without_them(ask, run):
    asked = ask(f"summary {lines('indoor,home_prob,result / 0,.8,1 / 0,.7,1 / 0,.6,.5 / 1,.3,0 / 0,.4,0 / 1,.2,0')}")
    assert [run(each).column("ece") for each in asked.suggestions] == [near([0.25]), near([0.28])]


def test_a_label_and_a_prediction_that_share_no_value_are_refused(ask):
    ask(f"summary {lines('confidence,label,prediction / .9,cat,LABEL_0 / .9,dog,LABEL_1')}").refuses("share no value")
    assert ask(f"summary {lines('confidence,label,prediction / .9,cat,dog / .9,dog,cat')}").column("accuracy") == [0]


@pytest.mark.parametrize("flags", ["", "--classwise", "--invalid drop"])
@pytest.mark.parametrize(
    ("probs", "label"),
    [
        ([[0.9, 0.05, 0.05], [0.05, 0.9, 0.05]], [1, 2]),
        ([[0.9, 0.1], [0.1, 0.9]], [1, 2]),
        ([[0.9, 0.1], [0.1, 0.9]], [1, 0]),
        ([[0.9, 0.1], [0.1, 0.9]], [-1, 1]),
        ((np.eye(3) * 0.85 + 0.05).tolist(), [-1, 0, 1]),
        ((np.eye(3) * 0.85 + 0.05).tolist(), [0, 2, 1]),
        ((np.eye(12) * 0.88 + 0.01).tolist(), sorted(range(12), key=str)),
    ],
)
def test_labels_that_are_numbered_otherwise_are_asked_about(ask, run, probs, label, flags):
    write("d.parquet", pl.DataFrame({"probs": probs * 500, "label": label * 500}).sort("label"))
    asked = ask(f"summary d.parquet --metrics ece {flags}")
    asked.refuses("--classes")
    assert max(run(asked.suggestions[0]).column("ece")) < 0.11 + 1e-9


def test_a_class_that_a_model_misses_is_no_sign_of_other_numbers():
    rows = pl.DataFrame({"probs": [[0.9, 0.1]] * 1000, "label": [0] * 100 + [1] * 900})
    assert cf.summary(rows)["accuracy"].item() == 0.1


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("classes", [2, 3])
def test_many_rows_with_no_label_are_no_sign_of_other_numbers(classes):
    probs, label = calibrated_vectors(classes=classes)
    rows = {"probs": probs, "label": np.where(np.arange(len(label)) % 5, -1, label)}
    assert cf.summary(rows, invalid="drop")["accuracy"].item() == near((probs.argmax(1) == label)[::5].mean())


@pytest.mark.filterwarnings("ignore:The scores run against")
@pytest.mark.parametrize("where", ["label <> pred", "label <> 0", "pred = 0 AND label = 1"])
@pytest.mark.parametrize("classes", [2, 4])
def test_a_filter_on_the_label_raises_no_doubt(classes, where):
    probs, label = calibrated_vectors(classes=classes)
    rows = pl.DataFrame(
        {"probs": probs, "confidence": probs.max(1), "risk": probs[:, 1], "label": label, "pred": probs.argmax(1)}
    )
    layouts = [{"probs": "probs"}, {"score": "confidence"}, *([{"score": "risk"}] if classes == 2 else [])]
    for options in layouts:
        table = rows.select(*options.values(), "label", "pred")
        assert (
            cf.summary(table, label="label", where=where, **options)["count"].item()
            == rows.sql(f"SELECT * FROM self WHERE {where}").height
        )


def test_a_reversed_column_among_models_gets_a_command(ask, run):
    asked = ask(f"summary {saved(p_a=P, p_b=(1 - P) ** 2, y_true=Y)}")
    assert run(asked.suggestion_for("To reverse those")).column("ece") == near([ece(P, Y), ece(1 - (1 - P) ** 2, Y)])


def test_a_constant_baseline_is_read(ask):
    assert ask(f"summary {saved(label=Y, prob=0.5)}").column("ece") == near([abs(Y.mean() - 0.5)])


def test_labels_that_differ_in_a_last_zero_are_two_classes(ask):
    assert ask(f"summary {lines('confidence,label,pred / .9,1.10,1.1 / .9,1.1,1.1')}").column("accuracy") == [0.5]
    assert ask(f"summary {lines('confidence,label,pred / .9,1.50,1.5 / .9,2.00,2')}").column("accuracy") == [1]


@pytest.mark.parametrize("order", [("cat", "dog", "fox"), ("fox", "cat", "dog"), ("cat", "fox", "dog")])
def test_a_class_whose_column_is_all_0_is_still_a_class(ask, order):
    label = np.where(np.arange(len(P)) % 50, np.where(Y, "dog", "cat"), "fox")
    columns = {"cat": 1 - P, "dog": P, "fox": 0}
    write("d.csv", pl.DataFrame({name: columns[name] for name in order} | {"label": label}).write_csv())
    (row,) = ask("summary d.csv").rows
    assert (row["count"], row["accuracy"]) == (len(P), near((np.where(P > 0.5, "dog", "cat") == label).mean()))


def test_rows_of_a_class_with_no_column_are_not_offered_for_dropping(ask):
    asked = ask(f"summary {lines('p_cat,p_dog,label' + ' / .75,.25,cat / .25,.75,dog' * 20 + ' / .5,.5,fox')}")
    asked.refuses("'fox'")
    assert asked.suggestions == []


@pytest.mark.parametrize("tokens", [[], [None], None])
def test_an_answer_with_no_tokens_is_a_bad_row(ask, tokens):
    rows = [{"token_logprobs": each, "correct": True} for each in ([-0.5, None, -0.5], tokens)]
    write("d.jsonl", "\n".join(map(json.dumps, rows)))
    line = "summary d.jsonl --derive 'score = exp(array_sum(token_logprobs))'"
    ask(line).refuses("1 of 2 rows")
    assert ask(f"{line} --invalid drop").column("confidence") == near([np.exp(-1)])


def test_a_usual_name_is_checked_against_a_rival(ask, run):
    asked = ask(f"summary {lines('score,target,gold' + ' / .9,1,0 / .1,0,1' * 50)}")
    asked.refuses("--label gold", "--label target")
    asked = ask(f"summary {saved(y_prob=RNG.random(len(P)), pred_proba=P, y_true=Y)}")
    assert run(asked.suggestions[0]).column("ece") == near([ece(P, Y)])
    asked = ask(f"summary {saved(y_prob=P, target=(P > 0.5) * 1, gold=Y)}")
    assert run(asked.suggestions[0]).column("ece") == near([ece(P, Y)])


def test_a_rival_that_the_values_do_not_bear_out_raises_no_doubt():
    rows = {"y_prob": P, "y_true": Y, "pred_proba": (P + RNG.random(len(P))) / 2, "gold": Y, "target_zone": Y[::-1]}
    assert cf.summary(rows)["ece"].item() == near(ece(P, Y))


def test_the_usual_names_alone_are_read_without_a_sample():
    source, reads = counting_reads(pl.DataFrame({"score": P, "correct": Y, "loss": 1 - P}))
    cf.summary(source)
    assert not reads


def test_a_risk_that_runs_against_its_class_is_asked_about(ask, run):
    line = f"summary {lines('y_prob,y_true' + ' / .9,0 / .1,1' * 20)}"
    asked = ask(line)
    asked.refuses("--positive")
    assert [run(each).column("ece") for each in asked.suggestions] == [near([0.1]), near([0.9])]
    assert "warning: The scores run against" in ask(f"{line} --positive 1").err


def test_one_reversed_model_is_asked_about_but_one_reversed_region_is_a_finding(ask, run):
    part, score = np.arange(len(P)) % 5, np.where(np.arange(len(P)) % 5, P, 1 - P)
    asked = ask(f"summary {saved(model=part, y_prob=score, y_true=Y)}")
    asked.refuses("1 of 5 groups", "--positive")
    assert run(asked.suggestion_for("To reverse those")).column("ece")[0] == near(ece(P[::5], Y[::5]))
    found = ask(f"summary {saved(region=part, y_prob=score, y_true=Y)} --by region")
    assert (found.code, "run against the outcome" in found.err) == (0, True)


def test_a_feature_is_not_taken_for_the_truth(ask):
    age = RNG.integers(20, 80, len(P))
    ask(f"summary {saved(age=age, smoker=Y, risk=P)}").refuses("--label smoker", "--join")
    asked = ask(f"summary {saved(age=age, smoker=Y, urban=Y[::-1], risk=P / 20)}")
    asked.refuses("truth is missing", "--join")
    assert asked.suggestions == []


def test_a_model_with_no_skill_gets_a_command_for_each_candidate(ask, run):
    p = RNG.uniform(0.4, 0.6, len(Y))
    scores = {"prediction_label": (p > 0.5) * 1, "prediction_score_0": 1 - p, "prediction_score_1": p}
    asked = ask(f"summary {saved(made=Y, home=Y[::-1], **scores)}")
    assert sorted(each.rpartition("--label ")[2] for each in asked.suggestions) == ["home", "made"]


def test_each_reading_gets_a_command_even_if_it_needs_more_mending():
    with pytest.raises(cf.CalframeError, match=r'(?s)more than one way.*score="conf".*score="prob"'):
        cf.summary({"conf": 100 * P, "prob": 90 * P, "correct": Y})


def test_the_loans_read_by_their_first_suggestion(ask, run):
    assert run(ask(f"summary {LOANS}").suggestions[0]).column("ece") == near(
        cf.summary(LOANS, label="defaulted")["ece"].to_list()
    )


@pytest.mark.parametrize(
    ("columns", "confidence"),
    [
        ({"token_logprobs": [[-0.5, -0.5], [-0.25, -0.75]], "correct": [1, 0]}, np.exp(-1)),
        ({"token_logprobs": [[-0.5, -0.5], [-1.0]], "correct": [1, 0]}, np.exp(-1)),
        ({"logits": [[0.9, 0.1], [0.1, 0.9]], "label": [0, 1]}, 0.9),
        ({"logit": [0.25, 0.5, 0.75], "y_true": [0, 1, 1]}, 0.5),
        ({"rawPrediction": [[-1.0, 1.0], [1.0, -1.0]], "label": [1, 0]}, 0.5),
        ({"rawPrediction": [{"type": 1, "values": [-1.0, 1.0]}] * 2, "label": [1, 0]}, 1 / (1 + np.exp(-1))),
    ],
)
def test_values_that_may_need_no_softmax_are_asked_about(ask, run, columns, confidence):
    asked = ask(f"summary {saved(**columns)}")
    asked.refuses("--logits")
    assert run(asked.suggestions[0]).column("confidence") == near([confidence])


def test_the_log_probabilities_of_choices_are_read_beside_a_label():
    assert cf.summary({"logprobs": [[-3.0, -3.0]], "label": [0]})["confidence"].item() == 0.5


def test_a_title_with_a_comma_above_two_columns(ask):
    assert ask(f"summary {lines('Results, run 3 / score,correct / .75,1 / .25,0')}").column("ece") == [0.25]
    assert cf.scan(lines("example id,true label / a,cat / 7,dog / b,cat")).collect().height == 3


def test_tables_that_both_hold_ids_are_not_joined_by_position(ask, run):
    line = f"summary {lines('id,score / 1,.9 / 2,.1')} --join {lines('example_id,correct / 2,0 / 1,1', 'l.csv')}"
    asked = ask(f"{line} --metrics brier")
    assert [run(each).column("brier") for each in asked.suggestions] == [near([0.01]), near([0.81])]
    lines("correct / 1 / 0", "l.csv")
    assert ask(f"{line} --metrics brier").column("brier") == near([0.01])


def test_a_table_of_only_the_events_can_be_joined(ask, run):
    line = f"summary {lines('id,score / a,.9 / b,.2 / c,.1')} --join {lines('id,label / a,1', 'l.csv')}"
    filled = f"{line} --derive 'y = coalesce(label, 0)' --label y"
    assert ask(filled).column("ece") == near([0.4 / 3])
    asked = ask(f"{line} --label label --positive 1")
    assert [run(each).column("ece") for each in asked.suggestions] == [near([0.4 / 3])]
    ask(f"{line} --derive 'y = CASE WHEN label = 1 THEN 1 ELSE 0 END' --label y").refuses("have a partner")
    lines("id,label / A,1", "l.csv")
    ask(filled).refuses("3 of 3 rows")


def test_dropping_is_not_offered_where_it_would_remove_an_outcome(ask, run):
    asked = ask(f"summary {lines('score,correct / .75,1 / .25,')}")
    assert [run(each).column("count") for each in asked.suggestions] == [[2]]
    asked = ask(f"summary {lines('score,correct / .75,1 / NA,0')}")
    asked.refuses("only one outcome is left")
    assert asked.suggestions == []


def test_quotes_that_backslashes_escape_are_refused_and_backslashes_are_not(ask):
    write("d.csv", 'said,score,correct\n"say \\"hi\\"",.5,1\n')
    ask("summary d.csv").refuses("backslashes")
    write("d.csv", 'said,score,correct\n"say \\""hi\\""",.5,1\n')
    assert ask("summary d.csv --by said").column("said") == ['say \\"hi\\"']


def test_a_folder_that_links_to_another_is_read_as_both(ask, run):
    for key in ("model", "day"):
        write(f"{key}/{key}=v2/a.parquet", pl.DataFrame({"score": [0.5], "correct": 1}))
        write(f"{key}/{key}=v3/a.parquet", pl.DataFrame({"score": [0.75], "correct": 1}))
        Path(f"{key}/{key}=prod").symlink_to(f"{key}=v2")
    found = ask("summary model")
    assert (found.column("model"), found.column("ece")) == (["prod", "v2", "v3"], [0.5, 0.5, 0.25])
    assert [run(each).column("count") for each in ask("summary day").suggestions] == [[1, 1, 1], [3]]


def test_a_value_that_is_no_date_is_not_filtered_out_unseen(ask):
    line = (
        f"summary {lines('day,score,correct / 20/01/2026,.5,1 / 21/01/2026,.5,1 / 22/01/2026,.5,1 / 45/13/2026,.5,1')}"
    )
    ask(f"{line} --where \"day > '2026-01-20'\"").refuses("NULLIF(day, '45/13/2026')")
    assert ask(f"{line} --where \"NULLIF(day, '45/13/2026') > '2026-01-20'\"").column("count") == [2]


@pytest.mark.parametrize("classwise", [False, True])
def test_columns_that_follow_from_the_label_are_not_searched(classwise):
    probs, label = calibrated_vectors()
    named = {"animal": np.array(["cat", "dog", "fox"])[label], "label_name": label.astype(str), "is_dog": label == 1}
    assert cf.find_slices({"probs": probs, "label": label, **named}, classwise=classwise).is_empty()
    one_hot = {
        f"{kind}_{at}": each for at in range(3) for kind, each in (("p", probs[:, at]), ("y", (label == at) * 1))
    }
    assert cf.find_slices(one_hot, classwise=classwise).is_empty()


def test_a_data_set_with_classes_of_its_own_is_searched():
    is_pet, is_right = np.arange(len(P)) % 2 == 0, RNG.random(len(P)) < np.where(np.arange(len(P)) % 2, 0.9, 0.5)
    label = 2 * is_pet + Y
    rows = {"confidence": 0.9, "label": label, "pred": np.where(is_right, label, label ^ 1), "is_pet": is_pet}
    assert cf.find_slices(pl.DataFrame(rows), on="is_pet")["slice"].to_list() == ["is_pet = true"]


RARE = "y_prob,y_true,n / .0005,1,150 / .0005,0,99850 / .015,1,50 / .015,0,9950"


def test_rare_events_are_within_noise_only_if_logit_bins_agree(ask, run):
    (row,) = ask(f"summary {lines(RARE)} --count n --metrics ece,direction").rows
    assert (row["ece"], row["direction"]) == (near(0), "mixed")
    assert cf.summary(cf.scan("d.csv"), count="n", metrics="direction").collect()["direction"].item() == "mixed"
    assert cf.summary(cf.tally("d.csv", count="n"), metrics="direction")["direction"].item() is None
    run("report d.csv --count n -o r.html")
    assert "these ECEs are on logit bins" in Path("r.html").read_text()
    calibrated = lines("y_prob,y_true,n / .0015,1,150 / .0015,0,99850 / .005,1,50 / .005,0,9950")
    assert ask(f"summary {calibrated} --count n --metrics direction").column("direction") == ["within noise"]
