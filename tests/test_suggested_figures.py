"""The suggestions of the other commands, and those that come with a warning, lead to the right figure too.

Those that say how to read a table are in test_suggestions.py.
"""

import numpy as np
import polars as pl
import pytest

import calframe as cf
from tests.boxes.detection.test_match import results_file, truth_file
from tests.recognition.headers import ece
from tests.recognition.test_recognition import risks
from tests.rows import frame, lines, near, write
from tests.test_suggestions import table

P, Y = risks()
NOISE = risks(seed=1)[0]
FROM_1_TO_40 = {"probs": [[0.61, *[0.01] * 39], [*[0.01] * 39, 0.61]], "label": [1, 40]}
TWO_MODELS = {
    "model": ["flat"] * len(P) + ["true"] * len(P),
    "score": [Y.mean()] * len(P) + [*P],
    "correct": [*Y, *Y],
}

CASES = {
    "are the classes' logits": ({"z": [[np.log(3), 0.0]], "correct": [1]}, "summary --score z", "ece", [0.25]),
    "For labels, pass": ("p_dog,kind / .75,dog / .25,cat", "summary --score p_dog --correct kind", "ece", [0.25]),
    "count from 1": (FROM_1_TO_40, "summary", "ece", [0.39]),
    "If it is the chance of 2": (
        "z,label / 0,2 / 0,2 / 0,2 / 0,1 / -40,1",
        "summary --logits z --label label",
        "ece",
        [0.2],
    ),
    "If 'xgb_score' is the chance": ({"prob": NOISE, "label": Y, "xgb_score": P}, "summary", "ece", [ece(P, Y)]),
    "that 'won' is 1": ({"probability": P, "won": Y, "age": 20 + 50 * NOISE}, "summary", "ece", [ece(P, Y)]),
    "If 'indexedLabel' holds": (
        {"label": 1 - Y, "indexedLabel": Y, "probability": np.stack([1 - P, P], 1)},
        "summary",
        "accuracy",
        [((P > 0.5) == Y).mean()],
    ),
    "they are weights": ("score,correct,n / .5,1,1.5 / .5,0,.5", "summary --count n", "accuracy", [0.75]),
    "suit rare events": ("prob,y_true / .5,1" + " / .01,0" * 50, "summary", "oe_ratio", [1]),
    "spelled %d/%m/%Y": (
        "day,score,correct / 03/04/2026,.5,1 / 04/03/2026,.75,1",
        "trend --over day",
        "ece",
        [0.25, 0.5],
    ),
    "spelled %m/%d/%Y": (
        "day,score,correct / 03/04/2026,.5,1 / 04/03/2026,.75,1",
        "trend --over day",
        "ece",
        [0.5, 0.25],
    ),
    "keep each value apart": (
        {"x": np.arange(200) / 7, "score": 0.75, "correct": 1},
        "slices --on x",
        "ece",
        [0.25] * 200,
    ),
    "each with one of them": (
        {"model": range(101), "score": [0.5] + [0.75] * 100, "correct": 1},
        "compare",
        "difference",
        [-0.25] * 100,
    ),
    "as independent samples": (
        "model,id,n,score,correct / a,1,9,.5,1 / b,1,9,.75,1",
        "compare --id id --count n",
        "difference",
        [-0.25],
    ),
    "Brier scores instead": (TWO_MODELS, "rank", "brier", [((P - Y) ** 2).mean(), Y.var()]),
    # With no mistake in 100 rows, the lower bound is under 0.98.
    "To aim for that": ("score,correct" + " / .75,1" * 100, "threshold --accuracy 0.999", "threshold", [0.75]),
}


@pytest.mark.slow
@pytest.mark.parametrize("meaning", CASES)
def test_a_suggestion_gives_the_figure_that_it_promises(ask, run, meaning):
    content, line, column, figures = CASES[meaning]
    command, _, flags = line.partition(" ")
    suggestion = ask(f"{command} {table(content)} {flags}").suggestion_for(meaning)
    assert run(suggestion).column(column) == near(figures, 1e-9)


def test_comparing_files_as_models_gives_their_difference(ask, run):
    lines("score,correct / .5,1", "a.csv")
    lines("score,correct / .75,1", "b.csv")
    assert run(ask("compare a.csv b.csv").suggestion_for("each file")).column("difference") == near([-0.25])


