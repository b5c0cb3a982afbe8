"""Measures of a classifier."""

import numpy as np


def mean_and_interval(values: np.typing.ArrayLike) -> tuple[float, float]:
    """The mean of independent values, and the half-width of its 95% interval."""
    array = np.asarray(values, float)
    return float(array.mean()), float(1.96 * array.std(ddof=1) / np.sqrt(len(array)))


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """Expected calibration error, over bins of equal width."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, confidence - right)).sum() / len(confidence))


def auroc(members: np.ndarray, strangers: np.ndarray) -> float:
    """The chance that a member outscores a stranger. A tie counts half."""
    ordered = np.sort(strangers)
    below = np.searchsorted(ordered, members, "left") + np.searchsorted(ordered, members, "right")
    return float(below.mean() / (2 * len(strangers)))
