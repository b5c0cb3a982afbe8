"""How alike two images are: the cosine of their vectors, and bi-attention between their patches."""

from typing import NamedTuple

from dynfew.base.arrays import class_means, namespace, products, unit
from dynfew.features import Array, Features
from dynfew.model.bi_attention import Attention
from dynfew.model.whitening import Whitening


class Similarity(NamedTuple):
    """Two images have S similarities: the cosine and, if they have patches, the match."""

    whitening: Whitening
    attention: Attention

    def prepared(self, images: Features) -> Features:
        """Whitened and projected, ready to be compared."""
        patches = self.attention.projected(images.patches) if images.has_patches else images.patches
        return Features(self.whitening(unit(images.vector)), patches)

    def __call__(self, a: Features, b: Features) -> Array:
        """Prepared images [..., A] and [..., B] to [..., A, B, S]."""
        found = [products(a.vector, b.vector)]
        if a.has_patches and b.has_patches:
            found.append(self.attention.match(a.patches, b.patches))
        return namespace(a.vector).stack(found, -1)

    def kernel(self, similarities: Array) -> Array:
        """[..., S] to their weighted mean [...], which is 1 for a copy."""
        share = self.attention.share
        return (similarities[..., 0] + share * similarities[..., -1]) / (1 + share)


def distance_between_classes(rows: Array, owners: Array) -> Array:
    """One minus the mean product of two rows [N, d] of different classes. With one class, 1."""
    xp = namespace(rows)
    means = xp.astype(class_means(rows, owners), xp.float64)
    classes = xp.astype(xp.max(owners) + 1, xp.float64)
    total = xp.sum(xp.sum(means, 0) ** 2) - xp.sum(means * means)
    return xp.astype(1 - total / xp.maximum(classes * (classes - 1), 1), xp.float32)
