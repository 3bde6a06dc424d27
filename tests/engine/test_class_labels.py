"""Labels that are stored as numbers beside their names, as Hugging Face stores a ClassLabel."""

import json

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import calframe as cf
from tests.rows import write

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
    by_name = run(result.suggestion_for("If they are names"))
    assert by_name.column("accuracy") == [0.75]
    assert "taken as stored" not in by_name.err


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
    assert run(result.suggestion_for("If they are names")).column("accuracy") == [0.25]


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
