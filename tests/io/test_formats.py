"""Arrays, workbooks, and labels in a second file."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import calframe as cf
from tests.rows import assert_same, frame, lines, lopsided, near, write

PROBS, LABELS = np.array([[0.85, 0.15], [0.25, 0.75]]), np.array([0, 0])
ROWS = lopsided(300)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archives_arrays_are_columns(save):
    save(
        "d.npz",
        probs=np.asfortranarray(PROBS).astype(">f8"),
        y=LABELS[:, None],
        names=np.array(list("abc")),
        maps=np.zeros((2, 3, 3)),
        meta=np.array([Trap()]),
    )
    assert cf.summary("d.npz")["ece"].item() == near(0.45)
    with pytest.raises(cf.CalframeError, match="differ in length"):
        cf.summary("d.npz", by="names")
    assert not Path("sprung").exists()


def test_a_folder_of_arrays_is_read_in_pieces(monkeypatch):
    monkeypatch.setattr("calframe.io.binary.arrays._PIECE_VALUES", 64)
    logits, targets = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32), np.arange(200) % 5
    for model in "ab":
        np.save(write(f"d/model={model}/scores.npy", ""), logits)
        np.save(f"d/model={model}/targets.npy", targets)
    expected = cf.summary(pl.DataFrame({"logits": logits, "label": targets}))
    assert_same(cf.summary("d", by="model").drop("model"), pl.concat([expected] * 2))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([0, 90], "datetime64[s]"), ["1970-01-01 00:00:00", "1970-01-01 00:01:30"]),
        (np.array([0, 1], "datetime64[M]"), ["1970-01-01", "1970-02-01"]),
        (np.array([1, 2], "timedelta64[h]"), ["1:00:00", "2:00:00"]),
        (np.array([b"\xff", "é".encode()]), ["\\xff", "é"]),
    ],
)
def test_arrays_of_types_that_polars_lacks(values, expected):
    np.savez("d.npz", probs=PROBS, y=LABELS, key=values)
    assert cf.summary("d.npz")["ece"].item() == near(0.45)
    assert [str(each) for each in cf.scan("d.npz").collect()["key"]] == expected


def structured():
    return np.array(list(zip(PROBS, LABELS, strict=True)), [("probs", float, (2,)), ("label", int)])


@pytest.mark.parametrize(("save", "name"), [(np.save, "d.npy"), (np.savez, "d.npz")])
def test_a_structured_arrays_fields_are_columns(save, name):
    save(name, structured())
    assert cf.summary(name)["ece"].item() == near(0.45)


def test_a_folders_structured_arrays_are_shards():
    for name in "ab":
        np.save(write(f"d/{name}.npy", ""), structured())
    assert cf.summary("d")["count"].item() == 4


def test_fields_of_one_name_in_an_archive_keep_their_arrays_names():
    np.savez("d.npz", val=structured(), test=structured())
    assert cf.summary("d.npz", probs="test.probs", label="test.label")["ece"].item() == near(0.45)


def test_pickles_are_never_loaded_and_three_dimensions_get_advice(ask):
    np.save("objects.npy", np.array([Trap()]))
    write("logits.pt", pickle.dumps(Trap()))
    write("disguised.npy", pickle.dumps(Trap()))
    np.savez("tokens.npz", logits=np.zeros((2, 3, 4)), labels=np.zeros((2, 3), int))
    for name, words in {
        "objects.npy": "pickled",
        "logits.pt": "pickle",
        "disguised.npy": "pickle",
        "tokens.npz": "reshape(-1, classes)",
    }.items():
        ask(f"summary {name}").refuses(words)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("top", [0, 3])
def test_a_sheet_with_a_title_is_read_and_named(ask, top):
    with xlsxwriter.Workbook("d.xlsx") as book:
        sheet = book.add_worksheet("Results")
        book.add_worksheet("Notes")
        sheet.write(max(0, top - 2), 1, "Run of 3 May")
        sheet.write_row(top, 1, ROWS.columns)
        for at, row in enumerate(ROWS.rows()):
            sheet.write_row(top + 1 + at + (at > 5), 1, row)
    assert_same(cf.summary("d.xlsx", by=["model", "category"]), cf.summary(ROWS, by=["model", "category"]))
    assert "not 'Notes'" in ask("summary d.xlsx").err


@pytest.mark.parametrize("on", [None, "id"])
def test_labels_join_by_key_whatever_its_type(on):
    write("p.parquet", pl.concat([ROWS.drop("correct")] * 2))
    ROWS.select(pl.col("id").cast(pl.Float64), "correct").reverse().write_csv("labels.csv")
    assert_same(
        cf.summary("p.parquet", join="labels.csv", join_on=on, by="model"),
        cf.summary(pl.concat([ROWS] * 2), by="model"),
    )


def test_labels_join_by_position_across_files(ask, monkeypatch):
    monkeypatch.setattr("calframe.io.dataset._LARGE_ROWS", 0)
    for number, part in enumerate(ROWS.drop("correct").iter_slices(100)):
        write(f"p/{number}.parquet", part)
    result = ask(f"summary p --join {write('labels.parquet', ROWS.select('correct'))} --where 'id > 150'")
    assert result.column("ece") == near(cf.summary(ROWS, where="id > 150")["ece"].to_list())
    assert "by row position" in result.err
    ask(f"summary p --join {write('short.parquet', ROWS.select('correct').head(299))}").refuses("300 rows", "299")


def test_a_join_loses_and_doubles_nothing(ask):
    write("p.parquet", pl.DataFrame({"id": [1, 2, 3], "score": 0.75}))
    ask(f"summary p.parquet --join {lines('id,correct / 1,1 / 1,0')}").refuses("repeats")
    line = f"summary p.parquet --join {lines('id,correct,split / 1,1,test / 2,1,test')}"
    for more in ("", "--where \"split = 'test'\""):
        ask(f"{line} {more}").refuses("partner", "1 of 3", "value is 3")
        assert [(row["count"], row["dropped"]) for row in ask(f"{line} {more} --invalid drop").rows] == [(2, 1)]
    ask(f"{line} -o d.csv").refuses("one of the inputs")


def test_join_then_derive_then_where_and_a_key_from_the_files_name(ask):
    for name in ("small_1", "large_1"):
        write(f"d/{name}.parquet", pl.DataFrame({"id": [1, 2], "percent": [75, 95]}))
    derived = (
        "--derive 'score = percent / 100' --derive \"size = split_part(file, '_', 1)\" --derive 'correct = grade > 2'"
    )
    rows = ask(f"summary d --join {lines('id,grade / 1,3 / 2,1')} {derived} --where correct --by size").rows
    assert [(row["size"], row["ece"]) for row in rows] == [("large", 0.25), ("small", 0.25)]
    ask("summary d --derive nonsense").refuses("NAME = SQL")


def test_a_folder_that_cannot_be_read_is_an_error(ask, monkeypatch):
    for name in "ab":
        write(f"u/{name}/rows.parquet", ROWS)
    scandir = os.scandir

    def guarded(path):
        # Permissions do not bind the superuser, who may be running the tests.
        if str(path).endswith("/b"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    for source in ("u", "'u/*/*.parquet'"):
        ask(f"summary {source}").refuses("Permission denied")
    assert sum(ask("summary 'u/a*/*.parquet'").column("count")) == 300


def test_a_file_that_changes_between_passes_is_an_error():
    def replacing(scores):
        write("new.parquet", lopsided(400)).replace("d.parquet")
        return scores

    write("d.parquet", ROWS)
    with pytest.raises(cf.CalframeError, match="changed while"):
        cf.summary(
            "d.parquet",
            score=pl.col("score").map_batches(replacing, pl.Float64, is_elementwise=True),
            strategy="quantile",
        )


def test_an_output_among_the_inputs_is_refused_and_a_folder_passed_over_gets_a_word(run):
    write("t/a.parquet", cf.tally(ROWS))
    write("t/_baseline/b.parquet", cf.tally(ROWS))
    said = run("tally t -o t/week.parquet")
    said.refuses("would read it too")
    assert "'_baseline'" in said.err
    assert not Path("t/week.parquet").exists()
    assert run("tally t -o t/_week.parquet").code == 0
    write("in/a.parquet", ROWS)
    cf.fit(lopsided(power=3), method="platt").save("maps.json")
    run("apply maps.json in -o in/out.parquet").refuses("would read it too")
    assert "warning" not in run("summary 'in/a*' -o in/figures.csv").err


def test_many_small_csv_files_share_a_reading_until_one_differs():
    parts = list(lopsided(800).iter_slices(20))
    for number, part in enumerate(parts):
        write(f"d/run={number}/rows.csv", part.write_csv())
    expected = pl.concat(part.with_columns(run=number) for number, part in enumerate(parts)).cast({"run": pl.Int64})
    assert_same(cf.summary("d", by=["run", "model"]), cf.summary(expected, by=["run", "model"]))
    write("d/run=7/rows.csv", parts[7].write_csv().replace("true", "yes").replace("false", "no"))
    assert_same(cf.summary("d", by="model", pool="run"), cf.summary(expected, by="model", pool="run"))


def test_an_integer_id_beside_floats_keeps_its_digits():
    write("d/a.parquet", frame([0.5], [1], id=2**53 + 1))
    write("d/b.parquet", frame([0.5], [1], id=7.0))
    assert cf.scan("d").collect()["id"].cast(pl.Int64).to_list() == [2**53 + 1, 7]


@pytest.mark.parametrize("kind", ["jsonl", "json"])
def test_a_field_that_first_appears_late_is_scanned(kind):
    records = [json.dumps({"score": 0.5, "correct": 1})] * 30_000 + [
        json.dumps({"score": 0.5, "correct": 0, "late": 7})
    ]
    rows = cf.scan(write(f"d.{kind}", "\n".join(records) if kind == "jsonl" else f"[{', '.join(records)}]")).collect()
    assert rows.height == 30_001
    assert rows["late"].drop_nulls().to_list() == [7]


@pytest.mark.parametrize(
    "odd", ['"a",0.5,1', " a ,0.5,1", '"a" ,0.5,1', "# note\na,0.5,1", '"model","score","correct"\na,0.5,1']
)
def test_one_untidy_file_among_many_reads_as_it_would_alone(odd):
    for number in range(40):
        write(f"{number:02}.csv", f'"model","score","correct"\n"a",0.5,1\n{odd if number == 30 else "a,0.5,1"}\n')
    assert cf.summary(".", by="model", metrics="ece").rows() == [("a", 80, 0.5)]


def test_an_archive_may_hold_the_names_of_its_classes(run):
    rng = np.random.default_rng(0)
    probs = rng.dirichlet([1, 1, 1], 200)
    np.savez("d.npz", probs=probs, labels=(np.log(probs) + rng.gumbel(size=(200, 3))).argmax(1), classes=list("abc"))
    for line in ("find-slices d.npz", "fit d.npz --method platt -o m.json", "apply m.json d.npz -o out.parquet"):
        assert run(line).code == 0, line
    assert pl.read_parquet("out.parquet").columns == ["probs", "labels", "calibrated_score"]


@pytest.mark.parametrize("source", ["saved", "test.parquet"])
def test_a_class_label_goes_by_its_name_or_its_number(ask, source):
    import datasets

    features = datasets.Features(prob=datasets.Value("float64"), label=datasets.ClassLabel(names=["neg", "pos"]))
    test = datasets.Dataset.from_dict({"prob": [0.75, 0.125], "label": [1, 0]}, features)
    datasets.DatasetDict(train=test, test=test).save_to_disk("saved")
    test.to_parquet("test.parquet")
    splits = 2 if source == "saved" else 1
    for condition in ("label = 'pos'", "label IN ('pos')", "label <> 'neg'", "label = 1"):
        assert ask(f'summary {source} --where "{condition}"').column("ece") == [0.25] * splits
    assert ask(f"summary {source} --positive pos").column("ece") == [0.1875] * splits


def test_pandas_own_index_is_not_searched(ask):
    write("d.parquet", frame([0.75] * 4, [1, 0, 1, 1], __index_level_0__=[3, 1, 4, 2], site=list("abab")))
    assert "Searching 'site'.\n" in ask("find-slices d.parquet").err
