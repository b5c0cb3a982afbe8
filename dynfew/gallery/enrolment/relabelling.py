"""Moves examples to another class, and renames or merges classes."""

from dynfew.errors import log
from dynfew.gallery.enrolment.kind import Standing, kind_after
from dynfew.gallery.store.changes import recording
from dynfew.gallery.store.records import INSPECTION, STRANGERS
from dynfew.gallery.store.tables import Ids, Store, chosen
from dynfew.sources.labels import as_label


def relabel(store: Store, old: str, to: str, ids: Ids | None, to_defect: bool) -> int:
    """Returns how many examples moved. A new class has the old one's role, unless `to_defect`."""
    known, roles = store.counts() | store.defects(), store.roles()
    new = as_label(to, known.keys() - {old})
    moved = chosen(old, [example.id for example in store.examples(old)], ids)
    if old == new:
        return 0
    to_defect = to_defect or roles.get(new, roles[old]) == "defect"
    keeps_role = old != STRANGERS and to_defect == (roles[old] == "defect")
    is_rename = ids is None and new not in known and keeps_role
    # A renamed product is a product still, and needs no flag.
    stays = store.get("kind") == INSPECTION if is_rename else None
    kind_after(Standing.of(store), {new: "defect" if to_defect else None}, stays)
    description = store.descriptions().get(old)
    with recording(store, "relabel") as change:
        if is_rename:
            change.rename(old, new)
            if description == old:  # It stood for the name.
                change.describe(new, new)
        else:
            for example in moved:
                change.move(example, new, to_defect)
            if ids is None:  # A description would keep the emptied class alive.
                change.describe(old, None)
                if description not in (None, old):
                    log.warning(f"{new!r} does not take over the description of {old!r}")
    if store.get("names") and store.texts().get(new) not in {
        None,
        *store.text_vectors(store.network().backbone),
    }:
        log.info(f"the name {new!r} counts from the next enrolment, or `enroll --names`")
    return len(moved)
