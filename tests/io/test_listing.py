"""Paths, shards and binary formats."""

import io
import os
import sys
from types import SimpleNamespace

import polars as pl
import pytest
from deltalake import write_deltalake

import calframe as cf
from tests.rows import assert_same, frame, lopsided, near, write

ONE = frame([0.75], [True])


@pytest.mark.parametrize("source", ["d", "d/", "./d/*/*.parquet", "d/**/*.parquet", "d/model=*"])
@pytest.mark.parametrize("values", [["1.1", "1.10"], ["007", "7"]])
def test_hive_values_stay_as_typed(source, values):
    for value in values:
        write(f"d/model={value}/part.parquet", ONE)
    assert cf.summary(source, by="model")["model"].to_list() == values
    assert cf.scan(source).collect()["model"].to_list() == values


def test_hive_integers_nulls_and_escapes(ask):
    for folder in ("epoch=2/m=a%2Fb", "epoch=10/m=a%2Fb", "epoch=10/m=__HIVE_DEFAULT_PARTITION__"):
        write(f"d/{folder}/part.parquet", ONE)
    rows = ask("summary d --by epoch --by m --where 'epoch > 3'").rows
    assert [(row["epoch"], row["m"]) for row in rows] == [(10, None), (10, "a/b")]


def test_a_name_is_a_file_before_it_is_a_pattern():
    write("run[1].parquet", ONE)
    write("run1.parquet", pl.concat([ONE] * 2))
    write("set[1]/a.parquet", ONE)
    assert [
        cf.summary(source)["count"].item() for source in ("run[1].parquet", "run[0-9].parquet", "set[1]/*.parquet")
    ] == [1, 2, 1]


def test_shards_that_differ_give_the_result_of_clean_ones():
    rows = lopsided(400).with_columns(pl.col("score").cast(pl.Float32).cast(pl.Float64))
    first, second, third, fourth = rows.iter_slices(100)
    write("d/0.parquet", pl.DataFrame(schema={"score": pl.String}))
    write("d/1.parquet", first.cast({"score": pl.Float32, "model": pl.Categorical}))
    write("d/2.parquet", second.cast({"correct": pl.Int8, "model": pl.Enum(list("cba"))}).with_columns(extra=1))
    third.select(reversed(rows.columns)).write_ipc("d/3.arrow")
    fourth.write_csv("d/4.csv")
    assert_same(cf.summary("d", by="model"), cf.summary(rows, by="model"))
    assert cf.scan("d").collect()["extra"].null_count() == 300


def test_bookkeeping_files_are_passed_over():
    write("d/part.parquet", ONE)
    write("d/000000_0", ONE)
    for name in ("_SUCCESS", ".part.parquet.crc", "_metadata", "README.md", "_temporary/0/part.parquet"):
        write(f"d/{name}", "")
    for source in ("d", "d/*", ["d/000000_0", "d/README.md", "d/_SUCCESS", "d/part.parquet"]):
        assert cf.summary(source)["count"].item() == 2


@pytest.mark.parametrize("shards", [2, 40])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "0 bytes"),
        (lambda data: data[:-20], "Cannot read"),
        (lambda data: data[:4] + b"\xff" * 200 + data[204:], "Cannot read"),
        (lambda data: ONE.drop("correct"), "no column 'correct'"),
        (lambda data: ONE.with_columns(score=[0.5]), "cannot be combined"),
    ],
)
def test_a_broken_shard_is_named(ask, shards, damage, words):
    for number in range(shards):
        path = write(f"d/{number}.parquet", lopsided(50))
    write("d/1.parquet", damage(path.read_bytes()))
    ask("summary d --score score").refuses("d/1.parquet", words)


def test_a_source_that_reaches_nothing_is_named(ask):
    write("d/a.parquet", ONE)
    write("notes/a.txt", "hello")
    ask("summary d 'e/*.parquet'").refuses("e/*.parquet")
    ask("summary notes").refuses("'notes' holds no")
    ask("summary ftp://host/a.parquet").refuses("s3://")


def test_a_file_reached_twice_counts_once(tmp_path):
    write("d/a.parquet", ONE)
    (tmp_path / "link.parquet").symlink_to("d/a.parquet")
    assert cf.summary(["d", "d/*.parquet", tmp_path / "d/a.parquet", "link.parquet"])["count"].item() == 1


def test_files_merge_their_sums_and_are_told_apart_by_name():
    write("a/preds.parquet", frame([0.75] * 2, [1, 1]))
    write("b/preds.parquet", frame([0.75] * 2, [1, 0]))
    assert cf.summary(["a", "b"])["ece"].item() == 0
    assert cf.summary(["a", "b"], by="file")["file"].to_list() == ["a/preds.parquet", "b/preds.parquet"]
    assert cf.summary("a", by="file")["file"].item() == "preds.parquet"
    write("own.parquet", ONE.with_columns(file=pl.lit("cat.jpg")))
    assert cf.summary("own.parquet", by="file")["file"].item() == "cat.jpg"


@pytest.mark.parametrize("name", ["^a.*$", "*", "rlz.C1"])
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_column_names_are_literal(ask, name, kind):
    rows = pl.DataFrame({"ab": [0.1], name: [0.75], "correct": [1]})
    getattr(rows, f"write_{kind}")(write(f"m=1/d.{kind}", ""))
    assert ask(f"summary m=1 --score '{name}'").column("ece") == [0.25]
    assert ask(f"curve m=1 --score ab --by '{name}' --bins 1").column("count") == [1]


@pytest.mark.parametrize("kind", ["parquet", "ipc", "ipc_stream", "csv", "ndjson", "json"])
def test_every_format_is_recognised_on_standard_input(ask, monkeypatch, kind):
    data = io.BytesIO()
    getattr(lopsided(), f"write_{kind}")(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data.getvalue())))
    assert ask("summary - --by model").column("ece") == near(cf.summary(lopsided(), by="model")["ece"].to_list())


@pytest.fixture
def backslashes(monkeypatch):
    """Make the paths that the system takes and gives look like Windows'."""

    def plain(path):
        return os.fspath(path).replace("\\", "/")

    def spelled(function):
        return lambda *paths: function(*map(plain, paths)).replace("/", "\\")

    def scandir(folder):
        for entry in os.scandir(plain(folder)):
            methods = {name: getattr(entry, name) for name in ("is_dir", "is_symlink", "stat")}
            yield SimpleNamespace(name=entry.name, path=entry.path.replace("/", "\\"), **methods)

    functions = {name: spelled(getattr(os.path, name)) for name in ("realpath", "join", "expanduser")}
    windows = SimpleNamespace(**vars(os) | {"sep": "\\", "path": SimpleNamespace(**functions), "scandir": scandir})
    for module in ("listing", "storage"):
        monkeypatch.setattr(f"calframe.io.{module}.os", windows)


@pytest.mark.usefixtures("backslashes")
def test_backslashes_change_nothing():
    rows = pl.DataFrame({"score": [0.5], "correct": [True]})
    write("runs/spark/model=a/part-0.parquet", rows)
    write("runs/spark/_temporary/0/model=a/part-1.parquet", rows)
    for mode in ("error", "overwrite"):
        write_deltalake("runs/delta", rows.to_arrow(), mode=mode)
    for source in ("runs\\spark", "runs\\spark\\*\\*.parquet", "runs\\spark\\model=a\\part-0.parquet"):
        assert cf.summary(source, by="model").select("model", "count").rows() == [("a", 1)]
    assert cf.summary("runs\\delta")["count"].item() == 1
