"""A gallery's classes. A class keeps its id when it is renamed."""

from dynfew.gallery.store.records import CLASSIFIER, INSPECTION, PILE, STRANGERS
from dynfew.gallery.store.tables import IN_USE, Store

# The role of a new class in each kind of gallery.
_ROLES = {CLASSIFIER: "ordinary", INSPECTION: "good"}


def named(store: Store, label: str, in_use: bool = False) -> list[int]:
    """The ids of the classes with this label, or only of those `in_use`, which come first.

    There are several if a class was renamed to the label of one that only the history remembers.
    """
    query = f"""SELECT id FROM classes WHERE label = ? AND {IN_USE} >= ?
        ORDER BY {IN_USE} DESC, id"""
    return store.column(query, label, in_use)


def find_or_add(store: Store, label: str, is_defect: bool = False) -> int:
    """A class that only the history remembers is used again if it had the same role."""
    if in_use := named(store, label, in_use=True):
        return in_use[0]
    query = "SELECT min(id) FROM classes WHERE label = ? AND (role = 'defect') = ?"
    if not store.value(query, label, is_defect):
        role = "defect" if is_defect else "strangers" if label == STRANGERS else _ROLES[CLASSIFIER]
        store.run("INSERT INTO classes (label, role) VALUES (?, ?)", (label, role))
    return int(store.value(query, label, is_defect))


def of_example(store: Store, example: int) -> int | None:
    """None if the example is not in the gallery."""
    return store.value("SELECT class FROM examples WHERE id = ?", example)


def is_defect(store: Store, class_id: int | None) -> bool:
    return bool(store.value("SELECT role = 'defect' FROM classes WHERE id = ?", class_id))


def update(store: Store) -> None:
    """After a change: forgets unused classes, and gives the others the role of its kind."""
    store.run(
        f"""DELETE FROM classes WHERE id != {PILE} AND NOT {IN_USE} AND id NOT IN (
            SELECT coalesce(old_class, 0) FROM moves UNION SELECT coalesce(new_class, 0) FROM moves
            UNION SELECT class FROM edits WHERE field = 'description'
        )"""
    )
    store.run("DELETE FROM edits WHERE class NOT IN (SELECT id FROM classes)")
    store.run(
        """DELETE FROM texts WHERE NOT EXISTS (
            SELECT 1 FROM classes WHERE text IN (label, description)
        ) AND NOT EXISTS (SELECT 1 FROM edits WHERE text IN (old, new))"""
    )
    # A class that is out of use keeps its role, from which `redo` knows what it was.
    query = f"UPDATE classes SET role = ? WHERE role IN (?, ?) AND {IN_USE}"
    store.run(query, (_ROLES[store.get("kind")], *_ROLES.values()))
