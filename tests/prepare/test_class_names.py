"""Labels that are stored as numbers beside their names, as Hugging Face stores a ClassLabel."""

import json
import pickle
import re

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import calframe as cf
from tests.rows import ROOT, assert_same, near, write

TOPICS = ["World", "Sports", "Business"]


def write_with_names(path, columns, **names):
    features = {column: {"names": own, "_type": "ClassLabel"} for column, own in names.items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pl.DataFrame(columns).to_arrow().replace_schema_metadata(metadata), write(path, ""))
    return path


def records(names, top):
    """As a pipeline lists them: the likeliest class first."""
    others = [{"label": name, "score": 0.25 / (len(names) - 1)} for name in names if name != top]
    return [{"label": top, "score": 0.75}, *others]


def accuracy(source, **options):
    return cf.summary(source, **options)["accuracy"].item()


def test_records_follow_the_order_of_the_labels_names():
    columns = {"scores": [records(TOPICS, top) for top in TOPICS], "label": [0, 1, 2]}
    assert accuracy(write_with_names("d.parquet", columns, label=TOPICS)) == 1


@pytest.mark.parametrize("labels", [TOPICS, [0, 1, 2]])
@pytest.mark.parametrize("name", ["d.parquet", "d.jsonl"])
def test_records_follow_the_classes_that_are_given(name, labels):
    rows = pl.DataFrame({"scores": [records(TOPICS, top) for top in TOPICS], "label": labels})
    write(name, rows if name == "d.parquet" else rows.write_ndjson())
    assert accuracy(name, probs="scores", label="label", classes=TOPICS) == 1


def test_numbered_records_go_by_number_and_not_by_the_alphabet():
    names = [f"LABEL_{number}" for number in range(12)]
    assert accuracy(pl.DataFrame({"scores": [records(names, top) for top in names], "label": range(12)})) == 1


def test_named_records_beside_bare_numbers_are_asked_about():
    rows = pl.DataFrame({"scores": [records(TOPICS, top) for top in TOPICS], "label": [2, 1, 0]})
    with pytest.raises(cf.CalframeError, match="from 0 are 'Business', 'Sports', 'World'"):
        accuracy(rows)
    assert accuracy(rows, classes=["Business", "Sports", "World"]) == 1


def test_classes_in_another_order_than_the_labels_names_are_matched_by_name():
    columns = {"probs": [[0.75, 0.25], [0.25, 0.75]], "label": [1, 0]}
    assert accuracy(write_with_names("d.parquet", columns, label=["neg", "pos"]), classes=["pos", "neg"]) == 1


@pytest.mark.parametrize(
    ("predicted", "names"),
    [([0, 0, 1], {"pred": ["2", "3"]}), ([1, 1, 0], {"pred": ["3", "2", "1"]}), (["2", "2", "3"], {})],
)
def test_a_prediction_is_compared_with_its_label_by_name(predicted, names):
    columns = {"score": [0.75] * 3, "label": [0, 1, 2], "pred": predicted}
    source = write_with_names("d.parquet", columns, label=["1", "2", "3"], **names)
    assert accuracy(source, label="label", predicted="pred") == 2 / 3


STARS = ["1", "2", "3"]
"""Names that are numbers, and not their own positions."""


@pytest.mark.parametrize("predicted", [[2, 2, 3], [2.0, 2.0, 3.0], [0, 0, 2], ["0", "0", "2"]])
def test_the_values_tell_names_from_positions(predicted):
    source = write_with_names("d.parquet", {"score": [0.75] * 3, "label": [0, 1, 2], "pred": predicted}, label=STARS)
    assert accuracy(source, label="label", predicted="pred") == 2 / 3


def test_predictions_that_fit_both_are_asked_about(ask, run):
    write_with_names("d.parquet", {"score": [0.75] * 4, "label": [0, 1, 1, 1], "pred": [1, 2, 2, 1]}, label=STARS)
    result = ask("summary d.parquet --label label --predicted pred")
    result.refuses("may not follow that order")
    assert [run(each).column("accuracy") for each in result.suggestions] == [[0.25], [0.75]]


@pytest.mark.parametrize("predicted", [[1, 2] * 10, [0, 1] * 10])
def test_predictions_that_fit_both_go_by_which_is_far_more_often_right(predicted):
    columns = {"score": 0.75, "label": [0, 1] * 10, "pred": predicted}
    assert accuracy(write_with_names("d.parquet", columns, label=STARS), label="label", predicted="pred") == 1


