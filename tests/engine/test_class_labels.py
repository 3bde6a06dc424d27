"""Labels that are stored as numbers beside their names, as Hugging Face stores a ClassLabel."""

import json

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


def test_a_number_that_could_be_a_name_or_a_position_gets_a_warning():
    source = write_with_names("d.parquet", {"score": [0.5] * 3, "label": [0, 1, 2]}, label=["1", "2", "3"])
    with pytest.warns(cf.CalframeWarning, match="stores the classes '1', '2', '3' as 0, 1"):
        cf.summary(source, label="label", positive=2)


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
