"""Finding the models, splits, runs, examples and clusters of a dump."""

import numpy as np
import polars as pl
import pytest

import calframe as cf
from calframe.prepare.design import survey
from tests.rows import assert_same, frame, lines, near, one_model, write

IDS = np.arange(1000)
RIGHT, WRONG = frame(0.5, True, id=IDS), frame(0.5, False, id=IDS)
"""Each is out by 0.5, and pooled they look perfect."""


def stacked(column, first="a", second="b"):
    return pl.concat(
        [RIGHT.with_columns(pl.lit(first).alias(column)), WRONG.with_columns(pl.lit(second).alias(column))]
    )


def errors(data, **options):
    return cf.summary(data, metrics="ece", **options).lazy().collect().drop("count").rows()


@pytest.mark.parametrize(
    "name", ["model", "llm_name", "Model Name", "modelId", "classifier", "algorithm", "checkpoint"]
)
@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_two_models_that_cancel_both_fail_a_gate(ask, name, form):
    rows = stacked(name).drop("id")
    {"csv": rows.write_csv, "jsonl": rows.write_ndjson, "parquet": rows.write_parquet}[form](f"d.{form}")
    result = ask(f"gate d.{form} --max-ece 0.05")
    assert (result.code, result.out.count('"ece": 0.5,'), result.out.count('"fail"')) == (1, 2, 2)
    assert f"Models: {name}." in result.err
    assert ask(f"summary d.{form} --pool '{name}'").column("ece") == [0]


@pytest.mark.filterwarnings("ignore::calframe.CalframeWarning")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        cf.summary,
        cf.calibration_curve,
        cf.tally,
        lambda data, **options: cf.gate(data, max_ece=0.1, **options),
        lambda data, **options: cf.threshold(data, accuracy=0.5, **options),
        lambda data, **options: cf.slices(data, on="category", **options),
        lambda data, **options: cf.trend(data, over="category", **options),
        lambda data, **options: cf.fit(data, method="platt", **options).report,
    ],
)
def test_a_found_model_is_as_if_it_were_named(call, lazy):
    rows = pl.concat(one_model(300, seed).with_columns(model=seed) for seed in (0, 1))
    assert_same(call(rows.lazy() if lazy else rows).lazy().collect(), call(rows, by="model"), 1e-9)


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (("a.csv", "b.csv"), True),
        (("resnet18.csv", "resnet50.csv"), True),
        (("a/preds.csv", "b/preds.csv"), True),
        (("checkpoint-1800.csv", "checkpoint-5000.csv"), True),
        (("preds_18.csv", "preds_50.csv"), True),
        (("preds_0.csv", "preds_1.csv"), False),
        (("feb.csv", "jan.csv"), False),
        (("part-0.csv", "part-1.csv"), False),
        (("shard_1.csv", "shard_2.csv"), False),
        (("2026-01-01.csv", "2026-01-02.csv"), False),
        (("day=1/rows.csv", "day=2/rows.csv"), False),
    ],
)
def test_files_of_the_same_examples_are_models_unless_they_are_numbered_parts(names, keys):
    for name, rows in zip(names, (RIGHT, WRONG), strict=True):
        write(f"d/{name}", rows.write_csv())
    assert errors("d") == ([(name, 0.5) for name in names] if keys else [(0,)])


def test_files_of_other_examples_are_pooled_and_found_files_are_compared():
    write("d/a.csv", RIGHT.write_csv())
    write("d/b.csv", WRONG.with_columns(pl.col("id") + 1000).write_csv())
    assert errors("d") == [(0,)]
    write("d/b.csv", WRONG.write_csv())
    assert cf.compare("d", metric="accuracy").select("candidate", "verdict").rows() == [("b.csv", "worse")]
    assert errors("d", pool="file") == [(0,)]
    assert errors(cf.scan("d")) == errors(cf.scan("d").clone()) == errors("d") == [("a.csv", 0.5), ("b.csv", 0.5)]


