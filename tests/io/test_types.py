"""Every type of Arrow's and pandas', as four libraries write it."""

import datetime as dt
import json
import re
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import calframe as cf
from tests.rows import near, one_model, write

ROWS = 60
DAYS = [dt.date(1, 1, 1), dt.date(2026, 5, 4), dt.date(9999, 12, 31)]
TIMES = [dt.datetime(1969, 12, 31, 23, 59, 59), dt.datetime(2026, 5, 4), dt.datetime(2026, 5, 4, 20, 30)]
FRACTIONS = [Decimal("-1.25"), Decimal("0.10"), Decimal("7.00")]
TEXTS = ["=1+1", "a,b", "é"]
INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]

KEYS = {
    "bool": pa.array([True, False, True]),
    **{str(dtype): pa.array([3, 4, 127], dtype) for dtype in INTEGERS},
    **{f"float{bits}": pa.array(np.array([-0.5, 0.25, 3], f"float{bits}")) for bits in (16, 32, 64)},
    **{f"decimal{bits}": pa.array(FRACTIONS, getattr(pa, f"decimal{bits}")(9, 2)) for bits in (32, 64, 128, 256)},
    "long_decimal": pa.array([Decimal(10**60 + at) for at in range(3)], pa.decimal256(70, 0)),
    **{str(dtype): pa.array(TEXTS, dtype) for dtype in (pa.string(), pa.large_string(), pa.string_view())},
    **{
        str(dtype): pa.array([b"\xff", b"a", b""], dtype)
        for dtype in (pa.binary(), pa.large_binary(), pa.binary_view())
    },
    "fixed_binary": pa.array([b"ab", b"\0\0", b"\xffc"], pa.binary(2)),
    "date32": pa.array(DAYS, pa.date32()),
    "date64": pa.array(DAYS, pa.date64()),
    **{f"time_{unit}": pa.array([0, 1, 3601], pa.time32(unit)) for unit in ("s", "ms")},
    **{f"time_{unit}": pa.array([0, 1, 3601], pa.time64(unit)) for unit in ("us", "ns")},
    **{f"stamp_{unit}": pa.array([-1, 1, 2], pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")},
    **{f"duration_{unit}": pa.array([-1, 1, 2], pa.duration(unit)) for unit in ("s", "ms", "us", "ns")},
    "zoned": pa.array(TIMES, pa.timestamp("us", "Europe/Oslo")),
    "offset": pa.array(TIMES, pa.timestamp("us", "-05:00")),
    "category": pa.array(TEXTS).dictionary_encode(),
    "ordered": pa.DictionaryArray.from_arrays(
        pa.array([2, 0, 1], pa.int8()), ["pre", "during", "post", "x"], ordered=True
    ),
    "uuid": pa.array([uuid.UUID(int=at << 100).bytes for at in range(3)], pa.uuid()),
    "json": pa.array(["{}", "[1]", "2"], pa.json_()),
    "bool8": pa.array([1, 0, 1], pa.bool8()),
    "period": pa.array(pd.period_range("2025-11", periods=3, freq="M").array),
    "interval": pa.array(pd.IntervalIndex.from_breaks([-10, -2, 5, 10]).array),
}
OTHERS = {
    "null": pa.nulls(3),
    "half_hour": pa.array(TIMES, pa.timestamp("us", "+05:30")),
    **{
        make.__name__: pa.array([[1], [], [2, None]], make(pa.int8()))
        for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    },
    "fixed_list": pa.array([["a", "b"], ["c", None], ["e", "f"]], pa.list_(pa.string(), 2)),
    "struct": pa.array([{"a": 1, "b": [TIMES[0]]}, {"a": None, "b": []}, {"a": 3, "b": None}]),
    "deep": pa.array([[{"n": Decimal(10**50)}], [], None], pa.list_(pa.struct({"n": pa.decimal256(60, 1)}))),
    "map": pa.array([[("a", 1)], [], [("b", 2), ("c", None)]], pa.map_(pa.string(), pa.int32())),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2)),
}


def draw_table(seed, names):
    """Each column's three values, and nulls, in a random order."""
    rng, columns = np.random.default_rng(seed), KEYS | OTHERS
    drawn = {
        name: pa.concat_arrays(
            [
                columns[name][at : at + 1] if at < 3 else pa.nulls(1, columns[name].type)
                for at in rng.integers(0, 4, ROWS)
            ]
        )
        for name in names
    }
    return pa.table({"score": rng.random(ROWS), "correct": rng.random(ROWS) < 0.5, **drawn})


def by_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(path)


