"""Requests give the same tallies together as alone, whatever the batches and the budget."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import calframe as cf
from calframe.core.binning import Binning
from calframe.core.columns import as_role
from calframe.core.grids import Dimension, Grid
from calframe.core.rows import SCORE
from calframe.core.sums import BASIC
from calframe.engine import budget, scan
from calframe.engine.executor import Executor
from calframe.engine.request import Request
from calframe.prepare.evaluation import evaluate
from tests.engine.test_scans import COLUMNS, ROWS
from tests.rows import assert_same, frame, lines, write


@pytest.mark.filterwarnings("ignore:Dropped")
def test_dimensions_come_back_as_columns_and_a_bad_row_has_minus_one_in_each():
    rows = frame([0.15, 0.15, 0.95, None], [1, 0, 1, 1])
    grid = Grid(
        half=Dimension(SCORE > 0.5, 2),
        hundredth=Dimension((SCORE * 100).round().cast(pl.Int64)),
        too_large_to_pack=Dimension((SCORE * 20).round().cast(pl.Int64) * 2**55, 2**61),
    )
    (tally,) = Executor().tally(evaluate(rows, {"invalid": "drop"}), [Request(BASIC, grid, Binning(10))])
    assert tally.cells.sort("bin").select("bin", *grid, "count", "dropped").rows() == [
        (-1, -1, -1, -1, 0, 1),
        (1, 0, 15, 3 * 2**55, 2, 0),
        (9, 1, 95, 19 * 2**55, 1, 0),
    ]


def test_requests_that_share_a_scan_get_what_each_would_alone(monkeypatch):
    monkeypatch.setattr(scan, "BATCH_ROWS", 7_000)
    evaluation = evaluate(ROWS, {"by": "model", "weight": "age"})
    requests = [
        Request(BASIC, binning=Binning(10), part=as_role("region")),
        Request(BASIC, binning=Binning.of(7, strategy="quantile")),
        Request(BASIC, binning=Binning.of(4, strategy="quantile"), part=as_role("region")),
        Request(BASIC, binning=Binning.of(4, strategy="quantile"), part=as_role("new")),
        Request(BASIC, binning=Binning(5), where=SCORE > 0.3),
    ]
    for together in Executor().tally_all_groups(evaluation, requests):
        (alone,) = Executor().tally_all_groups(evaluation, [together.request])
        index = [*alone.keys, "bin"]
        assert_same(together.cells.sort(index), alone.cells.sort(index), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("call", "source"), [(cf.slices, "d.csv"), (cf.find_slices, "d.parquet")])
def test_requests_beyond_the_budget_take_turns(monkeypatch, call, source):
    write("d.parquet", ROWS, row_group_size=10_000)
    ROWS.write_csv("d.csv")
    sizes, read = [], scan.Scan.read
    monkeypatch.setattr(scan.Scan, "read", lambda self, part: sizes.append(len(self.requests)) or read(self, part))
    expected, scans = call(source, on=COLUMNS, by="model"), len(sizes)
    sizes.clear()
    monkeypatch.setattr(budget, "CELL_BUDGET", 700)
    monkeypatch.setattr(scan, "BATCH_ROWS", 20_000)
    monkeypatch.setattr(scan, "_MERGED_FROM", 0)
    assert_same(call(source, on=COLUMNS, by="model"), expected, 1e-9)
    assert len(sizes) > scans


def test_a_column_is_sliced_as_typed_beside_an_expression_on_it():
    source = lines("x,score,correct / 0.10,0.5,1 / 0.30,0.5,0")
    found = cf.slices(source, on=["x", (pl.col("x") > 0.2).alias("large")])
    assert sorted(found["value"]) == ["0.10", "0.30", "false", "true"]


@pytest.mark.parametrize("cluster", [None, "id"])
def test_quantile_bins_equal_those_of_rows_repeated_by_their_weights(monkeypatch, cluster):
    """The scores crowd so that it takes many scans, and rows of no weight lie between an edge's neighbours."""
    monkeypatch.setattr("calframe.engine.refiner.CELLS_PER_SCAN", 1)
    rng = np.random.default_rng(0)
    score = np.r_[0.7 + rng.normal(0, 1e-9, 2000), rng.random(50).round(1)]
    weight = rng.integers(0, 3, len(score))
    rows = frame(score, rng.random(len(score)) < score, w=weight, id=np.arange(len(score)))
    curve = cf.calibration_curve(rows, bins=9, strategy="quantile", weight="w", cluster=cluster)
    edges = np.percentile(score.repeat(weight), np.linspace(0, 1, 10) * 100)
    assert curve["bin_upper"].to_list() == edges[1:].tolist()
    assert curve["count"].to_list() == np.bincount(edges[1:-1].searchsorted(score), minlength=9).tolist()


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series([0.0, -0.0, float("nan"), None, 1.5]),
        pl.Series(["a", "b", None, "a", "c"], dtype=pl.Categorical),
        pl.Series(["a", "b", None, "a", "c"], dtype=pl.Enum(list("cba"))),
        pl.Series([1, 2, None, 1, 3], dtype=pl.Int32).cast(pl.Date),
        pl.Series([True, False, None, True, True]),
    ],
    ids=lambda keys: str(keys.dtype.base_type()),
)
def test_refining_keeps_every_row_whatever_the_keys_type(keys):
    rows = ROWS.head(20_000).with_columns(key=pl.lit(keys).gather(pl.col("id") % 5))
    found = cf.summary(rows, by="key", strategy="quantile", metrics="ece,confidence")
    assert_same(found.drop("ece"), cf.summary(rows, by="key", metrics="confidence"), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [None, "id"])
def test_a_trend_is_the_same_however_many_periods_are_tested_at_once(monkeypatch, cluster):
    """One model has fewer periods than the other, and both get worse."""
    step = pl.col("id") // 2500
    rows = ROWS.with_columns(step=step, correct=pl.col("correct") & ((step < 7) | (pl.col("id") % 5 > 0)))
    options = {"by": "model", "over": "step", "cluster": cluster, "where": "model = 'old' OR step < 10"}
    at_once = cf.trend(rows, **options)
    assert at_once.filter("change_point")["period"].to_list() == [7, 7]
    monkeypatch.setattr("calframe.analysis.trend.changes.CELLS_AT_ONCE", 1)
    assert_same(cf.trend(rows, **options), at_once, 1e-9)


@pytest.mark.parametrize("off", [False, 0, None, np.False_])
def test_a_switch_that_is_off_is_not_set(off):
    assert cf.summary(frame([0.75], [1]), classwise=off, ragged=off)["ece"].item() == 0.25


@pytest.mark.parametrize("cluster", [None, "id"])
def test_slices_in_quantile_bins_have_the_figures_of_groups(cluster):
    found = cf.slices(ROWS.drop("model"), on=["region", "device"], strategy="quantile", cluster=cluster or "")
    for column in ("region", "device"):
        groups = cf.summary(
            ROWS.drop("model"), by=column, strategy="quantile", metrics="ece,ece_low", cluster=cluster or ""
        )
        own = found.filter(column=column).sort("value").select(pl.col("value").alias(column), "count", "ece", "ece_low")
        assert_same(own, groups, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("id", [None, "id"])
def test_a_report_takes_quantile_bins(id):
    cf.write_report(ROWS.head(2000), "report.html", by="model", id=id, strategy="quantile")
    assert "10 quantile bins" in Path("report.html").read_text(encoding="utf-8")
