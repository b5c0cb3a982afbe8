"""Measures time and memory."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from dynfew.base.storage import Json


def samples(work: Callable[[], object], repeats: int) -> list[float]:
    """Seconds for each call, after one that is not counted."""
    work()
    found = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        found.append(time.perf_counter() - start)
    return found


def seconds(work: Callable[[], object], repeats: int = 9) -> float:
    return statistics.median(samples(work, repeats))


def peak_megabytes() -> float:
    """This process's largest resident size. `getrusage` would include its parent's."""
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def in_new_process(function: Callable[..., Json], *arguments: object) -> Json:
    """For a peak memory that is the function's own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)
