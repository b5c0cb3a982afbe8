"""Results as text."""

import csv
import json
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from dynfew.base.escaping import as_cell, printable


def csv_printer(header: Sequence[str]) -> Callable[[Sequence[object]], object]:
    """Prints the header, and gives a function that prints a row."""
    # Windows would add a second line end, and write in its own code page.
    sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout)
    writer.writerow(header)
    return lambda row: writer.writerow(map(as_cell, row))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def print_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent))


def table_line(cells: Sequence[object], widths: Sequence[int]) -> str:
    texts = [printable(str(cell)) for cell in cells]
    return "  ".join(
        t + " " * (w - text_width(t)) for t, w in zip(texts, widths, strict=True)
    ).rstrip()


def text_width(text: str) -> int:
    """In a terminal's columns."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in printable(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, *rows]
    widths = [max(text_width(str(cell)) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        print(table_line(line, widths))
