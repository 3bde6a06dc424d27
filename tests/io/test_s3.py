"""Object storage, against moto's server on loopback."""

import io
import json
import os

import boto3
import pytest
from moto.server import ThreadedMotoServer

import calframe as cf
from calframe.io import s3
from tests.rows import assert_same, lopsided, write
from tests.tools.test_lm_eval import sample

ROWS = lopsided()


@pytest.fixture(scope="module", autouse=True)
def _bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        store = boto3.client("s3")
        store.create_bucket(Bucket="dumps")
        files = {"run/_SUCCESS": b"", "rows.csv": ROWS.write_csv().encode(), "cut/part.parquet": b"PAR1...."}
        for (model,), rows in ROWS.partition_by("model", as_dict=True, include_key=False).items():
            rows.write_parquet(data := io.BytesIO())
            files[f"run/model={model}/part 0.parquet"] = data.getvalue()
        for key, body in files.items():
            store.put_object(Bucket="dumps", Key=key, Body=body)
        yield
    server.stop()


@pytest.mark.parametrize(
    "source", ["run", "run/", "run/*/*.parquet", "run/**/*.parquet", "run/model=[a-c]", "*.csv", "rows.csv"]
)
def test_folders_patterns_and_partitions(source):
    assert_same(cf.summary(f"s3://dumps/{source}", by="model"), cf.summary(ROWS, by="model"))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("dumps/none", "No file"),
        ("dumps/run/*.csv", "No file"),
        ("nowhere/a", "nowhere"),
        ("dumps/cut", "cut/part.parquet"),
    ],
)
def test_what_is_missing_or_broken_is_named(run, source, words):
    run(f"summary s3://{source}").refuses(words)


def test_the_harnesss_results_files_name_its_models():
    for model, run in (("m1", "2026-01-01T10-00-00"), ("m2", "2026-01-02T10-00-00")):
        for name, record in {f"{model}_{run}.json": {}, f"samples_arc_{run}.jsonl": sample(acc=0.0)}.items():
            boto3.client("s3").put_object(Bucket="dumps", Key=f"harness/{name}", Body=json.dumps(record))
    assert cf.summary("s3://dumps/harness", by="model")["model"].to_list() == ["m1", "m2"]


def test_a_profile_alone_sets_up_both_libraries(monkeypatch):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    settings = (
        f"region = eu-west-1\nendpoint_url = {endpoint}\naws_access_key_id = own\naws_secret_access_key = dummy\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(write("config", f"[profile work]\n{settings}").absolute()))
    monkeypatch.setenv("AWS_PROFILE", "work")
    options = s3.polars_options()
    assert options["aws_access_key_id"] == "own"
    assert options["aws_region"] == "eu-west-1"
    assert options["aws_endpoint_url"] == endpoint
    assert s3.file_system().region == "eu-west-1"
    assert_same(cf.summary("s3://dumps/run", by="model"), cf.summary(ROWS, by="model"))
