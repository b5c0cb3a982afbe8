"""Copies of a photo, however they were resized or compressed, and near copies such as a burst's."""

from collections.abc import Sequence

import numpy as np

from dynfew.base.arrays import class_means, unit
from dynfew.features import Features
from dynfew.model.bi_attention import directions
from dynfew.model.similarity import distance_between_classes

# Copies have vectors nearer than this share of the distance between unrelated images,
_NEAR = 0.08
# and patches that agree place by place: on average, and even at the worst few places. Distinct
# photos of like things pass only the first test.
_PATCHES_AGREE, _WORST_AGREE = 0.93, 0.75
# Without patches, this cosine of the vectors takes the second test's place.
_VECTORS_AGREE = 0.995
# Near copies are nearer than the first share of the distance between classes, and than the second
# of the typical distance within their own class.
_OF_USUAL, _OF_TYPICAL = 0.33, 0.5
# A small class may be one burst, with no typical distance to show. Then this share is enough. A
# large class that is as narrow is taken to be really so, as on a production line.
_SURELY, _LARGEST_BURST = 0.16, 5
_ROWS_AT_ONCE = 2000


def merge_duplicates(
    examples: Features, owners: np.ndarray, unrelated: float
) -> tuple[Features, np.ndarray, np.ndarray]:
    """The distinct examples, their classes, and for each given example its index among them.

    A copy says nothing new. Left in, it would outvote the class's other looks, and would answer
    for its twin in cross-validation. One class alone takes `unrelated` as its yardstick.
    """
    if not len(owners):
        return examples, owners, owners
    rows, first = unit(examples.vector), np.arange(len(owners))
    apart = distance_between_classes(rows, owners) if owners[-1] else unrelated
    near = 1 - max(_NEAR * apart, 1e-5)
    near = near if examples.has_patches else max(near, _VECTORS_AGREE)
    for left in np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1):
        while len(left) > 1:
            row, left = left[0], left[1:]
            same = left[rows[left] @ rows[row] >= near]
            if len(same) and examples.has_patches:
                cosines = np.vecdot(*(directions(examples.patches[at]) for at in (same, row)))
                worst = np.quantile(cosines, 0.02, axis=1)
                same = same[(cosines.mean(1) >= _PATCHES_AGREE) & (worst >= _WORST_AGREE)]
            if len(same):
                first[same], left = row, np.setdiff1d(left, same)
    kept, distinct_index = np.unique(first, return_inverse=True)
    if len(kept) == len(owners):
        return examples, owners, distinct_index
    order = np.argsort(distinct_index, kind="stable")
    vectors = class_means(examples.vector[order], distinct_index[order])
    return Features(vectors, examples.patches[kept]), owners[kept], distinct_index


def near_copies(parts: Sequence[np.ndarray], owners: np.ndarray) -> np.ndarray:
    """For each example, its own row or that of the one that it nearly copies: [N].

    `parts` are rows [N, d] whose products are similarities. One class alone has only its own
    typical distance to go by.
    """
    groups, usual = np.arange(len(owners)), np.inf
    if owners[-1]:
        usual = _usual_distance(parts, owners)
    for own in np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1):
        for rows in _in_blocks(own, parts[0]) if len(own) > 1 else ():
            distances = _distances(parts, rows)
            typical = np.median(distances[np.triu_indices(len(rows), 1)])
            near = min(_OF_USUAL * usual, _OF_TYPICAL * typical)
            if owners[-1] and len(own) <= _LARGEST_BURST:
                near = max(near, _SURELY * usual)
            groups[rows] = rows[_leaders(distances < near)]
    return groups


def bursts(parts: Sequence[np.ndarray]) -> np.ndarray:
    """`near_copies` for photos without labels, of which most pairs are of different classes."""
    groups = np.arange(len(parts[0]))
    for rows in _in_blocks(groups, parts[0]):
        distances = _distances(parts, rows)
        is_near = distances < _SURELY * np.quantile(distances, 0.75)
        groups[rows] = rows[_leaders(is_near & (is_near.sum(1) <= _LARGEST_BURST)[:, None])]
    return groups


def _usual_distance(parts: Sequence[np.ndarray], owners: np.ndarray) -> float:
    """The mean of `_distances` between classes."""
    lengths = (class_means(np.vecdot(x, x)[:, None], owners).mean() for x in parts)
    apart = [
        n - 1 + distance_between_classes(x, owners) for n, x in zip(lengths, parts, strict=True)
    ]
    return float(np.prod(np.maximum(apart, 0)) ** (1 / len(parts)))


def _distances(parts: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """[n, n]: half the squared distance, as a geometric mean over the parts."""
    total = np.ones((len(rows), len(rows)), np.float32)
    for part in parts:
        products = part[rows] @ part[rows].T
        total *= np.maximum((products.diagonal() + products.diagonal()[:, None]) / 2 - products, 0)
    return total ** (1 / len(parts))


def _in_blocks(rows: np.ndarray, vectors: np.ndarray) -> list[np.ndarray]:
    """Bounds the cost. In the order of a sum over half the channels, near copies stay close."""
    order = np.argsort(vectors[rows, ::2].sum(1), kind="stable")
    return np.array_split(rows[order], -(-len(rows) // _ROWS_AT_ONCE))


def _leaders(is_near: np.ndarray) -> np.ndarray:
    """Each row that is near most others takes those. Unlike a chain, such a group stays small."""
    leaders, is_free = np.arange(len(is_near)), np.ones(len(is_near), bool)
    for row in np.argsort(-is_near.sum(1), kind="stable"):
        if is_free[row]:
            leaders[is_near[row] & is_free] = row
            is_free &= leaders != row
    return leaders
