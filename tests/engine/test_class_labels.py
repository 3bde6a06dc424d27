"""Labels that are stored as numbers beside their names, as Hugging Face stores a ClassLabel."""

import json

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import calframe as cf
from tests.rows import near, write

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


def test_named_records_beside_bare_numbers_get_a_warning():
    rows = pl.DataFrame({"scores": [records(TOPICS, top) for top in TOPICS], "label": [2, 1, 0]})
    with pytest.warns(cf.CalframeWarning, match="in the order 'Business', 'Sports', 'World'"):
        assert accuracy(rows) == 1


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


def test_predictions_that_fit_both_are_positions_and_names_are_offered(ask, run):
    write_with_names("d.parquet", {"score": [0.75] * 4, "label": [0, 1, 1, 1], "pred": [1, 2, 2, 1]}, label=STARS)
    result = ask("summary d.parquet --label label --predicted pred")
    assert result.column("accuracy") == [0.25]
    by_name = run(result.suggestion_for("They may be names instead"))
    assert by_name.column("accuracy") == [0.75]
    assert "positions" not in by_name.err


def test_a_positive_class_that_fits_both_is_a_position_and_the_name_is_offered(ask, run):
    write_with_names("d.parquet", {"prob": [0.5] * 4, "label": [0, 1, 1, 2]}, label=STARS)
    result = ask("summary d.parquet --positive 2")
    assert result.column("accuracy") == [0.25]
    assert "The positive class is '3'" in result.err
    assert run(result.suggestion_for("If you mean the class named '2'")).column("accuracy") == [0.5]


@pytest.mark.parametrize("label", ["label", "labels"])
@pytest.mark.parametrize(("positive", "rate"), [(3, 0.75), ("3", 0.75), (0, 0.25)])
def test_a_positive_class_that_fits_only_one_needs_no_warning(label, positive, rate):
    source = write_with_names("d.parquet", {"prob": [0.5] * 4, label: [0, 2, 2, 2]}, **{label: STARS})
    assert accuracy(source, positive=positive) == rate


@pytest.mark.parametrize(
    ("condition", "rate"), [("= '2'", 0.5), ("IN ('1', '2')", 0.75), ("LIKE '2%'", 0.5), ("= 2", 0.25)]
)
def test_in_sql_quotes_make_a_number_a_name(condition, rate):
    source = write_with_names("d.parquet", {"score": [0.5] * 4, "label": [0, 1, 1, 2]}, label=STARS)
    assert accuracy(source, derive={"correct": f"label {condition}"}, correct="correct") == rate


def test_numbered_columns_that_fit_both_are_positions_and_names_are_offered(ask, run):
    write_with_names("d.parquet", {"p_0": [0.75] * 4, "p_1": [0.25] * 4, "label": [0, 0, 0, 1]}, label=["1", "0"])
    result = ask("summary d.parquet --probs 'p_*' --label label")
    assert result.column("accuracy") == [0.75]
    assert run(result.suggestion_for("They may be names instead")).column("accuracy") == [0.25]


def archive(name, classes, labels):
    """Six rows, whose top classes are in the positions 0, 1, 2, 0, 1 and 2."""
    np.savez(name, probs=np.tile(np.eye(3) * 0.7 + 0.1, (2, 1)), y_true=np.tile(labels, 2), classes=classes)
    return name


@pytest.mark.parametrize("options", [{}, {"probs": "probs", "label": "y_true"}])
@pytest.mark.parametrize("classes", [[2, 0, 1], [1, 2, 3], [5.0, 0.0, 9.0], TOPICS, [b"dog", b"cat", b"emu"]])
def test_an_archives_classes_say_what_each_position_is(classes, options):
    assert accuracy(archive("d.npz", classes, classes), **options) == 1


@pytest.mark.parametrize("classes", [[1, 2, 3], TOPICS])
def test_labels_that_are_positions_stay_so_beside_an_archives_classes(classes):
    each = cf.summary(archive("d.npz", classes, [0, 1, 2]), by="predicted")
    assert each.select("predicted", "accuracy").rows() == [(0, 1), (1, 1), (2, 1)]


