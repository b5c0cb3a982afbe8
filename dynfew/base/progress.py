"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(
    items: Iterable[T], name: str, total: int | None, initial: int = 0, quiet: bool = False
) -> "tqdm[T]":
    """A bar that stays out of sight for short work, and writes seldom to a log file."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(
        items,
        name,
        total,
        initial=initial,
        delay=1,
        mininterval=interval,
        dynamic_ncols=True,
        disable=quiet,
    )
