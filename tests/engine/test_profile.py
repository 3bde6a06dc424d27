"""The column profiler goes by the values, whatever the file format."""

from datetime import date, datetime, timedelta

import polars as pl
import pytest

import calframe as cf
from calframe.core.columns import as_roles
from calframe.engine import profile as profiling
from calframe.engine.executor import Executor
from calframe.prepare.evaluation import evaluate
from tests.rows import assert_same, frame, one_model


def profiles(**columns):
    evaluation = evaluate(pl.DataFrame(columns).with_columns(score=0.5, correct=True), {})
    found = profiling.profile_columns(evaluation, Executor(), as_roles(list(columns)), most_values=3, most_texts=2)
    return dict(zip(columns, found, strict=True))


def test_kinds_ranges_and_values():
    found = profiles(
        few=[3, 1, None, 3],
        many=[0.5, float("inf"), -2.0, float("nan")],
        words=["b", "a", "b", "a"],
        ids=["a1", "a2", "a3", "a4"],
        day=["5 March 2026", "2026-01-02", None, "2026-01-02"],
    )
    assert [each.kind for each in found.values()] == ["whole", "real", "text", "text", "temporal"]
    assert found["few"].values.to_list() == [None, 1, 3]
    assert found["words"].values.to_list() == ["a", "b"]
    assert found["many"].values is None
    assert found["ids"].values is None
    assert found["many"].ends.to_list() == [-2.0, 0.5]
    assert found["day"].ends.to_list() == [datetime(2026, 1, 2), datetime(2026, 3, 5)]


def test_values_beyond_the_first_rows_count(monkeypatch):
    monkeypatch.setattr(profiling, "_FIRST_ROWS", 2)
    found = profiles(late=[1, 1, 2, 3, 4], day=[None, None, "2026-01-02", "2026-01-02", None])
    assert found["late"].values is None
    assert found["late"].ends.to_list() == [1, 4]
    assert found["day"].kind == "temporal"


def test_a_second_spelling_late_among_very_many_times_is_found(monkeypatch):
    monkeypatch.setattr(profiling, "_FIRST_ROWS", 2500)
    times = [datetime(2026, 1, 1) + timedelta(minutes=at) for at in range(3200)]
    texts = [time.strftime("%F %T" if at < 3000 else "%d %B %Y %H:%M") for at, time in enumerate(times)]
    column = profiles(time=texts)["time"]
    assert column.dates.misfit is None
    assert column.ends.to_list() == [times[0], times[-1]]


def test_a_date_that_could_be_either_is_a_problem_for_a_trend_and_not_for_slices():
    rows = frame([0.5, 0.5], [1, 0], day=["03/04/2026", "04/04/2026"])
    assert sorted(cf.slices(rows, on="day")["value"]) == ["03/04/2026", "04/04/2026"]
    with pytest.raises(cf.CalframeError, match="day or the month first"):
        cf.trend(rows, over="day")


@pytest.mark.slow
@pytest.mark.parametrize("call", [cf.slices, cf.find_slices])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_dates_as_text_are_cut_as_dates_are(call, dtype):
    day = pl.lit(date(2026, 1, 1)) + pl.duration(days=pl.col("id") % 200)
    rows = one_model(8000, power=1).with_columns(day=day, correct=pl.col("correct") & (pl.col("id") % 200 < 175))
    expected = call(rows, on="day")
    assert 0 < expected.height <= 10
    rows.write_csv("d.csv")
    assert_same(call(rows.with_columns(pl.col("day").cast(pl.String).cast(dtype)), on="day"), expected, 1e-9)
    assert_same(call("d.csv", on="day"), expected, 1e-9)


@pytest.mark.parametrize(("odd", "slices"), [("2026-01-20", 10), ("NA", 11), ("0", 11)])
@pytest.mark.parametrize("position", [0, 499])
def test_one_odd_value_does_not_keep_times_from_being_cut(odd, slices, position):
    """A date alone is its midnight, and what is no time is a null slice."""
    times = [(datetime(2026, 1, 1, 9) + timedelta(hours=at)).isoformat() for at in range(500)]
    times[position] = odd
    assert cf.slices(one_model(500).with_columns(time=pl.Series(times)), on="time").height == slices


def test_a_trend_runs_over_decimals():
    rows = one_model(300).with_columns(step=(pl.col("id") // 100).cast(pl.Decimal(5, 1)))
    assert cf.trend(rows, over="step")["period"].to_list() == [0, 1, 2]
