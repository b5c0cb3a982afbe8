"""How held-out examples scored, and what follows from that alone."""

import dataclasses

import numpy as np

_RIVALS = 100
_OTHERS = 20
_TEMPERATURES = np.geomspace(1, 1000, 49)


@dataclasses.dataclass(frozen=True)
class Trials:
    """Of Q held-out examples."""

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
        others = rest[:, :: max(1, classes // _OTHERS)].copy()
        if classes > _RIVALS + 1:
            rest = np.partition(rest, -_RIVALS)[:, -_RIVALS:]
        return cls(scores[mine], -np.sort(-rest), others, class_balanced(owners))

    def softmax_losses(self) -> tuple[np.ndarray, float]:
        """Each trial's cross-entropy [Q] at the temperature that is best for all, and that one."""
        margins = np.column_stack([self.own, self.rivals]) - self.own[:, None]
        top = margins.max(1)
        margins = margins - top[:, None]
        # As in Platt scaling: were every trial right, the next might still go to the runner-up.
        doubt = (self.own - self.rivals[:, 0]) / (len(self.own) + 2)
        losses = np.array(
            [
                np.log(np.exp(t * margins).sum(1)) + t * (top + doubt)
                for t in _TEMPERATURES.astype(np.float32)
            ]
        )
        best = np.argmin(losses @ self.weights)
        return losses[best], float(_TEMPERATURES[best])


def class_balanced(owners: np.ndarray) -> np.ndarray:
    """Weights [Q] that sum to 1."""
    weights = 1 / np.bincount(owners)[owners]
    return weights / weights.sum()


def logistic(yes: np.ndarray, no: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """(slope, offset) that best tell scores `yes` [Q], under `weights`, from scores `no`.

    Each side weighs half.
    """
    scores = np.concatenate([yes, no.ravel()]).astype(float)
    weights = np.concatenate([weights, np.full(no.size, 1 / no.size)])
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
