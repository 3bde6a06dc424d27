"""Excel workbooks, as people lay them out."""

import zipfile

import pandas as pd
import pytest
import xlsxwriter

import calframe as cf
from tests.rows import near

ROWS = [("score", "correct"), (0.95, 1), (0.25, 0)]


def fill(sheet, rows):
    for at, row in enumerate(rows):
        sheet.write_row(at, 0, row)


@pytest.mark.parametrize("first", ["empty", "notes", "hidden", "chart"])
def test_the_sheet_that_holds_the_table_is_read(first):
    with xlsxwriter.Workbook("d.xlsx") as book:
        cover = book.add_chartsheet() if first == "chart" else book.add_worksheet()
        fill(data := book.add_worksheet("Data"), ROWS)
        data.activate()
        if first == "notes":
            fill(cover, [["Run of 3 May"], ["Model", "ours"], ["Split", "test"]])
        elif first == "hidden":
            fill(cover, [ROWS[0], (0.5, 1)])
            cover.hide()
        elif first == "chart":
            chart = book.add_chart({"type": "line"})
            chart.add_series({"values": "=Data!$A$2:$A$3"})
            cover.set_chart(chart)
    assert cf.summary("d.xlsx")["ece"].item() == near(0.15)


def test_headers_in_capitals_are_found_as_in_csv():
    with xlsxwriter.Workbook("d.xlsx") as book:
        fill(book.add_worksheet(), [("P", "WON", "MODEL"), (0.95, 1, "a"), (0.25, 0, "a")])
    assert cf.summary("d.xlsx", score="p", correct="won", by="model").select("model", "ece").rows() == [
        ("a", near(0.15))
    ]


def test_cells_that_pandas_merged_are_filled():
    rows = pd.DataFrame({"model": list("aabb"), "id": [0, 1, 0, 1], "score": 0.5, "correct": 1})
    rows.set_index(["model", "id"]).to_excel("d.xlsx", engine="xlsxwriter")
    assert cf.summary("d.xlsx", by="model").select("model", "count").rows() == [("a", 2), ("b", 2)]


def test_an_open_document_sheet_is_read():
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in ROWS)
    sheet = f'<office:spreadsheet><table:table table:name="Data">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile("d.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    assert cf.summary("d.ods")["ece"].item() == near(0.15)


def test_of_sheets_with_the_same_columns_one_must_be_named(ask, run):
    with xlsxwriter.Workbook("d.xlsx") as book:
        fill(book.add_worksheet("train"), ROWS)
        fill(book.add_worksheet("test"), [("Score", "Correct"), (0.5, 1)])
        fill(book.add_worksheet("figures"), [("metric", "value"), ("ece", 0.5)])
    asked = ask("summary d.xlsx")
    asked.refuses("'train', 'test'", "--sheet")
    assert [run(each).column("ece") for each in asked.suggestions] == [near([0.15]), near([0.5])]
    assert cf.scan("d.xlsx", sheet="TEST").collect().height == 1
    ask("summary d.xlsx --sheet valid").refuses("no sheet 'valid'", "'train'")
