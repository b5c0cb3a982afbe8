"""Which examples cross-validation holds out."""

from collections.abc import Iterator

import numpy as np

_FOLDS = 10


def member_folds(owners: np.ndarray, is_fresh: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Up to `most` rows in all, of those that `is_fresh` [N]. A class keeps at least one."""
    rng = np.random.default_rng(0)
    shuffled = np.lexsort((rng.random(len(owners)), owners))
    shuffled = shuffled[(is_fresh & (np.bincount(owners)[owners] > 1))[shuffled]]
    for fold in range(min(_FOLDS, len(shuffled))):
        yield (rows := np.sort(rng.permutation(shuffled[fold::_FOLDS])[:most]))
        if (most := most - len(rows)) <= 0:
            return


def stranger_folds(owners: np.ndarray) -> Iterator[np.ndarray]:
    """Whole classes to hold out. Two classes always remain."""
    classes = owners.max(initial=0) + 1
    for fold in range(min(_FOLDS, classes) if classes > 2 else 0):
        yield np.flatnonzero(owners % _FOLDS == fold)


def other_classes(owners: np.ndarray, classes: int) -> np.ndarray:
    """For each example [Q], a class that is not its own, if there is one."""
    steps = np.random.default_rng(len(owners)).integers(1, max(2, classes), len(owners))
    return (owners + steps) % classes
