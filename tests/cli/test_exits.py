"""The exit code tells the truth, and nothing is left behind, whatever happens to the process."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest

import calframe as cf
from tests.rows import DIGITS, frame, lopsided, write

CALFRAME = [sys.executable, "-m", "calframe"]
NASTY = "a|b <img src=x> @team `x` [link](x) *y* https://x.example\n# z"


def process(line, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*CALFRAME, *line.split()], check=False, timeout=60, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "code"), [("gate --max-ece 0.001", 1), ("gate --max-ece 0.9 --format csv", 0), ("curve", 0)]
)
def test_a_closed_pipe_changes_no_exit_code(command, code):
    closed, pipe = os.pipe()
    os.close(closed)
    done = process(f"{command} {DIGITS} --by model", stdout=pipe)
    os.close(pipe)
    assert done.returncode == code
    assert b"Traceback" not in done.stderr
    assert b"error" not in done.stderr


@pytest.mark.slow
def test_help_into_a_closed_pipe_is_quiet():
    closed, pipe = os.pipe()
    os.close(closed)
    done = process("--help", stdout=pipe)
    os.close(pipe)
    assert done.returncode == 0
    assert done.stderr == b""


@pytest.mark.parametrize("name", ["dropped", "^a$"])
@pytest.mark.parametrize("command", ["summary --by", "curve --by", "rank --across", "plot -o p.svg --by"])
def test_a_key_named_like_an_optional_output_or_a_pattern(run, command, name):
    lopsided(300).with_columns(model="model " + pl.col("model")).rename({"model": name}).write_csv("d.csv")
    result = run(f"{command} '{name}' d.csv")
    assert result.code == 0
    assert "model c" in (result.out or Path("p.svg").read_text())


@pytest.mark.slow
def test_a_full_output_stream_gives_a_true_exit_code():
    with Path("/dev/full").open("w") as full:
        assert process(f"gate {DIGITS} --max-ece 0.9", stderr=full).returncode == 0
        assert process("summary nowhere", stderr=full).returncode == 2
        done = process(f"gate {DIGITS} --by model --max-ece 0.9", stdout=full)
    assert done.returncode == 2
    assert b"standard output" in done.stderr


@pytest.mark.parametrize("fault", [ZeroDivisionError("oops"), pl.exceptions.PanicException("oops")])
def test_a_fault_of_ours_has_its_own_code(run, monkeypatch, fault):
    def broken(*_, **__):
        raise fault

    monkeypatch.delenv("CALFRAME_DEBUG", raising=False)
    monkeypatch.setattr("calframe.cli.release.ask_gate", broken)
    result = run(f"gate {DIGITS} --max-ece 0.9")
    assert result.code == 70
    assert result.err.count("\n") == 1
    assert "oops" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize(
    ("form", "shown"), [("table", b"\\u2192"), ("csv", "→".encode()), ("json", b"\\u2192"), ("markdown", "→".encode())]
)
def test_output_survives_a_stdout_with_a_narrow_encoding(encoding, form, shown):
    write("d.parquet", frame([0.5], [1], key="→"))
    done = process(f"summary d.parquet --by key --format {form}", env=os.environ | {"PYTHONIOENCODING": encoding})
    assert done.returncode == 0
    assert shown in done.stdout


def test_odd_paths_are_refused_with_their_cause(run):
    write(os.fsdecode(b"d/\xff.csv"), "score,correct\n0.5,1\n")
    run("summary d").refuses("not UTF-8")
    Path("loop.csv").symlink_to("loop.csv")
    run(f"summary {DIGITS} -o loop.csv").refuses("leads back to itself")


def test_a_replaced_file_keeps_its_mode(run):
    write("out.csv", "old").chmod(0o600)
    assert run(f"summary {DIGITS} -o out.csv").code == 0
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600


def small_disk():
    """A limit on a file's size stands in for a full disk, which a test cannot make."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


