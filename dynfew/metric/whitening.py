"""The fitted metric: cosine after centring and whitening, corrected for the example count."""

import dataclasses

import numpy as np

from dynfew.metric.groups import Groups, unit

MOST_DIRECTIONS = 256


@dataclasses.dataclass(frozen=True)
class Whitening:
    """W(x) = y + (y · basis * gains) · basisᵀ, where y = x − centre.

    `noise` is κ = (1 − ρ) / ρ, where ρ is the cosine between two examples of a class. The mean of
    n examples is longer than the class's true centre by √(1 + κ/n), which lowers every cosine to
    it by that factor. Multiplying it back makes scores comparable across counts.
    """

    centre: np.ndarray  # [d]
    basis: np.ndarray  # [d, r]
    gains: np.ndarray  # [r]
    noise: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Unit-length features or their means [rows, d] to unit length in the whitened space."""
        y = x - self.centre
        return unit(y + (y @ self.basis * self.gains) @ self.basis.T)

    def scores(self, queries: np.ndarray, classes: Groups) -> np.ndarray:
        """[Q, d] to [Q, C]."""
        gain = np.sqrt(1 + self.noise / classes.counts).astype(np.float32)
        return self(unit(queries)) @ self(classes.unit().means()).T * gain


def fit_whitening(examples: Groups, shrinkages: tuple[float, ...]) -> list[Whitening]:
    """One for each multiple of the usual ridge.

    It damps the directions in which examples differ from their own class's mean. The ridge
    falls as more examples make that scatter trustworthy.
    """
    examples = examples.unit()
    means = examples.means()
    freedom = len(examples.rows) - len(means)
    variances, basis = np.zeros(0, np.float32), np.zeros((means.shape[1], 0), np.float32)
    ridge = 1.0
    if freedom and len(means) > 1:
        residuals = examples.rows - means[examples.owners]
        variances, basis = _principal_axes(residuals)
        ridge = float(np.square(residuals).sum()) * (0.003 + 0.75 / freedom) + 1e-12
    centre, noise = _centre(means), 1.0

    def whitening(shrinkage: float) -> Whitening:
        return Whitening(centre, basis, (1 + variances / (shrinkage * ridge)) ** -0.5 - 1, noise)

    if freedom:
        likeness = max(0.1, _pair_cosine(Groups(whitening(1)(examples.rows), examples.counts)))
        noise = max(0, 1 - likeness) / likeness
    return [whitening(shrinkage) for shrinkage in shrinkages]


def _centre(means: np.ndarray) -> np.ndarray:
    """The mean of the class means, less the part that chance explains when classes are few."""
    centre: np.ndarray = means.mean(0)
    if len(means) == 1:
        return np.zeros_like(centre)
    chance = float(means.var(0, ddof=1).sum()) / len(means)
    return centre * max(0, 1 - 2 * chance / (float(centre @ centre) + 1e-12))


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues [r] and their eigenvectors [d, r] of rowsᵀ·rows."""
    few = len(rows) < rows.shape[1]  # Then the smaller of the two Gram matrices will do.
    values, vectors = np.linalg.eigh(rows @ rows.T if few else rows.T @ rows)
    kept = np.flatnonzero(values > max(1e-5 * values[-1], 1e-10))[-MOST_DIRECTIONS:]
    values, vectors = values[kept], vectors[:, kept]
    return values, rows.T @ (vectors / np.sqrt(values)) if few else vectors


def _pair_cosine(examples: Groups) -> float:
    """Between two unit-length examples of one class, averaged over the classes that have two."""
    several = examples.counts > 1
    counts, lengths = examples.counts[several], np.square(examples.means()[several]).sum(1)
    return float(np.mean((counts * lengths - 1) / (counts - 1)))
