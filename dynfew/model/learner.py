"""What a classifier and an inspection have in common: a learner, which fits a head."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynfew.base.arrays import in_pieces
from dynfew.features import Features
from dynfew.model.calibration.folds import member_folds, other_classes
from dynfew.model.calibration.prior import Priors
from dynfew.model.classes.background import Background
from dynfew.model.classifier import Classifier, Head, best_class
from dynfew.model.exclusions import Exclusions
from dynfew.model.relational import Verifier
from dynfew.model.versions import originals
from dynfew.settings import Targets

MOST_HELD_OUT = 1000  # This keeps a fit's cost linear in the size of the gallery.
_ROWS_AT_ONCE = 500


@dataclasses.dataclass(frozen=True)
class FitInputs:
    """What a fit knows beside its N examples."""

    verifier: Verifier
    priors: Priors
    is_general: bool = True  # see `tuning.is_general`
    blanks: np.ndarray | None = None  # [B, d], the vectors of `blank_images`
    background: Background = dataclasses.field(default_factory=Background.none)
    pile: Features | None = None
    counter_examples: Features | None = None
    # [C, d], the text vectors of all classes. Those without photos come last.
    names: np.ndarray | None = None
    declared: np.ndarray | None = None  # [N], see `originals`
    # [N], true where the model was trained on an example. No version of it is ever held out.
    trained_on: np.ndarray | None = None
    knows_classes: bool = False  # whether the model was trained on a class of the same name
    aligns: bool = True  # see `originals`


class HeldOut(NamedTuple):
    """Photos, as heads that were fitted without them saw them."""

    rows: np.ndarray  # [Q]
    scores: np.ndarray  # [Q, C + 1], see `Head.scores`
    best: np.ndarray  # [Q], the membership in the best class
    other: np.ndarray  # [Q], the membership in one class that is not its own

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        none = cls(np.zeros(0, int), np.zeros((0, 2)), *np.zeros((2, 0)))
        return cls(*map(np.concat, zip(*(parts or [none]), strict=True)))


class Learner(abc.ABC):
    """Fits a head to all or some of a gallery's photos. All versions of one have a single row."""

    examples: Any  # each photo's original, as `Head.describe` gives it
    are_parts = False  # see `originals`

    def __init__(self, given: Features, owners: np.ndarray, inputs: FitInputs) -> None:
        self.given, self.inputs, counters = given, inputs, inputs.counter_examples
        self.exclusions = Exclusions.fit(given.vector, inputs.blanks, counters and counters.vector)
        # Each photo's row among the given examples, and each example's among the photos.
        found = originals(given, owners, inputs.declared, self.are_parts, inputs.aligns)
        self.originals, self.photos = np.unique(found, return_inverse=True)
        self.owners = owners[self.originals]
        self.classes = int(owners.max(initial=-1)) + 1  # that have photos
        trained = [] if inputs.trained_on is None else self.photos[inputs.trained_on]
        self.is_fresh = ~np.isin(np.arange(len(self.owners)), trained)

    @property
    def has_stand_ins(self) -> bool:
        """For strangers. Classes that training has pulled apart would be far too easy ones."""
        return bool(self.is_fresh.all()) and not self.inputs.knows_classes

    @abc.abstractmethod
    def fit(self, rows: np.ndarray) -> Head:
        """From these photos, for those classes that they are of."""

    @abc.abstractmethod
    def classifier(self, labels: Sequence[str], targets: Targets, sure: float | None) -> Classifier:
        """`sure` takes the place of the confidence threshold that it would choose itself."""

    def head(self) -> Head:
        return self.fit(np.arange(len(self.owners)))

    def without(self, rows: np.ndarray) -> Head:
        return self.fit(np.delete(np.arange(len(self.owners)), rows))

    def members(self, most: int = MOST_HELD_OUT) -> HeldOut:
        """By cross-validation."""
        folds = member_folds(self.owners, self.is_fresh, most)
        return HeldOut.joined([self.scored(self.without(fold), fold) for fold in folds])

    def strangers(self, members: HeldOut, most: int) -> HeldOut:
        """Examples that stand in for strangers, if any can."""
        return HeldOut.joined([])

    def scored(self, head: Head, rows: np.ndarray) -> HeldOut:
        def some(part: tuple[np.ndarray]) -> HeldOut:
            scores = head.scores(queries := self.examples.take(part[0]))
            others = other_classes(self.owners[part[0]], min(self.classes, scores.shape[1] - 1))
            found = (head.membership(queries, each) for each in (best_class(scores), others))
            return HeldOut(part[0], scores, *found)

        return HeldOut(*in_pieces(some, (rows,), _ROWS_AT_ONCE))