def all_but(*names):
    return [name for name in KEYS | OTHERS if name not in names]


BEYOND_POLARS = ("decimal256", "long_decimal", "deep", "half_hour", "list_view", "large_list_view")
DURATIONS = [name for name in KEYS if "duration" in name]
WRITERS = {
    "pyarrow": (lambda table, path: pq.write_table(table, path, row_group_size=25), all_but()),
    "pandas": (lambda table, path: table.to_pandas(types_mapper=pd.ArrowDtype).to_parquet(path), all_but()),
    "polars": (
        lambda table, path: pl.from_arrow(table).write_parquet(path),
        all_but(*BEYOND_POLARS),
    ),
    # DuckDB refuses some types, and for a null among lists of one length writes what pyarrow cannot read.
    "duckdb": (by_duckdb, all_but("float16", *BEYOND_POLARS, "interval", "fixed_list", "tensor", *DURATIONS)),
}


def plain_values(column):
    """A column's values as text, which is exact even for nanoseconds."""
    column = column.combine_chunks()
    column = column.storage if isinstance(column.type, pa.BaseExtensionType) else column
    is_time = pa.types.is_temporal(column.type) and column.type.bit_width == 64
    return list(map(repr, (column.cast(pa.int64()) if is_time else column).to_pylist()))


def squared_errors(table):
    return (table["score"].to_numpy() - table["correct"].to_numpy()) ** 2


@pytest.fixture
def recalibrator():
    fitted = cf.fit(one_model(), method="platt")
    fitted.save("map.json")
    return fitted


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_table_of_every_type_agrees_with_pyarrows_reading(writer, seed, recalibrator, capfd):
    save, names = WRITERS[writer]
    # Without the types that polars cannot open, polars itself scans the file.
    for path, left_out in {"all.parquet": (), "plain.parquet": BEYOND_POLARS}.items():
        save(draw_table(seed, [name for name in names if name not in left_out]), path)
        table = pq.read_table(path)
        errors = squared_errors(table)
        assert cf.summary(path, metrics="brier").row(0) == (ROWS, near(errors.mean()))
        for key in (name for name in table.column_names if name in KEYS):
            values = np.array(plain_values(table[key]))
            expected = [((values == own).sum(), errors[values == own].mean()) for own in set(values)]
            found = cf.summary(path, by=key, metrics="brier").select("count", "brier").rows()
            assert np.array(sorted(found)) == near(np.array(sorted(expected))), key
        present = " AND ".join(f'"{name}" IS NOT NULL' for name in ("uuid", "period", "ordered"))
        is_kept = pc.less_equal(pc.abs(pc.subtract(*(table[name].cast(pa.int64()) for name in ("uint8", "uint64")))), 1)
        for name in ("uuid", "period", "ordered"):
            is_kept = pc.and_kleene(is_kept, table[name].is_valid())
        kept = table.select(["score", "correct"]).filter(is_kept)
        found = cf.summary(path, where=f"abs(uint8 - uint64) <= 1 AND {present}", metrics="brier")
        assert found.row(0) == (kept.num_rows, near(squared_errors(kept).mean()))

        recalibrator.write(path, "out.parquet")
        out = pq.read_table("out.parquet")
        assert out.column_names == [*table.column_names, "calibrated_score"]
        assert out["calibrated_score"].to_numpy() == near(recalibrator.predict(table["score"].to_numpy()))
        for name in table.column_names:
            assert (name, out[name].type, plain_values(out[name])) == (
                name,
                table[name].type,
                plain_values(table[name]),
            )
    assert "panicked" not in capfd.readouterr().err


