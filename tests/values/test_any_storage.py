"""Awkward but ordinary columns give what a plain Python reading of them gives, however they are stored."""

import math
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import calframe as cf
from tests.rows import near, one_model
from tests.values.stores import FORMATS, store

pytestmark = pytest.mark.slow

TOKYO = ZoneInfo("Asia/Tokyo")
DAYS = [date(2026, 3, 15), date(2026, 10, 1), date(2026, 10, 13), date(2027, 1, 20)]
TIMES = [datetime(2026, 5, 3, 3), datetime(2026, 5, 3, 15), datetime(2026, 5, 4, 3), datetime(2026, 5, 5, 23, 30)]


@dataclass(frozen=True)
class Column:
    meanings: dict
    """Each value as it is stored, and what it means. They are listed in their natural order, and None is missing."""
    conditions: dict[str, Callable]
    period: Callable | None = None
    """The name of a meaning's period, where it is not the stored value."""

    @property
    def is_text(self):
        """Whether it stays text in every format. A CSV cannot say that its numbers are text."""
        return all(isinstance(value, str) for value in self.meanings) and self is not COLUMNS["numbers as text"]


def itself(*values):
    return {value: value for value in values}


def truth(no, yes):
    conditions = {f"x = '{yes}'": bool, f"x <> '{yes}'": lambda x: not x, f"x IN ('{no}')": lambda x: not x}
    return Column({no: False, yes: True}, conditions | {"x": bool, "x = true": bool, "NOT x": lambda x: not x})


def days(spell):
    conditions = {
        "x >= '2026-06-01'": lambda x: x >= date(2026, 6, 1),
        "x < DATE '2026-10-13'": lambda x: x < DAYS[2],
        "x = '2026-10-01'": lambda x: x == DAYS[1],
        "x BETWEEN '2026-03-15' AND '2026-10-01'": lambda x: x <= DAYS[1],
    }
    return Column({spell(day): day for day in DAYS}, conditions, str)


def times(spell, **more):
    conditions = {
        "x < '2026-05-04'": lambda x: x < datetime(2026, 5, 4),
        "x >= '2026-05-03 12:00:00'": lambda x: x >= datetime(2026, 5, 3, 12),
        "x = '2026-05-03T15:00:00'": lambda x: x == TIMES[1],
    }
    return Column({spell(time): time for time in TIMES}, conditions | more, lambda time: str(time.date()))


AMOUNTS = {
    "x > 2": lambda x: x > 2,
    "x <= 2.5": lambda x: x <= 2.5,
    "x = 10": lambda x: x == 10,
    "x <> 10": lambda x: x != 10,
    "x / 100 >= 0.1": lambda x: x >= 10,
}
IN_UTC = {"x < '2026-05-03T18:00:00Z'": lambda x: x + timedelta(hours=-9) < datetime(2026, 5, 3, 18)}
COLUMNS = {
    "yes and no": truth("no", "yes"),
    "Y and N": truth("N", "Y"),
    "letters": Column(itself("F", "M", "T"), {"x = 'F'": lambda x: x == "F", "x <> 'T'": lambda x: x != "T"}),
    "codes": Column(itself("007", "7", "010"), {"x = '007'": lambda x: x == "007", "x <> '7'": lambda x: x != "7"}),
    "versions": Column(itself("1.2.9", "1.2.10", "1.10.1"), {"x > '1.2.9'": lambda x: x != "1.2.9"}),
    "a word among numbers": Column(
        itself("1.50", "2", "10", "unknown"),
        {"x = 'unknown'": lambda x: x == "unknown", "x = 2": lambda x: x == "2", "x > 1.5": lambda x: x in ("2", "10")},
    ),
    "numbers as text": Column({"0.5": 0.5, "2.5": 2.5, "10": 10, "NA": None}, AMOUNTS),
    "NaN": Column({0.5: 0.5, 2.5: 2.5, 10.0: 10, math.nan: None}, AMOUNTS),
    "dates": days(lambda day: day),
    "ISO dates": days(str),
    "month first": days(lambda day: f"{day.month}/{day.day}/{day.year}"),
    "day first": days(lambda day: f"{day:%d.%m.%Y}"),
    "named months": days(lambda day: f"{day:%d %b %Y}"),
    "times": times(lambda time: time),
    "ISO times": times(datetime.isoformat),
    "zoned times": times(lambda time: time.replace(tzinfo=TOKYO), **IN_UTC),
}


