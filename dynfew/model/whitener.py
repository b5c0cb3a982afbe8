"""A fitted whitening as TensorFlow variables."""

import numpy as np

from dynfew.layers import Module, statistic, unit
from dynfew.runtime import tf
from dynfew.scoring.whitening import Whitening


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
        spare = (0, self.directions - len(whitening.gains))
        self.centre.assign(whitening.centre)
        self.basis.assign(np.pad(whitening.basis, [(0, 0), spare]))
        self.gains.assign(np.pad(whitening.gains, spare))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Unit-length vectors or their means [..., d] to unit length in the whitened space."""
        if not self.directions:
            return unit(x - self.centre)
        rows = Whitening(self.centre, self.basis, self.gains)(tf.reshape(x, [-1, x.shape[-1]]))
        return tf.ensure_shape(tf.reshape(rows, tf.shape(x)), x.shape)
