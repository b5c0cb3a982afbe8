"""Runs a backbone in TensorFlow, alone or in one graph with what follows it."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dynfew.backbones.networks.base import Backbone
from dynfew.base.runtime import fast_dtype, full_precision, has_gpu, tf, tracing
from dynfew.errors import log
from dynfew.features import Features

# A CPU's batch is small enough for activations to stay in its cache, and a GPU's fills the device.
_PIXELS_ON_A_CPU, _PIXELS_ON_A_GPU = 8 * 224 * 224, 128 * 224 * 224
_MOST_IMAGES = 512
# From this many images on, XLA saves more time than its compilation takes.
_WORTH_COMPILING = 20_000


class Graphs:
    """A `Runner`."""

    def __init__(self, backbone: Backbone, exact: bool, tiles: bool) -> None:
        size, self.on_gpu = backbone.spec.image_size * (2 if tiles else 1), has_gpu()
        dtype = fast_dtype() if backbone.has_fast_path and not exact else tf.float32
        pixels = _PIXELS_ON_A_GPU if self.on_gpu else _PIXELS_ON_A_CPU
        self.batch = min(_MOST_IMAGES, max(1, pixels // size**2))
        self.precision, self._exact = "exact" if exact else dtype.name, exact
        self._pixels = tf.TensorSpec([None, size, size, 3], tf.uint8)
        self._expected, self._may_compile = 0, self.on_gpu and dtype != tf.float32

        def features(pixels: tf.Tensor) -> Features:
            return backbone.tiled(pixels, dtype) if tiles else backbone(pixels, False, dtype)

        self._plain = tf.function(features, [self._pixels], autograph=False)
        self._compiled = tf.function(features, [self._pixels], autograph=False, jit_compile=True)
        self._alone = self.followed_by(lambda features: features)

    def __call__(self, pixels: np.ndarray) -> Features:
        return self._alone(pixels)

    def expect(self, count: int) -> None:
        if self._may_compile and self._expected < _WORTH_COMPILING <= self._expected + count:
            log.info("compiling the backbone for the GPU")
        self._expected += count

    def followed_by(self, then: Callable[..., Any]) -> Callable[..., Any]:
        """A function of (pixels, *arrays) that gives `then(features, *arrays)`, as arrays."""

        @functools.cache
        def graph(compiled: bool, *specs: tf.TensorSpec) -> Any:
            def function(pixels: tf.Tensor, *others: tf.Tensor) -> Any:
                if not compiled:
                    return then(self._plain(pixels), *others)
                # XLA compiles for one shape, so a short batch is filled up.
                rows = tf.shape(pixels)[0]
                filled = tf.concat([pixels, tf.tile(pixels[:1], [self.batch - rows, 1, 1, 1])], 0)
                return then(Features(*(x[:rows] for x in self._compiled(filled))), *others)

            return tf.function(function, autograph=False).get_concrete_function(*specs)

        def run(pixels: np.ndarray, *arrays: np.ndarray) -> Any:
            compiled = self._may_compile and self._expected >= _WORTH_COMPILING
            specs = (tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in (pixels, *arrays))
            with tracing:
                traced = graph(compiled and self.batch // 4 < len(pixels) <= self.batch, *specs)
            with full_precision() if self._exact else contextlib.nullcontext():
                results = traced(*map(tf.constant, (pixels, *arrays)))
                return tf.nest.map_structure(lambda x: x.numpy(), results)

        return run
