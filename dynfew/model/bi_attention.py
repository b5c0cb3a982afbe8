"""The default head's bi-attention. Ke's own, with softmax and projections, is in `papers`."""

import math
from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import dense, namespace, outer_sizes, products, unit
from dynfew.features import Array


def centre_weights(count: int, focus: float) -> np.ndarray:
    """[count] for a square grid, summing to 1. People put what they mean in the middle.

    A patch weighs exp(−focus · r²), where r is 1 at the middle of an edge.
    """
    side = math.isqrt(count)
    place = (2 * np.arange(side, dtype=np.float32) + 1) / max(side, 1) - 1
    weights = np.exp(-focus * (place[:, None] ** 2 + place**2)).ravel()
    return weights / weights.sum()


def directions(patches: Array) -> Array:
    """Patches of either dtype as float32 of length 1."""
    xp = namespace(patches)
    return unit(xp.astype(patches, xp.float32))


def best_matches(a: Array, b: Array) -> tuple[Array, Array]:
    """Each patch attends to its best match in the other image.

    Unit-length patches [..., A, L, k] and [..., B, L, k] give the cosines of `a`'s patches
    [..., A, L, B] and of `b`'s [..., A, B, L].
    """
    xp, (count, width) = namespace(a), a.shape[-2:]
    (*outer, in_a), in_b = outer_sizes(a, 2), outer_sizes(b, 2)[-1]
    rows = [xp.reshape(x, [*outer, n * count, width]) for x, n in ((a, in_a), (b, in_b))]
    cosines = xp.reshape(products(*rows), [*outer, in_a, count, in_b, count])
    return xp.max(cosines, -1), xp.max(cosines, -3)


def bi_attention(a: Array, b: Array, weights: Array) -> Array:
    """match(a, b) = Σᵢ wᵢ (maxⱼ aᵢ·bⱼ + maxⱼ bᵢ·aⱼ) / 2, which is 1 at most.

    Unit-length patches [..., A, L, k] and [..., B, L, k], and `weights` [L], to [..., A, B].
    """
    xp, (forward, backward) = namespace(a), best_matches(a, b)
    return (xp.sum(forward * weights[:, None], -2) + xp.sum(backward * weights, -1)) / 2


class Attention(NamedTuple):
    """How the patches of two images are compared."""

    projection: Array  # [k, k], of the patches
    weights: Array  # [L], of their places, summing to 1
    share: Array  # [], of their match, beside the vectors' cosine

    @classmethod
    def untrained(cls, shape: tuple[int, ...], share: float, focus: float) -> "Attention":
        """For patches [L, k]."""
        identity = np.eye(shape[1], dtype=np.float32)
        return cls(identity, centre_weights(shape[0], focus), np.asarray(share, np.float32))

    def projected(self, patches: Array) -> Array:
        """[..., L, k] of either dtype to float32 of length 1."""
        xp = namespace(patches)
        return unit(dense(xp.astype(patches, xp.float32), self.projection))

    def match(self, a: Array, b: Array) -> Array:
        return bi_attention(a, b, self.weights)