@pytest.mark.parametrize(
    ("column", "test", "train"),
    [("part", "test", "train"), ("is_train", "false", "true"), ("subset", "Test", "Training"), ("split", "id", "ood")],
)
def test_splits_are_kept_apart_and_a_fit_asks_for_one(ask, run, column, test, train):
    lines(f"{column},y_prob,y_true" + f" / {test},.9,1 / {test},.1,0 / {train},.9,0 / {train},.1,1" * 30)
    named = "d.csv --score y_prob --label y_true --positive 1"
    assert ask(f"summary {named}").column("ece") == near([0.1, 0.9])
    assert ask(f"summary {named} --pool {column}").column("ece") == near([0.4])
    for command in ("fit --method platt -o m.json", "threshold --cost 1"):
        result = run(f"{command} {named}")
        result.refuses("several splits")
        assert [each.count("--where") for each in result.suggestions] == [1, 1, 0]


def test_files_named_after_splits_are_kept_apart():
    write("d/test-00000-of-00001.parquet", RIGHT.drop("id"))
    write("d/train-00000-of-00001.parquet", WRONG.drop("id"))
    assert [row[1] for row in errors("d")] == [0.5, 0.5]
    with pytest.raises(cf.CalframeError, match="several splits"):
        cf.fit(cf.scan("d"), method="platt")


@pytest.mark.parametrize(
    "rows",
    [
        stacked("vehicle", "bus", "train"),
        stacked("arm", "control", "test"),
        stacked("phone_model"),
        stacked("fold", 0, 1).with_columns(id=pl.int_range(2000)),
        stacked("x").with_columns(split=pl.col("id") % 5),
        stacked("x").with_columns(model=pl.int_range(2000) % 150, id=pl.int_range(2000)),
        stacked("x").with_columns(classifier=pl.col("id") % 70 / 100),
        stacked("method").with_columns(id=pl.int_range(2000)),
        stacked("run", 0, 1).with_columns(id=pl.int_range(2000)),
    ],
)
def test_features_and_folds_are_pooled(rows):
    assert errors(rows) == [(0,)]


def test_a_doubtful_name_or_very_many_models_count_if_the_ids_recur():
    assert errors(stacked("method")) == [("a", 0.5), ("b", 0.5)]
    assert len(errors(pl.concat(RIGHT.head(5).with_columns(checkpoint=at) for at in range(150)))) == 150


def test_a_column_is_a_key_only_if_it_varies_within_the_groups_that_are_kept():
    rows = stacked("model").with_columns(model_id=pl.col("model").rank("dense"), family=pl.col("model") + "x")
    assert errors(rows) == [("a", 0.5), ("b", 0.5)]
    assert errors(rows, by="family") == [("ax", 0.5), ("bx", 0.5)]
    assert errors(rows, where="model = 'a'") == errors(rows, where="model = 'a' AND score > 0.1") == [(0.5,)]
    assert errors(rows, pool="model") == [(0,)]


def test_a_column_per_model_beside_a_model_column_is_compared_within_each():
    rows = stacked("model").with_columns(other=0.75)
    assert cf.compare(rows, score=["score", "other"], metric="brier")["model"].to_list() == ["a", "b"]


@pytest.mark.parametrize("name", ["seed", "run_id", "Repeat"])
@pytest.mark.parametrize("without", [[], ["id"]])
def test_runs_are_averaged_or_else_are_a_key(name, without):
    rows = stacked(name, 0, 1).drop(without)
    assert errors(rows) == [(2, 0.5)]
    assert cf.calibration_curve(rows, bins=1)[name].to_list() == [0, 1]
    assert errors(rows, by=name) == [(0, 0.5), (1, 0.5)]
    assert errors(rows, pool=name) == [(0,)]


def test_a_folder_key_is_a_run_whatever_its_examples():
    write("d/seed=0/rows.parquet", RIGHT)
    write("d/seed=1/rows.parquet", WRONG.head(700).with_columns(pl.col("id") + 1000))
    assert errors("d") == [(2, 0.5)]


@pytest.mark.parametrize("small_table", [200_000, 50])
def test_two_examples_that_repeat_are_two_clusters(ask, monkeypatch, small_table):
    monkeypatch.setattr(survey, "_SMALL_TABLE", small_table)
    lines("example_id,score,correct" + " / 1,.8,1 / 2,.8,0" * 50)
    assert ask("summary d.csv --metrics direction").column("direction") == ["within noise"]
    assert ask("summary d.csv --metrics direction --cluster ''").column("direction") == ["overconfident"]


