"""How the best memberships of fresh members are spread. The accept rate is a quantile of it."""

import dataclasses
import statistics

import numpy as np

from dynfew.model.calibration.prior import Expected
from dynfew.model.calibration.scaling import class_balanced, shrinkage

LEVELS = (np.arange(200) + 0.5) / 200
# A quantile is half the data's and half a normal curve's when this many scores lie beyond it.
_BEYOND = 2


@dataclasses.dataclass(frozen=True)
class ScoreDistribution:
    mean: float
    spread: float
    # The held-out scores in units of their spread, ascending, and the share of members below each.
    shape: np.ndarray
    levels: np.ndarray

    @classmethod
    def from_validation(
        cls, best: np.ndarray, owners: np.ndarray, classes: int, prior: Expected
    ) -> "ScoreDistribution":
        """The prior, moved towards the held-out scores `best` [Q] by their `shrinkage`."""
        if not len(best):
            return cls(prior.mean, prior.spread, np.zeros(0), np.zeros(0))
        weights = class_balanced(owners)
        count, mean = 1 / (weights @ weights), weights @ best
        spread = np.sqrt(weights @ np.square(best - mean) * count / max(count - 1, 1))
        for_mean, for_spread = (shrinkage(owners, classes, each) for each in (False, True))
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
        normal = statistics.NormalDist().inv_cdf(share)
        return float(self.mean + self.spread * (weight * seen + (1 - weight) * normal))

    def sample(self) -> np.ndarray:
        """Scores at even steps of probability."""
        return np.array([self.quantile(level) for level in LEVELS])
