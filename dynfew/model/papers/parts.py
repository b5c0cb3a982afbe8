"""The two halves of a paper's head."""

import abc

import numpy as np

from dynfew.base.layers import Module
from dynfew.base.runtime import tf
from dynfew.settings import Architecture

Shape = tuple[int, int, int]


class Encoder(Module, abc.ABC):
    """Examples [K, n, d] to one embedding [K, d]. `mask` [K, n] is 0 for padding, and else 1."""

    def __init__(self, size: int, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__()

    @abc.abstractmethod
    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor: ...


class Comparator(Module, abc.ABC):
    """A query and a class embedding to a logit. Work on the class alone happens once, in `keys`."""

    def __init__(self, shape: Shape, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__()

    def keys(self, embedding: tf.Tensor) -> tf.Tensor:
        """[K, d] to [K, k]."""
        return embedding

    @abc.abstractmethod
    def __call__(self, query: tf.Tensor, keys: tf.Tensor, training: bool) -> tf.Tensor:
        """Queries [T, Q, d] and keys [T, N, k] of T separate tasks to logits [T, Q, N]."""


def masked_sum(examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(examples * mask[..., None], 1)


def masked_mean(examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return masked_sum(examples, mask / tf.reduce_sum(mask, 1, keepdims=True))
