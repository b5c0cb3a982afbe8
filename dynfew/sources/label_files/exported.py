"""The table of `dynfew export --format=csv`, which also has roles, digests and descriptions."""

import contextlib
import csv
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from dynfew.errors import DynfewError
from dynfew.images.reading import Box, File, Region
from dynfew.sources.found import Found
from dynfew.sources.label_files.box_columns import numbers_of
from dynfew.sources.label_files.tables import key_of, read_table
from dynfew.sources.labels import spellings
from dynfew.sources.layout import Layout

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


def held_out_rows(path: Path, layout: Layout, known: Collection[str]) -> list[tuple[str, File]]:
    """To test a gallery on. Counter-examples are strangers, and a defect is its whole photo."""
    root, pairs = Path(layout.get("image_root") or path.parent), list[tuple[File, str]]()
    for _, cells, box in (row for row in exported_rows(path) if row.cells["path"]):
        file, role = Path(os.path.normpath(root / cells["path"])), cells["role"]
        label = "(strangers)" if role == "strangers" else cells["label"]
        pairs.append((Region(file, box) if box and role != "defect" else file, label))
    Found(pairs, "a gallery's table").announce(path)
    labels = spellings({x for _, x in pairs}, known, layout.get("keep_spellings", False))
    return [(labels[label], file) for file, label in pairs]


def exported_rows(path: Path) -> Iterator[Row]:
    header, rows = read_table(path, ["digest"])
    for line, row in rows:
        cells = dict(zip(map(key_of, header), row, strict=True))
        try:
            box = numbers_of(line, [cells[name] for name in _CORNERS])
        except ValueError as error:
            raise DynfewError(f"{path}: {error}") from error
        yield Row(line, cells, cast(Box, tuple(box)) or None)
