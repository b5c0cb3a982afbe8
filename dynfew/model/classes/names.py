"""What the classes' names say: the cosine between an image's vector and each name's.

The examples show how well the names fit, and so decide how much they count. Codes and jargon fit
no better than chance, and add next to nothing.
"""

import re
from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import class_means, namespace, products
from dynfew.features import Array

# A name's part in a score is this, times its excess, times fit² / √spread, over a class's count.
# `spread` is that of the excesses, and `fit` the mean excess of an example's own name, in spreads.
_GAIN, _BEST_FIT = 0.7, 1.8
# Its part in a membership is this times the fit, for each spread above a typical member's.
_MEMBERSHIP_GAIN = 0.02
# A class without photos has a score that is typical of the edge of a class, plus its name's part.
_EDGE, _LONE_GAIN = 0.12, 4.0
_SAMPLE = 2000


def caption(text: str) -> str:
    """A label as the text tower has seen words: `012.Blue_Jay` is "a photo of Blue Jay."."""
    words = re.sub(r"^\d+[._]+(?=[^\W\d])", "", text)
    words = re.sub(r"[_/]+|(?<=[a-z]{3})(?=[A-Z][a-z])", " ", words)
    return f"a photo of {words.strip(' .')}."


class Line(NamedTuple):
    gains: Array  # [C]
    offsets: Array  # [C]


# The membership of a class without photos, from its name's cosine. It is 0 at a cosine of 0.07.
LONE_MEMBERSHIP = Line(8.0, -0.56)


class Names(NamedTuple):
    """For all C classes, of which those without photos come last. C is 0 where names are off.

    A name's excess is its cosine less the mean name's, which says only what domain an image is of.
    """

    vectors: Array  # [C, d]
    mean: Array  # [1, d]
    score: Line  # of the excess
    membership: Line  # of the excess or, for a class without photos, of the cosine itself
    has_photos: Array  # [C], 1 or 0
    strength: Array  # [], from 0 to 1: how well the names fit

    @classmethod
    def none(cls) -> "Names":
        row, matrix = np.zeros(0, np.float32), np.zeros((0, 0), np.float32)
        return cls(matrix, matrix, Line(row, row), Line(row, row), row, np.float32(0))

    @classmethod
    def fit(cls, vectors: np.ndarray, examples: np.ndarray, owners: np.ndarray) -> "Names":
        """From names [C, d], where a row of zeros is no name, and unit-length examples [N, d]."""
        is_named, counts = np.asarray(vectors.any(1)), np.bincount(owners)
        has_photos = np.arange(len(vectors)) < len(counts)
        mean = vectors[is_named].mean(0, keepdims=True) if is_named.any() else 0 * vectors[:1]
        vectors = np.where(is_named[:, None], vectors, mean)
        directions, means = vectors - mean, class_means(examples, owners)
        usual, sample = directions @ means.mean(0), slice(None, None, 1 + len(owners) // _SAMPLE)
        # Every class weighs the same, however many examples it has.
        squares = np.square(examples[sample] @ directions.T - usual).mean(1)
        spread = np.sqrt(np.average(squares, weights=1 / counts[owners[sample]])) + 1e-9
        by_class = means @ directions.T - usual  # [P, C]
        own = by_class.diagonal()
        fit = np.clip(own.mean() / spread, 0, _BEST_FIT)
        gain = _GAIN * fit**2 / np.sqrt(spread) * np.mean(1 / counts)
        if not has_photos.all():  # Then `usual` is of only some classes, and may be of very few.
            gain, usual = max(gain, _LONE_GAIN), usual * len(counts) / (len(counts) + 4)
        # One name may be a code among good ones. It gives way to a constant, which lies between the
        # excess of a name that fits and that of the best name that does not.
        good = max(np.quantile(own, 0.75), 1e-6)
        rival = min(np.where(np.eye(len(counts), len(vectors)), -1, by_class).max(1).mean(), good)
        trust = np.ones_like(usual)
        trust[has_photos] = np.clip(2 * own / good, 0, 1)
        offsets = gain * ((1 - trust) * (0.3 * good + 0.7 * rival) - trust * usual)
        score = np.array([gain * trust, offsets + _EDGE * ~has_photos])
        weight, typical = _MEMBERSHIP_GAIN * fit / spread * trust, usual + own.mean()
        membership = np.where(
            has_photos,
            [weight, -weight * typical],
            np.array(LONE_MEMBERSHIP)[:, None],
        )
        lines = Line(*score.astype(np.float32)), Line(*membership.astype(np.float32))
        return cls(
            vectors, mean, *lines, has_photos.astype(np.float32), np.float32(fit / _BEST_FIT)
        )

    def scores(self, photos: Array, queries: Array) -> Array:
        """Adds to the scores of the classes with `photos` [Q, P], for queries [Q, d]: [Q, C]."""
        if not self.vectors.shape[0]:
            return photos
        excess = products(queries, self.vectors) - products(queries, self.mean)
        padded = namespace(photos).concat([photos, 0 * excess[:, photos.shape[1] :]], 1)
        return padded + excess * self.score.gains + self.score.offsets

    def memberships(self, photos: Array, queries: Array, classes: Array) -> Array:
        """Adds to the memberships [Q] by `photos`, or takes their place in a class without any."""
        if not self.vectors.shape[0]:
            return photos
        xp = namespace(photos)
        vectors, has_photos, gains, offsets = (
            xp.take(x, classes, axis=0) for x in (self.vectors, self.has_photos, *self.membership)
        )
        cosines = xp.sum(queries * (vectors - has_photos[:, None] * self.mean), -1)
        return has_photos * photos + cosines * gains + offsets
