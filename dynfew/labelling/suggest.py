"""Suggests photos to label, with or without a gallery."""

import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Sequence

import numpy as np

from dynfew.errors import DynfewError, log
from dynfew.features import Features
from dynfew.gallery.answers import Prediction, Suggestion
from dynfew.gallery.prediction import Predictor
from dynfew.images.reading import ImageLike
from dynfew.labelling import picking
from dynfew.model.classifier import Answers
from dynfew.model.model import Model
from dynfew.sources.inputs import path_of

# Told the number of images that are embedded, and of all. It may raise, to stop the work.
Progress = Callable[[int, int], None]


def _state_of(image: ImageLike) -> object:
    """Equal for as long as a file is unchanged. An image in memory equals nothing."""
    if isinstance(image, str | os.PathLike):
        return image, os.path.exists(image) and (os.path.getmtime(image), os.path.getsize(image))
    return object()


class Pile:
    """The distinct, readable images among some, embedded once for many rounds of suggestions."""

    def __init__(
        self, images: Sequence[ImageLike], model: Model, progress: Progress | None
    ) -> None:
        self._images, self._model, self._states = images, model, [*map(_state_of, images)]
        found: dict[str, tuple[int, Features]] = {}
        self._items: list[tuple[str, str | None]] = []  # each image's digest and error
        for index, item in enumerate(model.embedder(exact=False)(images, cached=True)):
            self._items.append((item.digest, item.error))
            if item.features is None:
                log.error(f"cannot read {path_of(images[index]) or index}: {item.error}")
            else:
                found.setdefault(item.digest, (index, item.features))
            if progress:
                progress(index + 1, len(images))
        if not found:
            raise DynfewError("none of the images can be read")
        self._digests, self._indices = [*found], np.array([index for index, _ in found.values()])
        self._features = Features.stack([features for _, features in found.values()])

    def is_of(self, images: Sequence[ImageLike], model: Model) -> bool:
        same_backbone = model.fingerprint == self._model.fingerprint
        return same_backbone and [*map(_state_of, images)] == self._states

    def suggest(
        self,
        count: int,
        predictor: Predictor | None = None,
        enrolled: Collection[str] = (),
        but: Collection[int] = (),
        progress: Progress | None = None,
    ) -> list[Suggestion]:
        clustered, bursts = self._clustering_features
        is_enrolled = np.array([digest in enrolled for digest in self._digests])
        # Of a burst, one frame is worth a label, and none once any has one.
        rows = np.setdiff1d(bursts, bursts[is_enrolled])
        rows = rows[~np.isin(self._indices[rows], [*but])]
        if not len(rows):
            return []
        guesses: dict[int, tuple[str, float]] = {}

        def answer(some: np.ndarray) -> Answers:
            assert predictor is not None
            answers = predictor.classifier(self._for(predictor, rows[some], progress))
            for at in np.flatnonzero(answers.known):
                shares = answers.probabilities[at]
                guesses[int(some[at])] = predictor.labels[shares.argmax()], float(shares.max())
            return answers

        if predictor is None or len(predictor.labels) == 1:
            picks = picking.typical(clustered[rows], count)
        else:
            picks = picking.for_a_gallery(clustered[rows], count, predictor.labels, answer)
        suggestions = []
        for row, reason, group in picks:
            index, *similar = self._indices[rows[[row, *group]]].tolist()
            label, probability = guesses.get(row, (None, None))
            path = path_of(self._images[index])
            suggestions.append(Suggestion(path, reason, index, tuple(similar), label, probability))
        return suggestions

    def answers(
        self,
        places: Sequence[int] | None,
        predictor: Predictor | None,
        enrolled: Collection[str],
        progress: Progress | None,
    ) -> list[Prediction | None]:
        places = range(len(self._items)) if places is None else places
        items = [self._items[index] for index in places]
        new = {digest for digest, error in items if not error and digest not in enrolled}
        found, rows = {}, np.flatnonzero([digest in new for digest in self._digests])
        if predictor and new:
            answers = predictor.brief(self._for(predictor, rows, progress))
            found = {self._digests[row]: x for row, x in zip(rows, answers, strict=True)}
        paths = (path_of(self._images[index]) for index in places)
        return [
            None
            if digest in enrolled
            else dataclasses.replace(found.get(digest, Prediction(None, error=error)), path=path)
            for path, (digest, error) in zip(paths, items, strict=True)
        ]

    @functools.cached_property
    def _clustering_features(self) -> tuple[np.ndarray, np.ndarray]:
        similarity = self._model.fit_inputs.verifier.similarity
        return picking.clustering_features(self._features, similarity)

    def _for(self, predictor: Predictor, rows: np.ndarray, progress: Progress | None) -> Features:
        if not predictor.classifier.head.uses_tiles:
            return self._features.take(rows)
        images = [self._images[index] for index in self._indices[rows]]
        found = []
        for item in predictor.embedded(images, exact=False, cached=True):
            found.append(item.features)
            if progress:
                progress(len(found), len(images))
        if not all(found):
            raise DynfewError("a photo changed while it was being read: try again")
        return Features.stack([*filter(None, found)])
