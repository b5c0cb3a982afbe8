"""The features that a fit needs: those that a gallery has stored, and the making of the rest."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.gallery.store.records import StoredExample
from dynfew.gallery.store.tables import Store
from dynfew.images import reading
from dynfew.images.moving import moved
from dynfew.images.reading import ImageLike, Region
from dynfew.model.model import Model

# Each kind of features is stored under the backbone's fingerprint with its suffix. The last two
# are of an example's moved copies, one after the other.
PLAIN, TILED, MOVED, TURNED = "", "-fine", "-moved", "-turned"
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
    """One `kind` of features for some examples."""

    def __init__(
        self, store: Store, examples: Sequence[StoredExample], backbone: str, kind: str = PLAIN
    ) -> None:
        self.examples, self.kind, self._name = examples, kind, backbone + kind
        stored = store.embedded(self._name)
        self.held = [example for example in examples if example.id in stored]
        self.stored = store.features([e.id for e in self.held], self._name) if self.held else None
        lacking = (example for example in examples if example.id not in stored)
        # Each with its stored picture.
        self.lacking = {e: store.embeddable_picture(e.id) for e in lacking}
        self._made: dict[int, Features] = {}

    def complete(
        self, model: Model, at_hand: Mapping[str, ImageLike], exact: bool
    ) -> Features | None:
        """A row for each example, or for each of its copies. None if there are no examples."""
        features, count = self.stored, COPIES.get(self.kind, 1)
        if self.lacking:
            sources = [
                image
                for example, picture in self.lacking.items()
                for image in self._images(example, best_source(example, picture, at_hand))
            ]
            items = model.embedder(exact, self.kind != PLAIN)(sources, cached=False)
            for example in self.lacking:
                own = [next(items) for _ in range(count)]
                if errors := [item.error for item in own if item.error]:
                    raise DynfewError(f"cannot read example {example.id} again: {errors[0]}")
                self._made[example.id] = Features.concatenate(
                    [Features(*x.features.compact()[:2]) for x in own if x.features]
                )
            rows = {e.id: self.stored.take(n) for n, e in enumerate(self.held) if self.stored}
            rows |= self._made
            features = Features.stack([rows[example.id] for example in self.examples])
        if features is None or count == 1:
            return features
        total, (vector, patches, _) = count * len(self.examples), features
        return Features(vector.reshape(total, -1), patches.reshape(total, -1, patches.shape[2]))

    def save(self, store: Store) -> None:
        for example, features in self._made.items():
            store.put_features(example, self._name, features)

    def _images(self, example: StoredExample, source: ImageLike) -> list[ImageLike]:
        if self.kind not in COPIES:
            return [source]
        image = reading.decode(reading.encoded(source), 2 * reading.PICTURE_SIDE)
        count = COPIES[self.kind]
        image.thumbnail((4 * reading.PICTURE_SIDE,) * 2)
        first = count * self.examples.index(example)
        return [np.asarray(moved(image, first + n, self.kind == TURNED)) for n in range(count)]
