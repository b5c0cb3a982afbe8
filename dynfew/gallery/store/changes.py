"""Makes a change to a gallery, and records it so that `history` can take it back.

A change has four kinds of part: moves of examples between classes, relocations of their photos,
edits of a class's row, and settings. Adding is a move from no class, and dropping a move to none.
"""

import contextlib
import datetime
import json
from collections.abc import Iterator
from typing import Any

from dynfew.gallery.store import classes, dropped
from dynfew.gallery.store.database import NEEDS_VACUUM
from dynfew.gallery.store.records import PILE
from dynfew.gallery.store.tables import Store, now
from dynfew.images.reading import Box


class Recorder:
    """Makes the parts of one change, and notes them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.time = now()
        self.moves: list[tuple[int, int | None, int | None]] = []  # example, old class, new class
        self.edits: list[tuple[int, str, Any, Any]] = []  # class, field, old value, new value
        self.relocations: list[tuple[int, str, str, bool]] = []  # as the table's columns
        self.settings: dict[str, tuple[Any, Any]] = {}

    def add(self, digest: str, label: str, is_defect: bool = False) -> int:
        class_id = classes.find_or_add(self._store, label, is_defect)
        query = "INSERT INTO examples (digest, class, enrolled) VALUES (?, ?, ?)"
        example = self._store.run(query, (digest, class_id, self.time)).lastrowid
        assert example is not None
        self.moves.append((example, None, class_id))
        return example

    def move(self, example: int, label: str, is_defect: bool = False) -> None:
        old = classes.of_example(self._store, example)
        new = classes.find_or_add(self._store, label, is_defect)
        if old != new:
            self._store.run("UPDATE examples SET class = ? WHERE id = ?", (new, example))
            self.moves.append((example, old, new))
            # A defect's box marks a spot, where another example's is the region that it shows.
            path, box, listed_in = json.loads(self._store.place(example))
            if box and not is_defect and classes.is_defect(self._store, old):
                self.relocate(example, path, None, listed_in)

    def drop(self, example: int) -> None:
        self.moves.append((example, classes.of_example(self._store, example), None))
        dropped.put(self._store, example, self.time)
        self._store.delete_example(example)

    def relocate(
        self, example: int, path: str | None, box: Box | None, listed_in: str | None
    ) -> None:
        """A new path is no change by itself, but it is taken back with the rest of one."""
        store, old = self._store, self._store.place(example)
        store.relocate(example, path, box, listed_in)
        is_defect = classes.is_defect(store, classes.of_example(store, example))
        is_defect_box = is_defect and json.loads(old)[1] != (box and [*box])
        self.relocations.append((example, old, store.place(example), is_defect_box))

    def rename(self, old: str, new: str) -> None:
        for class_id in classes.named(self._store, old, in_use=True):
            self._store.run("UPDATE classes SET label = ? WHERE id = ?", (new, class_id))
            self.edits.append((class_id, "label", old, new))

    def describe(self, label: str, description: str | None) -> None:
        if (old := self._store.descriptions().get(label)) != description:
            class_id = classes.find_or_add(self._store, label)
            query = "UPDATE classes SET description = ? WHERE id = ?"
            self._store.run(query, (description, class_id))
            self.edits.append((class_id, "description", old, description))

    def set(self, name: str, value: object) -> None:
        """A setting's first value is no change, unless it has a default to go back to."""
        if (before := self._store.get(name)) != value:
            self._store.set(name, value)
            if before is not None:
                self.settings[name] = before, value


@contextlib.contextmanager
def recording(store: Store, action: str) -> Iterator[Recorder]:
    """A block that changes nothing leaves the file as it was."""
    yield (change := Recorder(store))
    moves_a_box = any(is_defect_box for *_, is_defect_box in change.relocations)
    if change.moves or change.edits or change.settings or moves_a_box:
        _supersede_undone(store)
        number = log_change(store, change.time, action, change.settings)
        for move in change.moves:
            store.run("INSERT INTO moves VALUES (?, ?, ?, ?)", (number, *move))
        for relocation in change.relocations:
            store.run("INSERT INTO relocations VALUES (?, ?, ?, ?, ?)", (number, *relocation))
        for edit in change.edits:
            store.run("INSERT INTO edits VALUES (?, ?, ?, ?, ?)", (number, *edit))
        settle(store)
        store.run("UPDATE changes SET led_to = ? WHERE id = ?", (store.answering_state(), number))


