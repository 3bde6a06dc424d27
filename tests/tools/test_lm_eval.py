"""lm-evaluation-harness's samples, written as its `save_results_samples` writes them."""

import json
from math import exp
from pathlib import Path

import polars as pl
import pytest

import calframe as cf
from tests.rows import near, write

RUN = "2026-01-01T10-00-00.123"


def sample(likelihoods=(-2, -3), choices=(" a", " bébé"), target="1", **fields):
    """By default, `a` is likeliest, and `bébé` is likeliest for its length."""
    return {
        "doc_id": 0,
        "doc": {},
        "target": target,
        "arguments": {f"gen_args_{at}": {"arg_0": "Q?", "arg_1": choice} for at, choice in enumerate(choices)},
        "filtered_resps": [[str(each), "False"] for each in likelihoods],
        "filter": "none",
    } | fields


def task(name, *samples, run=RUN, folder="out/tiny"):
    return write(f"{folder}/samples_{name}_{run}.jsonl", "".join(json.dumps(each) + "\n" for each in samples))


def top(*logits):
    return exp(max(logits)) / sum(map(exp, logits))


def figures(source="out", **options):
    return cf.summary(source, metrics=["accuracy", "confidence"], **options).drop("count").rows()


def test_a_task_with_only_acc_norm():
    task("bbh", sample(acc_norm=1.0))
    assert figures() == [(1, near(top(-2, -3 / 4)))]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("acc", (0, top(-2, -3))), ("acc_norm", (1, top(-2, -3 / 4))), ("acc_bytes", (1, top(-2, -3 / 6)))],
)
def test_each_metric_gets_its_own_confidence(metric, expected):
    task("arc", sample(acc=0.0, acc_norm=1.0, acc_bytes=1.0))
    assert figures(correct=metric) == [near(expected)]
    assert cf.summary(cf.scan("out").head(), correct=metric).collect()["confidence"].item() == near(expected[1])


def test_a_confidence_that_is_named_gets_its_own_metric():
    task("arc", sample(acc=0.0, acc_norm=1.0))
    assert figures(score="acc_norm_confidence") == [(1, near(top(-2, -3 / 4)))]


def test_under_a_chat_template_there_is_no_delimiter():
    task("bbh", sample(choices=("a", "bébé"), acc_norm=1.0))
    assert figures() == [(1, near(top(-2, -3 / 4)))]


def test_the_delimiter_comes_from_the_results_file():
    task("bbh", sample(choices=(": a", ": bébé"), acc_norm=1.0))
    write(f"out/tiny/results_{RUN}.json", json.dumps({"configs": {"bbh": {"target_delimiter": ": "}}}))
    assert figures() == [(1, near(top(-2, -3 / 4)))]


def test_lengths_that_contradict_the_logged_outcome_are_refused():
    task("bbh", sample(acc_norm=0.0))
    with pytest.raises(cf.CalframeError, match="do not give the acc_norm that was logged"):
        figures()


def test_an_early_versions_array_of_samples():
    early = sample(
        acc_norm=1.0, arguments=[["Q?", " a"], ["Q?", " bébé"]], filtered_resps=[[-2.0, False], [-3.0, False]]
    )
    write("out/pretrained__tiny_bbh.jsonl", json.dumps([early], indent=2))
    write("out/results.json", '{"results": {}}')
    assert figures() == [(1, near(top(-2, -3 / 4)))]


def test_lambada_is_scored_by_the_probability_of_its_one_answer():
    task("lambada", sample([-2], [" word"], perplexity=-2, acc=1))
    assert figures() == [(1, near(exp(-2)))]


def test_the_requests_for_mutual_information_stay_out_of_the_softmax():
    task("arc", sample([-2, -3, -1, -5], [" a", " b"] * 2, acc=0.0, acc_mutual_info=1.0))
    assert figures() == [(0, near(top(-2, -3)))]
    assert figures(correct="acc_mutual_info") == [(1, near(top(-1, 2)))]


def test_in_a_mixed_folder_each_task_has_its_own_metric():
    task("arc", sample(acc=0.0, acc_norm=1.0))
    task("bbh", sample(acc_norm=1.0))
    task("lambada", sample([-2], [" word"], acc=1))
    expected = [("arc", 0, near(top(-2, -3))), ("bbh", 1, near(top(-2, -3 / 4))), ("lambada", 1, near(exp(-2)))]
    assert figures(by="task") == expected


def test_a_task_that_lacks_the_chosen_metric_is_skipped(ask):
    task("arc", sample(acc=0.0, acc_norm=1.0))
    task("lambada", sample([-2], [" word"], acc=1))
    assert "Skipped the tasks 'lambada': they do not log acc_norm" in ask("summary out --correct acc_norm").err
    assert figures(correct="acc_norm") == [(1, near(top(-2, -3 / 4)))]
    task("bbh", sample(acc_norm=1.0))
    assert [row[0] for row in figures(correct="acc", by="task")] == ["arc", "lambada"]


def test_a_map_of_normalised_confidences_applies_to_new_samples():
    task("bbh", *(sample(target=str(at % 2), acc_norm=float(at % 2), doc_id=at) for at in range(100)))
    cf.fit("out", method="isotonic").save("map.json")
    assert cf.load_recalibrator("map.json").apply("out")["calibrated_score"].unique().to_list() == near([0.5], 0.02)


