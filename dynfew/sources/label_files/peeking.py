"""Opens label files, and knows the files beside photos that hold no labels."""

import codecs
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dynfew.errors import DynfewError
from dynfew.images.reading import SUFFIXES

MAX_BYTES = 500_000_000
RECORDS = re.compile(r"(?i)(\.(tf)?records?|\.tfrec|-\d{5}-of-\d{5})(\.gz)?$")
_ANNOTATIONS_LISTS_AND_TABLES = re.compile(
    r"(?i)\.((nd|geo)?jsonl?|manifest|xml|ya?ml|pbtxt|txt|lst|names|labels|cls|[ct]sv|xlsx?|ods"
    r"|parquet|mat)(\.gz)?$"
)
_PAPERWORK = re.compile(
    r"(?i)(read_?me|licen[cs]e|copying|copyright|notice|citation|credit|attribution|author"
    r"|changelog)s?([\W_].*)?|(notes?|info|sources?)\.txt"
)
# A row of numbers, or a header that has labels and no credits.
_LABELS = re.compile(
    rb'(?i)[\d.]+(\s+[\d.]+){4}|(?!.*(author|licen[cs]e))(.*[,;|\t])?"?(label|class)"?([,;|\t]|$)'
)


def text_of(file: Path) -> str:
    try:
        return _within_the_limit(file).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DynfewError(f'{file} is not UTF-8 text: save it so, as in "CSV UTF-8"') from error


def json_of(file: Path) -> Any:
    try:
        return json.loads(_within_the_limit(file).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file.name} is not valid JSON: {error}") from error


def mentions(file: Path, pattern: str) -> bool:
    return file.is_file() and bool(
        re.search(pattern.encode(), _within_the_limit(file).read_bytes())
    )


def may_hold_labels(files: Iterable[Path]) -> list[Path]:
    """Annotations, lists and tables, without sidecars, paperwork and dynfew's own outputs."""
    return [
        file
        for file in files
        if (_ANNOTATIONS_LISTS_AND_TABLES.search(file.name) or RECORDS.search(file.name))
        and file.is_file()
        and not (_is_paperwork(file) or _is_sidecar(file) or _is_answers(file))
    ]


def _is_paperwork(file: Path) -> bool:
    """`license_plate_1.xml` is none, and nor is a `credit_cards.csv` with a column of labels."""
    if not _PAPERWORK.fullmatch(file.name) or re.search(r"\d", file.stem):
        return False
    return file.suffix.lower() in (".txt", ".csv") and not _LABELS.match(_first_line(file))


def _is_sidecar(file: Path) -> bool:
    """As `a.jpg.json` beside `a.jpg`, which is how photo libraries name theirs."""
    starts = (
        file.with_name(file.name[: dot.start()]) for dot in re.finditer(r"(?<=\w)\.", file.name)
    )
    is_json = file.suffix.lower() == ".json"
    return is_json and any(x.suffix.lower() in SUFFIXES and x.is_file() for x in starts)


def _is_answers(file: Path) -> bool:
    return b"known_probability" in _first_line(file)


def _first_line(file: Path) -> bytes:
    with file.open("rb") as handle:
        return handle.readline(4096).removeprefix(codecs.BOM_UTF8).strip()


def _within_the_limit(file: Path) -> Path:
    if file.stat().st_size > MAX_BYTES:
        raise DynfewError(
            f"{file} is above the limit of {MAX_BYTES // 10**6} MB for a label file: split it"
        )
    return file