def test_a_positive_class_that_fits_both_is_a_name():
    source = write_with_names("d.parquet", {"prob": [0.5] * 4, "label": [0, 1, 1, 2]}, label=STARS)
    assert accuracy(source, positive=2) == 0.5


@pytest.mark.parametrize("label", ["label", "labels"])
@pytest.mark.parametrize(("positive", "rate"), [(3, 0.75), ("3", 0.75), (0, 0.25)])
def test_a_positive_class_that_fits_only_one_needs_no_warning(label, positive, rate):
    source = write_with_names("d.parquet", {"prob": [0.5] * 4, label: [0, 2, 2, 2]}, **{label: STARS})
    assert accuracy(source, positive=positive) == rate


@pytest.mark.parametrize(("condition", "rate"), [("= '2'", 0.5), ("IN ('1', '2')", 0.75), ("LIKE '2%'", 0.5)])
def test_in_sql_quotes_make_a_number_a_name(condition, rate):
    source = write_with_names("d.parquet", {"score": [0.5] * 4, "label": [0, 1, 1, 2]}, label=STARS)
    assert accuracy(source, derive={"correct": f"label {condition}"}, correct="correct") == rate


@pytest.mark.parametrize("formula", ["label = 2", "label >= 1", "label + 1 = 2", "label = pred"])
def test_in_sql_a_bare_number_that_could_be_either_is_refused(formula):
    source = write_with_names("d.parquet", {"score": [0.5] * 4, "label": [0, 1, 1, 2], "pred": 1}, label=STARS)
    with pytest.raises(cf.CalframeError, match="a name or a position") as error:
        accuracy(source, derive={"correct": formula})
    with pytest.raises(cf.CalframeError, match="a name or a position"):
        cf.summary(cf.scan(source).clone(), derive={"correct": formula})
    position = re.search("CASE.*END", str(error.value))[0]
    assert accuracy(source, derive={"correct": f"{position} = 2"}) == 0.25
    assert accuracy(source, derive={"correct": "CAST(CAST(label AS VARCHAR) AS INT) = 2"}) == 0.5


def test_numbered_columns_that_fit_both_are_asked_about(ask, run):
    write_with_names("d.parquet", {"p_0": [0.75] * 4, "p_1": [0.25] * 4, "label": [0, 0, 0, 1]}, label=["1", "0"])
    result = ask("summary d.parquet --probs 'p_*' --label label")
    assert [run(each).column("accuracy") for each in result.suggestions] == [[0.75], [0.25]]


def archive(name, classes, labels):
    """Six rows, whose top classes are in the positions 0, 1, 2, 0, 1 and 2."""
    np.savez(name, probs=np.tile(np.eye(3) * 0.7 + 0.1, (2, 1)), y_true=np.tile(labels, 2), classes=classes)
    return name


@pytest.mark.parametrize("options", [{}, {"probs": "probs", "label": "y_true"}])
@pytest.mark.parametrize("classes", [[3, 0, 1], [1, 2, 3], [5.0, 0.0, 9.0], TOPICS, [b"dog", b"cat", b"emu"]])
def test_an_archives_classes_say_what_each_position_is(classes, options):
    assert accuracy(archive("d.npz", classes, classes), **options) == 1


@pytest.mark.parametrize("classes", [[1, 2, 3], TOPICS])
def test_labels_that_are_positions_stay_so_beside_an_archives_classes(classes):
    each = cf.summary(archive("d.npz", classes, [0, 1, 2]), by="predicted")
    assert each.select("predicted", "accuracy").rows() == [(0, 1), (1, 1), (2, 1)]


def test_top_label_knows_the_stored_classes_too():
    ranked = {"probs": [records(TOPICS, top) for top in TOPICS], "y_true": [0, 1, 2]}
    for source in (archive("d.npz", [3, 0, 1], [3, 0, 1]), write_with_names("d.parquet", ranked, y_true=TOPICS)):
        assert cf.top_label(cf.scan(source), probs="probs", label="y_true").collect()["correct"].all()


def test_archives_that_order_their_classes_differently_are_refused(ask):
    ask(f"summary {archive('a.npz', [2, 0, 1], [2, 0, 1])} {archive('b.npz', [0, 1, 2], [0, 1, 2])}").refuses(
        "in different ways"
    )


def test_a_pattern_is_matched_against_the_names():
    source = write_with_names("d.parquet", {"score": [0.5] * 4, "label": [0, 1, 1, 1]}, label=["ham", "spam"])
    assert accuracy(source, derive={"correct": "label LIKE 'sp%'"}, correct="correct") == 0.75


