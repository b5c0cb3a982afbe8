"""From a likeness to a yes or a no."""

import numpy as np

from dynfew.layers import Module, parameter, statistic
from dynfew.runtime import tf

# A member lies at most this many times as far from a tight class's examples as they lie apart.
_REACH = 1.5
# Examples that are less loose than this are copies of one photo.
_COPIES = 0.01
# That of opposite examples. As `tight`, it lets every class set its own bar.
LOOSEST = 2.0


class Threshold(Module):
    """Makes a logit of a likeness. It is the same for every class, so that logits compare.

    A threshold learnt on kinds of object takes one bird for another. But examples that lie closer
    together than those did, with a looseness under `tight`, show that a narrower class is meant.
    """

    def __init__(self, scale: float, threshold: float) -> None:
        super().__init__()
        self.log_scale = parameter(np.log(scale))
        self.threshold = parameter(threshold)
        self.tight = statistic(0)

    def __call__(self, likeness: tf.Tensor) -> tf.Tensor:
        return tf.exp(self.log_scale) * (likeness - self.threshold)

    def bar(self, looseness: tf.Tensor) -> tf.Tensor:
        """The logit that a yes must pass, for classes that are this loose."""
        is_narrow = (looseness > _COPIES) & (looseness < self.tight)
        return tf.where(is_narrow, tf.nn.relu(self(1 - _REACH * looseness)), 0.0)