def test_only_the_rows_that_have_a_partner(ask, run):
    lines("id,score / 1,.75 / 2,.75 / 3,.25")
    lines("id,correct / 1,1 / 2,0", "labels.csv")
    (row,) = run(ask("summary d.csv --join labels.csv").suggestion_for("have a partner")).rows
    assert row["ece"] == near(0.25)
    assert row["dropped"] == 1


def test_where_a_tally_dropped_its_rows(ask, run):
    with pytest.warns(cf.CalframeWarning, match="Dropped 1"):
        write("t.parquet", cf.tally(frame([0.75, None, 0.5], 1, model=list("aab")), by="model", invalid="drop"))
    assert run(ask("summary t.parquet --by model").suggestion_for("To show where")).column("dropped") == [1, 0]


def test_each_of_two_sets_of_multilabel_scores(ask, run):
    scores = {"old_probs": [[0.5, 0.5]], "new_probs": [[0.75, 0.25]]}
    suggestions = ask(f"summary {table({**scores, 'label': [[1, 0]]})} --multilabel").suggestions
    assert [run(each).column("ece") for each in suggestions] == [near([0.5, 0.5]), near([0.25, 0.25])]


def test_the_pooled_map_for_an_unseen_group(run):
    rows = frame(0.9, [1, 0, 0, 0, 0] * 20 + [1, 1, 0, 0, 0] * 20, site=["a"] * 100 + ["b"] * 100)
    cf.fit(rows, method="isotonic", by="site").save("map.json")
    lines("score,site / .9,c")
    assert run(run("apply map.json d.csv -o out.csv").suggestion_for("the pooled map")).code == 0
    assert pl.read_csv("out.csv")["calibrated_score"].item() == near(0.3)


def test_every_method_where_one_makes_it_worse(ask, run):
    write("d.parquet", frame(P, Y))
    (row,) = run(ask("fit d.parquet --method isotonic -o map.json").suggestion_for("every method")).rows
    assert row["method"] == "none"
    assert row["brier_after"] == near(((P - Y) ** 2).mean(), 1e-4)


def test_a_map_that_could_not_be_tried(ask, run):
    write("d.parquet", frame(P**3, Y, site=1))
    assert (
        run(
            ask("fit d.parquet --method auto --cluster site -o map.json").suggestion_for("without cross-validation")
        ).code
        == 0
    )
    assert np.abs(cf.load_recalibrator("map.json").predict(P**3) - P).mean() < 0.05


SQUARE = [[10, 0, 20, 0, 20, 10, 10, 10]]
MATCHES = {
    "leave these detections out": ([{}], [{}, {"image_id": 7}], [1]),
    "may number them differently": (
        [{}, {"id": 1, "category_id": 1}],
        [{"category_id": 1}, {"category_id": 2}],
        [1, 1],
    ),
    "To match that instead": ([{"segmentation": SQUARE}], [{"segmentation": [[10, 0, 20, 0, 20, 8, 10, 8]]}], [0.8]),
    "To read them so": (
        [{"id": at, "bbox": [100 + 20 * at, 100, 10, 10]} for at in range(20)],
        [{"bbox": [100 + 20 * at, 100, 110 + 20 * at, 110]} for at in range(20)],
        [1] * 20,
    ),
}


@pytest.mark.parametrize("meaning", MATCHES)
def test_a_suggestion_for_matching_gives_the_right_overlaps(run, meaning):
    objects, detections, overlaps = MATCHES[meaning]
    result = run(f"match coco {truth_file(objects)} {results_file(*detections)} -o m.parquet")
    assert run(result.suggestion_for(meaning)).code == 0
    assert pl.read_parquet("m.parquet")["iou"].to_list() == near(overlaps)


def test_the_best_f1_where_no_precision_can_be_shown(ask, run):
    write("m.parquet", cf.match_detections(truth_file(), results_file({}, {"score": 0.25, "bbox": [30, 0, 5, 5]})))
    (row,) = run(ask("threshold m.parquet --precision 0.99").suggestion_for("a working threshold")).rows
    assert row["threshold"] == 0.85
    assert row["f1"] == 1