@pytest.fixture
def scratch():
    cf.fit(lopsided(power=3), method="platt").save("maps.json")
    Path("scratch").mkdir()
    return os.environ | {"TMPDIR": str(Path("scratch").absolute()), "PYTHONDONTWRITEBYTECODE": "1"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "place"),
    [
        *((f"apply maps.json d.parquet -o out.{kind}", f"out.{kind}") for kind in ("csv", "json", "parquet")),
        *((f"summary d.{kind}", "temporary folder") for kind in ("csv", "jsonl")),
    ],
)
def test_a_full_disk_is_named(scratch, line, place):
    rows = lopsided(200_000)
    write("d.parquet", rows), write("d.csv", "title\n" + rows.write_csv()), rows.write_ndjson("d.jsonl")
    before = set(Path().rglob("*"))
    done = process(line, env=scratch, preexec_fn=small_disk)
    assert done.returncode == 2, done.stderr
    assert place.encode() in done.stderr, done.stderr
    assert set(Path().rglob("*")) == before, done.stderr


@pytest.mark.slow
def test_a_termination_in_mid_write_leaves_nothing(scratch):
    lopsided(400_000).write_ndjson("d.jsonl")
    before = set(Path().rglob("*"))
    with subprocess.Popen(
        [*CALFRAME, "apply", "maps.json", "d.jsonl", "-o", "out.json"], env=scratch, stderr=subprocess.DEVNULL
    ) as child:
        while not list(Path().glob(".*.calframe.json")):
            assert child.poll() is None
            time.sleep(0.005)
        child.terminate()
    assert child.returncode == 143
    assert set(Path().rglob("*")) == before


def test_markdown_keeps_text_as_text(run):
    write("d.parquet", frame([0.5], [1], key=NASTY))
    printed = run("summary d.parquet --by key --metrics ece --format markdown").out
    assert printed.splitlines()[2:] == [
        "| key | count | ece |",
        "| --- | --: | --: |",
        "| a\\|b &lt;img src=x&gt; @<!---->team \\`x\\` \\[link\\](x) "
        "\\*y\\* https:<!---->//x.example\\\\n\\# z | 1 | 0.5000 |",
    ]
    assert run("summary d.parquet --by key --metrics ece -o table.md").code == 0
    assert Path("table.md").read_text() == printed


@pytest.mark.parametrize(
    "command",
    [
        "curve",
        "compare",
        "rank",
        "gate --max-ece 1",
        "slices --on category --by model",
        "find-slices",
        "trend --over category",
        "threshold --accuracy 0.5",
        "fit --method platt -o m.json",
    ],
)
def test_every_table_can_be_markdown(run, command):
    assert "\n| --" in run(f"{command} --format markdown {write('d.parquet', lopsided())}").out


@pytest.mark.parametrize(("strict", "failures", "skipped"), [("", "2", "1"), ("--strict", "3", "0")])
def test_a_gate_writes_junit_with_its_keys_as_text(run, strict, failures, skipped):
    write("d.parquet", pl.read_parquet(DIGITS).with_columns(pl.col("model") + NASTY + "\x00\uffff"))
    assert run(f"gate d.parquet --by model --max-ece 0.03 {strict} -o gate.xml").code == 1
    suite = ElementTree.parse("gate.xml").find("testsuite")
    assert suite.get("tests") == "4"
    assert suite.get("failures") == failures
    assert suite.get("skipped") == skipped
    assert len(suite.findall("testcase/failure")) == int(failures)
    assert all(each.text.split("\n") == each.get("message").split(", ") for each in suite.findall("testcase/failure"))
    assert "logistica|b <img src=x>" in suite[0].get("name")


@pytest.mark.slow
def test_unbuffered_output_that_does_not_fit_is_an_error():
    command = f"ulimit -f 1; {sys.executable} -B -m calframe curve {DIGITS} --by model --format json > out.json"
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert "Cannot write to standard output" in done.stderr


def test_the_file_behind_standard_input_is_not_overwritten(run, monkeypatch):
    path = write("in.jsonl", content := '{"score": 0.5, "correct": true}\n')
    with path.open() as stream:
        monkeypatch.setattr("sys.stdin", stream)
        run("summary - -o in.jsonl").refuses("one of the inputs")
    assert path.read_text() == content
