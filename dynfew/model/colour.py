"""Colour, which backbones play down, from an image's miniature."""

import numpy as np

from dynfew.base.arrays import class_means, dense, namespace, products, unit
from dynfew.features import Array
from dynfew.model.bi_attention import centre_weights

# Red against green, and yellow against blue: an orthonormal basis of the plane without grey.
_OPPONENTS = np.array([[1, -1, 0], [1, 1, -2]], np.float32).T / np.sqrt([2, 6], dtype=np.float32)
_DARK = 96.0  # In a pixel whose channels sum to less, colour is mostly noise, and fades.
_BINS = np.linspace(-0.42, 0.42, 9, dtype=np.float32)
_BIN_WIDTH, _FOCUS = 0.07, 3.0
# A warmer or cooler lamp, of 8% in red and in blue, moves a histogram this far.
_LAMP = 0.02
# Colour has about this many independent directions for each that the backbone has.
_DIRECTIONS = 0.05
# Until pairs of classmates show otherwise, they are this share as far apart as other pairs.
_WITHIN, _PRIOR_PAIRS = 0.75, 2


def chroma(miniatures: Array) -> Array:
    """[N, G, G, 3] to each pixel's colour [N, G · G, 2], which brighter light does not change."""
    xp = namespace(miniatures)
    pixels = xp.reshape(xp.astype(miniatures, xp.float32), [-1, miniatures.shape[1] ** 2, 3])
    return dense(pixels, _OPPONENTS) / (xp.sum(pixels, -1, keepdims=True) + _DARK)


def histograms(miniatures: Array) -> Array:
    """Of `chroma`, with soft bins, as square roots [N, 81]: products are then Bhattacharyya's."""
    xp, colours = namespace(miniatures), chroma(miniatures)
    a, b = (
        xp.exp(-(((colours[:, None, :, n] - _BINS[:, None]) / _BIN_WIDTH) ** 2) / 2) for n in (0, 1)
    )
    counts = products(a * centre_weights(colours.shape[1], _FOCUS), b)
    return unit(xp.sqrt(xp.reshape(counts, [-1, len(_BINS) ** 2]) + 1e-12))


def share(colours: np.ndarray, features: np.ndarray, owners: np.ndarray) -> np.float32:
    """How much the examples' `histograms` count beside their other `features` [N, D]: 0 to 1.

    As in Fisher's discriminant, each weighs by the gap that it puts between classes, over its
    variance within one. Colour is taken to vary at least as a change of lamp would make it.
    """
    if not (colours.size and owners.any()):
        return np.float32(0)

    def weight(rows: np.ndarray, floor: float) -> float:
        means, pairs = class_means(rows, owners), len(owners) - owners[-1] - 1
        scatter = np.square(rows - means[owners]).sum(1, keepdims=True)
        between = means.var(0, ddof=1).sum() + class_means(scatter, owners).mean()
        within = (scatter.sum() + _PRIOR_PAIRS * _WITHIN * between) / (pairs + _PRIOR_PAIRS)
        return float(max(between - within, 0) / (within + floor) ** 2)

    return np.float32(
        min(_DIRECTIONS * weight(colours, _LAMP) / (weight(features, 1e-6) + 1e-6), 1)
    )
