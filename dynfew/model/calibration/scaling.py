"""Makes probabilities of held-out scores: Platt scaling, temperature scaling and shrinkage."""

from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import sigmoid
from dynfew.features import Array

_RIVALS = 100
_FLAT = 1e-3  # the least slope, for each standard deviation of the scores
_TEMPERATURES = np.geomspace(1, 1000, 49, dtype=np.float32)
# The prior is worth this many examples and classes: for a mean, and for a spread.
_PRIOR = (3, 1), (6, 3)


class PlattScaling(NamedTuple):
    """Makes a probability of a score, for even odds beforehand."""

    slope: Array
    offset: Array

    @classmethod
    def fit(
        cls, yes: np.ndarray, no: np.ndarray, weights: np.ndarray | None = None
    ) -> "PlattScaling":
        """Tells scores `yes` [Q], under `weights`, from scores `no`. Each side weighs half.

        This is Newton's method, because importing a library's fit would double an enrolment's time.
        """
        weights = np.full(len(yes), 1 / len(yes)) if weights is None else weights
        weights = np.concatenate([weights, np.full(no.size, 1 / no.size)])
        scores = np.concatenate([yes, no.ravel()]).astype(float)
        doubt = 1 / (len(yes) + 2)  # Platt's targets keep the slope finite.
        target = np.where(np.arange(len(scores)) < len(yes), 1 - doubt, doubt)
        mean, spread = scores.mean(), scores.std() + 1e-6
        x = np.column_stack([(scores - mean) / spread, np.ones(len(scores))])
        line = np.zeros(2)
        for _ in range(25):
            p = sigmoid(x @ line)
            curvature = x.T * (weights * p * (1 - p)) @ x + 1e-6 * np.eye(2)
            line -= np.linalg.solve(curvature, x.T @ (weights * (p - target)))
        # A higher score never means less likely, even if these few scores say so. They then say
        # nothing, and the odds stay even.
        slope, at_the_mean = line / [spread, 1] if line[0] > _FLAT else (_FLAT / spread, 0)
        return cls(np.float32(slope), np.float32(at_the_mean - slope * mean))

    def at(self, share: float) -> "PlattScaling":
        """Where the chance beforehand is this `share`."""
        return self._replace(offset=np.float32(self.offset + np.log(share / max(1 - share, 1e-3))))

    def __call__(self, scores: Array) -> Array:
        return sigmoid(scores * self.slope + self.offset)


def best_temperature(scores: np.ndarray, owners: np.ndarray) -> float:
    """Of the softmax over class scores [Q, C], for the least cross-entropy with `owners` [Q]."""
    is_own = owners[:, None] == np.arange(scores.shape[1])
    rivals = -np.sort(-scores[~is_own].reshape(len(owners), -1))[:, :_RIVALS]
    margins = np.column_stack([scores[is_own], rivals]) - scores[is_own][:, None]
    top = margins.max(1)
    # As in Platt scaling: were every answer right, the next might still go to the runner-up.
    doubt = -margins[:, 1] / (len(owners) + 2)
    losses = [
        np.log(np.exp(t * (margins - top[:, None])).sum(1)) + t * (top + doubt)
        for t in _TEMPERATURES
    ]
    return float(_TEMPERATURES[np.argmin(losses @ class_balanced(owners))])


def class_balanced(owners: np.ndarray) -> np.ndarray:
    """Weights [Q] that sum to 1, under which every class counts the same."""
    weights = 1 / np.bincount(owners)[owners]
    return weights / weights.sum()


def shrinkage(owners: np.ndarray, classes: int, for_spread: bool = False) -> float:
    """The weight, from 0 to 1, of held-out examples of the classes `owners` [Q] against the prior.

    For their own classes they count by their number, and for the rest by their number of classes,
    where a class of n weighs n / (n + 2).
    """
    weights, sizes = class_balanced(owners), np.bincount(owners)
    counts = np.array([1 / (weights @ weights), np.sum(sizes / (sizes + 2))])
    own, rest = counts / (counts + _PRIOR[for_spread])
    return float(rest + (own - rest) * np.count_nonzero(sizes) / classes)
