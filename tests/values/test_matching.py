"""One key is one key in every dump, tally, recalibrator and joined table."""

from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import calframe as cf
from tests.rows import assert_same, frame, lines, lopsided, write

RATES = lopsided(600, power=4).select("score", "correct", rate=pl.Series([1e-05, 0.5, 10.0] * 200))


@pytest.fixture
def dumps():
    write("d.parquet", RATES)
    RATES.to_pandas().to_csv("d.csv", index=False)
    assert "1e-05" in Path("d.csv").read_text()


@pytest.mark.usefixtures("dumps")
@pytest.mark.parametrize(("first", "second"), [("d.csv", "d.parquet"), ("d.parquet", "d.csv")])
class TestAFloatKeyInCsvAndParquet:
    def test_gate_finds_each_group_in_both(self, first, second):
        found = cf.gate(first, against=second, by="rate", margin=0.1)
        assert found.select(pl.col("rate").cast(pl.Float64), "count").rows() == [(1e-05, 200), (0.5, 200), (10, 200)]

    def test_apply_finds_each_groups_map(self, first, second):
        fitted = cf.fit(first, by="rate", method="platt")
        assert_same(*(fitted.apply(each).lazy().select("calibrated_score").collect() for each in (first, second)))

    def test_tallies_add_up_as_frames(self, first, second):
        merged = cf.merge_tallies([cf.tally(each, by="rate") for each in (first, second)])
        assert cf.summary(merged, by="rate")["count"].to_list() == [400] * 3

    def test_tallies_add_up_as_files(self, first, second):
        for at, each in enumerate((first, second)):
            write(f"tallies/{at}.parquet", cf.tally(each, by="rate"))
        found = cf.summary("tallies", by="rate")
        assert found.select(pl.col("rate").cast(pl.Float64), "count").rows() == [(1e-05, 400), (0.5, 400), (10, 400)]


@pytest.mark.parametrize("sources", ["d", " ".join(sorted(f"d/part-{at}.csv" for at in range(12)))])
def test_files_are_joined_by_position_in_natural_order(ask, sources):
    for at in range(12):
        lines(f"score / {int(at > 5)}", f"d/part-{at}.csv")
    lines(" / ".join(["correct", *"000000111111"]), "labels.csv")
    result = ask(f"summary {sources} --join labels.csv")
    assert result.column("ece") == [0]
    assert "natural order" in result.err


def test_a_key_in_another_letter_case_joins_by_key():
    labels = pl.DataFrame({"ID": [2, 1], "correct": [0, 1]})
    assert cf.summary(pl.DataFrame({"id": [1, 2], "score": [1.0, 0.0]}), join=labels)["ece"].item() == 0


def test_two_spellings_of_one_key_in_the_second_table_are_refused(ask):
    lines("id,score / 1,0.5")
    lines("id,correct / 1,1 / 1.0,0", "labels.csv")
    ask("summary d.csv --join labels.csv").refuses("'id' repeats")


def test_times_join_whatever_their_unit():
    rows = pl.DataFrame({"time": [datetime(2026, 1, 1, 9)], "score": [0.75]})
    labels = rows.select(pl.col("time").dt.cast_time_unit("ns"), correct=True)
    assert cf.summary(rows, join=labels)["ece"].item() == 0.25


def test_a_derived_column_can_be_the_key(ask):
    lines("path,score / A.png,0.75")
    lines("name,correct / a.png,1", "labels.csv")
    assert ask("summary d.csv --derive 'name = lower(path)' --join labels.csv --join-on name").column("ece") == [0.25]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--join families.csv --by family", ["have a partner", "'b'"]),
        ("--derive 'weight = weight * 2'", ["'weight'", "--derive"]),
        ("--derive 'bin = 0'", ["'bin'", "--derive"]),
        ("--join weights.csv", ["only on its keys"]),
    ],
)
def test_a_tally_refuses_what_it_could_not_answer_as_its_rows_would(ask, flags, words):
    write("t.parquet", cf.tally(frame([0.5, 0.75], [1, 1], model=["a", "b"]), by="model"))
    lines("model,family / a,small", "families.csv")
    lines("weight,size / 1,small", "weights.csv")
    ask(f"summary t.parquet {flags}").refuses(*words)
