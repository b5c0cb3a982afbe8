"""Moves examples to another class, and renames or merges classes."""

from dynfew.errors import DynfewError, log
from dynfew.gallery.enrolment.kind import Standing, kind_after
from dynfew.gallery.store.changes import recording
from dynfew.gallery.store.records import INSPECTION, STRANGERS
from dynfew.gallery.store.tables import Ids, Store, chosen
from dynfew.sources.labels import as_label


def relabel(
    store: Store, old: str, to: str | None, ids: Ids | None, to_defect: bool, to_product: bool
) -> int:
    """Returns how many examples moved. With `to` None they become counter-examples.

    A new class has the old one's role, unless a flag gives it another.
    """
    known, roles = store.counts() | store.defects(), store.roles()
    if to_product and (to_defect or store.get("kind") != INSPECTION):
        raise DynfewError("--inspection names a product: it needs an inspection, and no --defects")
    new = STRANGERS if to is None else as_label(to, known.keys() - {old})
    moved = chosen(old, [example.id for example in store.examples(old)], ids)
    if old == new:
        return 0
    was_defect = roles.get(new, roles[old]) == "defect" and not to_product
    to_defect = (to_defect or was_defect) and new != STRANGERS
    keeps_role = STRANGERS not in (old, new) and to_defect == (roles[old] == "defect")
    is_rename = ids is None and new not in known and keeps_role
    # A renamed product is a product still, and needs no flag.
    stays = store.get("kind") == INSPECTION if is_rename or to_product else None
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
        if not store.counts():
            what = "good part" if store.get("kind") == INSPECTION else "class"
            raise DynfewError(f"nothing was changed: the gallery would have no {what} left")
    text, read = store.texts().get(new), store.text_vectors(store.network().backbone)
    if store.get("names") and text and text not in read:
        log.info(f"the name {new!r} counts from the next enrolment, or `enroll --names`")
    return len(moved)
