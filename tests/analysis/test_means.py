"""Means over runs and categories, against the formulas of docs/methods.md."""

import re

import numpy as np
import polars as pl
import pytest
from scipy import stats

import calframe as cf
from calframe.engine import budget
from tests.analysis.examples import interval_by_formula, jackknife
from tests.rows import ON_ANY_ROWS, assert_same, frame, near, one_model, write

Z = stats.norm.ppf(0.975)
N = 3000


def sweep(**powers):
    """For each model, a run for each power."""
    return pl.concat(
        one_model(N, seed, power).with_columns(model=pl.lit(name), seed=seed, category=pl.col("id") % 4)
        for name, own in powers.items()
        for seed, power in enumerate(own)
    )


SWEEP = sweep(a=[3, 3.3, 3.8], b=[2, 2.4])
A = SWEEP.filter(model="a")


def by_formula(rows, *keys):
    parts = [interval_by_formula(part, clustered=False) for part in rows.partition_by(*keys)]
    return [*(np.array([part[at] for part in parts]) for at in range(3)), [part[3] for part in parts]]


def test_seeds_that_cancel_do_not_make_a_model_first():
    right = {("a", 0): 750, ("a", 1): 950, ("b", 0): 790, ("b", 1): 790}
    rows = pl.concat(
        frame(0.85, np.arange(1000) < count, id=np.arange(1000), model=model, seed=seed)
        for (model, seed), count in right.items()
    )
    board = cf.rank(rows)
    assert board.select("model", "runs", "ece", "ece_sd").rows() == [
        ("b", 2, near(0.06), near(0)),
        ("a", 2, near(0.1), near(0)),
    ]


def test_one_models_interval_allows_for_its_runs():
    ece, bias, variance, _ = by_formula(A, "seed")
    between = stats.t.ppf(0.975, 2) ** 2 * ece.var(ddof=1) / 3
    low = ece.mean() - bias.mean() - np.sqrt(Z**2 * variance.mean() / N**2 + between)
    high = ece.mean() + np.sqrt(Z**2 * (variance.mean() + 4) / N**2 + between)
    found = cf.summary(A).select("count", "runs", "ece", "ece_sd", "ece_low", "ece_high")
    assert found.row(0) == near((3 * N, 3, ece.mean(), ece.std(ddof=1), low, high))


def test_two_miscalibrated_runs_have_a_direction_though_their_interval_reaches_0():
    assert cf.summary(SWEEP.filter(model="b"), metrics="ece_low,direction").row(0)[2:] == (0, "overconfident")


@pytest.mark.parametrize("runs_of_b", [3, 2, 1])
def test_a_difference_allows_for_both_models_runs_and_one_run_borrows(runs_of_b):
    rows = sweep(a=[3, 3.3, 3.8], b=[2, 2.4, 2.1][:runs_of_b])
    (a, bias_a, _, without_a), (b, bias_b, _, without_b) = (
        by_formula(rows.filter(model=name), "seed") for name in "ab"
    )
    freedom = interval_by_formula(A.filter(seed=0), clustered=False)[4]
    paired = jackknife(np.mean(without_b, 0) - np.mean(without_a, 0)) + (4 / N) ** 2
    of_b = (b.var(ddof=1) / runs_of_b, runs_of_b - 1) if runs_of_b > 1 else (a.var(ddof=1), 2)
    parts = [(paired, freedom), (a.var(ddof=1) / 3, 2), of_b]
    variance = sum(part for part, _ in parts)
    freedom = variance / (paired / freedom + (variance - paired) / min(2, of_b[1]))
    if runs_of_b == 3:
        freedom = variance**2 / sum(part**2 / own for part, own in parts)
    difference, gap = b.mean() - a.mean(), 7 / 6 * (bias_b.mean() - bias_a.mean())
    half = stats.t.ppf(0.975, freedom) * np.sqrt(variance)
    p_value = 2 * stats.t.sf((-difference + min(gap, 0)) / np.sqrt(variance), freedom)
    found = cf.compare(rows).select("difference_low", "difference_high", "p_value").row(0)
    assert found == near((difference - max(gap, 0) - half, difference - min(gap, 0) + half, p_value), 1e-9)


