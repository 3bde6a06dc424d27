import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from calframe.cli import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def column(self, name):
        return [row[name] for row in self.rows]

    def refuses(self, *words):
        assert (self.code, self.out) == (2, "")
        message = self.err[self.err.index("error: ") :]
        assert [word for word in words if word not in message] == [], message


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def run(capsys):
    """Run a command line in this process."""

    def run(line):
        capsys.readouterr()
        return Run(main(shlex.split(line)), *capsys.readouterr())

    return run


@pytest.fixture
def ask(run):
    """The same, for JSON."""
    return lambda line: run(f"{line} --format json")


@pytest.fixture(scope="session")
def public():
    folder = os.environ.get("CALFRAME_PUBLIC_DATA")
    if not folder:
        absent("CALFRAME_PUBLIC_DATA does not name the folder of public dumps")
    return Path(folder)


@pytest.fixture(scope="session")
def reference(public):
    return json.loads((public / "reference.json").read_text())


def absent(reason):
    (pytest.fail if os.environ.get("CALFRAME_NO_SKIPS") else pytest.skip)(reason)