def test_arrow_files_and_tables_hold_every_type(recalibrator):
    table = draw_table(0, all_but()).append_column("runs", pc.run_end_encode(pa.array([1, 1, 2] * (ROWS // 3))))
    for path, new in (("file.arrow", pa.ipc.new_file), ("stream.arrow", pa.ipc.new_stream)):
        with new(path, table.schema) as file:
            file.write_table(table, max_chunksize=25)
    for source in ("file.arrow", "stream.arrow", table):
        assert cf.summary(source, by="runs", metrics="brier")["count"].to_list() == [40, 20]
        recalibrator.write(source, "out.arrow")
        out = pa.ipc.open_file(pa.py_buffer(Path("out.arrow").read_bytes())).read_all()
        for name in table.column_names[:-1]:
            assert (name, out[name].type, plain_values(out[name])) == (
                name,
                table[name].type,
                plain_values(table[name]),
            )


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["summary", "slices", "find-slices", "fit --method platt -o f.json", "report -o r.html"]
)
def test_columns_of_every_type_stop_no_command(run, command):
    names = ["half_hour", "period", "interval", "uuid", "ordered", "long_decimal", "list_view", "json", "bool8", "map"]
    pq.write_table(draw_table(0, names), "d.parquet")
    result = run(f"{command} d.parquet" + " --on period --on interval --on uuid" * (command == "slices"))
    assert result.code == 0, result.err


def scores(**columns):
    length = len(next(iter(columns.values())))
    return pd.DataFrame({"score": np.linspace(0.2, 0.9, length), "correct": np.arange(length) % 2, **columns})


def in_every_form(frame):
    frame.to_parquet("d.parquet")
    frame.to_feather("d.arrow")
    return [frame, "d.parquet", "d.arrow", pa.table(frame), ds.dataset("d.parquet"), dict(frame.items())]


def test_ordered_categories_keep_their_order():
    stages = pd.Categorical(np.repeat(["pre", "during", "post"], 600), ["pre", "during", "post"], ordered=True)
    rows = pd.DataFrame({"score": 0.5, "correct": (np.arange(1800) % 2 == 0) | (stages == "during"), "stage": stages})
    for data in in_every_form(rows):
        found = cf.trend(data, over="stage", reference=1)
        assert found.select("period", "status").rows()[:2] == [("pre", "reference"), ("during", "worse")]


def test_sql_goes_by_the_order_of_categories(run):
    def ordered(*names):
        return pd.Categorical(names, names, ordered=True)

    days = ordered("2026-01-01", "2026-01-04", "2026-01-09")
    scores(stage=ordered("pre", "during", "post"), visits=ordered("1", "2", "3+"), day=days).to_parquet("d.parquet")
    assert cf.summary("d.parquet", derive={"last": "max(stage)"}, by="last")["last"].to_list() == ["post"]
    cast = re.search(r"TRY_CAST.*DOUBLE\)", run("summary d.parquet --where 'visits >= 2'").err)[0]
    conditions = {
        "stage > 'during'": "post",
        "lag(stage) OVER (ORDER BY score) = 'pre'": "during",
        "visits = max(visits)": "post",
        "day >= '2026-01-05'": "post",
        f"{cast} >= 2": "during",
    }
    for condition, stage in conditions.items():
        assert cf.summary("d.parquet", by="stage", where=condition)["stage"].to_list() == [stage], condition


def test_intervals_of_several_files_go_from_low_to_high():
    for at, breaks in enumerate(([5, 10, 15], [-5, 0, 5])):
        write(f"d/part-{at}.parquet", scores(band=pd.IntervalIndex.from_breaks(breaks)).to_parquet())
    assert cf.summary("d", by="band", where="band < '(10, 15]'")["band"].to_list() == ["(-5, 0]", "(0, 5]", "(5, 10]"]


def test_files_with_some_of_the_categories_keep_the_order():
    for name, stages in {"a": ["pre", "post"], "b": ["pre", "during", "post"]}.items():
        write(f"d/{name}.parquet", scores(stage=pd.Categorical(stages, stages, ordered=True)).to_parquet())
    assert cf.summary("d", by="stage").select("stage", "count").rows() == [("pre", 2), ("during", 1), ("post", 2)]


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-MON", "W-SAT", "D", "h", "min", "s"]
)
def test_periods_are_as_pandas_prints_them(frequency):
    periods = pd.PeriodIndex(["1969-11-30", "2025-12-31 23:59:59", "2026-10-05 10:00"], freq=frequency).unique()
    for data in in_every_form(scores(month=periods[::-1])):
        assert cf.summary(data, by="month")["month"].to_list() == list(map(str, periods))


@pytest.mark.filterwarnings("ignore:On held-out rows")
def test_cut_ranges_are_as_pandas_prints_them(recalibrator):
    ages = pd.cut([7.5, -3, 50, 0.1], [-5, 0, 5, 10, 100.5])
    scores(age=ages).to_feather("d.arrow")
    assert cf.summary("d.arrow", by="age").height == 4
    for rows in (scores(age=ages), scores(age=pd.arrays.IntervalArray(ages))):
        recalibrator.write(rows, "out.parquet")
        assert pd.read_parquet("out.parquet")["age"].tolist() == list(ages)
        assert cf.summary(rows, by="age")["age"].to_list() == list(map(str, ages.categories))
        assert cf.slices(rows, on="age").height == 4
        many = pd.concat([rows.assign(correct=correct) for correct in (0, 1) * 30])
        assert cf.fit(many, by="age", method="platt").apply(rows)["calibrated_score"].count() == 4


@pytest.mark.parametrize("ids", [range(4), range(10, 2, -2), [3, 1, 2, 9]])
@pytest.mark.parametrize("drop", [True, False])
def test_an_index_with_a_name_is_a_column(ids, drop, recalibrator):
    rows = scores(example_id=ids).set_index("example_id", drop=drop)
    rows.to_parquet("d.parquet", row_group_size=2)
    for data in (rows, "d.parquet", pa.table(rows), ds.dataset("d.parquet")):
        found = cf.summary(data, by="example_id", metrics="confidence")
        assert dict(found.select("example_id", "confidence").rows()) == near(rows["score"].to_dict())
    recalibrator.write("d.parquet", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns="calibrated_score"), rows)


def test_a_tensor_holds_probabilities():
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[0.25, 0.75], [0.75, 0.25]]))
    pq.write_table(table := pa.table({"probs": tensor, "label": [1, 0]}), "d.parquet")
    for data in (table, "d.parquet", pl.read_parquet("d.parquet")):
        assert cf.summary(data, metrics="ece").row(0) == (2, 0.25)


