"""How dynfew reports trouble."""

import logging
from collections.abc import Sequence

# Warnings are advice. An error record means that some input was skipped and the rest went on.
log = logging.getLogger("dynfew")


class DynfewError(Exception):
    """A mistake in the input or the settings. The message names the cause."""


def some(names: Sequence[str], most: int = 5) -> str:
    """Lists the first few names for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
