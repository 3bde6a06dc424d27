"""Object storage. obstore lists and polars reads. Both bind Rust's `object_store`, so they take the same settings."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import IO, Any, NamedTuple

from calframe.io import aws
from calframe.messages.errors import CalframeError, quote

_RETRY_TIME = timedelta(seconds=30)
"""As long as polars goes on trying. obstore's own default is three minutes."""
_BUFFER_BYTES = 1 << 16


class StoreError(CalframeError):
    """A service refused a request, or did not answer."""


class ForbiddenError(StoreError):
    """The user may not see this."""


class Entry(NamedTuple):
    """One object."""

    url: str
    size: int
    version: str


@dataclass(frozen=True)
class Service:
    name: str
    variables: str
    """The start of the names of the variables that configure it."""
    find_settings: Callable[[], dict[str, str]] = dict
    """The settings that `object_store` does not find by itself."""


_S3, _AZURE = Service("S3", "AWS", aws.find_settings), Service("Azure", "AZURE")
SERVICES = {
    "s3": _S3,
    "s3a": _S3,
    "gs": Service("Google Cloud Storage", "GOOGLE"),
    "az": _AZURE,
    "abfs": _AZURE,
    "abfss": _AZURE,
}
PREFIXES = tuple(f"{scheme}://" for scheme in SERVICES)


def find_settings(url: str) -> dict[str, str] | None:
    """The `storage_options` for a path. None for one on disk."""
    # Only an endpoint that the user has set can be plain HTTP.
    return {**_service_of(url).find_settings(), "allow_http": "true"} if url.startswith(PREFIXES) else None


def has_empty_name(url: str) -> bool:
    """Whether a key holds `//`. `object_store` cannot spell such a key, so polars cannot read it."""
    return url.startswith(PREFIXES) and "//" in url.partition("://")[2].rstrip("/")


def find_object(url: str) -> Entry | None:
    with _connect(url) as (store, key):
        try:
            return _as_entry(url, store.head(key)) if key else None
        except FileNotFoundError:
            return None


def list_objects(folder: str) -> list[Entry]:
    """The objects at any depth below a folder, without the empty ones that only mark a folder."""
    entries = [_as_entry(folder, found) for page in _list_pages(folder) for found in page]
    folders = {entry.url[: end.start()] for entry in entries for end in re.finditer("/", entry.url)}
    return [entry for entry in entries if entry.size or (entry.url not in folders and entry.url != folder.rstrip("/"))]


def list_names(folder: str) -> list[str]:
    """The names of the objects in a folder itself."""
    below = (entry.url.removeprefix(f"{folder}/") for entry in list_objects(folder))
    return [name for name in below if "/" not in name]


def has_objects(folder: str) -> bool:
    return any(_list_pages(folder))


def open_object(url: str, size: int) -> IO[bytes]:
    return io.BufferedReader(_ObjectStream(url, size), _BUFFER_BYTES)


def store_error(url: str, error: BaseException) -> StoreError:
    service = _service_of(url)
    # The library's line starts with the request, and ends with the answer and perhaps the XML that came with it.
    answer = str(error).split("\n")[0].rpartition(" - ")[2].partition("<?xml")[0].strip(" .:\ufeff")[:300]
    advice = f"Check the name and the {service.variables}_ variables."
    if is_forbidden := re.search("403 Forbidden|401 Unauthorized|AccessDenied", answer):
        advice += f" For public data, set {service.variables}_SKIP_SIGNATURE=true."
    elif "retries" in str(error).split("\n")[0]:
        advice += " If the service is busy, run again."
    return (ForbiddenError if is_forbidden else StoreError)(
        f"Cannot get {quote(url)} from {service.name}: {answer}. {advice}"
    )


class _ObjectStream(io.RawIOBase):
    """An object as a Python file, which obstore's own reader is not."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (length := min(len(buffer), self._size - self._position)) <= 0:
            return 0
        with _connect(self._url) as (store, key):
            found = memoryview(store.get_range(key, start=self._position, length=length))
        buffer[: len(found)] = found
        self._position += len(found)
        return len(found)

    def readall(self) -> bytes:
        buffer = bytearray(max(0, self._size - self._position))
        return bytes(buffer[: self.readinto(buffer)])


def _list_pages(folder: str) -> Iterator[list[Any]]:
    from obstore.exceptions import InvalidPathError

    with _connect(folder) as (store, key):
        listed = 0
        try:
            for page in store.list(key):
                listed += len(page)
                yield page
        except InvalidPathError:
            if _service_of(folder) is not _S3:
                raise
            yield [found for page in aws.Bucket(_split(folder)[0]).list(key) for found in page][listed:]


def _service_of(url: str) -> Service:
    return SERVICES[url.partition("://")[0]]


def _split(url: str) -> tuple[str, str]:
    """The address of the bucket, and the key within it."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key.rstrip("/")


def _as_entry(url: str, found: Any) -> Entry:
    # Azure quotes a tag in one kind of answer, and not in another.
    version = (found["e_tag"] or "").removeprefix("W/").strip('"')
    return Entry(f"{_split(url)[0]}/{found['path']}", found["size"], version)


@contextmanager
def _connect(url: str) -> Iterator[tuple[Any, str]]:
    """The bucket, and the key within it. A failure in the block becomes an error that names the service."""
    from botocore.exceptions import BotoCoreError, ClientError
    from obstore.exceptions import BaseError

    service, (root, key) = _service_of(url), _split(url)
    settings = tuple(service.find_settings().items())
    variables = tuple(item for item in os.environ.items() if item[0].startswith(service.variables))
    try:
        yield aws.Bucket(root) if service is _S3 and has_empty_name(url) else _new_store(root, settings, variables), key
    except (BaseError, BotoCoreError, ClientError, OSError, ValueError) as error:
        raise store_error(url, error) from error


@cache
def _new_store(root: str, settings: tuple[tuple[str, str], ...], variables: object) -> Any:
    """obstore reads the `variables` itself, so they serve only as the cache's key."""
    from obstore.store import from_url

    config: Any = dict(settings)
    return from_url(
        root, config=config, client_options={"allow_http": True}, retry_config={"retry_timeout": _RETRY_TIME}
    )
