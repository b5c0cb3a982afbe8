"""One lean vision transformer, for DINOv2 and SigLIP 2."""

import math

import numpy as np

from dynfew.backbones.networks.base import Backbone, Maps
from dynfew.backbones.networks.transformer import Blocks, by_head, standardise
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights import catalogue
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays


class ViT(Backbone):
    """The vector is a class token if the weights have one, and else pooled by attention."""

    has_fast_path = True

    def __init__(self, spec: BackboneSpec, weights: Arrays) -> None:
        super().__init__(spec)
        self.weights = {name: tf.Variable(weight) for name, weight in weights.items()}
        self._rotation = weights.get("rotation")  # see `runners.rotation`
        self._depth = Blocks(weights, False).depth
        self._has_class_token = "class_token" in weights
        self._width = weights["patch"].shape[-1]

    @property
    def _patch_layer(self) -> int:
        name = self.spec.projection
        return catalogue.RECORDS[name].patch_layer if name else self._depth * 2 // 3

    def forward(self, x: tf.Tensor, training: bool) -> Maps:
        width, count = self._width, self.weights["position"].shape[0]
        length, side = count + self._has_class_token, math.isqrt(count)
        blocks, x = Blocks(self.weights, not self._has_class_token), self.embed(x, count)
        for index in range(self._depth):
            if index == self._patch_layer:
                local = tf.reshape(standardise(x), [-1, length, width])[:, -count:]
            # Of the last block, only the class token is read.
            x = blocks(x, length, str(index), self._has_class_token and index == self._depth - 1)
        if self._has_class_token:
            x = self._turned_back(standardise(tf.cast(x, tf.float32)))
            x = x * self.weights["scale"] + self.weights["offset"]
        else:
            probe = by_head(tf.cast(self.weights["pool.probe"], x.dtype), 1)
            x = blocks.attend(probe, standardise(x), length, "pool")
            x = self._turned_back(x + blocks.mlp(x, "pool"))
        return Maps(x[:, None, None], tf.reshape(local, [-1, side, side, width]))

    def patch_projection(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        centre, projection = super().patch_projection(channels)
        if self._rotation is None:
            return centre, projection
        return centre @ self._rotation, self._rotation.T @ projection

    def _turned_back(self, rows: tf.Tensor) -> tf.Tensor:
        return rows if self._rotation is None else rows @ self._rotation.T

    def embed(self, x: tf.Tensor, count: int) -> tf.Tensor:
        """Normalised images to their `count` patches and any class token: [B · length, width]."""
        kernel, position = (tf.cast(self.weights[n], x.dtype) for n in ("patch", "position"))
        x = tf.nn.conv2d(x, kernel, kernel.shape[0], "VALID")
        x = tf.reshape(x, [-1, count, self._width]) + position
        if self._has_class_token:
            first = tf.cast(self.weights["class_token"], x.dtype)
            x = tf.concat([tf.broadcast_to(first, [tf.shape(x)[0], 1, self._width]), x], 1)
        return tf.reshape(x, [-1, self._width])
