"""Which reader a file needs."""

import re
from collections.abc import Sequence

from calframe.io.ipc import FILE_MAGIC, STREAM_MAGIC, open_ipc
from calframe.io.parquet import open_parquet
from calframe.io.part import Part
from calframe.io.storage import File
from calframe.io.text import first_characters

_PARQUET = re.compile(r"\.(parquet|parq|pq)$", re.I)
_IPC = re.compile(r"\.(arrows?|ipc|feather)$", re.I)
_JSON = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.I)
_FOREIGN = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x93NUM": "a NumPy array",
}


def open_parts(files: Sequence[File]) -> list[Part]:
    """Read each file's columns and types."""
    for file in files:
        if not file.size:
            raise file.unreadable("it is empty (0 bytes), as a failed job leaves it. Write it again or remove it.")
    parquet = [file for file in files if _PARQUET.search(file.name) or file.head(4) == b"PAR1"]
    parts = dict(zip(parquet, open_parquet(parquet), strict=True))
    return [parts.get(file) or _open_other(file) for file in files]


def _open_other(file: File) -> Part:
    # Imported here to keep the start of a Parquet run short.
    from calframe.io.delimited import open_delimited
    from calframe.io.json_records import open_json

    magic = file.head(6)
    if magic.startswith((FILE_MAGIC, STREAM_MAGIC)) or _IPC.search(file.name):
        return open_ipc(file)
    if kind := _FOREIGN.get(magic[:4]):
        raise file.unreadable(f"it is {kind}. Save the table as CSV or Parquet.")
    start = first_characters(file, 1024)
    return open_json(file) if _JSON.search(file.name) or re.match(r'\{\s*"|\[\s*[{\]]', start) else open_delimited(file)
