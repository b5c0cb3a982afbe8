"""Lists a gallery's changes, takes them back and makes them again.

A change is `done`, or `undone` and ready for `redo`. An undone change becomes `superseded` when a
new change is made. A removal cannot be undone, and becomes `passed` when `undo` is forced past it.
"""

import collections
import dataclasses
import json
from collections.abc import Callable
from typing import Any

from dynfew.errors import DynfewError, log, some
from dynfew.gallery.store import classes, dropped
from dynfew.gallery.store.changes import recording, settle
from dynfew.gallery.store.database import dropped_file
from dynfew.gallery.store.records import PILE, Change, spoken
from dynfew.gallery.store.tables import Store, now, public_state, to_the_second

KindOnReturn = Callable[[Store, dict[str, str | None]], str]
_EDITS = {
    field: f"UPDATE classes SET {field} = ? WHERE id = ?"
    for field in ("label", "role", "description")
}


def changes(store: Store, last: int | None = None) -> list[Change]:
    """Those that are in effect, oldest first, or only the `last` few."""
    query = "SELECT id FROM changes WHERE state = 'done' OR removed ORDER BY id"
    found = [_describe(store, number) for number in store.column(query)[-last if last else 0 :]]
    if found:  # A removal or an `undo` past one may have changed what the last one led to.
        found[-1] = dataclasses.replace(found[-1], state=public_state(store.answering_state()))
    return found


def undo(store: Store, force: bool) -> Change:
    """Takes back the last change. If a removal came after it, that needs `force`."""
    number = store.value("SELECT max(id) FROM changes WHERE state = 'done' AND NOT removed")
    if number is None:
        note = " (`remove` is final)" if changes(store) else ""
        raise DynfewError(f"there is nothing to undo{note}")
    change, time = _describe(store, number), now()
    later = "removed AND state = 'done' AND id > ?"
    if store.value(f"SELECT 1 FROM changes WHERE {later}", number) and not force:
        raise DynfewError(
            "nothing was undone: next in the history is `remove`, which is final. To undo the "
            f"{change.action} before it ({change.description}), give --force"
        )
    store.run(f"UPDATE changes SET state = 'passed', since = ? WHERE {later}", (time, number))
    _warn_of_lost(store, _replay(store, number, "old"))
    store.run("UPDATE changes SET state = 'undone', since = ? WHERE id = ?", (time, number))
    settle(store)
    return change


def redo(store: Store, force: bool, kind_of: KindOnReturn) -> Change:
    """Makes the last undone change again. `force` goes on without lost examples, or past a
    newer change. It then asks for the `kind_of` the gallery with these labels and their roles.
    """
    number = store.value("SELECT min(id) FROM changes WHERE state = 'undone'")
    if number is None:
        return _enrol_again(store, force, kind_of)
    change = _describe(store, number)
    if (lost := _replay(store, number, "new")) and not force:
        raise DynfewError(
            f"nothing was redone: {lost} example(s) were kept in {dropped_file(store.path)}, which "
            "is missing or another gallery's. Put it back, or give --force to go on without them"
        )
    _warn_of_lost(store, lost)
    # A removal that the undo went past has the same `since`. It must stop the next undo again.
    since = store.value("SELECT since FROM changes WHERE id = ?", number)
    store.run("UPDATE changes SET state = 'done' WHERE state = 'passed' AND since = ?", (since,))
    store.run("UPDATE changes SET state = 'done', since = ? WHERE id = ?", (now(), number))
    settle(store)
    return change


def _enrol_again(store: Store, force: bool, kind_of: KindOnReturn) -> Change:
    """Enrols the photos of the last superseded change that still wait, as a new change."""
    digests = dropped.digests(store)
    query = """SELECT change, time, example FROM moves JOIN changes ON change = id
        WHERE state = 'superseded' ORDER BY since DESC"""
    waiting = (row[:2] for row in store.run(query).fetchall() if row[2] in digests)
    number, time = next(waiting, (None, ""))
    if number is None:
        raise DynfewError("there is nothing to redo")
    change = _describe(store, number)
    if not force:
        raise DynfewError(
            "there is nothing to redo: the gallery has changed since the last `undo`. The photos "
            f"of an undone {change.action} still wait ({change.description}): to enrol them "
            "again, give --force"
        )
    query = """SELECT example, label, role FROM moves JOIN classes ON id = new_class
        WHERE change = ?"""
    enrolled = store.run(query, (number,)).fetchall()
    kind = kind_of(store, {label: role for _, label, role in enrolled})
    store.run("DELETE FROM moves WHERE change = ?", (number,))
    with recording(store, change.action) as again:
        for example, label, role in enrolled:
            is_defect = role == "defect"
            query = "SELECT id FROM examples WHERE digest = ? AND id != ? AND class = ?"
            if in_the_pile := store.value(query, digests.get(example), example, PILE):
                again.drop(in_the_pile)
            old = classes.of_example(store, example)
            new = classes.find_or_add(store, label, is_defect)
            if old != new and dropped.restore(store, example, time, new):
                again.moves.append((example, old, new))
        if again.moves:
            again.set("kind", kind)
    if not again.moves:
        raise DynfewError("there is nothing to redo")
    return changes(store)[-1]


