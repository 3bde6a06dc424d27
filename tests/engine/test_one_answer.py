"""The same rows give the same figures, however they are stored and whichever way they are asked for."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import polars.selectors as cs
import pytest

import calframe as cf
from calframe.prepare.spec import Options
from tests.rows import DIGITS, assert_same, frame, lines, lopsided, near, write

ONE = frame([0.75], [True])
LONG = "score,correct\n" + "0.5,1\n" * 60_000


def test_a_condition_on_an_aggregate_sees_every_file(ask, monkeypatch):
    monkeypatch.setattr("calframe.io.dataset._LARGE_ROWS", 0)
    write("d/1.parquet", frame([0.9], [0], epoch=1))
    write("d/2.parquet", frame([0.75], [1], epoch=2))
    assert ask("summary d --where 'epoch = max(epoch)'").column("ece") == [0.25]


@pytest.mark.parametrize("source", ["d", "d.csv"])
def test_numbers_kept_as_typed_compare_and_sort_as_numbers(ask, source):
    values = ["1e-05", "0.5", "1.1", "1.10", "2.5", "10.0"]
    for value in values:
        write(f"d/t={value}/rows.parquet", ONE)
    lines(" / ".join(["t,score,correct", *(f"{value},0.75,1" for value in reversed(values))]))
    assert ask(f"summary {source} --by t").column("t") == values
    for where, kept in {
        "t < 3.0": values[:5],
        "3 > t AND t >= 1": values[2:5],
        "t = 1.10": ["1.10"],
        "t = '1.1'": ["1.1"],
        "t = 10": ["10.0"],
    }.items():
        assert ask(f'summary {source} --by t --where "{where}"').column("t") == kept


def test_a_scanned_csv_keeps_its_keys_apart_through_any_call():
    rows = cf.scan(lines("version,score,correct / 1.1,0.5,1 / 1.10,0.50,0"))
    assert cf.summary(rows.filter(pl.col("score") > 0), by="version").collect()["version"].to_list() == ["1.1", "1.10"]


def test_a_scanned_csv_has_types_that_hold_for_every_row():
    assert cf.scan(write("d.csv", LONG + "NA,1\n")).collect()["score"].null_count() == 1


@pytest.mark.parametrize(
    ("values", "where"),
    [
        ([date(2026, 1, 9), date(2026, 1, 10)], "key >= '2026-01-10'"),
        ([date(2026, 1, 9), date(2026, 1, 10)], "key IN ('2026-01-10', '2026-01-11')"),
        ([datetime(2026, 1, 9), datetime(2026, 1, 10, 5)], "key BETWEEN '2026-01-10' AND '2026-01-10 06:00:00'"),
        ([datetime(2026, 1, 9, tzinfo=UTC), datetime(2026, 1, 10, tzinfo=UTC)], "key >= '2026-01-10'"),
        (pl.Series(["cat", "dog"], dtype=pl.Categorical), "key LIKE 'd%'"),
        (pl.Series(["cat", "dog"], dtype=pl.Enum(["cat", "dog"])), "upper(key) = 'DOG'"),
        ([{"kind": "cat"}, {"kind": "dog"}], "key.kind = 'dog'"),
    ],
)
def test_a_condition_suits_its_columns_type(values, where):
    assert cf.summary(frame([0.1, 0.75], [1, 1], key=values), where=where)["ece"].item() == 0.25


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pl.Series([0.1], dtype=pl.Float32), [0.1]),
        ([datetime(2026, 1, 9, 5)], ["2026-01-09 05:00:00"]),
        ([0], [0.0]),
        ([date(2026, 1, 9)], ["2026-01-09"]),
    ],
)
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_key_in_two_types_is_one_group(first, second, kind):
    write("d/a.parquet", ONE.with_columns(key=pl.Series(first)))
    getattr(ONE.with_columns(key=pl.Series(second)), f"write_{kind}")(f"d/b.{kind}")
    assert cf.summary("d", by="key")["count"].to_list() == [2]


def test_a_time_that_is_none_names_its_file(ask):
    write("d/a.parquet", ONE.with_columns(key=datetime(2026, 1, 9)))
    write("d/b.parquet", ONE.with_columns(key=pl.lit("soon")))
    ask("summary d --by key").refuses("d/b.parquet")


@pytest.mark.slow
@pytest.mark.parametrize("values", [[timedelta(days=1), timedelta(hours=5)], [b"\xff", b"a"]])
def test_durations_and_bytes_are_keys_in_every_command(run, values):
    write("d.parquet", lopsided(400).with_columns(model=pl.lit(pl.Series(values)).gather(pl.col("id") % 2)))
    for line in (
        "summary --by model --format csv",
        "slices --on model --format json",
        "rank",
        "fit --by model --method platt -o maps.json",
        "apply maps.json -o out.parquet",
        "plot --by model -o p.svg",
        "report --by model -o r.html",
    ):
        result = run(f"{line} d.parquet")
        assert result.code == 0, result.err
    assert pl.read_parquet("out.parquet")["model"].unique().sort().equals(pl.Series(values).sort())
    assert cf.load_recalibrator("maps.json").report.height == 2


def test_0_and_0_point_0_are_one_label_and_one_key(ask):
    assert ask(f"summary {lines('score,label,predicted / 0.75,0,0.0 / 0.75,cat,cat')}").column("accuracy") == [1]
    rows = lopsided(power=3)
    fitted = cf.fit(rows, method="platt", by="category")
    assert fitted.apply(rows.cast({"category": pl.Float64}))["calibrated_score"].equals(
        fitted.apply(rows)["calibrated_score"]
    )


def test_a_tally_is_read_with_some_of_its_own_options():
    rows = lopsided()
    assert_same(
        cf.summary(cf.tally(rows, bins=15, edge_rule="right"), bins=15), cf.summary(rows, bins=15, edge_rule="right")
    )


@pytest.mark.parametrize(
    ("edit", "options", "words"),
    [
        ({}, {"score": "p"}, "Leave score= out"),
        ({}, {"where": "count > 100"}, "'count' is a sum"),
        ({}, {"by": "weight"}, "'weight' is a sum"),
        ({}, {"metrics": "brier_low"}, "brier_low needs the rows"),
        ({"sum_outcome": pl.col("weight") * 3}, {}, "'sum_outcome' must be at most"),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_what_a_tally_refuses_by_name(edit, options, words, lazy):
    sums = cf.tally(lopsided()).with_columns(**edit)
    with pytest.raises(cf.CalframeError, match=words):
        cf.summary(sums.lazy() if lazy else sums, **options).lazy().collect()


@pytest.mark.filterwarnings("ignore:On held-out rows")
@pytest.mark.parametrize("options", [{"method": "isotonic"}, {"method": "temperature", "probs": "probs"}])
def test_folds_depend_on_neither_order_nor_files(monkeypatch, options):
    monkeypatch.setattr("calframe.io.dataset._LARGE_ROWS", 0)
    rows = pl.read_parquet(DIGITS / "model=random_forest")
    for number, part in enumerate(rows.sample(fraction=1, shuffle=True, seed=0).iter_slices(260)):
        write(f"d/{number}.parquet", part)
    assert_same(cf.fit("d", **options).report, cf.fit(rows, **options).report, 1e-7)


def test_python_has_every_option_that_a_command_has(run):
    flags = run("summary --help").out
    assert [name for name in Options.__annotations__ if f"--{name.replace('_', '-')}" not in flags] == ["client"]
    with pytest.raises(TypeError, match="'bin'"):
        cf.summary(ONE, bin=3)
    with pytest.raises(TypeError, match="'level'"):
        cf.tally(ONE, level=0.9)


def test_python_reads_every_layout_and_guesses_alike(ask):
    for flags, options in {
        "--probs probs --classwise --by model": {"probs": "probs", "classwise": True, "by": "model"},
        "--label label --positive 3 --where 'label < 5' --pool model": {
            "label": "label",
            "positive": 3,
            "where": "label < 5",
            "pool": "model",
        },
    }.items():
        assert cf.summary(DIGITS, **options)["ece"].to_list() == near(ask(f"summary {DIGITS} {flags}").column("ece"))
    assert cf.summary(pl.DataFrame({"Conf": [0.75], "y_true": ["a"], "y_pred": ["a"]}))["ece"].item() == 0.25


def test_by_takes_selectors():
    rows = lopsided()
    assert_same(cf.summary(rows, by=[cs.string(), cs.starts_with("cat")]), cf.summary(rows, by=["model", "category"]))
