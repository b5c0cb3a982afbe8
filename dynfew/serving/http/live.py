"""What a server answers from: a model, or a gallery whose file it follows as that changes."""

import os
import threading
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynfew.backbones.embedder import Embedded
from dynfew.backbones.runners.choice import WORTH_A_GPU
from dynfew.base.storage import Arrays
from dynfew.errors import DynfewError, log
from dynfew.features import Features
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store.tables import transaction
from dynfew.images.reading import ImageLike
from dynfew.model import domain_photos
from dynfew.model.opening import open_model
from dynfew.model.rows import SERVED
from dynfew.serving.http.graphs import Graphs
from dynfew.serving.http.wire import Request, Tensor, Tensors, explained

# A gallery answers these on the fast path, without TensorFlow.
_FAST = {"serving_default": ["images"], "verify": ["images", "label"]}
_POLL_SECONDS = 0.25


class Version(NamedTuple):
    """Its answers have the outputs of an export's, and `error`."""

    number: int
    graphs: Graphs
    predictor: Predictor | None = None  # of a gallery

    def inputs(self, signature: str) -> Tensors:
        if self.predictor and signature in _FAST:
            return dict.fromkeys(_FAST[signature], Tensor(object))
        return self.graphs.tensors(signature)[0]

    def answer(self, request: Request) -> Arrays:
        if not (self.predictor and request.signature in _FAST):
            return self.graphs.answer(request)
        fast = _verify if request.signature == "verify" else _classify
        return fast(self.predictor, **{key: x.tolist() for key, x in request.inputs.items()})


class FixedModel:
    """A trained model or a backbone, whose requests bring their own examples."""

    is_empty = False

    def __init__(
        self,
        workdir: str | os.PathLike[str] | None,
        backbone: str | None,
        unlabelled: Sequence[ImageLike] | None,
        shots: Sequence[int],
    ) -> None:
        model = open_model(workdir, backbone)
        photos = domain_photos.chosen(model, unlabelled, workdir)
        self.current = Version(1, Graphs(model, None, photos, shots))
        self.current.answer(Request("embed", {"images": np.array([b""], object)}))  # Warms it up.

    def close(self) -> None:
        """It follows nothing."""


class LiveGallery:
    """A request takes the `current` version once, so that a swap never reaches into it.

    While the gallery `is_empty`, that version knows only classes that are gone.
    """

    def __init__(
        self, path: Path, unlabelled: Sequence[ImageLike] | None, shots: Sequence[int]
    ) -> None:
        self._unlabelled, self._shots = unlabelled, shots
        self._path, self._is_closed, self.is_empty = path, threading.Event(), False
        self.current = self._ready(1, Predictor(path))
        threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()

    def _follow(self) -> None:
        trouble = None
        while not self._is_closed.wait(_POLL_SECONDS):
            number, _, predictor = self.current
            assert predictor is not None
            try:
                with transaction(self._path) as store:
                    is_changed = store.get("revision") != predictor.revision
                    has_classes = bool(store.counts())
                if is_changed and has_classes:
                    predictor = Predictor(self._path, predictor.model)
                    self.current = self._ready(number + 1, predictor)
                    log.info(f"version {number + 1} is the gallery's state {predictor.state}")
                self.is_empty, trouble = not has_classes, None
            except Exception as error:  # The server must outlive whatever happens to the file.
                if str(error) != trouble:
                    log.warning(f"version {number} goes on answering: {(trouble := str(error))}")

    def _ready(self, number: int, predictor: Predictor) -> Version:
        """With its backbone loaded, so that no request waits for that."""
        scorer, blank = predictor.scorer(), np.zeros((8, 8, 3), np.uint8)
        scorer.embedder.runner(WORTH_A_GPU)  # A server lives long enough for that.
        next(scorer([blank], 1))
        model, classifier = predictor.model, predictor.classifier
        photos = domain_photos.chosen(model, self._unlabelled, classifier)
        return Version(number, Graphs(model, classifier, photos, self._shots), predictor)


Live = LiveGallery | FixedModel


def _classify(predictor: Predictor, images: Sequence[bytes]) -> Arrays:
    scorer = predictor.scorer()
    batches = [*scorer(images, len(images))]
    items = [item for batch in batches for item in batch.items]
    found = [batch.columns for batch in batches if batch.columns]
    # Without a readable image, a blank gives the rows their shapes.
    found = found or [scorer.of_features(predictor.blank.take(None)).columns]
    names = [name for name in SERVED if name in found[0]]
    return _spread(items, {name: np.concat([x[name] for x in found]) for name in names})


def _verify(predictor: Predictor, images: Sequence[bytes], label: Sequence[bytes]) -> Arrays:
    classifier = predictor.classifier
    names = [unicodedata.normalize("NFC", each.decode(errors="replace")) for each in label]
    if not {*names} <= {*classifier.verifiable}:
        raise DynfewError("label is not a class of the gallery")
    items = [*predictor.embedded(images, exact=False, cached=False, quiet=True)]
    asked = [classifier.labels.index(x) for x, i in zip(names, items, strict=True) if i.features]
    readable = Features.stack([x.features for x in items if x.features] or [predictor.blank])
    scored = predictor.scorer().of_features(readable, np.array(asked or [0]))
    return _spread(items, {"match_probability": scored.columns["match_probability"]})


def _spread(items: list[Embedded], of_readable: Arrays) -> Arrays:
    """A row for each item. An unusable one is blank, and never a plausible answer."""
    outputs = {"ok": (ok := np.array([not item.error for item in items], bool))}
    outputs["error"] = np.array([explained(item.error or "") for item in items], object)
    for name, x in of_readable.items():
        outputs[name] = np.full((len(ok), *x.shape[1:]), "" if x.dtype == object else 0, x.dtype)
        outputs[name][ok] = x[: ok.sum()]
    return outputs
