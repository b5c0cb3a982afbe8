"""The trainable side of bi-attention on patches."""

import numpy as np

from dynfew.features import Features
from dynfew.layers import Module, parameter, statistic
from dynfew.model.threshold import Threshold
from dynfew.runtime import tf
from dynfew.scoring.attention import Attention
from dynfew.scoring.terms import looseness, pair_likeness

# Adam moves every weight about as far. A lone weight needs this gain to do as much as the
# projection's thousands do together.
_REACH = 10


class PatchAttention(Module):
    """Learns changes to an `untrained` attention. All start at zero."""

    def __init__(self, untrained: Attention, decision: Threshold) -> None:
        super().__init__()
        self._log_weights, self._share = np.log(untrained.weights), float(untrained.share)
        self.projection = parameter(np.zeros_like(untrained.projection))
        self.places = parameter(np.zeros_like(untrained.weights))
        self.log_share = parameter(0)
        self.decision = decision
        self.is_fitted = statistic(0)  # to a domain, for a backbone that has no tuning

    def __call__(self) -> Attention:
        return Attention(
            tf.eye(self.projection.shape[0]) + self.projection,
            tf.nn.softmax(_REACH * self.places + self._log_weights),
            self._share * tf.exp(_REACH * self.log_share),
        )

    def fit(self, projection: np.ndarray, share: float) -> None:
        self.projection.assign(projection - np.eye(len(projection), dtype=np.float32))
        self.log_share.assign(np.log(share / self._share) / _REACH)
        self.is_fitted.assign(1)

    def scale_share(self, factor: float) -> None:
        self.log_share.assign_add(np.log(factor) / _REACH)


def class_likeness(
    attention: Attention, support: Features, mask: tf.Tensor, query: Features
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each query [B] against its own class [B, n], of which `mask` [B, n] marks what is in use.

    Gives the likeness [B] and the class's looseness [B].
    """
    query = Features(query.vector[:, None], query.patches[:, None])
    count = tf.reduce_sum(mask, 1)
    product = tf.reduce_sum(attention.kernel(query, support)[:, 0] * mask, 1)
    pairs = attention.kernel(support, support) * mask[:, None] * mask[..., None]
    total = tf.reduce_sum(pairs, [1, 2])
    likeness = pair_likeness(product * tf.math.rsqrt(total + 1e-12), count)
    return likeness, looseness(total / (count * count), count)
