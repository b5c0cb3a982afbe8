"""Runs a converted backbone on all the cores that this process may use."""

import functools
import os
import queue
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from dynfew.backbones import tiles
from dynfew.base import machine
from dynfew.errors import muted_stderr
from dynfew.features import Features
from dynfew.images.miniature import miniature

# One image keeps at most this many threads busy.
_MOST_THREADS = 4
# Each interpreter holds a copy of the weights. Beyond this many, each gets more threads instead.
_MANY_INTERPRETERS = 16


class Interpreters:
    """A `Runner` for pixels [B, S, S, 3] or, if `tiled`, of twice that size.

    A few images are answered soonest when several threads share each. Many get through fastest
    with one thread each, since threads that share an image wait for one another at every layer.
    """

    precision, on_gpu = "int8", False

    def __init__(self, model: bytes, tiled: bool = False, cores: int | None = None) -> None:
        self._tiled, cores = tiled, cores or machine.cores()
        self._for_few = min(cores, _MOST_THREADS)
        self._for_many = min(-(-cores // _MANY_INTERPRETERS), _MOST_THREADS)
        self.batch = 4 * (cores // self._for_many)
        # For each process, because a forked child has none of its parent's threads.
        self._pool = functools.cache(lambda _, threads: _Pool(model, cores // threads, threads))

    def __call__(self, pixels: np.ndarray) -> Features:
        images = tiles.views(pixels).round().astype(np.uint8) if self._tiled else pixels
        threads = self._for_many if len(images) >= self.batch else self._for_few
        outputs = self._pool(os.getpid(), threads)(images)
        patches = "fine" if self._tiled else "patches"
        features = Features.concatenate([Features(x["vector"], x[patches]) for x in outputs])
        features = tiles.joined(features) if self._tiled else features
        return features._replace(miniature=miniature(pixels))


class _Pool:
    """`count` interpreters, each of which is made when it is first needed."""

    def __init__(self, model: bytes, count: int, threads: int) -> None:
        self._model, self._threads = model, threads
        self._map = ThreadPoolExecutor(count).map if count > 1 else map
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(count):
            self._idle.put(None)

    def __call__(self, images: np.ndarray) -> list[dict[str, np.ndarray]]:
        return [*self._map(self._run, images)]

    def _run(self, image: np.ndarray) -> dict[str, np.ndarray]:
        signature = self._idle.get()
        try:
            signature = signature or self._new()
            return signature(pixels=image[None])
        finally:
            self._idle.put(signature)

    def _new(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        with muted_stderr:
            interpreter = Interpreter(model_content=self._model, num_threads=self._threads)
            interpreter.allocate_tensors()
        return interpreter.get_signature_runner()
