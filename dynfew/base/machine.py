"""How much of the machine this process may use."""

import contextlib
import functools
import math
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import ThreadpoolController

# A container's quota and its period, in the second version of cgroups and in the first.
_QUOTAS = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
_CGROUP = Path("/sys/fs/cgroup")
_limiting = threading.Lock()


def child_environment() -> dict[str, str]:
    """For a Python process that must find the same modules as this one."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def cores() -> int:
    """More threads than a container's quota would only be throttled."""
    found = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for files in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):  # Without a quota, it is "max" or -1.
            quota, period = map(int, " ".join((_CGROUP / x).read_text() for x in files).split())
            found = min(found, math.ceil(quota / period)) if quota > 0 else found
    return found


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy's threads spin after each product, and would take cores from the backbone.

    The limit is the whole process's. Only one thread sets it at a time, since a second would take
    that limit for the original, and leave it in place.
    """
    with contextlib.ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
