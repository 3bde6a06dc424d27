"""The quicker ways to tally many groups give the figures of the plain way."""

import polars as pl
import pytest

import calframe as cf
from calframe.engine import budget, scan
from tests.rows import assert_same, lopsided, write

ROWS = lopsided(6000).with_columns(kind=pl.when(pl.col("id") % 97 > 0).then(pl.col("id") % 300).cast(pl.String))


@pytest.fixture
def reads(monkeypatch):
    """The scans of a partition that are made, other than those that only count."""
    made, read = [], scan.Scan.read

    def record(self, partition):
        made.extend([self] if self.requests[0].sums else [])
        return read(self, partition)

    monkeypatch.setattr(scan.Scan, "read", record)
    monkeypatch.setattr("calframe.io.dataset._LARGE_ROWS", 1)
    monkeypatch.setattr(scan, "_MERGED_FROM", 0)
    return made


def by_model(rows, parts=1):
    for (model, part), own in rows.group_by("model", part=pl.col("id") % parts):
        write(f"d/model={model}/part-{part}.parquet", own.drop("model"), use_pyarrow=True)
    return "d"


@pytest.mark.parametrize("metrics", ["ece,ece_low", "auc,slope"])
def test_each_models_files_are_a_shard_with_no_further_scan(monkeypatch, reads, metrics):
    options = {"by": ["model", "category"], "metrics": metrics, "cluster": ""}
    expected = cf.summary(by_model(ROWS, 2), **options)
    first_scans = sum(own.requests[0].where is None for own in reads)
    reads.clear()
    monkeypatch.setattr(budget, "CELL_BUDGET", 60 if "ece" in metrics else 1400)
    monkeypatch.setattr(budget, "_PROBE_ROWS", 10**6)
    assert_same(cf.summary("d", **options), expected, 1e-9)
    assert sum(own.requests[0].where is None for own in reads) == first_scans == 6


def test_a_model_with_too_many_cells_is_sharded_without_counting_another_twice(monkeypatch, reads):
    rows = ROWS.with_columns(kind=pl.when(model="b").then("kind").otherwise(pl.col("id") % 20))
    expected = cf.summary(rows, by=["model", "kind"])
    monkeypatch.setattr(budget, "CELL_BUDGET", 100)
    assert_same(cf.summary(by_model(rows, 4), by=["model", "kind"], cluster=""), expected)
    assert any(own.shard for own in reads)


def test_a_shard_of_one_reversed_model_does_not_offer_to_reverse_all(monkeypatch, reads):
    risk = pl.when(model="a").then(1 - pl.col("score")).otherwise("score")
    by_model(ROWS.select("model", "category", "id", y_prob=risk, y_true=pl.col("correct").cast(int)))
    monkeypatch.setattr(budget, "CELL_BUDGET", 30)
    with pytest.raises(cf.CalframeError, match="To reverse those") as caught:
        cf.summary("d", by=["model", "category"])
    assert "chance of '0'" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_keys_that_stay_in_codes_come_back_in_their_own_type(monkeypatch, reads, dtype):
    rows = ROWS.with_columns(pl.col("kind").cast(dtype), pl.when(pl.col("id") % 50 > 0).then("score"))
    options = {"by": ["kind", "model"], "metrics": "ece,mce", "invalid": "drop", "bins": 1000}
    expected = cf.summary(rows, **options)
    monkeypatch.setattr(budget, "CELL_BUDGET", 700)
    assert_same(cf.summary(write("d.parquet", rows, use_pyarrow=True), **options), expected)
    assert sum(bool(own.shard and own.shard.is_one_piece) for own in reads) > 1


def test_a_users_scan_packs_all_but_its_folders_keys():
    figures = cf.summary(pl.scan_parquet(by_model(ROWS)), by=["model", "kind"], metrics="ece")
    grouped = figures.explain().rpartition("AGGREGATE")[2]
    assert 'BY [col("key_0"), ' in grouped
    assert 'col("key_1").cast(Categorical' in grouped.replace("strict_", "")
    assert_same(figures.collect(), cf.summary(ROWS, by=["model", "kind"], metrics="ece"))
