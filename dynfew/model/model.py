"""A backbone with what training has made of its head, and the file that stores them.

It loads TensorFlow only when a task needs the backbone itself.
"""

import dataclasses
import functools
import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dynfew.backbones.embedder import Embedder, Unloaded
from dynfew.backbones.spec import BackboneSpec, hash_weights
from dynfew.backbones.weights import catalogue
from dynfew.base import disk, storage
from dynfew.base.storage import Arrays
from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.model import migrations
from dynfew.model.exclusions import blank_images
from dynfew.model.heads.base import FitInputs
from dynfew.model.heads.relational import Verifier
from dynfew.model.tuning import Tuning, ridge_for, shipped, tuning_of
from dynfew.settings import DEFAULT_BACKBONE, FROM_SCRATCH, Architecture

if TYPE_CHECKING:
    from dynfew.backbones.networks.base import Backbone
    from dynfew.model.papers.head import PaperHead

MODEL_FILE = "model.npz"


@dataclasses.dataclass(eq=False)
class Model:
    """`trained_on` and `validated_on` list the classes that have shaped it."""

    spec: BackboneSpec
    # Empty for unchanged pretrained weights, which `spec` says where to find.
    backbone_weights: Arrays = dataclasses.field(default_factory=dict)
    architecture: Architecture = dataclasses.field(default_factory=Architecture)
    head_weights: Arrays = dataclasses.field(default_factory=dict)  # empty until it is trained
    trained_on: tuple[str, ...] = ()
    validated_on: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._backbone: Backbone | None = None
        self._embedders: dict[tuple[bool, bool], Embedder] = {}
        self._loading = threading.RLock()

    @classmethod
    def of(cls, backbone: "Backbone") -> "Model":
        """An untrained one."""
        model = cls(backbone.spec, {} if backbone.spec.source_hash else backbone.get_weights())
        model._backbone = backbone
        return model

    @classmethod
    def load(cls, source: Path | bytes) -> "Model":
        """Reads what `to_bytes` gave, in any release."""
        meta, weights = migrations.upgraded_model(*storage.unpack(source))
        return cls(
            BackboneSpec(**meta["backbone"]),
            storage.under("backbone", weights),
            Architecture(**meta["architecture"]),
            storage.under("head", weights),
            tuple(meta["trained_on"]),
            tuple(meta["validated_on"]),
        )

    def to_bytes(self) -> bytes:
        meta = {
            "backbone": dataclasses.asdict(self.spec),
            "architecture": dataclasses.asdict(self.architecture),
            "trained_on": self.trained_on,
            "validated_on": self.validated_on,
        }
        head = storage.prefixed("head", self.head_weights)
        return storage.pack(meta, storage.prefixed("backbone", self.backbone_weights) | head)

    def borrowing(self, earlier: "Model | None") -> "Model":
        """Itself, with whatever an `earlier` model has loaded of the same backbone."""
        if earlier and earlier.fingerprint == self.fingerprint:
            self._backbone = self._backbone or earlier._backbone
            self._embedders, self._loading = earlier._embedders, earlier._loading
        return self

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the backbone."""
        weights = self.backbone_weights.values()
        return self.spec.fingerprint(self.spec.source_hash or hash_weights(weights))

    def backbone(self) -> "Backbone":
        from dynfew.backbones.weights.registry import restore_backbone

        with self._loading:
            if self._backbone is None:
                spec = dataclasses.asdict(self.spec)
                self._backbone = restore_backbone(spec, self.backbone_weights)
            return self._backbone

    def embedder(self, exact: bool = False, tiles: bool = False) -> Embedder:
        with self._loading:
            if (exact, tiles) not in self._embedders:
                backbone = Unloaded(self.spec, lambda: self.fingerprint, self.backbone)
                self._embedders[exact, tiles] = Embedder(backbone, exact=exact, tiles=tiles)
            return self._embedders[exact, tiles]

    def text_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """[len(texts), d], for labels or descriptions. The backbone must have a text tower."""
        from dynfew.backbones.networks.text import TextTower

        record = catalogue.with_text_tower(self.spec)
        assert record is not None
        return TextTower.load(record)([*map(caption, texts)])

    def verifier(self, patch_shape: tuple[int, ...]) -> Verifier:
        """What ships for the backbone, with every part that training has replaced."""
        untrained = storage.flattened(tuning_of(self.spec).verifier(patch_shape))
        return storage.unflattened(
            Verifier, untrained | storage.under("verifier", self.head_weights)
        )

    def paper_head(self) -> "PaperHead | None":
        """None for dynfew's own head."""
        if self.architecture.residual:
            return None
        from dynfew.model.papers.head import PaperHead

        head = PaperHead(self.backbone().feature_shape, self.architecture)
        head.set_weights(self.head_weights)
        return head

    @property
    def tuning(self) -> Tuning:
        """For the priors and the background. Training changes the distances that they go by."""
        return shipped() if self.trained_on else tuning_of(self.spec)

    @functools.cached_property
    def fit_inputs(self) -> FitInputs:
        items = self.embedder()(blank_images(), cached=True)
        blanks = Features.stack([item.features for item in items if item.features])
        return FitInputs(
            self.verifier(blanks.patches.shape[1:]),
            self.tuning.priors,
            ridge_for(self.spec),
            blanks.vector,
            self.tuning.background,
        )


def caption(text: str) -> str:
    """A label as the text tower has seen words: `012.Blue_Jay` is "a photo of Blue Jay."."""
    words = re.sub(r"^\d+[._]+(?=[^\W\d])", "", text)
    words = re.sub(r"[_/]+|(?<=[a-z]{3})(?=[A-Z][a-z])", " ", words)
    return f"a photo of {words.strip(' .')}."


def open_model(workdir: str | os.PathLike[str] | None, backbone: str | None) -> Model:
    """The model in a work directory, or else an untrained one on a trained backbone."""
    if workdir is None:
        return _untrained(backbone or DEFAULT_BACKBONE)
    if backbone is not None:
        raise DynfewError("a model brings its own backbone: give one or the other")
    if not Path(workdir, MODEL_FILE).is_file():
        raise DynfewError(
            f"{workdir} holds no {MODEL_FILE}: give a work directory of `dynfew train`"
        )
    disk.warn_if_unfinished(Path(workdir))
    return Model.load(Path(workdir, MODEL_FILE))


def _untrained(backbone: str) -> Model:
    if backbone in FROM_SCRATCH:
        raise DynfewError(
            f"{backbone} has no pretrained weights: run `dynfew train --backbone={backbone}` "
            "and give its work directory as --model"
        )
    if spec := catalogue.prepared_spec(backbone):
        return Model(spec)
    from dynfew.backbones.weights.registry import load_backbone

    return Model.of(load_backbone(backbone))
