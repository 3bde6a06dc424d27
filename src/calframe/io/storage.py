"""Where bytes live: on disk, in object storage, on standard input, or in our scratch folder."""

import atexit
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from pathlib import Path
from typing import IO, Any, TypeVar

from calframe.io import stores
from calframe.messages.errors import CalframeError, UnreadableError, first_line, quote

STDIN = "standard input"
TEMPORARY_PATHS: set[Path] = set()
"""The scratch folder and any half-written output, which must not outlive the process."""
_REQUESTS_AT_ONCE = 16

T = TypeVar("T")


@dataclass(frozen=True)
class File:
    path: str
    """Absolute, so that a worker in another folder finds it. All paths here have forward slashes, on any system."""
    name: str
    """As the user spelled it: for messages, and for hive keys."""
    size: int
    modified: float | str = 0
    """A time or a tag. It is part of the identity, so that a cached copy of a rewritten file is not used."""
    encoding: str | None = None
    sheet: str | None = None
    """Each is None unless the user gave one."""
    linked_keys: tuple[str, ...] = ()
    """If a link reaches this file under other `key=value` folders too: the keys whose values differ."""
    source: str = field(default="", compare=False)
    """The folder or pattern that reached it, if one did."""

    def __post_init__(self) -> None:
        for name in ("path", "name", "source") if os.sep != "/" else ():
            object.__setattr__(self, name, with_slashes(getattr(self, name)))

    @property
    def remote(self) -> bool:
        return is_remote(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with stores.open_object(self.path, self.size) if self.remote else Path(self.path).open("rb") as stream:
                yield stream
        except (OSError, EOFError) as error:
            raise self.unreadable(error) from error

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def has_changed(self) -> bool:
        """Whether the file is no longer the one that was opened."""
        if self.remote:
            return stores.find_object(self.path) != (self.path, self.size, self.modified)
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
        if (
            isinstance(cause, BaseException)
            and self.remote
            and re.search("object-store error|Error performing", str(cause))
        ):
            return stores.store_error(self.path, cause)
        if not isinstance(cause, str):
            cause = f"{first_line(cause).rstrip('.')}. If it is damaged or still being written, replace or remove it."
        return UnreadableError(f"Cannot read {quote(self.name)}: {cause}")


def is_remote(path: str) -> bool:
    return path.startswith(stores.PREFIXES)


def with_slashes(path: str) -> str:
    """A path in the one form that calframe works with. Where the system does not part folders by a backslash, that is
    a character like any other.
    """
    return path if is_remote(path) else path.replace(os.sep, "/")


def map_requests(ask: Callable[[Any], T], items: Sequence[Any], are_remote: bool) -> list[T]:
    """Ask about each file or folder. Requests to object storage mostly wait, so several go at once."""
    if not are_remote:
        return list(map(ask, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(ask, items))


def list_changed(files: Sequence[File]) -> list[File]:
    changed = map_requests(File.has_changed, files, any(file.remote for file in files))
    return list(compress(files, changed))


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


def remote_file(entry: stores.Entry, source: str = "") -> File:
    return File(entry.url, entry.url, entry.size, entry.version, source=source)


def find_file(path: str) -> File | None:
    """The file at a path on disk or in object storage, if there is one."""
    if not is_remote(path):
        return local_file(path) if Path(path).is_file() else None
    return remote_file(entry) if (entry := stores.find_object(path)) else None


def is_folder(path: str) -> bool:
    """Whether there is such a folder. There is none where the user may not look."""
    with suppress(PermissionError, stores.ForbiddenError):
        return stores.has_objects(path) if is_remote(path) else Path(path).is_dir()
    return False


def list_names(folder: str) -> list[str]:
    """The names in a folder, in order. There are none if it may not be listed."""
    with suppress(stores.ForbiddenError):
        return sorted(
            stores.list_names(folder) if is_remote(folder) else (path.name for path in Path(folder).glob("*"))
        )
    return []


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
