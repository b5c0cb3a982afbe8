"""Backbones that are trained from scratch."""

import itertools

import numpy as np

from dynfew.backbones.networks.base import Backbone, Maps
from dynfew.backbones.spec import BackboneSpec
from dynfew.base.layers import ConvNorm, Dense, Module, halve
from dynfew.base.runtime import tf


def _stages(spec: BackboneSpec, *widths: int) -> list[tuple[int, int]]:
    """(inputs, outputs) of each stage."""
    return list(itertools.pairwise([3, *(max(1, round(w * spec.width)) for w in widths)]))


class Conv4(Backbone):
    """Four blocks of convolution, batch norm and pooling (Vinyals et al. 2016).

    The last block has no ReLU, so that cosines can be negative.
    """

    def __init__(self, spec: BackboneSpec, rng: np.random.Generator) -> None:
        super().__init__(spec)
        self.blocks = [ConvNorm(*stage, rng) for stage in _stages(spec, 64, 64, 64, 64)]

    def forward(self, x: tf.Tensor, training: bool) -> Maps:
        # Pooling first leaves batch norm, which is slow on a CPU, a quarter of the work.
        for index, block in enumerate(self.blocks):
            x = block.norm(halve(block.conv(tf.nn.relu(x) if index else x)), training)
        return Maps(x, x)


class MnistCnn(Backbone):
    """Two convolutions and 256 features: our reading of Hilliard's "very simple network"."""

    def __init__(self, spec: BackboneSpec, rng: np.random.Generator) -> None:
        super().__init__(spec)
        stages = _stages(spec, 32, 64)
        self.blocks = [ConvNorm(*stage, rng) for stage in stages]
        self.dense = Dense((-(-spec.image_size // 4)) ** 2 * stages[-1][1], 256, rng, gain=2)

    def forward(self, x: tf.Tensor, training: bool) -> Maps:
        for block in self.blocks:
            x = tf.nn.relu(halve(block(x, training)))
        flat = tf.reshape(x, [-1, 1, 1, self.dense.kernel.shape[0]])
        return Maps(tf.nn.relu(self.dense(flat)), x)


class _ResidualBlock(Module):
    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.layers = [ConvNorm(size, outputs, rng) for size in (inputs, outputs, outputs)]
        self.shortcut = ConvNorm(inputs, outputs, rng, size=1)

    def __call__(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        y = self.layers[0](x, training)
        for layer in self.layers[1:]:
            y = layer(tf.nn.relu(y), training)
        return tf.nn.relu(halve(y + self.shortcut(x, training)))


class ResNet12(Backbone):
    """Four residual blocks of three convolutions, each pooled (Ke et al., section 3.2)."""

    def __init__(self, spec: BackboneSpec, rng: np.random.Generator) -> None:
        super().__init__(spec)
        self.blocks = [_ResidualBlock(*stage, rng) for stage in _stages(spec, 64, 128, 256, 512)]

    def forward(self, x: tf.Tensor, training: bool) -> Maps:
        # The last block serves the training classes. The one before suits new ones better.
        for block in self.blocks[:-1]:
            x = block(x, training)
        return Maps(self.blocks[-1](x, training), x)
