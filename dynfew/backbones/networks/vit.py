"""One lean vision transformer, for DINOv2 and SigLIP 2."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dynfew.backbones.networks.base import Backbone, Maps
from dynfew.backbones.networks.transformer import Layers, standardise
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights import catalogue
from dynfew.base import storage
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays


class ViT(Backbone):
    """The vector is a class token if the weights have one, and else pooled by attention."""

    has_fast_path = True

    def __init__(self, spec: BackboneSpec, weights: Arrays) -> None:
        super().__init__(spec)
        self.weights = {name: tf.Variable(weight) for name, weight in weights.items()}
        self._rotation = weights.get("rotation")  # see `runners.rotation`
        self._depth = Layers(weights, False).depth
        self._has_class_token = "class_token" in weights
        self._width = weights["patch"].shape[-1]

    @property
    def _patch_layer(self) -> int:
        name = self.spec.projection
        return catalogue.RECORDS[name].patch_layer if name else self._depth * 2 // 3

    def merge(self, adapters: Arrays) -> None:
        """Adds low-rank adapters to their kernels, after which they cost nothing."""
        self.extras, found = adapters, storage.under("adapters", adapters)
        for layer in {name.rpartition(".")[0] for name in found}:
            self.weights[f"{layer}.kernel"].assign_add(
                found[f"{layer}.down"] @ found[f"{layer}.up"]
            )

    def unfreeze(self) -> None:
        super().unfreeze()
        self.extras = {}

    def forward(self, x: tf.Tensor, training: bool, adapters: Arrays | None = None) -> Maps:
        # Unless each block is computed again, a step holds a third of a gigabyte for each image.
        wrap = tf.recompute_grad if training and adapters else None
        vector, local = self._blocks(self.embed(x), adapters or {}, wrap)
        side = math.isqrt(local.shape[1])
        local = tf.reshape(local[:, -(side**2) :], [-1, side, side, self._width])
        return Maps(vector[:, None, None], local)

    def sparse_vector(self, x: tf.Tensor, adapters: Arrays) -> tf.Tensor:
        """[B, d] from the patches on a chessboard's white squares, which halves a step's work."""
        tokens, first = self.embed(x), int(self._has_class_token)
        side = math.isqrt(tokens.shape[1])
        white = first + np.flatnonzero(np.indices((side, side)).sum(0) % 2 == 0)
        return self._blocks(tf.gather(tokens, np.r_[:first, white], axis=1), adapters)[0]

    def _blocks(
        self, tokens: tf.Tensor, adapters: Arrays, wrap: Callable[..., Any] | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """[B, length, width] to the vectors [B, d], and the tokens at the patches' layer."""
        _, length, width = tokens.shape
        layers = Layers({**self.weights, **adapters}, not self._has_class_token)
        x = tf.reshape(tokens, [-1, width])
        for index in range(self._depth):
            if index == self._patch_layer:
                local = tf.reshape(standardise(x), [-1, length, width])
            # Of the last block, only the class token is read.
            first_only = self._has_class_token and index == self._depth - 1

            def block(x: tf.Tensor, index: int = index, first_only: bool = first_only) -> tf.Tensor:
                return layers.of(index).block(x, length, first_only)

            x = (wrap(block) if wrap else block)(x)
        if not self._has_class_token:
            return self._turned_back(layers.of("pool").pool(x, length)), local
        x = self._turned_back(standardise(tf.cast(x, tf.float32)))
        return x * self.weights["scale"] + self.weights["offset"], local

    def patch_projection(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        centre, projection = super().patch_projection(channels)
        if self._rotation is None:
            return centre, projection
        return centre @ self._rotation, self._rotation.T @ projection

    def _turned_back(self, rows: tf.Tensor) -> tf.Tensor:
        return rows if self._rotation is None else rows @ self._rotation.T

    def embed(self, x: tf.Tensor) -> tf.Tensor:
        """Normalised images to any class token and their patches: [B, length, width]."""
        kernel, position = (tf.cast(self.weights[n], x.dtype) for n in ("patch", "position"))
        x = tf.nn.conv2d(x, kernel, kernel.shape[0], "VALID")
        x = tf.reshape(x, [-1, *position.shape]) + position
        if not self._has_class_token:
            return x
        first = tf.cast(self.weights["class_token"], x.dtype)
        return tf.concat([tf.broadcast_to(first, [tf.shape(x)[0], 1, self._width]), x], 1)
