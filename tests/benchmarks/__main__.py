"""Run the benchmarks named on the command line, or all of them."""

import compileall
import os
import pickle
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from tests.benchmarks import jobs, workloads
from tests.benchmarks.applying import apply
from tests.benchmarks.harness import Result, race, show
from tests.benchmarks.jobs import BINS, KEYS, call, main_job


def versus_duckdb(title, folder, rounds=7, rivals=None, **others):
    """The `rivals` take turns with calframe and DuckDB. The slow `others` run after, each with its own rounds."""
    together = {"calframe": main_job, **(rivals or {}), "DuckDB": jobs.duckdb_sql}
    results = race({name: partial(job, folder) for name, job in together.items()}, rounds)
    for name, (job, its_rounds) in others.items():
        results |= race({name: partial(job, folder)}, its_rounds)
    show(title, results, "DuckDB")


def main():
    forms = {"from `pl.scan_parquet`": jobs.own_lazy_frame, "`cf.ece()`": jobs.expression}
    peers = {
        "polarbearings": (jobs.polarbearings_expressions, 2),
        "hotcoco per group": (jobs.hotcoco_per_group, 2),
        "decoding alone": (jobs.decoding, 3),
    }
    versus_duckdb("A file per model", workloads.per_model(), rivals=forms, **peers)
    versus_duckdb("One mixed file", workloads.mixed(), rivals=forms, **peers)


def startup():
    # As pip does on installing; an editable install may have no bytecode.
    compileall.compile_dir(Path(find_spec("calframe").origin).parent, quiet=1)
    sample = Path(__file__).parents[2] / "data" / "digits"
    commands = {
        "import polars": ["-c", "import polars"],
        "summary of the sample": ["-m", "calframe", "summary", sample, "--by", "model"],
    }
    times = {name: [] for name in commands}
    for _ in range(15):
        for name, arguments in commands.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
            times[name].append(time.perf_counter() - start)
    show("Start-up", {name: Result(min(seconds), None, None) for name, seconds in times.items()}, "import polars")


def files():
    versus_duckdb("10 million rows in 2,000 files", workloads.small_files(), rounds=5)
    kinds = {name: partial(main_job, workloads.small_csv(name.lower())) for name in ("Parquet", "CSV")}
    show("3,000 small files", race(kinds, 3), "Parquet", tolerance=1e-4)
    folder = workloads.csv()
    readers = {"calframe": partial(main_job, folder), "scan_csv": partial(jobs.bare_csv, folder)}
    show("10 million rows of CSV", race(readers, 3), "scan_csv")
    folder = workloads.hive()
    filters = {"all eight": partial(jobs.filtered, folder, None), "one": partial(jobs.filtered, folder, "model_3")}
    show("A filter on a lazy result, over hive partitions", race(filters, 3), "all eight")
    folder = workloads.separate_labels()
    joins = {"calframe": partial(jobs.joined, folder), "DuckDB": partial(jobs.duckdb_joined, folder)}
    show("10 million labels in a second file", race(joins, 2), "DuckDB")


def roles():
    folder, mixed = workloads.per_model(), workloads.mixed()
    ways = {
        "all named": partial(call, "summary", folder, by=KEYS, cluster=""),
        "models found from footers": partial(call, "summary", folder, by="category", cluster=""),
        "ids read too": partial(call, "summary", folder, by="category"),
        "one mixed file, all named": partial(call, "summary", mixed, by=KEYS),
        "one mixed file, models found": partial(call, "summary", mixed, by="category"),
    }
    show("Finding the roles", race(ways, 5), "all named")


def groups():
    scanned = {"calframe, from cf.scan": (jobs.scanned, 1)}
    versus_duckdb("30,000 groups on 96 million rows", workloads.many_groups(30_000, 96), rounds=2, **scanned)
    versus_duckdb("A million groups on 40 million rows", workloads.many_groups(1_000_000, 40), rounds=2)


