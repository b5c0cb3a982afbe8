"""Centres vectors, and damps the directions in which examples of one class differ."""

from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import class_means, dense, namespace, unit
from dynfew.features import Array

MOST_DIRECTIONS = 256
# The ridge is this share of the whole scatter within classes: a floor, and a part that fades as
# more examples make the scatter trustworthy. Both were tuned on validation classes.
_RIDGE_FLOOR, _RIDGE_FADING = 0.0015, 0.375


class Whitening(NamedTuple):
    """W(x) = y + (y · basis * gains) · basisᵀ, where y = x − centre."""

    centre: Array  # [d]
    basis: Array  # [d, r]
    gains: Array  # [r]

    @classmethod
    def none(cls) -> "Whitening":
        """Leaves vectors of any size as they are."""
        return cls(np.zeros(1, np.float32), np.zeros((0, 0), np.float32), np.zeros(0, np.float32))

    @classmethod
    def fit(cls, rows: np.ndarray, owners: np.ndarray) -> "Whitening":
        """From unit-length rows [N, d] of two or more classes."""
        means = class_means(rows, owners)
        residuals = rows - means[owners]
        variances, basis = _principal_axes(residuals)
        share = _RIDGE_FLOOR + _RIDGE_FADING / max(1, len(rows) - len(means))
        ridge = share * float(np.vdot(residuals, residuals)) + 1e-12
        return cls(_centre(means), basis, (1 + variances / ridge) ** -0.5 - 1)

    def __call__(self, x: Array) -> Array:
        """Unit-length vectors [..., d] to unit length in the whitened space."""
        y = x - self.centre
        if self.gains.shape[0]:
            transposed = namespace(y).linalg.matrix_transpose(self.basis)
            y = y + dense(dense(y, self.basis) * self.gains, transposed)
        return unit(y)


def _centre(means: np.ndarray) -> np.ndarray:
    """The mean of the class means, less the part that chance explains when classes are few."""
    centre: np.ndarray = means.mean(0)
    chance = float(means.var(0, ddof=1).sum()) / len(means)
    return centre * max(0, 1 - 2 * chance / (float(centre @ centre) + 1e-12))


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues [r] and their eigenvectors [d, r] of rowsᵀ·rows."""
    few = len(rows) < rows.shape[1]  # Then the smaller of the two Gram matrices will do.
    values, vectors = np.linalg.eigh(rows @ rows.T if few else rows.T @ rows)
    kept = np.flatnonzero(values > max(1e-5 * values[-1], 1e-10))[-MOST_DIRECTIONS:]
    values, vectors = values[kept], vectors[:, kept]
    return values, rows.T @ (vectors / np.sqrt(values)) if few else vectors
