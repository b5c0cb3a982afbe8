"""Turns away photos of something else entirely.

A membership compares a query with the gallery's own distances. Where classes are few and varied,
those are so wide that an unrelated photo can pass. This compares it with photos at large.
"""

from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import namespace, products
from dynfew.features import Array
from dynfew.model.exclusions import EXCLUDED
from dynfew.model.ridge import KernelFeatures

_MATCH_WEIGHT = 2.0
# A gallery whose own examples are less related than the floor lowers it: to this share of the
# least relatedness of all but this few of them.
_BELOW_OWN, _FEW = 0.95, 0.05
_TRIED = 300


class Background(NamedTuple):
    """`python -m experiments.tuning` fits one for each named backbone. `none` passes everything."""

    mean: Array  # [1, d], of unit-length vectors from many domains
    floor: Array  # [], the relatedness that few pairs of unrelated photos reach

    @classmethod
    def none(cls) -> "Background":
        return cls(np.zeros((0, 0), np.float32), np.zeros((), np.float32))

    def relatedness(self, queries: KernelFeatures, examples: KernelFeatures) -> Array:
        """[Q, N]: the cosine before any whitening, from the `mean`, plus the patches' match."""
        own = examples.plain if examples.plain.shape[1] else examples.vector
        xp, square = namespace(queries.vector), products(self.mean, self.mean)
        a, b = products(queries.plain, self.mean), products(self.mean, own)
        lengths = xp.sqrt((1 - 2 * a + square) * (1 - 2 * b + square))
        cosines = (products(queries.plain, own) - a - b + square) / lengths
        return cosines + _MATCH_WEIGHT * products(queries.coordinates, examples.coordinates)

    def for_gallery(self, examples: KernelFeatures, owners: np.ndarray) -> "Background":
        if not self.mean.size or len(examples.parts) == 1:
            return self.none()
        rows = np.flatnonzero(np.bincount(owners)[owners] > 1)
        if not len(rows := rows[:: 1 + len(rows) // _TRIED]):
            return self
        nearest = np.sort(self.relatedness(examples.take(rows), examples))[:, -2]  # after itself
        floor = min(self.floor, _BELOW_OWN * np.quantile(nearest, _FEW))
        return self._replace(floor=np.float32(floor))

    def unless_unrelated(
        self, values: Array, queries: KernelFeatures, examples: KernelFeatures
    ) -> Array:
        """Memberships [Q], which are `EXCLUDED` for a query that no example is related to."""
        if not self.mean.shape[0]:
            return values
        xp = namespace(values)
        return xp.where(
            xp.max(self.relatedness(queries, examples), -1) < self.floor, EXCLUDED, values
        )
