"""Databases that run a SQL expression on a table. The servers listen on a Unix socket only."""

import contextlib
import datetime
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb
import polars as pl

from tests.conftest import absent

ZONE = "Asia/Tokyo"
"""Every connection's zone, which must not matter."""


def as_series(found):
    return pl.Series([value for (value,) in found], dtype=pl.Float64)


def in_duckdb(sql, rows):
    connection = duckdb.connect().execute(f"SET TimeZone = '{ZONE}'")
    return as_series(connection.register("t", rows.to_arrow()).execute(f"SELECT {sql} FROM t").fetchall())


def in_sqlite(sql, rows):
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE t ({', '.join(quoted(name) for name in rows.columns)})")
    plain = rows.with_columns(pl.selectors.decimal().cast(pl.Float64)).rows()
    stored = [[str(each) if isinstance(each, datetime.date) else each for each in row] for row in plain]
    database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * rows.width)})", stored)
    return as_series(database.execute(f"SELECT {sql} FROM t"))


def quoted(name, mark='"'):
    return mark + name.replace(mark, 2 * mark) + mark


def column_type(dtype, instant, time):
    if dtype == pl.Datetime:
        return instant if dtype.time_zone else time
    if dtype.is_decimal():
        return f"NUMERIC({dtype.precision}, {dtype.scale})"
    return {pl.Float64: "DOUBLE PRECISION", pl.Int64: "BIGINT", pl.Boolean: "BOOLEAN", pl.Date: "DATE"}.get(
        dtype, "TEXT"
    )


def select(cursor, sql, rows, mark, types):
    columns = ", ".join(f"{quoted(name, mark)} {column_type(dtype, *types)}" for name, dtype in rows.schema.items())
    cursor.execute("DROP TABLE IF EXISTS t")
    cursor.execute(f"CREATE TABLE t (place INT, {columns})")
    cursor.executemany(f"INSERT INTO t VALUES ({', '.join(['%s'] * (rows.width + 1))})", rows.with_row_index().rows())
    return f"SELECT {sql} FROM t ORDER BY place"


@contextlib.contextmanager
def running(setup, serve, connect, user):
    """Set a server up in a new folder, and connect once it answers. As root, it runs as its own user."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(folder, user)
            options["user"] = user
        subprocess.run(setup(folder), check=True, **options)
        with subprocess.Popen(serve(folder), **options) as server:
            try:
                deadline = time.monotonic() + 60
                while (connection := connect(folder)) is None:
                    assert server.poll() is None, "the server stopped"
                    assert time.monotonic() < deadline, "the server did not start"
                    time.sleep(0.1)
                with connection:
                    yield connection.cursor()
            finally:
                server.terminate()


@contextlib.contextmanager
def running_postgres():
    import psycopg

    if not (initdb := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)):
        absent("PostgreSQL is not installed")

    def connect(folder):
        with contextlib.suppress(psycopg.OperationalError):
            return psycopg.connect(host=folder, user="test", dbname="postgres", autocommit=True)

    with running(
        lambda folder: [initdb, "-D", f"{folder}/data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"],
        lambda folder: [Path(initdb).with_name("postgres"), "-D", f"{folder}/data", "-h", "", "-k", folder],
        connect,
        "postgres",
    ) as cursor:
        cursor.execute(f"SET TimeZone = '{ZONE}'")
        yield lambda sql, rows: as_series(cursor.execute(select(cursor, sql, rows, '"', ("TIMESTAMPTZ", "TIMESTAMP"))))


@contextlib.contextmanager
def running_mariadb():
    import pymysql

    if not (server := shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")):
        absent("MariaDB is not installed")

    def connect(folder):
        if Path(folder, "socket").exists():
            with contextlib.suppress(pymysql.OperationalError):
                return pymysql.connect(unix_socket=f"{folder}/socket", user="root")

    with running(
        lambda folder: ["mariadb-install-db", "--no-defaults", f"--datadir={folder}/data"],
        lambda folder: [
            server,
            *("--no-defaults", "--skip-networking", "--skip-grant-tables"),
            *(f"--datadir={folder}/data", f"--socket={folder}/socket"),
        ],
        connect,
        "mysql",
    ) as cursor:
        cursor.execute("CREATE DATABASE served CHARACTER SET utf8mb4")
        cursor.execute("USE served")

        def run(sql, rows):
            cursor.execute("SET time_zone = '+00:00'")
            rows = rows.with_columns(pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC"))
            query = select(cursor, sql, rows, "`", ("TIMESTAMP(6) NULL", "DATETIME(6)"))
            cursor.execute("SET time_zone = '+09:00'")
            cursor.execute(query)
            return as_series(cursor.fetchall())

        yield run
