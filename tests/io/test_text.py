"""CSV and JSON as people, Windows and spreadsheets save them."""

import contextlib
import gzip
import json
import random

import polars as pl
import pytest

import calframe as cf
from calframe.io.text import json_text
from tests.rows import assert_same, frame, lopsided, near, write

CLEAN = "model,score,correct\ncafé,0.87,1\ncafé,0.25,0\nNA,0.5,1\nNA,1,1\n"
ROWS = frame([0.87, 0.25, 0.5, 1], [1, 0, 1, 1], model=["café", "café", "NA", "NA"])
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "semicolons and decimal commas": EUROPEAN,
    "Excel's separator line": "sep=;\n" + EUROPEAN,
    "quoted decimal commas": CLEAN.replace("0.87", '"0,87"').replace("0.25", '"0,25"').replace("0.5", '"0,5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title": "Results, run 3\n\n" + CLEAN,
    "padded title": "Results 2026,,\n,,\n" + CLEAN,
    "comments": "# made on Monday\n" + CLEAN + "# end\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "NUL padding": CLEAN.replace("café,", "café\0,", 1),
    "empty rows": CLEAN.replace("\nNA", "\n\n,,\nNA") + "\n\n",
    "padding": CLEAN.replace(",", " , "),
    "upper-case header": CLEAN.replace("model,score,correct", "MODEL,Score,CORRECT"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas index": "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())),
    "repeated header": CLEAN.replace("NA,0.5", "model,score,correct\nNA,0.5"),
    "words": CLEAN.replace("0.87,1", "0.87,TRUE").replace(",0\n", ",no\n").replace("0.5,1", "0.5,1.0"),
    "percentages": CLEAN.replace("0.87", "87%").replace("0.25", "25 %"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzipped UTF-16": gzip.compress(EUROPEAN.encode("utf-16")),
}
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS.to_dicts())
JSON_VARIANTS = {
    "lines": LINES,
    "Windows": ("\ufeff" + LINES.replace("\n", "\r\n\r\n")),
    "UTF-16": LINES.encode("utf-16"),
    "array": json.dumps(ROWS.to_dicts(), indent=2),
    "pretty records": "".join(json.dumps(row, indent=2) for row in ROWS.to_dicts()),
    "mixed outcomes": LINES.replace('"correct": 0', '"correct": false'),
    "quoted numbers": LINES.replace("0.87", '"0.87"'),
    "NaN elsewhere": LINES.replace("}", ', "loss": NaN}'),
    "gzip": gzip.compress(LINES.encode()),
}
LONG = "key,score,correct\n" + "7,1,1\n" * 60_000


@pytest.mark.parametrize("name", VARIANTS)
def test_a_csv_gives_the_clean_files_result(name):
    assert_same(cf.summary(write("d.csv", VARIANTS[name]), by="model"), cf.summary(ROWS, by="model"))


