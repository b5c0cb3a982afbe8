"""Puts the distances of any domain on one scale, on which two different classes lie 1 apart.

Blood cells of different kinds are ten times closer than two photos of one logo. A yes/no request
has only one class, so it cannot show which of these it is about.
"""

from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import namespace, outer_sizes
from dynfew.features import Array, Features
from dynfew.model.similarity import Similarity

# Centring drops how far an image lies from the domain. So that an unrelated photo stays far from
# every class, a distance keeps at least this share of its length.
_LEAST_SHARE = 0.6
# No photo's vector has a log length this far from the mean, but one that a caller rescaled has.
_FARTHEST_LENGTH = 0.7
# For each network, the count up to which a guess is trusted. More examples show the scale better.
_TRUSTED_UP_TO = 1.5, 1.0


class Measured(NamedTuple):
    """A domain of which M prepared photos are known. Similarities are centred on their mean."""

    photos: Features
    variance: Array  # [S]: half the mean distance between them
    calibration: Array  # [2, 4], for each network: see `logits`

    @classmethod
    def of(cls, similarity: Similarity, photos: Features, calibration: Array) -> "Measured":
        distance = 1 - similarity(photos, photos).mean((0, 1))
        return cls(photos, np.maximum(distance, 1e-5) / 2, calibration)

    def scales(self, similarity: Similarity, _: Features, prepared: Features) -> Array:
        """Half the squared distance [B, n, S] of images [B, n] from the photos' mean."""
        xp, (rows, count) = namespace(prepared.vector), outer_sizes(prepared.vector, 1)
        flat = Features(*(xp.reshape(x, [rows * count, *x.shape[2:]]) for x in prepared[:2]))
        found = 1 - xp.mean(similarity(flat, self.photos), 1)
        return xp.reshape(found - self.variance[: found.shape[1]], [rows, count, found.shape[1]])

    def rescaled(self, distances: Array, a: Array, b: Array) -> Array:
        """Distances [..., S] between images whose `scales` are `a` and `b`."""
        xp, count = namespace(distances), self.photos.vector.shape[0]
        cosines = (a + b - distances) / (2 * xp.sqrt(xp.maximum(a * b, 1e-12)))
        plain = distances / (2 * self.variance[: distances.shape[-1]])
        # The error in the mean of few photos gives any two images a cosine of 1 / (M + 1).
        return xp.maximum((1 - cosines) * (1 + 1 / count), _LEAST_SHARE * plain)

    def logits(self, _: Array, trusted: Array, count: Array, size: int) -> Array:
        """From those of the network for `size` similarities, with the scale doubted and trusted."""
        k = self.calibration[size - 1]
        return k[0] * trusted + k[1] + (k[2] * trusted + k[3]) / count


class Guessed(NamedTuple):
    """Where all images look alike, their vectors share a large part, and so are longer."""

    usual: Array  # [2], the typical distances between classes
    log_length: Array  # [], of a typical vector
    slopes: Array  # [2], from the log length to the log distances

    def scales(self, _: Similarity, given: Features, prepared: Features) -> Array:
        """For images [...], the distances [..., S] between the classes of their domain."""
        xp, size = namespace(given.vector), 1 + prepared.has_patches
        squares = xp.sum(given.vector * given.vector, -1, keepdims=True)
        length = xp.log(xp.maximum(squares, 1e-12)) / 2 - self.log_length
        length = xp.where(abs(length) < _FARTHEST_LENGTH, length, 0.0)
        return self.usual[:size] * xp.exp(self.slopes[:size] * length)

    def rescaled(self, distances: Array, a: Array, b: Array) -> Array:
        return distances / namespace(distances).sqrt(a * b)

    def logits(self, doubted: Array, trusted: Array, count: Array, size: int) -> Array:
        trust = namespace(count).minimum(_TRUSTED_UP_TO[size - 1] / count, 1.0)
        return trust * trusted + (1 - trust) * doubted


Domain = Measured | Guessed
