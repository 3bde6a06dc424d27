"""Tables for people: the terminal, `--pivot`, Markdown and LaTeX."""

import re
from pathlib import Path

import polars as pl
import pytest

import calframe as cf
from tests.rows import DIGITS, LOANS, ROOT, frame, lopsided, near, write

SWEEP = ROOT / "data/sweep"
RULE = re.compile("^─", re.M)


def cells_of(markdown):
    titles, _, *rows = (line[2:-2].split(" | ") for line in markdown.splitlines() if line.startswith("|"))
    return {(row[0], title): cell for row in rows for title, cell in zip(titles[1:], row[1:], strict=True)}


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize(
    "source",
    [
        DIGITS,
        f"{SWEEP} --by dataset",
        f"{SWEEP} --average dataset",
        f"{LOANS} --label defaulted --invalid drop",
        f"{DIGITS} --derive \"model = model || '/Llama-3.1-70B-Instruct-Turbo'\"",
    ],
)
def test_the_default_summary_is_one_block_of_80_columns(run, source):
    out = run(f"summary {source}").out
    assert len(RULE.findall(out)) == 1
    assert max(map(len, out.splitlines())) <= 80
    assert all(word in out for word in ("count", "ece", "95% interval", "direction", "More with --metrics"))


def test_a_wide_terminal_gets_every_default_column(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "140")
    out = run(f"summary {DIGITS}").out
    assert "mce_count" in out
    assert "More with" not in out


def test_only_a_terminal_gets_blocks(run, request):
    assert len(RULE.findall(run(f"compare {SWEEP}").out)) == 1
    request.getfixturevalue("terminal")
    assert len(RULE.findall(run(f"compare {SWEEP}").out)) > 1


def test_a_long_comparison_leads_with_verdicts_and_counts_them(run, ask):
    out, stored = run(f"compare {SWEEP} --by dataset").out, ask(f"compare {SWEEP} --by dataset").column("verdict")
    shown = re.findall("better|worse|undecided", out)[:-3]
    assert shown == sorted(stored, key="undecided".__eq__) != stored
    assert out.endswith("2 better, 4 worse, 3 undecided.\n")


@pytest.mark.parametrize("command", ["summary --metrics", "rank --metric"])
@pytest.mark.parametrize("metric", ["ece", "accuracy"])
def test_a_pivot_has_ranks_figures_and_verdicts(run, command, metric):
    shown = cells_of(run(f"{command} {metric} {SWEEP} --pivot dataset --digits 3 --format markdown").out)
    ranked = cf.rank(SWEEP, by="dataset", metric=metric).select(
        "model", "dataset", metric, f"{metric}_sd", "tied_with_best"
    )
    assert shown == {
        (model, dataset): ("**{}**" if is_best else "{}").format(f"{mean:.3f} ± {spread:.3f}")
        for model, dataset, mean, spread, is_best in ranked.rows()
    }
    turned = cells_of(run(f"{command} {metric} {SWEEP} --by dataset --pivot model --digits 3 --format markdown").out)
    assert turned == {(dataset, model): cell for (model, dataset), cell in shown.items()}


def test_a_pivot_for_programs_has_numbers(ask):
    first, *_ = ask(f"summary {SWEEP} --pivot dataset").rows
    expected = cf.summary(SWEEP, by="dataset").row(2, named=True)
    assert list(first) == ["model", "cancer", "cancer_sd", "digits", "digits_sd", "wine", "wine_sd"]
    assert (first["wine"], first["wine_sd"]) == near((expected["ece"], expected["ece_sd"]))
    assert ask(f"summary {SWEEP} --pivot dataset --digits 2").rows[0]["wine"] == 0.08


