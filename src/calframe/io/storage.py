"""Where bytes live: on disk, in S3, on standard input, or in our scratch folder."""

import atexit
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, cast

from calframe.io import s3
from calframe.messages.errors import CalframeError, UnreadableError, first_line, quote

STDIN = "standard input"
TEMPORARY_PATHS: set[Path] = set()
"""The scratch folder and any half-written output, which must not outlive the process."""


@dataclass(frozen=True)
class File:
    path: str
    """Absolute, so that a worker in another folder finds it."""
    name: str
    """As the user spelled it: for messages, and for hive keys."""
    size: int
    modified: float = 0
    """Part of the identity, so that a cached copy of a rewritten file is not used."""
    encoding: str | None = None
    sheet: str | None = None
    """Each is None unless the user gave one."""
    linked_keys: tuple[str, ...] = ()
    """If a link reaches this file under other `key=value` folders too: the keys whose values differ."""
    source: str = field(default="", compare=False)
    """The folder or pattern that reached it, if one did."""

    @property
    def remote(self) -> bool:
        return self.path.startswith(s3.PREFIX)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with s3.open_file(self.path) if self.remote else Path(self.path).open("rb") as stream:
                yield cast(IO[bytes], stream)
        except (OSError, EOFError) as error:
            raise self.unreadable(error) from error

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def has_changed(self) -> bool:
        """Whether a file on disk is no longer the one that was opened."""
        if self.remote:
            return False
        try:
            status = os.stat(self.path)  # noqa: PTH116
        except OSError:
            return True
        return (status.st_size, status.st_mtime_ns) != (self.size, self.modified)

    def unreadable(self, cause: BaseException | str) -> CalframeError:
        """The error for this file, given the cause in words or as a library's own error."""
        if is_full_disk(cause):
            # Reading never fills a disk, so this came from writing a scratch copy of the file.
            return _scratch_full_error()
        if not isinstance(cause, str):
            cause = f"{first_line(cause).rstrip('.')}. If it is damaged or still being written, replace or remove it."
        return UnreadableError(f"Cannot read {quote(self.name)}: {cause}")


def is_full_disk(error: BaseException | str) -> bool:
    """Whether an error says that a disk is full. Libraries pass on the system's words, but not its error number."""
    return bool(re.search("No space left|quota exceeded|File too large", str(error)))


def _scratch_full_error() -> CalframeError:
    return CalframeError(
        f"The temporary folder {quote(tempfile.gettempdir())} is full, and this input must be copied there. "
        "Free some space, or set TMPDIR to a roomier folder."
    )


def local_file(path: str, name: str | None = None) -> File:
    status = Path(path).stat()
    return File(os.path.realpath(path), name or path, status.st_size, status.st_mtime_ns)


def find_file(path: str) -> File | None:
    """The file at a path on disk or in S3, if there is one."""
    if not path.startswith(s3.PREFIX):
        return local_file(path) if Path(path).is_file() else None
    info = s3.file_system().get_file_info(path.removeprefix(s3.PREFIX))
    return File(path, path, info.size, info.mtime_ns or 0) if info.is_file else None


def list_names(folder: str) -> list[str]:
    """The names in a folder on disk or in S3, in order. There are none if it may not be listed."""
    if not folder.startswith(s3.PREFIX):
        return sorted(path.name for path in Path(folder).glob("*"))
    from pyarrow import fs

    try:
        entries = s3.file_system().get_file_info(fs.FileSelector(folder.removeprefix(s3.PREFIX)))
    except OSError:
        return []
    return sorted(entry.base_name for entry in entries)


def spool_pipe(name: str) -> File:
    """Copy a pipe or standard input to disk, since a source is read more than once."""
    try:
        path = new_scratch_file()
        with path.open("wb") as copy, nullcontext(sys.stdin.buffer) if name == STDIN else Path(name).open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
    except OSError as error:
        raise File(name, name, 0).unreadable(error) from error
    return local_file(str(path), name)


def new_scratch_file() -> Path:
    """A new file that lasts as long as this process."""
    handle, path = tempfile.mkstemp(dir=_scratch_folder())
    os.close(handle)
    return Path(path)


@cache
def _scratch_folder() -> str:
    folder = tempfile.mkdtemp(prefix="calframe-")
    TEMPORARY_PATHS.add(Path(folder))
    return folder


@atexit.register
def remove_temporary_paths() -> None:
    for path in list(TEMPORARY_PATHS):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
