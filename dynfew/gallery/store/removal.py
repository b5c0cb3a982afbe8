"""Deletes examples and classes for good, with every trace of them in the history."""

from collections.abc import Collection

from dynfew.gallery.store import classes, dropped
from dynfew.gallery.store.changes import log_change, settle
from dynfew.gallery.store.database import NEEDS_VACUUM
from dynfew.gallery.store.records import STRANGERS, UNLABELLED
from dynfew.gallery.store.tables import Ids, Store, chosen, no_such_class, now


def remove(store: Store, label: str, ids: Ids | None) -> tuple[int, set[str]]:
    """Removes a class, or its examples with these `ids`. Gives their number and their digests.

    Examples that wait to come back to the class count among its own.
    """
    enrolled = {example.id: example for example in store.all_examples()}
    present = {example.id for example in enrolled.values() if example.label == label}
    query = f"SELECT example FROM ({dropped.WAITING}) JOIN classes ON id = class WHERE label = ?"
    waiting = {*store.column(query, label)}
    is_remembered = label not in (UNLABELLED, STRANGERS) and classes.named(store, label)
    if not (present or waiting or is_remembered):
        raise no_such_class(label, [*store.counts(), *store.defects()])
    doomed = {*chosen(label, present | waiting, ids)}
    if ids is not None and not doomed:
        return 0, set()
    count = len((present or waiting) if ids is None else doomed)
    waiting_digests = dropped.digests(store)
    digests = {enrolled[example].digest for example in doomed & present}
    digests |= {waiting_digests[example] for example in doomed & waiting_digests.keys()}
    # A photo that was dropped and then enrolled again has a second id.
    doomed |= {example for example, digest in waiting_digests.items() if digest in digests}
    for example in doomed:
        store.delete_example(example)
        store.run("DELETE FROM moves WHERE example = ?", (example,))
    is_described = ids is None and label in store.descriptions()
    if ids is None and label != UNLABELLED:
        _erase_from_history(store, classes.named(store, label))
    if count or is_described:  # Else the class was only a name in the history.
        log_change(store, now(), "remove", {}, count or 1)
    store.set(NEEDS_VACUUM, now())
    settle(store)
    query = "UPDATE changes SET led_to = ? WHERE id = (SELECT max(id) FROM changes WHERE removed)"
    if count or is_described:
        store.run(query, (store.answering_state(),))
    return count, digests


def _erase_from_history(store: Store, removed: Collection[int]) -> None:
    """Rewrites the history of other classes' examples as if they had never been in `removed`.

    From an example's present class, `undo` would walk back through the done moves, and `redo`
    forward through the undone ones. Each walk skips the moves that would lead into `removed`.
    """
    ids = ", ".join(map(str, removed))
    store.run(f"UPDATE classes SET description = NULL WHERE id IN ({ids})")
    store.run(f"DELETE FROM edits WHERE class IN ({ids})")
    query = f"SELECT DISTINCT example FROM moves WHERE old_class IN ({ids}) OR new_class IN ({ids})"
    for example in store.column(query):
        # An earlier path may hold the class's name.
        store.run("DELETE FROM relocations WHERE example = ?", (example,))
        for state, order, start, end in (
            ("done", "DESC", "new_class", "old_class"),
            ("undone", "ASC", "old_class", "new_class"),
        ):
            here, row = classes.of_example(store, example), "example = ? AND change = ?"
            steps = store.run(
                f"""SELECT change, {end} FROM moves JOIN changes ON change = id
                    WHERE example = ? AND state = ? ORDER BY change {order}""",
                (example, state),
            )
            for change, there in steps.fetchall():
                if there in removed or there == here:
                    store.run(f"DELETE FROM moves WHERE {row}", (example, change))
                else:
                    store.run(f"UPDATE moves SET {start} = ? WHERE {row}", (here, example, change))
                    here = there
