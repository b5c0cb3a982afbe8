"""How members of a gallery will probably score, before any has been tried.

`python -m experiments.tuning` fits the priors by least squares, over galleries from twelve sets.
"""

from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import namespace
from dynfew.features import Array

# The range of each trait over those galleries. A prior is not trusted beyond it.
_LOWEST = np.array([1, 0, 0.1, 0, -3.5, 0.3], np.float32)
_HIGHEST = np.array([1, 0.5, 1, 0.8, 0, 0.8], np.float32)
# The first traits follow from the counts. The rest are distances, which depend on the backbone.
COUNT_TRAITS = 4


class Expected(NamedTuple):
    """Of members' best memberships."""

    mean: Array
    spread: Array
    temperature: Array  # of the softmax over classes
    # The mean in cross-validation, which tries only the larger classes, less one example.
    tried: Array


class Priors(NamedTuple):
    """Each times a gallery's `traits` gives `Expected`, with spread and temperature as logarithms.

    A matrix may leave out the last traits.
    """

    by_vectors: np.ndarray  # [4, 4]
    by_patches: np.ndarray  # [4, 4 or 6]

    def expected(self, counts: Array, distances: Array) -> Expected:
        """For classes of these `counts` [C] that lie these `distances` [S] apart."""
        xp = namespace(counts)
        matrix = self.by_vectors if distances.shape[0] == 1 else self.by_patches
        found = xp.sum(traits(counts, distances)[: matrix.shape[1]] * matrix, -1)
        return Expected(found[0], xp.exp(found[1]), xp.exp(found[2]), found[3])


def traits(counts: Array, distances: Array) -> Array:
    """[6], from float32 `counts` and `distances`."""
    xp = namespace(counts)
    one_in_c, shares = xp.mean(counts) / xp.sum(counts), counts / xp.sum(counts)
    imbalance = 1 - one_in_c / xp.sum(shares * shares)  # 0 for equal classes
    by_vector = xp.log(xp.maximum(distances[0], 1e-6))
    found = xp.stack([1.0, one_in_c, xp.mean(1 / counts), imbalance, by_vector, distances[-1]])
    return xp.minimum(xp.maximum(found, _LOWEST), _HIGHEST)
