"""Running partitions on a Dask cluster."""

import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from calframe.io.dataset import Dataset
from calframe.io.partition import Partition
from calframe.io.runner import PARTITION_ROWS, Runner
from calframe.messages.errors import CalframeError, first_line, import_extra, quote

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS = 4
_WORKER_SECONDS = 30
_PARTITIONS_PER_WORKER = 4
_PACKAGES_TO_MATCH = ("calframe", "polars")


@dataclass(frozen=True, eq=False)
class DaskRunner(Runner):
    """Workers read the files themselves, and send back only what the task returns."""

    client: Any

    @classmethod
    def connect(cls, address: str) -> Self:
        distributed = import_extra("distributed", "A cluster", "dask")
        try:
            runner = cls(distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise CalframeError(
                f"Cannot reach a Dask scheduler at {quote(address)}. Check that it is running, and that "
                "the address has the form tcp://host:8786."
            ) from error
        weakref.finalize(runner, runner.client.close, timeout=_CONNECT_SECONDS)
        return runner

    def partitions(self, dataset: Dataset, rows: int | None = PARTITION_ROWS) -> list[Partition]:
        dataset, rows = dataset.split_readers(), rows or PARTITION_ROWS
        with _explain_failures():
            # An adaptive cluster may have no workers until it is given tasks.
            wanted = _PARTITIONS_PER_WORKER * max(1, len(self.client.nthreads()))
        total = sum(partition.range.rows or 0 for partition in dataset.partitions(rows))
        return dataset.partitions(min(rows, max(1, total // wanted)))

    def map(self, task: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        with _explain_failures():
            futures = [self.client.submit(_pickle_with_version_check(task, item), pure=False) for item in items]
        try:
            while futures:
                with _explain_failures():
                    mismatch, result = self._result(futures[0])
                if mismatch:
                    raise CalframeError(f"A Dask worker has {mismatch}. Install the same versions on every worker.")
                futures.pop(0).release()
                yield result
        finally:
            for future in futures:
                future.release()

    def _result(self, future: Any) -> Any:
        """Wait for a result. Give up if the cluster has no workers for long, where Dask itself would wait for ever."""
        last_seen = time.monotonic()
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if future.done():
                    return future.result()
                if self.client.nthreads():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > _WORKER_SECONDS:
                    raise TimeoutError(f"it has had no workers for {_WORKER_SECONDS} seconds") from None


def _pickle_with_version_check(task: Callable[[T], R], item: T) -> Callable[[], tuple[str, R | None]]:
    """Wrap a task so that it checks the worker's versions before it unpickles anything.

    The wrapper needs only the standard library, so the scheduler can do without calframe.
    """
    from importlib.metadata import version

    import cloudpickle

    wanted, payload = {name: version(name) for name in _PACKAGES_TO_MATCH}, cloudpickle.dumps((task, item))

    def run():  # type: ignore[no-untyped-def]
        # No annotations, which would be pickled with it.
        import pickle
        from importlib import import_module

        for name, ours in wanted.items():
            try:
                theirs = import_module(name).__version__
            except ImportError:
                return f"no {name}", None
            if theirs != ours:
                return f"{name} {theirs}, and this machine {ours}", None
        function, argument = pickle.loads(payload)
        return "", function(argument)

    return run


@contextmanager
def _explain_failures() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise CalframeError("A task killed every Dask worker that tried it. Give the workers more memory.") from error
    except (CancelledError, OSError) as error:
        raise CalframeError(
            f"The Dask cluster did not finish the work ({first_line(error) or type(error).__name__}). "
            "Check that its scheduler is up and has workers."
        ) from error
