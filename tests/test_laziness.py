"""LazyFrames stay lazy, plans stream, and any kind of table is taken."""

import os
import subprocess
import sys

import polars as pl
import pytest
from polars.io.plugins import register_io_source

import calframe as cf
from calframe.api.options import open_study
from calframe.core.rows import SCORE
from calframe.core.stored import STORED_SUMS
from calframe.core.tally import Recipe, grid_of
from tests.rows import DIGITS, assert_same, frame, lopsided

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
    "tally": lambda data: cf.summary(cf.merge_tallies([cf.tally(data, by="model"), cf.tally(ROWS, by="model")])),
    "top_label": lambda data: cf.top_label(data, probs="probs"),
    "one_vs_rest": lambda data: cf.one_vs_rest(data, probs="probs"),
    "stack_models": lambda data: cf.stack_models(data.drop("model"), scores=["score", "iou"]),
    "laece": lambda data: cf.laece(data, by="model"),
    "d_ece": lambda data: cf.d_ece(data),
}


def watched(rows):
    reads = []

    def source(columns, predicate, limit, _):
        reads.append(columns)
        batch = rows if predicate is None else rows.filter(predicate)
        yield batch.select(columns or rows.columns).head(limit or rows.height)

    return register_io_source(source, schema=rows.schema), reads


@pytest.mark.parametrize("name", CALLS)
def test_lazy_in_gives_lazy_out_with_no_row_read(name):
    source, reads = watched(ROWS)
    result = CALLS[name](source)
    schema = result.collect_schema()
    assert not reads
    assert_same(result.collect(), CALLS[name](ROWS))
    assert schema == result.collect().schema


def test_the_default_summary_reads_once_and_only_its_columns():
    source, reads = watched(ROWS)
    cf.summary(source, by="model").collect()
    assert [set(columns) for columns in reads] == [{"score", "correct", "model"}]


@pytest.mark.parametrize(
    "then", [lambda r: r.select("count"), lambda r: r.filter(pl.col("ece") > 9), lambda r: r.head(1)]
)
def test_a_lazy_result_refuses_bad_rows_whatever_follows(then):
    result = then(cf.summary(frame([0.5, 2], [1, 1]).lazy()))
    with pytest.raises(cf.CalframeError, match="1 of 2"):
        result.collect()


def holds_rows(plan):
    graph = plan.show_graph(raw_output=True, show=False, engine="streaming", plan_stage="physical")
    return "in-memory-map" in graph or "columnar-function" in graph


@pytest.mark.parametrize("options", [{}, {"edge_rule": "right", "weight": "label", "cluster": "example_id"}])
def test_the_tally_streams(options):
    study = open_study(DIGITS, by="model", **options)
    recipe = Recipe(study.roles, grid_of(study.binning.index(SCORE)), STORED_SUMS, blocks=bool(options))
    assert not holds_rows(recipe.tally(study.dump.scan()))


def test_the_expressions_stream():
    rows = pl.scan_parquet(DIGITS)
    assert not holds_rows(rows.group_by("model").agg(cf.ece(), cf.mce()))
    assert not holds_rows(rows.select(cf.ece()))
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