def test_top_label_knows_the_stored_classes_too():
    ranked = {"probs": [records(TOPICS, top) for top in TOPICS], "y_true": [0, 1, 2]}
    for source in (archive("d.npz", [2, 0, 1], [2, 0, 1]), write_with_names("d.parquet", ranked, y_true=TOPICS)):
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


def test_files_that_number_the_classes_differently_are_refused_or_warned_of(ask):
    columns = {"prob": [0.25, 0.75], "label": [0, 1]}
    write_with_names("d/a.parquet", columns, label=["ham", "spam"])
    write_with_names("d/b.parquet", columns, label=["spam", "ham"])
    ask("summary d --positive spam").refuses("in different ways")
    assert "One number may mean two classes" in ask("summary d --positive 1").err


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


def test_a_score_that_is_named_after_the_first_class_is_of_that_class(ask):
    columns = {"p_spam": [0.75] * 4, "label": [0, 0, 0, 1]}
    assert accuracy(write_with_names("d.parquet", columns, label=["spam", "ham"])) == 0.75
    write_with_names("d.parquet", {"prob": [0.75] * 4, "label": [0, 0, 0, 1]}, label=["yes", "no"])
    assert "The positive class is 'no'" in ask("summary d.parquet").err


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
    columns = {"score": [0.25, 0.75] * 50, "label": [0, 1] * 50, "pred": ["1", "2", "2", "2"] * 25}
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


def test_a_score_that_is_named_after_a_number_goes_by_name_only_if_some_column_must(ask):
    columns = {"p_1": [0.25] * 4, "p_2": [0.5] * 4, "p_3": [0.25] * 4, "label": [0, 1, 1, 2]}
    source = write_with_names("d.parquet", columns, label=STARS)
    assert [accuracy(source, score=name, label="label") for name in ("p_2", "p_3")] == [0.5, 0.25]
    assert accuracy(source, score="p_2", label="label", positive=1) == 0.5
    write_with_names("d.parquet", {"p_2": [0.25, 0.5, 0.75] * 20, "label": [0, 1, 2] * 20}, label=STARS)
    assert "The positive class is '3'" in ask("summary d.parquet --score p_2 --label label").err


def test_a_score_that_only_mentions_a_class_is_not_of_that_class(ask):
    columns = {"far_from_normal_prob": [0.75] * 4, "label": [0, 1, 1, 1]}
    source = write_with_names("d.parquet", columns, label=["normal", "faulty"])
    assert "chance that 'label' is 1" in ask(f"summary {source}").err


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


def test_an_outcome_that_stores_no_as_1_gets_a_warning(ask, run):
    write_with_names("d.parquet", {"score": [0.75] * 4, "correct": [0, 0, 0, 1]}, correct=["yes", "no"])
    assert run(ask("summary d.parquet").suggestion_for("It should count 'yes'")).column("accuracy") == [0.75]


def test_classes_that_fit_both_readings_are_the_stored_numbers(ask, run):
    columns = {"probs": np.eye(12).tolist(), "label": range(12)}
    write_with_names("d.parquet", columns, label=SORTED_AS_TEXT)
    line = f"summary d.parquet --classes {','.join(map(str, range(12)))}"
    assert ask(line).column("accuracy") == [1]
    write_with_names(
        "d.parquet", columns | {"label": [SORTED_AS_TEXT.index(str(at)) for at in range(12)]}, label=SORTED_AS_TEXT
    )
    assert run(ask(line).suggestion_for("They may be names instead")).column("accuracy") == [1]


def test_labels_that_fit_an_archives_classes_and_positions_go_by_the_scores(ask, run):
    assert accuracy(archive("d.npz", [2, 0, 1], [0, 1, 2])) == 1
    archive("d.npz", [2, 0, 1], [0, 0, 0])
    assert "taken as positions among '2', '0', '1'" in ask("summary d.npz --probs probs --label y_true").err
