"""`apply` at a usual size and at ten times it, beside polars copying the same rows."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import calframe as cf
from tests.benchmarks.harness import race
from tests.benchmarks.workloads import predictions, workload


def save_map(folder, rows, **options):
    with warnings.catch_warnings(action="ignore"):  # Only the time matters, so a poor map will do.
        fitted = cf.fit(rows, pool=[name for name in ["model"] if name in rows.column_names], **options)
    fitted.save(folder / "map.json")


@workload
def rows_to_apply(folder, rng, suffix, millions):
    first = predictions(rng)
    save_map(folder, first, method="platt")
    new = pyarrow.csv.CSVWriter if suffix == "csv" else pq.ParquetWriter
    with new(folder / f"rows.{suffix}", first.schema) as file:
        for _ in range(millions):
            file.write_table(predictions(rng))


@workload
def files_to_apply(folder, rng, count):
    save_map(folder, predictions(rng, 5000), method="platt")
    for at in range(count):
        remark = pa.nulls(300) if at % 2 else pa.array(["seen"] * 300)
        pq.write_table(predictions(rng, 300).append_column("remark", remark), folder / f"rows-{at}.parquet")


@workload
def classes_to_apply(folder, rng, count, method):
    probs = rng.dirichlet(np.full(count, 0.1), 10_000)
    labels = (probs.cumsum(axis=1) < rng.random((len(probs), 1))).sum(axis=1).clip(max=count - 1)
    rows = pa.table({**{f"p_{at}": column for at, column in enumerate(probs.T)}, "label": labels})
    save_map(folder, rows, probs="p_*", label="label", method=method, classwise=method == "platt")
    pq.write_table(rows, folder / "rows.parquet")


def applied(folder, suffix, replace):
    with tempfile.TemporaryDirectory() as out:
        cf.load_recalibrator(folder / "map.json").write(folder / "rows*", Path(out, f"out.{suffix}"), replace=replace)


def copied(folder, suffix):
    with tempfile.TemporaryDirectory() as out:
        if suffix == "csv":
            pl.scan_csv(folder / "rows.csv").sink_csv(Path(out, "out.csv"))
        else:
            pl.scan_parquet(sorted(folder.glob("rows*"))).sink_parquet(Path(out, "out.parquet"))


def apply():
    cases = {
        **{f"{size} million rows of Parquet": rows_to_apply("parquet", size) for size in (3, 30)},
        **{f"{size} million rows of CSV": rows_to_apply("csv", size) for size in (3, 30)},
        **{f"{size:,} files": files_to_apply(size) for size in (200, 2000)},
        **{f"{size:,} classes, temperature": classes_to_apply(size, "temperature") for size in (100, 1000)},
        **{f"{size:,} classes, classwise": classes_to_apply(size, "platt") for size in (100, 1000)},
    }
    print("\n### apply\n\n| Input | Seconds | Times a copy | Peak MB |\n|---|--:|--:|--:|")
    for name, folder in cases.items():
        suffix = "csv" if "CSV" in name else "parquet"
        jobs = {"apply": partial(applied, folder, suffix, "classes" in name), "copy": partial(copied, folder, suffix)}
        own, peer = race(jobs, 2).values()
        print(f"| {name} | {own.seconds:.2f} | {own.seconds / peer.seconds:.1f} | {own.megabytes:,.0f} |", flush=True)
