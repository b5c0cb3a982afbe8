"""Keeps sidecars, RAW files and films beside the copies of their photos."""

import functools
from collections.abc import Iterable
from pathlib import Path

from dynfew.images import reading
from dynfew.labelling.copying import Copier, are_same, copy_if_absent
from dynfew.sources.walking import is_hidden

# The files that share a photo's name, itself included, by their endings.
Family = dict[str, Path]


class Companions:
    """It lists each folder once, and notes what it adds to one."""

    def __init__(self) -> None:
        self._by_stem, self._copier = functools.cache(_by_stem), Copier()

    def copy(self, data: bytes, wanted: Path, photo: Path | None) -> list[Path]:
        """Writes `data`, with the date and companions of its file `photo`, and gives those."""
        own = self._family(photo) if photo else {}
        copy = self._copier.put(data, wanted, photo, lambda name: self._suits(name, own))
        return self._take_along(photo or wanted, own, copy)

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
            ending in own and are_same(own[ending], file) for ending, file in there.items()
        )

    def _take_along(self, photo: Path, own: Family, copy: Path) -> list[Path]:
        """Copies a photo's companions to beside its `copy`, and gives those that are there now."""
        taken, made = [], [copy]
        for ending, file in own.items():
            target = copy.with_name(copy.stem + ending)
            # `a.png.xmp` is no companion of `a.jpg`.
            is_own = ending.count(".") < 2 or ending.lower().startswith(photo.suffix.lower())
            if _is_companion(file) and is_own and copy_if_absent(file, target):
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
