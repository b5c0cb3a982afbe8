"""Class encoders: any number of examples to one embedding of the features' size.

Each takes `examples` [K, n, d] and `mask` [K, n], which is 1 for an example in use and 0 for
padding, and returns [K, d].
"""

import abc

import numpy as np

from dynfew.base.layers import Dense, Module
from dynfew.base.runtime import tf
from dynfew.settings import Architecture

_CHUNK = 8


def masked_sum(examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(examples * mask[..., None], 1)


def masked_mean(examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return masked_sum(examples, mask / tf.reduce_sum(mask, 1, keepdims=True))


class Encoder(Module, abc.ABC):
    def __init__(self, size: int, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__()

    @abc.abstractmethod
    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor: ...


class Mean(Encoder):
    """The prototype of Snell et al."""

    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        return masked_mean(examples, mask)


class Sum(Encoder):
    """Ke et al., Eq. 1."""

    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        return masked_sum(examples, mask)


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


def _pair_weights(mask: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
    """Rows [start, stop) of each class's [n, n] weights, which sum to 1."""
    index = tf.range(tf.shape(mask)[1])
    same = tf.cast(tf.equal(index[start:stop, None], index), mask.dtype)
    count = tf.reduce_sum(mask, 1)[:, None, None]
    weights = tf.where(count > 1, (1 - same) / tf.maximum(count * (count - 1), 1), same)
    return weights * mask[:, start:stop, None] * mask[:, None]


ENCODERS: dict[str, type[Encoder]] = {"relational": Relational, "sum": Sum, "mean": Mean}
