"""Labels and paths come from users, and stay text in a terminal and in a spreadsheet."""

import hashlib
import re
from collections.abc import Iterable

_RISKY = r"[\t\r\n]|\s*[=+\-@]"


def printable(text: str) -> str:
    """Escapes the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def as_cell(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    return printable(f"'{value}" if re.match(f"'*({_RISKY})", value) else value)


def checksum(cells: Iterable[object]) -> str:
    """Shows later whether a row was edited. Its letter keeps a spreadsheet from seeing a number."""
    texts = ["" if cell is None else str(cell) for cell in cells]
    return f"x{hashlib.sha256(ascii(texts).encode()).hexdigest()[:19]}"


def from_cell(cell: str) -> str:
    """Takes that apostrophe off again."""
    return cell[1:] if re.match(f"'+({_RISKY})", cell) else cell
