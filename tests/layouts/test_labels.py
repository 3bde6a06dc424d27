"""A reading must fit the values."""

import json
import math

import polars as pl
import pytest

import calframe as cf
from tests.rows import frame, lines, near, write

SKLEARN = "y_true,y_pred,y_prob / 0,0,.05 / 0,0,.15 / 1,1,.85 / 1,0,.25"
PROBS = [[0.85, 0.1, 0.05], [0.02, 0.95, 0.03], [0.15, 0.1, 0.75]]


def test_a_scikit_learn_dump_is_read_as_positive_class(ask):
    result = ask(f"summary {lines(SKLEARN)}")
    assert result.column("ece") == near([0.275])
    assert "positive-class" in result.err
    rows = pl.read_csv("d.csv")
    words = rows.with_columns(pl.col("y_true", "y_pred").replace_strict({0: "ham", 1: "spam"}))
    for data in (rows, rows.lazy(), words.lazy(), rows.with_columns((pl.col("y_true", "y_pred") - 1).abs())):
        assert cf.summary(data).lazy().collect()["ece"].item() == near(0.275)


def test_a_filter_on_a_lazy_result_keeps_the_reading():
    rows = pl.concat(pl.read_csv(lines(SKLEARN)).with_columns(part=part) for part in (1, 2))
    assert cf.summary(rows.lazy(), by="part").filter(part=2).select("part", "ece").collect().rows() == [
        (2, near(0.275))
    ]


def test_low_confidence_among_three_classes_is_no_doubt():
    rows = pl.DataFrame({"conf": [0.45, 0.95, 0.45], "y_true": [0, 1, 2], "y_pred": [0, 1, 0]})
    assert cf.summary(rows)["accuracy"].item() == near(2 / 3)


def test_gaps_and_strays_may_be_dropped(ask):
    for bad in (None, 7.0):
        ask(f"summary {write('d.parquet', frame([0.5] * 20 + [bad], [1] * 21))}").refuses("--invalid drop")


def test_all_negative_labels_with_class_1_are_just_that(ask):
    assert ask(f"summary {lines('prob,label / .15,0 / .25,0')} --positive 1").column("ece") == near([0.2])


@pytest.mark.parametrize(
    ("text", "flags", "ece"),
    [
        (".pred_class,.pred_yes,.pred_no,truth / yes,.85,.15,yes / no,.25,.75,yes / no,.35,.65,no", "", 0.4167),
        (
            ".pred_class,.pred_yes,.pred_no,truth / yes,.85,.15,yes / no,.25,.75,yes / no,.35,.65,no",
            "--probs '.pred_*'",
            0.4167,
        ),
        ("A,B,C,answer / .85,.1,.05,A / .1,.15,.75,B", "--probs A --probs B --probs C --label answer", 0.45),
        ("p_0,p_1,y_0,y_1 / .85,.15,1,0 / .25,.75,1,0", "--probs 'p_*' --label 'y_*'", 0.45),
        ("100,200,300 / 0.75,0.5,1 / 0.75,0.5,1", "--score 100 --correct 300", 0.25),
        ("probability,actual / .85,1 / .25,0", "", 0.2),
    ],
)
def test_tables_as_tools_write_them(ask, text, flags, ece):
    assert ask(f"summary {lines(text)} {flags}").column("ece") == near([ece], 1e-4)


def dense(values):
    return {"type": 1, "size": None, "indices": None, "values": values}


