"""Why a gallery answered as it did: the nearest examples, and a heat map."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dynfew.base.arrays import unit
from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.gallery.answers import Neighbour
from dynfew.gallery.store.records import Example
from dynfew.gallery.store.tables import transaction
from dynfew.model.classifier import Classifier

_CLASSES, _EXAMPLES = 3, 2
# Of a class, this many examples with the nearest vectors have their patches matched.
_SHORTLIST = 8


class Explainer:
    """Reads a class's examples when an answer first needs them."""

    def __init__(self, path: Path, backbone: str, classifier: Classifier) -> None:
        self._path, self._backbone, self._classifier = path, backbone, classifier
        self._class = functools.lru_cache(64)(self._read_class)

    def nearest(self, query: Features, labels: Sequence[str]) -> tuple[Neighbour, ...]:
        """The nearest few of each of the first few `labels`, for one image."""
        found, similarity = [], self._classifier.verifier.similarity
        # Tiles do not match the patches that are read here.
        asked = query.without_patches() if self._classifier.head.uses_tiles else query
        for label in labels[:_CLASSES]:
            examples, features = self._shortlist(query, label)
            if not examples:
                continue
            pairs = similarity(*map(similarity.prepared, (asked.take(None), features)))
            [alike] = similarity.kernel(pairs)
            for row in np.argsort(-alike, kind="stable")[:_EXAMPLES]:
                found.append(
                    Neighbour(examples[row].id, label, examples[row].path, float(alike[row]))
                )
        return tuple(found)

    def heat_map(
        self, query: Features, described: object, label: str, known: bool
    ) -> np.ndarray | None:
        """[side, side] from 0 to 1, or None if the examples have no patches."""
        return self._classifier.heat(query, described, self._shortlist(query, label)[1], known)

    def _shortlist(self, query: Features, label: str) -> tuple[list[Example], Features]:
        examples, features = self._class(label)
        if not examples:
            return examples, features
        rows = np.argsort(-(unit(features.vector) @ query.vector), kind="stable")[:_SHORTLIST]
        return [examples[row] for row in rows], features.take(rows)

    def _read_class(self, label: str) -> tuple[list[Example], Features]:
        """A class that was removed since the fit has no examples to show."""
        with contextlib.suppress(DynfewError), transaction(self._path) as store:
            if store.network().backbone == self._backbone:
                embedded = store.embedded(self._backbone, label)
                if examples := [each for each in store.examples(label) if each.id in embedded]:
                    return examples, store.features([e.id for e in examples], self._backbone)
        return [], Features.of_vectors(np.zeros((0, 0)))
