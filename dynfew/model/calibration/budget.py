"""How many answers are sure, and how many of those are wrong, in a stream with strangers in it."""

import dataclasses
import math

import numpy as np

_DRAWS = 20_000
# A proof that would take more than this many times the photos is not worth naming.
_MOST_GROWTH = 1000


@dataclasses.dataclass(frozen=True)
class Stream:
    """Answers [Q] to members and strangers. One that is not `known` has a confidence of 0 here."""

    confidence: np.ndarray
    is_wrong: np.ndarray  # true for every stranger
    is_stranger: np.ndarray
    weights: np.ndarray  # each answer's share of the stream

    @classmethod
    def of(
        cls, confidence: np.ndarray, is_wrong: np.ndarray, is_stranger: np.ndarray, share: float
    ) -> "Stream":
        """Weighted so that strangers make up this `share`, if there are both kinds."""
        kinds = is_stranger.astype(int)
        weights = (np.array([1 - share, share]) / np.bincount(kinds, None, 2).clip(1))[kinds]
        weights = weights if weights.any() else np.ones(len(kinds))
        return cls(confidence, is_wrong, is_stranger, weights / weights.sum())

    def automatic(self, threshold: float) -> float:
        """The share of the stream that is sure."""
        return float(self.weights @ (self.confidence >= threshold))

    def error(self, threshold: float) -> float | None:
        """Among the sure answers, if there are any."""
        wrong = self.weights @ (self.is_wrong & (self.confidence >= threshold))
        return float(wrong / sure) if (sure := self.automatic(threshold)) else None

    def upper_bound(self, threshold: float, growth: float = 1) -> float:
        """On that error, at 95%, as if there were `growth` times as many answers.

        It is Clopper and Pearson's bound, which counts one error more than was seen. Members and
        strangers are separate samples, so their rates are drawn apart and then mixed.
        """
        rng, is_sure = np.random.default_rng(0), self.confidence >= threshold
        rates = np.zeros((_DRAWS, 3))
        for part in (self.is_stranger, ~self.is_stranger):
            outcomes = is_sure & self.is_wrong, is_sure & ~self.is_wrong, ~is_sure
            counts = growth * np.sum(outcomes & part, 1) + [1, 0, 0]
            drawn = rng.gamma(counts, size=rates.shape)
            rates += self.weights[part].sum() * drawn / drawn.sum(1, keepdims=True)
        return float(np.quantile(rates[:, 0] / (rates[:, 0] + rates[:, 1]), 0.95))

    def more_for_a_proof(self, threshold: float, max_error: float, photos: int) -> int | None:
        """How many more photos like these `photos` would bring the bound within the budget."""
        for growth in np.geomspace(1, _MOST_GROWTH, 60):
            if self.upper_bound(threshold, growth) <= max_error:
                return math.ceil((growth - 1) * photos)
        return None

    def lowest_threshold(
        self, max_error: float, prior: float, is_calibrated: bool = False
    ) -> float | None:
        """The lowest confidence at which the error's posterior mean is within the budget.

        The prior weighs this share of the stream. Its mean is the error that the confidences
        predict if they are calibrated, and else 1.
        """
        order = np.argsort(-self.confidence, kind="stable")
        confidence, weights = self.confidence[order], self.weights[order]
        sure, wrong = np.cumsum(weights), np.cumsum(weights * self.is_wrong[order])
        expected = 1 - np.cumsum(weights * confidence) / sure.clip(1e-12) if is_calibrated else 1
        holds = wrong + prior * expected <= max_error * (sure + prior)
        # A threshold cannot part equal confidences.
        found = confidence[holds & (confidence > np.append(confidence[1:], 0))]
        return float(found[-1]) if len(found) else None