def test_a_joined_table_keeps_its_names():
    labels = write_with_names("labels.parquet", {"label": [0, 1, 1, 1]}, label=["ham", "spam"])
    assert accuracy(pl.DataFrame({"prob": [0.5] * 4}), join=labels, label="label", positive="spam") == 0.75


def test_files_that_number_the_classes_differently_go_by_name():
    columns = {"prob": [0.25, 0.75, 0.75], "label": [0, 1, 1]}
    write_with_names("d/a.parquet", columns, label=["ham", "spam"])
    write_with_names("d/b.parquet", columns, label=["spam", "ham"])
    assert accuracy("d", positive="spam") == 0.5
    assert cf.summary("d", positive="spam", by="label")["count"].to_list() == [3, 3]


@pytest.mark.parametrize("other", ["a.parquet", "c.csv"])
@pytest.mark.parametrize("names", [["spam", "ham"], ["2", "1"]])
def test_a_file_without_the_names_numbers_its_classes_as_the_others_do(other, names):
    rows = pl.DataFrame({"prob": [0.75] * 4, "label": [0, 0, 0, 1]})
    write_with_names("d/b.parquet", rows, label=names)
    write(f"d/{other}", rows if other.endswith("parquet") else rows.write_csv())
    assert accuracy("d", positive=names[0]) == 0.75


SORTED_AS_TEXT = sorted(map(str, range(12)))
"""The names that `class_encode_column` gives to the numbers 0 to 11."""


@pytest.mark.parametrize("names", [STARS, ["-1", "0", "1"], SORTED_AS_TEXT])
def test_names_that_are_numbers_against_vectors(names):
    count = len(names)
    columns = {
        "label": range(count),
        "named": [records(names, top) for top in names],
        "numbered": [records([f"LABEL_{at}" for at in range(count)], f"LABEL_{top}") for top in range(count)],
        "plain": np.eye(count).tolist(),
    }
    source = write_with_names("d.parquet", columns, label=names)
    assert [accuracy(source, probs=probs, label="label") for probs in ("named", "numbered", "plain")] == [1, 1, 1]
    assert accuracy(source, probs="plain", label="label", classes=names) == 1


def test_records_that_only_partly_fit_the_classes_go_by_number():
    source = write_with_names(
        "d.parquet", {"probs": [records(STARS, top) for top in STARS], "label": [0, 1, 2]}, label=STARS
    )
    assert accuracy(source, probs="probs", label="label", classes=[0, 1, 2]) == 1


def test_records_can_be_judged_class_by_class():
    source = write_with_names(
        "d.parquet", {"scores": [records(TOPICS, top) for top in TOPICS], "label": [0, 1, 2]}, label=TOPICS
    )
    assert cf.summary(source, classwise=True, by="class", metrics=["brier"])["brier"].to_list() == near([1 / 32] * 3)


@pytest.mark.parametrize("options", [{}, {"probs": "p_*", "label": "label"}])
@pytest.mark.parametrize("names", [["yes", "no"], ["True", "False"]])
def test_columns_for_yes_and_no_go_by_the_labels_names(names, options):
    first, second = (f"p_{name.lower()}" for name in names)
    columns = {second: [0.25, 0.75], first: [0.75, 0.25], "label": [0, 1]}
    assert accuracy(write_with_names("d.parquet", columns, label=names), **options) == 1


def test_a_score_that_is_named_after_the_first_class_is_of_that_class():
    columns = {"p_spam": [0.75] * 4, "label": [0, 0, 0, 1]}
    assert accuracy(write_with_names("d.parquet", columns, label=["spam", "ham"])) == 0.75
    write_with_names("d.parquet", {"prob": [0.75] * 4, "label": [0, 0, 0, 1]}, label=["yes", "no"])
    assert accuracy("d.parquet") == 0.75


def test_a_split_that_lacks_a_class_goes_by_name():
    columns = {"probs": [[0, 1, 0], [0, 0, 1]], "label": [0, 1]}
    assert (
        accuracy(write_with_names("d.parquet", columns, label=["b", "c"]), probs="probs", classes=["a", "b", "c"]) == 1
    )


@pytest.mark.parametrize(("pred", "names"), [(["spam", "spam"], {}), (["1", "1"], {}), ([0, 0], {"pred": ["spam"]})])
def test_sql_compares_two_columns_by_name(pred, names):
    source = write_with_names(
        "d.parquet", {"score": [0.5] * 2, "label": [1, 1], "pred": pred}, label=["ham", "spam"], **names
    )
    assert accuracy(source, derive={"correct": "label = pred"}, correct="correct") == 1


