"""What every backbone offers."""

import abc
import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from dynfew.backbones import tiles
from dynfew.backbones.spec import BackboneSpec, hash_weights
from dynfew.backbones.weights import catalogue
from dynfew.base.arrays import unit
from dynfew.base.layers import Module
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays
from dynfew.features import Features
from dynfew.images.miniature import miniature

PATCH_SIDE = 7
PATCH_WIDTH = 192


class Maps(NamedTuple):
    """Each is [B, H, W, C], and may be 1×1."""

    last: tf.Tensor  # becomes the vector
    local: tf.Tensor  # becomes the patches


class Backbone(Module, abc.ABC):
    """Pixels to features."""

    # Whether it stays accurate at reduced precision.
    has_fast_path = False

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec = spec
        self.photos = frozenset[str]()  # the digests of those that dynfew has trained it on
        self.extras: Arrays = {}  # stored beside its weights: merged adapters, or a Keras file

    @abc.abstractmethod
    def forward(self, x: tf.Tensor, training: bool) -> Maps:
        """From normalised images [B, S, S, 3]."""

    def __call__(self, pixels: tf.Tensor, training: bool, dtype: tf.DType = tf.float32) -> Features:
        """Pixels [B, S, S, 3] from 0 to 255 to float32 features, computed in `dtype`.

        Patches are pooled to at most 7×7, and have length 1.
        """
        vector, patches, _ = self.unpooled(pixels, training, dtype)
        return Features(vector, unit(pooled(patches)), miniature(pixels))

    def tiled(self, pixels: tf.Tensor, dtype: tf.DType = tf.float32) -> Features:
        """Of pixels [B, 2S, 2S, 3], in the views of `tiles`."""
        vector, patches, _ = self.unpooled(tiles.views(pixels), False, dtype)
        return tiles.joined(Features(vector, unit(patches)))._replace(miniature=miniature(pixels))

    def unpooled(self, pixels: tf.Tensor, training: bool, dtype: tf.DType) -> Features:
        last, local = (tf.cast(x, tf.float32) for x in self.maps(pixels, training, dtype))
        if self.spec.feature_map:
            vector = tf.reshape(last, [-1, math.prod(last.shape[1:])])
        else:
            vector = tf.reduce_mean(last, [1, 2])
        _, side, _, channels = local.shape
        centre, projection = self.patch_projection(channels)
        patches = (tf.reshape(local, [-1, channels]) - centre) @ projection
        return Features(vector, tf.reshape(patches, [-1, side * side, projection.shape[1]]))

    def maps(self, pixels: tf.Tensor, training: bool, dtype: tf.DType = tf.float32) -> Maps:
        return self.forward(self.normalised(pixels, dtype), training)

    def normalised(self, pixels: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        x = tf.cast(pixels, tf.float32) * list(self.spec.scale) + list(self.spec.offset)
        return tf.cast(x, dtype)

    def patch_projection(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """A centre [C] and a matrix [C, k]."""
        if self.spec.projection:
            return catalogue.RECORDS[self.spec.projection].projection
        # Channels come in no order, so cosine waves serve as a random rotation that needs no
        # seed. The constant wave is left out: it holds only the offset that a ReLU gives.
        waves = np.arange(1, min(channels - 1, PATCH_WIDTH) + 1) if channels > 1 else np.zeros(1)
        projection = np.cos(np.pi * np.outer(np.arange(channels) + 0.5, waves) / channels)
        return np.zeros(channels, np.float32), projection.astype(np.float32)

    @property
    def feature_shape(self) -> tuple[int, int, int]:
        """(H, W, C) of the vector before it is flattened."""
        _, height, width, channels = self._shapes.last
        return (height, width, channels) if self.spec.feature_map else (1, 1, channels)

    @property
    def feature_size(self) -> int:
        return math.prod(self.feature_shape)

    @property
    def patch_shape(self) -> tuple[int, int]:
        """(L, k)."""
        _, side, _, channels = self._shapes.local
        return min(side, PATCH_SIDE) ** 2, self.patch_projection(channels)[1].shape[1]

    @property
    def pixel_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self.spec.image_size, self.spec.image_size, 3], tf.uint8)

    def fingerprint(self) -> str:
        return self.spec.fingerprint(
            self.spec.source_hash or hash_weights(self.stored_weights().values())
        )

    def stored_weights(self) -> Arrays:
        """Unchanged pretrained weights are left out, since the spec says where to find them."""
        return self.extras | ({} if self.spec.source_hash else self.get_weights())

    def stored(self, weights: Arrays) -> tuple[BackboneSpec, Arrays]:
        """As a model stores these `weights` of it."""
        return self.spec, self.extras | weights

    def unfreeze(self) -> None:
        """Declares that training will change the weights, so they must be stored from now on."""
        self.spec = dataclasses.replace(self.spec, source_hash=None, adapters=None)

    @functools.cached_property
    def _shapes(self) -> Maps:
        trace = tf.function(lambda x: self.maps(x, False), autograph=False)
        return Maps(*map(tuple, trace.get_concrete_function(self.pixel_spec).output_shapes))


def pooled(patches: tf.Tensor) -> tf.Tensor:
    """A square grid [B, n, k], averaged by area down to at most 7×7."""
    side = math.isqrt(patches.shape[1])
    if side <= PATCH_SIDE:
        return patches
    overlap = np.eye(side).repeat(PATCH_SIDE, 0).reshape(PATCH_SIDE, side, side).mean(1)
    return tf.matmul(tf.constant(np.kron(overlap, overlap), tf.float32), patches)
