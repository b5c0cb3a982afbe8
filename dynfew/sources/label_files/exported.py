"""The table of `dynfew export --format=csv`, which also has roles, digests and descriptions."""

import contextlib
import csv
import math
from pathlib import Path

from dynfew.errors import DynfewError
from dynfew.images.reading import Box
from dynfew.sources.label_files.box_columns import numbers_of
from dynfew.sources.label_files.tables import key_of, read_table

COLUMNS = [
    "path",
    "label",
    "role",
    "xmin",
    "ymin",
    "xmax",
    "ymax",
    "source",
    "digest",
    "description",
]


def is_exported(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, csv.Error, DynfewError):
        if path.suffix.lower() == ".csv":
            return {*COLUMNS} <= {*map(key_of, read_table(path, ["digest"])[0])}
    return False


def exported_rows(path: Path) -> dict[int, dict[str, str]]:
    """By their line."""
    header, rows = read_table(path, ["digest"])
    return {line: dict(zip(map(key_of, header), cells, strict=True)) for line, cells in rows}


def box_in(line: int, row: dict[str, str]) -> Box | None:
    corners = numbers_of(line, [row[name] for name in ("xmin", "ymin", "xmax", "ymax")])
    return (corners[0], corners[1], corners[2], corners[3]) if corners else None


def is_same_box(written: Box, stored: Box | None) -> bool:
    """A spreadsheet may have rounded the numbers."""
    pairs = zip(written, stored or (), strict=False)
    return bool(stored) and all(math.isclose(a, b, abs_tol=0.01) for a, b in pairs)
