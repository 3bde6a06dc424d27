"""Object storage, against servers on loopback."""

import io
import json
import os
import random
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from deltalake import write_deltalake

import calframe as cf
from calframe.io import stores
from tests.rows import assert_same, lopsided, write
from tests.servers import only_variables, running_azurite, running_moto
from tests.tools.test_lm_eval import sample

ROWS = lopsided()
ROOTS = ["s3://dumps", "gs://dumps", pytest.param("az://dumps", marks=pytest.mark.slow)]
OTHER_ROOTS = ["s3a://dumps", pytest.param("abfss://dumps@lab.dfs.core.windows.net", marks=pytest.mark.slow)]
on_every_store = pytest.mark.parametrize("store", ROOTS, indirect=True)


@dataclass
class Store:
    root: str
    put: object
    front: object


def parquet(rows):
    rows.write_parquet(data := io.BytesIO())
    return data.getvalue()


def filled(server):
    with server as (settings, put, front):
        files = {"run/_SUCCESS": b"", "rows.csv": ROWS.write_csv().encode(), "cut/part.parquet": b"PAR1...."}
        for (model,), rows in ROWS.partition_by("model", as_dict=True, include_key=False).items():
            files[f"run/model={model}/part 0.parquet"] = parquet(rows)
        for key, body in files.items():
            put(key, body)
        yield settings, put, front


@pytest.fixture(scope="module")
def moto():
    yield from filled(running_moto())


@pytest.fixture(scope="module")
def azurite():
    yield from filled(running_azurite())


@pytest.fixture
def store(request):
    root = getattr(request, "param", "s3://dumps")
    settings, put, front = request.getfixturevalue("azurite" if root.startswith("a") else "moto")
    with only_variables(**settings):
        yield Store(root, put, front)


def assert_has_all_rows(source):
    assert_same(cf.summary(source, by="model"), cf.summary(ROWS, by="model"))


@on_every_store
@pytest.mark.parametrize(
    "source", ["run", "run/", "run/*/*.parquet", "run/**/*.parquet", "run/model=[a-c]", "*.csv", "rows.csv"]
)
def test_folders_patterns_and_partitions(store, source):
    assert_has_all_rows(f"{store.root}/{source}")


@pytest.mark.parametrize("store", OTHER_ROOTS, indirect=True)
def test_hadoops_schemes(store):
    assert_has_all_rows(f"{store.root}/run")


@on_every_store
def test_what_is_missing_or_broken_is_named(run, store):
    run(f"summary {store.root}/none").refuses("No file")
    run(f"summary {store.root}/run/*.csv").refuses("No file")
    run(f"summary {store.root}/cut").refuses("cut/part.parquet", "damaged")
    run(f"summary {store.root.replace('dumps', 'nowhere')}/a").refuses("nowhere", "404", "_ variables")


@on_every_store
def test_other_formats_and_odd_names(store):
    ROWS.write_ipc(ipc := io.BytesIO())
    zoned = ROWS.to_pandas().assign(time=lambda rows: rows["id"].astype("datetime64[s]").dt.tz_localize("+05:30"))
    bodies = {"a.arrow": ipc.getvalue(), "é #1?%20[1].parquet": parquet(ROWS), "zoned.parquet": zoned.to_parquet()}
    for name, body in bodies.items():
        store.put(f"formats/{name}", body)
        assert_has_all_rows(f"{store.root}/formats/{name}")


def test_the_harnesss_results_files_name_its_models(store):
    for model, run in (("m1", "2026-01-01T10-00-00"), ("m2", "2026-01-02T10-00-00")):
        for name, record in {f"{model}_{run}.json": {}, f"samples_arc_{run}.jsonl": sample(acc=0.0)}.items():
            store.put(f"harness/{name}", json.dumps(record))
    assert cf.summary("s3://dumps/harness", by="model")["model"].to_list() == ["m1", "m2"]


@on_every_store
def test_a_delta_table_is_read_as_on_disk(run, store):
    write_deltalake("t", lopsided(500, seed=1).to_arrow(), partition_by="model")
    write_deltalake("t", ROWS.to_arrow(), mode="overwrite", partition_by="model")
    folder = f"delta_{store.root[:2]}"
    for path in filter(Path.is_file, Path("t").rglob("*")):
        store.put(f"{folder}/{path.relative_to('t')}", path.read_bytes())
    assert_has_all_rows(f"{store.root}/{folder}")
    for part in ("*/*.parquet", "model=a"):
        run(f"summary '{store.root}/{folder}/{part}'").refuses("own folder")