def test_the_mean_over_categories_follows_its_formula():
    rows = one_model(N, power=3).with_columns(category=(pl.col("id") + 30).log().floor())
    ece, bias, variance, _ = by_formula(rows, "category")
    sizes = np.array([part.height for part in rows.partition_by("category")])
    cells = rows.select("category", (pl.col("score") * 10).floor().clip(0, 9)).n_unique()
    raised = bias.mean() * (1 + (1 - np.sqrt(20 / cells)) / 6)
    low, high = (Z * np.sqrt(((variance + floor) / sizes**2).sum()) / len(sizes) for floor in (0, 4))
    assert cells > 20
    found = cf.summary(rows, average="category").select("groups", "ece", "ece_low", "ece_high").row(0)
    assert found == near((len(sizes), ece.mean(), ece.mean() - raised - low, ece.mean() + high))


@pytest.mark.parametrize("options", [{}, {"weight": pl.col("id") % 3 + 1}, {"strategy": "quantile"}])
def test_every_figure_is_the_mean_of_the_finer_ones(options):
    names = [
        name for name in ON_ANY_ROWS if not name.endswith(("_low", "_high", "_p", "_count", "direction", "saturated"))
    ]
    rows = SWEEP.filter(pl.col("id") < 600)
    fine = cf.summary(rows, by=["model", "seed", "category"], metrics=names, **options)
    runs = fine.group_by("model", "seed").agg(pl.col(names).mean())
    expected = runs.group_by("model").agg(pl.col(names).mean(), pl.col(names).std().name.suffix("_sd")).sort("model")
    found = cf.summary(rows, average="category", metrics=expected.columns[1:], **options)
    assert_same(found.select(expected.columns), expected, 1e-7)


def test_one_run_and_one_category_change_nothing():
    rows = one_model(600).with_columns(seed=0, all=0)
    found = cf.summary(rows, runs="seed", average="all", metrics=ON_ANY_ROWS).drop("runs", "groups")
    assert_same(found, cf.summary(rows, metrics=ON_ANY_ROWS), 1e-9)
    assert cf.summary(rows, metrics="ece_sd")["ece_sd"].item() is None


def test_a_means_p_value_is_bonferronis():
    rows = sweep(a=[1, 1.1, 1])
    each = cf.summary(rows, by="seed", metrics="spiegelhalter_p")["spiegelhalter_p"]
    assert cf.summary(rows, metrics="spiegelhalter_p")["spiegelhalter_p"].item() == near(min(1, 3 * each.min()))


def test_lazy_rows_tallies_and_shards_give_the_same_means(monkeypatch):
    expected = cf.summary(SWEEP, average="category")
    assert_same(cf.summary(SWEEP.lazy(), average="category").collect(), expected)
    assert_same(cf.summary(cf.tally(SWEEP, by="category"), average="category"), expected)
    board = cf.rank(SWEEP.filter(seed=0), average="category")
    monkeypatch.setattr(budget, "CELL_BUDGET", 2000)
    assert_same(cf.rank(SWEEP.filter(seed=0), average="category"), board)


def test_the_two_classes_of_a_vector_tell_no_more_than_one():
    rows = one_model(N, power=3).select(
        probs=pl.concat_list(1 - pl.col("score"), "score"), label=pl.col("correct").cast(int)
    )
    one = cf.summary(rows, classwise=True).row(1, named=True)
    for data in (rows, cf.tally(rows, classwise=True)):
        mean = cf.summary(data, average="class").row(0, named=True)
        assert mean["ece"] == near(one["ece"])
        assert mean["ece_high"] - mean["ece"] == pytest.approx(one["ece_high"] - one["ece"], rel=0.15)


def test_the_same_examples_in_every_category_tell_no_more_than_once():
    once = one_model(N, power=3)
    copies = pl.concat(once.with_columns(corruption=at) for at in range(9))
    widths = [
        each["ece_high"].item() - each["ece"].item()
        for each in (cf.summary(once), cf.summary(copies, average="corruption"))
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.15)


