"""Object stores on loopback, with dummy credentials. Each gives its variables, and a function that stores an object."""

import base64
import contextlib
import json
import logging
import os
import re
import shutil
import subprocess
import tempfile
import threading
from dataclasses import dataclass, field

import boto3
import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server

from tests.conftest import absent

_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_")


@dataclass
class Front:
    """Stands before moto. It notes whether each request was signed, and says to slow down where `is_busy`."""

    app: object
    is_busy: object = lambda request: False
    signed: list = field(default_factory=list)

    def __call__(self, request, respond):
        self.signed.append("HTTP_AUTHORIZATION" in request)
        if self.is_busy(request):
            respond("503 Service Unavailable", [("Content-Length", "0")])
            return []
        return self.app(request, respond)


@contextlib.contextmanager
def only_variables(**settings):
    """Keep the machine's own credentials, proxies and instance metadata out."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(_PREFIXES) or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        closed = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
        for name, value in {**closed, "AWS_EC2_METADATA_DISABLED": "true", **settings}.items():
            patch.setenv(name, value)
        yield


@contextlib.contextmanager
def running_moto():
    """S3, and Google Cloud Storage too, whose XML interface is S3's."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    front = Front(create_backend_app("s3"))
    server = make_server("127.0.0.1", 0, front, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    account = {
        "gcs_base_url": address,
        "disable_oauth": True,
        "client_email": "",
        "private_key": "",
        "private_key_id": "",
    }
    settings = {
        "AWS_ENDPOINT_URL": address,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
    }
    with only_variables(**settings):
        client = boto3.client("s3")
    client.create_bucket(Bucket="dumps")
    try:
        yield (
            settings,
            lambda key, body: client.put_object(Bucket="dumps", Key=key, Body=body, ACL="public-read"),
            front,
        )
    finally:
        server.shutdown()


@contextlib.contextmanager
def running_azurite():
    from azure.storage.blob import BlobServiceClient

    if not (program := shutil.which("azurite-blob")):
        absent("Azurite is not installed: npm install --global azurite@3.35.0")
    key = base64.b64encode(b"dummy").decode()
    options = "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --disableTelemetry --skipApiVersionCheck -s"
    environment = os.environ | {"AZURITE_ACCOUNTS": f"lab:{key}"}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [program, *options.split()], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
        ) as server,
    ):
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://[\d.]+:[1-9]\d*", line)))
            settings = {
                "AZURE_STORAGE_ACCOUNT_NAME": "lab",
                "AZURE_STORAGE_ACCOUNT_KEY": key,
                "AZURE_STORAGE_ENDPOINT": f"{address}/lab",
            }
            with only_variables():
                service = BlobServiceClient(f"{address}/lab", {"account_name": "lab", "account_key": key})
                container = service.create_container("dumps")
            yield settings, lambda key, body: container.upload_blob(key, body, overwrite=True), None
        finally:
            server.kill()