def test_a_misspelt_name_in_sql_gets_the_list_of_names(ask):
    write_with_names("d.parquet", {"prob": [0.5], "label": [1]}, label=["ham", "spam"])
    ask("summary d.parquet --where \"label = 'spma'\"").refuses("the classes 'ham', 'spam'")


def test_positions_that_hugging_face_spells_as_names_are_recoded_in_their_order(ask, run):
    rows = pl.DataFrame({"score": 0.75, "label": list(range(12)) * 10}).with_columns(
        pred="LABEL_" + pl.col("label").cast(pl.String)
    )
    assert run(ask(f"summary {write('d.parquet', rows)}").suggestion_for("'LABEL_2' means 2")).column("accuracy") == [1]


def test_apply_keeps_the_names_in_parquet_and_says_if_it_cannot(run):
    columns = {"score": [0.55, 0.75] * 50, "label": [0, 1] * 50, "pred": ["1", "2", "2", "2"] * 25}
    source, options = write_with_names("d.parquet", columns, label=STARS), {"label": "label", "predicted": "pred"}
    cf.fit(source, method="platt", **options).save("m.json")
    assert run("apply m.json d.parquet -o o.parquet").code == 0
    assert accuracy("o.parquet", score="calibrated_score", **options) == 0.75
    assert "class names of 'label': '1', '2', '3'" in run("apply m.json d.parquet -o o.csv").err


def test_apply_follows_an_archives_own_order_of_classes(run):
    rng = np.random.default_rng(0)
    probs, names = rng.dirichlet([1, 1, 1], 300), np.array(TOPICS)
    labels = names[(np.log(probs) * [3, 4, 5] + rng.gumbel(size=(300, 3))).argmax(1)]
    np.savez("a.npz", probs=probs, labels=labels, classes=names)
    np.savez("b.npz", probs=probs[:, ::-1], labels=labels, classes=names[::-1])
    np.savez("c.npz", probs=probs, labels=labels, classes=[*names[:2], "Science"])
    fitted = cf.fit("a.npz", classwise=True, method="platt")
    first, second = (fitted.apply(name).sort("class", "score")["calibrated_score"] for name in ("a.npz", "b.npz"))
    assert first.to_list() == near(second.to_list())
    with pytest.raises(cf.CalframeError, match="this data lists 'World', 'Sports', 'Science'"):
        fitted.apply("c.npz")


def test_an_archives_classes_serve_for_joined_labels():
    np.savez("d.npz", probs=np.tile(np.eye(3), (2, 1)), classes=TOPICS)
    assert accuracy("d.npz", join=write("labels.csv", pl.DataFrame({"label": TOPICS * 2}))) == 1


def test_numbers_are_positions_beside_an_archives_classes_that_are_digits_as_text():
    assert accuracy(archive("d.npz", ["2", "0", "1"], [0, 1, 2])) == 1


def test_an_archive_with_as_many_rows_as_classes():
    np.savez("d.npz", probs=np.eye(3), y_true=[1, 2, 3], classes=[1, 2, 3])
    assert accuracy("d.npz") == 1


def test_a_score_that_is_named_after_a_number_goes_by_name_unless_a_sibling_is_a_position():
    columns = {"p_1": [0.25] * 4, "p_2": [0.5] * 4, "p_3": [0.25] * 4, "label": [0, 1, 1, 2]}
    source = write_with_names("d.parquet", columns, label=STARS)
    assert [accuracy(source, score=name, label="label") for name in ("p_2", "p_3")] == [0.5, 0.25]
    columns["p_0"] = columns.pop("p_3")
    source = write_with_names("d.parquet", columns, label=STARS)
    assert [accuracy(source, score=name, label="label") for name in ("p_1", "p_2")] == [0.5, 0.25]


def test_a_score_that_only_mentions_a_class_is_not_of_that_class(ask, run):
    columns = {"far_from_normal_prob": [0.25, 0.75, 0.75, 0.75] * 20, "label": [0, 1, 1, 1] * 20}
    result = ask(f"summary {write_with_names('d.parquet', columns, label=['normal', 'faulty'])}")
    assert run(result.suggestions[0]).column("accuracy") == [0.75]


