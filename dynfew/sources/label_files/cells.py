"""Tells a table's labels from what only looks like one: lists, and marks of a missing value."""

import re
from collections.abc import Collection, Mapping

from dynfew.errors import log, some

# As R, pandas, databases and spreadsheets write them.
_MISSING = re.compile(r"NA|N/A|n/a|<NA>|NaN|nan|NULL|null|\\N|#\w/\w|#NV|#[A-ZÀ-Ü/0]+[!?]|Err:\d+")
# Python's, JSON's, R's and PostgreSQL's. `(3 mm)` and the range `[10, 20)` are none.
_LIST = re.compile(
    r"""(?:\{["']choices["']:\s*)?\[\s*(["'\d].*?)?\s*\]\}?|c?\(\s*(["'].*?)?\s*\)|\{(["\d].*)?\}"""
)
_BARE_LIST = re.compile(r"\[[^][]+,[^][]+\]|\{[^{}]+,[^{}]+\}")
_ITEM = r""""([^"]*)"|'([^']*)'|([^\s,]+)"""


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def one_label_each(cells: Mapping[int, str], known: Collection[str], as_spelt: bool) -> list[str]:
    """From cells by their line. A missing label is empty. A `known` one is taken as it is."""
    if as_spelt:
        return [*cells.values()]
    labels = {
        line: cell if cell in known else _unwrapped(line, cell) for line, cell in cells.items()
    }
    new = {*labels.values()} - {*known}
    for label in sorted(new):
        parts = {*map(str.strip, re.split("[|;]", label))}  # As tables list several labels.
        if len(parts) > 1 and not (parts.isdisjoint(new) and parts.isdisjoint(known)):
            line = next(line for line, each in labels.items() if each == label)
            raise _several(line, label)
    if marks := sorted(filter(is_missing, new)):
        log.warning(f"{some(marks)} counts as no label: if it is a class, give --keep_spellings")
    return ["" if label in marks else label for label in labels.values()]


def _unwrapped(line: int, cell: str) -> str:
    """A list of one label is that label."""
    if cell.startswith(("[{", "[[")) or (
        cell.startswith(('{"', "{'")) and ":" in cell and "choices" not in cell
    ):
        raise ValueError(f"the label on line {line} is a list or an object, and must be one text")
    if not (listed := _LIST.fullmatch(cell)):
        if _BARE_LIST.fullmatch(cell):
            raise _several(line, cell)
        return cell
    items = ["".join(groups) for groups in re.findall(_ITEM, "".join(listed.groups("")))]
    if len(items) > 1:
        raise _several(line, cell)
    return "".join(items)


def _several(line: int, cell: str) -> ValueError:
    return ValueError(
        f"line {line} has several classes ({cell}), and an image can have one. If that is one "
        "class's name, give --keep_spellings"
    )
