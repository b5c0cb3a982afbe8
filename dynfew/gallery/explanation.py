"""Why a gallery answered as it did: the nearest examples, and a heat map."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dynfew.base.arrays import unit
from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.gallery.answers import Explanation, Neighbour
from dynfew.gallery.scoring import Scored
from dynfew.gallery.store.records import Example
from dynfew.gallery.store.tables import transaction
from dynfew.model.classifier import Classifier

_CLASSES, _EXAMPLES = 3, 2
# Of a class, this many examples with the nearest vectors have their patches matched.
_SHORTLIST = 8


class _Class(NamedTuple):
    label: str
    examples: list[Example]
    features: Features


class Explainer:
    """Reads a class's examples when an answer first names it."""

    def __init__(self, path: Path, backbone: str, classifier: Classifier) -> None:
        self._path, self._backbone, self._classifier = path, backbone, classifier
        self._classes: dict[str, _Class] = {}

    def __call__(self, batch: Scored, row: int, labels: Sequence[str]) -> Explanation:
        """For one readable image of a batch, whose best label comes first."""
        classes = [self._classes.get(label) or self._read(label) for label in labels[:_CLASSES]]
        known = batch.columns["known"][row]
        return _OnDemand(self._classifier, classes, batch.features, batch.described, row, known)

    def _read(self, label: str) -> _Class:
        """A class that was removed since the fit has no examples to show."""
        found = _Class(label, [], Features.of_vectors(np.zeros((0, 0))))
        with contextlib.suppress(DynfewError), transaction(self._path) as store:
            if store.network().backbone == self._backbone:
                embedded = store.embedded(self._backbone, label)
                if examples := [each for each in store.examples(label) if each.id in embedded]:
                    features = store.features([e.id for e in examples], self._backbone)
                    found = _Class(label, examples, features)
        return self._classes.setdefault(label, found)


@dataclasses.dataclass(eq=False)
class _OnDemand(Explanation):
    """Each part costs about as much as the answer, and most callers read neither.

    It holds all that it needs, so a later change to the gallery does not reach it.
    """

    classifier: Classifier
    classes: list[_Class]
    batch: Any  # its features
    described: Any
    row: int
    known: bool

    @property
    def query(self) -> Features:
        return self.batch.take(self.row)

    @functools.cached_property
    def nearest(self) -> tuple[Neighbour, ...]:  # type: ignore[override]
        found, similarity = [], self.classifier.verifier.similarity
        asked = similarity.prepared(self.query.take(None))
        for label, examples, features in map(self._shortlist, self.classes):
            if not examples:
                continue
            [alike] = similarity.kernel(similarity(asked, similarity.prepared(features)))
            for row in np.argsort(-alike, kind="stable")[:_EXAMPLES]:
                found.append(
                    Neighbour(examples[row].id, label, examples[row].path, float(alike[row]))
                )
        return tuple(found)

    @functools.cached_property
    def heat_map(self) -> np.ndarray | None:  # type: ignore[override]
        own, examples = self.described.take([self.row]), self._shortlist(self.classes[0]).features
        return self.classifier.heat(self.query, own, examples, self.known)

    def _shortlist(self, whole: _Class) -> _Class:
        if not whole.examples:
            return whole
        cosines = unit(whole.features.vector) @ self.query.vector
        rows = np.argsort(-cosines, kind="stable")[:_SHORTLIST]
        return _Class(whole.label, [whole.examples[row] for row in rows], whole.features.take(rows))
