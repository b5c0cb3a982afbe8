"""Which model an enrolment leaves a gallery with, and what must be embedded again for it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dynfew.backbones.weights import catalogue
from dynfew.errors import DynfewError, log, some
from dynfew.gallery.features import best_source
from dynfew.gallery.store.changes import Recorder
from dynfew.gallery.store.records import UNLABELLED
from dynfew.gallery.store.tables import Store, StoredNetwork, now, transaction
from dynfew.images.reading import ImageLike
from dynfew.model.model import Model
from dynfew.model.opening import MODEL_FILE, open_model
from dynfew.sources.labels import as_text

NO_MODEL = "none"


class Switch(NamedTuple):
    model: Model
    backbone_name: str
    model_name: str | None

    def commit(self, store: Store, change: Recorder, is_asked: bool) -> None:
        """Unless it `is_asked` for, it yields to a process that has made the gallery meanwhile."""
        data, is_new = self.model.to_bytes(), store.get("network") is None
        if is_new:
            store.set("created", now())
        if is_new or (is_asked and data != store.archive(store.network().archive)):
            names = self.backbone_name, self.model_name
            change.set("network", store.add_network(data, self.model.fingerprint, *names))


def asked_for(
    workdir: str | os.PathLike[str] | None,
    backbone: str | None,
    stored: StoredNetwork | None,
    present: Model | None,
    offered: Model | None = None,
) -> Switch | None:
    """None if the gallery keeps its `present` model, which is `stored` under these names.

    A new gallery takes the model that a gallery in its sources has `offered`.
    """
    if offered and not stored and workdir is None and backbone is None:
        return Switch(
            offered, catalogue.public_name(offered.spec), "merged" if offered.head_weights else None
        )
    if stored and workdir is None and backbone is None:
        return None
    is_taken_off = workdir in ("", NO_MODEL) and not Path(NO_MODEL, MODEL_FILE).exists()
    workdir = None if is_taken_off else workdir
    if stored and present and workdir is None and backbone is None:
        if (model := present.untrained()).spec == present.spec:
            model.fingerprint = present.fingerprint
    else:
        model = open_model(workdir, backbone)
    name = catalogue.public_name(model.spec)
    if stored and present and stored.backbone == model.fingerprint:
        if (workdir is None and not is_taken_off) or model.to_bytes() == present.to_bytes():
            return None
        name = stored.backbone_name
    elif stored and stored.model_name and workdir is None and not is_taken_off:
        log.warning(f"the model {stored.model_name} belongs to the old backbone, and is taken off")
    model_name = None if workdir is None else as_text(Path(workdir).resolve().name)
    return Switch(model.borrowing(present), name, model_name)


def lacking(
    path: Path, leaving: set[int], backbone: str, at_hand: Mapping[str, ImageLike]
) -> dict[str, ImageLike]:
    """By digest, the best source of each example that stays and lacks this backbone's features.

    Examples that have a vector and no patches gain them only if all of their photos are found.
    """
    with transaction(path) as store:
        patches = store.embedded(backbone)
        pictures = {
            example: store.embeddable_picture(example.id)
            for example in store.all_examples()
            if example.id not in leaving and not patches.get(example.id)
        }
    sources = {e: best_source(e, picture, at_hand) for e, picture in pictures.items()}
    lost = [e for e, source in sources.items() if _is_lost(source) and e.label != UNLABELLED]
    if stuck := [each.path or f"example {each.id}" for each in lost if each.id not in patches]:
        raise DynfewError(
            f"{path} keeps its backbone: it was made when galleries held only thumbnails, "
            f"and the photos of {len(stuck)} example(s) are gone or changed ({some(stuck, 3)}). "
            "Give the photos in the same command, or remove those examples"
        )
    return {
        example.digest: source
        for example, source in sources.items()
        if not _is_lost(source) and not (lost and example.id in patches)
    }


def _is_lost(source: ImageLike) -> bool:
    return isinstance(source, bytes) and not source