@pytest.mark.parametrize("marker", ["marked", "marked/", "marked/empty/"])
def test_a_folder_marker_is_no_file(store, marker):
    store.put(marker, b"")
    store.put("marked/a.parquet", parquet(ROWS))
    assert_has_all_rows("s3://dumps/marked")


def test_keys_with_two_slashes(store):
    store.put("x/a.parquet", parquet(ROWS[:500]))
    store.put("x//b.parquet", parquet(ROWS[500:1000]))
    store.put("x//deeper/c.csv", ROWS[1000:].write_csv())
    assert_has_all_rows("s3://dumps/x")
    assert cf.summary("s3://dumps/x//b.parquet", pool="model")["count"].item() == 500


@on_every_store
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_that_changes_after_a_scan_is_refused(store, suffix):
    def put(correct):
        rows = pl.DataFrame({"score": [0.75], "correct": [correct]})
        store.put(f"live.{suffix}", rows.write_csv().encode() if suffix == "csv" else parquet(rows))

    put(1)
    rows = cf.scan(source := f"{store.root}/live.{suffix}")
    assert cf.summary(rows, metrics="ece").collect()["ece"].item() == 0.25
    put(0)
    with pytest.raises(cf.CalframeError, match="changed"):
        cf.summary(rows, metrics="ece").collect()
    assert cf.summary(source, metrics="ece")["ece"].item() == 0.75


@pytest.mark.slow
def test_a_busy_service_is_asked_again(store, monkeypatch):
    for at in range(550):
        store.put(f"many/part-{at}.parquet", parquet(ROWS[at : at + 1].drop("model", "id")))
    chance, refused = random.Random(0), []
    monkeypatch.setattr(store.front, "is_busy", lambda _: chance.random() < 0.05 and not refused.append(1))
    assert cf.summary("s3://dumps/many", metrics="ece")["count"].item() == 550
    assert len(refused) > 25


@pytest.mark.slow
@pytest.mark.parametrize("library", ["obstore", "polars"])
def test_a_service_that_stays_busy_is_named(run, store, monkeypatch, library):
    monkeypatch.setattr(stores, "_RETRY_TIME", timedelta(seconds=0.2))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", library)
    is_by_polars = library == "polars"
    monkeypatch.setattr(
        store.front, "is_busy", lambda request: ("polars" in request["HTTP_USER_AGENT"]) == is_by_polars
    )
    result = run("summary s3://dumps/run/model=a")
    result.refuses("from S3", "503", "run again")
    assert "damaged" not in result.err


def test_a_public_bucket_needs_no_keys(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        patch.delenv("AWS_SECRET_ACCESS_KEY")
        store.front.signed.clear()
        assert_has_all_rows("s3://dumps/run")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert_has_all_rows("s3://dumps/run")
    assert set(store.front.signed) == {False}


@pytest.mark.parametrize("in_services", [False, True])
@pytest.mark.parametrize("keys_from", ["profile", "variables"])
def test_a_profiles_endpoint_is_used(store, monkeypatch, in_services, keys_from):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    own = (
        f"services = lab\n[services lab]\ns3 =\n  endpoint_url = {endpoint}"
        if in_services
        else f"endpoint_url = {endpoint}"
    )
    keys = "aws_access_key_id = own\naws_secret_access_key = dummy"
    config = write("config", f"[profile work]\nregion = eu-west-1\n{keys}\n{own}\n")
    for name in (
        "ENDPOINT_URL",
        "DEFAULT_REGION",
        *(["ACCESS_KEY_ID", "SECRET_ACCESS_KEY"] * (keys_from == "profile")),
    ):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config.absolute()))
    monkeypatch.setenv("AWS_PROFILE", "work")
    # Checked first, so that a fault sends no request to Amazon.
    settings = stores.find_settings("s3://dumps")
    assert (settings["aws_endpoint"], settings["aws_region"]) == (endpoint, "eu-west-1")
    assert settings["aws_access_key_id"] == ("own" if keys_from == "profile" else "dummy")
    assert_has_all_rows("s3://dumps/run")


def test_an_unknown_scheme_or_profile_is_named(run, store, monkeypatch):
    run("summary ftp://dumps/a.csv").refuses("gs://", "az://")
    monkeypatch.setenv("AWS_PROFILE", "absent")
    run("summary s3://dumps/run").refuses("absent", "profile")


def test_a_delta_table_that_deltalake_cannot_address_is_named(run, store):
    store.put("my table/_delta_log/00000000000000000000.json", b"{}")
    run("summary 's3://dumps/my table'").refuses("because of its ' '", "Rename")
