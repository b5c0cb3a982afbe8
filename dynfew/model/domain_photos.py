"""The photos that show an export its domain."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynfew.base import storage
from dynfew.base.arrays import ranks
from dynfew.base.streams import chunks
from dynfew.errors import DynfewError, log
from dynfew.features import Features
from dynfew.images.reading import ImageLike
from dynfew.model.classes.head import ClassHead
from dynfew.model.classifier import Classifier
from dynfew.model.domain import Domain, Measured
from dynfew.model.model import Model
from dynfew.model.similarity import Similarity
from dynfew.model.tuning import ShotTuning, shipped
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.sources.inputs import path_of

DOMAIN_FILE = "domain.npz"
# A request matches each of its images with all of them, and more add little.
FEWEST_PHOTOS, MOST_PHOTOS = 5, 32


class DomainPhotos(NamedTuple):
    source: str  # in words
    images: Features  # prepared by the model's similarity


def chosen(
    model: Model,
    unlabelled: Sequence[ImageLike] | None,
    trained: Classifier | str | os.PathLike[str] | None,
) -> DomainPhotos | None:
    """The `unlabelled` ones, or else those of a gallery's fit or of a work directory."""
    if unlabelled is not None:
        if len(found := _sample(model, unlabelled)) < FEWEST_PHOTOS:
            raise DynfewError(
                f"--unlabelled has {len(found)} different photo(s) that can be read: give at "
                f"least {FEWEST_PHOTOS} and better 20, of several classes"
            )
        return _prepared("unlabelled photos", model, Features.stack(found))
    if isinstance(trained, Classifier):
        return _of_gallery(trained)
    if trained and (path := Path(trained, DOMAIN_FILE)).exists():
        meta, arrays = storage.unpack(path)
        if meta["backbone"] == model.fingerprint:  # An unfinished run may have changed it since.
            return _prepared("the training photos", model, Features(**arrays))
    return None


def _of_gallery(classifier: Classifier) -> DomainPhotos | None:
    """One class cannot show how far apart classes lie."""
    head = classifier.head
    if not isinstance(head, ClassHead) or len(counts := head.members.counts) < 2:
        return None
    rng, patches = np.random.default_rng(0), head.landmarks.patches
    # Each class's first example, and then each second. Landmarks are chosen in that way too.
    places = ranks(np.repeat(np.arange(len(counts)), counts))
    rows = np.lexsort((rng.random(len(places)), places))[: min(MOST_PHOTOS, len(patches))]
    images = head.members.examples.vector[rows], rng.permutation(patches)[: len(rows)]
    return DomainPhotos("the gallery's examples", Features(*images))


def keep_in(workdir: Path, model: Model, images: Sequence[ImageLike]) -> None:
    """For the `model` that was just trained there, on these images."""
    found = Features.stack(_sample(model, images)).compact()
    arrays = {"vector": found.vector, "patches": found.patches}
    storage.save(workdir / DOMAIN_FILE, {"backbone": model.fingerprint}, arrays)


def domain_of(model: Model, similarity: Similarity, photos: DomainPhotos | None) -> Domain | None:
    """A guess goes by the default backbone's own features, which training changes."""
    calibration, guess = ShotTuning.load()
    if photos:
        return Measured.of(similarity, photos.images, calibration)
    return guess if model.tuning is shipped(DEFAULT_BACKBONE) else None


def _sample(model: Model, images: Sequence[ImageLike]) -> list[Features]:
    """Different photos at random. They are embedded exactly: 8 bits would shift their mean."""
    order, found = np.random.default_rng(0).permutation(len(images)), dict[str, Features]()
    for some in chunks((images[row] for row in order), 8):
        items = model.embedder(exact=True)(some, cached=False, quiet=True)
        for image, item in zip(some, items, strict=True):
            if item.features:
                found[item.digest] = item.features
            else:
                log.warning(f"left out {path_of(image) or 'an image'}: {item.error}")
        if len(found) >= MOST_PHOTOS:
            break
    return [*found.values()][:MOST_PHOTOS]


def _prepared(source: str, model: Model, images: Features) -> DomainPhotos:
    similarity = model.verifier(images.patches.shape[1:]).similarity
    return DomainPhotos(source, similarity.prepared(images))