@pytest.mark.parametrize(
    ("value", "words"), [("INTERVAL 1 MONTH", "INTERVAL"), ("[INTERVAL 1 DAY]", "INTERVAL"), ("1::VARIANT", "VARIANT")]
)
def test_a_column_that_cannot_be_read_stops_only_its_users(ask, run, value, words, recalibrator):
    duckdb.sql(f"COPY (SELECT 0.75::DOUBLE score, true correct, {value} AS wait) TO 'd.parquet'")
    assert ask("summary d.parquet").column("ece") == [0.25]
    for command in ("summary --by wait", "summary --where 'wait IS NULL'", "apply map.json -o out.parquet"):
        run(f"{command} d.parquet").refuses("'wait'", words)
    with pytest.warns(cf.CalframeWarning, match="'wait' is left out"):
        assert cf.scan("d.parquet").collect().columns == ["score", "correct"]


def test_a_half_hour_offset_is_refused_where_it_is_used(run):
    pq.write_table(draw_table(0, ["half_hour"]), "d.parquet")
    run("trend d.parquet --over half_hour").refuses("'half_hour'", "+05:30", "Asia/Kolkata")


def test_mixed_objects_stop_only_their_users():
    rows = scores(notes=[1, "a", {"b": 2}, None])
    assert cf.summary(rows)["count"].item() == 4
    assert cf.summary(rows[["score"]], join=rows[["correct", "notes"]])["count"].item() == 4
    for name, options in {"notes": {"by": "notes"}, "model": {}, "score": {}}.items():
        with pytest.raises(cf.CalframeError, match=f"'{name}'.*no one type"):
            cf.summary(rows.assign(**{name: rows["notes"]}), **options)


def test_integers_of_128_bits(recalibrator):
    rows = pl.DataFrame({"score": 0.75, "correct": True, "n": pl.Series([2**100, 2**100 + 1] * 20, dtype=pl.Int128)})
    for at in range(40):
        write(f"d/part-{at}.parquet", rows[at])
    rows.write_ipc("d.arrow")
    for source in ("d", "d.arrow"):
        assert cf.summary(source, by="n", metrics="ece").rows() == [(2**100, 20, 0.25), (2**100 + 1, 20, 0.25)]
        recalibrator.write(source, "out.parquet")
        assert pl.read_parquet("out.parquet")["n"].equals(rows["n"])


