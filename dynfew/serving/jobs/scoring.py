"""From photos to rows. A worker of a cluster gets all that it needs for this in one value."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from dynfew.backbones.embedder import Embedder, Unloaded
from dynfew.backbones.runners import lite
from dynfew.backbones.runners.choice import Runner
from dynfew.base.storage import Json
from dynfew.base.streams import map_ahead
from dynfew.features import Features
from dynfew.gallery.prediction import Predictor
from dynfew.images.reading import ImageLike, UnreadableImageError
from dynfew.model.classifier import Classifier
from dynfew.model.model import Model
from dynfew.sources.labels import as_text
from dynfew.sources.listing import Photo

CORNERS = "xmin", "ymin", "xmax", "ymax"
_FETCHED_AT_ONCE = 8
_OF_ANY_ANSWER: dict[str, type] = {
    **dict.fromkeys(("path", "verdict", "label"), str),
    "confidence": float,
    "probability": float,
    "known": bool,
    "known_probability": float,
}
_OF_A_QUESTION: dict[str, type] = {"match_probability": float}
_OF_A_PART: dict[str, type] = {"product": str, **{f"spot_{corner}": float for corner in CORNERS}}
_LAST: dict[str, type] = {**dict.fromkeys(CORNERS, float), "error": str, "state": str}


def columns(classifier: Classifier, asked: int | None) -> dict[str, type]:
    question = {} if asked is None else _OF_A_QUESTION
    part = _OF_A_PART if classifier.kind == "inspection" else {}
    return _OF_ANY_ANSWER | question | part | _LAST


def are_columns(names: Sequence[str]) -> bool:
    """Whether some job has just these, in this order."""
    middles = itertools.product((_OF_A_QUESTION, {}), (_OF_A_PART, {}))
    return any([*names] == [*_OF_ANY_ANSWER, *a, *b, *_LAST] for a, b in middles)


def source_of(photo: Photo) -> Json:
    """The cells that say which photo a row is of."""
    corners = map(float, photo.box) if photo.box else [None] * 4
    return {"path": as_text(photo.path), **dict(zip(CORNERS, corners, strict=True))}


def fetched(
    photos: Sequence[Photo], folder: str = ""
) -> Iterator[ImageLike | UnreadableImageError]:
    def fetch(photo: Photo) -> ImageLike | UnreadableImageError:
        try:
            return photo.image(folder)
        except UnreadableImageError as error:
            return error

    return map_ahead(fetch, photos, _FETCHED_AT_ONCE, _FETCHED_AT_ONCE)


@dataclasses.dataclass(frozen=True)
class Scoring:
    classifier: Classifier
    asked: int | None  # the class of `--label`
    state: str
    folder: str = dataclasses.field(default_factory=os.getcwd)

    def __call__(
        self, embedder: Embedder, photos: Sequence[Photo], many: bool = False
    ) -> list[Json]:
        images = [*fetched(photos, self.folder)]
        readable = [b"" if isinstance(each, Exception) else each for each in images]
        # All are embedded first, because NumPy's threads spin after scoring.
        items, rows = [*embedder(readable, cached=False, quiet=True, many=many)], []
        for photo, image, item in zip(photos, images, items, strict=True):
            # An unreadable photo is not `known`, which also keeps that column's type in pandas.
            row = dict.fromkeys(columns(self.classifier, self.asked)) | {"known": False}
            error = str(image) if isinstance(image, Exception) else item.error
            row |= self._answer(item.features) if item.features else {"error": error}
            rows.append(row | source_of(photo) | {"state": self.state})
        return rows

    def _answer(self, features: Features) -> Json:
        classifier, images = self.classifier, features.take(None)
        described = classifier.head.describe(images)
        answers = classifier(
            images, None if self.asked is None else np.array([self.asked]), described
        )
        shares = {
            "confidence": answers.confidence,
            "probability": answers.probabilities.max(1),
            "known_probability": answers.known_probability,
        }
        shares |= {} if self.asked is None else {"match_probability": answers.match_probability}
        shares |= {f"spot_{x}": values for x, values in zip(CORNERS, answers.spot.T, strict=False)}
        return {
            "verdict": classifier.verdicts[answers.verdict[0]],
            "label": classifier.labels[answers.probabilities.argmax()],
            "known": bool(answers.known[0]),
            **{name: round(float(value), 6) for name, [value] in shares.items()},
            **({"product": classifier.labels[described.product[0]]} if answers.spot.size else {}),
        }


@dataclasses.dataclass(frozen=True)
class Portable:
    """With the backbone's own bytes, so that a worker needs neither the hub nor a cache."""

    scoring: Scoring
    model: bytes
    converted: bytes | None  # With it, a worker does not import TensorFlow.
    exact: bool

    @classmethod
    def of(cls, scoring: Scoring, predictor: Predictor, exact: bool) -> "Portable":
        spec = predictor.model.spec
        converted = lite.converted(spec) if lite.suits_8_bits(spec) and not exact else None
        weights = {} if converted else predictor.model.backbone().get_weights()
        return cls(scoring, Model(spec, weights).to_bytes(), converted, exact)

    def __call__(self, photos: Sequence[Photo]) -> list[Json]:
        return self.scoring(self._embedder, photos)

    @functools.cached_property
    def _embedder(self) -> Embedder:
        """A worker has one core."""
        model, tiles = Model.load(self.model), self.scoring.classifier.head.uses_tiles
        runner = Runner.in_8_bits(self.converted, tiles, cores=1) if self.converted else None
        backbone = Unloaded(model.spec, lambda: model.fingerprint, model.backbone)
        return Embedder(backbone, exact=self.exact, tiles=tiles, runner=runner)
