"""Which images are versions of one photo: copies, a burst's frames, and augmented ones.

Two are if they lie far nearer than different photos do, by their vectors or once their miniatures
are aligned. The yardstick is their own class, so the frames of a fixed camera stay apart. A class
that is small enough to be a single photo's versions is measured against the other classes.
"""

import numpy as np

from dynfew.base.arrays import unit
from dynfew.features import Features
from dynfew.model import alignment
from dynfew.model.similarity import distance_between_classes

_SMALL_CLASS = 5
_NEAR = 1 / 8  # Versions' vectors lie within this share of the distance between different photos.
_NEAR_IN_PILE = 0.16  # Wider, since a pile is too large to align.
# Once aligned, they leave at most this share of the residual that different photos leave, and this
# share of their `roughness`. A search that ends beyond the last value is not worth refining.
_OF_DIFFERENT, _OF_ROUGHNESS, _PROMISING = 0.25, 0.1, 0.15
_SAME = 1e-5  # what rounding leaves between equal vectors
# These bound the cost. An image is laid over its nearest classmates, and refined on the best few.
_ROWS_AT_ONCE, _PAIRS, _NEIGHBOURS, _REFINED = 500, 20_000, 24, 3


def originals(
    images: Features,
    owners: np.ndarray | None,
    declared: np.ndarray | None = None,
    are_parts: bool = False,
    aligns: bool = True,
) -> np.ndarray:
    """For each image [N], the row of the one that stands for its photo.

    Without `owners` they are a pile, in which most pairs are of different classes. Classmates with
    equal values in `declared` [N] are known to be versions. If they `are_parts` of products, even
    a few are expected to be alike, and are measured only against each other. Unless it `aligns`
    miniatures, which takes most of the time, only vectors count.
    """
    vectors, found = unit(images.vector), np.arange(len(images.vector))
    classes = np.split(found.copy(), [] if owners is None else np.flatnonzero(np.diff(owners)) + 1)
    between = distance_between_classes(vectors, owners) if len(classes) > 1 else np.inf
    neighbours = min(_NEIGHBOURS, _REFINED + _PAIRS // max(len(found), 1))
    for number, own in enumerate(classes):
        is_small = len(own) <= _SMALL_CLASS and len(classes) > 1 and not are_parts
        # In the order of a sum over half the channels, near vectors stay in one block.
        own = own[np.argsort(vectors[own, ::2].sum(1), kind="stable")]
        for rows in np.array_split(own, -(-len(own) // _ROWS_AT_ONCE)) if len(own) > 1 else ():
            distances = 1 - vectors[rows] @ vectors[rows].T
            within = np.median(distances[np.triu_indices(len(rows), 1)])
            if owners is None:
                is_near = distances < _NEAR_IN_PILE * np.quantile(distances, 0.75)
                is_near &= (is_near.sum(1) <= _SMALL_CLASS)[:, None]
            else:
                is_near = distances < max(_NEAR * (between if is_small else within), _SAME)
            if aligns and images.has_miniature and owners is not None:
                order = np.argsort(distances - np.eye(len(rows)), kind="stable")[:, 1:]
                others = classes[number - 1] if is_small else rows[order[:, len(rows) // 2 - 1]]
                is_near |= _aligned(images.miniature, rows, order[:, :neighbours], others)
            if declared is not None:
                is_near |= declared[rows, None] == declared[rows]
            found[rows] = rows[_leaders(is_near)]
    return found


def _aligned(
    miniatures: np.ndarray, rows: np.ndarray, nearest: np.ndarray, different: np.ndarray
) -> np.ndarray:
    """[n, n], for `rows` [n] and their `nearest` [n, K]. `different` holds other photos."""
    images, found = alignment.detail(miniatures[rows]), np.zeros((len(rows),) * 2, bool)
    distances, starts = alignment.search(images, nearest)
    is_best = distances <= np.sort(distances)[:, :_REFINED][:, -1:]
    own, place = np.nonzero(is_best & (distances < _PROMISING))
    if len(own):
        count, other = min(len(rows), _SMALL_CLASS), nearest[own, place]
        pairs = np.concat(
            [images[:count], alignment.detail(miniatures[np.resize(different, count)])]
        )
        partners = np.roll(np.arange(2 * count), count)
        _, first = alignment.search(pairs, partners[:, None])
        typical = np.median(alignment.residuals(pairs, pairs[partners], first[:, 0]))
        residuals = alignment.residuals(images[own], images[other], starts[own, place])
        limits = np.minimum(_OF_DIFFERENT * typical, _OF_ROUGHNESS * alignment.roughness(images))
        found[own, other] = residuals < np.maximum(limits[own], limits[other])
    # Two crops may share too little to align, though each aligns with the original.
    links = np.float32(found | found.T) + np.eye(len(rows), dtype=np.float32)
    return np.asarray(links @ links > 0)


def _leaders(is_near: np.ndarray) -> np.ndarray:
    """Greedy leader clustering, from the row with most neighbours. It forms no long chains."""
    leaders, is_free = np.arange(len(is_near)), np.ones(len(is_near), bool)
    for row in np.argsort(-is_near.sum(1), kind="stable"):
        if is_free[row]:
            leaders[is_near[row] & is_free] = row
            is_free &= leaders != row
    return leaders
