"""Scores photos on a Ray cluster. Ray runs a lost task again, so a node may die."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from dynfew.base.storage import Json
from dynfew.base.streams import chunks
from dynfew.errors import DynfewError, needing_extra
from dynfew.serving.jobs.scoring import Portable
from dynfew.sources.listing import Photo

_PHOTOS_A_TASK = 32
# The listing goes to the cluster in waves that grow, so that rows come soon and memory stays flat.
_FIRST_WAVE, _LARGEST_WAVE = 1024, 131_072


def rows_from(address: str, job: Portable, photos: Iterator[Photo]) -> Iterator[list[Json]]:
    """In the order in which the tasks finish."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with needing_extra("cluster", "--cluster"):
        import ray
        import ray.data
    with contextlib.ExitStack() as connection:
        if not ray.is_initialized():
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise DynfewError(f"cannot reach a Ray cluster at {address}: {error}") from error
            connection.callback(ray.shutdown)
        _quieten(ray.data.DataContext.get_current())
        shared, size = ray.put(job), _FIRST_WAVE
        while wave := next(chunks(photos, size), None):
            tasks = [{"photos": json.dumps(each)} for each in chunks(wave, _PHOTOS_A_TASK)]
            scored = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
                functools.partial(_task, [shared]), batch_size=None, num_cpus=1
            )
            try:
                for batch in scored.iter_batches(batch_size=None, prefetch_batches=0):
                    yield from map(json.loads, batch["rows"])
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                raise DynfewError(
                    f"the cluster failed, and the same command resumes: {cause}"
                ) from error
            size = min(4 * size, _LARGEST_WAVE)


def _quieten(context: Any) -> None:
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _task(shared: list[Any], batch: dict[str, np.ndarray]) -> dict[str, list[str]]:
    """The job's reference is in a list, where Ray leaves it unopened."""
    lists = (
        [Photo(path, box and tuple(box)) for path, box in json.loads(x)] for x in batch["photos"]
    )
    return {"rows": [json.dumps(_job(*shared)(photos)) for photos in lists]}


@functools.lru_cache(1)
def _job(reference: Any) -> Portable:
    """A worker keeps it, and with it the running backbone, from task to task."""
    import ray

    return ray.get(reference)
