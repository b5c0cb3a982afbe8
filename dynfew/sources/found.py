"""What a source gave, and the one line that says so."""

import collections
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from dynfew.errors import log, some
from dynfew.images.reading import File, Region

FOLDERS = "class folders"


class Found(NamedTuple):
    """Images with their labels. It is one class `alone` if its folder says so."""

    pairs: list[tuple[File, str]]
    format: str = FOLDERS
    label_file: Path | None = None  # or the folder of an export
    split: str | None = None
    notes: Sequence[str] = ()  # on what was left unused
    alone: bool = False

    def announce(self, given: Path) -> None:
        boxes = sum(isinstance(file, Region) for file, _ in self.pairs)
        photos = len({Path(file) for file, _ in self.pairs})
        parts = [
            f"read {self.format} from {self.label_file or given}",
            f"split {self.split or 'none'}",
            f"{photos} photo(s)",
            f"{boxes or 'no'} box(es)",
            describe_classes([label for _, label in self.pairs]),
            *self.notes,
        ]
        log.info("; ".join(parts))


def describe_classes(labels: Collection[str]) -> str:
    """From each example's label."""
    sizes = sorted(collections.Counter(labels).items())
    return f"{len(sizes)} class(es): {some([f'{label} ({n})' for label, n in sizes], 10)}"
