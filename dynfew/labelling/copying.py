"""Copies photos into folders: whole or not at all, and never over another file.

A copy keeps its photo's date and its companions: the sidecars, RAW files and films of its name.
"""

import filecmp
import functools
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from dynfew.base import disk
from dynfew.images import reading
from dynfew.sources.walking import is_hidden

# The files that share a photo's name, itself included, by their endings.
Family = dict[str, Path]


class Copier:
    """A second file of one name becomes `name-2`. A copy that is already there is left alone."""

    def __init__(self) -> None:
        self._by_stem = functools.cache(_by_stem)  # It lists a folder once, and notes what it adds.
        # For each wanted path: the files that took its names, by digest, and the names to come.
        self._names: dict[Path, tuple[dict[str, Path], Iterator[Path]]] = {}

    def put(self, data: bytes, wanted: Path, photo: Path | None = None) -> list[Path]:
        """Writes `data`, with the date and companions of its file `photo`, and gives those."""
        taken, names = self._names.setdefault(wanted, ({}, _numbered(wanted)))
        digest, own = reading.digest(data), self._family(photo) if photo else {}
        while digest not in taken:
            if os.path.lexists(name := next(names)):
                taken.setdefault(reading.digest(name.read_bytes()) if name.is_file() else "", name)
            elif self._suits(name, own):
                with disk.replacing(name, durable=False, dated_as=photo) as file:
                    file.write(data)
                taken[digest] = name
        return self._take_along(photo or wanted, own, taken[digest])

    def strays(self, photos: Iterable[Path]) -> set[Path]:
        """The files in these photos' folders that belong to none of them."""
        own = {file for photo in photos for file in self._family(photo).values()}
        folders = {file.parent for file in own}
        return {
            x for folder in folders for same in self._by_stem(folder).values() for x in same
        } - own

    def _family(self, photo: Path) -> Family:
        files = self._by_stem(photo.parent).get(photo.stem.casefold(), ())
        return {file.name[len(photo.stem) :]: file for file in files}

    def _suits(self, name: Path, own: Family) -> bool:
        """Whether a copy under this name leaves every companion beside its own photo alone."""
        there = self._family(name)
        return not any(map(_is_companion, [*own.values(), *there.values()])) or all(
            ending in own and _are_same(own[ending], file) for ending, file in there.items()
        )

    def _take_along(self, photo: Path, own: Family, copy: Path) -> list[Path]:
        """Copies a photo's companions to beside its `copy`, and gives those that are there now."""
        taken, made = [], [copy]
        for ending, file in own.items():
            target = copy.with_name(copy.stem + ending)
            # `a.png.xmp` is no companion of `a.jpg`.
            is_own = ending.count(".") < 2 or ending.lower().startswith(photo.suffix.lower())
            if _is_companion(file) and is_own and _copy_if_absent(file, target):
                taken.append(file)
                made.append(target)
        self._by_stem(copy.parent).setdefault(copy.stem.casefold(), []).extend(made)
        return taken


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    """`a.jpg`, `a.xmp` and `a.jpg.xmp` are all under `a`."""
    found: dict[str, list[Path]] = {}
    for file in folder.glob("*"):
        if file.is_file() and not is_hidden(file):
            inner = Path(file.stem)
            has_two = inner.suffix.lower() in reading.SUFFIXES and _is_companion(file)
            found.setdefault((inner.stem if has_two else inner.name).casefold(), []).append(file)
    return found


def _is_companion(file: Path) -> bool:
    return file.suffix.lower() in reading.RAW_SUFFIXES or not reading.is_image(file)


def _copy_if_absent(source: Path, target: Path) -> bool:
    """False if another file has that name."""
    if not os.path.lexists(target):
        with (
            source.open("rb") as old,
            disk.replacing(target, durable=False, dated_as=source) as new,
        ):
            shutil.copyfileobj(old, new)
    return _are_same(source, target)


def _are_same(a: Path, b: Path) -> bool:
    return a.is_file() and b.is_file() and filecmp.cmp(a, b, shallow=False)


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
