"""How far a part's worst spots are from any good part of its product.

Its patches are those of the four quarters in `backbones.tiles`, which make a map of G × G cells.
Examples that have no patches give a map of one cell, from their vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from dynfew.backbones.tiles import VIEWS
from dynfew.base.arrays import class_means, dense, in_pieces, namespace, products, sigmoid, unit
from dynfew.features import Array, Features
from dynfew.images.miniature import miniature
from dynfew.model.bi_attention import directions
from dynfew.model.colour import chroma

_SMOOTHING = 0.045  # of the side. A defect raises its neighbours too, and noise does not.
# Scales a cell's colour. A change of lamp then adds about 0.03 to its distance, another hue 1.
_COLOUR = 6.0
WORST = 0.01  # A defect covers about this share of the cells.
OF_THE_PEAK = 0.85  # The cells that show a defect are at least this share as far as its worst.
# A cell that is nearer to a known defect than to any good part gains this share of the difference.
_KNOWN_DEFECT = 0.5
# A defect's kind is named if its patches are at most this share as far as the good parts' are.
_NAMED = 0.92
_ANOTHER_PRODUCT = -100.0
_PATCHES_AT_ONCE = 196
_SPOT_REACH = 0.2  # from the worst cell, as a share of the side
# A cell widens the spot gradually, over this share of the peak, so that rounding moves no edge far.
_SPOT_RAMP = 0.2
_EDGE = (0.02, 0.09), (0.8, 1.0)  # shares of the side from the edge, and a cell's weight there
_HEAT_STEEPNESS = 10.0


class Bank(NamedTuple):
    """Patches of good parts, product after product, ready for one matrix product."""

    centres: Array  # [P, 1, k]: each product's mean patch, from which directions are taken
    rows: Array  # int8 [M, k], all of one length
    length: Array  # []
    colours: Array  # [M, 3]: each patch's colour c, then −|c|² / 2 less any handicap
    starts: Array  # [P + 1]

    @classmethod
    def of(cls, cells: "Cells", owners: np.ndarray, handicaps: np.ndarray) -> "Bank":
        """A match in one of the N images is farther by its one of `handicaps` [N]."""
        order = np.argsort(owners, kind="stable")
        patches, colours, owners = (
            cells.patches[order],
            np.concat(cells.colours[order]),
            owners[order],
        )
        centres = class_means(patches.sum(1) / max(patches.shape[1], 1), owners)[:, None]
        rows = np.concat(unit(patches - centres[owners]))
        length = np.float32(127 / np.abs(rows).max(initial=1e-6))
        starts = np.cumsum([0, *np.bincount(owners) * patches.shape[1]], dtype=np.int32)
        biases = np.vecdot(colours, colours) / 2 + handicaps[order].repeat(patches.shape[1])
        colours = np.column_stack([colours, -biases]).astype(np.float32)
        return cls(centres, np.round(rows * length).astype(np.int8), length, colours, starts)

    def centred(self, patches: Array, product: Array) -> Array:
        """[Q or 1, L, k] to their directions [Q, L, k] from the centre of each `product` [Q]."""
        return unit(patches - namespace(patches).take(self.centres, product, axis=0))

    def distances(self, cells: "Cells", product: Array) -> Array:
        """[Q, L]: the least 1 − cosine + |c − c′|² / 2 to any patch of each image's `product`."""
        xp, patches = namespace(product), self.centred(cells.patches, product)
        colours = cells.colours[..., : self.colours.shape[1] - 1]
        bank = xp.concat([xp.astype(self.rows, xp.float32), self.colours], 1)
        asked = xp.concat([patches / self.length, colours, 0 * patches[..., :1] + 1], -1)

        def nearest(images: Array, own: Array) -> Array:
            rows = xp.reshape(images, [-1, bank.shape[1]])
            found = in_pieces(lambda x: xp.max(products(x, own), -1), rows, _PATCHES_AT_ONCE)
            return xp.reshape(found, [-1, patches.shape[1]])

        def of_one(image: tuple[Array, Array]) -> tuple[Array]:
            start, end = self.starts[image[1][0]], self.starts[image[1][0] + 1]
            return (nearest(image[0], bank[start:end]),)

        is_alone = self.starts.shape[0] == 2
        best = nearest(asked, bank) if is_alone else in_pieces(of_one, (asked, product), 1)[0]
        return 1 - best + xp.sum(colours * colours, -1) / 2


class Cells(NamedTuple):
    """The patches of N images' quarters in the map's order, and their colours."""

    patches: Array  # [N, G · G, k]
    colours: Array  # [N, G · G, 2]; empty without miniatures

    @classmethod
    def of(cls, images: Features) -> "Cells":
        xp, count = namespace(images.vector), images.patches.shape[1] // VIEWS
        side = math.isqrt(count)
        order = np.arange(4 * count).reshape(2, 2, side, side).swapaxes(1, 2).ravel()
        patches = directions(xp.take(images.patches, count + order, axis=1))
        if not images.has_miniature:
            return cls(patches, patches[..., :0])
        return cls(patches, _COLOUR * chroma(miniature(images.miniature, 2 * side)))


