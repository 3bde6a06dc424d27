"""Where bytes live: on disk, in S3, on standard input, or in our scratch folder."""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, cast

from calframe.core.columns import first_line
from calframe.errors import CalframeError, UnreadableError, shown

S3 = "s3://"
STDIN = "standard input"


@dataclass(frozen=True)
class File:
    path: str
    """Absolute, so that a worker in another folder finds it."""
    name: str
    """As the user spelled it: for messages, and for hive keys."""
    size: int
    modified: float = 0
    """Part of the identity, so that a cached copy of a rewritten file is not used."""

    @property
    def remote(self) -> bool:
        return self.path.startswith(S3)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with s3().open_input_file(self.path[len(S3) :]) if self.remote else Path(self.path).open("rb") as stream:
                yield cast(IO[bytes], stream)
        except (OSError, EOFError) as error:
            raise self.unreadable(error) from error

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def unreadable(self, cause: BaseException | str) -> UnreadableError:
        if not isinstance(cause, str):
            cause = f"{first_line(cause).rstrip('.')}. If it is damaged or still being written, replace or remove it."
        return UnreadableError(f"Cannot read {shown(self.name)}: {cause}")


def local_file(path: str, name: str | None = None) -> File:
    status = Path(path).stat()
    return File(os.path.realpath(path), name or path, status.st_size, status.st_mtime_ns)


def spooled(name: str) -> File:
    """Copy a pipe to disk, since reading takes more than one look at it."""
    path = scratch_path()
    with path.open("wb") as copy:
        if name == STDIN:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        else:
            with Path(name).open("rb") as pipe:
                shutil.copyfileobj(pipe, copy)
    return local_file(str(path), name)


def scratch_path() -> Path:
    """A new file that lasts as long as this process."""
    handle, path = tempfile.mkstemp(dir=_scratch_folder())
    os.close(handle)
    return Path(path)


@cache
def _scratch_folder() -> str:
    folder = tempfile.mkdtemp(prefix="calframe-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def s3() -> Any:
    """pyarrow's S3 file system, as the environment now configures it."""
    return _s3(tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))))


@cache
def _s3(settings: tuple[tuple[str, str], ...]) -> Any:
    from pyarrow import fs

    aws = dict(settings)
    try:
        return fs.S3FileSystem(
            endpoint_override=_endpoint(),
            region=aws.get("AWS_REGION") or aws.get("AWS_DEFAULT_REGION"),
            connect_timeout=5,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
        )
    except (OSError, ValueError) as error:
        raise CalframeError(f"Cannot set up S3: {first_line(error)}. Check the AWS_ variables.") from error


def _endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def storage_options(file: File) -> dict[str, str] | None:
    """Point polars at the same endpoint as pyarrow."""
    endpoint = _endpoint()
    if not file.remote or endpoint is None:
        return None
    return {"aws_endpoint_url": endpoint, "aws_allow_http": str(endpoint.startswith("http://")).lower()}
