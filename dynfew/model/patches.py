"""The trainable side of bi-attention on patches."""

import numpy as np

from dynfew.features import Features
from dynfew.layers import Module, parameter
from dynfew.runtime import tf
from dynfew.scoring.attention import Attention
from dynfew.scoring.terms import pair_likeness

# Adam moves every weight about as far. A lone weight needs this gain to do as much as the
# projection's thousands do together.
_REACH = 10


class Threshold(Module):
    """Makes a logit of a likeness. It is the same for every count, so that logits compare."""

    def __init__(self, scale: float, threshold: float) -> None:
        super().__init__()
        self.log_scale = parameter(np.log(scale))
        self.threshold = parameter(threshold)

    def __call__(self, likeness: tf.Tensor) -> tf.Tensor:
        return tf.exp(self.log_scale) * (likeness - self.threshold)


class PatchAttention(Module):
    """Learns changes to an `untrained` attention. All start at zero."""

    def __init__(self, untrained: Attention, decision: Threshold) -> None:
        super().__init__()
        self._log_weights, self._share = np.log(untrained.weights), float(untrained.share)
        self.projection = parameter(np.zeros_like(untrained.projection))
        self.places = parameter(np.zeros_like(untrained.weights))
        self.log_share = parameter(0)
        self.decision = decision

    def __call__(self) -> Attention:
        return Attention(
            tf.eye(self.projection.shape[0]) + self.projection,
            tf.nn.softmax(_REACH * self.places + self._log_weights),
            self._share * tf.exp(_REACH * self.log_share),
        )

    def scale_share(self, factor: float) -> None:
        self.log_share.assign_add(np.log(factor) / _REACH)


def class_likeness(
    attention: Attention, support: Features, mask: tf.Tensor, query: Features
) -> tf.Tensor:
    """Each query [B] against its own class [B, n], of which `mask` [B, n] marks what is in use."""
    query = Features(query.vector[:, None], query.patches[:, None])
    count = tf.reduce_sum(mask, 1)
    product = tf.reduce_sum(attention.kernel(query, support)[:, 0] * mask, 1)
    pairs = attention.kernel(support, support) * mask[:, None] * mask[..., None]
    return pair_likeness(product * tf.math.rsqrt(tf.reduce_sum(pairs, [1, 2]) + 1e-12), count)
