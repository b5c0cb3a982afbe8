"""Turns the scores of held-out examples into probabilities and a threshold."""

import dataclasses
import statistics

import numpy as np

_RIVALS = 100
_OTHERS = 20
_TEMPERATURES = np.geomspace(1, 1000, 49)
_NORMAL = statistics.NormalDist()
# The prior: two images of a class are half as far apart as two of different classes, and either
# distance varies by a third of that difference.
_PRIOR_SPREAD = 1 / 3
_PRIOR_STRANGER = 0.1


@dataclasses.dataclass(frozen=True)
class Trials:
    """How Q held-out examples scored."""

    own: np.ndarray  # [Q], against their own class
    rivals: np.ndarray  # [Q, R], against the closest other classes, best first
    others: np.ndarray  # [Q, O], against other classes at large
    weights: np.ndarray  # [Q], so that every class counts the same

    @classmethod
    def of(cls, scores: np.ndarray, owners: np.ndarray) -> "Trials":
        """From scores [Q, C] and each example's class [Q]."""
        count, classes = scores.shape
        mine = owners[:, None] == np.arange(classes)
        rest = scores[~mine].reshape(count, classes - 1)
        others = rest[:, :: max(1, classes // _OTHERS)]
        weights = 1 / np.bincount(owners)[owners]
        return cls(scores[mine], -np.sort(-rest)[:, :_RIVALS], others, weights / weights.sum())

    def softmax_loss(self) -> tuple[float, float]:
        """The lowest cross-entropy over the classes, and the temperature that gives it."""
        margins = np.column_stack([self.own, self.rivals]) - self.own[:, None]
        top = margins.max(1)
        margins = margins - top[:, None]
        # As in Platt scaling: were every trial right, the next might still go to the runner-up.
        doubt = (self.own - self.rivals[:, 0]) / (len(self.own) + 2)
        losses = [
            self.weights @ (np.log(np.exp(t * margins).sum(1)) + t * (top + doubt))
            for t in _TEMPERATURES.astype(np.float32)
        ]
        return float(min(losses)), float(_TEMPERATURES[np.argmin(losses)])


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Each (slope, offset) makes a logit of a score, for even odds beforehand."""

    temperature: float  # of the softmax over classes
    match: tuple[float, float]  # for "is it this class?", on that class's score
    known: tuple[float, float]  # for "is it any of them?", on the best score
    threshold: float  # the best score from which a query is accepted


def calibrate(trials: Trials, accept_rate: float) -> Calibration:
    """The best rival stands in for a stranger: it is what would win without the true class."""
    best = np.maximum(trials.own, trials.rivals[:, 0])
    return Calibration(
        trials.softmax_loss()[1],
        logistic(trials.own, trials.others, trials.weights),
        logistic(best, trials.rivals[:, :1], trials.weights),
        _lower_quantile(best, trials, 1 - accept_rate),
    )


def prior_trials(own: np.ndarray | None, strangers: np.ndarray | None, noise: float) -> Trials:
    """Fills in what a small gallery cannot show.

    One example of each class gives no `own` scores [Q], and one class no `strangers` [Q, R].
    """
    spread = np.array([_NORMAL.inv_cdf((i + 0.5) / 200) for i in range(200)]) * _PRIOR_SPREAD
    if own is None:
        perfect = np.sqrt(1 + noise)
        low = _PRIOR_STRANGER * perfect if strangers is None else float(strangers.mean())
        gap = max(perfect - low, 1e-3) / 2
        own = low + gap * (1 + spread)
    else:
        # A member scores √ρ and a stranger (2ρ − 1) / √ρ, where ρ = 1 / (1 + κ).
        gap = max(min(noise, 1) / np.sqrt(1 + noise), 1e-3)
        low = float(own.mean()) - gap
    if strangers is None:
        picks = np.linspace(0, len(spread) - 1, len(own) + 2).astype(int)[1:-1]
        strangers = low + gap * spread[picks, None]
    # Shuffled, so that a member's score and its rivals' are independent.
    strangers = strangers[np.random.default_rng(0).permutation(len(own)) % len(strangers)]
    weights = np.full(len(own), 1 / len(own))
    return Trials(own, -np.sort(-strangers)[:, :_RIVALS], strangers[:, :_OTHERS], weights)


def logistic(yes: np.ndarray, no: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """(slope, offset) that best tell scores `yes` [Q] from `no` [Q, R], each side weighing half."""
    scores = np.concatenate([yes, no.ravel()]).astype(float)
    weights = np.concatenate([weights, np.repeat(weights / no.shape[1], no.shape[1])])
    doubt = 1 / (len(yes) + 2)  # Platt's targets keep the slope finite.
    target = np.where(np.arange(len(scores)) < len(yes), 1 - doubt, doubt)
    mean, spread = scores.mean(), scores.std() + 1e-6
    x = np.column_stack([(scores - mean) / spread, np.ones(len(scores))])
    line = np.zeros(2)
    for _ in range(25):
        p = (1 + np.tanh(x @ line / 2)) / 2
        curvature = x.T * (weights * p * (1 - p)) @ x + 1e-6 * np.eye(2)
        line -= np.linalg.solve(curvature, x.T @ (weights * (p - target)))
    # A higher score never means less likely, even if these few trials say so.
    slope = max(line[0], 1e-3) / spread
    return float(slope), float(line[1] - slope * mean)


def _lower_quantile(scores: np.ndarray, trials: Trials, share: float) -> float:
    """The score that a fresh member falls below with probability `share`."""
    count, weights = len(scores), trials.weights
    if count * share >= 2:
        order = np.argsort(scores)
        middle = np.cumsum(weights[order]) - weights[order] / 2
        return float(np.interp(share, (middle * count + 0.5) / (count + 1), scores[order]))
    # Too few trials reach that far down: assume a normal tail, and lean on the prior's spread.
    mean = weights @ scores
    prior = _PRIOR_SPREAD * (mean - weights @ trials.others.mean(1))
    variance = (count * weights @ np.square(scores - mean) + 3 * prior**2) / (count + 2)
    return float(mean + _NORMAL.inv_cdf(share) * np.sqrt(variance * (1 + 1 / count)))
