"""Calibrates a head of classes by cross-validation on its examples."""

import abc
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from dynfew.base.arrays import softmax
from dynfew.model.calibration.distribution import ScoreDistribution
from dynfew.model.calibration.folds import member_folds, other_classes, stranger_folds
from dynfew.model.calibration.prior import Expected
from dynfew.model.calibration.trials import PlattScaling, best_temperature, class_balanced, trust
from dynfew.model.calibration.verdict import Confidence, least_sure
from dynfew.model.classifier import Calibration, Classifier, Head
from dynfew.model.learner import HeldOut, Learner
from dynfew.model.relational import Verifier
from dynfew.settings import Targets

# Fixed numbers of trials keep the cost linear in the size of the gallery.
_MOST_TRIALS, _MOST_STRANGERS, _OTHER_CLASSES = 1000, 200, 3
# A trial lacks an example of its class, so real answers can be this much surer.
_SURER = 1.15
# With nothing to stand in for strangers, they are taken to lie this many spreads below members.
_STRANGERS_BELOW = 3


class CalibratingLearner(Learner):
    kind: ClassVar[type[Classifier]]

    @abc.abstractmethod
    def expected(self) -> Expected:
        """The prior."""

    def by_photos(self) -> np.ndarray:
        """For each class [C], whether it is learnt from photos, and not only from its name."""
        names = self.inputs.names
        return np.arange(self.classes if names is None else len(names)) < self.classes

    def verifier(self) -> Verifier:
        """For requests that bring their own examples."""
        return self.inputs.verifier

    def as_strangers(self, most: int) -> Iterator[HeldOut]:
        return self.held_out(stranger_folds(self.owners, most), most)

    def classifier(self, labels: Sequence[str], targets: Targets, sure: float | None) -> Classifier:
        head, trials, expected = self.head(), _Trials(self), self.expected()
        members = ScoreDistribution.from_validation(
            trials.best, trials.truth, self.classes, expected
        )
        temperature = trials.temperature(expected.temperature)
        threshold = members.quantile(1 - targets.accept_rate)
        strangers, chances = trials.strangers(temperature, members)
        known = PlattScaling.fit(members.sample(), strangers)
        confidence = Confidence.fit(known, self.by_photos(), targets.stranger_share)
        if sure is None:
            sure = trials.least_sure(
                confidence, temperature, threshold, strangers, chances, targets
            )
        match = trials.match(head, members) or known
        calibration = Calibration(
            np.float32(temperature),
            np.float32(threshold),
            known,
            match,
            confidence,
            np.float32(sure),
        )
        parts = head, calibration, self.exclusions, self.verifier()
        return self.kind(tuple(labels), bool(len(trials.truth)), *parts)


class _Trials:
    """Q held-out examples, with their classes, their class scores and three kinds of membership."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._classes = learner, learner.classes
        folds = member_folds(learner.owners, learner.groups, _MOST_TRIALS)
        found = [self._tried(held) for held in learner.held_out(folds)]
        none = np.zeros(0, int), np.zeros((0, 1)), *np.zeros((3, 0))
        columns = [np.concat(parts) for parts in zip(*(found or [none]), strict=True)]
        self.truth, self._scores, self.best, self._own, self._others = columns

    def _tried(self, held: HeldOut) -> tuple[np.ndarray, ...]:
        """The memberships are in the best class, the own class, and a few others each."""
        truth = self._learner.owners[held.rows]
        others = map(held.membership, other_classes(truth, self._classes, _OTHER_CLASSES))
        return truth, held.scores, held.membership(), held.membership(truth), np.ravel([*others])

    def temperature(self, prior: float) -> float:
        if not len(self.truth) or self._classes == 1:
            return prior
        found = _SURER * best_temperature(self._scores, self.truth)
        return float(prior * (found / prior) ** trust(self.truth, self._classes))

    def strangers(
        self, temperature: float, members: ScoreDistribution
    ) -> tuple[np.ndarray, np.ndarray]:
        """The memberships [S] of stand-ins for strangers, and their best classes' probabilities.

        A real stranger scores higher than a member does for a rival class, which the regression
        pushes down. So where there are enough classes, whole ones are left out as strangers.
        """
        left_out = [
            (held.membership(), softmax(held.scores * temperature).max(1))
            for held in self._learner.as_strangers(_MOST_STRANGERS)
        ]
        if left_out:
            memberships, chances = map(np.concat, zip(*left_out, strict=True))
            return memberships, chances
        below = members.sample() - _STRANGERS_BELOW * members.spread
        memberships = self._others if len(self._others) else below
        return memberships, np.ones_like(memberships)

    def least_sure(
        self,
        confidence: Confidence,
        temperature: float,
        threshold: float,
        strangers: np.ndarray,
        chances: np.ndarray,
        targets: Targets,
    ) -> float:
        if not len(self.truth):
            return least_sure(np.zeros(0), np.zeros(0), np.zeros(0), 0, targets)
        share, memberships = targets.stranger_share, np.concat([self.best, strangers])
        found = [
            confidence(softmax(self._scores * temperature), self.best),
            chances * confidence.member(strangers),
        ]
        is_wrong = self._scores.argmax(1) != self.truth, np.ones(len(strangers), bool)
        weights = (1 - share) * class_balanced(self.truth), is_wrong[1] * share / len(strangers)
        known = memberships >= threshold
        stream = np.concat(found)[known], np.concat(is_wrong)[known], np.concat(weights)[known]
        return least_sure(*stream, trust(self.truth, self._classes, for_spread=True), targets)

    def match(self, head: Head, members: ScoreDistribution) -> PlattScaling | None:
        """Tells a class's own members from those of other classes, if there are any."""
        if self._classes < 2:
            return None
        if len(self.truth):
            return PlattScaling.fit(self._own, self._others, class_balanced(self.truth))
        # Without trials, the examples still show how other classes score.
        rows = np.arange(len(self._learner.owners))[:: -(-self._classes // _MOST_STRANGERS)]
        queries = self._learner.examples.take(rows)
        *_, others = self._tried(HeldOut(rows, head, queries, head.scores(queries)))
        return PlattScaling.fit(members.sample(), others)