def questions(folder):
    """What users ask beyond the main job."""
    report = ("report", folder, "--by", "model", "--on", "category", "--id", "example_id", "-o", "{out}/review.html")
    return {
        "main job": partial(main_job, folder),
        "default summary": partial(call, "summary", folder, by=KEYS, bins=BINS),
        "risk figures by model": partial(call, "summary", folder, by="model", metrics="risk"),
        "risk figures in 640 groups": partial(call, "summary", folder, by=KEYS, metrics="risk"),
        "paired compare": partial(call, "compare", folder, id="example_id", bins=BINS),
        "paired rank": partial(call, "rank", folder, id="example_id", bins=BINS),
        "trend by model": partial(call, "trend", folder, by="model", over="example_id", every=200_000),
        "report": partial(jobs.command, *report),
    }


def inference():
    means = partial(call, "compare", workloads.sweep(), id="example_id", bins=BINS, runs="seed", average="category")
    show("Beyond the main job", race(questions(workloads.per_model()) | {"compare of means": means}, 3), "main job")


def quantiles():
    for title, folder in (("Float32 scores", workloads.per_model()), ("Float64 crowded near 1", workloads.crowded())):
        contestants = {
            "main job": partial(jobs.quietly, partial(main_job, folder)),
            "quantile bins": partial(main_job, folder, strategy="quantile"),
            "DuckDB": partial(jobs.duckdb_quantiles, folder),
        }
        show(f"Quantile bins: {title}", race(contestants, 4), "main job", tolerance=1e-4)


def searches():
    folder = workloads.features(10)
    contestants = {
        "summary by region": partial(call, "summary", folder, by="region"),
        "slices": partial(call, "slices", folder, on=["region", "device", "age", "income", "day", "new"]),
        "find-slices": partial(call, "find_slices", folder),
        "report": partial(jobs.command, "report", folder, "-o", "{out}/review.html"),
    }
    show("Six columns of 10 million rows", race(contestants, 5), "summary by region")
    periods = partial(call, "trend", workloads.periods(), over="step", every=1)
    trends = {"independent rows": periods, "clustered": partial(periods, cluster="user")}
    show("A trend over 2,000 periods of a million rows", race(trends, 2), "independent rows")
    exact = {
        f"{millions} million": partial(call, "summary", workloads.distinct(millions), metrics="kuiper,mcb,dsc")
        for millions in (10, 100)
    }
    show("kuiper, mcb and dsc on distinct scores", race(exact, 1), "10 million")


def tenfold():
    small, large = questions(workloads.per_model()), questions(workloads.tenfold())
    for name in ("main job", "risk figures by model", "paired rank", "trend by model"):
        # The copies repeat the ids, and stand for new examples.
        own = {"48 million": small[name], "480 million": large[name]}
        sizes = {size: partial(jobs.quietly, partial(job, cluster="")) for size, job in own.items()}
        show(f"Ten times the rows: {name}", race(sizes, 1), "48 million")


def layouts():
    folder = workloads.logits()
    contestants = {
        "top label": partial(jobs.top_label, folder),
        "top label, from .npy": partial(jobs.npy_logits, workloads.arrays()),
        "classwise": partial(jobs.classwise, folder),
        "SciPy, Float32": partial(jobs.scipy_softmax, folder, "float32"),
    }
    show("200,000 × 1,000 logits", race(contestants, 3), "SciPy, Float32", tolerance=1e-4)


def boxes():
    small, large = workloads.coco(500_000), workloads.coco(5_000_000)
    contestants = {
        "hotcoco": partial(jobs.hotcoco_categories, small),
        "calframe, JSON": partial(jobs.category_errors, small, "results.json"),
        "calframe, Parquet": partial(jobs.category_errors, small, "results.parquet"),
    }
    show("500,000 detections", race(contestants), "hotcoco")
    for results in ("results.parquet", "results.json"):
        sizes = {
            name: partial(jobs.category_errors_by_command, folder, results)
            for name, folder in (("500,000", small), ("5 million", large))
        }
        show(f"Ten times the detections, by the commands, from {results}", race(sizes, 2), "500,000")
    folder = workloads.masks(100_000)
    matchers = {"calframe": partial(jobs.matched_masks, folder), "pycocotools": partial(jobs.pycocotools_masks, folder)}
    show("100,000 masks", race(matchers, 1), "pycocotools")
    if (public := os.environ.get("CALFRAME_PUBLIC_DATA")) and find_spec("trackeval"):
        folder = Path(public) / "mot17"
        show(
            "Seven MOT17 sequences",
            race(
                {"calframe": partial(jobs.matched_tracks, folder), "trackeval": partial(jobs.trackeval_tracks, folder)},
                2,
            ),
            "trackeval",
        )
    else:
        print("\nMOT17 was skipped: it needs CALFRAME_PUBLIC_DATA, and the trackeval package.")


