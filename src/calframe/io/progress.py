"""A progress bar for long runs. Nothing is drawn unless a caller asks for it."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
_DELAY_SECONDS = 1.0


class _Bar:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        self.progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self.task, self.scans = self.progress.add_task("Reading", total=None), 0
        self.timer = threading.Timer(_DELAY_SECONDS, self.progress.start)
        self.timer.daemon = True
        self.timer.start()


_BAR: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show a bar on stderr if it is a terminal and the work takes more than a second."""
    _BAR.set(_Bar() if sys.stderr and sys.stderr.isatty() else None)
    try:
        yield
    finally:
        hide_progress()


def hide_progress() -> None:
    """Clear the bar for good, before results are printed."""
    if bar := _BAR.get():
        _BAR.set(None)
        bar.timer.cancel()
        bar.timer.join()
        bar.progress.live.stop()


def track_scan(results: Iterable[T], total: int) -> Iterator[T]:
    """Pass on one scan's results, and move the bar for each."""
    if bar := _BAR.get():
        bar.scans += 1
        # A single partition has no fraction to show, so its bar pulses.
        bar.progress.tasks[0].total = total if total > 1 else None
        bar.progress.update(bar.task, completed=0, description=f"Scan {bar.scans}")
    for result in results:
        if bar:
            bar.progress.advance(bar.task)
        yield result
