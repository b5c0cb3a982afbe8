"""A backbone with what training has made of its head, and the file that stores them.

It loads TensorFlow only when a task needs the backbone itself.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.backbones.spec import BackboneSpec, hash_weights
from dynfew.backbones.weights import catalogue
from dynfew.base import storage
from dynfew.base.storage import Arrays
from dynfew.features import Features
from dynfew.model import migrations
from dynfew.model.classes.names import caption
from dynfew.model.exclusions import blank_images
from dynfew.model.learner import FitInputs
from dynfew.model.loaded import Loaded
from dynfew.model.relational import Verifier
from dynfew.model.tuning import Tuning, is_general, shipped, tuning_of
from dynfew.settings import Architecture

if TYPE_CHECKING:
    from dynfew.backbones.networks.base import Backbone
    from dynfew.model.papers.head import PaperHead


@dataclasses.dataclass(eq=False)
class Model:
    """`trained_on` and `validated_on` list the classes that have shaped it, and `photos` has the
    digests of their images.
    """

    spec: BackboneSpec
    # Of pretrained weights, which `spec` says where to find, only any adapters.
    backbone_weights: Arrays = dataclasses.field(default_factory=dict)
    architecture: Architecture = dataclasses.field(default_factory=Architecture)
    head_weights: Arrays = dataclasses.field(default_factory=dict)  # empty until it is trained
    trained_on: tuple[str, ...] = ()
    validated_on: tuple[str, ...] = ()
    photos: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self._loaded = Loaded(self.spec, self.backbone_weights)

    @classmethod
    def of(cls, backbone: "Backbone") -> "Model":
        """An untrained one."""
        model = cls(backbone.spec, backbone.stored_weights(), photos=backbone.photos)
        model._loaded = Loaded(model.spec, model.backbone_weights, backbone)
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
            storage.unpacked_digests(weights.get("photos")),
        )

    def to_bytes(self) -> bytes:
        meta = {
            "backbone": dataclasses.asdict(self.spec),
            "architecture": dataclasses.asdict(self.architecture),
            "trained_on": self.trained_on,
            "validated_on": self.validated_on,
        }
        head = storage.prefixed("head", self.head_weights)
        head["photos"] = storage.packed_digests(self.photos)
        return storage.pack(meta, storage.prefixed("backbone", self.backbone_weights) | head)

    def untrained(self) -> "Model":
        """Its backbone alone. Pretrained weights lose any adapters, and have seen no photos."""
        if not self.spec.source_hash:
            return Model(self.spec, self.backbone_weights, photos=self.photos)
        weights = {} if self.spec.adapters else self.backbone_weights
        return Model(dataclasses.replace(self.spec, adapters=None), weights)

    def borrowing(self, earlier: "Model | None") -> "Model":
        """Itself, with whatever an `earlier` model has loaded of the same backbone."""
        if earlier and earlier.fingerprint == self.fingerprint:
            self._loaded = earlier._loaded
        return self

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the backbone."""
        weights = self.backbone_weights.values()
        return self.spec.fingerprint(self.spec.source_hash or hash_weights(weights))

    def backbone(self) -> "Backbone":
        return self._loaded.backbone()

    def embedder(self, exact: bool = False, tiles: bool = False) -> Embedder:
        return self._loaded.embedder(lambda: self.fingerprint, exact, tiles)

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
        """A trained head changes the distances that the priors go by, but not the background."""
        own = tuning_of(self.spec)
        return own._replace(priors=shipped().priors) if self.head_weights else own

    @functools.cached_property
    def fit_inputs(self) -> FitInputs:
        items = self.embedder()(blank_images(), cached=True)
        blanks = Features.stack([item.features for item in items if item.features])
        return FitInputs(
            self.verifier(blanks.patches.shape[1:]),
            self.tuning.priors,
            is_general(self.spec),
            blanks.vector,
            self.tuning.background,
        )
