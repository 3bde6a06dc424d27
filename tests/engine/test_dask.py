"""Shards on a real cluster."""

import threading
import time

import polars as pl
import pytest
from deltalake import write_deltalake
from distributed import LocalCluster

import calframe as cf
from tests.cluster import running_cluster
from tests.rows import DIGITS, ROOT, assert_same, lopsided, near, write

pytestmark = pytest.mark.slow

ROWS = lopsided(20_000).with_columns(pl.col("model").cast(pl.Categorical), pl.col("id").rank("ordinal").over("model"))
CALLS = {
    "summary": lambda **options: cf.summary("d.parquet", by="model", cluster="id", **options),
    "quantiles": lambda **options: cf.summary(
        "d.parquet", by="model", strategy="quantile", metrics="ece,kuiper", **options
    ),
    "curve": lambda **options: cf.calibration_curve("d.parquet", by="category", where="id > 5", **options),
    "compare": lambda **options: cf.compare(DIGITS, id="example_id", **options),
    "sweep": lambda **options: cf.rank(ROOT / "data/sweep", average="dataset", **options),
    "classes": lambda **options: cf.summary(DIGITS, average="class", **options),
    "slices": lambda **options: cf.slices("d.parquet", on=["category", "score"], **options),
    "gate": lambda **options: cf.gate("d.parquet", against="d.csv", margin=0.01, id="id", by="model", **options),
    "aggregates": lambda **options: cf.summary(
        "d.parquet", where="id > median(id)", weight=1 / pl.len().over("model"), **options
    ),
    "risk": lambda **options: cf.summary("d.parquet", by="model", metrics="risk", **options),
    "trend": lambda **options: cf.trend("d.parquet", over="id", every=1000, **options),
    "search": lambda **options: cf.find_slices(DIGITS, probs="probs", by="model", **options),
    "tally": lambda **options: cf.tally("d.parquet", by="model", **options),
    "vectors": lambda **options: cf.summary(
        cf.one_vs_rest(cf.scan(DIGITS), probs="probs"), by="class", **options
    ).collect(),
}


@pytest.fixture(scope="module")
def cluster():
    with running_cluster(workers=2) as running:
        yield running


@pytest.fixture(autouse=True)
def _dump(_in_scratch_folder):
    write("d.parquet", ROWS, row_group_size=1000)
    write("d.csv", "title\n" + ROWS.write_csv())


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.filterwarnings("ignore:.*Brier score is worse")
def test_results_equal_local_ones(cluster, name):
    with cluster.client() as client:
        assert_same(CALLS[name](client=client), CALLS[name](), 1e-9)


def test_one_file_is_split_among_the_workers(cluster, monkeypatch):
    with cluster.client() as client:
        submit, tasks = client.submit, []
        monkeypatch.setattr(client, "submit", lambda task, **options: tasks.append(task) or submit(task, **options))
        cf.summary("d.parquet", client=client)
    assert len(tasks) >= 8


def test_the_command_gives_the_same_figures_and_the_same_message(cluster, ask):
    line = f"summary {DIGITS} --probs probs --label label --by model"
    assert ask(f"{line} --scheduler {cluster.address}").column("ece") == near(ask(line).column("ece"))
    write(
        "bad.parquet",
        ROWS.with_columns(score=pl.when(pl.col("id") % 3000 == 0).then(pl.col("id")).otherwise("score")),
        row_group_size=1000,
    )
    remote = ask(f"summary bad.parquet --by model --scheduler {cluster.address}")
    remote.refuses("6 of 20,000", "bad.parquet")
    assert remote.err.replace(f" --scheduler {cluster.address}", "") == ask("summary bad.parquet --by model").err


def test_rows_in_memory_cannot_be_distributed(cluster):
    with cluster.client() as client, pytest.raises(cf.CalframeError, match="Only files can be distributed"):
        cf.summary(ROWS, client=client)


def test_a_killed_worker_changes_nothing_and_a_stopped_scheduler_fails_fast(run, tmp_path):
    marks = tmp_path / "marks"
    marks.mkdir()

    def slowly(scores):
        import os
        import time

        (marks / str(os.getpid())).touch()
        time.sleep(0.1)
        return scores

    with running_cluster(workers=2) as cluster, cluster.client() as client:
        victim, done = cluster.workers[0], threading.Event()

        def kill_once_busy():
            while not (marks / str(victim.pid)).exists() and not done.wait(0.005):
                pass
            if not done.is_set():
                victim.kill()

        killer = threading.Thread(target=kill_once_busy)
        killer.start()
        try:
            score = pl.col("score").map_batches(slowly, pl.Float64, is_elementwise=True)
            found = cf.summary("d.parquet", by="model", score=score, client=client)
        finally:
            done.set()
            killer.join()
        assert victim.wait(5) == -9
    assert_same(found, cf.summary("d.parquet", by="model"))
    start = time.monotonic()
    run(f"summary d.parquet --scheduler {cluster.address}").refuses("Cannot reach", cluster.address)
    assert time.monotonic() - start < 20


def test_losing_every_worker_is_an_error_in_time(monkeypatch):
    def fatal(scores):
        import os

        os._exit(1)

    monkeypatch.setattr("calframe.engine.dask._WORKER_SECONDS", 2)
    with (
        running_cluster(workers=1) as cluster,
        cluster.client() as client,
        pytest.raises(cf.CalframeError, match="no workers"),
    ):
        cf.summary(
            "d.parquet", score=pl.col("score").map_batches(fatal, pl.Float64, is_elementwise=True), client=client
        )


def test_a_worker_without_calframe_or_with_another_polars_is_named():
    def change(statement):
        exec(statement, {})

    with running_cluster(workers=1) as cluster, cluster.client() as client:
        hide = "import sys; sys.modules['calframe'] = None"
        client.run_on_scheduler(change, hide)
        assert_same(cf.summary("d.parquet", client=client), cf.summary("d.parquet"))
        for statement, words in (("import polars; polars.__version__ = '1.0'", r"polars 1\.0"), (hide, "no calframe")):
            client.run(change, statement)
            with pytest.raises(cf.CalframeError, match=words):
                cf.summary("d.parquet", client=client)


def test_an_adaptive_cluster_starts_its_workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=0, **options) as adaptive, adaptive.get_client() as client:
        adaptive.adapt(minimum=0, maximum=1)
        assert_same(CALLS["tally"](client=client), CALLS["tally"](), 1e-9)


def test_a_delta_table_is_a_task_for_each_partition(cluster, monkeypatch):
    rows = ROWS.with_columns(pl.col("model").cast(pl.String).replace("c", None))
    write_deltalake("t", rows.to_arrow(), partition_by=["model", "category"])
    with cluster.client() as client:
        tasks, submit = [], client.submit
        monkeypatch.setattr(client, "submit", lambda task, **options: tasks.append(task) or submit(task, **options))
        assert_same(cf.tally("t", by="model", cluster="", client=client), cf.tally(rows, by="model", cluster=""), 1e-9)
    assert len(tasks) == 3 * 4
