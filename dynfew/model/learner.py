"""What a classifier and an inspection have in common: a learner, which fits a head."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dynfew.base.arrays import unit
from dynfew.features import Features
from dynfew.model.calibration.prior import Priors
from dynfew.model.classes.background import Background
from dynfew.model.classifier import Classifier, Head
from dynfew.model.duplicates import merge_duplicates
from dynfew.model.exclusions import Exclusions
from dynfew.model.relational import Verifier
from dynfew.settings import Targets

USUAL_RIDGE = 1.0  # see `KernelRidge.fit`
_ROWS_AT_ONCE = 500


@dataclasses.dataclass(frozen=True)
class FitInputs:
    """What a fit knows beside its examples."""

    verifier: Verifier
    priors: Priors
    ridge: float = USUAL_RIDGE
    blanks: np.ndarray | None = None  # [B, d], the vectors of `blank_images`
    background: Background = dataclasses.field(default_factory=Background.none)
    pile: Features | None = None
    counter_examples: Features | None = None
    # [C, d], the text vectors of all classes. Those without photos come last.
    names: np.ndarray | None = None


class HeldOut(NamedTuple):
    """Some examples, as a head that was fitted without them sees them."""

    rows: np.ndarray  # [Q]
    head: Head
    queries: Any
    scores: np.ndarray  # [Q, C], of the classes that the head has

    def membership(self, classes: np.ndarray | None = None) -> np.ndarray:
        """[Q]. By default, of each one's best class."""
        classes = self.scores.argmax(1).astype(np.int32) if classes is None else classes
        return self.head.membership(self.queries, classes)


class Learner(abc.ABC):
    """A gallery's distinct examples, from all or some of which it fits a head."""

    examples: Any  # as `Head.describe` gives them
    groups: np.ndarray  # see `near_copies`

    def __init__(
        self, given: Features, owners: np.ndarray, inputs: FitInputs, merges: bool = True
    ) -> None:
        self.inputs, counters = inputs, inputs.counter_examples
        self.exclusions = Exclusions.fit(given.vector, inputs.blanks, counters and counters.vector)
        # The distance to unrelated images: a yardstick for a gallery that has only one class.
        self.unrelated = 1.0
        if inputs.blanks is not None and len(owners):
            self.unrelated -= float(unit(given.vector).mean(0) @ unit(inputs.blanks).mean(0))
        self.distinct, self.owners, self.distinct_index = given, owners, np.arange(len(owners))
        if merges:
            merged = merge_duplicates(given, owners, self.unrelated)
            self.distinct, self.owners, self.distinct_index = merged
        self.classes = int(owners.max(initial=-1)) + 1  # that have photos

    @abc.abstractmethod
    def fit(self, rows: np.ndarray) -> Head:
        """From these examples, for those classes that they are of."""

    @abc.abstractmethod
    def classifier(self, labels: Sequence[str], targets: Targets, sure: float | None) -> Classifier:
        """`sure` takes the place of the least confidence that it would choose itself."""

    def as_strangers(self, most: int) -> Iterator[HeldOut]:
        """Examples whose whole class is left out, where those resemble real strangers."""
        return iter(())

    def head(self) -> Head:
        return self.fit(np.arange(len(self.owners)))

    def held_out(self, folds: Iterable[np.ndarray], most: int | None = None) -> Iterator[HeldOut]:
        """Fits again without each fold, and scores up to `most` of its rows."""
        for fold in folds:
            head = self.fit(np.delete(np.arange(len(self.owners)), fold))
            scored = fold[:: -(-len(fold) // (most or len(fold)))]
            for rows in np.array_split(scored, -(-len(scored) // _ROWS_AT_ONCE)):
                queries = self.examples.take(rows)
                yield HeldOut(rows, head, queries, head.scores(queries))
