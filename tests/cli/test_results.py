"""What the commands print and write."""

import csv
import io
import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pytest

import calframe as cf
from calframe.cli import COMMANDS
from calframe.io.writing.tables import WRITERS, save_table
from tests.rows import DIGITS, assert_same, frame, lopsided, write

NASTY = ["+1", "-2.5", "<script>", "=1+1", "@x", "[red]", "\x1b[2Jgone"]


@pytest.mark.usefixtures("terminal")
def test_the_table_fits_80_columns_and_says_what_was_used(run):
    write("d.parquet", lopsided().with_columns(pl.col("model") + "_a_very_long_name" * 6))
    for command in (
        "summary --by model",
        "curve --by model --by category",
        "compare",
        "slices --on category --by model",
    ):
        out = run(f"{command} --bins 15 --edge-rule right -- d.parquet").out
        assert max(map(len, out.splitlines())) <= 80
        assert "Score: score. Outcome: correct. 15 uniform bins, edge rule right." in out


def test_the_summary_table_speaks_in_words(run):
    out = run(f"summary {DIGITS} --by model").out
    assert all(word in out for word in ("overconfident", "underconfident", "95% interval"))


def test_the_curve_draws_each_gap(run):
    write("d.parquet", frame([0.25, 0.75], [1, 0]))
    lines = run("curve d.parquet --bins 2").out.splitlines()
    assert [line[line.index("│") - 5 :].strip() for line in lines if "│" in line] == ["│█████", "█████│"]


def test_json_is_strict_and_at_full_precision(ask):
    write("d.parquet", frame([1.0, 1 / 3], [0, 1]))
    (row,) = json.loads(ask("summary d.parquet --metrics log_loss,confidence").out, parse_constant=pytest.fail)
    assert row == {"count": 2, "log_loss": "Infinity", "confidence": (1 + 1 / 3) / 2}


@pytest.mark.parametrize("suffix", WRITERS)
def test_output_goes_by_the_extension(run, suffix):
    assert run(f"summary {DIGITS} --by model -o out{suffix}").out == ""
    assert_same(cf.scan(f"out{suffix}").collect(), cf.summary(DIGITS, by="model"))


def test_users_text_stays_text(run, ask):
    write("d.parquet", frame([0.5] * 7, [1] * 7, **{"=key": NASTY}))
    line = "summary d.parquet --by =key"
    assert sorted(ask(line).column("=key")) == sorted(NASTY)
    table = run(line).out
    assert "\x1b" not in table
    assert "[red]" in table
    assert "\\x1b[2Jgone" in table
    cells = [row[0] for row in csv.reader(io.StringIO(run(f"{line} --format csv").out))]
    assert cells == ["'=key", "\\x1b[2Jgone", "+1", "-2.5", "<script>", "'=1+1", "'@x", "[red]"]
    assert "\x1b" not in run("summary d.parquet --score =key").err + run("summary '\x1b[2J'").err


@pytest.mark.parametrize("command", ["summary", "tally", "curve"])
def test_an_input_is_never_overwritten(run, command):
    before = write("d/a.parquet", lopsided()).read_bytes()
    Path("link.parquet").symlink_to("d/a.parquet")
    for output in ("d/a.parquet", "link.parquet"):
        run(f"{command} d -o {output}").refuses("one of the inputs")
    assert Path("d/a.parquet").read_bytes() == before


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    old = write("out.parquet", "old")
    with pytest.raises(cf.CalframeError, match="Cannot write"):
        save_table(pl.LazyFrame({"a": ["x"]}).cast(pl.Int8), old)
    assert old.read_text() == "old"
    assert list(Path().iterdir()) == [old]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("summary", "SOURCE"),
        ("sumary d", "sumary"),
        (f"summary {DIGITS} --bogus 3", "no option '--bogus'"),
        (f"summary {DIGITS} --bins many", "--bins"),
        (f"summary {DIGITS} --bins 99999", "10,000"),
        (f"summary {DIGITS} --format xml", "csv"),
        (f"summary {DIGITS} --by nope", "'example_id', 'label'"),
        (f"summary {DIGITS} -o out.xlsx", ".csv"),
        (f"summary {DIGITS} -o nowhere/out.csv", "no folder"),
        (f"summary {DIGITS} --where 'nope > 1'", "'nope'"),
    ],
)
def test_bad_usage_exits_2(run, line, words):
    run(line).refuses(words)


def test_the_version_is_the_installed_one(run):
    assert run("--version").out.strip() == version("calframe")


@pytest.mark.parametrize("command", ["", "match coco", "match mot", *(name for name in COMMANDS if name != "match")])
def test_help_shows_examples(run, command):
    result = run(f"{command} --help")
    assert result.code == 0
    assert f"calframe {command}" in result.out.split("Examples")[1]


def test_a_slow_run_shows_progress_on_a_terminal_and_ctrl_c_leaves_nothing():
    os.mkfifo("slow.csv")
    terminal, its_end = pty.openpty()
    command = [sys.executable, "-m", "calframe", "tally", "slow.csv", "-o", "out.parquet"]
    # Some test runners ignore Ctrl-C, which a child would inherit.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process, seen = subprocess.Popen(command, stderr=its_end, env=os.environ | {"TERM": "xterm"}, preexec_fn=heed), b""
    try:
        for awaited in (b"Reading", b"Interrupted"):
            deadline = time.monotonic() + 30
            while awaited not in seen:
                assert time.monotonic() < deadline, seen
                seen += os.read(terminal, 4096) if select.select([terminal], [], [], 0.1)[0] else b""
            if awaited == b"Reading":
                process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    finally:
        process.kill()
        os.close(terminal)
        os.close(its_end)
    assert b"Traceback" not in seen
    assert [path.name for path in Path().iterdir()] == ["slow.csv"]


@pytest.mark.parametrize(
    "command",
    ["summary d.csv", "summary d.csv --format csv", "tally d.csv -o t.parquet", "gate d.csv --max-ece 1 -o g.xml"],
)
def test_a_run_that_goes_well_names_the_columns_that_it_chose_once(run, command):
    write("d.csv", "y_prob,y_true\n0.25,0\n0.75,1\n")
    result = run(command)
    assert (result.out + result.err).count("y_prob") == 1


def test_a_run_that_fails_still_names_the_columns_that_it_chose(run):
    write("d.csv", "y_prob,y_true\n0.25,0\n7.5,1\n")
    assert "using --label 'y_true' --score 'y_prob'" in run("summary d.csv").err