def log_change(store: Store, time: str, action: str, settings: object, removed: int = 0) -> int:
    query = "INSERT INTO changes (time, since, action, settings, removed) VALUES (?, ?, ?, ?, ?)"
    return store.run(query, (time, time, action, json.dumps(settings), removed)).lastrowid or 0


def settle(store: Store) -> None:
    """Ends a change, an undo or a redo. Deletes what the history can no longer need."""
    _forget_expired(store)
    # An example that is not in the gallery keeps its moves only if one of them can bring it back.
    store.run(
        """DELETE FROM moves WHERE example NOT IN (SELECT id FROM examples) AND example NOT IN (
            SELECT example FROM moves JOIN changes ON change = changes.id
            WHERE new_class IS NULL OR (old_class IS NULL AND state != 'done')
        )"""
    )
    classes.update(store)
    store.run(
        """DELETE FROM relocations
            WHERE change NOT IN (SELECT id FROM changes WHERE state != 'superseded')
            OR example NOT IN (
                SELECT id FROM examples UNION SELECT example FROM moves WHERE is_defect_box
            )"""
    )
    store.run(
        """DELETE FROM changes WHERE NOT removed AND settings = '{}' AND id NOT IN (
            SELECT change FROM moves UNION SELECT change FROM edits
            UNION SELECT change FROM relocations WHERE is_defect_box
        )"""
    )
    store.run("DELETE FROM relocations WHERE change NOT IN (SELECT id FROM changes)")
    dropped.tidy(store)
    _forget_unused_networks(store)
    store.mark_stale()


def _supersede_undone(store: Store) -> None:
    """A new change ends `redo`, since what was undone may no longer apply.

    Enrolling photos always does, so those still wait, unless they have been enrolled again.
    """
    _keep_only_enrolments(store, "state = 'undone'")
    store.run("UPDATE changes SET state = 'superseded' WHERE state = 'undone'")
    enrolled = {*store.column("SELECT digest FROM examples WHERE class != ?", PILE)}
    query = """DELETE FROM moves WHERE example = ?
        AND change IN (SELECT id FROM changes WHERE state = 'superseded')"""
    for example, digest in dropped.digests(store).items():
        if digest in enrolled:
            store.run(query, (example,))


def _keep_only_enrolments(store: Store, condition: str, *values: object) -> None:
    among = f"change IN (SELECT id FROM changes WHERE {condition})"
    store.run(f"DELETE FROM moves WHERE NOT {dropped.IS_ENROLMENT} AND {among}", values)
    store.run(f"DELETE FROM edits WHERE {among}", values)
    store.run(f"UPDATE changes SET settings = '{{}}' WHERE {condition}", values)


def _forget_expired(store: Store) -> None:
    limit = (datetime.datetime.fromisoformat(now()) - datetime.timedelta(dropped.DAYS)).isoformat()
    _keep_only_enrolments(store, "state = 'undone' AND since < ?", limit)
    expired = store.run(
        """DELETE FROM moves WHERE EXISTS (
            SELECT 1 FROM changes WHERE id = change AND since < ?
            AND (new_class IS NULL OR state != 'done')
        )""",
        (limit,),
    )
    if expired.rowcount:
        store.set(NEEDS_VACUUM, now())


def _forget_unused_networks(store: Store) -> None:
    needed = {store.get("network")}
    for settings in store.column("SELECT settings FROM changes"):
        needed.update(json.loads(settings).get("network", ()))
    for number in {*store.column("SELECT id FROM networks")} - needed:
        store.delete_archive(store.network(number).archive)
        store.run("DELETE FROM networks WHERE id = ?", (number,))
        store.run(
            """DELETE FROM embeddings WHERE NOT EXISTS (
                SELECT 1 FROM networks WHERE embeddings.backbone LIKE networks.backbone || '%'
            )"""
        )
