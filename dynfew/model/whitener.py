"""A fitted whitening as TensorFlow variables."""

import numpy as np

from dynfew.layers import Module, statistic, unit
from dynfew.metric.whitening import Whitening
from dynfew.runtime import tf


class Whitener(Module):
    """Has room for `directions` axes. Until `assign`, it only scales to length 1."""

    def __init__(self, size: int, directions: int) -> None:
        super().__init__()
        self.directions = directions
        self.centre = statistic(np.zeros(size))
        if directions:  # Workers crash when they share a variable that is empty.
            self.basis = statistic(np.zeros((size, directions)))
            self.gains = statistic(np.zeros(directions))

    def assign(self, whitening: Whitening) -> None:
        self.centre.assign(whitening.centre)
        if self.directions:
            spare = (0, self.directions - len(whitening.gains))
            self.basis.assign(np.pad(whitening.basis, [(0, 0), spare]))
            self.gains.assign(np.pad(whitening.gains, spare))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Unit-length features or their means [..., d] to unit length in the whitened space."""
        x -= self.centre
        if not self.directions:
            return unit(x)
        rows = tf.reshape(x, [-1, self.centre.shape[0]])
        change = tf.matmul(rows @ self.basis * self.gains, self.basis, transpose_b=True)
        return unit(x + tf.ensure_shape(tf.reshape(change, tf.shape(x)), x.shape))
