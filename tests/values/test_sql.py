"""A condition or a formula gives what the user sees in the table."""

import math
from datetime import date, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import calframe as cf
from tests.rows import frame, lines, near, pasted, write
from tests.values.stores import FORMATS, store

TOKYO = [datetime(2026, 5, day, 3, tzinfo=ZoneInfo("Asia/Tokyo")) for day in (3, 4)]


def table(values, kind="parquet", name="d"):
    size = len(values)
    return store(
        f"{name}.{kind}", {"id": list(range(size)), "x": values, "score": [0.75] * size, "correct": [1] * size}
    )


def kept(source, where, **options):
    return cf.summary(source, where=where, by="id", **options)["id"].to_list()


@pytest.mark.parametrize("kind", FORMATS)
def test_an_outcome_derived_from_yes_and_no(ask, kind):
    store(f"d.{kind}", {"score": [0.95, 0.25], "outcome": ["Yes", "No"]})
    assert ask(f"""summary d.{kind} --derive "correct = (outcome = 'Yes')" """).column("ece") == [near(0.15)]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("values", "where", "rows"),
    [
        (["yes", "no"], "x <> 'yes'", [1]),
        (["yes", "no"], "x IN ('yes')", [0]),
        (["yes", "no"], "x = true", [0]),
        (["yes", "no", "NA"], "x IS NOT NULL AND x = 0", [1]),
        ([True, False], "x = 'True'", [0]),
        (["2026-01-05T09:00:00", "2026-01-05T15:00:00"], "x >= '2026-01-05 12:00:00'", [1]),
        (["3/15/2026", "10/1/2026", "1/20/2027"], "x >= '2026-06-01'", [1, 2]),
        (TOKYO, "x < '2026-05-04'", [0]),
        (TOKYO, "x < '2026-05-03T18:00:00Z'", [0]),
        (TOKYO, "x <= '2026-05-03T20:00:00+02:00'", [0, 1]),
        ([1.0, math.nan], "x > 0.5", [0]),
        ([1.0, math.nan], "x IS NULL", [1]),
        (["9", "10"], "x > 9", [1]),
        ([9, 10], "x = '10'", [1]),
        (["1", "2", "10", "3+"], "x >= '2'", [1, 2, 3]),
        (["1", "2", "2A", "4", "V1"], "x BETWEEN '2' AND '3'", [1, 2]),
        (["01234", "10001", "90210"], "x >= '1' AND x < '2'", [1]),
        (["3.8", "3.9", "3.10"], "x >= '3.9'", [1, 2]),
        (["v1.2", "v1.9", "v1.10"], "x >= 'v1.9'", [1, 2]),
        (["1767225600000000001", "1767225600000000002"], "x > 1767225600000000001", [1]),
        (["01", "03"], "x + x = '0303'", [1]),
        (["NA", "2"], "COALESCE(x, x, '7') = 7", [0]),
        (["Y", "N", "U"], "NOT x", [1]),
        (["2026-01-31", "2026-02-01"], "x >= '20260201'", [1]),
        (TOKYO, "DATE(x) = '2026-05-04'", [1]),
        ([9, 10], "x <> 'unknown'", [0, 1]),
    ],
)
def test_a_condition_keeps_the_same_rows_in_any_format(kind, values, where, rows):
    assert kept(table(values, kind), where) == rows


def test_a_condition_on_a_joined_column_of_yes_and_no():
    lines("id,smoker / 0,yes / 1,no", "people.csv")
    assert kept(table([0, 0]), "smoker <> 'yes'", join="people.csv") == [1]


@pytest.mark.parametrize(("where", "count"), [("x = 'unknown'", 1), ("x = 1", 70_000), ("x > 0", 70_000)])
def test_a_late_word_among_numbers(where, count):
    write("d.csv", "x,score,correct\n" + "1,0.5,1\n" * 70_000 + "unknown,0.5,1\n")
    assert cf.summary("d.csv", where=where)["count"].item() == count


@pytest.mark.parametrize(
    ("values", "where"),
    [(["2026-01-01", "2026-01-02"], "x >= DATE '2026-01-02'"), (["false", "true"], "x"), (["0.5", "2.5"], "x > 1")],
)
def test_a_condition_on_folder_keys(values, where):
    for at, value in enumerate(values):
        write(f"d/x={value}/rows.parquet", frame([0.5], [1], id=[at]))
    assert kept("d", where) == [1]


