"""Whole numbers in SQL do not wrap."""

import datetime as dt
import re

import polars as pl
import pytest

import calframe as cf

ROWS = pl.DataFrame(
    {
        "a": pl.Series([3, 4, 5], dtype=pl.UInt8),
        "b": pl.Series([4, 4, 4], dtype=pl.UInt8),
        "age": pl.Series([40, -128, 127], dtype=pl.Int8),
        "big": pl.Series([2**64 - 1, 2**64 - 2, 0], dtype=pl.UInt64),
        "stamp": [2**62, 0, -(2**62)],
        "name": ["x", "xyz", ""],
        "day": [dt.date(2026, 12, 31)] * 3,
        "items": pl.Series([[1, 2], [2, 1], [0, 255]], dtype=pl.List(pl.UInt8)),
        "flag": [True, False, False],
        "row": [0, 1, 2],
        "score": 0.5,
        "correct": True,
    }
)


def values_of(formula):
    return cf.summary(ROWS, derive={"value": formula}, by=["row", "value"])["value"].to_list()


def test_a_difference_of_unsigned_columns():
    assert cf.summary(ROWS, where="abs(a - b) <= 1")["count"].item() == 3


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("age * 12", [480, -1536, 1524]),
        ("1 - a", [-2, -3, -4]),
        ("-a", [-3, -4, -5]),
        ("abs(age)", [40, 128, 127]),
        ("power(age, 2)", [1600, 16384, 16129]),
        ("0.5 + a * age", [120.5, -511.5, 635.5]),
        ("a - b * 100 - 1", [-398, -397, -396]),
        ("(a - b) * -1", [1, 0, -1]),
        ("a - -1", [4, 5, 6]),
        ("(a - b) % 2", [-1, 0, 1]),
        ("coalesce(a, b) - b", [-1, 0, 1]),
        ("CASE WHEN name = 'x' THEN a ELSE b END - 5", [-2, -1, -1]),
        ("length(name) - 2", [-1, 1, -2]),
        ("array_length(items) - 3", [-1, -1, -1]),
        ("items[1] - items[2]", [-1, 1, -255]),
        ("EXTRACT(month FROM day) * 100", [1200] * 3),
        ("age::TINYINT * 2", [80, -256, 254]),
        ("flag - 1", [0, -1, -1]),
        ("min(a) OVER (PARTITION BY name) - b", [-1, 0, 1]),
        ("count(*) OVER () - 4", [-1, -1, -1]),
        ("2000000000 * 2 + a", [4_000_000_003, 4_000_000_004, 4_000_000_005]),
        ("stamp * 4 > 0", [True, False, False]),
        ("big - 18446744073709551615 < 0", [False, True, True]),
        ("substr(name, a - 2, 1)", ["x", "y", ""]),
        ("CAST(a - b AS VARCHAR)", ["-1", "0", "1"]),
        ("name + '-'", ["x-", "xyz-", "-"]),
        ("day - INTERVAL '1 day' < day", [True] * 3),
    ],
)
def test_arithmetic_is_that_of_whole_numbers(formula, expected):
    assert values_of(formula) == expected


def test_a_result_has_64_bits_or_is_refused():
    assert cf.summary(ROWS, derive={"months": "age * 12"}, by="months").schema["months"] == pl.Int64
    with pytest.raises(cf.CalframeError, match="too large for 64 bits") as refusal:
        values_of("stamp * 4")
    assert values_of(re.search(r"CAST\(.*\)", str(refusal.value))[0]) == [2**64, 0, -(2**64)]
