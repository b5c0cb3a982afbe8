"""What every backbone offers."""

import abc
import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterable

import numpy as np

from dynfew.layers import Module
from dynfew.runtime import tf


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """All that is needed, beside any trained weights, to build a backbone again."""

    kind: str
    image_size: int
    width: float = 1.0
    feature_map: bool = False
    # Normalisation of 0..255 pixels, by channel.
    scale: tuple[float, ...] = (2 / 255,) * 3
    offset: tuple[float, ...] = (-1.0,) * 3
    # Where pretrained weights come from, and their hash for as long as they are unchanged.
    source: str | None = None
    source_hash: str | None = None


def hash_weights(weights: Iterable[np.ndarray]) -> str:
    total = hashlib.sha256()
    for weight in weights:
        total.update(weight.tobytes())
    return total.hexdigest()[:32]


class Backbone(Module, abc.ABC):
    """Pixels to features."""

    # Whether bfloat16 is both faster and accurate enough for inference.
    has_fast_path = False

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec = spec

    @abc.abstractmethod
    def forward(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        """Normalised images [B, S, S, 3] to a map [B, H, W, C], which may be 1×1."""

    def __call__(
        self, pixels: tf.Tensor, training: bool, dtype: tf.DType = tf.float32
    ) -> tf.Tensor:
        """Pixels [B, S, S, 3] from 0 to 255 to float32 features [B, d], computed in `dtype`."""
        maps = tf.cast(self._maps(pixels, training, dtype), tf.float32)
        if self.spec.feature_map:
            return tf.reshape(maps, [-1, math.prod(maps.shape[1:])])
        return tf.reduce_mean(maps, [1, 2])

    def _maps(self, pixels: tf.Tensor, training: bool, dtype: tf.DType) -> tf.Tensor:
        x = tf.cast(pixels, tf.float32) * list(self.spec.scale) + list(self.spec.offset)
        return self.forward(tf.cast(x, dtype), training)

    @functools.cached_property
    def feature_shape(self) -> tuple[int, int, int]:
        """(H, W, C) of the features before they are flattened."""
        trace = tf.function(lambda x: self._maps(x, False, tf.float32), autograph=False)
        _, height, width, channels = trace.get_concrete_function(self.pixel_spec).output_shapes
        return (height, width, channels) if self.spec.feature_map else (1, 1, channels)

    @property
    def feature_size(self) -> int:
        return math.prod(self.feature_shape)

    @property
    def pixel_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self.spec.image_size, self.spec.image_size, 3], tf.uint8)

    def fingerprint(self) -> str:
        """Equal for two backbones when their weights and preprocessing are."""
        spec = self.spec
        weights = spec.source_hash or hash_weights(self.get_weights().values())
        settings = [spec.image_size, spec.feature_map, *spec.scale, *spec.offset]
        return hash_weights([np.array(weights.encode()), np.array(settings, np.float32)])

    def unfreeze(self) -> None:
        """Declares that training will change the weights, so they must be stored from now on."""
        self.spec = dataclasses.replace(self.spec, source_hash=None)