@pytest.mark.parametrize(
    "options",
    [
        {"label": "label", "positive": "Yes"},
        {"label": "label", "positive": True},
        {"label": "label", "predicted": "guess"},
        {"derive": {"ok": "label = guess"}, "correct": "ok"},
        {"derive": {"ok": "label = true"}, "correct": "ok"},
        {"derive": {"copy": "label"}, "label": "copy", "predicted": "guess"},
    ],
)
def test_true_is_the_class_named_yes_wherever_it_is_stored(options):
    columns = {"score": [0.75] * 4, "label": [0, 0, 0, 1], "guess": [True] * 4}
    assert accuracy(write_with_names("d.parquet", columns, label=["yes", "no"]), score="score", **options) == 0.75


@pytest.mark.parametrize(("names", "rate"), [(["yes", "no"], 0.75), (["wrong", "right"], 0.25)])
def test_an_outcome_goes_by_its_truth_words_or_else_by_its_numbers(names, rate):
    assert accuracy(write_with_names("d.parquet", {"score": 0.75, "correct": [0, 0, 0, 1]}, correct=names)) == rate


@pytest.mark.parametrize("names", [["absent", "present"], ["no", "yes"]])
@pytest.mark.parametrize("options", [{}, {"label": "y_*"}])
def test_a_column_of_two_classes_for_each_label(names, options):
    columns = {"p_a": 0.75, "p_b": 0.25, "y_a": [1, 1, 1, 0], "y_b": [0, 0, 0, 1]}
    source = write_with_names("d.parquet", columns, y_a=names, y_b=names)
    assert cf.summary(source, probs="p_*", multilabel=True, **options)["accuracy"].to_list() == [0.75, 0.25]


def test_listed_classes_that_fit_both_are_names_unless_the_scores_show_positions(ask, run):
    columns = {"probs": np.eye(12).tolist(), "label": [SORTED_AS_TEXT.index(str(at)) for at in range(12)]}
    write_with_names("d.parquet", columns, label=SORTED_AS_TEXT)
    line = f"summary d.parquet --classes {','.join(map(str, range(12)))}"
    assert ask(line).column("accuracy") == [1]
    write_with_names("d.parquet", columns | {"label": range(12)}, label=SORTED_AS_TEXT)
    assert [run(each).column("accuracy") for each in ask(line).suggestions] == [[1], near([1 / 6])]


def test_labels_that_fit_an_archives_classes_and_positions_are_asked_about(ask, run):
    ask(f"summary {archive('d.npz', [2, 0, 1], [0, 1, 2])}").refuses("or their positions", "--classes")
    archive("d.npz", [2, 0, 1], [2, 1, 0])
    result = ask("summary d.npz --probs probs --label y_true")
    right = [run(f"{each} --by y_true").column("accuracy") for each in result.suggestions]
    assert right == [[0, 0, 1], [0, 1, 0]]


RISKS = [0.95, 0.85, 0.15, 0.25] * 10
SPAM_FIRST = {"label": [0, 0, 1, 1] * 10, "k": 1}
NAMED_TABLES = {
    "a score named after its class": ({"p_spam": RISKS}, {}),
    "a positive name": ({"prob": RISKS}, {"positive": "spam"}),
    "a positive position": ({"prob": RISKS}, {"positive": 0}),
    "class 1": ({"prob": [1 - risk for risk in RISKS]}, {}),
    "a vector": ({"probs": [[risk, 1 - risk] for risk in RISKS]}, {}),
    "classes in another order": ({"probs": [[1 - risk, risk] for risk in RISKS]}, {"classes": ["ham", "spam"]}),
    "classes by other names": ({"probs": [[risk, 1 - risk] for risk in RISKS]}, {"classes": ["junk", "mail"]}),
    "named columns": ({"p_ham": [1 - risk for risk in RISKS], "p_spam": RISKS}, {}),
    "numbered columns": ({"p_1": [1 - risk for risk in RISKS], "p_0": RISKS}, {}),
    "a predicted position": ({"confidence": [0.95, 0.85, 0.85, 0.75] * 10, "pred": [0, 0, 1, 1] * 10}, {}),
    "a predicted name": (
        {"confidence": [0.95, 0.85, 0.85, 0.75] * 10, "pred": ["spam", "spam", "ham", "ham"] * 10},
        {},
    ),
    "SQL by name": ({"score": RISKS}, {"derive": {"correct": "label = 'spam'"}}),
    "SQL by position": ({"score": RISKS}, {"derive": {"correct": "label = 0"}}),
    "SQL in another letter case": ({"score": RISKS}, {"derive": {"correct": "label <> 'Ham'"}}),
    "SQL with a class that is not there": ({"score": RISKS}, {"derive": {"correct": "label IN ('spam', 'eggs')"}}),
    "SQL by order": ({"score": RISKS}, {"derive": {"correct": "label = min(label)"}}),
    "SQL on the stored number": ({"score": RISKS}, {"derive": {"correct": "COALESCE(label, -1) = '0'"}}),
    "a CASE of names": ({"score": RISKS}, {"derive": {"correct": "CASE label WHEN 'spam' THEN 1 ELSE 0 END"}}),
    "arithmetic": ({"score": RISKS}, {"derive": {"correct": "1 - label"}}),
}


