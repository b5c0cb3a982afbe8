"""Hilliard, Hodas and Corley (2017): g_θ is `Relational`, and f_φ is `Mlp`."""

import math

import numpy as np

from dynfew.base.layers import Dense
from dynfew.base.runtime import tf
from dynfew.model.papers.parts import Comparator, Encoder, Shape, masked_mean
from dynfew.settings import Architecture

_CHUNK = 8


class Relational(Encoder):
    """Hilliard et al., Eq. 1: the mean of g_θ(cᵢ, cⱼ) = out(relu(left(cᵢ) + right(cⱼ))).

    Both orders of each pair count, and a lone example pairs with itself. `left` and `right` run
    once an example and `out` once a class, so only a sum and a ReLU are paid for each pair.
    """

    def __init__(self, size: int, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(size, architecture, rng)
        self.left = Dense(size, architecture.hidden, rng)
        self.right = Dense(size, architecture.hidden, rng, bias=False)
        self.out = Dense(architecture.hidden, size, rng, gain=2)

    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        left, right = self.left(examples), self.right(examples)
        length = tf.shape(examples)[1]

        def pair_sum(start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
            """The share of the mean from pairs whose first member is in [start, stop): [K, h]."""
            weights = _pair_weights(tf.cast(mask, tf.float32), start, stop)
            hidden = tf.nn.relu(left[:, start:stop, None] + right[:, None])
            hidden = tf.reshape(hidden, [tf.shape(hidden)[0], -1, hidden.shape[-1]])
            weights = tf.reshape(tf.cast(weights, hidden.dtype), [tf.shape(hidden)[0], 1, -1])
            return tf.cast(weights @ hidden, tf.float32)[:, 0]

        if examples.shape[1] is not None:
            pooled = pair_sum(0, examples.shape[1])
        else:  # Any count, in memory that grows with n and not with n².
            _, pooled = tf.while_loop(
                lambda start, _: start < length,
                lambda start, total: (start + _CHUNK, total + pair_sum(start, start + _CHUNK)),
                (0, tf.zeros([tf.shape(left)[0], left.shape[-1]])),
                parallel_iterations=1,
                maximum_iterations=length,
            )
        return self.out(tf.cast(pooled, examples.dtype))


class RelationalOverMean(Relational):
    """g_θ(cᵢ, cⱼ) also adds (cᵢ + cⱼ) / 2, and starts as only that.

    Bi-attention compares a class with a query entry by entry, so the two must share a space.
    """

    _SHARE = 0.1  # With more, g_θ soon learns the training classes by heart.

    def __init__(self, size: int, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(size, architecture, rng)
        self.out = Dense(architecture.hidden, size, rng, gain=0)

    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        return masked_mean(examples, mask) + self._SHARE * super().__call__(examples, mask)


def _pair_weights(mask: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
    """Rows [start, stop) of each class's [n, n] weights, which sum to 1."""
    index = tf.range(tf.shape(mask)[1])
    same = tf.cast(tf.equal(index[start:stop, None], index), mask.dtype)
    count = tf.reduce_sum(mask, 1)[:, None, None]
    weights = tf.where(count > 1, (1 - same) / tf.maximum(count * (count - 1), 1), same)
    return weights * mask[:, start:stop, None] * mask[:, None]


class Mlp(Comparator):
    """Hilliard et al., Eq. 2: f_φ on query and class side by side, with two output units."""

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(shape, architecture, rng)
        size, hidden = math.prod(shape), architecture.hidden
        self.from_query = Dense(size, hidden, rng)
        self.from_class = Dense(size, hidden, rng, bias=False)
        self.middle = Dense(hidden, hidden, rng, gain=2)
        self.out = Dense(hidden, 2, rng)

    def keys(self, embedding: tf.Tensor) -> tf.Tensor:
        return self.from_class(embedding)

    def __call__(self, query: tf.Tensor, keys: tf.Tensor, training: bool) -> tf.Tensor:
        hidden = tf.nn.relu(self.from_query(query)[:, :, None] + keys[:, None])
        no, yes = tf.unstack(self.out(tf.nn.relu(self.middle(hidden))), axis=-1)
        return yes - no  # A softmax over two units is the sigmoid of their difference.
