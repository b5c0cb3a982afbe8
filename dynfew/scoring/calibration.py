"""Turns scores into probabilities and a threshold, from a gallery's trials and from the prior."""

import dataclasses
import statistics
from typing import NamedTuple

import numpy as np

from dynfew.scoring.prior import Expected
from dynfew.scoring.trials import class_balanced, logistic

# (slope, offset): makes a logit of a score, for even odds beforehand.
Line = tuple[float, float]

_LEVELS = (np.arange(200) + 0.5) / 200
_NORMAL = statistics.NormalDist()
# The prior is worth this many trials, for a mean and for a spread.
_TRIALS = 3.0, 6.0
# For classes that have no trials of their own, it is worth this many other classes.
_CLASSES = 1.0, 3.0
# Trials of one class are alike: it takes this many to say half of what the class can.
_HALF_A_CLASS = 2
# A quantile is half the trials' and half a normal curve's when this many trials lie beyond it.
_BEYOND = 2
# With nothing to stand in for strangers, they are taken to lie this many spreads below members.
_STRANGERS_BELOW = 3


class Calibration(NamedTuple):
    temperature: float  # of the softmax over classes
    threshold: float  # the best membership from which a query is accepted
    known: Line  # for "is it any of them?", on the best membership
    # For "is it this class?": on its `membership`, and on the `vector` or `likeness` term alone.
    match: dict[str, Line]


@dataclasses.dataclass(frozen=True)
class Members:
    """How the best memberships of fresh members are spread."""

    mean: float
    spread: float
    # The trials in units of their own spread, ascending, and the share of members below each.
    shape: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, prior: Expected) -> "Members":
        return cls(prior.mean, prior.spread, np.zeros(0), np.zeros(0))

    @classmethod
    def tried(
        cls, best: np.ndarray, owners: np.ndarray, classes: int, prior: Expected
    ) -> "Members":
        """Moves the prior as far as trials that scored `best` [Q] surprise it, and bear weight."""
        weights = class_balanced(owners)
        count, mean = 1 / (weights @ weights), weights @ best
        spread = np.sqrt(weights @ np.square(best - mean) * count / max(count - 1, 1))
        for_mean, for_spread = (trust(owners, classes, index) for index in (0, 1))
        order = np.argsort(best)
        below = np.cumsum(weights[order]) - weights[order] / 2
        return cls(
            prior.mean + for_mean * (mean - prior.tried),
            np.sqrt(for_spread * spread**2 * (1 + 1 / count) + (1 - for_spread) * prior.spread**2),
            (best[order] - mean) / (spread + 1e-9),
            (below * count + 0.5) / (count + 1),
        )

    def quantile(self, share: float) -> float:
        """The score that a fresh member falls below with this probability."""
        beyond = len(self.shape) * min(share, 1 - share)
        weight = beyond / (beyond + _BEYOND)
        seen = np.interp(share, self.levels, self.shape) if beyond else 0
        return float(
            self.mean + self.spread * (weight * seen + (1 - weight) * _NORMAL.inv_cdf(share))
        )

    def known_line(self, strangers: np.ndarray | None) -> Line:
        members = np.array([self.quantile(level) for level in _LEVELS])
        if strangers is None:
            strangers = members - _STRANGERS_BELOW * self.spread
        return logistic(members, strangers, np.full(len(members), 1 / len(members)))


def trust(owners: np.ndarray, classes: int, index: int = 0) -> float:
    """How far trials of the classes `owners` [Q] outweigh the prior, from 0 to 1.

    They speak for their own classes by their number, and for the rest by their variety.
    """
    weights, sizes = class_balanced(owners), np.bincount(owners)
    count, variety = 1 / (weights @ weights), (sizes / (sizes + _HALF_A_CLASS)).sum()
    tried = np.count_nonzero(sizes) / classes
    return float(
        tried * count / (count + _TRIALS[index])
        + (1 - tried) * variety / (variety + _CLASSES[index])
    )


def guessed_line(perfect: float, others: np.ndarray) -> Line:
    """Without trials, a member is taken to score 35% of the way from strangers to a copy."""
    shares = 0.35 + 0.2 * np.array([_NORMAL.inv_cdf(level) for level in _LEVELS])
    own = others.mean() + max(perfect - others.mean(), 1e-3) * shares
    return logistic(own, others, np.full(len(own), 1 / len(own)))