def test_a_frame_cannot_be_normalised_and_says_so():
    rows = pl.read_ndjson(task("arc", sample(acc=0.0, acc_norm=1.0)))
    with pytest.raises(cf.CalframeError, match="acc_norm ranks the choices differently"):
        cf.summary(rows, correct="acc_norm")


UNUSABLE = {
    "generative": sample(filtered_resps=["some text"], acc=1.0),
    "perplexity": sample(filtered_resps=["-70.5"], bits_per_byte=[-70.5, 30]),
    "TruthfulQA MC2": sample(acc=0.37),
    "log none of acc": sample(mcc=[1, 0]),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_task_with_no_confidence_is_passed_over_with_its_cause(ask, cause):
    task("arc", sample(acc=0.0))
    task("other", UNUSABLE[cause])
    result = ask("summary out --by task")
    assert result.column("task") == ["arc"]
    assert cause in result.err


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_lone_task_with_no_confidence_is_refused_with_its_cause(ask, cause):
    result = ask(f"summary {task('other', UNUSABLE[cause])}")
    assert result.code == 2
    assert cause in result.err


@pytest.mark.parametrize(
    ("runs", "models"),
    [
        (["m1 gpt arc", "m2 opt arc"], ["m1", "m2"]),
        (["m1/run gpt arc", "m2/run opt arc"], ["m1", "m2"]),
        (["m1/arc gpt arc", "m1/bbh gpt bbh", "m2/arc opt arc"], ["m1", "m2"]),
        (["arc/m1 gpt arc", "arc/m2 opt arc", "bbh/m1 gpt bbh", "bbh/m2 opt bbh"], ["m1", "m2"]),
        (["results gpt arc", "results opt arc"], ["gpt", "opt"]),
        (["a1 gpt arc", "b1 gpt bbh", "a2 opt arc", "b2 opt bbh"], ["gpt", "opt"]),
        (["early gpt arc", "late gpt arc"], ["gpt/early", "gpt/late"]),
    ],
)
def test_models_stay_apart_wherever_the_output_path_put_them(ask, runs, models):
    """A run is its `--output_path` without `.json`, its model, and its task."""
    for day, (path, model, name) in enumerate(map(str.split, runs), 1):
        run = f"2026-01-0{day}T10-00-00"
        task(name, sample(acc=0.0), run=run, folder=Path("out", path).parent)
        write(f"out/{path}_{run}.json", json.dumps({"model_name_sanitized": model}))
    result = ask("summary out --by model")
    assert result.column("model") == models
    assert "warning" not in result.err


@pytest.mark.parametrize("text", ['{"results": {}}', '{"resul', "[]"])
def test_results_files_that_name_no_model_go_by_their_own_names(ask, text):
    for model, run in (("m1", RUN), ("m2", "2026-01-02T10-00-00")):
        task("arc", sample(acc=0.0), run=run, folder="out")
        write(f"out/{model}_{run}.json", text)
    result = ask("summary out --by model")
    assert result.column("model") == ["m1", "m2"]
    assert "Skipped the harness's results" in result.err


def test_choices_inside_the_prompts_can_be_judged_by_acc_alone(ask):
    task("winogrande", sample(choices=(" won.", " won."), target="won.", acc=0.0, acc_norm=1.0))
    assert figures() == [(0, near(top(-2, -3)))]
    ask("summary out --correct acc_norm").refuses("inside the prompts", "by acc")
    with pytest.warns(cf.CalframeWarning, match="'acc_norm_confidence' is left empty"):
        assert cf.scan("out").collect().select("acc", "acc_norm_confidence").rows() == [(0, None)]


def test_a_choice_that_is_missing_is_not_given_a_length(ask):
    task("bbh", sample(choices=(" a", None), acc_norm=1.0))
    ask("summary out").refuses("does not hold the choices")


def test_line_breaks_are_taken_for_the_delimiter_without_a_results_file():
    task("bbh", sample(choices=("\n\na", "\n\nbébé"), acc_norm=1.0))
    assert figures() == [(1, near(top(-2, -3 / 4)))]


def test_under_a_chat_template_a_choice_keeps_its_own_leading_space():
    task("bbh", sample(likelihoods=(-2, -6), acc_norm=0.0))
    assert figures() == [(0, near(top(-2 / 2, -6 / 5)))]


def test_two_filters_have_a_row_each(ask):
    task("arc", sample(acc=0.0, filter="strict"), sample(acc=1.0, filter="loose"))
    assert [(row["filter"], row["accuracy"]) for row in ask("summary out").rows] == [("loose", 1), ("strict", 0)]


def test_two_runs_of_a_task_are_averaged_and_those_of_two_tasks_are_not():
    later, wrong, right = "2026-01-02T10-00-00", sample(acc=0.0), sample(acc=1.0)
    task("arc", wrong)
    task("piqa", right, right | {"doc_id": 1}, right | {"doc_id": 2}, run=later)
    assert cf.summary("out", metrics="accuracy").rows() == [(4, 0.75)]
    # One run now lacks a task, so the runs' figures are comparable only within each.
    task("arc", right, run=later)
    found = cf.summary("out", metrics="accuracy")
    assert found.select("task", "runs", "accuracy").rows() == [("arc", 2, 0.5), ("piqa", 1, 1)]
