"""How many times each public call reads the rows."""

import logging

import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source

import calframe as cf
from tests.calls.test_question import counting_reads
from tests.rows import frame

COLUMNS = ["region", "device", "age", "income", "day", "new"]


def six_columns(rows=60_000):
    """Two models on the same examples, with one weak slice."""
    rng = np.random.default_rng(0)
    score, region, age = rng.beta(2, 2, rows), rng.choice(list("abcdef"), rows), rng.integers(18, 80, rows)
    return frame(
        score,
        rng.random(rows) < score ** (1 + ((region == "c") & (age > 56))),
        id=np.arange(rows) // 2,
        model=np.resize(["old", "new"], rows),
        region=region,
        device=rng.choice(["phone", "tablet", "desk"], rows),
        age=age,
        income=rng.lognormal(10, 1, rows),
        day=pl.Series(rng.integers(20_000, 20_360, rows)).cast(pl.Date),
        new=rng.random(rows) < 0.2,
    )


ROWS = six_columns()
DETECTIONS = {"iou": "score", "category": "region", "category_has_truth": "true", "cx": "score", "cy": "score"}
CALLS = {
    "summary": (2, lambda data: cf.summary(data)),
    "summary by model": (1, lambda data: cf.summary(data, by="model", cluster="id")),
    "mixed metrics": (1, lambda data: cf.summary(data, by="model", metrics="ece,auc,smooth_ece,brier")),
    "quantile bins": (2, lambda data: cf.summary(data, by="model", strategy="quantile")),
    "quantile bins with clusters": (3, lambda data: cf.summary(data, by="model", strategy="quantile", cluster="id")),
    "every kind of metric": (2, lambda data: cf.summary(data, by="model", strategy="quantile", metrics="ece,auc,mcb")),
    "calibration_curve": (1, lambda data: cf.calibration_curve(data, by="model")),
    "tally": (1, lambda data: cf.tally(data, by="model")),
    "compare": (2, lambda data: cf.compare(data)),
    "rank by id": (2, lambda data: cf.rank(data, id="id")),
    "gate": (1, lambda data: cf.gate(data, by="model", require=["ece <= 0.1", "auc >= 0.6"])),
    "threshold": (1, lambda data: cf.threshold(data, by="model", accuracy=0.7)),
    "trend": (2, lambda data: cf.trend(data, by="model", over="day")),
    "trend with a given period": (1, lambda data: cf.trend(data, by="model", over="day", every="1mo")),
    "slices": (4, lambda data: cf.slices(data, by="model", on=COLUMNS)),
    "find_slices": (7, lambda data: cf.find_slices(data, by="model")),
    "laece": (1, lambda data: cf.laece(data, by="model", derive=DETECTIONS)),
    "d_ece": (1, lambda data: cf.d_ece(data, by="model", derive=DETECTIONS)),
    "fit": (2, lambda data: cf.fit(data, by="model", method="platt")),
    "write_report": (10, lambda data: cf.write_report(data, "report.html", by="model")),
}


def count_scans(call):
    """Run a call on a source that polars can neither cache nor skip. A look at the first rows is no scan."""
    limits = []

    def source(columns, predicate, limit, _):
        limits.append(limit)
        rows = ROWS.head(limit or ROWS.height)
        yield (rows if predicate is None else rows.filter(predicate)).select(columns or ROWS.columns)

    result = call(register_io_source(source, schema=ROWS.schema))
    if isinstance(result, pl.LazyFrame):
        result.collect()
    return limits.count(None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:On held-out rows")
@pytest.mark.parametrize("name", CALLS)
def test_a_call_scans_the_rows_a_fixed_number_of_times(name):
    scans, call = CALLS[name]
    assert count_scans(call) == scans


def test_the_log_level_changes_no_reading(caplog):
    def count_reads(level):
        source, reads = counting_reads(ROWS.select("score", "correct", "model").with_columns(calibrated_score=0.5))
        with caplog.at_level(level, "calframe"):
            result = cf.summary(source, by="model")
            assert reads == []
            result.collect()
        return len(reads)

    assert count_reads(logging.WARNING) == count_reads(logging.INFO)
    assert 'score="calibrated_score"' in caplog.text
