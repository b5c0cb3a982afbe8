"""Reads a label file's cells: CSV as spreadsheets save it, or JSON lines."""

import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from dynfew.base.escaping import from_cell
from dynfew.images.reading import SUFFIXES
from dynfew.sources.label_files.peeking import MAX_BYTES, text_of

# A line's number, and its cells in the order of the header.
Row = tuple[int, list[str]]
# Starts the cell of a JSON list or object. In CSV it is only padding.
NESTED = "\0"


class NoHeaderError(ValueError):
    """The file is no table of images."""


def key_of(column: str) -> str:
    """`File name` and `file_name` are the same column."""
    return re.sub(r"[\W_]", "", column.casefold())


def read_table(path: Path, wanted: Collection[str]) -> tuple[list[str], list[Row]]:
    """The header is the first row that has one of the `wanted` keys."""
    text = text_of(path)
    if path.suffix.lower() == ".jsonl":
        return _json_lines(text)
    found = []
    csv.field_size_limit(MAX_BYTES)  # A cell may hold all of a photo's polygons.
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        # A row that names an image is no header, even if its class is called `photo`.
        above = itertools.takewhile(lambda row: not _names_an_image(row), reader)
        if header := next((row for row in above if _is_header(row, wanted)), None):
            found.append((len(header), delimiter, [cell.strip() for cell in header], reader))
    if not found:
        raise NoHeaderError
    _, delimiter, header, reader = max(found, key=lambda each: each[0])

    def rows() -> Iterator[Row]:
        for row in reader:
            cells = [from_cell(cell.replace(NESTED, "").strip()) for cell in row]
            if any(_holds_rows(cell, delimiter, len(header)) for cell in cells):
                raise ValueError(
                    f"a cell that ends on line {reader.line_num} spans several lines of the table: "
                    "look for a quote that is not closed"
                )
            if any(cells[len(header) :]):
                raise ValueError(
                    f"line {reader.line_num} has more cells than the header: "
                    f"put quotes around text that contains {delimiter!r}"
                )
            if any(cells) and [*map(str.lower, cells)] != [*map(str.lower, header)]:
                yield reader.line_num, (cells + [""] * len(header))[: len(header)]

    return header, [*rows()]


def _is_header(row: list[str], wanted: Collection[str]) -> bool:
    """A spreadsheet pads a title with empty cells, and the title may be "Photo"."""
    is_title = len(row) > 2 and not any(cell.strip() for cell in row[1:])
    return bool({*map(key_of, row)} & {*wanted}) and not is_title


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    lines = [line.split(delimiter) for line in cell.split("\n")[1:]]
    return any(map(_names_an_image, lines)) or (width > 2 and {*map(len, lines)} == {width})


def _names_an_image(row: list[str]) -> bool:
    return len(row) > 1 and any(cell.strip().lower().endswith((*SUFFIXES,)) for cell in row)


def _json_lines(text: str) -> tuple[list[str], list[Row]]:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                records[number] = {**json.loads(line)}
            except (ValueError, TypeError) as error:
                raise ValueError(f"line {number} is not a JSON object") from error
    header = [*dict.fromkeys(name for record in records.values() for name in record)]

    def cell(value: object) -> str:
        value = next(iter(value), None) if isinstance(value, list) and len(value) < 2 else value
        return "" if value is None else NESTED * isinstance(value, list | dict) + str(value).strip()

    return header, [(n, [cell(r.get(name)) for name in header]) for n, r in records.items()]
