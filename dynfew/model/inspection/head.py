"""How far a part's worst spots are from any good part of its product.

Its patches are those of `backbones.tiles`. They give a map of G × G cells, four for each patch of
the whole image. Examples that have no patches give a map of one cell, from their vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from dynfew.backbones.tiles import VIEWS
from dynfew.base.arrays import in_pieces, namespace, products, sigmoid, unit
from dynfew.features import Array, Features
from dynfew.model.bi_attention import directions

# The whole image's share in the map. It sees a part's shape, and the quarters its surface.
_WHOLE = 0.25
WORST = 8  # A defect covers about this many cells.
OF_THE_PEAK = 0.85  # The cells that show a defect are at least this share as far as its worst.
# A cell that is nearer to a known defect than to any good part gains this share of the difference.
_KNOWN_DEFECT = 0.5
# A defect's kind is named if its patches are at most this share as far as the good parts' are.
_NAMED = 0.92
_ANOTHER_PRODUCT = -100.0
_PATCHES_AT_ONCE = 196
_SPOT_REACH = 0.2  # from the worst cell, as a share of the side
_EDGE = (0.02, 0.09), (0.8, 1.0)  # shares of the side from the edge, and a cell's weight there
_HEAT_STEEPNESS = 10.0


class Bank(NamedTuple):
    """Patches, product after product."""

    rows: Array  # int8 [M, k]
    starts: Array  # [P + 1]

    @classmethod
    def of(cls, by_product: list[np.ndarray]) -> "Bank":
        starts = np.cumsum([0, *map(len, by_product)], dtype=np.int32)
        return cls(np.concat(by_product), starts)

    def distances(self, patches: Array, product: Array) -> Array:
        """One minus the cosine [n] of each unit-length patch's best match, wherever that lies."""
        xp = namespace(patches)
        own = directions(self.rows[self.starts[product] : self.starts[product + 1]])
        return 1 - in_pieces(lambda x: xp.max(products(x, own), -1), patches, _PATCHES_AT_ONCE)


class Defects(NamedTuple):
    """The patches that show known defects. They count for every product."""

    rows: Array  # [K, k], of length 1
    others: Array  # [D + 1, K]: 0 where the patch is of that kind, and else beyond any distance


