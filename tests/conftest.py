import gc
import json
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from calframe.cli import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Many tests start calframe in a new process, which would otherwise compile it and its libraries each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# With so many libraries loaded, collecting garbage at the default rate takes 7% of the time.
gc.set_threshold(50_000)

IS_STRICT = bool(os.environ.get("CALFRAME_STRICT"))


def pytest_configure(config):
    for category in ("DeprecationWarning", "FutureWarning") if IS_STRICT else ():
        config.addinivalue_line("filterwarnings", f"error::{category}:calframe")


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def suggestions(self):
        """The commands that it printed to be pasted, without the program's name."""
        return re.findall(r"^  calframe (.*)", self.err, re.M)

    def suggestion_for(self, meaning):
        """The one under a line that holds these words."""
        (command,) = re.findall(rf"{re.escape(meaning)}.*:\n  calframe (.*)", self.err)
        return command

    def column(self, name):
        return [row[name] for row in self.rows]

    def refuses(self, *words):
        assert self.code == 2
        assert self.out == ""
        message = self.err[self.err.index("error: ") :]
        assert [word for word in words if word not in message] == [], message


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def run(capsys, tmp_path_factory):
    """Run a command line in this process. Whatever it suggests is run too, and must work."""

    def run_words(words):
        capsys.readouterr()
        return Run(main(words), *capsys.readouterr())

    def follow(suggestion):
        words = shlex.split(suggestion)
        if "-o" in words:
            at = words.index("-o") + 1
            words[at] = str(tmp_path_factory.mktemp("followed") / Path(words[at]).name)
        result = run_words(words)
        assert result.code in (0, 1), f"calframe {suggestion}\n{result.err}"

    def run(line):
        result = run_words(shlex.split(line))
        # Standard input has been used up.
        for suggestion in result.suggestions if "-" not in shlex.split(line) else ():
            follow(suggestion)
        return result

    return run


@pytest.fixture
def terminal(capsys, monkeypatch):
    """Take standard output for a terminal."""
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda stream: stream is sys.stdout)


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
    (pytest.fail if IS_STRICT else pytest.skip)(reason)
