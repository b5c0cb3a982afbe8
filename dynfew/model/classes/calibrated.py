"""Calibrates a head of classes by cross-validation on its examples."""

import abc
import dataclasses
from collections.abc import Sequence
from statistics import NormalDist
from typing import ClassVar

import numpy as np

from dynfew.base.arrays import softmax
from dynfew.errors import some
from dynfew.model.calibration.budget import Stream
from dynfew.model.calibration.distribution import LEVELS, ScoreDistribution
from dynfew.model.calibration.folds import stranger_folds
from dynfew.model.calibration.prior import Expected
from dynfew.model.calibration.scaling import (
    PlattScaling,
    best_temperature,
    class_balanced,
    shrinkage,
)
from dynfew.model.classifier import NEVER, Calibration, Classifier, Head, best_class
from dynfew.model.exclusions import EXCLUDED
from dynfew.model.learner import HeldOut, Learner
from dynfew.settings import Targets

_MOST_STRANGERS = 200
# With nothing to stand in for strangers, they are taken to lie this many spreads below members.
_STRANGERS_BELOW = 3
# Over the hard sets, a member outscores a stranger this often: their AUROC in docs/accuracy.md.
_TYPICAL_AUROC = 0.82
# A name alone is right about this often, over the twelve sets, even where it seems certain. A lone
# class cannot show what strangers are like, and is trusted no further.
_NAME_ALONE = 0.6
# A class cannot be told from counter-examples that take this share of its members' probability.
_CONFUSED, _EVEN = 1 / 3, 0.5
_LEAST_SURE = _NAME_ALONE + 0.01  # so that neither such class is ever sure


