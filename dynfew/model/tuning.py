"""What ships for each named backbone, and for any other: see `experiments.tuning`."""

import functools
from pathlib import Path
from typing import NamedTuple

from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights.catalogue import RECORDS
from dynfew.base import storage
from dynfew.features import Array
from dynfew.model.bi_attention import Attention
from dynfew.model.calibration.prior import Priors
from dynfew.model.classes.background import Background
from dynfew.model.domain import Guessed
from dynfew.model.relational import Relational, Verifier
from dynfew.model.similarity import Similarity
from dynfew.model.whitening import Whitening

TUNED = Path(__file__).with_name("tuned")
GENERAL = "general"


class Tuning(NamedTuple):
    share: Array  # of the patches' match, beside the vectors' cosine
    focus: Array  # on the middle of the image
    by_vectors: Relational
    by_patches: Relational
    priors: Priors
    background: Background

    @classmethod
    def load(cls, path: Path) -> "Tuning":
        return storage.unflattened(cls, storage.unpack(path)[1])

    def verifier(self, patch_shape: tuple[int, ...]) -> Verifier:
        """For patches [L, k]."""
        attention = Attention.untrained(patch_shape, float(self.share), float(self.focus))
        return Verifier(Similarity(Whitening.none(), attention), self.by_vectors, self.by_patches)


class ShotTuning(NamedTuple):
    """For requests that bring their own examples: see `experiments.shots`."""

    calibration: Array  # for a `Measured` domain
    guess: Guessed  # for the default backbone

    @classmethod
    def load(cls, path: Path = TUNED / "shots.npz") -> "ShotTuning":
        return storage.unflattened(cls, storage.unpack(path)[1])


@functools.cache
def shipped(name: str = GENERAL) -> Tuning:
    return Tuning.load(TUNED / f"{name}.npz")


def tuning_of(spec: BackboneSpec) -> Tuning:
    """The networks and priors of a named backbone suit only its own weights."""
    if spec.projection is None:
        return shipped()
    named = shipped(spec.projection)
    if spec.source_hash == RECORDS[spec.projection].source_hash and not spec.feature_map:
        return named
    return shipped()._replace(share=named.share, focus=named.focus)


def is_general(spec: BackboneSpec) -> bool:
    """A general backbone's vectors vary most with light and background, and play colour down.

    Those of a backbone that was trained on the domain vary most with the class itself, and hold
    whatever colour says about it.
    """
    return spec.source_hash is not None