def every_form_of(path):
    """The path, and frames with the same rows."""
    scanned = cf.scan(path)
    scanned.sink_parquet("copy.parquet")
    changed = [scanned.clone(), scanned.filter(pl.col("k") == 1), scanned.select(pl.exclude("k")), scanned.collect()]
    return [path, scanned, *changed, pickle.loads(pickle.dumps(scanned)), "copy.parquet"]


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "options"), NAMED_TABLES.values(), ids=NAMED_TABLES)
def test_names_travel_with_the_rows(columns, options):
    source = write_with_names("d.parquet", columns | SPAM_FIRST, label=["spam", "ham"])
    figures = [
        cf.summary(each, metrics="ece", **options).lazy().collect()["ece"].item() for each in every_form_of(source)
    ]
    assert figures == near([0.15] * 8)


@pytest.mark.parametrize("classes", [[3, 0, 1], [1, 2, 3], TOPICS])
def test_an_archives_classes_travel_with_its_vectors(classes):
    np.savez("d.npz", probs=np.tile(np.eye(3), (2, 1)), answer=classes * 2, classes=classes, k=np.ones(6, int))
    for each in every_form_of("d.npz"):
        assert cf.summary(each, label="answer").lazy().collect()["accuracy"].item() == 1
        rows = cf.top_label(each, probs="probs", label="answer").lazy().collect()
        assert rows["predicted"].to_list() == classes * 2


def test_a_scanned_frame_has_the_same_keys_as_its_clone():
    scanned = cf.scan(write("d.csv", "weight_decay,score,correct\n0.5,0.5,1\n0.50,0.5,0\n"))
    assert_same(*(cf.summary(each, by="weight_decay").collect() for each in (scanned, scanned.clone())))


def test_keys_are_names_in_their_stored_order_and_no_label_is_null():
    columns = {"score": 0.5, "correct": 1, "topic": [2, 0, 0, -1]}
    figures = cf.summary(write_with_names("d.parquet", columns, topic=TOPICS), by="topic")
    assert figures.select("topic", "count").rows() == [(None, 1), ("World", 2), ("Business", 1)]


@pytest.mark.parametrize(("stored", "name"), [(1, "Sports"), (-1, None)])
def test_a_key_that_the_statistics_show_to_be_constant_is_a_name_too(stored, name):
    source = write_with_names("d.parquet", {"score": 0.5, "correct": 1, "topic": [stored] * 300_000}, topic=TOPICS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("calframe.io.binary.parquet._SMALL_BYTES", 0)
        assert cf.summary(source, by="topic")["topic"].to_list() == [name]


def test_a_row_with_no_label_is_bad_and_a_number_with_no_name_is_refused(ask, run):
    write_with_names("d.parquet", {"probs": [[0.75, 0.25]] * 20, "label": [0] * 19 + [-1]}, label=["spam", "ham"])
    assert run(ask("summary d.parquet").suggestion_for("leave such rows out")).column("accuracy") == [1]
    write_with_names("d.parquet", {"prob": 0.5, "label": [0, 2]}, label=["ham", "spam"])
    ask("summary d.parquet").refuses("holds 2", "only 2 classes")


@pytest.mark.parametrize("flags", ["", "--score confidence --predicted pred"])
def test_an_enum_whose_order_the_model_does_not_follow_is_asked_about(ask, run, flags):
    """scikit-learn numbers the classes in their sorted order."""
    sizes = ["small", "medium", "large"]
    rows = pl.DataFrame({"label": pl.Series(sorted(sizes) * 10, dtype=pl.Enum(sizes))})
    outputs = (
        {"confidence": 0.75, "pred": pl.Series([0, 1, 2] * 10)} if flags else {"probs": np.tile(np.eye(3), (10, 1))}
    )
    result = ask(f"summary {write('d.parquet', rows.with_columns(**outputs))} {flags}")
    result.refuses("may not follow that order")
    assert [run(each).column("accuracy") for each in result.suggestions] == [[1], near([1 / 3])]


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["1", "maybe"])])
def test_a_bad_value_among_categories_is_quoted(dtype):
    rows = pl.DataFrame({"score": 0.5, "correct": pl.Series(["1", "maybe"], dtype=dtype)})
    with pytest.raises(cf.CalframeError, match="first bad value is 'maybe'"):
        cf.summary(rows)


