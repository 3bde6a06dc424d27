"""One table of Python values, saved in each format."""

import csv
import json
from datetime import date, datetime
from pathlib import Path

import polars as pl
import xlsxwriter

FORMATS = ["csv", "jsonl", "parquet", "xlsx"]


def store(path, columns):
    """Each value keeps its own type if the format has that type. Otherwise it is written as Python prints it."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = list(zip(*columns.values(), strict=True))
    if path.suffix == ".parquet":
        pl.DataFrame(columns).write_parquet(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(columns, row, strict=True)), default=str) + "\n" for row in rows))
    elif path.suffix == ".csv":
        with path.open("w", newline="") as stream:
            csv.writer(stream).writerows([columns, *rows])
    else:
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
            sheet = book.add_worksheet()
            for at, row in enumerate([list(columns), *rows]):
                sheet.write_row(at, 0, map(_for_excel, row))
    return path


def _for_excel(value):
    """It has neither NaN nor time zones."""
    is_zoned = isinstance(value, datetime) and value.tzinfo
    return str(value) if is_zoned or (not isinstance(value, date) and value != value) else value