@pytest.mark.parametrize(
    ("columns", "flags", "ece"),
    [
        (
            {
                "probability": [dense([0.85, 0.15]), dense([0.25, 0.75]), dense([0.65, 0.35])],
                "label": [0.0, 1.0, 1.0],
                "prediction": [0.0, 1.0, 0.0],
            },
            "",
            0.35,
        ),
        (
            {
                "probability": [
                    {"type": 0, "size": 3, "indices": [0, 2], "values": [0.25, 0.75]},
                    dense([0.85, 0.15, 0.0]),
                ],
                "label": [2.0, 0.0],
            },
            "",
            0.2,
        ),
        (
            {"scores": [[-120.5, -122, -125], [-801.0, -800, -803, -809]], "label": [0, 0]},
            "--logits scores --ragged",
            0.4476,
        ),
        (
            {"scores": [[-120.5, -122, -125], [-801.0, -800, -803, -809]], "correct": [1, 0]},
            "--logits scores --ragged",
            0.4476,
        ),
        ({"probs": PROBS, "label": [[1, 0, 0], [0, 1, 0], [0, 0, 1]]}, "", 0.15),
        ({"output": PROBS, "digit": [0, 1, 2], "row_id": [5, 6, 7]}, "", 0.15),
        ({"output": [[math.log(p) + 1 for p in row] for row in PROBS], "digit": [0, 1, 2]}, "", 0.15),
        ({"out": [{"p": 0.75, "ok": True}]}, "--score out.p --correct out.ok", 0.25),
        ({"score": ["95%", "85 %"], "correct": [1, 0]}, "", 0.45),
    ],
)
@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_fields_of_nested_dumps_can_be_named(ask, columns, flags, ece, kind):
    rows = pl.DataFrame(columns, strict=False)
    path = write(f"d.{kind}", rows if kind == "parquet" else "".join(json.dumps(row) + "\n" for row in rows.to_dicts()))
    assert ask(f"summary {path} {flags}").column("ece") == near([ece], 1e-4)


def test_vectors_of_several_models(ask):
    write("d.parquet", pl.DataFrame({"old": PROBS, "new": PROBS[::-1], "label": [0, 1, 2]}))
    assert [(row["model"], row["accuracy"]) for row in ask("summary d.parquet --probs old --probs new").rows] == [
        ("new", near(1 / 3)),
        ("old", 1),
    ]


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ({"probs": [[0.85, 0.65], [0.15, 0.75]], "labels": [[1, 1], [0, 0]]}, "--classes a,b"),
        ({"p_b": [0.65, 0.75], "p_a": [0.85, 0.15], "y_a": [1, 0], "y_b": [1, 0]}, "--probs 'p_*' --label 'y_*'"),
        (
            {
                "z": [[math.log(p / (1 - p)) for p in row] for row in ([0.85, 0.65], [0.15, 0.75])],
                "a": [1, 0],
                "b": [1, 0],
            },
            "",
        ),
    ],
)
def test_multilabel_scores_give_an_ece_for_each_class(ask, columns, flags):
    result = ask(f"summary {write('d.parquet', pl.DataFrame(columns))} --multilabel {flags}")
    assert result.column("class") == ["a", "b"]
    assert result.column("ece") == near([0.15, 0.55])
    assert ask(f"summary d.parquet --multilabel {flags} --average class").column("ece") == near([0.35])


def test_two_scores_beside_a_column_of_models(ask):
    rows = frame(
        [0.75] * 4, [1, 1, 1, 0], model=list("aabb"), calibrated_score=0.5, doc=[1, 1, 2, 2], part=[1, 2, 1, 2]
    )
    write("d.parquet", rows.rename({"score": "confidence"}))
    result = ask("compare d.parquet --by model --score confidence --score calibrated_score --id doc --id part")
    assert result.column("model") == ["a", "b"]
    assert result.column("difference") == near([-0.25, 0.25])
    assert "warning" not in result.err
    ask("summary d.parquet --by model doc").refuses("--by model --by doc")


def test_the_output_says_whose_log_loss_it_is(ask):
    result = ask(
        f"summary {write('d.parquet', pl.DataFrame({'probs': PROBS, 'label': [1, 1, 2]}))} --metrics "
        "log_loss,multiclass_log_loss"
    )
    assert "top label's" in result.err
    assert result.rows[0]["multiclass_log_loss"] == near(-math.log(0.1 * 0.95 * 0.75) / 3)