def test_a_table_of_numbers_joins_on_the_positions():
    source = write_with_names("d.parquet", {"score": 0.5, "correct": 1, "topic": [0, 1, 1]}, topic=TOPICS)
    figures = cf.summary(source, join=pl.DataFrame({"topic": [0, 1], "desk": ["news", "sport"]}), by="desk")
    assert figures.select("desk", "count").rows() == [("news", 1), ("sport", 2)]


@pytest.mark.filterwarnings("ignore::calframe.CalframeWarning")
@pytest.mark.parametrize("options", [{"by": "topic"}, {"classwise": True}])
def test_apply_writes_the_stored_numbers(options):
    topics = [0, 1, -1, None] * 50
    columns = {"probs": [[0.25, 0.75], [0.5, 0.5]] * 100, "label": [0, 1, 1, 1, 0] * 40, "topic": topics}
    source = write_with_names("d.parquet", columns, label=["ham", "spam"], topic=TOPICS)
    cf.fit(source, method="platt", **options).write(source, "o.parquet")
    assert pl.read_parquet("o.parquet")["topic"].gather_every(1 + ("classwise" in options)).to_list() == topics
    assert cf.scan("o.parquet").collect_schema()["topic"] == pl.Enum(TOPICS)


def two_sites(names):
    """Every score is 0.5. The site that is stored as 0 is right 3 times in 4, and the other once."""
    columns = {"score": 0.5, "correct": [1, 1, 1, 0] * 25 + [0, 0, 0, 1] * 25, "site": [0] * 100 + [1] * 100}
    return write_with_names("d.parquet", columns, site=names)


@pytest.mark.parametrize("names", [["south", "north"], ["1", "2"], ["1", "0"]])
def test_a_recalibrator_gives_each_class_its_own_map_whether_it_stores_numbers_or_names(names):
    source = two_sites(names)
    cf.fit(source, method="isotonic", by="site").save("names.json")
    for path in ("names.json", ROOT / "tests/stored/class_numbers_v1.json"):
        assert cf.load_recalibrator(path).apply(source)["calibrated_score"][[0, -1]].to_list() == near([0.75, 0.25])


@pytest.mark.parametrize("names", [["south", "north"], ["1", "2"], ["1", "0"]])
def test_a_recalibrator_serves_the_stored_numbers_and_the_names(names):
    source = two_sites(names)
    cf.fit(source, method="isotonic", by="site").save("map.json")
    fitted, scanned = cf.load_recalibrator("map.json"), cf.scan(source).collect()
    reordered = scanned.with_columns(pl.col("site").cast(pl.String).cast(pl.Enum(names[::-1])))
    for rows in (pl.read_parquet(source), scanned, reordered):
        assert fitted.apply(rows)["calibrated_score"][[0, -1]].to_list() == near([0.75, 0.25])
        assert rows.select(fitted.expr()).to_series()[[0, -1]].to_list() == near([0.75, 0.25])
    assert fitted.predict(0.5, site=1) == near(0.25)
    assert duckdb.sql(f"SELECT {fitted.to_sql()} FROM 'd.parquet' LIMIT 1").fetchall()[0] == near((0.75,))
    by_name = cf.fit(scanned, method="isotonic", by="site")
    assert by_name.apply(source)["calibrated_score"][[0, -1]].to_list() == near([0.75, 0.25])


def test_a_tally_keyed_by_the_stored_numbers_merges_with_one_keyed_by_the_names():
    by_name = cf.tally(two_sites(["south", "north"]), by="site")
    by_number = cf.tally(pl.read_parquet("d.parquet"), by="site")
    for tallies in ([by_name, by_number], [write("a.parquet", by_name), write("b.parquet", by_number)]):
        figures = cf.summary(cf.merge_tallies(tallies), by="site")
        assert figures.select("count", "accuracy").rows() == [(200, 0.75), (200, 0.25)]


def test_tallies_whose_numbers_could_be_names_or_positions_are_not_merged():
    by_name, by_number = cf.tally(two_sites(["1", "2"]), by="site"), cf.tally(pl.read_parquet("d.parquet"), by="site")
    for tallies in ([by_name, by_number], [write("a.parquet", by_name), write("b.parquet", by_number)]):
        with pytest.raises(cf.CalframeError, match="'site'"):
            cf.merge_tallies(tallies)


