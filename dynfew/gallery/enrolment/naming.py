"""Turns the words that stand for classes into vectors. Only an enrolment runs the text tower."""

import contextlib
import re
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from dynfew.backbones.weights import catalogue
from dynfew.errors import DynfewError, log, some
from dynfew.gallery.advice import FEW_EXAMPLES
from dynfew.gallery.store.database import NoGalleryError
from dynfew.gallery.store.records import CLASSIFIER
from dynfew.gallery.store.tables import Store, transaction
from dynfew.model.model import Model


def require_text_tower(model: Model) -> None:
    if not catalogue.with_text_tower(model.spec):
        raise DynfewError(
            f"names and descriptions need SigLIP 2's text tower, which does not suit the backbone "
            f"{catalogue.public_name(model.spec)}: give --backbone=siglip2_base"
        )


def new_vectors(
    path: Path, model: Model, names: bool | None, added: Mapping[str, str | None]
) -> dict[str, np.ndarray]:
    """For the texts that lack one, once these labels are `added` with their descriptions, if any.

    `names` is None to keep the gallery's setting.
    """
    texts: dict[str, str] = {}
    stored: Iterable[str] = ()
    with contextlib.suppress(NoGalleryError), transaction(path) as store:
        texts, stored = store.texts(), store.text_vectors(model.fingerprint)
        names = store.get("names") if names is None else names
    if not (names and catalogue.with_text_tower(model.spec)):
        return {}
    texts |= {label: text or texts.get(label, label) for label, text in added.items()}
    lacking = sorted({*texts.values()} - {*stored})
    return dict(zip(lacking, model.text_vectors(lacking), strict=True)) if lacking else {}


def advise(store: Store, model: Model) -> None:
    """Says where names would probably help, and where they have stopped counting."""
    counts, has_tower = store.counts(), catalogue.with_text_tower(model.spec)
    if store.get("names") and not has_tower:
        left_out = some([repr(label) for label, count in counts.items() if not count])
        note = f", and the classes without photos cannot be an answer: {left_out}"
        log.warning(f"names do not count on this backbone{note if left_out else ''}")
    was_chosen = store.value("SELECT 1 FROM settings WHERE name = 'names'")
    if has_tower and not was_chosen and store.get("kind") == CLASSIFIER and counts:
        words = sum(bool(re.search(r"[^\W\d_]{3}", label)) for label in counts)
        if statistics.median(counts.values()) <= FEW_EXAMPLES and 2 * words > len(counts):
            log.info(
                "with so few photos a class, --names may help: it adds what the labels say "
                f"(a download of {has_tower.text_download}). --nonames ends this note"
            )