class CalibratingLearner(Learner):
    kind: ClassVar[type[Classifier]]

    @abc.abstractmethod
    def expected(self) -> Expected:
        """The prior."""

    def strangers(self, members: HeldOut, most: int) -> HeldOut:
        """Examples whose own class is left out of the fit or, of two classes, out of the answer."""
        if not self.has_stand_ins:
            return _typical_strangers(members)
        if self.classes == 2:
            is_own = self.owners[members.rows, None] == np.arange(members.scores.shape[1])
            return members._replace(
                scores=np.where(is_own, EXCLUDED, members.scores), best=members.other
            )
        found = []
        for fold in stranger_folds(self.owners):
            if most > 0:
                held = self.scored(self.without(fold), fold[:: -(-len(fold) // most)])
                gone = np.unique(self.owners[fold])
                scores = np.insert(held.scores, gone - np.arange(len(gone)), EXCLUDED, 1)
                found.append(held._replace(scores=scores))
                most -= len(held.rows)
        return HeldOut.joined(found)

    def classifier(self, labels: Sequence[str], targets: Targets, sure: float | None) -> Classifier:
        head, members = self.head(), self.members()
        strangers = self.strangers(members, _MOST_STRANGERS)
        calibration = self._calibration(head, members, strangers, targets)
        parts = head, calibration, self.exclusions, self.inputs.verifier
        found = self.kind(tuple(labels), bool(len(members.rows)), "", *parts)
        sure, doubt = (sure, "") if sure else self._sure(found, members, strangers, targets)
        confused = calibration.reliability == _EVEN
        if names := [x for x, is_so in zip(labels, confused, strict=False) if is_so]:
            doubt = doubt or (
                f"{some(names)} cannot be told from the counter-examples, and so is not sure: "
                "add photos of both, or remove any counter-example that belongs to it"
            )
        calibration = calibration._replace(sure=np.float32(sure))
        return dataclasses.replace(found, doubt=doubt, calibration=calibration)

    def _calibration(
        self, head: Head, members: HeldOut, strangers: HeldOut, targets: Targets
    ) -> Calibration:
        truth, prior, names = self.owners[members.rows], self.expected(), self.inputs.names
        best = ScoreDistribution.from_validation(members.best, truth, self.classes, prior)
        temperature = prior.temperature
        reliability = np.full(self.classes if names is None else len(names), _NAME_ALONE)
        reliability[: self.classes] = 1 if self.classes > 1 else _NAME_ALONE
        if len(truth) and (self.classes > 1 or self.inputs.counter_examples):
            fitted = best_temperature(members.scores, truth)
            temperature *= (fitted / temperature) ** shrinkage(truth, self.classes)
            pairs = np.c_[members.scores[np.arange(len(truth)), truth], members.scores[:, -1]]
            lost = np.bincount(truth, softmax(pairs * temperature)[:, 1], len(reliability))
            reliability[lost > _CONFUSED * np.bincount(truth, None, len(reliability))] = _EVEN
        # Members that are taken for counter-examples use up most of what may be refused.
        taken = np.sum(members.scores.argmax(1) == len(reliability)) / max(len(truth), 1)
        refused = max((refused := 1 - targets.accept_rate) - taken, refused / 5)
        below = strangers.best
        if not len(below):
            below = best.sample() - _STRANGERS_BELOW * best.spread
        elif not self.has_stand_ins:  # Few held-out members may all lie above the prior.
            below = np.array([*map(best.quantile, _typical_levels())])
        known = match = PlattScaling.fit(best.sample(), below)
        if self.classes > 1:  # With none held out, the examples still show how other classes score.
            rows = np.arange(len(self.owners))[:: 1 + len(self.owners) // _MOST_STRANGERS]
            others = (members if len(truth) else self.scored(head, rows)).other
            match = PlattScaling.fit(best.sample(), others)
        # To the classes that have photos, members of the others are as good as strangers.
        share = (1 - targets.stranger_share) * (np.mean(reliability != _NAME_ALONE) or 1)
        return Calibration(
            np.float32(temperature),
            np.float32(best.quantile(refused)),
            known,
            match,
            known.at(share),
            reliability.astype(np.float32),
            np.float32(NEVER),
        )

    def _sure(
        self, found: Classifier, members: HeldOut, strangers: HeldOut, targets: Targets
    ) -> tuple[float, str]:
        """The confidence threshold, and why nothing reaches it if that is so."""
        if self.classes < 2:
            return NEVER, "nothing is sure yet, since that takes photos of two classes: add some"
        cure = "add photos, or run `dynfew evaluate --data=PATH --set_threshold`"
        if not len(members.rows):
            cause = "no class has two different photos, and so none can be held out"
            cause = cause if self.is_fresh.all() else "the model was trained on these examples"
            return NEVER, f"nothing is sure yet, since {cause}: {cure}"
        held, truth = HeldOut.joined([members, strangers]), self.owners[members.rows]
        answers, others = found.answers(held.scores, held.best, held.best), len(strangers.rows)
        is_stranger = np.arange(len(held.rows)) >= len(truth)
        is_wrong = is_stranger | (best_class(held.scores) != self.owners[held.rows])
        share = targets.stranger_share
        weights = np.r_[(1 - share) * class_balanced(truth), np.full(others, share / others)]
        stream = Stream(answers.confidence * answers.known, is_wrong, is_stranger, weights)
        # The margin for few examples: a class of n photos may spend 1 − 1/n of the budget.
        budget = targets.max_error * np.mean(1 - 1 / np.bincount(self.owners))
        if sure := stream.lowest_threshold(budget, 1 / targets.max_error / len(truth), True):
            return max(sure, _LEAST_SURE), ""
        right = f"{np.sum(~is_wrong[: len(truth)])} of {len(truth)} named rightly"
        return NEVER, (
            f"nothing is sure yet, since the held-out examples ({right}) cannot show an error "
            f"within {targets.max_error:.1%}: {cure}"
        )


def _typical_levels() -> np.ndarray:
    """For strangers of `_TYPICAL_AUROC`, the share of members that lie below each.

    This is the binormal model of an ROC curve, which holds whatever shape the memberships have.
    """
    normal = NormalDist()
    gap = 2**0.5 * normal.inv_cdf(_TYPICAL_AUROC)
    return np.array([normal.cdf(normal.inv_cdf(level) - gap) for level in LEVELS])


def _typical_strangers(members: HeldOut) -> HeldOut:
    """The members at those levels."""
    order = np.argsort(members.best)
    drawn = order[(_typical_levels() * len(order)).astype(int)] if len(order) else order
    return HeldOut(*(part[drawn] for part in members))
