"""Ke, Pan, Wen and Li (2020): the sum of a class's examples, and bi-attention."""

import math

import numpy as np

from dynfew.base.arrays import unit
from dynfew.base.layers import Dense
from dynfew.base.runtime import tf
from dynfew.model.papers.parts import Comparator, Encoder, Shape, masked_sum
from dynfew.settings import Architecture


class Sum(Encoder):
    """Ke et al., Eq. 1."""

    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        return masked_sum(examples, mask)


class BiAttention(Comparator):
    """Ke et al., Eq. 3 to 6, without Eq. 2's copy of each query and class for every pair.

    With the paper's tokens it hardly learns: see `PairedBiAttention`.
    """

    HEADS = 8
    WIDTH = 128
    D_Z = WIDTH // HEADS
    _LEAST_TOKENS = 8

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(shape, architecture, rng)
        self.tokens = self._count_tokens(shape, rng)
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

    def _count_tokens(self, shape: Shape, rng: np.random.Generator) -> int:
        size = math.prod(shape)
        splits = size % self.WIDTH == 0 and size >= self._LEAST_TOKENS * self.WIDTH
        tokens = size // self.WIDTH if splits else self._LEAST_TOKENS
        self.to_tokens = None if splits else Dense(size, tokens * self.WIDTH, rng)
        return tokens

    def _reading(self, asked: tf.Tensor, readout: tf.Tensor) -> tf.Tensor:
        """What a value is multiplied by: [T or 1, heads, the query's tokens or 1, head width]."""
        return readout

    def _tokenise(self, x: tf.Tensor) -> tf.Tensor:
        """[..., d] to [all tokens, width]."""
        return tf.reshape(x if self.to_tokens is None else self.to_tokens(x), [-1, self.WIDTH])


class PairedBiAttention(BiAttention):
    """The same equations and weights, on tokens in which they can see a match.

    In Eq. 3 a query only chooses among the class's tokens, and what it reads is the class's own
    value, so nothing says how well they matched. Here each piece c of a standardised embedding
    makes two tokens, (c, +1) and (−c, −1). A query's piece q then reads tanh(q · c / √d_z) from the
    last entry, so the untrained network is a correlation. Two more entries tag each piece's
    channels, and keep attention among those.
    """

    _FEATURES = BiAttention.D_Z - 3  # in each head
    _MOST_PIECES = 8
    _SCALE = 0.4  # of the features, so that a typical match does not saturate
    _TAG_GAP = 8.0  # by which a piece of other channels scores lower

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(shape, architecture, rng)
        is_sign = np.arange(self.WIDTH) % self.D_Z == self.D_Z - 1
        signs = np.resize([1, -1], (self.tokens, 1))
        for layer, start in (
            (self.w_q, np.diag(~is_sign)),
            (self.w_c, np.eye(self.WIDTH)),
            (self.w_o, np.eye(self.WIDTH)),
            (self.w_1, is_sign[:, None] / 2),
            (self.w_2, signs * 64 / self.tokens),
        ):
            layer.kernel.assign(np.asarray(start, np.float32))
        self.w_2.set_weights(self.w_2.get_weights() | {"bias": np.array([-4.0])})

    def _count_tokens(self, shape: Shape, rng: np.random.Generator) -> int:
        self._channels = shape[2]
        self._pieces = min(-(-shape[2] // (self.HEADS * self._FEATURES)), self._MOST_PIECES)
        return 2 * self._pieces * shape[0] * shape[1]

    def _tokenise(self, x: tf.Tensor) -> tf.Tensor:
        places = tf.reshape(_standardised(x), [-1, self._channels])
        # Channels are dealt round the pieces. Beyond the room for them, several share an entry.
        room = self._pieces * self.HEADS * self._FEATURES
        layers = -(-self._channels // room)
        places = tf.pad(places, [[0, 0], [0, layers * room - self._channels]])
        shape = [-1, layers, self._FEATURES, self._pieces, self.HEADS]
        pieces = tf.transpose(tf.reduce_sum(tf.reshape(places, shape), 1), [0, 2, 3, 1])
        pieces *= self._SCALE * (room / self._channels) ** 0.5
        pieces = tf.pad(tf.stack([pieces, -pieces], 2), [[0, 0]] * 4 + [[0, 3]])
        return tf.reshape(pieces + tf.cast(self._tags(), x.dtype), [-1, self.WIDTH])

    def _tags(self) -> np.ndarray:
        """[pieces, 2, 1, head width]: for each piece a point on a circle, and then the sign."""
        angles = 2 * np.pi * np.arange(self._pieces) / self._pieces
        radius = (
            np.sqrt(self._TAG_GAP * self.D_Z**0.5 / (1 - np.cos(angles[1]))) if angles.any() else 0
        )
        tags = np.zeros((self._pieces, 2, 1, self.D_Z), np.float32)
        tags[..., -3:-1] = radius * np.stack([np.cos(angles), np.sin(angles)], 1)[:, None, None]
        tags[:, :, 0, -1] = 1, -1
        return tags


class BiProduct(BiAttention):
    """Bi-attention that can see whether the query matched, and starts as a correlation.

    Each head's output is multiplied by its query, each embedding is standardised, and the
    projections start as the identity.
    """

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(shape, architecture, rng)
        for layer in (self.w_q, self.w_c, self.w_o):
            layer.kernel.assign(tf.eye(self.WIDTH))
        self.w_1.kernel.assign(tf.fill([self.WIDTH, 1], 2 / self.WIDTH))

    def _reading(self, asked: tf.Tensor, readout: tf.Tensor) -> tf.Tensor:
        return asked * readout

    def _tokenise(self, x: tf.Tensor) -> tf.Tensor:
        return super()._tokenise(_standardised(x))


def _standardised(x: tf.Tensor) -> tf.Tensor:
    """[..., d] with mean 0 and variance 1, however many examples were summed."""
    return unit(x - tf.reduce_mean(x, -1, True)) * x.shape[-1] ** 0.5