@pytest.mark.parametrize("store_schema", [False, True])
def test_sparks_times_are_as_written(store_schema, recalibrator):
    times = [dt.datetime(1, 1, 1), dt.datetime(2026, 5, 4, 0, 0, 0, 1), dt.datetime(9999, 12, 31)]
    table = pa.table({"score": [0.5] * 3, "correct": [1] * 3, "until": times})
    pq.write_table(table, "d.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema)
    assert cf.summary("d.parquet", by="until")["until"].to_list() == times
    recalibrator.write("d.parquet", "out.parquet")
    assert pq.read_table("out.parquet")["until"].to_pylist() == times
    with pytest.raises(cf.CalframeError, match=r"'until'.*path"):
        cf.summary(ds.dataset("d.parquet"), by="until")


def keys_of_two_files(first, second):
    for name, values in {"part-0": first, "part-1": second}.items():
        write(f"d/{name}.parquet", pl.DataFrame({"key": values}).with_columns(score=0.5, correct=True))
    return cf.summary("d", by="key")["key"].to_list()


@pytest.mark.parametrize("kind", [pl.Datetime, pl.Duration])
def test_files_share_the_finer_unit_of_time(kind):
    coarse, fine = pl.Series([1], dtype=kind("ms")), pl.Series([1001], dtype=kind("us"))
    assert keys_of_two_files(coarse, fine) == [*coarse, *fine]
    for name, values in {"part-0": coarse, "part-1": fine}.items():
        write(f"d/{name}.parquet", pl.select(deep=pl.struct(times=pl.lit(values).implode())))
    assert cf.scan("d").collect()["deep"].to_list() == [{"times": [*coarse]}, {"times": [*fine]}]


@pytest.mark.parametrize(
    "other", [[20454], [1.5], [dt.datetime(2026, 1, 1, tzinfo=dt.UTC)], [True], [dt.timedelta(1)], [dt.time(1)]]
)
def test_a_date_shares_no_type_with_a_number(other):
    with pytest.raises(cf.CalframeError, match=r"'key' has types that cannot be combined.*part-0"):
        keys_of_two_files([dt.date(2026, 1, 1)], other)
    assert cf.summary("d")["count"].item() == 2


def test_a_time_that_the_finer_unit_cannot_hold_is_named():
    with pytest.raises(cf.CalframeError, match=r"part-0.*type that it has in other files.*'key'"):
        keys_of_two_files([dt.datetime(9999, 12, 31)], pl.Series([1], dtype=pl.Datetime("ns")))
    write("d/part-0.parquet", scores(key=pd.period_range("2026-01", periods=1, freq="M")).to_parquet())
    with pytest.raises(cf.CalframeError, match=r"part-0.*type that it has in other files"):
        cf.summary("d", by="key")


def test_long_decimals_stay_apart_beside_floats():
    ids = pl.Series([Decimal(10**30 + 1), Decimal(10**30 + 2)], dtype=pl.Decimal(38, 0))
    assert keys_of_two_files(ids, [1.0]) == ["1", str(10**30 + 1), str(10**30 + 2)]
    assert keys_of_two_files(pl.Series([Decimal("0.3")], dtype=pl.Decimal(38, 18)), [0.3, 1.0]) == [0.3, 1.0]


def test_a_dotted_name_has_its_own_statistics():
    count = 700_000
    rows = pl.select(a=pl.struct(b=pl.repeat(7, count, dtype=pl.Int64)), score=0.5, correct=True)
    write("d.parquet", rows.with_columns((pl.int_range(count) % 2).alias("a.b")))
    assert cf.summary("d.parquet", by="a.b")["a.b"].to_list() == [0, 1]


def test_text_output_spells_each_value_whole(recalibrator):
    identifier = uuid.UUID(int=7 << 100)
    stamp = pa.array([1_000_000_001], pa.timestamp("ns"))
    columns = {
        "key": pa.array([identifier.bytes], pa.uuid()),
        "at": stamp,
        "all": pa.ListArray.from_arrays([0, 1], stamp),
        "raw": [b"a"],
        "fixed": pa.array([[0.5, 1.5]], pa.list_(pa.float64(), 2)),
        "month": KEYS["period"][:1],
    }
    pq.write_table(pa.table({"score": [0.5], **columns}), "d.parquet")
    for suffix in ("jsonl", "csv"):
        recalibrator.write("d.parquet", f"out.{suffix}")
    at = "1970-01-01 00:00:01.000000001"
    record = json.loads(Path("out.jsonl").read_text())
    assert [record[name] for name in columns] == [str(identifier), at, [at], "a", [0.5, 1.5], "2025-11"]
    cells = (str(identifier), at.replace(" ", "T"), json.dumps([at]), "a", "[0.5, 1.5]", "2025-11")
    assert pl.read_csv("out.csv").row(0)[1:-1] == cells


@pytest.mark.parametrize(
    "value", ["'infinity'::DATE", "['-infinity'::TIMESTAMP]", "'\\xFF'::BLOB", "{'a': '\\xFF'::BLOB}"]
)
def test_what_text_cannot_spell_is_refused_by_name(run, value, recalibrator):
    duckdb.sql(f"COPY (SELECT 0.75::DOUBLE score, true correct, {value} AS odd) TO 'd.parquet'")
    for suffix in ("csv", "json", "jsonl"):
        run(f"apply map.json d.parquet -o out.{suffix}").refuses("'odd'", ".parquet")
    assert not list(Path().glob("*out*"))
    if "DATE" in value:
        run("summary d.parquet --by odd").refuses("'odd'", "infinity")
    assert run("apply map.json d.parquet -o out.parquet").code == 0
    assert duckdb.sql(f"SELECT odd = {value} FROM 'out.parquet'").fetchall() == [(True,)]