def test_scores_that_run_against_the_second_class_cannot_pass_a_gate(ask, run):
    write_with_names("d.parquet", {"score": [0.9, 0.1] * 50, "label": [0, 1] * 50}, label=["neg", "pos"])
    result = ask("gate d.parquet --max-ece 0.5")
    assert result.code == 2
    assert [run(each).code for each in result.suggestions] == [0, 1]


def test_a_large_class_with_one_position_in_both_orders_hides_no_doubt():
    names = ["benign", "suspicious", "malignant"]
    chosen = [0] * 80 + [1, 2] * 10
    label = pl.Series([sorted(names)[at] for at in chosen], dtype=pl.Enum(names))
    with pytest.raises(cf.CalframeError, match="may not follow that order"):
        cf.summary(pl.DataFrame({"probs": np.eye(3)[chosen], "label": label}))


def test_the_classes_of_plain_vectors_are_the_labels_names():
    columns = {"probs": np.eye(3).tolist(), "label": [0, 1, 2]}
    source = write_with_names("d.parquet", columns, label=TOPICS)
    assert cf.summary(source, classwise=True)["class"].to_list() == TOPICS
    assert cf.top_label(source, probs="probs").select(pl.col("predicted") == pl.col("label")).to_series().all()
    by_number = cf.tally(pl.read_parquet(source), classwise=True)
    merged = cf.merge_tallies([by_number, cf.tally(source, classwise=True)])
    assert cf.summary(merged, by="class")["count"].to_list() == [6, 6, 6]


def test_vectors_with_another_number_of_classes_than_the_label_are_refused(ask):
    write_with_names("d.parquet", {"probs": [[0, 1, 0], [0, 0, 1]], "label": [0, 1]}, label=["b", "c"])
    ask("summary d.parquet").refuses("lists the classes 'b', 'c'", "--classes")


def test_the_expressions_refuse_an_enum_of_words_and_take_one_of_truth_words():
    def ece(names):
        return pl.DataFrame({"score": 0.75, "y": pl.Series(names, dtype=pl.Enum(names))}).select(cf.ece("score", "y"))

    assert ece(["yes", "no"]).item() == 0.25
    with pytest.raises(cf.CalframeError, match="first bad value is 'neg'"):
        ece(["neg", "pos"])


@pytest.mark.parametrize(
    "detected", [[1, 0], ["car", "person"], pl.Series(["car", "person"], dtype=pl.Enum(["car", "person"]))]
)
def test_boxes_are_matched_by_class_in_every_form(detected):
    boxes = {"image_id": 1, "bbox": [[0.0, 0, 9, 9], [20.0, 0, 9, 9]]}
    truth = write_with_names("d.parquet", boxes | {"category": [1, 0], "k": 1}, category=["person", "car"])
    detections = pl.DataFrame(boxes | {"category": detected, "score": 0.5})
    for each in every_form_of(truth):
        assert cf.match_detections(each, detections).lazy().collect()["correct"].to_list() == [True, True]


@pytest.mark.parametrize("names", [["person", "car"], ["Person", "Car"]])
def test_named_detections_against_numbered_categories(names):
    boxes = [{"image_id": 1, "category_id": at, "bbox": [20.0 * at, 0, 9, 9]} for at in (0, 1)]
    categories = [{"id": at, "name": name} for at, name in enumerate(names)]
    write("truth.json", json.dumps({"images": [{"id": 1}], "annotations": boxes, "categories": categories}))
    rows = pl.DataFrame(boxes).with_columns(score=0.5, k=1)
    for each in every_form_of(write_with_names("d.parquet", rows, category_id=["person", "car"])):
        matches = cf.match_detections("truth.json", each).lazy().collect()
        assert matches.select("category", "correct").rows() == [(name, True) for name in names]


def test_the_order_of_the_names_survives_pandas():
    names = sorted(map(str, range(12)))
    source = write_with_names("d.parquet", {"probs": np.eye(12).tolist() * 3, "label": [*range(12)] * 3}, label=names)
    rows = cf.scan(source).collect().to_pandas()
    assert accuracy(rows) == accuracy({"probs": np.stack(rows["probs"]), "label": rows["label"]}) == 1
    rows.loc[0, "label"] = None
    for data in (rows, {"probs": np.stack(rows["probs"]), "label": rows["label"]}):
        assert cf.summary(data, where="label IS NOT NULL")["count"].item() == 35
