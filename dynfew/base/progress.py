"""Progress bars, on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
# Told the name, count and total of each bar of this thread. It may raise, to stop the work.
watcher: ContextVar[Callable[[str, int, int | None], None]] = ContextVar("watcher")


def progress(
    items: Iterable[T], name: str, total: int | None, initial: int = 0, quiet: bool = False
) -> "tqdm[T]":
    """A bar that stays out of sight for short work, and writes seldom to a log file."""

    def watched() -> Iterator[T]:
        for done, item in enumerate(items, initial + 1):
            watcher.get()(name, done, total)
            yield item

    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(
        watched() if watcher.get(None) else items,
        name,
        total,
        initial=initial,
        delay=1,
        mininterval=interval,
        dynamic_ncols=True,
        disable=quiet,
    )
