"""Lazy iteration that keeps memory flat."""

import collections
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

_PATIENCE = 0.05  # seconds, in which a quick source fills a chunk


def chunks(items: Iterable[A], size: int) -> Iterator[list[A]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def as_they_come(items: Iterable[A], most: int) -> Iterator[list[A]]:
    """`chunks`, but a slow source's items do not wait for a chunk to fill."""
    waiting: queue.Queue[list[A] | BaseException] = queue.Queue(2 * most)

    def read() -> None:
        try:
            for item in items:
                waiting.put([item])
            waiting.put([])
        except BaseException as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    chunk: list[A] = []
    while isinstance(found := waiting.get(), list) and found:
        if not chunk and waiting.qsize() < most:
            time.sleep(_PATIENCE)
        chunk += found
        if len(chunk) == most or waiting.empty():
            yield chunk
            chunk = []
    if chunk:
        yield chunk
    if isinstance(found, BaseException):
        raise found


def map_ahead(
    function: Callable[[A], B], items: Iterable[A], ahead: int, threads: int
) -> Iterator[B]:
    """`map` on threads, in order, never more than `ahead` results in front of the reader."""
    pending: collections.deque[Future[B]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
