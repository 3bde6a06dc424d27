"""The table of file formats."""

from collections.abc import Sequence

from calframe.io.binary import arrays, ipc, parquet
from calframe.io.reader import Format, Reader
from calframe.io.storage import File
from calframe.io.text import delimited, excel, json_records

FORMATS = (parquet.PARQUET, ipc.ARROW, arrays.NUMPY, excel.EXCEL, json_records.JSON, delimited.CSV)
SUFFIXES = tuple(suffix for file_format in FORMATS for suffix in file_format.suffixes)

_PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".joblib")


def open_readers(files: Sequence[File], more_formats: Sequence[Format] = ()) -> list[Reader]:
    """Read each file's columns and types. A format opens all its files at once, which can be much faster."""
    by_format: dict[Format, list[File]] = {}
    for file in files:
        by_format.setdefault(_detect_format(file, (*more_formats, *FORMATS)), []).append(file)
    readers = [reader for file_format, its_files in by_format.items() for reader in file_format.open(its_files)]
    order = {file.path: position for position, file in enumerate(files)}
    return sorted(readers, key=lambda reader: order[reader.file.path])


def _detect_format(file: File, formats: Sequence[Format]) -> Format:
    name = file.name.lower()
    if not file.size:
        raise file.unreadable("it is empty (0 bytes), as a failed job leaves it. Write it again or remove it.")
    if file.path.encode(errors="replace").decode() != file.path:
        raise file.unreadable("its path is not UTF-8, which polars needs. Rename it.")
    if name.endswith(_PICKLES):
        raise file.unreadable(
            "it is a pickle, which could run code when loaded. Save its arrays with numpy.savez, or as Parquet."
        )
    start = None
    for file_format in formats:
        is_recognised = file_format.recognises(file) if file_format.recognises else name.endswith(file_format.suffixes)
        if is_recognised:
            return file_format
        if file_format.magic and (start := start or file.head(8)).startswith(file_format.magic):
            return file_format
    return delimited.CSV
