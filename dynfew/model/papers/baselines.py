"""The nearest mean (Snell et al. 2017) and RelationNet (Sung et al. 2018)."""

import math

import numpy as np

from dynfew.base.arrays import unit
from dynfew.base.layers import BatchNorm, Conv, ConvNorm, Dense, halve, parameter
from dynfew.base.runtime import tf
from dynfew.model.papers.parts import Comparator, Encoder, Shape, masked_mean
from dynfew.settings import Architecture


class Mean(Encoder):
    """The prototype of Snell et al."""

    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        return masked_mean(examples, mask)


class _Similarity(Comparator):
    """A fixed similarity, with a learned gain and threshold."""

    _GAIN = 10.0  # Lets both reach useful values at an ordinary learning rate.

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(shape, architecture, rng)
        self.gain = parameter(1)
        self.threshold = parameter(0.5)

    def _logit(self, similarity: tf.Tensor) -> tf.Tensor:
        return self._GAIN * (self.gain * tf.cast(similarity, tf.float32) - self.threshold)


class Cosine(_Similarity):
    def __call__(self, query: tf.Tensor, keys: tf.Tensor, training: bool) -> tf.Tensor:
        return self._logit(tf.matmul(unit(query), unit(keys), transpose_b=True))


class Euclidean(_Similarity):
    """Snell et al.: squared distance, here for each dimension."""

    def __call__(self, query: tf.Tensor, keys: tf.Tensor, training: bool) -> tf.Tensor:
        query, keys = tf.cast(query, tf.float32), tf.cast(keys, tf.float32)
        distance = (
            tf.reduce_sum(tf.square(query), -1)[:, :, None]
            + tf.reduce_sum(tf.square(keys), -1)[:, None]
            - 2 * tf.matmul(query, keys, transpose_b=True)
        )
        return self._logit(1 - distance / (2 * query.shape[-1]))


class RelationNet(Comparator):
    """Sung et al. 2018: two convolution blocks and two dense layers on both maps, stacked."""

    _CHANNELS = 64

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(shape, architecture, rng)
        self._shape = shape
        height, width, channels = shape
        self.from_query = Conv(channels, self._CHANNELS, rng)
        self.from_class = Conv(channels, self._CHANNELS, rng)
        self.norm = BatchNorm(self._CHANNELS)
        self.block = ConvNorm(self._CHANNELS, self._CHANNELS, rng)
        flat = math.ceil(height / 4) * math.ceil(width / 4) * self._CHANNELS
        self.dense = Dense(flat, 8, rng, gain=2)
        self.out = Dense(8, 1, rng)

    def keys(self, embedding: tf.Tensor) -> tf.Tensor:
        maps = self.from_class(tf.reshape(embedding, [-1, *self._shape]))
        return tf.reshape(maps, [-1, math.prod(maps.shape[1:])])

    def __call__(self, query: tf.Tensor, keys: tf.Tensor, training: bool) -> tf.Tensor:
        maps = self.from_query(tf.reshape(query, [-1, *self._shape]))
        # A convolution over stacked maps is the sum of one over each.
        pairs = tf.reshape(maps, [tf.shape(query)[0], -1, 1, keys.shape[-1]]) + keys[:, None]
        x = tf.nn.relu(halve(self.norm(tf.reshape(pairs, [-1, *maps.shape[1:]]), training)))
        x = tf.nn.relu(halve(self.block(x, training)))
        x = tf.nn.relu(self.dense(tf.reshape(x, [-1, self.dense.kernel.shape[0]])))
        return tf.reshape(self.out(x), tf.shape(pairs)[:3])
