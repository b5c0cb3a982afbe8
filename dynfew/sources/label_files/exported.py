"""The table of `dynfew export --format=csv`, which also has roles, digests and descriptions."""

import contextlib
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from dynfew.errors import DynfewError
from dynfew.images.reading import Box
from dynfew.sources.label_files.box_columns import numbers_of
from dynfew.sources.label_files.tables import key_of, read_table

_CORNERS = "xmin", "ymin", "xmax", "ymax"
COLUMNS = ["path", "label", "role", *_CORNERS, "source", "digest", "description"]


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    box: Box | None

    def contradicts(self, stored: Box | None) -> bool:
        """Whether it has another box. A spreadsheet may have rounded the numbers."""
        return bool(self.box and not (stored and np.allclose(self.box, stored, 0, 0.01)))


def is_exported(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, csv.Error, DynfewError):
        if path.suffix.lower() == ".csv":
            return {*COLUMNS} <= {*map(key_of, read_table(path, ["digest"])[0])}
    return False


def exported_rows(path: Path) -> Iterator[Row]:
    header, rows = read_table(path, ["digest"])
    for line, row in rows:
        cells = dict(zip(map(key_of, header), row, strict=True))
        try:
            box = numbers_of(line, [cells[name] for name in _CORNERS])
        except ValueError as error:
            raise DynfewError(f"{path}: {error}") from error
        yield Row(line, cells, cast(Box, tuple(box)) or None)
