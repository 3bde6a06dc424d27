"""Excel workbooks. A sheet is read as CSV is, so titles, empty rows and typed percentages work alike."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from calframe.errors import import_extra, listed, note, shown
from calframe.io.frames import FrameReader
from calframe.io.reader import Format, Reader
from calframe.io.storage import File, local_file, scratch_path
from calframe.io.text.delimited import CSV
from calframe.io.text.dialect import sniff


def _open(files: Sequence[File]) -> list[Reader]:
    """The rows are held in memory, which a sheet's million at most allows."""
    sheets = {file: CSV.open([_as_csv(file)])[0].whole().scan().collect() for file in files}
    return [FrameReader(file, rows.schema, rows) for file, rows in sheets.items()]


def _as_csv(file: File) -> File:
    fastexcel = import_extra("fastexcel", f"The workbook {shown(file.name)}", "excel")
    with file.open() as stream:
        content = stream.read()
    try:
        first, *others = fastexcel.read_excel(content).sheet_names
        # As text, to find the header. Then typed, since numbers lose digits as text.
        read = partial(pl.read_excel, content, has_header=False, drop_empty_rows=False, drop_empty_cols=False)
        cells = read(infer_schema_length=0, read_options={"skip_rows": 0}).select(pl.all().str.replace_all("\n", " "))
        dialect = sniff(file, cells.head(200).write_csv(include_header=False))
        rows = read(infer_schema_length=None, read_options={"skip_rows": dialect.header_line})
        with (path := scratch_path()).open("wb") as copy:
            cells.slice(dialect.header_line - 1, 1).write_csv(copy, include_header=False)
            rows.write_csv(copy, include_header=False)
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError, OSError) as error:
        raise file.unreadable("it is no Excel workbook with a table on its first sheet. Save it as CSV.") from error
    if others:
        note(f"Reading the sheet {shown(first)} of {shown(file.name)}, and not {listed(others)}.")
    return local_file(str(path), file.name)


EXCEL = Format("Excel", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _open, magic=(b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
