"""Low-rank adapters (Hu et al. 2021): what training changes of a pretrained ViT."""

import dataclasses
from collections.abc import Callable

import numpy as np

from dynfew.backbones.networks.base import Backbone, Maps
from dynfew.backbones.networks.transformer import HEAD_WIDTH
from dynfew.backbones.networks.vit import ViT
from dynfew.backbones.spec import BackboneSpec, hash_weights
from dynfew.backbones.weights.registry import restore_backbone
from dynfew.base import storage
from dynfew.base.layers import parameter
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays

# At the full learning rate, the first steps would undo a whole backbone's earlier training.
TRAINED_BACKBONE_RATE = 0.05
_RANK = 8
_LAYERS = "query", "value", "mix", "expand", "reduce"


class Adapted(Backbone):
    """Each of a block's `_LAYERS` adds x · down · up. Only those two are variables of this module.

    A ViT that has adapters already goes on from them.
    """

    has_fast_path = True

    def __init__(self, start: ViT, rng: np.random.Generator) -> None:
        super().__init__(dataclasses.replace(start.spec, adapters=None))
        self.photos, earlier = start.photos, storage.under("adapters", start.stored_weights())
        base = restore_backbone(dataclasses.asdict(self.spec), {}) if earlier else start
        assert isinstance(base, ViT)
        self.adapters = {name: parameter(x) for name, x in (earlier or _new(base, rng)).items()}
        # In a closure, or the frozen weights would be trained and stored too.
        self._base: Callable[[], ViT] = lambda: base

    def forward(self, x: tf.Tensor, training: bool) -> Maps:
        return self._base().forward(x, training, self.adapters)

    def sparse_vector(self, pixels: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        """See `ViT.sparse_vector`."""
        found = self._base().sparse_vector(self.normalised(pixels, dtype), self.adapters)
        return tf.cast(found, tf.float32)

    def stored(self, weights: Arrays) -> tuple[BackboneSpec, Arrays]:
        if not any(x.any() for name, x in weights.items() if name.endswith(".up")):
            return self.spec, {}  # They change nothing yet.
        return dataclasses.replace(self.spec, adapters=hash_weights(weights.values())), weights


def trainable(backbone: Backbone, seed: int, adapters: bool = True) -> Backbone:
    """What to train in its place. Steps on all weights would wreck a pretrained ViT."""
    if adapters and isinstance(backbone, ViT) and backbone.spec.source_hash:
        return Adapted(backbone, np.random.default_rng(seed))
    backbone.unfreeze()
    return backbone


def _new(base: ViT, rng: np.random.Generator) -> Arrays:
    """`up` starts at zero, so that training starts from the pretrained function."""
    found = {}
    for name, kernel in base.weights.items():
        block, _, layer = (at := name.removesuffix(".kernel")).partition(".")
        if block.isdecimal() and layer in _LAYERS:
            inputs, outputs = kernel.shape
            # Attention's scale is folded into the query's kernel, and must hold for this too.
            bound = (inputs * (HEAD_WIDTH if layer == "query" else 1)) ** -0.5
            found[f"{at}.down"] = rng.uniform(-bound, bound, (inputs, _RANK))
            found[f"{at}.up"] = np.zeros((_RANK, outputs))
    return found
