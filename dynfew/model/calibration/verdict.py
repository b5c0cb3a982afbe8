"""How far an answer can be acted on, and from which confidence it is `sure`."""

import math
from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import namespace
from dynfew.features import Array
from dynfew.model.calibration.trials import PlattScaling
from dynfew.settings import Targets

VERDICTS = "none", "unsure", "sure"
SURE = VERDICTS.index("sure")
# A name alone is right about this often, over the twelve sets, even where it seems certain.
_NAME_ALONE = 0.6
# The least sure answer may be this many times as likely to be wrong as the budget allows on
# average: the first without any trials, and the second with trials that can be fully trusted.
_LEEWAY = 0.6, 6.0
# With this many trials and strangers, their mistakes count as much as their confidences do.
_TRIALS = 300
# A trial lacks an example of its class, so a small gallery's trials err this much too often.
_PESSIMISM = 0.3


class Confidence(NamedTuple):
    """The chance that a query is a member, times the chance that its best class is right."""

    member: PlattScaling  # at the stream's share of strangers
    reliability: Array  # [C], below 1 for a class that is known only by its name

    @classmethod
    def fit(cls, known: PlattScaling, by_photos: np.ndarray, stranger_share: float) -> "Confidence":
        """`known` is for even odds, and `by_photos` [C] says which classes were learnt from photos.

        To those classes, members of the others are as good as strangers.
        """
        members = (1 - stranger_share) * (by_photos.mean() or 1)
        odds = members / max(1 - members, 1e-3)
        member = PlattScaling(known.slope, np.float32(known.offset + math.log(odds)))
        return cls(member, np.where(by_photos, 1, _NAME_ALONE).astype(np.float32))

    def __call__(self, probabilities: Array, membership: Array) -> Array:
        """[Q], from probabilities [Q, C] and the best class's membership [Q]."""
        xp = namespace(probabilities)
        reliability = xp.take(self.reliability, xp.argmax(probabilities, -1))
        return xp.max(probabilities, -1) * reliability * self.member(membership)


def least_sure(
    confidence: np.ndarray,
    is_wrong: np.ndarray,
    weights: np.ndarray,
    trust: float,
    targets: Targets,
) -> float:
    """The lowest confidence at which sure answers keep to the budget.

    The first three [Q] are of trials and stand-ins for strangers, and `trust` is from 0 to 1.
    """
    floor = 1 - targets.max_error * (_LEEWAY[0] + (_LEEWAY[1] - _LEEWAY[0]) * trust**2)
    if not len(confidence):
        return floor
    order, seen = np.argsort(-confidence), len(confidence) / (len(confidence) + _TRIALS)
    errors = (seen * is_wrong + (1 - seen) * (1 - confidence)) * weights
    budget = targets.max_error * (1 + _PESSIMISM * (1 - seen))
    within = confidence[order][np.cumsum(errors[order]) <= budget * np.cumsum(weights[order])]
    return max(floor, float(within[-1]) if len(within) else 1 - targets.max_error * (1 - seen))
