"""The gallery that a server answers from, which follows the file as it changes."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynfew.backbones.embedder import Embedded
from dynfew.base.storage import Arrays
from dynfew.errors import DynfewError, log
from dynfew.features import Features
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store.tables import transaction
from dynfew.sources.labels import as_label

TOP = 5
_POLL_SECONDS = 0.25


class Version(NamedTuple):
    """Its methods are the signatures, with the outputs of an export's."""

    number: int
    predictor: Predictor

    def serving_default(self, images: Sequence[bytes]) -> Arrays:
        classifier, rows = self.predictor.classifier, []
        for item in self._embedded(images):
            answers = classifier(self._features(item))
            shares = answers.probabilities[0]
            order = np.argsort(-shares, kind="stable")[:TOP]
            labels = np.array(classifier.labels, object)[order]
            row = {
                "verdict": np.array(classifier.verdicts[answers.verdict[0]], object),
                "label": np.array(labels[0], object),
                "confidence": answers.confidence[0],
                "probability": shares[order[0]],
                "known": answers.known[0],
                "known_probability": answers.known_probability[0],
                "top_labels": labels,
                "top_probabilities": shares[order],
            }
            rows.append(
                _blank_unless(item, row | ({"spot": answers.spot[0]} if answers.spot.size else {}))
            )
        return _columns(rows)

    def verify(self, images: Sequence[bytes], label: Sequence[bytes]) -> Arrays:
        classifier = self.predictor.classifier
        names = [as_label(each.decode(errors="replace"), classifier.verifiable) for each in label]
        if not {*names} <= {*classifier.verifiable}:
            raise DynfewError("label is not a class of the gallery")
        rows = []
        for item, name in zip(self._embedded(images), names, strict=True):
            answers = classifier(self._features(item), np.array([classifier.labels.index(name)]))
            rows.append(_blank_unless(item, {"match_probability": answers.match_probability[0]}))
        return _columns(rows)

    def embed(self, images: Sequence[bytes]) -> Arrays:
        items = self.predictor.model.embedder()(images, cached=False, quiet=True)
        vectors = ((x, self._features(x).vector[0]) for x in items)
        return _columns([_blank_unless(item, {"features": vector}) for item, vector in vectors])

    def _embedded(self, images: Sequence[bytes]) -> list[Embedded]:
        return [*self.predictor.embedded(images, exact=False, cached=False, quiet=True)]

    def _features(self, item: Embedded) -> Features:
        """An unreadable image is scored as a blank, which gives its row the right shapes."""
        return (item.features or self.predictor.blank).take(None)


class LiveGallery:
    """A request takes the `current` version once, so that a swap never reaches into it."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_closed = path, threading.Event()
        self.current = _ready(1, Predictor(path))
        threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()

    def _follow(self) -> None:
        trouble = None
        while not self._is_closed.wait(_POLL_SECONDS):
            number, predictor = self.current
            try:
                with transaction(self._path) as store:
                    is_changed = store.get("revision") != predictor.revision
                if is_changed:
                    self.current = _ready(number + 1, Predictor(self._path, predictor.model))
                    state = self.current.predictor.state
                    log.info(f"version {number + 1} is the gallery's state {state}")
                trouble = None
            except Exception as error:  # The server must outlive whatever happens to the file.
                if str(error) != trouble:
                    log.warning(f"version {number} goes on answering: {(trouble := str(error))}")


def _ready(number: int, predictor: Predictor) -> Version:
    """With its backbone loaded, so that no request waits for that."""
    predictor.classifier(predictor.blank.take(None))
    return Version(number, predictor)


def _blank_unless(item: Embedded, row: Arrays) -> Arrays:
    """An unusable row holds zeros and empty strings, never a plausible answer."""
    if item.features is not None:
        return row | {"ok": np.array(True)}
    blank = {name: np.full_like(x, "" if x.dtype == object else 0) for name, x in row.items()}
    return blank | {"ok": np.array(False)}


def _columns(rows: list[Arrays]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
