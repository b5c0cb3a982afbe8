"""What a backbone makes of an image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# A NumPy array or a TensorFlow tensor.
Array = Any


class _Parts(NamedTuple):
    vector: Array
    patches: Array
    miniature: Array


class Features(_Parts):
    """The whole image as a `vector` [..., d], and a square grid of `patches` [..., L, k].

    Only a patch's direction counts, so it may be float32 or int8. L is 0 where there are none.
    A gallery also reads the image's `miniature`, uint8 [..., G, G, 3]. G is 0 where there is none.
    """

    def __new__(cls, vector: Array, patches: Array, miniature: Array = None) -> "Features":
        miniature = vector[..., :0, None, None] if miniature is None else miniature
        return super().__new__(cls, vector, patches, miniature)

    @classmethod
    def of_vectors(cls, vector: Array) -> "Features":
        return cls(vector, vector[..., :0, None][..., :0])

    def without_patches(self) -> "Features":
        return self._replace(patches=self.patches[..., :0, :0])

    @classmethod
    def stack(cls, items: Sequence["Features"]) -> "Features":
        return cls._joined(np.stack, items)

    @classmethod
    def concatenate(cls, items: Sequence["Features"]) -> "Features":
        return cls._joined(np.concat, items)

    @classmethod
    def _joined(cls, join: Any, items: Sequence["Features"]) -> "Features":
        """Patches and miniatures are left out unless every image has them."""
        vectors, patches, miniatures = zip(*items, strict=True)
        found = cls.of_vectors(join(vectors))
        if all(item.has_patches for item in items):
            found = found._replace(patches=join(patches))
        if all(item.has_miniature for item in items):
            found = found._replace(miniature=join(miniatures))
        return found

    @property
    def has_patches(self) -> bool:
        return bool(self.patches.shape[-2])

    @property
    def has_miniature(self) -> bool:
        return bool(self.miniature.shape[-3])

    def take(self, rows: Any) -> "Features":
        """Indexes the leading dimensions."""
        return Features(*(part[rows] for part in self))

    def compact(self) -> "Features":
        """With patches as int8, which is how examples are stored."""
        largest = np.abs(self.patches).max(-1, keepdims=True, initial=1e-12)
        return self._replace(patches=np.round(self.patches * (127 / largest)).astype(np.int8))
