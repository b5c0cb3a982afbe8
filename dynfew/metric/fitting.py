"""Fits the metric and the calibration to a set of examples alone, by cross-validation."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from dynfew.metric.calibration import Calibration, Trials, calibrate, prior_trials
from dynfew.metric.groups import Groups
from dynfew.metric.whitening import Whitening, fit_whitening

# A trained network's correction for queries [Q, d] against some classes, as scores [Q, C].
Correction = Callable[[np.ndarray, Groups], np.ndarray]

_FOLDS = 10
# A fixed number of trials keeps the cost linear in the size of the gallery.
_MOST_TRIALS = 1000
# Fewer trials than this cannot tell the settings apart, so the first of each is taken.
_TRIALS_TO_CHOOSE = 30
_SHRINKAGES = (1.0, 0.25, 4.0, 1000.0)
_WEIGHTS = (1.0, 0.0, 0.5, 2.0)


@dataclasses.dataclass(frozen=True)
class Fit:
    """score = √(1 + κ/n) · cosine(W(query), W(class mean)) + weight · correction."""

    whitening: Whitening
    shrinkage: float
    weight: float
    calibration: Calibration
    prior: str | None  # Why the calibration rests on the prior, if it does.


def folds(examples: Groups, most: int | None = None) -> Iterator[np.ndarray]:
    """Rows to hold out, up to about `most` in all. A class never loses its last example."""
    rng = np.random.default_rng(0)
    owners = examples.owners
    shuffled = np.lexsort((rng.random(len(owners)), owners))
    shuffled = shuffled[examples.counts[owners[shuffled]] > 1]
    left = most or len(shuffled)
    for fold in range(min(_FOLDS, len(shuffled))):
        rows = rng.permutation(shuffled[fold::_FOLDS])[:left]
        yield np.sort(rows)
        if not (left := left - len(rows)):
            return


def fit(examples: Groups, accept_rate: float, correction: Correction | None = None) -> Fit:
    """`examples` must have their near-duplicates merged."""
    if len(examples.counts) == 1 or examples.counts.max() == 1:
        return _fit_small(examples, accept_rate)
    cosines, corrections, owners = [], [], []
    for held_out in folds(examples, _MOST_TRIALS):
        # Whitening that had seen the held-out examples would make them look too easy.
        rest, queries = examples.without(held_out), examples.rows[held_out]
        cosines.append([w.scores(queries, rest) for w in fit_whitening(rest, _SHRINKAGES)])
        corrections.append(correction(queries, rest) if correction else np.zeros((len(queries), 1)))
        owners.append(examples.owners[held_out])
    by_shrinkage = dict(zip(_SHRINKAGES, np.concatenate(cosines, 1), strict=True))
    learned, truth = np.concatenate(corrections, dtype=np.float32), np.concatenate(owners)

    def trials(shrinkage: float, weight: float) -> Trials:
        return Trials.of(by_shrinkage[shrinkage] + weight * learned, truth)

    shrinkage, weight = _SHRINKAGES[0], _WEIGHTS[0] if correction else 0.0
    if len(truth) >= _TRIALS_TO_CHOOSE:
        if correction:
            weight = min(_WEIGHTS, key=lambda w: trials(shrinkage, w).softmax_loss()[0])
        shrinkage = min(_SHRINKAGES, key=lambda s: trials(s, weight).softmax_loss()[0])
    calibration = calibrate(trials(shrinkage, weight), accept_rate)
    return Fit(fit_whitening(examples, (shrinkage,))[0], shrinkage, weight, calibration, None)


def _fit_small(examples: Groups, accept_rate: float) -> Fit:
    """Cross-validation needs a second class and a second example. The prior supplies either."""
    [whitening] = fit_whitening(examples, (1.0,))
    classes, own, strangers = len(examples.counts), None, None
    if classes > 1:
        asked = np.arange(classes)[:: -(-classes // _MOST_TRIALS)]
        trials = Trials.of(whitening.scores(examples.rows[asked], examples), asked)
        strangers = trials.rivals
        reason = "no class has two distinct examples"
    else:
        if len(examples.rows) > 1:
            own = np.concatenate(
                [
                    whitening.scores(examples.rows[held_out], examples.without(held_out))[:, 0]
                    for held_out in folds(examples, _MOST_TRIALS)
                ]
            )
        reason = "there is only one class"
    calibration = calibrate(prior_trials(own, strangers, whitening.noise), accept_rate)
    return Fit(whitening, 1.0, 0.0, calibration, reason)
