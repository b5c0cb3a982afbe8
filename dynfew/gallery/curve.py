"""How a gallery would do with fewer examples, and which classes most need more."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import ranks
from dynfew.base.progress import progress
from dynfew.base.storage import Json
from dynfew.features import Features
from dynfew.model.calibration.budget import Stream
from dynfew.model.calibration.folds import member_folds
from dynfew.model.classifier import SURE, Answers, Classifier
from dynfew.model.fitting import fit, learner_of
from dynfew.model.learner import MOST_HELD_OUT, Learner
from dynfew.settings import Targets

_FITS_A_POINT = 5
_PRIOR_PHOTOS = 3  # A class's rate of misses shrinks toward the gallery's.


class Test(NamedTuple):
    photos: Features
    truth: np.ndarray  # [Q], each one's class, or -1 for a stranger


class Curve(NamedTuple):
    points: list[Json]  # from the fewest examples to the most
    neediest: np.ndarray  # the classes with photos, by what they would gain from more


def measure(
    learner: Learner, whole: Classifier, targets: Targets, test: Test | None, most_halvings: int = 5
) -> Curve:
    """Each point halves every class of the one after it, and is fitted and calibrated anew.

    Without a `test`, a fifth of the examples is held out in turn, of the calibration too.
    """
    splits, counts = [*_splits(learner, test)], np.bincount(learner.owners)
    most = max(np.bincount(learner.owners[rows]).max() for rows, _ in splits)
    steps = range(min(most_halvings, int(most - 1).bit_length()), -1, -1)
    truth, points = np.concat([each.truth for _, each in splits]), []
    for halvings in progress(steps, "fitting", len(steps)):
        drawn = [_halved(learner.owners, x, halvings, seed) for seed, (x, _) in enumerate(splits)]
        fits = (whole if test and not halvings else _fitted(learner, x, targets) for x in drawn)
        parts = [each(held.photos) for each, (_, held) in zip(fits, splits, strict=True)]
        answers = Answers(*map(np.concat, zip(*parts, strict=True)))
        is_wrong = answers.probabilities.argmax(1) != truth
        stream = Stream.of(answers.verdict == SURE, is_wrong, truth < 0, targets.stranger_share)
        point = {"examples": round(float(np.mean([*map(len, drawn)])) / learner.classes, 1)}
        point["accuracy"] = float(1 - is_wrong[truth >= 0].mean())
        points.append(point | {"automatic": stream.automatic(1), "error": stream.error(1)})
    own = np.flatnonzero((truth >= 0) & (truth < learner.classes))
    missed = 1 - answers.probabilities[own, truth[own]]
    lost, tested = (np.bincount(truth[own], x, len(counts)) for x in (missed, None))
    rates = (lost + _PRIOR_PHOTOS * missed.mean()) / (tested + _PRIOR_PHOTOS)
    return Curve(points, np.argsort(-rates / counts, kind="stable"))


def _splits(learner: Learner, test: Test | None) -> Iterator[tuple[np.ndarray, Test]]:
    """The rows that a fit may draw on, and what it is asked."""
    rows = np.arange(len(learner.owners))
    if test:
        yield from itertools.repeat((rows, test), _FITS_A_POINT)
        return
    folds = [*member_folds(learner.owners, learner.is_fresh, MOST_HELD_OUT)]
    for first in range(min(_FITS_A_POINT, len(folds))):
        held = np.concat(folds[first::_FITS_A_POINT])
        photos = learner.given.take(learner.originals[held])
        yield np.delete(rows, held), Test(photos, learner.owners[held])


def _halved(owners: np.ndarray, rows: np.ndarray, times: int, seed: int) -> np.ndarray:
    """A class keeps at least one."""
    own = owners[rows]
    shuffled = rows[np.lexsort((np.random.default_rng(seed).random(len(rows)), own))]
    return np.sort(shuffled[ranks(own) < np.bincount(own)[own] / 2**times])


def _fitted(learner: Learner, rows: np.ndarray, targets: Targets) -> Classifier:
    """Each of these photos is one version, so none is in a fit that is asked about another."""
    inputs = dataclasses.replace(learner.inputs, declared=None, trained_on=~learner.is_fresh[rows])
    photos = learner.given.take(learner.originals[rows])
    return fit(learner_of(photos, learner.owners[rows], inputs), targets=targets)
