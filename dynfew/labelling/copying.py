"""Copies files into folders: whole or not at all, with their dates, and never over another file."""

import filecmp
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from dynfew.base import disk
from dynfew.images import reading

_PIECE_BYTES = 1 << 20


class Copier:
    """A second file of one name becomes `name-2`. A copy that is already there is left alone."""

    def __init__(self) -> None:
        # For each wanted path: the files that took its names, by digest, and the names to come.
        self._names: dict[Path, tuple[dict[str, Path], Iterator[Path]]] = {}

    def put(
        self,
        data: bytes,
        wanted: Path,
        dated_as: Path | None = None,
        suits: Callable[[Path], bool] = lambda _: True,
    ) -> Path:
        """Returns where the copy is. A free name is passed over unless it `suits`."""
        taken, names = self._names.setdefault(wanted, ({}, _numbered(wanted)))
        digest = reading.digest(data)
        while digest not in taken:
            if os.path.lexists(name := next(names)):
                taken.setdefault(reading.digest(name.read_bytes()) if name.is_file() else "", name)
            elif suits(name):
                _write(iter([data]), name, dated_as)
                taken[digest] = name
        return taken[digest]


def copy_if_absent(source: Path, target: Path) -> bool:
    """False if another file has that name."""
    if not os.path.lexists(target):
        with source.open("rb") as file:
            _write(iter(functools.partial(file.read, _PIECE_BYTES), b""), target, source)
    return are_same(source, target)


def are_same(a: Path, b: Path) -> bool:
    return a.is_file() and b.is_file() and filecmp.cmp(a, b, shallow=False)


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def _write(pieces: Iterator[bytes], target: Path, dated_as: Path | None) -> None:
    with disk.replacing(target, durable=False, dated_as=dated_as) as file:
        file.writelines(pieces)
