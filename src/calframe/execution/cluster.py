"""Running shards on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from calframe.core.columns import first_line
from calframe.errors import CalframeError, missing_extra, shown
from calframe.execution.runner import SHARD_ROWS, Runner
from calframe.io.dump import Dump, Shard
from calframe.io.files import Files
from calframe.io.storage import STDIN

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS = 4
_WORKER_SECONDS = 30
_SHARDS_PER_WORKER = 4


@dataclass(frozen=True)
class ClusterRunner(Runner):
    """Workers read the files themselves, and send back only what the task returns."""

    client: Any

    def shards(self, dump: Dump, rows: int = SHARD_ROWS) -> list[Shard]:
        assert isinstance(dump.source, Files)
        files = dump.source.counted()
        with _failures():
            self.client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            wanted = _SHARDS_PER_WORKER * len(self.client.nthreads())
        total = sum(piece.rows or 0 for piece in files.pieces(rows))
        return replace(dump, source=files).shards(min(rows, max(1, total // wanted)))

    def map(self, task: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        with _failures():
            futures = [self.client.submit(_call(task, item), pure=False) for item in items]
        try:
            while futures:
                with _failures():
                    result = futures[0].result()
                futures.pop(0).release()
                yield result
        finally:
            for future in futures:
                future.release()


def _call(task: Callable[[T], R], item: T) -> Callable[[], R]:
    """Dask would search a plain argument for futures, and take a dataclass apart to do so."""
    return lambda: task(item)


def check_distributable(dump: Dump) -> None:
    if not dump.files or any(file.name == STDIN for file in dump.files):
        raise CalframeError(
            "Only files can be distributed, since the workers read the rows themselves. Pass paths, or "
            "cf.scan(paths) piped through calframe's adapters alone, and filter with where=. Or run without a cluster."
        )


@contextmanager
def _failures() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise CalframeError("A shard killed every Dask worker that tried it. Give the workers more memory.") from error
    except (CancelledError, OSError) as error:
        raise CalframeError(
            f"The Dask cluster did not finish the work ({first_line(error) or type(error).__name__}). "
            "Check that its scheduler is up and has workers."
        ) from error


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise missing_extra("A cluster", "dask") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CalframeError(
            f"Cannot reach a Dask scheduler at {shown(address)}. Check that it is running, and that "
            "the address has the form tcp://host:8786."
        ) from error
    try:
        yield client
    finally:
        client.close(timeout=_CONNECT_SECONDS)