def _replay(store: Store, number: int, side: str) -> int:
    """Gives every part of a change its "old" or its "new" value. Counts lost examples."""
    query = "SELECT time, settings FROM changes WHERE id = ?"
    time, settings = store.run(query, (number,)).fetchone()
    # Examples leave first, since one that comes back may be the same photo.
    query = f"SELECT example, {side}_class FROM moves WHERE change = ? ORDER BY 2"
    moves = store.run(query, (number,)).fetchall()
    lost = sum(not _put_in(store, example, to, time) for example, to in moves)
    query = f"SELECT example, {side}, is_defect_box, old, new FROM relocations WHERE change = ?"
    for example, place, is_defect_box, *both in store.run(query, (number,)).fetchall():
        present = store.place(example) if classes.of_example(store, example) else None
        if present in both:
            store.relocate(example, *json.loads(place))
        elif present and is_defect_box:  # A photo that has been found in a third place stays there.
            path, _, listed_in = json.loads(present)
            store.relocate(example, path, json.loads(place)[1], listed_in)
    query = f"SELECT field, {side}, class FROM edits WHERE change = ?"
    for field, *values in store.run(query, (number,)).fetchall():
        store.run(_EDITS[field], values)
    for name, (old, new) in json.loads(settings).items():
        store.set(name, old if side == "old" else new)
    return lost


def _put_in(store: Store, example: int, class_id: int | None, time: str) -> bool:
    """Puts an example in a class, or with None in no class. False if it cannot be found."""
    present = classes.of_example(store, example)
    if class_id is not None and present in (None, PILE):
        return dropped.restore(store, example, time, class_id)
    if present is not None and class_id in (None, PILE):
        dropped.put(store, example, time)
        store.run("DELETE FROM pictures WHERE example = ?", (example,))
    if class_id is None:
        store.delete_example(example)
    else:
        store.run("UPDATE examples SET class = ? WHERE id = ?", (class_id, example))
    return True


def _warn_of_lost(store: Store, count: int) -> None:
    if count:
        log.warning(
            f"{count} example(s) could not come back, because they were kept in "
            f"{dropped_file(store.path)}, which is missing or another gallery's. To have them, "
            "enrol their photos again"
        )


def _describe(store: Store, number: int) -> Change:
    """From what the change still holds, so that a removed example leaves no trace here."""
    query = "SELECT time, action, settings, removed, led_to FROM changes WHERE id = ?"
    time, action, settings, removed, led_to = store.run(query, (number,)).fetchone()
    parts = _describe_moves(store, number)
    query = "SELECT DISTINCT field, old, new, class FROM edits WHERE change = ?"
    for field, old, new, class_id in store.run(query, (number,)).fetchall():
        if field == "label":
            parts.append(_from_to(field, repr(old), repr(new)))
        else:
            parts.append(
                f"{field} of {_name(store, class_id, number)}: {repr(new) if new else 'none'}"
            )
    query = """SELECT count(*) FROM relocations WHERE change = :change AND is_defect_box
        AND example NOT IN (SELECT example FROM moves WHERE change = :change)"""
    if boxes := store.run(query, {"change": number}).fetchone()[0]:
        parts.append(f"changed the box of {boxes} defect(s)")
    if removed:
        parts.append(f"removed {removed} for good")
    for name, values in json.loads(settings).items():
        parts += _describe_setting(store, name, *values)
    state = led_to and public_state(led_to)
    return Change(number, str(to_the_second(time)), action, "; ".join(parts), not removed, state)


def _describe_moves(store: Store, number: int) -> list[str]:
    query = "SELECT old_class, new_class FROM moves WHERE change = ? ORDER BY example"
    counts = collections.Counter(store.run(query, (number,)))

    def name(class_id: int) -> str:
        return _name(store, class_id, number)

    added = {new: n for (old, new), n in counts.items() if old is None}
    gone = {old: n for (old, new), n in counts.items() if new is None}
    parts = [
        f"{verb} {sum(group.values())} {word} {some([*map(name, group)], 3)}"
        for verb, word, group in (("added", "to", added), ("dropped", "from", gone))
        if group
    ]
    moved = [f"{n} from {name(a)} to {name(b)}" for (a, b), n in counts.items() if a and b]
    return [*parts, f"moved {some(moved, 3)}"] if moved else parts


def _name(store: Store, class_id: int, number: int) -> str:
    """As it was called at the change with this `number`."""
    query = """SELECT coalesce(
        (SELECT old FROM edits WHERE class = classes.id AND field = 'label' AND change > ?
            ORDER BY change),
        label
    ) FROM classes WHERE id = ?"""
    return spoken(store.value(query, number, class_id))


def _describe_setting(store: Store, name: str, before: Any, after: Any) -> list[str]:
    if name == "network":
        return _network_change(store, before, after)
    if name in ("names", "rotation"):
        return [f"{name} {'on' if after else 'off'}"]
    if name == "kind":
        return [f"kind {after}"]
    if name == "threshold":
        return [f"threshold {float(after.split()[0]):.3f}, from held-out photos"]
    return [_from_to(name, before, after)]


def _network_change(store: Store, before: int, after: int) -> list[str]:
    old, new = store.network(before), store.network(after)
    has_model = old.model_name or new.model_name
    parts = []
    if old.backbone != new.backbone or not has_model:
        parts.append(_from_to("backbone", old.backbone_name, new.backbone_name))
    if has_model:
        parts.append(_from_to("model", old.model_name or "none", new.model_name or "none"))
    return parts


def _from_to(name: str, before: object, after: object) -> str:
    return f"{name.replace('_', ' ')} from {before} to {after}"
