"""The similarities between all images of a set, under a projection that was fitted without it."""

import functools
from pathlib import Path

import numpy as np

from dynfew.backbones.networks.base import PATCH_WIDTH
from dynfew.base.arrays import unit
from dynfew.features import Features
from dynfew.model.bi_attention import best_matches, centre_weights, directions
from experiments import common, sets

FOCI = (0.0, 2.0, 3.5, 5.0)
_RIDGE = 0.1  # of the patches' whitening, as a share of their mean variance


def moments(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.concat(patches[:: 1 + len(patches) // 150]).astype(np.float32)
    return rows.mean(0), rows.T @ rows / len(rows)


def whitening(by_set: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """A centre, and a matrix that whitens the patches' main directions. All sets weigh the same."""
    means, squares = zip(*by_set, strict=True)
    centre = np.mean(means, 0)
    values, vectors = np.linalg.eigh(np.mean(squares, 0) - np.outer(centre, centre))
    return centre, (vectors / np.sqrt(np.abs(values) + _RIDGE * values.mean()))[:, -PATCH_WIDTH:]


@functools.cache
def _moments(backbone: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    return moments(sets.raw(backbone, name).features(slice(None)).patches)


@functools.cache
def projection(backbone: str, without: str | None) -> tuple[np.ndarray, np.ndarray]:
    return whitening([_moments(backbone, name) for name in sets.others(without)])


@functools.cache
def of_set(backbone: str, name: str, focus: float) -> np.ndarray:
    """[N, N, 2], for the set's images and then its `sets.cropped` ones. Kept under --runs."""
    path = Path(common.RUNS.value, "similarities", backbone, f"{name}.npy")
    if not path.exists():
        whole = sets.raw(backbone, name).features(slice(None))
        images = Features.concatenate([whole, sets.cropped(backbone, name)[1]])
        patches = directions(sets.projected(images, *projection(backbone, name)).patches)
        weights = np.stack([centre_weights(patches.shape[1], each) for each in FOCI])
        found = np.zeros((1 + len(FOCI), len(patches), len(patches)), np.float32)
        found[0] = unit(images.vector) @ unit(images.vector).T
        for row in range(len(patches)):
            [forward], [backward] = best_matches(patches[row : row + 1], patches[row:])
            found[1:, row, row:] = found[1:, row:, row] = weights @ (forward + backward.T) / 2
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, found)
    return np.stack(np.load(path)[[0, 1 + FOCI.index(focus)]], -1)


def of_tasks(table: np.ndarray, support: np.ndarray, query: np.ndarray) -> tuple[np.ndarray, ...]:
    """For rows [B, n] and [B, Q]: from the queries [B, Q, n, 2], and among the examples."""
    return tuple(table[rows[:, :, None], support[:, None]] for rows in (query, support))
