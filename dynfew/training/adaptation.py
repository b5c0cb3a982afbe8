"""What a head learns from frozen features in closed form, before any gradient step."""

import numpy as np

from dynfew.data.batcher import Batcher
from dynfew.data.examples import Examples
from dynfew.features import Features
from dynfew.model.heads import Head, ResidualHead
from dynfew.model.patches import Threshold, class_likeness
from dynfew.runtime import tf
from dynfew.scoring.arrays import unit
from dynfew.scoring.trials import logistic
from dynfew.scoring.whitening import fit_whitening

# Training sets have more examples than galleries, and so need half the ridge.
_SHRINKAGE = 0.5
_CALIBRATION_TASKS = 300


def standardise(head: Head, training: Examples) -> None:
    head.standardise_like(tf.constant(training.rows[training.sample().indices()]))


def whiten(head: ResidualHead, training: Examples) -> None:
    """Learns how examples vary within the domain's classes, from more than a gallery has.

    That scatter is the mean over pairs of (cᵢ − cⱼ)(cᵢ − cⱼ)ᵀ / 2: Eq. 1 with a fixed g.
    """
    some, before = training.sample(), float(head.spread)
    rows = unit(training.rows[some.indices()])
    head.domain.assign(*fit_whitening(rows, some.owners(), (_SHRINKAGE,)))
    standardise(head, training)
    if head.attention:  # Centred vectors lie further apart, and would drown the patches.
        head.attention.scale_share((float(head.spread) / before) ** 2)


def calibrate(head: ResidualHead, held_out: Examples, shots: list[int]) -> None:
    """Fits scales and thresholds, so that step 0 is a fair rival to later steps.

    It takes held-out classes, because the whitening makes its own look too easy.
    """
    by_vector, by_patches, targets = [], [], []
    for count in sorted({min(shots), min(max(shots), 5)}):
        batch = Batcher(held_out, [count], 1, 1, _CALIBRATION_TASKS, seed=1).indices(0)
        support, query = (
            Features(head.prepared(tf.constant(each.vector)), tf.constant(each.patches))
            for each in map(held_out.features, (batch.support[:, 0], batch.query[:, 0]))
        )
        classes = tf.nest.map_structure(lambda x: x[:, None], head.encode(support.vector))
        by_vector.append(head.likeness(query.vector[:, None], classes)[:, 0, 0])
        if head.attention and held_out.patches is not None:
            everything = tf.ones(support.vector.shape[:2])
            by_patches.append(class_likeness(head.attention(), support, everything, query))
        targets.append(batch.target[:, 0])
    _fit(head.decision, np.concat(by_vector), np.concat(targets) == 0)
    if head.attention and by_patches:
        _fit(head.attention.decision, np.concat(by_patches), np.concat(targets) == 0)


def _fit(decision: Threshold, likeness: np.ndarray, is_member: np.ndarray) -> None:
    yes = likeness[is_member]
    slope, offset = logistic(yes, likeness[~is_member], np.full(len(yes), 1 / len(yes)))
    decision.log_scale.assign(np.log(slope))
    decision.threshold.assign(-offset / slope)
