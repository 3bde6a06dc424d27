"""`to_sql` in four databases."""

import contextlib
import datetime as dt
from decimal import Decimal

import polars as pl
import pymysql
import pytest
import sqlglot

import calframe as cf
from tests.databases import in_duckdb, in_sqlite, running_mariadb, running_postgres
from tests.recalibration.test_fit import METHODS, ROWS
from tests.recalibration.test_serving import LOGITS, PROBABILITIES, SHOP, SHOPS, assert_agree, shops

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::calframe.CalframeWarning"),
]
ENGINES = {
    "duckdb": lambda: contextlib.nullcontext(in_duckdb),
    "sqlite": lambda: contextlib.nullcontext(in_sqlite),
    "postgres": running_postgres,
    "mysql": running_mariadb,
}


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    with ENGINES[request.param]() as run:
        yield request.param, run


def assert_served(engine, fitted, rows, **options):
    dialect, run = engine
    if dialect == "mysql":
        # It has no NaN and no infinity.
        rows = rows.filter(pl.all_horizontal(pl.selectors.float().is_finite().fill_null(True)))
    expected = fitted.apply(rows, invalid="drop", **options)["calibrated_score"]
    assert_agree(run(fitted.to_sql(dialect=dialect, **options), rows), expected)
    with pytest.raises(pymysql.ProgrammingError) if dialect == "mysql" else contextlib.nullcontext():
        assert_agree(run(fitted.to_sql(**options), rows), expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("role", ["score", "logits"])
def test_every_method_agrees_with_apply(engine, method, role):
    fitted = cf.fit(shops(role == "logits"), method=method, by=SHOP, correct="y", **{role: "a score"})
    scores = pl.Series("a score", [*LOGITS, 746, -746] if role == "logits" else PROBABILITIES, pl.Float64)
    names = [*SHOPS, "small", "new", "o'brien", "O'Brien "]
    assert_served(engine, fitted, scores.to_frame().join(pl.DataFrame({SHOP: names}), how="cross"), unseen="pooled")


def test_a_map_with_no_keys(engine):
    assert_served(engine, cf.fit(ROWS, method="isotonic", pool="model"), pl.DataFrame({"score": [0.0, 0.5, 1.0]}))


TIMES = pl.Series([dt.datetime(2026, 1, 1), dt.datetime(2026, 1, 1, 9), dt.datetime(2026, 1, 1, 9, 30, 0, 250_000)])
DECIMALS = pl.Series([Decimal("0.5"), Decimal(1), Decimal("10.25")], dtype=pl.Decimal(4, 2))


@pytest.mark.parametrize(
    ("seen", "stored"),
    [
        *((pl.Series(values), None) for values in ([True, False], [1, 10, 100], [1.0, 0.5], [0.00001, 1e-9])),
        (pl.Series(["1", "1.0", "1.10"]), None),
        (pl.Series(["1.1", "2"]), pl.Series(["1.1", "1.10", "2"])),
        (pl.Series([0.55, 0.6]), pl.Series([Decimal("0.6"), Decimal("0.5")], dtype=pl.Decimal(4, 1))),
        (pl.Series([0.5, 1, 10.25]), DECIMALS),
        (DECIMALS, None),
        (pl.Series(["0.50", "0.75"]), pl.Series([0.5, 0.75, 0.55])),
        (pl.Series([0, 1]), pl.Series([True, False])),
        (TIMES.dt.date().unique(), None),
        (TIMES, None),
        *((TIMES.dt.replace_time_zone(zone), None) for zone in ("UTC", "America/New_York")),
    ],
    ids=lambda values: "" if values is None else str(values.to_list()),
)
def test_keys_of_any_type_find_their_maps(engine, seen, stored):
    fitted = cf.fit(ROWS.with_columns(key=seen.gather(ROWS["id"] % len(seen))), method="platt", by="key", pool="model")
    assert_served(
        engine, fitted, pl.DataFrame({"key": seen if stored is None else stored, "score": 0.7}), unseen="pooled"
    )


def test_a_key_that_sqlite_lacks_gives_no_pooled_score():
    sql = cf.fit(ROWS, method="platt", by="model").to_sql(unseen="pooled")
    assert in_sqlite(sql, pl.DataFrame({"score": [0.5]})).to_list() == [None]


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_the_other_dialects_parse_and_name_the_columns(dialect):
    sql = cf.fit(shops(False), method="auto", by=SHOP, correct="y", score="a score").to_sql(dialect=dialect)
    assert {column.name for column in sqlglot.parse_one(sql, dialect).find_all(sqlglot.exp.Column)} == {"a score", SHOP}


def test_an_unknown_dialect_is_refused():
    with pytest.raises(cf.CalframeError, match="'postgres'"):
        cf.fit(ROWS, method="platt").to_sql(dialect="oracle")
