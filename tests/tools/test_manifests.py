"""Folders whose bookkeeping says which files count: Hugging Face's, Spark's and Delta's."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import calframe as cf
from tests.rows import assert_same, frame, lopsided, near, write

ROWS = lopsided(300)


def data_set(rows):
    from datasets import Dataset

    return Dataset.from_dict(ROWS.head(rows).to_dict(as_series=False))


def splits(**rows):
    from datasets import DatasetDict

    return DatasetDict({name: data_set(count) for name, count in rows.items()})


def test_a_hugging_face_folder_without_the_caches_of_map():
    data_set(300).save_to_disk("d")
    type(data_set(1)).load_from_disk("d").map(lambda row: row)
    assert_same(cf.summary("d"), cf.summary(ROWS))


@pytest.mark.parametrize("source", ["d", "'d/*.arrow'"])
def test_shards_of_an_earlier_save_do_not_count(ask, source):
    data_set(4).save_to_disk("d", num_shards=2)
    data_set(2).save_to_disk("d")
    result = ask(f"summary {source}")
    assert result.column("count") == [2]
    assert "2 files left from an earlier save" in result.err


def test_splits_of_an_earlier_save_do_not_count():
    splits(train=4, test=3, val=1).save_to_disk("d")
    splits(test=2, val=1).save_to_disk("d")
    assert cf.summary("d", by="split").select("split", "count").rows() == [("test", 2), ("val", 1)]


def test_a_data_set_saved_over_splits_wins_as_in_load_from_disk():
    splits(train=4).save_to_disk("d")
    data_set(2).save_to_disk("d")
    assert cf.summary("d")["count"].item() == 2


def test_a_missing_shard_is_an_error(ask):
    data_set(4).save_to_disk("d", num_shards=2)
    Path("d/data-00001-of-00002.arrow").unlink()
    ask("summary d").refuses("lacks 'data-00001-of-00002.arrow'")


DENSE = {"label": 1.0, "probability": {"type": 1, "values": [0.25, 0.75]}, "prediction": 1.0}
SPARSE = {"label": 0.0, "probability": {"type": 0, "size": 2, "indices": [1], "values": [1.0]}, "prediction": 1.0}


@pytest.mark.parametrize(("records", "ece"), [([DENSE], 0.25), ([DENSE, SPARSE], 0.625), ([SPARSE, DENSE], 0.625)])
def test_sparks_vectors_in_json(records, ece):
    write("d/part-00000.json", "\n".join(map(json.dumps, records)))
    assert cf.summary("d", probs="probability", label="label")["ece"].item() == near(ece)


@pytest.mark.parametrize("sources", ["d", "d/g=a/part-00000.json d/g=a/part-00001.json"])
def test_an_empty_part_is_read_only_if_the_job_succeeded(ask, sources):
    write("d/g=a/part-00000.json", "")
    write("d/g=a/part-00001.json", json.dumps(DENSE))
    ask(f"summary {sources}").refuses("0 bytes")
    write("d/_SUCCESS", "")
    assert ask(f"summary {sources}").column("ece") == [0.25]


def test_only_the_parts_that_a_stream_committed_count(ask):
    for name in "abc":
        write(f"d/part-00000-{name}.parquet", frame([0.75], [1]))
    for entry, name in (("0", "a"), ("9.compact", "b")):
        added = json.dumps({"path": f"file:///elsewhere/part-00000-{name}.parquet", "action": "add"})
        write(f"d/_spark_metadata/{entry}", f"v1\n{added}")
    result = ask("summary d")
    assert result.column("count") == [2]
    assert "never committed: 'd/part-00000-c.parquet'" in result.err


def databricks_part(job, attempt=0):
    return write(f"d/day=1/part-00000-tid-{job}-5e1f-{attempt}-c000.snappy.parquet", ROWS.head(job).drop("model")).name


def test_only_the_parts_that_databricks_committed_and_kept_count(ask):
    overwritten, kept, _retried, _failed = (
        databricks_part(1),
        databricks_part(2),
        databricks_part(2, 1),
        databricks_part(4),
    )
    # Its markers have been vacuumed.
    databricks_part(8)
    for job in (1, 2, 4):
        write(f"d/day=1/_started_{job}", "")
    write("d/day=1/_committed_1", json.dumps({"added": [overwritten], "removed": []}))
    write("d/day=1/_committed_2", json.dumps({"added": [kept], "removed": [overwritten]}))
    result = ask("summary d")
    assert result.column("count") == [2 + 8]
    assert "Skipped 3 files that Spark has replaced or never committed" in result.err


def test_a_damaged_databricks_marker_is_refused(ask):
    databricks_part(2)
    write("d/day=1/_committed_2", '{"add')
    result = ask("summary d")
    result.refuses("does not list its job's parts")


def test_a_folder_with_only_a_failed_job_is_refused(ask):
    databricks_part(2)
    write("d/day=1/_started_2", "")
    ask("summary d").refuses("never committed", "Run it again")


@pytest.mark.parametrize(
    ("text", "words"), [("", "wrote no rows"), ("0.63696,true,cat\n0.72949,false,dog\n", 'option("header", True)')]
)
def test_sparks_text_without_rows_or_names_is_refused_with_its_cause(ask, text, words):
    write("d/_SUCCESS", "")
    write("d/part-00000-a-c000.csv", text)
    ask("summary d").refuses(words)


def test_quotes_that_spark_escaped_get_a_warning(ask):
    write("d/part-00000-a-c000.csv", 'score,correct,item\n0.5,1,"5\\" nail"\n')
    assert "escaped by backslashes" in ask("summary d --by item").err


def test_sparks_margins_get_a_warning(ask):
    write("d.parquet", pl.DataFrame({"rawPrediction": [[-1.0, 1.0], [2.0, -2.0]], "label": [1, 0]}))
    assert "LinearSVC" in ask("summary d.parquet --logits rawPrediction").err


def test_parts_in_another_format_are_named(ask):
    write("d/part-00000.snappy.orc", "ORC")
    ask("summary d").refuses("part-00000.snappy.orc", "one of those formats")


@pytest.fixture
def delta_table():
    write_deltalake("t", lopsided(500, seed=1).to_arrow(), partition_by="model")
    write_deltalake("t", ROWS.to_arrow(), mode="overwrite", partition_by="model")
    DeltaTable("t").delete("category = 2")
    return "t"


def test_a_delta_table_gives_its_live_rows(delta_table):
    expected = cf.summary(ROWS.filter(pl.col("category") != 2), by="model")
    assert_same(cf.summary(delta_table, by="model"), expected)
    assert_same(cf.summary(cf.scan(delta_table), by="model").collect(), expected)


def test_a_part_of_a_delta_table_is_refused(ask, delta_table):
    ask("summary t/model=a").refuses("own folder")


def test_a_delta_table_without_the_extra_is_refused(ask, delta_table, monkeypatch):
    monkeypatch.setattr("calframe.tools.delta.find_spec", lambda name: None)
    ask("summary t").refuses('pip install ".[delta]"')


@pytest.mark.parametrize(
    ("log", "words"), [("t/metadata/v1.metadata.json", "scan_iceberg"), ("t/.hoodie/hoodie.properties", "Hudi")]
)
def test_iceberg_and_hudi_are_refused(ask, log, words):
    write("t/data/a.parquet", ROWS)
    write(log, "{}")
    ask("summary t/data").refuses(words)


@pytest.mark.parametrize("version", ["0.25.5", "1.0.2", "1.3.3", "1.4.1", "1.5.1"])
def test_a_deltalake_that_cannot_work_is_named(ask, delta_table, monkeypatch, version):
    monkeypatch.setattr("calframe.tools.delta.version", lambda name: version)
    ask("summary t").refuses(f"deltalake {version}", "pip install")


def test_column_mapping_is_refused_with_its_cause(ask):
    write_deltalake("t", ROWS.to_arrow(), configuration={"delta.columnMapping.mode": "name"})
    result = ask("summary t")
    result.refuses("column mapping", "Export")
    assert "damaged" not in result.err


def test_an_escape_in_a_tables_path_is_refused_with_its_cause(ask, delta_table):
    shutil.move("t", "a%20b")
    ask("summary a%20b").refuses("takes the %20", "Rename")


def test_a_delta_tables_files_are_refused_when_a_shell_lists_them(ask, delta_table):
    ask(f"summary {' '.join(map(str, Path('t').glob('*/*.parquet')))}").refuses("own folder")
    ask("summary 't/*/*.parquet'").refuses("own folder")


def test_spark_json_parts_may_differ_in_their_fields():
    dense, sparse = {"type": 1, "values": [0.25, 0.75]}, {"type": 0, "size": 2, "indices": [1], "values": [1.0]}
    write("d/part-00000-c000.json", json.dumps({"probability": dense, "label": 1, "site": "a"}))
    write("d/part-00001-c000.json", json.dumps({"probability": sparse, "label": 1}))
    assert cf.summary("d", by="site", metrics="ece").rows() == [(None, 1, 0), ("a", 1, 0.25)]


def test_sparks_escaped_quotes_are_named(ask):
    write("d.csv", 'score,correct,text\n0.5,1,plain\n0.5,1,plain\n0.5,1,"say \\"yes, no\\""\n')
    ask("summary d.csv").refuses("backslashes", 'option("escape"')
