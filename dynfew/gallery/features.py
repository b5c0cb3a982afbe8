"""The features that a fit needs: those that a gallery has stored, and the making of the rest."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dynfew.base.streams import chunks
from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.gallery.store.records import StoredExample
from dynfew.gallery.store.tables import Store
from dynfew.images import reading
from dynfew.images.miniature import SIDE, miniature
from dynfew.images.moving import moved
from dynfew.images.reading import ImageLike, Region
from dynfew.model.model import Model

# Each kind of features is stored under the backbone's fingerprint with its suffix. The last two
# are of an example's moved copies, one after the other.
PLAIN, TILED, MOVED, TURNED = "", "-fine", "-moved", "-turned"
_MINIATURES = "-miniatures"  # after any of those; their pixels are stored as the vector
COPIES = {MOVED: 2, TURNED: 6}


def best_source(
    example: StoredExample, picture: bytes, at_hand: Mapping[str, ImageLike]
) -> ImageLike:
    """The original, if it is `at_hand` by digest or unchanged in its place, or else the picture."""
    if example.digest in at_hand:
        return at_hand[example.digest]
    if example.path is None:
        return picture
    # A defect's box only marks a spot, and its digest is of the whole photo.
    regions = [Region(Path(example.path), example.box)] if example.box else []
    originals: list[ImageLike] = [*regions, example.path]
    return next((each for each in originals if reading.has_digest(each, example.digest)), picture)


class FeatureTable:
    """One `kind` of features for some examples, with the miniatures of their stored pictures."""

    def __init__(
        self, store: Store, examples: Sequence[StoredExample], backbone: str, kind: str = PLAIN
    ) -> None:
        self.examples, self.kind = examples, kind
        self._names = backbone + kind, backbone + kind + _MINIATURES
        self._stored = [_stored(store, examples, name) for name in self._names]
        self.stored, self.lacking = (
            self._stored[0],
            [e for e in examples if e not in self._stored[0]],
        )
        self._pictures = {e: store.embeddable_picture(e.id) for e in self.lacking}
        self._shown = {e: store.picture(e.id) for e in examples if e not in self._stored[1]}
        self._made: list[tuple[int, str, Features]] = []

    def complete(
        self, model: Model, at_hand: Mapping[str, ImageLike], exact: bool
    ) -> Features | None:
        """A row for each example, or for each of its copies. None if there are no examples."""
        if not self.examples:
            return None
        count, sources = COPIES.get(self.kind, 1), []
        for example, picture in self._pictures.items():
            sources += self._images(example, best_source(example, picture, at_hand))
        embedder = model.embedder(exact, self.kind != PLAIN) if sources else None
        for example, own in zip(
            self._pictures,
            chunks(embedder(sources, cached=False) if embedder else (), count),
            strict=True,
        ):
            if errors := [item.error for item in own if item.error]:
                raise DynfewError(f"cannot read example {example.id} again: {errors[0]}")
            self._add(
                0, example, Features.concatenate([x.features.compact() for x in own if x.features])
            )
        size = model.spec.image_size * (1 if self.kind == PLAIN else 2)
        for example, shown in self._shown.items():
            try:
                images = [
                    reading.decode(reading.encoded(x)) for x in self._images(example, shown or b"")
                ]
            except reading.UnreadableImageError:  # The gallery then does without colour.
                continue
            pixels = np.array([reading.pixels(x, size, model.spec.resample) for x in images])
            self._add(1, example, Features.of_vectors(np.float32(miniature(pixels)).ravel()))
        self._pictures, self._shown, total = {}, {}, count * len(self.examples)
        vector, patches, _ = Features.stack([Features(*self.stored[e][:2]) for e in self.examples])
        patches = patches.reshape(total, patches.shape[1] // count, patches.shape[2])
        found = Features(vector.reshape(total, -1), patches)
        if len(self._stored[1]) < len(self.examples):
            return found
        small = np.array([self._stored[1][example].vector for example in self.examples], np.uint8)
        return found._replace(miniature=small.reshape(total, SIDE, SIDE, 3))

    def save(self, store: Store) -> None:
        for made in self._made:
            store.put_features(*made)

    def _add(self, part: int, example: StoredExample, features: Features) -> None:
        self._stored[part][example] = features
        self._made.append((example.id, self._names[part], features))

    def _images(self, example: StoredExample, source: ImageLike) -> list[ImageLike]:
        if self.kind not in COPIES:
            return [source]
        image = reading.decode(reading.encoded(source), 2 * reading.PICTURE_SIDE)
        count = COPIES[self.kind]
        image.thumbnail((4 * reading.PICTURE_SIDE,) * 2)
        first = count * self.examples.index(example)
        return [np.asarray(moved(image, first + n, self.kind == TURNED)) for n in range(count)]


def _stored(
    store: Store, examples: Sequence[StoredExample], name: str
) -> dict[StoredExample, Features]:
    held = store.embedded(name)
    return {e: store.features([e.id], name).take(0) for e in examples if e.id in held}
