"""Answers from a gallery: one backbone pass and one scoring call for each image."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynfew.backbones.embedder import Embedded
from dynfew.backbones.spec import hash_weights
from dynfew.base.streams import chunks
from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.gallery.answers import Candidate, Prediction
from dynfew.gallery.contents import Contents, contents_of, stored_model
from dynfew.gallery.explanation import Explainer
from dynfew.gallery.store.tables import FIT, no_such_class, transaction
from dynfew.images.reading import ImageLike, Region
from dynfew.model.classifier import EDITION, Answers
from dynfew.model.fitting import from_bytes
from dynfew.model.model import Model
from dynfew.sources.inputs import path_of

# NumPy's threads spin after scoring, and would take a core from the backbone's next image.
_EMBEDDED_IN_A_ROW = 16


class Predictor:
    """A gallery as it stood at one revision. An `earlier` model may spare it the loading."""

    def __init__(self, path: Path, earlier: Model | None = None) -> None:
        self.path = path
        with transaction(path) as store:
            self.revision: str = store.get("revision")
            contents_hash = store.state(), store.threshold()
            self.model, stored = stored_model(store, earlier), store.archive(FIT)
            classifier = from_bytes(stored) if stored else None
            self._contents = contents = None if classifier else contents_of(store, self.model)
        if contents:
            classifier = contents.classifier
            # This spares the next reader the fit, unless the file is read-only or busy.
            with contextlib.suppress(DynfewError):
                contents.save(path, wait=False)
        assert classifier is not None
        self.classifier, self.labels = classifier, classifier.labels
        # Names all that its answers depend on. An `undo` brings an earlier state back.
        parts = contents_hash, self.model.fingerprint, sorted(self.model.head_weights), EDITION
        self.state = hash_weights([np.array(repr(parts)), *self.model.head_weights.values()])[:16]
        self._explainer = Explainer(path, self.model.fingerprint, classifier)

    def contents(self) -> Contents:
        """What the fit was made from."""
        with transaction(self.path) as store:
            if not self._contents and store.get("revision") != self.revision:
                raise DynfewError("the gallery changed while it was being read: try again")
            return self._contents or contents_of(store, self.model)

    @functools.cached_property
    def blank(self) -> Features:
        """Of a plain image."""
        [item] = self.embedded([np.zeros((8, 8, 3), np.uint8)], exact=False, cached=False)
        assert item.features is not None
        return item.features

    def class_number(self, label: str | None) -> int | None:
        if label is not None and label not in self.classifier.verifiable:
            raise no_such_class(label, self.classifier.verifiable)
        return None if label is None else self.labels.index(label)

    def embedded(
        self,
        images: Sequence[ImageLike],
        *,
        exact: bool,
        cached: bool,
        pictures: bool = False,
        quiet: bool = False,
    ) -> Iterator[Embedded]:
        """With the features that this gallery scores."""
        embedder = self.model.embedder(exact, self.classifier.head.uses_tiles)
        return embedder(images, cached=cached, pictures=pictures, quiet=quiet)

    def __call__(
        self,
        images: Sequence[ImageLike],
        *,
        label: str | None = None,
        top_k: int = 5,
        exact: bool = False,
        cached: bool = False,
        pictures: bool = False,
        quiet: bool = False,
    ) -> Iterator[tuple[Prediction, Embedded]]:
        """The answers in order, as they come."""
        if top_k < 1:
            raise DynfewError(f"top_k must be at least 1, not {top_k}")
        asked = None if label is None else np.array([self.class_number(label)])
        items = self.embedded(images, exact=exact, cached=cached, pictures=pictures, quiet=quiet)

        def answer(image: ImageLike, item: Embedded) -> tuple[Prediction, Embedded]:
            found = Prediction(None, error=item.error)
            if item.features is not None:
                found = self._prediction(item.features, asked, top_k)
            box = image.box if isinstance(image, Region) else None
            return dataclasses.replace(found, path=path_of(image), box=box, image=image), item

        return map(answer, images, itertools.chain.from_iterable(chunks(items, _EMBEDDED_IN_A_ROW)))

    def brief(
        self,
        queries: Features,
        asked: np.ndarray | None = None,
        top_k: int = 5,
        described: Any = None,
    ) -> list[Prediction]:
        """Without their paths and explanations."""
        described = self.classifier.head.describe(queries) if described is None else described
        found = []
        for row, parts in enumerate(zip(*self.classifier(queries, asked, described), strict=True)):
            answer = Answers(*parts)
            shares, product, spot = answer.probabilities, None, None
            order = np.argsort(-shares, kind="stable")[:top_k]
            if len(answer.spot):
                product, order = self.labels[described.product[row]], order[shares[order] > 0]
                spot = (*answer.spot.astype(float).round(4).tolist(),)
            top = tuple(Candidate(self.labels[index], float(shares[index])) for index in order)
            known = bool(answer.known), float(answer.known_probability)
            verdict = self.classifier.verdicts[answer.verdict], float(answer.confidence)
            match = None if asked is None else float(answer.match_probability)
            found.append(
                Prediction(None, *top[0], *known, *verdict, top, match, product=product, spot=spot)
            )
        return found

    def _prediction(self, query: Features, asked: np.ndarray | None, top_k: int) -> Prediction:
        described = self.classifier.head.describe(query.take(None))
        [found] = self.brief(query.take(None), asked, top_k, described)
        labels = dict.fromkeys(
            [*(each.label for each in found.top), *filter(None, [found.product])]
        )
        return dataclasses.replace(
            found,
            nearest=self._explainer.nearest(query, [*labels]),
            heat_map=self._explainer.heat_map(
                query, described, found.top[0].label, bool(found.known)
            ),
        )
