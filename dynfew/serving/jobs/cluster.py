"""Scores photos on a Ray cluster. A lost task is tried again, so a worker or a node may die."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterator
from typing import Any

from dynfew.base.storage import Json
from dynfew.base.streams import chunks
from dynfew.errors import DynfewError, needing_extra
from dynfew.serving.jobs.scoring import Portable
from dynfew.sources.listing import Photo

_PHOTOS_A_TASK = 32
_TASKS_A_CORE = 4  # Those that wait keep workers busy, and make an autoscaler add nodes.
_TRIES = 3


def rows_from(address: str, job: Portable, photos: Iterator[Photo]) -> Iterator[list[Json]]:
    """In the order in which the tasks finish."""
    with needing_extra("cluster", "--cluster"):
        import ray
    with contextlib.ExitStack() as connection:
        if not ray.is_initialized():
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise DynfewError(f"cannot reach a Ray cluster at {address}: {error}") from error
            connection.callback(ray.shutdown)
        try:
            yield from _run(ray, job, chunks(photos, _PHOTOS_A_TASK))
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise DynfewError(
                f"the cluster failed, and the same command resumes: {cause}"
            ) from error


def _run(ray: Any, job: Portable, groups: Iterator[list[Photo]]) -> Iterator[list[Json]]:
    """A lost task's photos are tried one by one, to find any that kills its worker.

    Ray's own retries are off: for a worker that runs out of memory they never end.
    """
    task, shared = ray.remote(num_cpus=1, max_retries=0)(_task), [ray.put(job)]
    running: dict[Any, tuple[list[Photo], int]] = {}  # with the number of their try
    deaths_in_a_row = 0
    while True:
        room = _TASKS_A_CORE * max(int(ray.cluster_resources().get("CPU", 0)), 1) - len(running)
        running |= {task.remote(shared, x): (x, 1) for x in itertools.islice(groups, max(room, 0))}
        if not running:
            return
        [done], _ = ray.wait([*running])
        some, tries = running.pop(done)
        try:
            yield ray.get(done)
            deaths_in_a_row = 0
        except ray.exceptions.RayError as error:
            deaths_in_a_row += tries == _TRIES
            # An exception, or the death of every worker, is no photo's fault.
            if isinstance(error, ray.exceptions.RayTaskError) or deaths_in_a_row > _PHOTOS_A_TASK:
                raise
            if tries < _TRIES:
                running |= {task.remote(shared, [x]): ([x], tries + 1) for x in some}
            else:
                yield [job.scoring.row(some[0], {"error": f"its worker died {_TRIES} times"})]


def _task(shared: list[Any], photos: list[Photo]) -> list[Json]:
    """The job's reference is in a list, where Ray leaves it unopened."""
    return _job(*shared)(photos)


@functools.lru_cache(1)
def _job(reference: Any) -> Portable:
    """A worker keeps it, and with it the running backbone, from task to task."""
    import ray

    return ray.get(reference)