def fitting():
    folder = workloads.per_model()
    for method in ("platt", "isotonic"):
        contestants = {
            "calframe": partial(call, "fit", folder, method=method, by="model"),
            "scikit-learn": partial(jobs.scikit_learn_fits, folder, method),
        }
        show(f"Fitting 8 models: {method}", race(contestants, 2), "calframe")
    sizes = {
        f"{rows:,} rows": partial(call, "fit", workloads.one_model(rows), method="auto") for rows in (400_000, 600_000)
    }
    show("auto on a small dump", race(sizes, 3), "600,000 rows")
    folder = workloads.many_groups(10_000, 1)
    contestants = {
        "threshold": partial(call, "threshold", folder, by=KEYS, accuracy=0.8),
        "fit": partial(call, "fit", folder, by=KEYS, method="platt"),
        "fit by auto": partial(call, "fit", folder, by=KEYS, method="auto"),
    }
    show("Platt's map for 10,000 groups on a million rows", race(contestants, 2), "threshold")


def grid_error():
    """Against scikit-learn on all the rows, for one model's 6 million."""
    import numpy as np
    import polars as pl
    from scipy.special import logit
    from sklearn.isotonic import IsotonicRegression
    from sklearn.linear_model import LogisticRegression

    import calframe as cf

    rows = pl.read_parquet(workloads.per_model() / "model_7.parquet")
    score, correct = rows["score"].to_numpy().astype(float), rows["correct"].to_numpy()
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(logit(score.clip(1e-12, 1 - 1e-12))[:, None], correct)
    ours = cf.fit(rows, method="platt").report.select("slope", "intercept").row(0)
    platt = np.abs(np.array(ours) - [peer.coef_.item(), peer.intercept_.item()]).max()
    fitted = cf.fit(rows, method="isotonic").apply(rows)["calibrated_score"].to_numpy()
    gaps = np.abs(fitted - IsotonicRegression().fit_transform(score, correct))
    print(f"\nThe grid moves Platt's parameters by {platt:.1e}.")
    print(f"It moves isotonic values by {gaps.mean():.1e} on average, and {gaps.max():.1e} at most.")


def maps():
    # Imported here, or scikit-learn would add to the memory of every contestant's process.
    from tests.benchmarks import recalibration

    recalibration.maps()
    recalibration.serving()


def vectors():
    from tests.benchmarks import recalibration

    recalibration.vectors()


def dask():
    import calframe as cf
    from tests.cluster import running_cluster

    folder = workloads.per_model()
    with running_cluster(workers=2, threads=1) as cluster, cluster.client() as client:
        results = {}
        for name, options in (("in process", {}), ("two local workers", {"client": client})):
            runs = []
            for _ in range(5):
                start = time.perf_counter()
                value = main_job(folder, **options)
                runs.append(time.perf_counter() - start)
            results[name] = Result(min(runs), None, value)
    show("Dask", results, "in process")
    shard = cf.tally(next(folder.iterdir()), by=KEYS, bins=BINS)
    sent = pickle.dumps(shard.select(*KEYS, "bin", "count", "weight", "sum_score", "sum_outcome"))
    print(f"\nA shard of {shard['count'].sum():,} rows sends back {shard.height:,} cells: {len(sent):,} bytes pickled.")


_ALL = (
    main,
    startup,
    files,
    roles,
    groups,
    inference,
    quantiles,
    searches,
    tenfold,
    layouts,
    boxes,
    fitting,
    grid_error,
    maps,
    vectors,
    apply,
    dask,
)
SUITES = {suite.__name__: suite for suite in _ALL}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SUITES):
        sys.exit(f"No such benchmark: {', '.join(unknown)}. Choose from: {', '.join(SUITES)}.")
    for name in sys.argv[1:] or SUITES:
        SUITES[name]()
