"""People read a table in the words of its kind, and programs in the same words as ever."""

import polars as pl
import pytest

import calframe as cf
from tests.rows import DIGITS, LOANS, frame, near, write

RISKS = f"{LOANS} --label defaulted"


@pytest.mark.parametrize("form", ["table", "markdown"])
@pytest.mark.parametrize("command", ["summary --by model", "curve", "compare", "trend --over day --by model"])
def test_people_read_a_risk_in_its_own_words(run, command, form):
    printed = run(f"{command} {RISKS} --format {form}").out.replace("\\", "")
    assert "event_rate" in printed
    assert [word for word in ("accuracy", "confiden") if word in printed] == []


def test_an_underestimated_risk_is_called_so_and_programs_get_the_usual_columns(run, ask):
    assert "underestimates" in run(f"summary {RISKS} --by model").out
    (row, _) = ask(f"summary {RISKS} --by model --metrics accuracy,confidence,direction").rows
    assert list(row) == ["model", "count", "accuracy", "confidence", "direction"]
    assert row["direction"] == "underconfident"


def test_a_key_keeps_its_name_and_a_figure_asked_for_twice_is_shown_twice(run):
    write("d.parquet", pl.DataFrame({"prob": [0.75, 0.25], "y_true": [1, 0], "accuracy_band": "a"}))
    heading = run("summary d.parquet --by accuracy_band --metrics accuracy,event_rate").out.splitlines()[-3]
    assert heading.split() == ["accuracy_band", "count", "accuracy", "event_rate"]


def test_detections_have_a_precision_unless_the_outcome_is_soft(run):
    write("d.parquet", frame([0.75, 0.5], [1, 0], iou=[0.9, 0.0], iou_threshold=0.5))
    assert "precision" in run("summary d.parquet").out
    assert "precision" not in run("summary d.parquet --target iou").out


def test_event_rate_is_what_accuracy_gives():
    names = [f"{name}{end}" for name in ("accuracy", "event_rate") for end in ("", "_low", "_high")]
    figures = cf.summary(LOANS, label="defaulted", by="model", metrics=["ece", *names]).select(names).row(0)
    assert figures[3:] == figures[:3]
    assert figures[0] == near(pl.read_parquet(LOANS)["defaulted"].mean())


@pytest.mark.parametrize(
    "command",
    [
        "gate --require 'accuracy >= 0.8'",
        "rank --metric accuracy",
        f"gate --against {LOANS} --margin 0 --metric accuracy",
    ],
)
def test_judging_a_risk_by_accuracy_is_refused(run, command):
    run(f"{command} {RISKS}").refuses("event rate", "event_rate", "threshold")


def test_accuracy_is_no_doubt_for_a_confidence_nor_event_rate_for_a_risk(run):
    assert "warning" not in run(f"rank {DIGITS} --metric accuracy").err
    passed = run(f"gate {RISKS} --by model --require 'event_rate <= 0.05'")
    assert passed.code == 0
    assert "warning" not in passed.err
