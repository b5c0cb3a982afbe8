"""The parts of one lean transformer, for the image towers and the text tower.

Every constant gain and shift has been folded into a matrix, so layer norms only standardise.
Tokens stay [B · length, width], because one plain matrix product beats a batched one.
"""

from collections.abc import Mapping
from typing import NamedTuple

from dynfew.base.runtime import tf
from dynfew.features import Array

HEAD_WIDTH = 64


class Blocks(NamedTuple):
    """Each method takes its weights from under the name `at`: a block's number, or "pool"."""

    weights: Mapping[str, Array]
    has_tanh_gelu: bool  # SigLIP was trained with the tanh form of GELU, and DINOv2 without.

    @property
    def depth(self) -> int:
        return sum(name.endswith("query.kernel") for name in self.weights)

    def __call__(self, x: tf.Tensor, length: int, at: str, first_only: bool = False) -> tf.Tensor:
        """One block. With `first_only`, it gives only each sequence's first token."""
        context = asking = standardise(x)
        if first_only:
            x, asking = x[::length], asking[::length]
        query = by_head(self.dense(asking, f"{at}.query"), 1 if first_only else length)
        x += self.attend(query, context, length, at)
        return x + self.mlp(x, at)

    def attend(self, query: tf.Tensor, context: tf.Tensor, length: int, at: str) -> tf.Tensor:
        key, value = (by_head(self.dense(context, f"{at}.{n}"), length) for n in ("key", "value"))
        attended = tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value
        rows = tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, context.shape[-1]])
        return self.dense(rows, f"{at}.mix")

    def mlp(self, x: tf.Tensor, at: str) -> tf.Tensor:
        hidden = self.dense(standardise(x), f"{at}.expand")
        return self.dense(tf.nn.gelu(hidden, self.has_tanh_gelu), f"{at}.reduce")

    def dense(self, rows: tf.Tensor, name: str) -> tf.Tensor:
        kernel, bias = (
            tf.cast(self.weights[f"{name}.{n}"], rows.dtype) for n in ("kernel", "bias")
        )
        return tf.nn.bias_add(rows @ kernel, bias)


def by_head(rows: tf.Tensor, tokens: int) -> tf.Tensor:
    """[B · tokens, width] to [B, heads, tokens, head width]."""
    heads = rows.shape[-1] // HEAD_WIDTH
    return tf.transpose(tf.reshape(rows, [-1, tokens, heads, HEAD_WIDTH]), [0, 2, 1, 3])


def standardise(x: tf.Tensor) -> tf.Tensor:
    """Layer norm of [rows, width], without gain or shift. The sums need float32."""
    full = tf.cast(x, tf.float32)
    centred = full - tf.reduce_mean(full, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + 1e-6), x.dtype)
