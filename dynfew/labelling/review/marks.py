"""What the user has said on the page beyond labels. It is kept beside the gallery."""

import json
from collections.abc import Collection
from pathlib import Path

from dynfew.base import disk, storage
from dynfew.errors import DynfewError

_VERSION = 2
BAD, RIGHT, NOT, PLANNED = "bad photo", "rightly labelled", "not of the class", "planned class"
BEGUN = "begun as"
# One of those five, a photo's path and box or an example's id or a gallery's kind, and a label if
# it is about one.
Mark = tuple[str, str, str]


class Marks:
    """`keys` are the classes in the order of their numbers. A free number has an empty text."""

    def __init__(self, gallery: Path, classes: Collection[str]) -> None:
        self._gallery, self._path = gallery, gallery.with_name(f"{gallery.name}-review")
        self.all: frozenset[Mark] = frozenset()
        self.keys: list[str] = []
        self._seen: bytes | None = None
        self.refresh(classes)

    def refresh(self, classes: Collection[str]) -> None:
        """Takes up what another process has written, so that `keep` does not undo it."""
        if not self._path.exists() or (text := self._path.read_bytes()) == self._seen:
            return
        try:
            stored = json.loads(text)
            storage.check_version(stored["version"], _VERSION, self._path)
            self.all = frozenset(map(tuple, stored["marks"]))
            self.keys = _alive(stored["keys"], self.all, classes)
        except (ValueError, KeyError, TypeError) as error:
            raise DynfewError(
                f"{self._path} is damaged: delete it, which loses no labels"
            ) from error
        self._seen = text

    def planned(self) -> list[str]:
        """Classes that the user has named, whether or not they have a photo yet."""
        return sorted(label for kind, _, label in self.all if kind == PLANNED)

    def kind(self) -> str | None:
        """The one that the user has chosen for a gallery that is still to be made."""
        return next((kind for what, kind, _ in self.all if what == BEGUN), None)

    def give_keys(self, labels: Collection[str]) -> None:
        for label in (each for each in labels if each not in self.keys):
            place = [*self.keys, ""].index("")
            self.keys[place : place + 1] = [label]

    def pass_key(self, old: str, new: str) -> None:
        if old and old in self.keys and new not in self.keys:
            self.keys[self.keys.index(old)] = new

    def keep(self, marks: frozenset[Mark], classes: Collection[str]) -> None:
        """A class that is gone holds on to its key only in memory, where `redo` may need it."""
        keys = _alive(self.keys, marks, classes)
        text = json.dumps({"version": _VERSION, "marks": sorted(marks), "keys": keys}).encode()
        with disk.replacing(self._path, durable=marks != self.all, like=self._gallery) as file:
            file.write(text)
        self.all, self._seen = marks, text

    def forget(self, label: str, classes: Collection[str]) -> None:
        """Leaves no trace of a class that was removed, and so is not among `classes`."""
        if self._path.exists():
            self.keep(frozenset(mark for mark in self.all if mark[2] != label), classes)


def _alive(keys: list[str], marks: frozenset[Mark], classes: Collection[str]) -> list[str]:
    return [x if x in classes or (PLANNED, "", x) in marks else "" for x in keys]
