"""The parts of one lean transformer, for the image towers and the text tower.

Every constant gain and shift has been folded into a matrix, so layer norms only standardise.
Tokens stay [B · length, width], because one plain matrix product beats a batched one.
"""

from collections.abc import Mapping
from typing import NamedTuple

from dynfew.base.runtime import tf
from dynfew.base.targets import fused
from dynfew.features import Array

HEAD_WIDTH = 64


class Layers(NamedTuple):
    """Weights by name: a whole tower's, or those of one block or the pooling head."""

    weights: Mapping[str, Array]
    has_tanh_gelu: bool  # SigLIP was trained with the tanh form of GELU, and DINOv2 without.

    @property
    def depth(self) -> int:
        return sum(name.endswith("query.kernel") for name in self.weights)

    def of(self, part: int | str) -> "Layers":
        """Of a block, by its number, or of "pool"."""
        own = ((name.partition("."), weight) for name, weight in self.weights.items())
        found = {name: tf.convert_to_tensor(x) for (at, _, name), x in own if at == str(part)}
        return Layers(found, self.has_tanh_gelu)

    @fused
    def block(self, x: tf.Tensor, length: int, first_only: bool = False) -> tf.Tensor:
        """With `first_only`, it gives only each sequence's first token."""
        context = asking = standardise(x)
        if first_only:
            x, asking = x[::length], asking[::length]
        query = by_head(self.dense(asking, "query"), 1 if first_only else length)
        x += self.attend(query, context, length)
        return x + self.mlp(x)

    @fused
    def pool(self, x: tf.Tensor, length: int) -> tf.Tensor:
        """One learnt query attends to each sequence: [B, width]."""
        x = self.attend(by_head(tf.cast(self.weights["probe"], x.dtype), 1), standardise(x), length)
        return x + self.mlp(x)

    def attend(self, query: tf.Tensor, context: tf.Tensor, length: int) -> tf.Tensor:
        key, value = (by_head(self.dense(context, name), length) for name in ("key", "value"))
        attended = tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value
        rows = tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, context.shape[-1]])
        return self.dense(rows, "mix")

    def mlp(self, x: tf.Tensor) -> tf.Tensor:
        hidden = self.dense(standardise(x), "expand")
        return self.dense(tf.nn.gelu(hidden, self.has_tanh_gelu), "reduce")

    def dense(self, rows: tf.Tensor, name: str) -> tf.Tensor:
        def weight(part: str) -> tf.Tensor:
            return tf.cast(self.weights[f"{name}.{part}"], rows.dtype)

        found = tf.nn.bias_add(rows @ weight("kernel"), weight("bias"))
        is_adapted = f"{name}.up" in self.weights
        return found + rows @ weight("down") @ weight("up") if is_adapted else found


def by_head(rows: tf.Tensor, tokens: int) -> tf.Tensor:
    """[B · tokens, width] to [B, heads, tokens, head width]."""
    heads = rows.shape[-1] // HEAD_WIDTH
    return tf.transpose(tf.reshape(rows, [-1, tokens, heads, HEAD_WIDTH]), [0, 2, 1, 3])


@fused
def standardise(x: tf.Tensor) -> tf.Tensor:
    """Layer norm of [rows, width], without gain or shift. The sums need float32."""
    full = tf.cast(x, tf.float32)
    centred = full - tf.reduce_mean(full, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + 1e-6), x.dtype)