def test_ids_that_repeat_far_apart_are_found_in_a_large_table(monkeypatch):
    monkeypatch.setattr(survey, "_SMALL_TABLE", 1000)
    twice = pl.concat([one_model(5000)] * 2)
    assert_same(cf.summary(twice), cf.summary(twice, cluster="id"))
    assert cf.summary(twice)["ece_high"].item() > cf.summary(twice, cluster="")["ece_high"].item()


def test_ids_may_start_again_in_each_task_and_a_counter_is_no_cluster():
    rows = one_model(200).with_columns(id=pl.col("id") % 10, task=pl.col("id") // 10)
    assert_same(cf.summary(rows), cf.summary(rows, cluster=""))
    rows = one_model(200).with_columns(sample_idx=pl.col("id") % 5, region_id=pl.col("id") % 40)
    assert_same(cf.summary(rows), cf.summary(rows, cluster=""))


@pytest.mark.filterwarnings("ignore:ece_bound_low is null")
def test_what_was_only_found_refuses_nothing():
    rows = one_model(600).with_columns(id=pl.when(pl.col("id") > 9).then(pl.col("id") // 2))
    assert cf.summary(rows, metrics="ece_low,ece_bound_low").row(0)[::2] == (600, None)
    with pytest.raises(cf.CalframeError, match="name a cluster"):
        cf.summary(rows, cluster="id")
    both = pl.concat(rows.with_columns(model=name) for name in (0, 1))
    assert cf.compare(both)["difference"].item() == near(0)
    assert cf.compare(both.with_columns(n=2), count="n")["difference"].item() == near(0)
    write("d/a.parquet", rows)
    write("d/b.parquet", rows.drop("id"))
    assert cf.summary("d")["count"].item() == 1200


def test_checkpoints_that_belong_to_one_model_each_are_asked_about(ask):
    rows = pl.concat(one_model(100, at).with_columns(model=at // 2, checkpoint=at) for at in range(4))
    result = ask(f"rank {write('d.parquet', rows)}")
    result.refuses("'checkpoint' is kept apart")
    assert len(result.suggestions) == 3


@pytest.mark.parametrize("flags", ["--by seed --runs seed", "--by seed --pool seed", "--runs seed --average seed"])
def test_a_column_has_one_role(ask, flags):
    ask(f"summary {write('d.parquet', stacked('seed', 0, 1))} {flags}").refuses("'seed' is given to both")


def test_by_the_true_label_there_is_no_direction(ask, run):
    rng = np.random.default_rng(0)
    chance = rng.beta(1, 6, 4000)
    write("d.parquet", pl.DataFrame({"probs": np.column_stack([1 - chance, chance]), "label": rng.binomial(1, chance)}))
    result = ask("summary d.parquet --by label --metrics ece,direction")
    assert result.column("direction") == [None, None]
    assert result.column("ece")[1] > 0.5
    assert "other class" not in result.err
    assert ["--by predicted" in result.suggestions[0], "--classwise" in result.suggestions[1]] == [True, True]
    assert [run(each).column("direction") for each in result.suggestions] == [["within noise"] * 2] * 2


@pytest.mark.parametrize("form", ["csv", "parquet", "jsonl"])
def test_a_baseline_may_lack_the_seed_or_the_model(form):
    def save(rows, name):
        {"csv": rows.write_csv, "jsonl": rows.write_ndjson, "parquet": rows.write_parquet}[form](f"{name}.{form}")
        return f"{name}.{form}"

    new, old = save(stacked("seed", 0, 1), "new"), save(RIGHT, "old")
    assert errors([new, old]) == errors([new, old], runs="seed") == [(new, 2, 0.5), (old, 1, 0.5)]
    against = cf.gate(new, against=old, margin=1, runs="seed")
    assert against.select("runs_baseline", "runs_candidate").row(0) == (1, 2)
    assert errors([save(WRONG.with_columns(model=pl.lit("a")), "named"), old]) == [(None, 0.5), ("a", 0.5)]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_files_may_spell_the_model_in_another_letter_case(run, form):
    for name, rows in (("a", RIGHT.rename({"id": "ID"})), ("b", WRONG)):
        rows = rows.with_columns(pl.lit(name).alias("Model" if name == "a" else "model"))
        write(f"d/{name}.{form}", rows.write_csv() if form == "csv" else rows)
    assert errors("d") == [("a", 0.5), ("b", 0.5)]
    assert run("fit d --method platt -o m.json").code == 0
    assert run(f"apply m.json {'d/b.csv' if form == 'csv' else 'd'} -o out.csv").code == 0


@pytest.mark.filterwarnings("ignore::calframe.CalframeWarning")
def test_apply_keeps_the_files_that_were_models_apart_and_takes_the_fits_own_input():
    write("d/new.parquet", pl.concat(one_model(300, at).with_columns(seed=at) for at in (0, 1)))
    write("d/old.parquet", one_model(300, 2))
    applied = cf.fit("d", method="platt").apply("d")
    assert cf.summary(applied, score="calibrated_score").select("file", "runs").rows() == [
        ("new.parquet", 2),
        ("old.parquet", 1),
    ]


def test_a_users_payment_methods_and_steps_are_no_models():
    rng = np.random.default_rng(0)
    rows = one_model(2000).select(
        "score",
        "correct",
        user_id=pl.col("id") // 5,
        method=rng.choice(["card", "cash", "wire"], 2000),
        step=pl.col("id") % 700,
    )
    assert_same(cf.summary(rows), cf.summary(rows.select("score", "correct")))


def test_a_checkpoint_for_each_run_hides_neither_the_seed_nor_the_model():
    rows = pl.concat(stacked("seed", 0, 1).with_columns(model=pl.lit(name)) for name in "ab")
    rows = rows.with_columns(checkpoint=pl.format("{}-{}", "model", "seed"))
    for options in ({}, {"pool": "checkpoint"}, {"runs": "checkpoint"}, {"by": "model"}):
        assert errors(rows, **options) == [("a", 2, 0.5), ("b", 2, 0.5)]


def test_seeds_of_unequal_size_without_ids_are_asked_about(ask, run):
    rows = stacked("seed", 0, 1).drop("id")
    result = ask(f"summary {write('d.parquet', rows.head(1750))}")
    result.refuses("no id shows")
    assert [run(each).column("ece") for each in result.suggestions] == [[0.5], near([1 / 14])]
    assert errors(
        rows.with_columns(score=pl.when(pl.int_range(2000) < 1750).then(0.5).otherwise(0.1)), where="score > 0.2"
    ) == [(2, 0.5)]
    assert errors(
        pl.DataFrame({"seed": [0, 1, 1], "score": 0.5, "correct": [1, 0, 0], "n": [10, 5, 5]}), count="n"
    ) == [(2, 0.5)]


def test_the_many_trials_of_a_study_are_no_runs():
    rows = one_model(2000).select("score", "correct", subject_id=pl.col("id") // 50, trial=pl.col("id") % 50)
    assert_same(cf.summary(rows), cf.summary(rows.drop("trial")))


def test_a_trend_offers_to_follow_a_rollout_as_one(ask, run):
    rows = pl.concat([one_model(4000, power=1), one_model(4000, 1, power=6)]).drop("id").with_row_index("at")
    write("d.parquet", rows.with_columns(day=pl.col("at") // 1000, model_version=pl.col("at") // 4000))
    assert "worse" in run(ask("trend d.parquet --over day").suggestion_for("follow them as one")).column("status")


def test_apply_says_how_to_give_a_key_that_the_fit_found(run):
    cf.fit(pl.concat(one_model(300).with_columns(model=pl.lit(name)) for name in "ab"), method="platt").save("m.json")
    result = run(f"apply m.json {write('d.parquet', RIGHT)} -o out.parquet")
    result.refuses("a map for each value of 'model'")
    derive = result.err.partition("give it as ")[2].rstrip(".\n").replace("NAME", "a")
    assert run(f"apply m.json d.parquet -o out.parquet {derive}").code == 0


def test_a_report_asks_for_one_split():
    with pytest.raises(cf.CalframeError, match="several splits"):
        cf.write_report(stacked("part", "train", "test"), "r.html")
