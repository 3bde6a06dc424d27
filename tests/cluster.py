"""Real `dask scheduler` and `dask worker` processes on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from distributed import Client


@dataclass
class Cluster:
    address: str
    scheduler: subprocess.Popen
    workers: list = field(default_factory=list)

    def client(self):
        return Client(self.address, set_as_default=False)


@contextlib.contextmanager
def running_cluster(workers, threads=None):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        environment = os.environ | ({"POLARS_MAX_THREADS": str(threads)} if threads else {})

        def start(*arguments):
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, *local]
            process = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        contact = Path(folder) / "scheduler.json"
        scheduler = start("scheduler", "--port", "0", "--scheduler-file", str(contact))
        deadline = time.monotonic() + 60
        while not (contact.exists() and contact.read_text().rstrip().endswith("}")):
            assert scheduler.poll() is None, "the scheduler stopped"
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.05)
        cluster = Cluster(json.loads(contact.read_text())["address"], scheduler)
        cluster.workers = [start("worker", cluster.address, "--nthreads", "1", "--no-nanny") for _ in range(workers)]
        if workers:
            with cluster.client() as client:
                client.wait_for_workers(workers, timeout=60)
        yield cluster
