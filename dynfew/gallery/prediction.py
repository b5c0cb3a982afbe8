"""Answers from a gallery."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from dynfew.backbones.embedder import Embedded
from dynfew.backbones.loading import Source
from dynfew.base.progress import progress
from dynfew.base.storage import Json
from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.gallery.answers import Candidate, Explanation, Prediction
from dynfew.gallery.contents import Contents, contents_of, stored_model
from dynfew.gallery.explanation import Explainer
from dynfew.gallery.scoring import Scored, Scorer
from dynfew.gallery.store.tables import FIT, no_such_class, public_state, transaction
from dynfew.images.reading import ImageLike, Region, note_stacks
from dynfew.model.fitting import from_bytes
from dynfew.model.model import Model
from dynfew.model.rows import by_row
from dynfew.sources.inputs import path_of

_NO_REASON = Explanation()


class Predictor:
    """A gallery as it stood at one revision. An `earlier` model may spare it the loading."""

    def __init__(self, path: Path, earlier: Model | None = None) -> None:
        self.path = path
        with transaction(path) as store:
            self.revision: str = store.get("revision")
            # Names all that its answers depend on. An `undo` brings an earlier state back.
            self.state = public_state(store.answering_state())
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
        self._explainer = Explainer(path, self.model.fingerprint, classifier)
        self._scorers: dict[bool, Scorer] = {}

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

    def scorer(self, exact: bool = False) -> Scorer:
        if exact not in self._scorers:
            embedder = self.model.embedder(exact, self.classifier.head.uses_tiles)
            self._scorers[exact] = Scorer(self.classifier, embedder)
        return self._scorers[exact]

    def embedded(
        self, images: Sequence[ImageLike], *, exact: bool, cached: bool, quiet: bool = False
    ) -> Iterator[Embedded]:
        """With the features that this gallery scores."""
        return self.scorer(exact).embedder(images, cached=cached, quiet=quiet)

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
        contents: Iterable[Source] | None = None,
    ) -> Iterator[tuple[Prediction, Embedded]]:
        """The answers in order, as they come. Any `contents` are read in place of the images."""
        if top_k < 1:
            raise DynfewError(f"top_k must be at least 1, not {top_k}")
        note_stacks(() if contents else images)
        asked, count = self.class_number(label), len(images)
        batches = self.scorer(exact)(contents or images, count, asked, top_k, cached, pictures)

        def answers() -> Iterator[tuple[Prediction, Embedded]]:
            given = iter(images)
            for batch in batches:
                rows = self._explained(batch, asked is not None)
                for item, image in zip(batch.items, given, strict=False):
                    fields, why = ({"error": item.error}, _NO_REASON) if item.error else next(rows)
                    box = image.box if isinstance(image, Region) else None
                    yield Prediction(path_of(image), **fields, box=box, why=why, image=image), item

        return iter(progress(answers(), "embedding", count, quiet=quiet))

    def brief(self, queries: Features) -> list[Prediction]:
        """Without their paths and explanations."""
        scored = self.scorer().of_features(queries)
        return [Prediction(None, **fields) for fields in _fields(scored, False)]

    def _explained(self, batch: Scored, was_asked: bool) -> Iterator[tuple[Json, Explanation]]:
        for row, fields in enumerate(_fields(batch, was_asked)):
            labels = [label for label, _ in fields["top"]]
            labels += [x for x in [fields.get("product")] if x and x not in labels]
            yield fields, self._explainer(batch, row, labels)


def _fields(batch: Scored, was_asked: bool) -> Iterator[Json]:
    """Of a `Prediction`, for each readable image."""
    for row in by_row(batch.columns):
        top: Iterable[Candidate] = map(
            Candidate, row.pop("top_labels"), row.pop("top_probabilities")
        )
        if "spot" in row:  # A part is only ever its product or one kind of defect.
            top = (each for each in top if each.probability)
            row["spot"] = tuple(round(side, 4) for side in row["spot"])
        row["top"] = (*top,)
        row["match_probability"] = row["match_probability"] if was_asked else None
        yield row
