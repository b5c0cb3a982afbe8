"""The one cross-validation: each term is fitted again without the examples that it scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dynfew.scoring.described import Aids, Described
from dynfew.scoring.terms import TERMS

# Scores [Q, C] by a term's name and variant.
Parts = dict[tuple[str, float], np.ndarray]

_FOLDS = 10
_ROWS_AT_ONCE = 1000
# The score of a class that a fold leaves out: far below any other.
ABSENT = -100.0


def member_folds(owners: np.ndarray, most: int | None = None) -> Iterator[np.ndarray]:
    """Rows to hold out, up to about `most` in all. A class never loses its last example."""
    rng = np.random.default_rng(0)
    shuffled = np.lexsort((rng.random(len(owners)), owners))
    shuffled = shuffled[np.bincount(owners)[owners[shuffled]] > 1]
    left = most or len(shuffled)
    for fold in range(min(_FOLDS, len(shuffled))):
        rows = rng.permutation(shuffled[fold::_FOLDS])[:left]
        yield np.sort(rows)
        if not (left := left - len(rows)):
            return


def stranger_folds(owners: np.ndarray, most: int | None = None) -> Iterator[np.ndarray]:
    """Whole classes to hold out, up to about `most` rows in all. Two classes always remain."""
    classes, left = owners[-1] + 1, most or len(owners)
    for fold in range(min(_FOLDS, classes) if classes > 2 else 0):
        yield (rows := np.flatnonzero(owners % _FOLDS == fold))
        if (left := left - len(rows)) <= 0:
            return


def cross_validate(
    examples: Described,
    owners: np.ndarray,
    folds: Iterable[np.ndarray],
    variants: Mapping[str, Sequence[float]],
    aids: Aids,
    most: int | None = None,
) -> Iterator[tuple[np.ndarray, Parts]]:
    """Some held-out rows [Q] at a time, and their scores. Of a fold, `most` rows are scored."""
    for fold in folds:
        rest = np.delete(np.arange(len(owners)), fold)
        present, renumbered = np.unique(owners[rest], return_inverse=True)
        kept = examples.take(rest)
        terms: dict[tuple[str, float], Any] = {
            (name, variant): term
            for name, some in variants.items()
            for variant, term in zip(
                some, TERMS[name].fit(kept, renumbered, some, aids), strict=True
            )
        }
        del kept
        scored = fold[:: -(-len(fold) // (most or len(fold)))]
        for rows in np.array_split(scored, -(-len(scored) // _ROWS_AT_ONCE)):
            parts: Parts = {}
            for key, term in terms.items():
                parts[key] = np.full((len(rows), owners[-1] + 1), ABSENT, np.float32)
                parts[key][:, present] = term(examples.take(rows), aids.trained)
            yield rows, parts