@dataclass
class Table:
    column: Column
    rows: list[dict]
    path: str
    draw: random.Random

    def meaning(self, row):
        return self.column.meanings[row["x"]]

    def draw_condition(self):
        """Its SQL, and its value in each row."""
        sql, holds = self.draw.choice(list(self.column.conditions.items()))
        return sql, [None if self.meaning(row) is None else holds(self.meaning(row)) for row in self.rows]

    def figures_by(self, keys):
        groups = defaultdict(list)
        for key, row in zip(keys, self.rows, strict=True):
            groups[key].append(row)
        return {key: (len(rows), near(plain_ece(rows))) for key, rows in groups.items()}


def plain_ece(rows):
    gaps = defaultdict(float)
    for row in rows:
        gaps[int(row["score"] * 10)] += row["score"] - (row["correct"] in ("yes", 1))
    return sum(map(abs, gaps.values())) / len(rows)


def figures(table, key):
    return {value: (count, ece) for value, count, ece in table.select(key, "count", "ece").rows()}


@pytest.fixture(params=[(name, kind) for name in COLUMNS for kind in FORMATS], ids=" in ".join)
def tables(request):
    """The table whole, and cut into shards. It is sorted, so that a shard often has only one of the values."""
    name, kind = request.param
    column, draw = COLUMNS[name], random.Random(name + kind)
    outcomes = draw.choice([("no", "yes"), (0, 1), (False, True)])
    values = [value for value in column.meanings for _ in range(draw.randint(2, 5))]
    rows = [
        {"id": at, "x": x, "score": draw.choice([0.25, 0.65, 0.95]), "correct": draw.choice(outcomes)}
        for at, x in enumerate(values)
    ]
    cuts = [0, *sorted(draw.sample(range(1, len(rows)), 3)), len(rows)]
    parts = {f"shards/part-{8 + at}.{kind}": rows[start:end] for at, (start, end) in enumerate(pairwise(cuts))}
    for path, own in {f"whole.{kind}": rows, **parts}.items():
        store(path, {name: [row[name] for row in own] for name in rows[0]})
    return [Table(column, rows, path, draw) for path in (f"whole.{kind}", "shards")]


@pytest.mark.filterwarnings("ignore:Dropped")
def test_every_call_reads_the_values_as_plain_python_does(tables):
    for table in tables:
        for check in (check_where, check_derive, check_by, check_join, check_rows):
            check(table)
    # A trend is slow, so it runs on the shards alone, which are the harder case.
    check_over(tables[-1])


def check_where(table):
    sql, holds = table.draw_condition()
    kept = [row["id"] for row, own in zip(table.rows, holds, strict=True) if own]
    assert cf.summary(table.path, where=sql, by="id")["id"].to_list() == kept, sql


def check_derive(table):
    sql, holds = table.draw_condition()
    sql = f"COALESCE({sql} AND true, false)"
    assert figures(cf.summary(table.path, derive={"own": sql}, by="own"), "own") == table.figures_by(map(bool, holds))


def check_by(table):
    found = cf.summary(table.path, by="x")
    expected = table.figures_by(row["x"] for row in table.rows)
    if table.column.period is None and table.column.is_text:
        assert list(figures(found, "x").items()) == list(expected.items())
    else:
        assert sorted(found.select("count", "ece").rows()) == sorted(
            expected.values(), key=lambda own: (own[0], own[1].expected)
        )


def check_join(table):
    """The second table is in any format."""
    values = [value for value, meaning in table.column.meanings.items() if meaning is not None]
    other = store(f"other.{table.draw.choice(FORMATS)}", {"x": values, "place": list(range(len(values)))})
    found = cf.summary(table.path, join=other, by="place", invalid="drop").drop_nulls("place")
    expected = table.figures_by(values.index(row["x"]) if row["x"] in values else None for row in table.rows)
    assert figures(found, "place") == {place: own for place, own in expected.items() if place is not None}, other


def check_over(table):
    if period := table.column.period:
        found = cf.trend(table.path, over="x", every="1d").with_columns(pl.col("period").cast(pl.String).str.head(10))
        expected = table.figures_by(period(table.meaning(row)) for row in table.rows)
    elif table.column.is_text:
        found, expected = cf.trend(table.path, over="x"), table.figures_by(row["x"] for row in table.rows)
    else:
        found = cf.trend(table.path, over="x", every=5).with_columns(pl.col("period").cast(pl.Float64))
        expected = table.figures_by(own and own // 5 * 5 for own in map(table.meaning, table.rows))
    assert list(figures(found, "period").items()) == list(expected.items())


@cache
def recalibrator():
    return cf.fit(one_model(), method="platt")


def check_rows(table):
    for found in (cf.scan(table.path).collect(), recalibrator().apply(table.path).lazy().collect()):
        assert found["id"].to_list() == [row["id"] for row in table.rows]
        if table.column.is_text:
            assert found["x"].to_list() == [row["x"] for row in table.rows]
