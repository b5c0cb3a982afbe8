"""From photos to rows. A worker of a cluster gets all that it needs for this in one value."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from dynfew.backbones.embedder import Embedder, Unloaded
from dynfew.backbones.loading import Source
from dynfew.backbones.runners import lite
from dynfew.backbones.runners.interpreters import Interpreters
from dynfew.base.escaping import checksum
from dynfew.base.storage import Json
from dynfew.base.streams import map_ahead
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.scoring import Scorer
from dynfew.images.reading import UnreadableImageError, note_stacks
from dynfew.model.classifier import Classifier
from dynfew.model.model import Model
from dynfew.model.rows import by_row
from dynfew.sources.buckets import is_remote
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
    return _OF_ANY_ANSWER | question | part | _LAST | {"check": str}


def are_columns(names: Sequence[str]) -> bool:
    """Whether some job has just these, in this order. Release 0.3 wrote no `check`."""
    names = [name for name in names if name != "check"]
    middles = itertools.product((_OF_A_QUESTION, {}), (_OF_A_PART, {}))
    return any(names == [*_OF_ANY_ANSWER, *a, *b, *_LAST] for a, b in middles)


def source_of(photo: Photo) -> Json:
    """The cells that say which photo a row is of. Two paths may read alike once escaped."""
    corners = [*map(float, photo.box)] if photo.box else [None] * 4
    check = checksum([photo.path, *corners, photo.version])
    return {"path": as_text(photo.path), **dict(zip(CORNERS, corners, strict=True)), "check": check}


def fetched(photos: Sequence[Photo], folder: str = "") -> Iterator[Source]:
    def fetch(photo: Photo) -> Source:
        try:
            return photo.image(folder)
        except UnreadableImageError as error:
            return error

    if not any(is_remote(photo.path) for photo in photos):
        note_stacks(images := [photo.image(folder) for photo in photos])
        return iter(images)
    return map_ahead(fetch, photos, _FETCHED_AT_ONCE, _FETCHED_AT_ONCE)


@dataclasses.dataclass(frozen=True)
class Scoring:
    classifier: Classifier
    asked: int | None  # the class of `--label`
    state: str
    folder: str = dataclasses.field(default_factory=os.getcwd)

    def __call__(self, scorer: Scorer, photos: Sequence[Photo]) -> Iterator[list[Json]]:
        """The rows of each batch."""
        names, listed = columns(self.classifier, self.asked), iter(photos)
        for batch in scorer(fetched(photos, self.folder), len(photos), self.asked, top_k=1):
            spot = zip(CORNERS, batch.columns.get("spot", np.zeros(0)).T, strict=False)
            found = batch.columns | {f"spot_{corner}": values for corner, values in spot}
            cells = {
                name: x.astype(float).round(6) if names[name] is float else x
                for name, x in found.items()
                if name in names
            }
            answers = iter(by_row(cells))
            yield [
                self.row(photo, {"error": item.error} if item.error else next(answers))
                for item, photo in zip(batch.items, listed, strict=False)
            ]

    def row(self, photo: Photo, cells: Json) -> Json:
        """An unreadable photo is not `known`, which also keeps that column's type in pandas."""
        blank = dict.fromkeys(columns(self.classifier, self.asked)) | {"known": False}
        return blank | cells | source_of(photo) | {"state": self.state}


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
        converted = (
            lite.converted(spec, predictor.model.backbone)
            if lite.suits_8_bits(spec) and not exact
            else None
        )
        loaded = None if converted else predictor.model.backbone()
        weights = loaded.extras | loaded.get_weights() if loaded else {}
        return cls(scoring, Model(spec, weights).to_bytes(), converted, exact)

    def __call__(self, photos: Sequence[Photo]) -> list[Json]:
        return [row for rows in self.scoring(self._scorer, photos) for row in rows]

    @functools.cached_property
    def _scorer(self) -> Scorer:
        """A worker has one core."""
        model, tiles = Model.load(self.model), self.scoring.classifier.head.uses_tiles
        runner = Interpreters(self.converted, tiles, cores=1) if self.converted else None
        backbone = Unloaded(model.spec, lambda: model.fingerprint, model.backbone)
        embedder = Embedder(backbone, exact=self.exact, tiles=tiles, runner=runner)
        return Scorer(self.scoring.classifier, embedder)
