"""How dynfew reports trouble."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence

# Warnings are advice. An error record means that some input was skipped and the rest went on.
log = logging.getLogger("dynfew")


class DynfewError(Exception):
    """A mistake in the input or the settings. The message names the cause."""


def some(names: Sequence[str], most: int = 5) -> str:
    """Lists the first few names for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


@contextlib.contextmanager
def muted_stderr() -> Iterator[None]:
    """TensorFlow and LiteRT write their first lines from C++, before any log level is read."""
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
