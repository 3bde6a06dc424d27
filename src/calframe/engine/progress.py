"""A progress bar for long runs. Nothing is drawn unless a caller asks for it."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_DELAY_SECONDS = 1.0


class _Bar:
    def __init__(self) -> None:
        self.scans, self.done, self.total = 0, 0, 0
        self._lock = threading.Lock()
        self._progress: Progress | None = None
        self._timer = threading.Timer(_DELAY_SECONDS, self._appear)
        self._timer.daemon = True
        self._timer.start()

    def _appear(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        progress.add_task("Reading", total=None)
        with self._lock:
            self._progress = progress
            progress.start()
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            if self._progress and self.scans:
                # A single partition has no fraction to show, so its bar pulses.
                self._progress.tasks[0].total = self.total if self.total > 1 else None
                self._progress.update(self._progress.task_ids[0], completed=self.done, description=f"Scan {self.scans}")

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._progress:
            self._progress.stop()


_BAR: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show a bar on stderr if it is a terminal and the work takes more than a second."""
    bar = _Bar() if sys.stderr and sys.stderr.isatty() else None
    token = _BAR.set(bar)
    try:
        yield
    finally:
        hide_progress()
        _BAR.reset(token)


def hide_progress() -> None:
    """Clear the bar for good, before results are printed."""
    if bar := _BAR.get():
        bar.close()


def tracked(results: Iterable[T], total: int) -> Iterator[T]:
    """Count one scan of a dataset."""
    bar = _BAR.get()
    if bar:
        bar.scans, bar.done, bar.total = bar.scans + 1, 0, total
        bar.refresh()
    for result in results:
        if bar:
            bar.done += 1
            bar.refresh()
        yield result
