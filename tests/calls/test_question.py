"""LazyFrames stay lazy, plans stream, and any kind of table is taken."""

import os
import pickle
import re
import subprocess
import sys

import polars as pl
import pytest
from polars.io.plugins import register_io_source

import calframe as cf
from tests.rows import DIGITS, assert_same, frame, lopsided, write

ROWS = lopsided(600).with_columns(
    probs=pl.concat_list(1 - pl.col("score"), "score"),
    label=pl.col("correct").cast(pl.Int8),
    iou=0.5,
    cx=0.2,
    cy=0.7,
    category_has_truth=True,
)
CALLS = {
    "summary": lambda data: cf.summary(data, by="model", invalid="drop"),
    "quantiles": lambda data: cf.summary(data, strategy="quantile", metrics="ece,kuiper,direction"),
    "curve": lambda data: cf.calibration_curve(data, by=pl.col("category") > 1),
    "error": lambda data: cf.calibration_error(cf.calibration_curve(data, by="model")),
    "compare": lambda data: cf.compare(data, by="category"),
    "slices": lambda data: cf.slices(data, on=["score", "category"], by="model"),
    "gate": lambda data: cf.gate(data, against=ROWS, margin=0.1, id="id"),
    "threshold": lambda data: cf.threshold(data, accuracy=0.5),
    "tally": lambda data: cf.summary(
        cf.merge_tallies([cf.tally(data, by="model"), cf.tally(ROWS, by="model")]), by="model"
    ),
    "top_label": lambda data: cf.top_label(data, probs="probs"),
    "one_vs_rest": lambda data: cf.one_vs_rest(data, probs="probs"),
    "stack_models": lambda data: cf.stack_models(data.drop("model"), scores=["score", "iou"]),
    "laece": lambda data: cf.laece(data, by="model"),
    "d_ece": lambda data: cf.d_ece(data),
}


def counting_reads(rows):
    reads = []

    def source(columns, predicate, limit, _):
        reads.append(columns)
        batch = rows if predicate is None else rows.filter(predicate)
        yield batch.select(columns or rows.columns).head(limit or rows.height)

    return register_io_source(source, schema=rows.schema), reads


@pytest.mark.parametrize("name", CALLS)
def test_lazy_in_gives_lazy_out_with_no_score_read(name):
    source, reads = counting_reads(ROWS)
    result = CALLS[name](source)
    schema = result.collect_schema()
    # Only columns that may be a model or an id, and the keys beside them, are read at once.
    assert {column for columns in reads for column in columns} <= {"model", "id", "category"}
    assert_same(result.collect(), CALLS[name](ROWS))
    assert schema == result.collect().schema


PICKLED = {
    "rank": lambda data: cf.rank(data, id="id"),
    "rank by auc": lambda data: cf.rank(data, metric="auc", cluster="id"),
    "compare": lambda data: cf.compare(data, metric="brier"),
    "columns": lambda data: cf.compare(data.drop("model"), score=["score", "iou"], metric="brier"),
    "means": lambda data: cf.summary(data, probs="probs", average="class"),
    "gate": lambda data: cf.gate(data, by="model", require=["ece <= 0.1", "slope >= 0.5"]),
    "gate against": lambda data: cf.gate(data, against=ROWS, margin=0.1, id="id"),
    "summary": lambda data: cf.summary(data, by="model", metrics="ece_low,auc_low"),
    "trend": lambda data: cf.trend(data, over="id", every=100),
    "find_slices": lambda data: cf.find_slices(data, on="category"),
}


@pytest.mark.filterwarnings("ignore:No value of id")
@pytest.mark.parametrize("name", PICKLED)
def test_a_lazy_result_survives_pickling(name):
    copy = pickle.loads(pickle.dumps(PICKLED[name](ROWS.lazy())))
    assert_same(copy.collect(), PICKLED[name](ROWS))


def test_a_pickled_result_is_collected_by_another_process():
    write("ranks.pickle", pickle.dumps(cf.rank(cf.scan(DIGITS), id="example_id")))
    program = "import pickle; pickle.load(open('ranks.pickle', 'rb')).collect().write_parquet('ranks.parquet')"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert_same(pl.read_parquet("ranks.parquet"), cf.rank(DIGITS, id="example_id"))


def test_the_default_summary_reads_once_and_only_its_columns():
    source, reads = counting_reads(ROWS.drop("id"))
    result = cf.summary(source, by="model")
    assert reads == []
    result.collect()
    assert [set(columns) for columns in reads] == [{"score", "correct", "model"}]


@pytest.mark.parametrize(
    "then", [lambda r: r.select("count"), lambda r: r.filter(pl.col("ece") > 9), lambda r: r.head(1)]
)
def test_a_lazy_result_refuses_bad_rows_whatever_follows(then):
    result = then(cf.summary(frame([0.5, 2], [1, 1]).lazy()))
    with pytest.raises(cf.CalframeError, match="1 of 2"):
        result.collect()


@pytest.mark.parametrize(
    "then",
    [lambda r: r.head(2), lambda r: r.tail(2), lambda r: r.slice(1, 1), lambda r: r.filter(pl.col("count") > 20)],
)
@pytest.mark.parametrize("call", [cf.summary, cf.calibration_curve, cf.tally])
def test_what_follows_a_lazy_result_acts_on_the_figures_and_not_on_the_rows(call, then):
    assert_same(then(call(ROWS.lazy(), by="model")).collect(), then(call(ROWS, by="model")))


def holds_rows(plan):
    graph = plan.show_graph(raw_output=True, show=False, engine="streaming", plan_stage="physical")
    return "in-memory-map" in graph or "columnar-function" in graph


