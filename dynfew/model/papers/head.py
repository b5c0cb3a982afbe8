"""A class encoder and a comparator, on the vectors as the backbone gives them."""

import math

import numpy as np

from dynfew.base.layers import Module, statistic
from dynfew.base.runtime import tf
from dynfew.model.papers.baselines import Cosine, Euclidean, Mean, RelationNet
from dynfew.model.papers.hilliard import Mlp, Relational, RelationalOverMean
from dynfew.model.papers.ke import BiAttention, BiProduct, PairedBiAttention, Sum
from dynfew.model.papers.parts import Comparator, Encoder, Shape
from dynfew.settings import Architecture

ENCODERS: dict[str, type[Encoder]] = {"relational": Relational, "sum": Sum, "mean": Mean}
COMPARATORS: dict[str, type[Comparator]] = {
    "bi_attention": PairedBiAttention,
    "bi_product": BiProduct,
    "mlp": Mlp,
    "cosine": Cosine,
    "euclidean": Euclidean,
    "relation_net": RelationNet,
}


class PaperHead(Module):
    """As the papers have it: the comparator's output is the logit."""

    def __init__(self, shape: Shape, architecture: Architecture, seed: int = 0) -> None:
        super().__init__()
        rng = np.random.default_rng(seed)
        self.size = math.prod(shape)
        self.encoder = encoder(self.size, architecture, rng)
        self.comparator = comparator(shape, architecture, rng)
        self.centre = statistic(np.zeros(self.size))
        self.spread = statistic(1)

    def standardise_like(self, vectors: tf.Tensor) -> None:
        """Centres and scales the input for a sample [rows, d] of frozen vectors."""
        mean, variance = tf.nn.moments(vectors, [0])
        self.centre.assign(mean)
        self.spread.assign(tf.maximum(tf.sqrt(tf.reduce_mean(variance)), 1e-6))

    def __call__(
        self,
        support: tf.Tensor,
        query: tf.Tensor,
        training: bool,
        dtype: tf.DType = tf.float32,
        used: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Examples [T, N, n, d] and queries [T, Q, d] of T separate tasks to logits [T, Q, N].

        `used` [T, N, n] is 1 for an example and 0 for padding.
        """
        shape = tf.shape(support)
        examples = tf.reshape(support, [-1, support.shape[2] or shape[2], self.size])
        mask = tf.ones_like(examples[..., 0]) if used is None else tf.reshape(used, [-1, shape[2]])
        embedding = self.encoder(self._standardised(examples, dtype), tf.cast(mask, dtype))
        keys = self.comparator.keys(embedding)
        keys = tf.reshape(keys, [shape[0], shape[1], keys.shape[-1]])
        return tf.cast(
            self.comparator(self._standardised(query, dtype), keys, training), tf.float32
        )

    def _standardised(self, vectors: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.cast((vectors - self.centre) * (1 / self.spread), dtype)


def encoder(size: int, architecture: Architecture, rng: np.random.Generator) -> Encoder:
    is_paired = architecture.comparator == "bi_attention" and not architecture.as_written
    kinds = ENCODERS | ({"relational": RelationalOverMean} if is_paired else {})
    return kinds[architecture.encoder](size, architecture, rng)


def comparator(shape: Shape, architecture: Architecture, rng: np.random.Generator) -> Comparator:
    is_published = architecture.as_written and architecture.comparator == "bi_attention"
    kind = BiAttention if is_published else COMPARATORS[architecture.comparator]
    return kind(shape, architecture, rng)
