"""What the page can do to a gallery and a pile, and how each page takes back its own steps."""

import collections
import contextlib
import functools
import os
import random
import threading
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

import dynfew
from dynfew.errors import log
from dynfew.labelling.review.findings import Findings, Json, NameReading
from dynfew.labelling.review.marks import BAD, BEGUN, NOT, PLANNED, RIGHT, Mark, Marks

_ANSWERS = "none of these", "bad photo"  # that the page offers beside the classes


class Step(NamedTuple):
    """What one action did, and what was on show for it."""

    description: str
    added: Set[Mark] = frozenset()
    removed: Set[Mark] = frozenset()
    renamed: tuple[str, str] = ("", "")
    photos: Sequence[int] = ()
    others: Sequence[int] = ()  # that were clicked out
    grid: Sequence[str] | None = None
    skipped: Set[int] = frozenset()
    change: int | None = None  # in the gallery's history


class Session:
    """A change returns as soon as it is in the gallery. The `findings` follow it."""

    def __init__(
        self, gallery: dynfew.Gallery, photos: Sequence[Any], backbone: str | None
    ) -> None:
        self.gallery, self.backbone = gallery, backbone
        self.marks = Marks(gallery.path, self._classes())
        if backbone and gallery.revision():
            log.warning(f"{gallery.path} keeps its backbone, {gallery.summary().backbone}")
        # Folders are often in order of class or time, and the first step should see all kinds.
        self.photos = random.Random(0).sample(photos, len(photos))
        self.places = [place(os.path.abspath(x), getattr(x, "box", None)) for x in self.photos]
        self.skipped: frozenset[int] = frozenset()
        self.reading: NameReading | None = None
        self.done, self.undone = (collections.defaultdict[str, list[Step]](list) for _ in range(2))
        self._lock = threading.Lock()
        self.findings = Findings(gallery, self.photos, backbone)
        self._renew()

    def close(self) -> None:
        self.findings.close()

    def start(self, inspection: bool | None, names: Sequence[str], read_names: bool) -> Json:
        """With `inspection` None, it only keeps the names, and the page asks again."""
        self._require_names(*names)
        if self.reading:
            self.reading.is_cancelled, self.reading = True, None
        if names and read_names:
            self.reading = NameReading(lambda: self._enroll(description={x: x for x in names}))
        kinds = [] if inspection is None else ["inspection" if inspection else "classifier"]
        with self._writing():
            self.marks.keys = [*dict.fromkeys(names)]
            marks = {mark for mark in self.marks.all if mark[0] not in (PLANNED, BEGUN)}
            marks |= {(PLANNED, "", name) for name in names} | {(BEGUN, x, "") for x in kinds}
            self.marks.keep(frozenset(marks), self._classes())
        return {}

    def label(
        self,
        page: str,
        photos: Sequence[int],
        label: str,
        role: str,
        others: Sequence[int],
        grid: Sequence[str] | None = None,
    ) -> Json:
        """The `others` are not of this class. The role "back" takes the role "bad" away."""
        bad = {(BAD, self.places[index], "") for index in photos}
        added = {(NOT, self.places[index], label) for index in others if role != "back"}
        what = {"stranger": "none of these", "bad": "bad", "back": "not bad"}.get(role, label)
        marks = (added | bad, set[Mark]()) if role == "bad" else (added, bad)
        step = Step(f"{len(photos)} as {what}", *marks, photos=photos, others=others, grid=grid)
        with self._step(page, step):
            if photos and role not in ("bad", "back"):
                return self._teach([self.photos[index] for index in photos], label, role)
        return {}

    def teach(self, page: str, image: bytes, label: str, role: str) -> Json:
        """A photo of the pile keeps its path. One that is in another class moves."""
        file = next((self.photos[index] for index in self._copies_of(image)), image)
        with self._step(page, Step(f"1 as {label or 'none of these'}")):
            if not (example := self.gallery.example_of(image)):
                return self._teach([file], label, role)
            is_named = example.label in self._classes() | self.gallery.defects()
            self._relabel(example.label if is_named else "", label, [example.id], role)
            return {"trouble": []}

    def move(self, page: str, label: str, to: str, ids: Sequence[int] | None, role: str) -> Json:
        """Without `ids`, it renames or merges the class, whose marks and key go along.

        An empty label stands for the counter-examples.
        """
        step = Step(f"moved {len(ids) if ids else label} to {to or _ANSWERS[0]}")
        if ids is None:
            own = {mark for mark in self.marks.all if mark[2] == label}
            step = Step(step.description, {(a, b, to) for a, b, _ in own}, own, (label, to))
        with self._step(page, step):
            if label in self.marks.planned() and label not in self._classes():
                self._require_names(to)
                return {"moved": 0}
            return {"moved": self._relabel(label, to, ids, role)}

    def delete(self, label: str | None, ids: Sequence[int]) -> Json:
        """With no label, of the counter-examples. Nothing from before it can be undone by a key.

        Their photos in the pile are set aside, or the page would offer them again.
        """
        with self._writing():
            examples = self.gallery.examples(label, strangers=label is None)
            gone = {self.places[x] for each in examples if each.id in ids for x in self._of(each)}
            count = self.gallery.remove(label, ids, strangers=label is None)
            self._change_marks({(BAD, where, "") for where in gone}, set())
            self.done.clear()
            self.undone.clear()
        return {"deleted": count}

    def confirm(self, page: str, example: int, label: str) -> Json:
        with self._step(page, Step("an example as right", {(RIGHT, str(example), label)})):
            return {}

    def set_budget(self, page: str, max_error: float) -> Json:
        with self._step(page, Step(f"an error budget of {max_error:.1%}")):
            self.gallery.enroll(max_error=max_error, fit=False)
        return {}

    def skip(self, page: str, photos: Sequence[int]) -> Json:
        """With no photos, all that were skipped are suggested again."""
        with self._step(page, Step(f"skipped {len(photos)}", photos=photos, skipped={*photos})):
            self.skipped = self.skipped if photos else frozenset()
        return {}

    def bad(self) -> list[int]:
        return [n for n, each in enumerate(self.places) if (BAD, each, "") in self.marks.all]

    def undo(self, page: str, older: int | None) -> Step:
        """The page's last step or, if it names one, that `older` change."""
        with self._writing():
            if older is None and not self.done[page]:
                raise dynfew.DynfewError("this page has done nothing to undo")
            step = self.done[page][-1] if older is None else Step("an earlier change", change=older)
            if step.change is not None:
                if self.gallery.undo(dry_run=True).id != step.change:
                    self.done[page].clear()
                    raise dynfew.DynfewError(
                        "nothing was undone: the gallery was changed elsewhere since"
                    )
                self.gallery.undo()
            self.skipped = self.skipped.difference(step.skipped)
            self.marks.pass_key(*step.renamed[::-1])
            self._change_marks(step.removed, step.added)
            self.undone[page].append(self.done[page].pop() if older is None else step)
        return step

    def redo(self, page: str) -> Step:
        with self._writing():
            if not self.undone[page]:
                raise dynfew.DynfewError("there is nothing to redo")
            step = self.undone[page].pop()
            if step.change is not None:
                if self.gallery.redo(dry_run=True).id != step.change:
                    raise dynfew.DynfewError(
                        "nothing was redone: the gallery was changed elsewhere since"
                    )
                self.gallery.redo()
            self._mark(step)
            self.done[page].append(step)
        return step

    def _of(self, example: Any) -> list[int]:
        """The pile's photos that this example is."""
        own = {place(example.path, example.box), place(example.path, None)}
        is_whole = example.path and not example.box and os.path.isfile(example.path)
        copies = self._copies_of(Path(example.path).read_bytes()) if is_whole else []
        return copies + [index for index, where in enumerate(self.places) if where in own]

    def _copies_of(self, image: bytes) -> list[int]:
        alike = ((index, Path(self.photos[index])) for index in self._by_size.get(len(image), ()))
        return [index for index, file in alike if file.is_file() and file.read_bytes() == image]

    @functools.cached_property
    def _by_size(self) -> dict[int, list[int]]:
        """The photos that are whole files, by their number of bytes."""
        found: dict[int, list[int]] = {}
        for index, photo in enumerate(self.photos):
            if not getattr(photo, "box", None) and os.path.isfile(photo):
                found.setdefault(os.path.getsize(photo), []).append(index)
        return found

    def _require_names(self, *labels: str) -> None:
        for label in {*labels} - {*self._classes()}:
            if " ".join(label.lower().split()) in _ANSWERS:
                raise dynfew.DynfewError(f"{label!r} is an answer of its own: choose another name")

    def _classes(self) -> dict[str, int]:
        return self.gallery.classes() if self.gallery.revision() else {}

    def _relabel(self, label: str, to: str, ids: Sequence[int] | None, role: str) -> int:
        self._require_names(to)
        is_defect, is_product = role == "defect", role != "defect" and self.is_inspection()
        roles = {"defects": is_defect, "inspection": is_product, "strangers": not label}
        return self.gallery.relabel(label or None, to or None, ids, **roles)

    def _teach(self, images: list[Any], label: str, role: str) -> Json:
        self._require_names(label)
        if role in ("stranger", "defect") and not self._classes():
            what = "good part" if self.is_inspection() else "photo of a class"
            raise dynfew.DynfewError(f"label a {what} first")
        if role == "stranger":
            done = self._enroll(strangers=images)
        elif role == "defect":
            done = self._enroll(defects=images, label=label)
        else:  # In an inspection, the page has asked whether a new class is a product.
            done = self._enroll(images=images, label=label, inspection=self.is_inspection())
        return {"trouble": [*done.conflicts, *done.unreadable]}

    def is_inspection(self) -> bool:
        kind = self.gallery.summary().kind if self._classes() else self.marks.kind()
        return kind == "inspection"

    def _enroll(self, **what: Any) -> Any:
        backbone = None if self.gallery.revision() else self.backbone
        return self.gallery.enroll(**what, backbone=backbone, fit=False)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """One change at a time, from the marks as they now are on disk."""
        with self._lock:
            self.marks.refresh(self._classes())
            yield
        self._renew()

    @contextlib.contextmanager
    def _step(self, page: str, step: Step) -> Iterator[None]:
        """Around the step's change of the gallery, if it has one."""
        with self._writing():
            before, marks = self.last_change(), self.marks.all
            yield
            after = self.last_change()
            change = after.id if after and after != before else None
            step = step._replace(
                added=step.added - marks, removed=step.removed & marks, change=change
            )
            if change or step.added or step.removed or step.skipped:
                self._mark(step)
                self.done[page].append(step)
                self.undone[page].clear()

    def _mark(self, step: Step) -> None:
        self.skipped = self.skipped.union(step.skipped)
        self.marks.pass_key(*step.renamed)
        self.marks.give_keys(self._classes())
        self._change_marks(step.added, step.removed)

    def _change_marks(self, added: Set[Mark], removed: Set[Mark]) -> None:
        self.marks.keep(self.marks.all.difference(removed).union(added), self._classes())

    def _renew(self) -> None:
        self.findings.passed_over = self.skipped | {*self.bad()}
        self.findings.renew()

    def last_change(self) -> Any:
        return next(iter(self.gallery.history(last=1)), None) if self.gallery.revision() else None


def place(path: str | None, box: object) -> str:
    return f"{path} {box}" if box else str(path)
