"""`gate`: limits, rules, and a margin against an older dump."""

import polars as pl
import pytest

import calframe as cf
from tests.analysis.examples import DAY, GOOD, SOME
from tests.rows import DIGITS, LOANS, lopsided, near, one_model, write

NO_EVENTS = SOME.with_columns(correct=False)


@pytest.mark.parametrize(
    ("flags", "verdict", "code"),
    [
        ("--max-ece 0.2", "pass", 0),
        ("--max-ece 0.001", "fail", 1),
        ("--max-ece 0.045", "undecided", 0),
        ("--max-ece 0.045 --strict", "undecided", 1),
        ("--max-ece 0.03", "undecided", 1),
    ],
)
def test_the_exit_code_follows_the_verdict(run, flags, verdict, code):
    write("d.parquet", one_model())
    result = run(f"gate d.parquet {flags} --format csv")
    assert result.code == code
    assert result.out.split(",")[-1].strip() == verdict


def test_a_gate_against_an_older_dump(run):
    write("old.parquet", one_model(8000, power=1).cast({"category": pl.Int8}))
    write("new.parquet", one_model(8000, power=2))
    assert run("gate new.parquet --against old.parquet --margin 0.01 --id id --by category").code == 1
    assert run("gate old.parquet --against new.parquet --margin 0.01 --id id --by category --strict").code == 0
    run("gate new.parquet --against old.parquet").refuses("--margin")


@pytest.mark.filterwarnings("ignore:The models' examples differ")
@pytest.mark.parametrize("by", [None, "category"])
def test_what_is_empty_or_has_vanished_never_passes(by):
    rows = one_model()
    for new, options in [
        (rows.clear(), {"max_ece": 1}),
        (rows.clear(), {"against": rows, "margin": 1, "id": "id"}),
        (rows, {"against": rows.clear(), "margin": 1}),
        (rows.clear(), {"against": rows.clear(), "margin": 1}),
    ]:
        with pytest.warns(cf.CalframeWarning, match="cannot pass"):
            assert set(cf.gate(new, by=by, **options)["verdict"]) == {"fail"}
    with pytest.warns(cf.CalframeWarning, match="cannot pass"):
        table = cf.gate(
            rows.filter(pl.col("category") > 0), against=rows.filter(pl.col("category") < 3), margin=1, by="category"
        )
    assert table["verdict"].to_list() == ["fail", "pass", "pass", "undecided"]


def test_the_same_predictions_pass_a_margin_of_0_however_they_were_saved(run):
    # So far off that the ECE has no bias to allow for.
    rows = lopsided().with_columns(score=pl.col("score") / 11)
    write("new.parquet", rows.rename({"score": "confidence"}))
    for seed in range(5):
        write(
            "old.parquet", rows.sample(fraction=1, shuffle=True, seed=seed).with_columns(pl.col("id").cast(pl.String))
        )
        result = run("gate new.parquet --against old.parquet --margin 0 --id id --strict --format json")
        assert result.rows[0]["difference_low"] == near(0)
        assert "differ in" not in result.err


def test_a_dump_does_not_differ_from_its_own_tally(run, ask):
    assert run(f"tally {DIGITS} --by model -o old.parquet").code == 0
    for sides in (f"{DIGITS} --against old.parquet", f"old.parquet --against {DIGITS}"):
        result = ask(f"gate {sides} --by model --probs probs --label label --margin 0.1")
        assert result.column("difference") == near([0] * 4, 1e-6)
        assert result.column("verdict") == ["pass"] * 4


def test_rules_hold_in_every_group(ask):
    line = f"gate {LOANS} --label defaulted --where \"model = 'current'\" --by region"
    line += " --require 'auc >= 0.7' --require '1.2 >= oe_ratio'"
    result = ask(line)
    table = pl.read_json(result.out.encode())
    assert result.code == 1
    assert table.columns == ["region", "rule", "count", "value", "low", "high", "verdict"]
    assert table.filter(pl.col("verdict") != "pass").select("region", "rule", "verdict").rows() == [
        ("south", "oe_ratio <= 1.2", "fail")
    ]


def test_a_rule_that_the_interval_straddles_is_undecided(run):
    write("d.parquet", GOOD)
    assert cf.gate(GOOD, require="0.99 <= slope <= 2", max_ece=0.5).select("rule", "verdict").rows() == [
        ("ece <= 0.5", "pass"),
        ("slope >= 0.99", "undecided"),
        ("slope <= 2", "pass"),
    ]
    assert [run(f"gate d.parquet --require 'slope >= 0.99' {strict}").code for strict in ("", "--strict")] == [0, 1]
    with pytest.warns(cf.CalframeWarning, match="cannot pass"):
        assert cf.gate(GOOD.clear(), require="auc >= 0.5", by="category")["verdict"].item() == "fail"


@pytest.mark.parametrize("rule", ["auc", "auc = 0.8", "ici <= 0.1", "auc >= high", "0.1 < auc < x", ""])
def test_a_rule_that_cannot_be_used_lists_those_that_can(rule):
    with pytest.raises(cf.CalframeError, match=r"with an interval are.*'oe_ratio'"):
        cf.gate(GOOD, require=rule)


def test_a_gate_fails_if_its_figure_is_undefined_in_every_group(run):
    write("none.parquet", NO_EVENTS)
    assert run("gate none.parquet --require 'auc >= 0.8'").code == 1
    assert run("gate none.parquet --against none.parquet --metric auc --margin 0.1").code == 1
    write("some.parquet", SOME.with_columns(correct=pl.col("correct") & (DAY > 0)))
    result = run("gate some.parquet --require 'auc >= 0.5' --by day")
    assert result.code == 1
    assert "2 pass, 0 fail, 1 undecided" in result.out
    assert "auc is undefined in 1 of 3 groups (0)" in result.err


def test_a_gate_can_limit_the_share_of_dropped_rows():
    rows = SOME.with_columns(pl.when(pl.int_range(300) >= 6).then("score"))
    found = cf.gate(rows, require="dropped_share <= 5%", by="day", invalid="drop")
    assert found.select("value", "low", "verdict").rows() == [
        (0.06, None, "fail"),
        (0, None, "pass"),
        (0, None, "pass"),
    ]
