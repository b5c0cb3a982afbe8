"""The gallery that a server answers from, which follows the file as it changes."""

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
from dynfew.images.decoding import FORMAT_NAMES
from dynfew.model.rows import SERVED
from dynfew.serving.http.wire import Bytes, Request, Signatures

SIGNATURES: Signatures = {
    "serving_default": {"images": Bytes},
    "verify": {"images": Bytes, "label": Bytes},
    "embed": {"images": Bytes},
}
_POLL_SECONDS = 0.25
_NO_FILE = '. Send the bytes of a file as {"b64": "..."}, and not as text, a path, a URL or pixels'


class Version(NamedTuple):
    """Each of the `SIGNATURES` is a method, with the outputs of an export's and `error`."""

    number: int
    predictor: Predictor

    def answer(self, request: Request) -> Arrays:
        if not any(request.inputs.values()):
            return {name: x[:0] for name, x in self.sample(request.signature).items()}
        return getattr(self, request.signature)(**request.inputs)

    def sample(self, signature: str) -> Arrays:
        """One row, which shows the outputs' types and shapes."""
        row = {"images": b"", "label": self.predictor.classifier.verifiable[0].encode()}
        return self.answer(Request(signature, {x: [row[x]] for x in SIGNATURES[signature]}))

    def serving_default(self, images: Sequence[bytes]) -> Arrays:
        scorer = self.predictor.scorer()
        batches = [*scorer(images, len(images))]
        items = [item for batch in batches for item in batch.items]
        found = [batch.columns for batch in batches if batch.columns]
        # Without a readable image, a blank gives the rows their shapes.
        found = found or [scorer.of_features(self.predictor.blank.take(None)).columns]
        names = [name for name in SERVED if name in found[0]]
        return _spread(items, {name: np.concat([x[name] for x in found]) for name in names})

    def verify(self, images: Sequence[bytes], label: Sequence[bytes]) -> Arrays:
        classifier = self.predictor.classifier
        names = [unicodedata.normalize("NFC", each.decode(errors="replace")) for each in label]
        if not {*names} <= {*classifier.verifiable}:
            raise DynfewError("label is not a class of the gallery")
        items = [*self.predictor.embedded(images, exact=False, cached=False, quiet=True)]
        asked = [
            classifier.labels.index(x) for x, i in zip(names, items, strict=True) if i.features
        ]
        scored = self.predictor.scorer().of_features(self._readable(items), np.array(asked or [0]))
        return _spread(items, {"match_probability": scored.columns["match_probability"]})

    def embed(self, images: Sequence[bytes]) -> Arrays:
        items = [*self.predictor.model.embedder()(images, cached=False, quiet=True)]
        return _spread(items, {"features": self._readable(items).vector})

    def _readable(self, items: list[Embedded]) -> Features:
        return Features.stack([x.features for x in items if x.features] or [self.predictor.blank])


class LiveGallery:
    """A request takes the `current` version once, so that a swap never reaches into it.

    While the gallery `is_empty`, that version knows only classes that are gone.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._is_closed, self.is_empty = path, threading.Event(), False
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
                    has_classes = bool(store.counts())
                if is_changed and has_classes:
                    self.current = _ready(number + 1, Predictor(self._path, predictor.model))
                    state = self.current.predictor.state
                    log.info(f"version {number + 1} is the gallery's state {state}")
                self.is_empty, trouble = not has_classes, None
            except Exception as error:  # The server must outlive whatever happens to the file.
                if str(error) != trouble:
                    log.warning(f"version {number} goes on answering: {(trouble := str(error))}")


def _ready(number: int, predictor: Predictor) -> Version:
    """With its backbone loaded, so that no request waits for that."""
    scorer, blank = predictor.scorer(), np.zeros((8, 8, 3), np.uint8)
    scorer.embedder.runner(WORTH_A_GPU)  # A server lives long enough for that.
    next(scorer([blank], 1))
    return Version(number, predictor)


def _spread(items: list[Embedded], of_readable: Arrays) -> Arrays:
    """A row for each item. An unusable one is blank, and never a plausible answer."""
    outputs = {"ok": (ok := np.array([not item.error for item in items], bool))}
    errors = (item.error or "" for item in items)
    outputs["error"] = np.array([x + _NO_FILE * (FORMAT_NAMES in x) for x in errors], object)
    for name, x in of_readable.items():
        outputs[name] = np.full((len(ok), *x.shape[1:]), "" if x.dtype == object else 0, x.dtype)
        outputs[name][ok] = x[: ok.sum()]
    return outputs
