"""The one rule for a gallery's kind: it is set at the start, and then only a flag changes it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dynfew.errors import DynfewError, some
from dynfew.gallery.store.records import CLASSIFIER, INSPECTION, KIND_OF_ROLE, STRANGERS, UNLABELLED
from dynfew.gallery.store.tables import Store
from dynfew.sources.inspection import DEFECTIVE, GOOD

Roles = Mapping[str, str | None]  # by label; None where the source does not say
_SPOKEN = {CLASSIFIER: "a classifier", INSPECTION: "an inspection"}


class Standing(NamedTuple):
    """A gallery before a change. One whose first enrolment was undone `is_new` again."""

    kind: str = CLASSIFIER
    classes: Collection[str] = ()
    defects: Collection[str] = ()
    is_new: bool = True

    @classmethod
    def of(cls, store: Store) -> "Standing":
        kind, has_lost = store.get("kind"), store.value("SELECT 1 FROM changes WHERE removed")
        is_empty = store.roles().keys() <= {UNLABELLED} and not has_lost
        return cls(kind, store.counts(), store.defects(), is_empty and kind == CLASSIFIER)


def kind_after(
    now: Standing,
    roles: Roles,
    inspection: bool | None = None,
    merged: Collection[str] = (),
    force: bool = False,
) -> str:
    """The kind once photos have gone to these labels. It stops a change that does not fit.

    `inspection` is the flag of this very command, and `merged` has the kinds of the galleries that
    the photos come from.
    """
    defects = [label for label, role in roles.items() if role == "defect"]
    new = [x for x in roles if x not in (*now.classes, *defects, STRANGERS, UNLABELLED)]
    is_only_good = not now.classes and [*map(str.lower, new)] == [GOOD]
    kind = now.kind
    if inspection is not None:
        kind = INSPECTION if inspection else CLASSIFIER
    elif now.is_new and (merged or is_only_good):
        kind = min(merged, default=INSPECTION)
    for other in {*merged} - {kind}:
        raise DynfewError(
            f"nothing was changed: these photos are from {_SPOKEN[other]}, which does not merge "
            f"with {_SPOKEN[kind]}. `enroll --inspection` or `--noinspection` changes a gallery's "
            "kind"
        )
    if kind == CLASSIFIER:
        if now.defects or defects:
            advice = "`remove` or `relabel` them first" if now.defects else "give --inspection"
            raise DynfewError(f"only an inspection has defects: {advice}")
        return kind
    _require_one_role_each(now, new, defects)
    if now.kind == CLASSIFIER and now.classes and not force:
        raise DynfewError(
            f"nothing was changed: this gallery classifies, and {_listed(now.classes)} would "
            "become products, whose like passes as good. If they are all good parts, give --force"
        )
    new = [label for label in new if not roles[label]]  # Another gallery says what its own are.
    if new and not (inspection or is_only_good):
        raise DynfewError(
            f"nothing was changed: this gallery is an inspection, and {_listed(new)} is new. Give "
            "`dynfew enroll` --inspection for another product, --defects for a kind of defect, or "
            "--noinspection to classify from now on"
        )
    if GOOD in map(str.lower, new) and len(new) > 1 and not force:
        raise DynfewError(
            f"nothing was changed: {_listed(new)} would all be products, whose like passes as "
            "good. Give the faulty parts as --defects or, if there are none, --force"
        )
    return kind


def kind_on_return(store: Store, roles: Roles) -> str:
    """For photos that come back with the roles that they had. A new gallery takes their kind."""
    kinds = {KIND_OF_ROLE[role] for role in roles.values() if role in KIND_OF_ROLE}
    return kind_after(Standing.of(store), roles, merged=kinds)


def _require_one_role_each(now: Standing, new: list[str], defects: list[str]) -> None:
    """An answer's label must show whether the part has passed."""
    for label in new:
        if label in (*now.defects, DEFECTIVE):
            raise DynfewError(f"{label!r} is a kind of defect: give --defects")
    for label in defects:
        if label in now.classes or label.lower() == GOOD:
            raise DynfewError(f"{label!r} names good parts, and is no kind of defect")


def _listed(labels: Collection[str]) -> str:
    return some([*map(repr, labels)], 20)
