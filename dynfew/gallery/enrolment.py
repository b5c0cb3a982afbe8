"""Adds images to a gallery: the slow work first, then one transaction."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from dynfew.backbones.embedder import Embedded, Embedder
from dynfew.data import images
from dynfew.errors import DynfewError, log
from dynfew.gallery.changes import Enrolment, Offer, Plan, plan
from dynfew.gallery.store import NoGalleryError, Store, transaction
from dynfew.model.classifier import Enrolled, Enroller
from dynfew.model.network import Network, open_network
from dynfew.settings import DEFAULT_ACCEPT_RATE


def refit(store: Store, network: Network) -> Enrolled:
    enroller = Enroller(network.head, trained=bool(network.trained_on))
    return enroller(store.features(), store.get("accept_rate"))


def warn_of_prior(enrolled: Enrolled) -> None:
    if enrolled.fit.prior:
        log.warning(
            f"the gallery is too small to calibrate ({enrolled.fit.prior}), so `known` and the "
            "probabilities rest on a prior"
        )


def enroll(
    path: Path,
    offers: Sequence[Offer],
    *,
    model: str | os.PathLike[str] | None,
    backbone: str | None,
    sync: bool,
    only: frozenset[str] | None,
    accept_rate: float | None,
    exact: bool,
    dry_run: bool,
) -> Enrolment:
    """With `sync`, the classes in `only`, or else all classes, come to mirror the offers."""
    stored, fingerprint, enrolled = None, None, {}
    with contextlib.suppress(NoGalleryError), transaction(path) as store:
        stored, fingerprint = store.get("network"), store.get("backbone")
        enrolled = store.labels_by_digest()
    asked = model is not None or backbone is not None
    network = open_network(model, backbone) if asked or not stored else Network.load(stored)
    _require_backbone(path, fingerprint, network)
    embedded = _embed_new(offers, enrolled, Embedder(network.backbone, exact=exact))

    def plan_against(present: dict[str, str]) -> Plan:
        # An image that another process removed meanwhile was not embedded, and stays removed.
        usable = [o for o in offers if o.error or o.digest in present or o.digest in embedded]
        return plan(present, usable, (only or frozenset(present.values())) if sync else frozenset())

    changes = plan_against(enrolled)
    if not dry_run and (stored or changes.add):
        with transaction(path, write=True, create=True) as store:
            _require_backbone(path, store.get("backbone"), network)
            if model is None and (current := store.get("network")):
                network = Network.load(current, network.backbone)
            changes = plan_against(store.labels_by_digest())
            _apply(store, changes, embedded)
            _update(store, network, accept_rate)
    for line in changes.conflicts:
        log.warning(line)
    for line in changes.unreadable:
        log.error(f"cannot read {line}")
    return changes.summary()


def _require_backbone(path: Path, fingerprint: str | None, network: Network) -> None:
    if fingerprint not in (None, network.backbone.fingerprint()):
        raise DynfewError(
            f"{path} holds features from another backbone, or from other weights of it, and the "
            "two cannot be compared: enrol into a new gallery"
        )


def _embed_new(
    offers: Sequence[Offer], enrolled: dict[str, str], embedder: Embedder
) -> dict[str, Embedded]:
    """Fills in each offer's digest or error, and embeds the images that the gallery lacks."""
    for offer in offers:
        try:
            offer.digest = images.digest(images.encoded(offer.image))
        except images.UnreadableImageError as error:
            offer.error = str(error)
    new = {o.digest: o.image for o in offers if not o.error and o.digest not in enrolled}
    results = dict(
        zip(new, embedder(list(new.values()), cached=True, thumbnails=True), strict=True)
    )
    for offer in offers:
        if result := results.get(offer.digest):
            changed = result.digest != offer.digest
            offer.error = result.error or ("it changed while it was read" if changed else None)
    return results


def _apply(store: Store, changes: Plan, embedded: dict[str, Embedded]) -> None:
    for offer in changes.add:
        result = embedded[offer.digest]
        assert result.features is not None
        store.add(offer.digest, offer.label, offer.path, result.features, result.thumbnail)
    for offer in changes.relabel:
        store.relabel(offer.digest, offer.label, offer.path)
    for digest in changes.drop:
        store.drop(digest)
    if changes.add or changes.relabel or changes.drop:
        store.mark_stale()


def _update(store: Store, network: Network, accept_rate: float | None) -> None:
    """Writes only what differs, so that a repeated enrolment leaves the file as it was."""
    settings = {
        "network": network.to_bytes(),
        "backbone": network.backbone.fingerprint(),
        "accept_rate": accept_rate or store.get("accept_rate") or DEFAULT_ACCEPT_RATE,
    }
    for name, value in settings.items():
        if store.get(name) != value:
            store.set(name, value)
            store.mark_stale()
    if store.get("fit") is None and store.counts():
        enrolled = refit(store, network)
        store.set("fit", enrolled.to_bytes())
        warn_of_prior(enrolled)
