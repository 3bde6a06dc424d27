"""Each contestant runs in a process of its own, so that its peak memory is its own."""

import contextlib
import io
import multiprocessing
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Result:
    seconds: float
    megabytes: float | None
    value: object


def _once(job):
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start = time.perf_counter()
        value = job()
        seconds = time.perf_counter() - start
    # ru_maxrss would include the parent's peak, which survives exec.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return Result(seconds, peak * 1024 / 1e6, value)


def race(jobs, rounds=5):
    """Best time of each job, taking turns so that a slow spell hits all alike; and the peak of its first run.

    The first run also pays for imports, so a job needs two rounds or more unless it is slow.
    """
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in jobs}
        runs = [{name: pools[name].submit(_once, job).result() for name, job in jobs.items()} for _ in range(rounds)]
    return {
        name: Result(min(run[name].seconds for run in runs), runs[0][name].megabytes, runs[0][name].value)
        for name in jobs
    }


def show(title, results, unit, tolerance=1e-9):
    """Print a table. Jobs that return a figure must agree on it, or their times mean nothing."""
    print(f"\n### {title}\n\n| Job | Seconds | Times {unit} | Peak MB |\n|---|--:|--:|--:|")
    for name, result in results.items():
        peak = "" if result.megabytes is None else f"{result.megabytes:,.0f}"
        print(
            f"| {name} | {result.seconds:.2f} | {result.seconds / results[unit].seconds:.2f} | {peak} |",
            flush=True,
        )
    values = {name: result.value for name, result in results.items() if result.value is not None}
    if values and max(values.values()) - min(values.values()) > tolerance * max(values.values()):
        raise SystemExit(f"The jobs disagree: {values}")