class Defects(NamedTuple):
    """The patches that show known defects. They count for every product."""

    rows: Array  # [K, k], of length 1
    others: Array  # [D + 1, K]: 0 where the patch is of that kind, and else beyond any distance

    def applied(self, cosines: Array, distances: Array) -> tuple[Array, Array]:
        """Raises `distances` [Q, L] where the `cosines` [Q, L, K] show a defect, and names it."""
        xp, alike = namespace(cosines), cosines - 1
        # How much nearer each cell is to each kind than to a good part: [Q, D + 1, L].
        kinds = [xp.max(alike - self.others[n], -1) for n in range(self.others.shape[0])]
        nearer = distances[:, None] + xp.stack(kinds, 1)
        is_worst = distances >= OF_THE_PEAK * xp.max(distances, -1, keepdims=True)
        weights = xp.astype(is_worst, xp.float32)
        votes = xp.sum(nearer * weights[:, None], -1) / xp.sum(distances * weights, -1)[:, None]
        votes = xp.concat([votes[:, :-1], xp.maximum(votes[:, -1:], 1 - _NAMED)], 1)
        raised = distances + _KNOWN_DEFECT * xp.maximum(xp.max(nearer, 1), 0.0)
        return raised, xp.astype(xp.argmax(votes, -1), xp.int32)


class Inspected(NamedTuple):
    product: Array  # [Q]
    cells: Array  # [Q, G · G], distances
    kind: Array  # [Q]: of a known defect, or their number D for any other

    def take(self, rows: Array) -> "Inspected":
        return Inspected(*(part[rows] for part in self))

    def worst(self) -> Array:
        """[Q], as a logarithm."""
        xp, count = namespace(self.cells), math.ceil(WORST * self.cells.shape[1])
        return xp.log(xp.mean(xp.sort(self.cells, -1)[:, -count:], -1))

    def spots(self) -> Array:
        """Around each image's worst cell: left, top, right and bottom as shares, [Q, 4]."""
        xp, side = namespace(self.cells), math.isqrt(self.cells.shape[1])
        share = self.cells / xp.max(self.cells, -1, keepdims=True)
        heat = xp.minimum(xp.maximum((share - OF_THE_PEAK) / _SPOT_RAMP + 0.5, 0.0), 1.0)
        peak = xp.astype(xp.argmax(self.cells, -1), xp.int32)[:, None]
        cells = xp.arange(side * side, dtype=xp.int32)[None]
        places = xp.astype(xp.stack([cells % side, cells // side], -1), xp.float32)
        centre = xp.astype(xp.stack([peak % side, peak // side], -1), xp.float32)
        is_near = xp.max(abs(places - centre), -1) <= int(_SPOT_REACH * side)
        reach = xp.where(is_near, heat, 0.0)[..., None] * (places - centre)
        edges = centre[:, 0] - xp.max(-reach, 1), centre[:, 0] + 1 + xp.max(reach, 1)
        return xp.concat(edges, -1) / side


class InspectionHead(NamedTuple):
    vectors: Array  # [N, d], of length 1
    owners: Array  # [N]
    bank: Bank
    defects: Defects
    # Of each product's fresh good parts: the mean and the spread [P] of `Inspected.worst`.
    usual: Array
    spread: Array
    slack: Array  # [P]: the spreads by which `usual` was raised so that moved parts pass

    @property
    def uses_tiles(self) -> bool:
        return bool(self.bank.rows.shape[1])

    def describe(self, images: Features) -> Inspected:
        xp = namespace(images.vector)
        cosines = products(unit(images.vector), self.vectors)
        product = xp.take(self.owners, xp.argmax(cosines, -1))
        if not self.uses_tiles:
            cells = xp.maximum(1 - xp.max(cosines, -1, keepdims=True), 1e-4)
            return Inspected(product, cells, 0 * product + self.defects.others.shape[0] - 1)
        cells, kind = Cells.of(images), 0 * product
        distances = self.bank.distances(cells, product)
        if self.defects.rows.shape[0]:
            both = (self.bank.centred(x, product) for x in (cells.patches, self.defects.rows[None]))
            distances, kind = self.defects.applied(products(*both), distances)
        return Inspected(product, xp.maximum(_smoothed(distances), 1e-3), kind)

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


def _smoothed(cells: Array) -> Array:
    """[Q, G · G], less at the edge, where a part that moves brings something new into view."""
    xp, side = namespace(cells), math.isqrt(cells.shape[1])
    places = np.arange(side, dtype=np.float32)
    kernel = np.exp(-(((places[:, None] - places) / (_SMOOTHING * side)) ** 2) / 2)
    grid = xp.reshape(cells, [-1, side, side])
    for _ in range(2):
        grid = xp.linalg.matrix_transpose(dense(grid, kernel / kernel.sum(0)))
    inward = np.minimum(places + 0.5, side - 0.5 - places) / side
    weights = np.interp(np.minimum(inward[:, None], inward), *_EDGE).astype(np.float32)
    return xp.reshape(grid * weights, [-1, side * side])
