"""Excel workbooks. A sheet is read as CSV is, so titles, empty rows and typed percentages work alike."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from calframe.io.copies import new_copy_of, once_per_file
from calframe.io.reader import Format, Reader
from calframe.io.storage import File, local_file
from calframe.io.text.delimited import CSV, DelimitedReader
from calframe.messages.doubts import Doubt
from calframe.messages.errors import import_extra, note, quote, quote_list
from calframe.messages.suggestions import Fix
from calframe.values.keys import EXACT_INTEGERS

_NUMBER = re.compile(r"-?[\d.,]+(e-?\d+)? ?%?")


class SheetReader(DelimitedReader):
    @property
    def text_file(self) -> File:
        return _convert_sheet(self.file).copy


class _Sheet(NamedTuple):
    name: str
    copy: File
    others: list[str]
    alike: list[str]
    """The other sheets that hold a table with some of the same columns."""


def _open(files: Sequence[File]) -> list[Reader]:
    readers: list[Reader] = []
    for file in files:
        sheet = _convert_sheet(file)
        if sheet.alike and not file.sheet:
            names = [sheet.name, *sheet.alike]
            what = f"{quote(file.name)} has tables with the same columns on the sheets {quote_list(names)}."
            readings = [Fix(f"For {quote(name)}", {"sheet": name}) for name in names]
            raise Doubt(what, readings, "sheet").error(try_first=False)
        if sheet.others and not file.sheet:
            note(f"Reading the sheet {quote(sheet.name)} of {quote(file.name)}, and not {quote_list(sheet.others)}.")
        (reader,) = CSV.open([sheet.copy])
        readers.append(replace(SheetReader(**vars(reader)), file=file))
    return readers


@once_per_file
def _convert_sheet(file: File) -> _Sheet:
    """Copy one sheet to CSV: the one that is named, the first that holds a table, or the first with anything."""
    calamine = import_extra("python_calamine", f"The workbook {quote(file.name)}", "excel")
    try:
        with file.open() as stream:
            book = calamine.load_workbook(stream)
        sheets = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        hidden = {each.name for each in sheets if each.visible != calamine.SheetVisibleEnum.Visible}
        names = sorted((each.name for each in sheets), key=hidden.__contains__)
        wanted = file.sheet.casefold() if file.sheet and len(names) > 1 else None
        cells = {name: _read_cells(book, name) for name in names if wanted in (None, name.casefold())}
    except (calamine.CalamineError, OSError) as error:
        raise file.unreadable("it is not an Excel workbook, or it is damaged. Save it again, or as CSV.") from error
    if not cells:
        raise file.unreadable(
            f"it has no sheet {quote(file.sheet)}, only {quote_list(names)}. One name serves for all workbooks of a "
            "call. If theirs differ, save one sheet as a file of its own."
        )
    tables = [name for name in cells if _is_table(cells[name])]
    if (name := next(iter(tables or filter(cells.get, cells)), None)) is None:
        raise file.unreadable("that sheet is empty." if file.sheet else "all its sheets are empty.")
    rows, visible = cells[name], (other for other in tables[1:] if other not in hidden)
    alike = [other for other in visible if len(_list_columns(cells[other]) & _list_columns(rows)) > 1]
    if (header := _find_header_row(rows)) < len(rows):
        rows[header] = [cell.replace("\n", " ") if isinstance(cell, str) else cell for cell in rows[header]]
    with (path := new_copy_of(file)).open("w", encoding="utf-8", newline="") as copy:
        csv.writer(copy, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
    return _Sheet(name, local_file(str(path), file.name), [each for each in names if each != name], alike)


def _read_cells(book: Any, name: str) -> list[list[Any]]:
    """A sheet's values.

    Cells that are merged downwards, as pandas merges a repeated key, all get the first one's value.
    """
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        # calamine cannot tell the merged cells of an OpenDocument sheet.
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in merged:
        if top < len(rows) and column < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
    return rows


def _find_header_row(rows: list[list[Any]]) -> int:
    """The first row with two or more names."""
    names = (sum(isinstance(cell, str) and cell != "" for cell in row) for row in rows)
    return next((at for at, count in enumerate(names) if count > 1), len(rows))


def _list_columns(rows: list[list[Any]]) -> set[str]:
    return {str(cell).strip().casefold() for cell in rows[_find_header_row(rows)]} - {""}


def _is_table(rows: list[list[Any]]) -> bool:
    """Whether a number stands below a header, as it does not on a sheet of notes."""
    return any(_NUMBER.fullmatch(str(cell)) for row in rows[_find_header_row(rows) + 1 :] for cell in row)


def _format_cell(cell: Any) -> Any:
    """Excel stores every number as a float, and shows a whole one without its point."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < EXACT_INTEGERS else cell


EXCEL = Format("Excel", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _open, magic=(b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