def test_small_groups_are_pointed_out_and_can_be_left_out(ask, run):
    write("d.parquet", one_model(600).with_columns(category=pl.col("id").clip(0, 5) + pl.col("id") // 300))
    result = run(ask("summary d.parquet --average category").suggestion_for("To leave them out"))
    assert (result.column("groups"), result.column("count")) == ([2], [595])
    assert "Left out 5 of 7 groups by 'category'" in result.err
    assert ask("summary d.parquet --by category --min-count 100").column("category") == [5, 6]
    assert ask("summary d.parquet --average category --min-count 1000").column("ece") == [None]
    assert ask("gate d.parquet --average category --min-count 1000 --max-ece 0.5").code == 1
    assert ask("gate d.parquet --by category --min-count 1000 --max-ece 0.5").code == 1


def test_a_mean_says_which_groups_lack_its_figure():
    rows = one_model(600).with_columns(correct=pl.col("correct") | (pl.col("category") == 0))
    with pytest.warns(cf.CalframeWarning, match="auc leaves out some groups by 'category'.*: 0"):
        found = cf.summary(rows, average="category", metrics="auc")["auc"].item()
    assert found == near(cf.summary(rows, by="category", metrics="auc")["auc"].mean())


def test_a_gate_judges_the_mean():
    summary = cf.summary(A, average="category")
    verdicts = cf.gate(A, average="category", require=[f"ece <= {summary['ece_high'].item() + 1e-6}"])
    assert verdicts.select("runs", "groups", "value", "verdict").row(0) == (3, 4, near(summary["ece"].item()), "pass")
    against = cf.gate(SWEEP.filter(model="b"), against=A, margin=0.5)
    assert against["difference"].item() == near(cf.compare(SWEEP)["difference"].item())


@pytest.mark.slow
def test_the_report_and_the_charts_take_a_models_runs_as_one(tmp_path):
    ece = cf.summary(SWEEP)["ece"]
    chart = cf.plot.reliability(cf.calibration_curve(SWEEP)).to_dict()
    captions = [rows for rows in chart["datasets"].values() if "ece" in rows[0] and len(rows) == 2]
    assert [[row["ece"] for row in rows] for rows in captions] == [near(ece.to_list())]
    cf.write_report(SWEEP, "r.html", average="category")
    page, means = (tmp_path / "r.html").read_text(), cf.summary(SWEEP, average="category")
    for own, low in means.select("ece", "ece_low").rows():
        # The figure stands in the leaderboard, and again beside those under other bins.
        assert f"{low:.4f}" in page
        assert page.count(f">{own:.4f}") >= 2


def test_clusters_raise_the_noise_floor_by_the_design_effect():
    rows = frame(0.8, [True, False] * 50, example_id=[1, 2] * 50)
    with pytest.warns(cf.CalframeWarning, match="fewer than 30"):
        found = cf.summary(rows, metrics="noise_floor,debiased_l2").row(0)
    # The clusters' residuals are 10 and -40, and the rows' squares add up to 34.
    assert found[1:] == (near(np.sqrt(2 / np.pi * 16 * 2500 / 34) / 100), 0)
    assert cf.summary(rows, metrics="noise_floor", cluster="")["noise_floor"].item() == near(
        np.sqrt(2 / np.pi * 16) / 100
    )


def test_arrays_name_runs_and_categories():
    found = cf.summary(
        score=A["score"], correct=A["correct"], runs=A["seed"].to_numpy(), average=A["category"].to_numpy()
    )
    assert_same(found, cf.summary(A.drop("id"), average="category"))


@pytest.mark.parametrize("layout", ["wide", "vectors"])
def test_copies_of_a_run_without_ids_tell_no_more_than_one(layout):
    rows = one_model(N, power=3).select("score", "correct", other=pl.col("score").pow(2))
    options = {"score": ["score", "other"]}
    if layout == "vectors":
        vectors = (
            rows.select(model=at, probs=pl.concat_list(1 - pl.col(name), name), label=pl.col("correct").cast(int))
            for at, name in enumerate(options["score"])
        )
        rows, options = pl.concat(vectors), {"average": "class"}
    once, often = (
        cf.compare(pl.concat(rows.with_columns(seed=at) for at in range(runs)), metric="brier", **options)
        for runs in (1, 9)
    )
    widths = [(each["difference_high"] - each["difference_low"]).item() for each in (once, often)]
    assert widths[1] == pytest.approx(widths[0], rel=0.3)


@pytest.mark.parametrize("command", ["summary", "rank"])
def test_a_run_that_stopped_early_is_asked_about(ask, run, command):
    write("d.parquet", SWEEP.filter((pl.col("seed") < 2) | (pl.col("id") < 300)))
    result = ask(f"{command} d.parquet")
    result.refuses("'seed' is '2', a run has 300 rows, and another has 3,000")
    without = run(result.suggestion_for("leave such runs out"))
    assert "Left out 1 of 5 runs" in without.err
    assert sorted(without.column("ece")) == near(sorted(cf.summary(SWEEP.filter(pl.col("seed") < 2))["ece"]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Left out . of .* runs")
@pytest.mark.parametrize("options", [{"min_count": 301, "on": "category"}, {"min_count": 100, "average": "category"}])
def test_a_run_that_is_left_out_is_in_no_part_of_the_report(tmp_path, options):
    is_short = (pl.col("model") == "a") & (pl.col("seed") == 0)
    pages = []
    for rows in (SWEEP.filter(~is_short | (pl.col("id") < 300)), SWEEP.filter(~is_short)):
        cf.write_report(rows, "r.html", **options)
        pages.append(re.findall(r">(-?\d\.\d{4})\b", (tmp_path / "r.html").read_text()))
    assert len(pages[0]) > 20
    assert pages[0] == pages[1]


def test_a_gate_does_not_pass_a_mean_that_lost_a_group(ask):
    write("old.parquet", A)
    write("new.parquet", A.filter(pl.col("category") > 0))
    write("nan.parquet", A.with_columns(score=pl.when(pl.col("category") > 0).then("score")))
    for flags in ("{} --against old.parquet --margin 0.5", "{} --max-ece 0.5"):
        codes = [
            ask(f"gate {flags.format(name)} --average category --invalid drop").code
            for name in ("old.parquet", "nan.parquet")
        ]
        assert codes == [0, 1]
    assert '"fail"' in ask("gate new.parquet --against old.parquet --margin 0.5 --average category").out
    assert ask("gate old.parquet --against new.parquet --margin 0.5 --average category").code == 0


def test_a_run_that_bad_rows_have_emptied_is_not_overlooked(ask):
    def without(condition):
        return A.with_columns(score=pl.when(~condition).then("score"))

    write("old.parquet", A)
    write("none.parquet", without(pl.col("seed") == 2))
    write("few.parquet", without((pl.col("seed") == 2) & (pl.col("id") >= 30)))
    write("part.parquet", without(pl.col("category") == 0))
    emptied = ask("gate none.parquet --against old.parquet --margin 0.5 --invalid drop")
    assert (emptied.code, "by 'seed', in which it is undefined: '2'" in emptied.err) == (1, True)
    ask("summary few.parquet --invalid drop").refuses("a run has 30 rows")
    assert ask("summary few.parquet --invalid drop --min-count 100").column("dropped") == [N - 30]
    assert ask("gate part.parquet --by category --max-ece 0.9 --invalid drop --min-count 100").code == 1


def test_rounding_does_not_decide_whether_models_have_as_many_runs():
    # Shares of 1/15 add up differently in each order. Every copy holds the same rows, and so has the same interval.
    rows = sweep(a=[3, 3.3, 3.8], b=[2, 2.4, 2.5]).with_columns(category=pl.col("id") % 5)
    copies = pl.concat(rows.with_columns(copy=copy) for copy in range(40))
    ends = cf.compare(copies, by="copy", average="category", metric="brier", per_group=True)["difference_high"]
    assert ends.min() == near(ends.max())
