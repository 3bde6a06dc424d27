"""Encodings, files that are cut short, and input that would otherwise grow without bound."""

import gzip
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import calframe as cf
from calframe.io.text import decoding
from tests.rows import near, write

MEASURE = """
import re, sys, calframe as cf
try:
    print(round(cf.summary(sys.argv[1])["ece"].item(), 6))
except cf.CalframeError as error:
    print(error)
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1000)
"""


def result_and_megabytes(path):
    result, peak = subprocess.run(
        [sys.executable, "-c", MEASURE, path], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    return result, int(peak)


def records(extras):
    pair = ({"score": 0.85, "correct": 1}, {"score": 0.25, "correct": 0})
    return write("d.jsonl", "".join(json.dumps(pair[at % 2] | extra) + "\n" for at, extra in enumerate(extras)))


@pytest.mark.parametrize(("name", "encoding"), [("модель", "cp1251"), ("モデル", "shift_jis")])
def test_another_encoding_is_named(ask, name, encoding):
    write("d.csv", f"model,score,correct\n{name},0.75,1\n".encode(encoding))
    assert "--encoding" in ask("summary d.csv --by model").err
    assert ask(f"summary d.csv --by model --encoding {encoding}").column("model") == [name]
    ask("summary d.csv --encoding klingon").refuses("'klingon'")


def test_plain_text_gets_no_word_about_encodings(ask):
    assert "encoding" not in ask(f"summary {records([{}, {'name': 'café'}])}").err


@pytest.mark.parametrize("rows", [2, 60_000])
@pytest.mark.parametrize("lost", [2, 3])
def test_a_last_row_that_is_cut_off_is_a_bad_row(ask, run, rows, lost):
    whole = "score,correct,model\n" + "0.75,1,a\n" * rows
    refused = ask(f"summary {write('d.csv', whole[:-lost])}")
    refused.refuses(f"1 of {rows:,} rows")
    assert "is cut off" in refused.err
    counted = run(refused.suggestions[0])
    assert (sum(counted.column("count")), sum(counted.column("dropped"))) == (rows - 1, 1)
    assert cf.summary(write("d.csv", "score,correct,note\n.5,1,\n.5,1,late\n.5,0,"))["count"].item() == 3
    assert cf.summary(write("d.csv", whole[:-1]), by="model").height == 1


@pytest.mark.parametrize("values", [[{}, {}], [1, {"a": []}], [[1], [[2], "x"]], [{"a": 1}, {"a": {"b": {}}}]])
def test_fields_that_no_option_names_break_nothing(values):
    path = records([{"metadata": value} for value in values])
    assert cf.summary(path)["ece"].item() == cf.summary(cf.scan(path)).collect()["ece"].item() == near(0.2)
    cf.scan(path).sink_parquet("copy.parquet")


@pytest.mark.slow
@pytest.mark.parametrize("nested", [True, False])
def test_keys_that_vary_cost_no_memory(nested):
    peaks = []
    for count in (10_000, 100_000):
        result, peak = result_and_megabytes(
            records([{"m": {f"k{at}": at}} if nested else {f"k{at}": at} for at in range(count)])
        )
        peaks.append(peak)
        assert result == "0.2"
    assert peaks[1] < peaks[0] + 100


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "expected"), [(200, "0.15"), (500, "0.15"), (50_000, "500 levels")])
def test_deep_nesting_is_read_or_refused_at_a_stated_depth(depth, expected):
    result, peak = result_and_megabytes(
        write("d.jsonl", '{"score": 0.85, "correct": 1, "m": ' + '{"a": ' * depth + "1" + "}" * depth + "}\n")
    )
    assert expected in result
    assert peak < 300


def test_a_long_cell_is_read():
    assert cf.summary(write("d.csv", f"text,score,correct\n{'x' * 200_000},0.75,1\n"))["ece"].item() == 0.25


@pytest.mark.slow
@pytest.mark.parametrize(("name", "start"), [("d.csv.gz", b"score,correct\n"), ("d.jsonl.gz", b'{"a": "')])
def test_an_endless_line_is_refused_at_a_stated_length(name, start):
    result, peak = result_and_megabytes(write(name, gzip.compress(start) + gzip.compress(b"x" * 10**7) * 40))
    assert f"{decoding.MAX_LINE:,}" in result
    assert peak < 600


def sparse_models(models_per_group):
    group, slot = np.divmod(np.arange(2000 * models_per_group), models_per_group)
    return pl.DataFrame({"group": group, "model": (group + slot) % 100, "score": 0.5, "correct": slot % 2})


def test_two_models_that_a_group_lacks_make_no_pair():
    found = cf.compare(sparse_models(2).head(200), by="group", metric="brier")
    assert found.height == 100 * (1 + 2 * 98)
    assert found.select(pl.coalesce("brier_baseline", "brier_candidate")).to_series().null_count() == 0


def test_too_many_pairs_over_the_groups_are_refused():
    with pytest.raises(cf.CalframeError, match="100 models in 2,000 groups make more than 2,000,000 pairs"):
        cf.compare(sparse_models(100), by="group")


def test_too_many_quantile_bins_over_the_groups_are_refused():
    rows = pl.select(group=pl.int_range(200_000) % 20_000, score=pl.int_range(200_000) / 200_000, correct=True)
    with pytest.raises(cf.CalframeError, match="10,000 quantile bins in each of 20,000 groups"):
        cf.summary(rows, by="group", strategy="quantile", bins=10_000)
