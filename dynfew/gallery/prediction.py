"""Answers from a gallery: one backbone pass and one scoring call for each image."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dynfew.backbones.embedder import Embedded, Embedder
from dynfew.data.folders import as_text
from dynfew.data.images import ImageLike
from dynfew.data.streams import chunks
from dynfew.errors import DynfewError
from dynfew.gallery.answers import Candidate, Prediction
from dynfew.gallery.enrolment import refit, warn_of_prior
from dynfew.gallery.store import no_such_class, transaction
from dynfew.model.classifier import Classifier, Enrolled
from dynfew.model.network import Network


class Predictor:
    """A gallery as it stood at one revision. An `earlier` one lends its backbone if it can."""

    def __init__(self, path: Path, earlier: "Predictor | None" = None) -> None:
        self.path = path
        with transaction(path) as store:
            self.revision: str = store.get("revision")
            self.labels = list(store.counts())
            if not self.labels:
                raise DynfewError(f"{path} has no classes: enrol some first")
            self._fingerprint: str = store.get("backbone")
            if earlier and earlier._fingerprint != self._fingerprint:
                earlier = None
            backbone = earlier.network.backbone if earlier else None
            self.network: Network = Network.load(store.get("network"), backbone)
            fit = store.get("fit")
            self.enrolled = Enrolled.from_bytes(fit) if fit else refit(store, self.network)
        if not fit:
            self._save_fit()
        warn_of_prior(self.enrolled)
        self.classifier = Classifier(self.network.head, self.enrolled)
        self._embedders: dict[bool, Embedder] = earlier._embedders if earlier else {}

    def embedder(self, exact: bool) -> Embedder:
        if exact not in self._embedders:
            self._embedders[exact] = Embedder(self.network.backbone, exact=exact)
        return self._embedders[exact]

    def __call__(
        self,
        images: Sequence[ImageLike],
        *,
        label: str | None,
        top_k: int,
        exact: bool,
        thumbnails: bool = False,
    ) -> Iterator[tuple[Prediction, Embedded]]:
        """The answers in order, as they come. Queries stay out of the feature cache."""
        if top_k < 1:
            raise DynfewError(f"top_k must be at least 1, not {top_k}")
        if label is not None and label not in self.labels:
            raise no_such_class(label, self.labels)
        asked = None if label is None else self.labels.index(label)
        embedded = self.embedder(exact)(images, cached=False, thumbnails=thumbnails)
        return self._stream(images, embedded, asked, top_k)

    def _stream(
        self,
        images: Sequence[ImageLike],
        embedded: Iterator[Embedded],
        asked: int | None,
        top_k: int,
    ) -> Iterator[tuple[Prediction, Embedded]]:
        for chunk in chunks(zip(images, embedded, strict=True), 16):
            features = [item.features for _, item in chunk if item.features is not None]
            answers = iter(self._answers(np.array(features)) if features else ())
            for image, item in chunk:
                path = as_text(image) if isinstance(image, str | os.PathLike) else None
                if item.error:
                    yield Prediction(path, error=item.error), item
                else:
                    yield self._prediction(path, next(answers), asked, top_k), item

    def _answers(self, features: np.ndarray) -> list[dict[str, np.ndarray]]:
        outputs = self.classifier.answer(features)
        return [{k: v[row] for k, v in outputs.items()} for row in range(len(features))]

    def _prediction(
        self, path: str | None, answer: dict[str, np.ndarray], asked: int | None, top_k: int
    ) -> Prediction:
        shares = answer["probabilities"]
        order = np.argsort(-shares, kind="stable")[:top_k]
        top = tuple(Candidate(self.labels[index], float(shares[index])) for index in order)
        match = None if asked is None else float(answer["match_probabilities"][asked])
        known = bool(answer["known"]), float(answer["known_probability"])
        return Prediction(path, *top[0], *known, top, match)

    def _save_fit(self) -> None:
        """Spares the next reader the refit, unless the file is read-only or busy."""
        with (
            contextlib.suppress(DynfewError),
            transaction(self.path, write=True, wait=False) as store,
        ):
            if store.get("revision") == self.revision:
                store.set("fit", self.enrolled.to_bytes())
