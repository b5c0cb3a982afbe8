"""Comparators: a query and a class embedding to a logit."""

import abc
import math

import numpy as np

from dynfew.base.arrays import unit
from dynfew.base.layers import BatchNorm, Conv, ConvNorm, Dense, Module, halve, parameter
from dynfew.base.runtime import tf
from dynfew.settings import Architecture

Shape = tuple[int, int, int]


class Comparator(Module, abc.ABC):
    """Work on the class alone happens in `keys`, once for all queries."""

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__()

    def keys(self, embedding: tf.Tensor) -> tf.Tensor:
        """[K, d] to [K, k]."""
        return embedding

    @abc.abstractmethod
    def __call__(self, query: tf.Tensor, keys: tf.Tensor, training: bool) -> tf.Tensor:
        """Queries [T, Q, d] and keys [T, N, k] of T separate tasks to logits [T, Q, N]."""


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


class BiAttention(Comparator):
    """Ke et al., Eq. 3 to 6, without Eq. 2's copy of each query and class for every pair."""

    HEADS = 8
    WIDTH = 128
    D_Z = WIDTH // HEADS
    _LEAST_TOKENS = 8

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(shape, architecture, rng)
        size = math.prod(shape)
        splits = size % self.WIDTH == 0 and size >= self._LEAST_TOKENS * self.WIDTH
        self.tokens = size // self.WIDTH if splits else self._LEAST_TOKENS
        self.to_tokens = None if splits else Dense(size, self.tokens * self.WIDTH, rng)
        self.w_q = Dense(self.WIDTH, self.WIDTH, rng, bias=False)
        self.w_c = Dense(self.WIDTH, self.WIDTH, rng, bias=False)
        # Equal at the start, so that attention begins by finding tokens that are alike.
        self.w_c.kernel.assign(self.w_q.kernel)
        self.w_o = Dense(self.WIDTH, self.WIDTH, rng, bias=False)
        self.w_1 = Dense(self.WIDTH, 1, rng)
        self.w_2 = Dense(self.tokens, 1, rng, gain=0)
        # The sigmoids are bounded, so the last layer starts out giving logits from -8 to 8.
        self.w_2.set_weights(
            {"kernel": np.full((self.tokens, 1), 16 / self.tokens), "bias": np.array([-8.0])}
        )

    def keys(self, embedding: tf.Tensor) -> tf.Tensor:
        return tf.reshape(self.w_c(self._tokenise(embedding)), [-1, self.tokens * self.WIDTH])

    def __call__(self, query: tf.Tensor, keys: tf.Tensor, training: bool) -> tf.Tensor:
        tasks, queries, ways = tf.shape(query)[0], tf.shape(query)[1], tf.shape(keys)[1]
        head_width = self.WIDTH // self.HEADS

        def by_head(x: tf.Tensor) -> tf.Tensor:
            """To [T, heads, all tokens of the task, head width]."""
            return tf.transpose(tf.reshape(x, [tasks, -1, self.HEADS, head_width]), [0, 2, 1, 3])

        asked, keys = by_head(self.w_q(self._tokenise(query))), by_head(keys)
        scores = tf.matmul(asked * self.D_Z**-0.5, keys, transpose_b=True)
        attention = tf.nn.softmax(
            tf.reshape(scores, [tasks, self.HEADS, queries * self.tokens, ways, self.tokens])
        )
        # All is linear from Eq. 3's values to Eq. 6's sigmoid, so a value shrinks to one number.
        readout = tf.reshape(self.w_o.kernel @ self.w_1.kernel, [1, self.HEADS, 1, head_width])
        values = tf.matmul(self._reading(asked, tf.cast(readout, keys.dtype)), keys, False, True)
        values = tf.reshape(values, [tasks, self.HEADS, -1, ways, self.tokens])
        summed = tf.reduce_sum(tf.reduce_sum(attention * values, -1), 1)
        summed = tf.reshape(tf.cast(summed, tf.float32), [tasks, queries, self.tokens, ways])
        return self.w_2(tf.transpose(tf.sigmoid(summed + self.w_1.bias), [0, 1, 3, 2]))[..., 0]

    def _reading(self, asked: tf.Tensor, readout: tf.Tensor) -> tf.Tensor:
        """What a value is multiplied by: [T or 1, heads, the query's tokens or 1, head width]."""
        return readout

    def _tokenise(self, x: tf.Tensor) -> tf.Tensor:
        """[..., d] to [all tokens, width]."""
        return tf.reshape(x if self.to_tokens is None else self.to_tokens(x), [-1, self.WIDTH])


class BiProduct(BiAttention):
    """Bi-attention that can see whether the query matched, and starts as a correlation.

    Each head's output is multiplied by its query, each embedding is standardised, and the
    projections start as the identity.
    """

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(shape, architecture, rng)
        self._start()

    def _start(self) -> None:
        for layer in (self.w_q, self.w_c, self.w_o):
            layer.kernel.assign(tf.eye(self.WIDTH))
        self.w_1.kernel.assign(tf.fill([self.WIDTH, 1], 2 / self.WIDTH))

    def _reading(self, asked: tf.Tensor, readout: tf.Tensor) -> tf.Tensor:
        return asked * readout

    def _tokenise(self, x: tf.Tensor) -> tf.Tensor:
        return super()._tokenise(unit(x - tf.reduce_mean(x, -1, True)) * x.shape[-1] ** 0.5)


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


COMPARATORS: dict[str, type[Comparator]] = {
    "bi_attention": BiAttention,
    "bi_product": BiProduct,
    "mlp": Mlp,
    "cosine": Cosine,
    "euclidean": Euclidean,
    "relation_net": RelationNet,
}
