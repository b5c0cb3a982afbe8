"""Runs a backbone in TensorFlow, alone or in one graph with what follows it."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dynfew.backbones.networks.base import Backbone
from dynfew.base.runtime import fast_dtype, full_precision, has_gpu, tf, tracing
from dynfew.base.targets import tracing_for
from dynfew.features import Features

# A CPU's batch is small enough for activations to stay in its cache, and a GPU's fills the device.
_PIXELS_ON_A_CPU, _PIXELS_ON_A_GPU = 8 * 224 * 224, 128 * 224 * 224
_MOST_IMAGES = 128  # Small networks are widest at full resolution, and more would take gigabytes.
# On a GPU, XLA compiles for each batch size. So a batch is filled to this share, or whole.
_SMALL_BATCH = 1 / 16


class Graphs:
    """A `Runner`."""

    def __init__(self, backbone: Backbone, exact: bool, tiles: bool) -> None:
        size, self.on_gpu = backbone.spec.image_size * (2 if tiles else 1), has_gpu()
        self._dtype = fast_dtype() if backbone.has_fast_path and not exact else tf.float32
        pixels = _PIXELS_ON_A_GPU if self.on_gpu else _PIXELS_ON_A_CPU
        self.batch = min(_MOST_IMAGES, max(1, pixels // size**2))
        self.precision, self._exact = "exact" if exact else self._dtype.name, exact
        self._backbone, self._tiles = backbone, tiles
        self._alone = self.followed_by(lambda features: features)

    def __call__(self, pixels: np.ndarray) -> Features:
        return self._alone(pixels)

    def followed_by(self, then: Callable[..., Any]) -> Callable[..., Any]:
        """A function of (pixels, *arrays) that gives `then(features, *arrays)`, as arrays."""

        def function(pixels: tf.Tensor, *others: tf.Tensor) -> Any:
            features = self._features(pixels)
            with tracing_for("gpu" if self.on_gpu else "any"):
                return then(features, *others)

        @functools.cache
        def graph(*specs: tf.TensorSpec) -> Any:
            return tf.function(function, autograph=False).get_concrete_function(*specs)

        def run(*arrays: np.ndarray) -> Any:
            with tracing:
                traced = graph(*(tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in arrays))
            with full_precision() if self._exact else contextlib.nullcontext():
                results = traced(*map(tf.constant, arrays))
                return tf.nest.map_structure(lambda x: x.numpy(), results)

        return run

    def _features(self, pixels: tf.Tensor) -> Features:
        def plain(pixels: tf.Tensor) -> Features:
            if self._tiles:
                return self._backbone.tiled(pixels, self._dtype)
            return self._backbone(pixels, False, self._dtype)

        if not (self.on_gpu and self._backbone.has_fast_path) or self._exact:
            return plain(pixels)
        rows, few = tf.shape(pixels)[0], math.ceil(_SMALL_BATCH * self.batch)
        missing = -rows % tf.where(rows <= few, few, self.batch)
        with tracing_for("gpu"):
            features = plain(
                tf.concat([pixels, tf.zeros([missing, *pixels.shape[1:]], tf.uint8)], 0)
            )
        return Features(*(part[:rows] for part in features))