@pytest.mark.parametrize("name", JSON_VARIANTS)
def test_json_gives_the_clean_files_result(name):
    assert_same(cf.summary(write("d.jsonl", JSON_VARIANTS[name]), by="model"), cf.summary(ROWS, by="model"))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("d.csv", CLEAN.replace("0.", "0,"), "line 2 has 4 fields"),
        ("d.csv", LONG + "7,0,5,1\n", "line 60,002 has 4 fields"),
        ("d.csv", CLEAN.replace("café,0.25", '"café,0.25'), "quote opens on line 3"),
        ("d.csv", "0.5,1\n0.7,0\n", "Add a header"),
        ("d.csv", "score,score,correct\n0.5,0.6,1\n", "'score' twice"),
        ("d.csv", CLEAN.replace("0.25", "NA"), "1 of 4.*null"),
        ("d.csv", EUROPEAN.replace("0,25", "low"), "1 of 4.*'low'"),
        # With no timestamp, since it would be part of the id that parallel workers must agree on.
        ("d.csv", gzip.compress(LONG.encode(), mtime=0)[:-30], "Cannot read"),
        ("d.csv", b"PK\x03\x04....", "not an Excel workbook"),
        ("d.jsonl", LINES + '{"score": 0.', "line 5"),
        ("d.jsonl", LINES + "3\n", "line 5 holds no record"),
        ("d.json", json.dumps(ROWS.to_dicts())[:-9], "cut short"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_unclear_file_gets_a_message(name, content, words):
    with pytest.raises(cf.CalframeError, match=words):
        cf.summary(write(name, content))


@pytest.mark.parametrize("text", ['score,correct,w\n0.5,1,"1,234"\n', "score;correct;w\n0,5;1;1.234\n"])
def test_a_thousands_separator_is_not_guessed(text):
    with pytest.raises(cf.CalframeError, match="thousands separator"):
        cf.summary(write("d.csv", text), weight="w")


@pytest.mark.slow
@pytest.mark.parametrize("late", [b"007,0.5,1\n", b"007,50%,yes\n", b"\n\n007,0.5,1\n", b"007\xe9,0.5,1\n"])
@pytest.mark.parametrize("invalid", ["raise", "drop"])
@pytest.mark.parametrize("read", [str, cf.scan])
def test_a_surprise_beyond_the_sample_is_read_rightly(late, invalid, read):
    table = (
        cf.summary(read(write("d.csv", LONG.encode() + late)), by="key", metrics="confidence", invalid=invalid)
        .lazy()
        .collect()
    )
    expected = [("007", 1, 0.5), ("7", 60_000, 1)]
    if b"\xe9" in late:
        # In natural order, the number 7 with a letter after it follows 7 alone.
        expected.reverse()
    assert [(key[:3], *rest[:2]) for key, *rest in table.rows()] == expected


@pytest.mark.parametrize("text", ['score,correct,w\n0.5,1,"1,234.5"\n', "score;correct;w\n0,5;1;1.234,5\n"])
def test_a_number_with_both_marks_is_clear(text):
    assert cf.scan(write("d.csv", text)).collect()["w"].item() == 1234.5


def test_whole_keys_are_numbers(ask):
    write("d.csv", "epoch,version,score,correct\n10,1.1,0.5,1\n2,1.10,0.5,1\n")
    assert ask("summary d.csv --by epoch --where 'epoch > 1'").column("epoch") == [2, 10]
    assert ask("summary d.csv --by version").column("version") == ["1.1", "1.10"]


@pytest.mark.parametrize("array", [True, False])
@pytest.mark.parametrize("extra", ['}, {"', {"nested": [{"a": 1}, {"a": 2}]}, float("nan")])
def test_json_is_cut_only_between_records(monkeypatch, array, extra):
    monkeypatch.setattr(json_text, "_PIECE", 700)
    records = [{"score": 1, "correct": 1, "extra": extra}] * 30 + [
        row | {"extra": extra} for row in lopsided(60).to_dicts()
    ]
    path = write("d.json", json.dumps(records) if array else "\n".join(map(json.dumps, records)))
    assert cf.scan(path).collect()["score"].to_list() == near([record["score"] for record in records])


def test_a_rewritten_file_is_read_afresh():
    assert cf.scan(write("d.csv", EUROPEAN + "\n\n")).select(pl.len()).collect().item() == 4
    assert cf.scan(write("d.csv", EUROPEAN + "a;1;1\n\n")).select(pl.len()).collect().item() == 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::calframe.CalframeWarning")
@pytest.mark.parametrize(
    ("name", "text"), [("d.csv", CLEAN), ("d.csv", EUROPEAN), ("d.jsonl", LINES)], ids=["csv", "european", "jsonl"]
)
def test_mutated_text_gives_a_result_or_our_error(name, text):
    rng, results = random.Random(0), 0
    scraps = [
        b'"',
        b",",
        b";",
        b"\n",
        b"\r",
        b"\t",
        b"\0",
        b"\xff",
        b"%",
        b"{",
        b"[",
        b"]",
        b"}",
        b" ",
        b"-",
        b"#",
        b"e9",
        b"",
    ]
    for number in range(100):
        data = bytearray(text.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 0, 1, 3, 40])] = rng.choice(scraps)
        with contextlib.suppress(cf.CalframeError):
            results += cf.summary(write(f"{number}/{name}", bytes(data)), by="model", invalid="drop").height > 0
    assert results > 5
