"""Finds the files that a label file names."""

import functools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from dynfew.errors import some
from dynfew.images.reading import SUFFIXES
from dynfew.sources.labels import as_text

_DEEPEST = 3  # folders below the root that are searched
_ADDRESS = re.compile(r"\w+://|/data/(upload|local-files)/")


def locate(names: Sequence[str], root: Path, chosen: str | os.PathLike[str] | None) -> list[Path]:
    """A name may lack its extension, differ in case, accents or separators, or be `_rewritten`.

    If no name is found from `root`, they may all start in a folder below it, in `images` beside it,
    or with the folders of another machine. A file that is not found keeps its name, for the error
    that follows. A `chosen` root takes the place of `root`, and no folder beside it is tried.
    """
    root, listing = Path(chosen or root), functools.cache(_listing)

    def find(folder: Path, name: str) -> Path | None:
        return next(filter(None, (follow(folder, each) for each in _rewritten(name))), None)

    def follow(folder: Path, name: str) -> Path | None:
        if os.path.isfile(folder / name):
            return folder / name
        for part in Path(name.replace("\\", "/")).parts:
            matches = listing(folder).get(_folded(part), [])
            if os.path.exists(folder / part) and not any(map(Path.is_file, matches)):
                matches = [folder / part]
            if len(matches) > 1 and folder / part not in matches:
                raise ValueError(f"{name} could be {some([*map(str, matches)])}")
            if not matches:
                return None
            folder = matches[0] if len(matches) == 1 else folder / part
        return folder if folder.is_file() else None

    def from_one_of(folders: Iterable[Path], tail: Callable[[str], str] = str) -> list[Path | None]:
        fitting = {x: sum(bool(find(x, tail(name))) for name in names[:50]) for x in folders}
        best = [folder for folder, count in fitting.items() if count == max(*fitting.values(), 1)]
        if len(best) > 1:
            raise ValueError(f"its images could be in {some([*map(str, best)])}: give --image_root")
        return [find(best[0], tail(name)) for name in names] if best else []

    def without_start(name: str) -> Path | None:
        tails = ("/".join(_parts(name)[start:]) for start in range(1, len(_parts(name))))
        return next(filter(None, (find(root, tail) for tail in tails if tail)), None)

    def last(name: str) -> str:
        return _parts(name)[-1]

    if not any(found := [find(root, name) for name in names]):
        below = [p for depth in range(1, _DEEPEST + 1) for p in sorted(root.glob("*/" * depth))]
        found = from_one_of(below) or [*map(without_start, names)]
        if not any(found):  # Only a server's folders say nothing of which file is meant.
            found = from_one_of(below, last) if _ADDRESS.match(names[0]) else []
        if not (found or chosen):
            found = from_one_of([Path(os.path.abspath(root)).parent / "images"])
        if len({*filter(None, found)}) < len({n for n, f in zip(names, found, strict=False) if f}):
            raise ValueError("several of its paths lead to one file: give the right --image_root")
    if not any(found):
        raise ValueError(
            f"none of its images, such as {names[0]}, is found from {root}: correct the paths, "
            "or give --image_root"
        )
    return [file or root / name.replace("\\", "/") for name, file in zip(names, found, strict=True)]


def _parts(name: str) -> list[str]:
    """Of a path or an address. Label Studio puts a local file's path in the parameter `d`."""
    if "://" in name or "?d=" in name:
        address = urlsplit(name)
        name = parse_qs(address.query).get("d", [address.path])[0]
    return re.split(r"[\\/]", name)


def _rewritten(name: str) -> list[str]:
    """The name, and what it may have been before a server or a spreadsheet changed it.

    A server escapes it, and may put 8 hex digits in front. A spreadsheet makes a number of an id.
    """
    plain = unquote(name)
    unprefixed = re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)", r"\1", plain)
    return [*dict.fromkeys([name, plain, unprefixed, re.sub(r"^(\d+)\.0$", r"\1", name)])]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", as_text(name)).casefold()


def _listing(folder: Path) -> dict[str, list[Path]]:
    """Entries by folded name. Images are also under their stems, with or without leading zeros."""
    entries: dict[str, list[Path]] = {}
    for entry in sorted(folder.glob("*")):
        stems = entry.stem, re.sub(r"^0+(?=\d+$)", "", entry.stem)
        for name in {entry.name, *(stems if entry.suffix.lower() in SUFFIXES else ())}:
            entries.setdefault(_folded(name), []).append(entry)
    return entries
