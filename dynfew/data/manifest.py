"""Reads labels from a CSV file, as spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from dynfew.errors import DynfewError


def read_manifest(path: Path, *columns: str) -> list[tuple[Path, tuple[str, ...]]]:
    """Each row's image, and its cells in `columns`. Relative paths start at the CSV's folder."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DynfewError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from error
    try:
        rows = [(_locate(path.parent, r[0]), r[1:]) for r in _rows(text, ("path", *columns))]
    except (ValueError, csv.Error) as error:
        raise DynfewError(f"{path}: {error}") from error
    if not rows:
        raise DynfewError(f"{path} lists no images")
    return rows


def _rows(text: str, columns: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The header row settles the delimiter. Titles above it and empty rows are passed over."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        headers = (_lower(row) for row in reader)
        if header := next((row for row in headers if {*columns} <= {*row}), None):
            break
    else:
        raise ValueError(f"no header row names the column(s) `{'` and `'.join(columns)}`")
    if sum(map(header.count, columns)) > len(columns):
        raise ValueError("the header row names `path` or `label` twice")
    for row in reader:
        if not any(_lower(row)) or _lower(row) == header:
            continue
        if any(_lower(row)[len(header) :]):
            raise ValueError(
                f"line {reader.line_num} has more cells than the header: "
                f"put quotes around text that contains {delimiter!r}"
            )
        cells = dict(zip(header, (cell.strip() for cell in row), strict=False))
        for column in columns:
            if not cells.get(column):
                raise ValueError(f"line {reader.line_num} has no {column}")
            if "\n" in cells[column]:
                raise ValueError(
                    f"the {column} that ends on line {reader.line_num} spans several lines: "
                    "look for a quote that is not closed"
                )
        yield tuple(cells[column] for column in columns)


def _lower(row: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def _locate(folder: Path, name: str) -> Path:
    """A backslash is a Windows separator, unless a file really has it in its name."""
    return folder / name if (folder / name).exists() else folder / name.replace("\\", "/")
