"""Fits what rescales a yes/no request for Hilliard's network: a guess, and a calibration."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from dynfew.features import Features
from dynfew.model.domain import Domain, Guessed, Measured
from dynfew.model.tuning import ShotTuning
from dynfew.settings import DEFAULT_BACKBONE
from experiments import sets, tuning

# For each task: its examples [B, n] and its queries [B, 4], as rows.
Tasks = tuple[np.ndarray, np.ndarray]

IS_MEMBER = np.array([True, True, False, False])
_PHOTOS, _TASKS = 20, 200  # in one draw
_COUNTS, _DRAWS = (1, 2, 3, 5), 3
# Seeds from here on, so that no task is one of the benchmark's.
_SEED = 1000


class Set(NamedTuple):
    """N images, of which any beyond the `owners` are crops."""

    name: str
    owners: np.ndarray
    vectors: np.ndarray  # [N, d]
    similarities: np.ndarray  # [N, N, 2]

    def draws(self, count: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows of some unlabelled photos, and all other rows, from which tasks are made."""
        rng = np.random.default_rng(seed)
        for _ in range(count):
            rows = rng.permutation(len(self.owners))
            yield rows[:_PHOTOS], rows[_PHOTOS:]

    def measured(self, photos: np.ndarray, calibration: np.ndarray) -> tuple[Domain, np.ndarray]:
        """The domain of the images at the rows `photos`, and the `scales` of all images."""
        distances = 1 - self.similarities[:, photos].mean(1)
        variance = distances[photos].mean(0) / 2
        known = Features.of_vectors(self.vectors[photos])
        return Measured(known, variance, calibration), distances - variance

    def guessed(self, guess: Guessed) -> tuple[Domain, np.ndarray]:
        images = Features(self.vectors, self.vectors[:, None])
        return guess, guess.scales(None, images, images)  # type: ignore[arg-type]

    def logits(self, domain: Domain, scales: np.ndarray, size: int, rows: Tasks) -> np.ndarray:
        """[B, 4], by the network for `size` similarities that was trained without this set."""
        support, query = rows

        def from_these(these: np.ndarray) -> np.ndarray:
            a, b = these[:, :, None], support[:, None]
            parts = 1 - self.similarities[a, b], scales[a], scales[b]
            return 1 - domain.rescaled(*(each[..., :size] for each in parts))

        network = tuning.networks_of(DEFAULT_BACKBONE, self.name)[size - 1]
        used = np.ones(support[:, None].shape, np.float32)
        return network.on_scale(domain, from_these(query), from_these(support)[:, None], used)


@functools.cache
def of_set(name: str) -> Set:
    classes, table, *_ = tuning.domain(DEFAULT_BACKBONE, name, name)
    vectors = np.concat([classes.rows, sets.cropped(DEFAULT_BACKBONE, name)[1].vector])
    return Set(name, classes.owners(), vectors, table)


def tasks(
    owners: np.ndarray,
    rows: np.ndarray,
    count: int,
    rng: np.random.Generator,
    firsts: np.ndarray | None = None,
) -> Tasks:
    """Of these `rows`: examples [B, count], and queries [B, 4] of which the first two are members.

    The first example is one of the `firsts`, if there are any.
    """
    classes = [rows[owners[rows] == each] for each in np.unique(owners[rows])]
    support, query = list[np.ndarray](), []
    while len(support) < _TASKS:
        own, *others = (classes[each] for each in rng.choice(len(classes), 3, replace=False))
        own = rng.permutation(own)
        if firsts is not None:
            own = own[np.argsort(~np.isin(own, firsts), kind="stable")]
        if len(own) >= count + 2 and (firsts is None or own[0] in firsts):
            support.append(own[:count])
            query.append([*own[-2:], *map(rng.choice, others)])
    return np.array(support), np.array(query)


def _guess(without: str | None) -> Guessed:
    """Least squares, in which all sets weigh the same. The patches' distance cannot be guessed."""
    lengths, distances = [], []
    for _, owners, vectors, table in map(of_set, sets.others(without)):
        rows = np.linspace(0, len(owners) - 1, 150, dtype=int)
        is_other = (owners[rows, None] != owners)[..., None]
        lengths.append(np.linalg.norm(vectors[rows], axis=1))
        distances.append(1 - table[rows, : len(owners)].mean(1, where=is_other))
    x, y = np.log(np.concat(lengths)), np.log(np.concat(distances))
    slopes = np.array([np.polyfit(x, y[:, 0], 1)[0], 0], np.float32)
    return Guessed(np.exp(y.mean(0)), np.asarray(x.mean()), slopes)


@functools.cache
def _terms(name: str, size: int) -> np.ndarray:
    """[B, 4, 4]: what `Measured.logits` weighs."""
    images, found, rng = of_set(name), [], np.random.default_rng(_SEED)
    for photos, rest in images.draws(_DRAWS, _SEED):
        domain = images.measured(photos, np.eye(4)[[0, 0]])
        for count in _COUNTS:
            logits = images.logits(*domain, size, tasks(images.owners, rest, count, rng))
            terms = np.stack([logits, np.ones_like(logits)], -1)
            found.append(np.concat([terms, terms / count], -1))
    return np.concat(found)


@functools.cache
def tuned(without: str | None) -> ShotTuning:
    """The calibration is a logistic regression, on sets that the networks were trained without."""
    rows = []
    for size in (1, 2):
        x = np.concat([_terms(name, size) for name in sets.others(without)])
        fit = LogisticRegression(fit_intercept=False, solver="newton-cholesky")
        rows.append(fit.fit(np.concat(x), np.tile(IS_MEMBER, len(x))).coef_[0])
    return ShotTuning(np.array(rows, np.float32), _guess(without))