PLANS = {
    "summary": lambda data: cf.summary(data, by="model"),
    "weighted clusters": lambda data: cf.summary(data, by="model", edge_rule="right", weight="category", cluster="id"),
    "risk": lambda data: cf.summary(data, by="model", metrics="risk"),
    "mixed metrics": lambda data: cf.summary(data, by="model", metrics="ece,auc,smooth_ece,brier"),
    "labels": lambda data: cf.summary(data, by="model", score="score", label="label", positive=1),
    "vectors": lambda data: cf.summary(data, by="model", probs="probs"),
    "curve": lambda data: cf.calibration_curve(data, by="model"),
    "error": lambda data: cf.calibration_error(cf.calibration_curve(data, by="model")),
    "tally": lambda data: cf.tally(data, by="model"),
    "merged": lambda data: cf.merge_tallies([cf.tally(data, by="model"), cf.tally(data, by="model")]),
    "from a tally": lambda data: cf.calibration_curve(cf.tally(data, by="model"), by="model"),
}


def hive(damaged=""):
    """A folder per model. The rows of the damaged ones cannot be read, though their footers can."""
    for (model,), rows in ROWS.partition_by("model", as_dict=True, include_key=False).items():
        data = write(f"d/model={model}/rows.parquet", rows, compression="uncompressed").read_bytes()
        if model in damaged:
            write(f"d/model={model}/rows.parquet", data[:4] + b"\xff" * 200 + data[204:])
    return "d"


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.parametrize("scan", [cf.scan, pl.scan_parquet])
def test_one_pass_figures_extend_the_callers_plan(name, scan):
    result = PLANS[name](scan(hive()))
    plan = result.explain()
    assert "Parquet SCAN" in plan
    assert "AGGREGATE" in plan
    assert "PYTHON SCAN" not in plan
    assert "PROJECT */" not in plan
    assert_same(result.collect(), PLANS[name](ROWS), 1e-9)


@pytest.mark.parametrize("name", [name for name in PLANS if name != "vectors"])
@pytest.mark.parametrize("scan", [cf.scan, pl.scan_parquet])
def test_a_filter_on_the_result_leaves_other_partitions_unread(name, scan):
    result = PLANS[name](scan(hive(damaged="ac")))
    assert_same(result.filter(model="b").collect(), PLANS[name](ROWS.filter(model="b")), 1e-9)
    with pytest.raises(pl.exceptions.PolarsError):
        result.collect()


@pytest.mark.parametrize("rows", [100, 10**6])
def test_a_filter_on_the_input_skips_other_groups_files(monkeypatch, rows):
    monkeypatch.setattr("calframe.io.dataset._LARGE_ROWS", rows)
    source, expected = hive(damaged="ac"), cf.summary(ROWS.filter(model="b"), by="model")
    assert_same(cf.summary(source, by="model", where="model = 'b'"), expected)
    assert_same(cf.summary(cf.scan(source), by="model", where="model = 'b' AND id >= 0").collect(), expected)
    assert_same(cf.summary(cf.scan(source).filter(model="b"), by="model").collect(), expected)
    assert_same(cf.summary(cf.scan(source), by="model").filter(model="b").collect(), expected)


@pytest.mark.parametrize("name", PLANS)
def test_nothing_holds_the_rows_before_they_are_grouped(name):
    graph = PLANS[name](cf.scan(hive())).show_graph(
        raw_output=True, show=False, engine="streaming", plan_stage="physical"
    )
    labels, edges = dict(re.findall(r'(\d+) \[label="(.*?)"', graph, re.S)), re.findall(r"(\d+) -> (\d+)", graph)
    ungrouped = {node for node, label in labels.items() if "scan" in label.split("\\n")[0]}
    assert ungrouped
    while (
        more := {to for start, to in edges if start in ungrouped and not labels[to].startswith("group-by")} - ungrouped
    ):
        ungrouped |= more
    assert [labels[node] for node in ungrouped if re.search("in-memory|columnar-function", labels[node])] == []


def test_the_expressions_stream():
    rows = pl.scan_parquet(DIGITS)
    assert not holds_rows(rows.group_by("model").agg(cf.ece(), cf.mce()))
    assert not holds_rows(rows.select(cf.ece(1 - pl.col("score"), pl.col("label") == 1, weight=pl.lit(2))))
    for name in ("ece_high", "direction", "log_loss_low", "saturated"):
        assert not holds_rows(rows.group_by("model").agg(cf.metric(name), cf.metric(name, weight="label").alias("w")))
    assert holds_rows(rows.select(pl.col("score").map_batches(lambda column: column, pl.Float32)))


def test_arrow_tables_and_pandas_frames():
    rows = lopsided()
    for other in (rows.to_arrow(), rows.to_pandas(), rows.to_pandas().set_index("model")):
        assert_same(cf.summary(other, by="model"), cf.summary(rows, by="model"))


def test_deferred_calls_nest_on_one_thread_and_import_little():
    program = f"""
import sys, polars as pl, calframe as cf
rows = cf.top_label(cf.scan({str(DIGITS)!r}), probs="probs").filter(pl.col("label") > 0)
cf.calibration_error(cf.calibration_curve(rows, by="model")).collect()
cf.summary(cf.tally(cf.tally(rows, by="model"))).collect()
print([name for name in ("numpy", "scipy", "pyarrow", "altair", "distributed", "cyclopts") if name in sys.modules])
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"POLARS_MAX_THREADS": "1"},
        capture_output=True,
        timeout=60,
        text=True,
    )
    assert done.stdout.strip() == "[]", done.stderr