@pytest.mark.parametrize(
    ("values", "where", "words"),
    [
        (["03/04/2026", "04/04/2026"], "x > '2026-03-20'", "day or the month first"),
        ([date(2026, 4, 3)], "x > '03/04/2026'", "day or the month first"),
        ([date(2026, 4, 3)], "x > 'soon'", "is not a date"),
        ([datetime(2026, 4, 3)], "x > '2026-04-01T00:00:00Z'", "has a time zone and 'x' has none"),
        ([1, 2], "x = 'many'", "only numbers"),
        (["a", "b"], "x > 3", "holds text"),
        (["2026-01-31"], "x > '2026-13-01'", "is not a date"),
        (["31/01/2026", "01/03/2026"], "x < '2026-04-31'", "is not a date"),
        (["31/01/2026", "01/03/2026"], "x >= '2026'", "is not a date"),
        (["2026/01/31", "2026/03/01"], "x < '2026-04-31'", "is not a date"),
        ([date(2026, 1, 3)], "x > 2026-02-01", "A date goes in single quotes: '2026-02-01'"),
        (["2026-01-03"], "x BETWEEN '2026-01-01' AND 2026-02-01", "A date goes in single quotes"),
        (["31/01/2026"], "x > 13/02/2026", "A date goes in single quotes"),
        (["1,234", "999"], "x > 500", "thousands separator"),
    ],
)
def test_a_comparison_that_cannot_be_made_says_why(values, where, words):
    with pytest.raises(cf.CalframeError, match=words):
        kept(table(values), where)


@pytest.mark.parametrize(
    ("values", "where"),
    [(["2026-03-31", "2026-05-01"], "x < '2026-04-31'"), (["2025/12/31", "2026/01/13"], "x < '2026'")],
)
def test_a_partial_or_impossible_date_orders_dates_that_start_with_the_year(values, where):
    assert kept(table(values), where) == [0]


def test_the_fix_for_thousands_separators_works():
    assert kept(table(["1,234", "999"]), "REPLACE(x, ',', '') > 1000") == [0]


def test_a_late_word_among_true_and_false():
    write("d.csv", "x,score,correct\n" + "true,0.5,1\n" * 70_000 + "maybe,0.5,1\n")
    assert cf.summary("d.csv", where="x = 'maybe'")["count"].item() == 1


@pytest.mark.parametrize("where", ["x BETWEEN 0.1 AND 0.3", "x IN (0.1, 0.3)", "x <= 0.3"])
def test_constants_are_as_narrow_as_a_float32(where):
    assert kept(pl.read_parquet(table([0.1, 0.3, 0.7])).cast({"x": pl.Float32}), where) == [0, 1]


def test_the_hinted_division_by_100_is_exact(ask):
    lines(" / ".join(["confidence,correct", *["95,1", "100,1"] * 100]))
    hint = pasted(ask("summary d.csv").err, "--derive")
    assert ask(f"threshold d.csv {hint} --accuracy 0.9").column("threshold") == [0.95]


def test_a_formula_on_a_column_that_is_also_a_key():
    lines("x,score,correct / 0.50,0.5,1 / 2.5,0.5,1")
    assert cf.summary("d.csv", derive={"twice": "x * 2"}, by=["x", "twice"]).select("x", "twice").rows() == [
        ("0.50", 1),
        ("2.5", 5),
    ]


def test_a_copy_of_a_key_keeps_its_spelling():
    lines("count,score,correct / 1.1,0.5,1 / 1.10,0.5,1")
    assert cf.summary("d.csv", derive={"own": '"count"'}, by="own")["own"].to_list() == ["1.1", "1.10"]


@pytest.mark.parametrize("where", [pl.col("x"), pl.col("x") == True, pl.col("x") == "yes"])  # noqa: E712
def test_an_expression_takes_a_csv_of_yes_and_no_as_booleans_or_as_text(where):
    assert kept(table(["yes", "no"], "csv"), where) == [0]


def test_an_outcome_expression_on_a_csv_of_yes_and_no():
    assert cf.summary(table(["yes", "no", "no", "no"], "csv"), correct=~pl.col("x"))["ece"].item() == 0
