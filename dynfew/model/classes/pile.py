"""Lets unlabelled photos improve a fit, by self-training."""

import numpy as np

from dynfew.base.arrays import ranks
from dynfew.model.ridge import KernelRidge

MOST_PILE = 1000
# Beside this many examples a pile adds nothing, and would only slow the fit.
MOST_EXAMPLES = 5000
_ROUNDS = 4
# Of the photos that lean to a class, this share is adopted in the end, the surest first. The
# rest hold most of the strangers and mistakes.
_ADOPTED = 0.7


def self_trained(
    examples: np.ndarray, owners: np.ndarray, pile: np.ndarray, ridge: float, classes: int
) -> KernelRidge:
    """A ridge on the examples [N, D] and those rows of the pile [P, D] that surely have a class."""
    adopted, guesses = np.zeros(0, int), np.zeros(len(pile), int)

    def fitted(rows: np.ndarray) -> KernelRidge:
        both = np.concat([owners, guesses[rows]])
        order = np.argsort(both, kind="stable")
        rows = np.concat([examples, pile[rows]])[order]
        return KernelRidge.fit(rows, both[order], ridge, classes)

    for step in range(1, _ROUNDS + 1) if len(pile) else ():
        scores = fitted(adopted)(pile)
        # A photo would only confirm its own guess, so each half is judged without itself.
        for half, rest in ((adopted[::2], adopted[1::2]), (adopted[1::2], adopted[::2])):
            if len(half):
                scores[half] = fitted(rest)(pile[half])
        guesses, margins = scores.argmax(1), np.ptp(np.sort(scores)[:, -2:], 1)
        surest = np.lexsort((-margins, guesses))
        quota = np.round(np.bincount(guesses) * _ADOPTED * step / _ROUNDS)
        adopted = surest[ranks(guesses[surest]) < quota[guesses[surest]]]
    return fitted(adopted)
