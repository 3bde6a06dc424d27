"""`apply` changes nothing but the scores."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import calframe as cf
from calframe.io.writing import rows as writing
from tests.rows import assert_same, lines, lopsided, near, one_model, write


@pytest.fixture(autouse=True)
def recalibrator(_in_scratch_folder):
    fitted = cf.fit(one_model(), method="platt")
    fitted.save("map.json")
    return fitted


def without_last_cells(content):
    return [line.rpartition(b",")[0] for line in content.splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_a_csvs_cells_stay_as_they_were(run, encoding):
    content = "=user,score\n-n/a,0.5\n@bob,0.25\nЮлия Шилович,0.5\n".encode(encoding)
    write("d.csv", content)
    assert run("apply map.json d.csv -o out.csv").code == 0
    assert without_last_cells(Path("out.csv").read_bytes()) == content.splitlines()


def test_a_guessed_encoding_is_not_written_as_unicode(run):
    write("d.csv", "user,score\nЮлия Шилович,0.5\n".encode("cp1251"))
    result = run("apply map.json d.csv -o out.parquet")
    result.refuses("garbled", "--encoding")
    assert not Path("out.parquet").exists()
    run(result.suggestion_for("Cyrillic"))
    assert pl.read_parquet("out.parquet")["user"].item() == "Юлия Шилович"


def test_text_that_was_no_csv_cell_is_guarded(run):
    with xlsxwriter.Workbook("d.xlsx", {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["user", "score"])
        sheet.write_row(1, 0, ["=1+1", 0.5])
    write("d.jsonl", '{"user": "=1+1", "score": 0.5}')
    for source in ("d.xlsx", "d.jsonl"):
        run(f"apply map.json {source} -o out.csv")
        assert pl.read_csv("out.csv")["user"].item() == "'=1+1"
    lines("who,score / =1+1,0.5")
    run("apply map.json d.csv --derive 'copy = who' -o out.csv")
    assert pl.read_csv("out.csv").select("who", "copy").row(0) == ("=1+1", "'=1+1")


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_csv_is_cut_only_between_records(recalibrator, monkeypatch, output):
    monkeypatch.setattr("calframe.io.text.delimited._PIECE_BYTES", 50)
    rows = one_model(100).with_columns(text=pl.format('a "{}"\nb,\n', "id"))
    write("d.csv", rows.write_csv())
    recalibrator.write("d.csv", output)
    assert_same((pl.read_csv if "csv" in output else pl.read_parquet)(output), recalibrator.apply(rows))


def test_pandas_gets_its_frame_back(recalibrator):
    rows = pd.DataFrame(
        {
            "score": [0.25, 0.5],
            "visits": pd.array([None, 2], "Int8"),
            "month": pd.period_range("2026-01", periods=2, freq="M"),
            "stage": pd.Categorical(["post", "pre"], ["pre", "during", "post"], ordered=True),
        },
        pd.Index(["b", "a"], name="who"),
    )
    rows.to_parquet("d.parquet")
    recalibrator.write("d.parquet", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns="calibrated_score"), rows)


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow"])
def test_files_with_their_own_categories_and_types(recalibrator, output):
    periods = pd.period_range("2026-01", periods=100, freq="M")
    for at, month in enumerate((periods, periods.astype(str))):
        names = pd.Categorical([f"{at}-{row}" for row in range(100)])
        write(f"d/part-{at}.parquet", pd.DataFrame({"score": 0.5, "name": names, "month": month}).to_parquet())
    recalibrator.write("d", output)
    found = cf.scan(output).collect()
    assert found["name"].to_list() == [f"{at}-{row}" for at in (0, 1) for row in range(100)]
    assert found["month"].to_list() == list(periods.astype(str)) * 2
    assert (pd.read_parquet if "parquet" in output else pd.read_feather)(output)["month"].tolist() == list(
        found["month"]
    )


def test_many_files_that_differ_keep_their_rows_and_order(recalibrator):
    rows = one_model(140).with_columns(extra=pl.when(pl.col("id") % 4 < 2).then(pl.lit("x")))
    for at, part in enumerate(rows.iter_slices(2)):
        write(f"d/part-{at}.parquet", part.with_columns(extra=None) if at % 2 else part)
    recalibrator.write("d", "out.parquet")
    assert_same(pl.read_parquet("out.parquet"), recalibrator.apply(rows))
    assert cf.scan("d").select(pl.len()).collect().item() == 140
    assert cf.scan("d").head(101).filter(pl.col("id") > 98).collect()["id"].to_list() == [99, 100]


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", None])
def test_a_source_that_changes_is_refused(recalibrator, monkeypatch, output):
    for at in range(2):
        write(f"d/part-{at}.parquet", one_model(100))
    rename = writing.without_verbatim_names

    def change_a_file(rows):
        write("d/part-1.parquet", one_model(10))
        return rename(rows)

    for module in ("calframe.io.writing.rows", "calframe.recalibration.recalibrator"):
        monkeypatch.setattr(f"{module}.without_verbatim_names", change_a_file)
    with pytest.raises(cf.CalframeError, match=r"part-1\.parquet.*changed"):
        recalibrator.write("d", output) if output else recalibrator.apply("d")
    assert sorted(os.listdir()) == ["d", "map.json"]  # noqa: PTH208


def test_classes_are_gathered_alike_in_any_batches():
    rng = np.random.default_rng(0)
    probs = rng.dirichlet([1] * 3, 3000)
    rows = pl.DataFrame(probs, ["p_0", "p_1", "p_2"]).with_columns(
        label=pl.Series(rng.multinomial(1, probs**2 / (probs**2).sum(1)[:, None]).argmax(1))
    )
    fitted = cf.fit(rows, probs="p_*", label="label", classwise=True, method="platt")
    for at, part in enumerate(rows.iter_slices(700)):
        write(f"d/part-{at}.parquet", part, row_group_size=100)
    found = fitted.apply("d", replace=True)
    scores = fitted.apply(rows)["calibrated_score"].to_numpy().reshape(-1, 3)
    assert found["label"].equals(rows["label"])
    np.testing.assert_allclose(found.drop("label"), scores / scores.sum(1)[:, None], atol=1e-12)


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("replace", [False, True])
def test_a_header_in_another_letter_case_stays(output, replace):
    fitted = cf.fit(lopsided(), by="model", method="platt")
    lines("Model,SCORE / a,0.5")
    fitted.write("d.csv", output, replace=replace)
    calibrated = near(fitted.predict(0.5, model="a"))
    expected = (
        {"Model": "a", "SCORE": calibrated} if replace else {"Model": "a", "SCORE": 0.5, "calibrated_score": calibrated}
    )
    assert cf.scan(output).collect().to_dicts() == [expected]


def test_a_folder_with_both_spellings_of_the_score(recalibrator):
    lines("score / 0.5", "d/a.csv")
    lines("Score / 0.5", "d/b.csv")
    recalibrator.write("d", "out.csv")
    assert pl.read_csv("out.csv").rows() == [(0.5, near(recalibrator.predict(0.5)))] * 2


def test_an_empty_name_stays_empty(recalibrator):
    lines(",score / 7,0.5")
    recalibrator.write("d.csv", "out.csv")
    assert without_last_cells(Path("out.csv").read_bytes()) == [b",score", b"7,0.5"]


def test_quotes_that_would_be_lost_are_refused(run):
    lines('text\tscore / "hi" he said\t0.5', "d.tsv")
    run("apply map.json d.tsv -o out.tsv").refuses("line 2", "quotes")


def test_files_in_several_encodings_are_refused(run):
    for name, encoding in {"a": "utf-8", "b": "cp1252"}.items():
        write(f"d/{name}.csv", "who,score\nRené Müller,0.5\n".encode(encoding))
    result = run("apply map.json d -o out.csv")
    result.refuses("b.csv", "Save it as UTF-8")
    assert "--encoding" not in result.err[result.err.index("error:") :]


def test_categories_within_lists_go_to_an_arrow_file(recalibrator):
    tags = pa.array([["a"], [], None, ["b"]], pa.list_(pa.dictionary(pa.int8(), pa.string())))
    pq.write_table(pa.table({"score": [0.5] * 4, "tags": tags}), "d.parquet", row_group_size=1)
    recalibrator.write("d.parquet", "out.arrow")
    assert pl.read_ipc("out.arrow")["tags"].to_list() == tags.to_pylist()


@pytest.mark.slow
def test_hugging_face_gets_its_features_back(recalibrator):
    import datasets

    kinds = {"grid": datasets.Array2D((2, 2), "int32"), "tags": datasets.List(datasets.ClassLabel(names=["x", "y"]))}
    columns = {"score": [0.5, 0.25], "grid": [[[1, 2], [3, 4]]] * 2, "tags": [[0, 1], []]}
    rows = datasets.Dataset.from_dict(columns, datasets.Features(score=datasets.Value("float64"), **kinds))
    rows.save_to_disk("saved")
    rows.to_parquet("d.parquet")
    for source in ("saved", "d.parquet"):
        recalibrator.write(source, "out.parquet")
        found = datasets.Dataset(pq.read_table("out.parquet")).remove_columns("calibrated_score")
        assert (found.features, found.to_dict()) == (rows.features, columns)


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_missing_score_in_a_single_column_keeps_its_row(run, output):
    write("d.csv", pd.DataFrame({"score": [0.5, None, 0.25]}).to_csv(index=False))
    run(f"apply map.json d.csv -o {output}").refuses("1 of 3")
    assert run(f"apply map.json d.csv --invalid drop -o {output}").code == 0
    assert (pl.read_csv if "csv" in output else pl.read_parquet)(output)["calibrated_score"].is_null().to_list() == [
        False,
        True,
        False,
    ]