def test_a_pivot_keeps_natural_order_nulls_and_gaps(run):
    write("d.parquet", frame([0.75] * 4, [1, 0, 1, 1], model=list("aaab"), size=["v10", None, "v9", "null"]))
    lines = run("summary d.parquet --by model --pivot size --digits 2").out.splitlines()
    assert [line.split() for line in lines[-4:] if "─" not in line] == [
        ["model", "null", '"null"', "v9", "v10"],
        ["a", "0.75", "-", "0.25", "0.25"],
        ["b", "-", "0.25", "-", "-"],
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [("--metrics mce", "rank can judge"), ("--where \"model = 'logistic' OR example_id > 99\"", "rows differ")],
)
def test_nothing_is_bold_without_verdicts_on_the_same_figures(run, options, words):
    result = run(f"summary {DIGITS} --derive 'half = example_id % 2' --pivot half {options} --format markdown")
    assert len(cells_of(result.out)) == 8
    assert "**" not in result.out
    assert words in result.err


def test_latex_keeps_users_text_as_text(run):
    names = pl.col("model").replace({"a": r"[a] \input{x} 5% & $_^~#", "b": "*b--c <|>", "c": "c\n\\end{tabular}"})
    write("d.parquet", lopsided().with_columns(names))
    assert run("summary d.parquet --pivot category --where \"model <> '^^M'\" -o t.tex").code == 0
    heading, _, begin, _, titles, _, *rows, bottom, _ = Path("t.tex").read_text().splitlines()
    assert [row.split(" & ")[0] for row in rows] == [
        r"{*}b-{}-c \textless{}\textbar{}\textgreater{}",
        r"{[}a] \textbackslash{}input\{x\} 5\% \& \$\_\textasciicircum{}\textasciitilde{}\#",
        r"c\textbackslash{}n\textbackslash{}end\{tabular\}",
    ]
    assert (begin, titles, bottom) == (r"\begin{tabular}{lrrrr}", r"model & 0 & 1 & 2 & 3 \\", r"\bottomrule")
    assert "^^" not in heading


def test_any_table_takes_latex_and_digits(run, ask):
    assert r"$-$0.15 & $-$0.16 to $-$0.14 & better" in run(f"compare {SWEEP} --format latex --digits 2").out
    assert r"$\infty$" in run(f"summary {DIGITS} --metrics log_loss --format latex").out
    rounded = ask(f"threshold {DIGITS} --accuracy 0.99 --digits 1").rows[0]
    assert (rounded["coverage"], rounded["threshold"]) == (0.9, near(0.84021163, 1e-8))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--pivot label --metrics ece,brier", "one metric"),
        ("--pivot example_id", "up to 200"),
        ("--derive \"k = 'model'\" --pivot k --format csv", "one name"),
        ("--digits 16", "from 0 to 15"),
        ("--digit 3", "Did you mean --digits?"),
    ],
)
def test_a_table_that_cannot_be_made_is_refused(run, options, words):
    run(f"summary {DIGITS} {options}").refuses(words)


@pytest.mark.parametrize(
    "line",
    [
        f"curve {DIGITS} --min-count 3",
        f"fit {DIGITS} --out x --method auto -o m.json",
        "match coco a b --score s -o m.csv",
    ],
)
def test_another_commands_option_is_not_taken_for_a_typo(run, line):
    result = run(line)
    result.refuses("has no option")
    assert "Did you mean" not in result.err


@pytest.mark.parametrize("source", ["runs.parquet", f"{SWEEP}/model=forest", "runs.parquet --runs seed"])
def test_comparing_the_runs_of_one_model_suggests_a_command_that_works(run, source):
    write("runs.parquet", pl.read_parquet(SWEEP).filter(model="forest", dataset="wine").drop("model"))
    assert run(f"compare {source}").suggestion_for("To compare the runs").endswith("--across seed")


def test_bold_goes_to_rival_models_wherever_they_share_their_rows(run):
    def bold(options):
        result = run(f"summary {options} --format markdown")
        assert "warning" not in result.err
        return {cell for cell, text in cells_of(result.out).items() if "**" in text}

    assert ("forest", "digits") in bold(f"{SWEEP} --pivot dataset --metrics auc")
    assert bold(f"{SWEEP}/model=forest --by dataset --pivot seed") == set()
    rows = pl.read_parquet(SWEEP).rename({"model": "method"})
    write("d.parquet", rows.remove(method="forest", dataset="wine", example_id=0))
    assert {dataset for _, dataset in bold("d.parquet --by method --pivot dataset")} == {"cancer", "digits"}