class Inspected(NamedTuple):
    product: Array  # [Q]
    cells: Array  # [Q, G · G], distances
    kind: Array  # [Q]: of a known defect, or their number D for any other

    def take(self, rows: Array) -> "Inspected":
        return Inspected(*(part[rows] for part in self))

    def worst(self) -> Array:
        """[Q], as a logarithm."""
        xp = namespace(self.cells)
        return xp.log(xp.mean(xp.sort(self.cells, -1)[:, -WORST:], -1))

    def spots(self) -> Array:
        """Around each image's worst cell: left, top, right and bottom as shares, [Q, 4]."""
        xp, side = namespace(self.cells), math.isqrt(self.cells.shape[1])
        is_hot = self.cells >= OF_THE_PEAK * xp.max(self.cells, -1, keepdims=True)
        peak = xp.astype(xp.argmax(self.cells, -1), xp.int32)[:, None]
        places = xp.arange(side * side, dtype=xp.int32)[None]
        across, down = (places % side, peak % side), (places // side, peak // side)
        for place, centre in (across, down):
            is_hot &= abs(place - centre) <= int(_SPOT_REACH * side)
        starts, ends = (
            [sign * xp.max(xp.where(is_hot, sign * x, -side), -1) for x, _ in (across, down)]
            for sign in (-1, 1)
        )
        return xp.astype(xp.stack([*starts, *(end + 1 for end in ends)], -1), xp.float32) / side


class InspectionHead(NamedTuple):
    vectors: Array  # [N, d], of length 1
    owners: Array  # [N]
    whole: Bank
    quarters: Bank
    defects: Defects
    # Of each product's fresh good parts: the mean and the spread [P] of `Inspected.worst`.
    usual: Array
    spread: Array

    @property
    def uses_tiles(self) -> bool:
        return bool(self.whole.rows.shape[1])

    def describe(self, images: Features) -> Inspected:
        xp = namespace(images.vector)
        cosines = products(unit(images.vector), self.vectors)
        product = xp.take(self.owners, xp.argmax(cosines, -1))
        if not self.uses_tiles:
            cells = xp.maximum(1 - xp.max(cosines, -1, keepdims=True), 1e-4)
            return Inspected(product, cells, 0 * product + self.defects.others.shape[0] - 1)

        def one(rows: tuple[Array, Array]) -> tuple[Array, Array]:
            return self._inspect(directions(rows[0][0]), rows[1][0])

        return Inspected(product, *in_pieces(one, (images.patches, product), 1))

    def scores(self, queries: Inspected) -> Array:
        """[Q, P + D + 1]: 1 for the product, and 1 for what its defect would be called."""
        xp, count = namespace(queries.cells), self.usual.shape[0]
        places = xp.arange(count + self.defects.others.shape[0], dtype=xp.int32)
        is_chosen = (places == queries.product[:, None]) | (places == count + queries.kind[:, None])
        return xp.astype(is_chosen, xp.float32)

    def membership(self, queries: Inspected, classes: Array) -> Array:
        """In spreads above a typical good part. A class beyond the products means the best one."""
        xp = namespace(queries.cells)
        usual, spread = (xp.take(x, queries.product) for x in (self.usual, self.spread))
        is_meant = (classes == queries.product) | (classes >= self.usual.shape[0])
        return xp.where(is_meant, (usual - queries.worst()) / spread, _ANOTHER_PRODUCT)

    def heat(self, queries: Inspected, threshold: float) -> np.ndarray:
        """[Q, G, G], which is one half where a cell is at the `threshold` of the membership."""
        limit = (self.usual - threshold * self.spread)[queries.product]
        heat = sigmoid(_HEAT_STEEPNESS * (np.log(queries.cells) - limit[:, None]))
        return heat.reshape(len(heat), math.isqrt(heat.shape[1]), -1)

    def _inspect(self, patches: Array, product: Array) -> tuple[Array, Array]:
        """One image's cells [1, G · G] and kind of defect [1]."""
        xp, count = namespace(patches), patches.shape[0] // VIEWS
        side, order = math.isqrt(count), cell_order(count)
        coarse = (np.arange(2 * side)[:, None] // 2 * side + np.arange(2 * side) // 2).ravel()
        fine = xp.take(patches[count:], order, axis=0)
        distances, kind = self.quarters.distances(fine, product), 0 * product
        if self.defects.rows.shape[0]:
            to_defects = 1 - products(fine, self.defects.rows)
            # How much nearer each cell is to each kind than to a good part: [D + 1, G · G].
            nearer = distances + xp.max(-to_defects - self.defects.others[:, None], -1)
            is_worst = xp.astype(distances >= OF_THE_PEAK * xp.max(distances), xp.float32)
            votes = xp.sum(nearer * is_worst, -1) / xp.sum(distances * is_worst)
            votes = xp.concat([votes[:-1], xp.maximum(votes[-1:], 1 - _NAMED)], 0)
            kind = xp.astype(xp.argmax(votes), xp.int32)
            distances += _KNOWN_DEFECT * xp.maximum(xp.max(nearer, 0), 0.0)
        whole = xp.take(self.whole.distances(patches[:count], product), coarse)
        cells = ((1 - _WHOLE) * distances + _WHOLE * whole) * _edge_weights(2 * side)
        return xp.maximum(cells, 1e-3)[None], kind[None]


def _edge_weights(side: int) -> np.ndarray:
    """[side · side]. A part that moves brings something new into view at the image's edge."""
    inward = np.minimum(np.arange(side) + 0.5, side - 0.5 - np.arange(side)) / side
    weights = np.interp(np.minimum(inward[:, None], inward), *_EDGE)
    return weights.ravel().astype(np.float32)


def cell_order(count: int) -> np.ndarray:
    """For each cell of the map, row by row, its place among four quarters of `count` patches."""
    side = math.isqrt(count)
    return np.arange(4 * count).reshape(2, 2, side, side).swapaxes(1, 2).ravel()
