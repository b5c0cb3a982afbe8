"""Stops a change whose new class could end an inspection by accident."""

from collections.abc import Collection, Mapping

import numpy as np

from dynfew.backbones.weights.catalogue import RECORDS
from dynfew.base.arrays import unit
from dynfew.errors import DynfewError, some
from dynfew.gallery.store.classes import CLASSIFIER, INSPECTION
from dynfew.gallery.store.records import STRANGERS, UNLABELLED
from dynfew.gallery.store.tables import Store
from dynfew.sources.inspection import is_called_defective, is_called_good

# This many examples are from a production line if each patch is this like the one at its place in
# another example, or their vectors are this near.
_ENOUGH, _PATCHES_AGREE, _VECTORS_AGREE = 5, 0.5, 0.92


def require_clear(store: Store, roles: Mapping[str, str | None], inspection: bool | None) -> None:
    """Before photos go to these labels, with any role that was given for them.

    `inspection` is what the user has said in this very command.
    """
    present = store.roles()
    for label, role in roles.items():
        if label in present and (role == "defect") != (present[label] == "defect"):
            what = "no kind of defect" if role == "defect" else "a kind of defect: give --defects"
            raise DynfewError(f"{label!r} is {what}")
    inspects = store.get("chosen_kind") == INSPECTION if inspection is None else inspection
    require_fitting_names({x: role for x, role in roles.items() if x not in present}, inspects)
    is_classifier = store.counts() and store.get("kind") == CLASSIFIER and not inspection
    if is_classifier and "defect" in roles.values():
        raise DynfewError("only an inspection has defects")
    if inspection and store.get("kind") == CLASSIFIER:
        require_fitting_names(dict.fromkeys(store.counts()), True)
    if inspection is False and "defect" in {*present.values(), *roles.values()}:
        raise DynfewError("only an inspection has defects: `remove` or `relabel` them first")
    new = [
        x
        for x, role in roles.items()
        if x not in (*present, STRANGERS, UNLABELLED) and role != "defect"
    ]
    if new and inspection is None and store.counts() and _is_meant_as_inspection(store, new):
        raise DynfewError(
            f"nothing was changed: this gallery inspects {some([*map(repr, store.counts())])}, and "
            f"{some([*map(repr, new)])} is new. Give `dynfew enroll` --inspection for another "
            "product, --defects for a kind of defect, or --noinspection to classify from now on"
        )


def require_clear_return(store: Store, roles: Mapping[str, str | None]) -> None:
    """Before photos come back with the roles that they had. A product may rejoin an inspection."""
    were_products = store.get("chosen_kind") == INSPECTION and "ordinary" not in roles.values()
    require_clear(store, roles, were_products or None)


def require_fitting_names(roles: Mapping[str, str | None], inspects: bool) -> None:
    """A refused part must not read as good, and faulty parts must not pass as a product."""
    for label, role in roles.items():
        name = label.rpartition("/")[2]
        if role == "defect" and is_called_good(name):
            raise DynfewError(
                f"{label!r} cannot be a kind of defect: a refused part would be called so"
            )
        if inspects and role not in ("defect", "strangers") and is_called_defective(name):
            raise DynfewError(
                f"an inspection's classes are good parts, which {label!r} does not sound like: "
                "give its photos as --defects, or another name"
            )


def _is_meant_as_inspection(store: Store, new: Collection[str]) -> bool:
    """A gallery of one class may also be a classifier that has only begun."""
    if store.get("chosen_kind") or store.get("kind") == CLASSIFIER:
        return bool(store.get("kind") == INSPECTION)
    [label] = store.counts()
    if is_called_good(label) or any(map(is_called_defective, new)):
        return True
    network = store.network()
    ids = [*store.embedded(network.backbone, label)][: 4 * _ENOUGH]
    if len(ids) < _ENOUGH or network.backbone_name not in RECORDS:
        return False
    features = store.features(ids, network.backbone)
    vectors = unit(features.vector)
    if features.has_patches:
        patches = unit(features.patches.astype(np.float32))
        if np.vecdot(patches[1:], patches[:-1]).mean() >= _PATCHES_AGREE:
            return True
    return bool(np.vecdot(vectors[1:], vectors[:-1]).mean() >= _VECTORS_AGREE)
