"""Which photos of a pile are most worth labelling."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import unit
from dynfew.features import Features
from dynfew.model.classifier import Answers
from dynfew.model.ridge import Landmarks
from dynfew.model.similarity import Similarity
from dynfew.model.versions import originals

_LANDMARKS = 128
_DIRECTIONS = 32
# An answer below this probability is worth a label.
_DOUBTFUL = 0.8
# Of each group, this many are scored by the gallery, and offered to be labelled together.
_SHOWN = 12


class Pick(NamedTuple):
    row: int
    reason: str
    group: np.ndarray = np.zeros(0, int)  # rows that are like it, the nearest first


def clustering_features(pile: Features, similarity: Similarity) -> tuple[np.ndarray, np.ndarray]:
    """Unit-length rows [N, r], in which photos of one class tend to lie together, and originals."""
    from sklearn.utils.extmath import randomized_svd

    chosen = np.random.default_rng(0).permutation(len(pile.vector))[:_LANDMARKS]
    features = Landmarks.fit(similarity, pile, chosen)[1]
    rows = features.joint(similarity.attention.share)
    left, values, _ = randomized_svd(rows - rows.mean(0), _DIRECTIONS, random_state=0)
    # The strongest directions are often light or background, so they are damped.
    return unit(left * np.sqrt(values)), originals(pile, None)


def typical(rows: np.ndarray, count: int) -> list[Pick]:
    """The middle of each of `count` groups, the largest first."""
    return [
        Pick(int(group[0]), _typical_of(len(group)), group[1:_SHOWN])
        for group in _groups(rows, count)
    ]


def for_a_gallery(
    rows: np.ndarray, count: int, labels: Sequence[str], answer: Callable[[np.ndarray], Answers]
) -> list[Pick]:
    """Two of three are the least known groups. The rest are of weak classes, or doubtful."""
    groups = _groups(rows, max(count, min(max(2 * count, len(labels) + 20), 60, len(rows) // 5)))
    shown = [group[:_SHOWN] for group in groups]
    answers, ends = answer(np.concat(shown)), np.cumsum([len(each) for each in shown])[:-1]
    accepted, known, sure = (
        np.split(x, ends)
        for x in (answers.known, answers.known_probability, answers.probabilities.max(1))
    )
    strange, doubtful = [], []
    for index in np.argsort([each.mean() for each in known]):
        group, size = shown[index], len(groups[index])
        is_new = accepted[index].mean() < 0.5  # Most of its verdicts are "none".
        reason = f"{_similar(size)} may be a new class" if is_new else _typical_of(size)
        strange.append(Pick(int(group[0]), reason, group[1:]))
    for index in np.argsort([each.min() for each in sure]):
        if (least := sure[index].min()) < _DOUBTFUL:
            row = int(shown[index][sure[index].argmin()])
            doubtful.append(Pick(row, f"doubtful: its best class has only {least:.0%}"))
    weak = _of_weak_classes(np.concat(shown), answers.probabilities, labels)
    others = itertools.chain(*itertools.zip_longest(weak, doubtful))
    turns = itertools.zip_longest(strange[::2], strange[1::2], filter(None, others))
    picks: dict[int, Pick] = {}
    for pick in filter(None, itertools.chain(*turns)):
        picks.setdefault(pick.row, pick)
    return [*picks.values()][:count]


def _of_weak_classes(rows: np.ndarray, shares: np.ndarray, labels: Sequence[str]) -> list[Pick]:
    """The likeliest photo of each of the two classes of least expected recall. `shares` [N, C]."""
    named = (shares * (shares == shares.max(1, keepdims=True))).sum(0)
    recall = named / shares.sum(0).clip(1e-9)
    return [
        Pick(int(rows[shares[:, x].argmax()]), f"likely {labels[x]}, a class that is often missed")
        for x in np.argsort(recall)
        if named[x] and recall[x] < _DOUBTFUL
    ][:2]


def _typical_of(count: int) -> str:
    return f"typical of {_similar(count)}" if count > 1 else _similar(count)


def _similar(count: int) -> str:
    return f"{count} similar photos" if count > 1 else "a photo in a group of its own"


def _groups(rows: np.ndarray, count: int) -> list[np.ndarray]:
    """By k-means, the largest first. Each begins with the row nearest its middle."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Copies leave fewer groups.
        means = KMeans(min(count, len(rows)), n_init=4, random_state=0).fit(rows)
    distances = np.linalg.norm(rows - means.cluster_centers_[means.labels_], axis=1)
    order = np.argsort(distances, kind="stable")
    groups = (order[means.labels_[order] == label] for label in np.unique(means.labels_))
    return sorted(groups, key=len, reverse=True)
