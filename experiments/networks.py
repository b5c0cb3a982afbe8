"""Trains Hilliard's network across sets, on yes/no tasks within each.

It is the loss of `dynfew train`. The attention has no weights to learn here, so each pair of images
is matched once beforehand, and not again in every step's graph.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import class_means
from dynfew.base.layers import Module, parameter
from dynfew.base.runtime import tf
from dynfew.model.graph_cache import GraphCache
from dynfew.model.relational import SETTINGS, Relational
from dynfew.settings import TrainSettings
from dynfew.training.batcher import STRANGER, Batcher
from dynfew.training.distortion import noise_for
from dynfew.training.examples import Examples
from dynfew.training.losses import verification_loss
from dynfew.training.optimizer import Optimizer, learning_rate
from dynfew.training.step import training_step
from experiments.similarities import of_tasks

_HIDDEN, _BATCH, _TASKS = 48, 128, 24_000
_COUNTS = (1, 2, 3, 4, 2, 3, 5, 1, 2, 8, 3, 2, 4, 5, 2, 16)
_SETTINGS = TrainSettings(steps=3200, learning_rate=0.01, weight_decay=0.02)
# This share of strangers comes from the two classes nearest to the task's, for narrow domains.
_LOOK_ALIKES = 0.5
# Seeds from here on, so that no task is one of the benchmark's.
_SEED = 1000


class Domain(NamedTuple):
    classes: Examples
    similarities: np.ndarray  # [N, N, 2]

    @property
    def usual(self) -> np.ndarray:
        """The distances [2] between images of different classes."""
        owners = self.classes.owners()
        return 1 - self.similarities[: len(owners), : len(owners)][owners[:, None] != owners].mean(
            0
        )

    def tasks(self, count: int, number: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Similarities for a member and a stranger each, which is the member, and `usual`."""
        classes, owners = self.classes, self.classes.owners()
        _, support, query, target = Batcher(classes, [count], 1, 2, number, _SEED).indices(count)
        if count > 1:  # One example cannot show that its class is narrow.
            alike = self.similarities[: len(owners), : len(owners)].sum(-1)
            alike = class_means(class_means(alike, owners).T, owners) - 9 * np.eye(owners[-1] + 1)
            near = np.argsort(-alike)[owners[support[:, 0, :1]], rng.integers(2, size=query.shape)]
            is_replaced = (target == STRANGER) & (rng.random(query.shape) < _LOOK_ALIKES)
            look_alikes = classes.starts[near] + rng.integers(classes.counts[near])
            query = np.where(is_replaced, look_alikes, query)
        usual = np.tile(self.usual, (number, 1))
        return *of_tasks(self.similarities, support[:, 0], query), target != STRANGER, usual


def usual_distance(domains: Sequence[Domain]) -> np.ndarray:
    return np.exp(np.mean([np.log(domain.usual) for domain in domains], 0))


def trained(domains: Sequence[Domain]) -> list[Relational]:
    """The network on vectors and the one on patches."""
    rng, usual, module = np.random.default_rng(0), usual_distance(domains), Module()
    starts = [Relational.untrained(usual[:size], _HIDDEN, rng) for size in (1, 2)]
    module.weights = [
        {name: parameter(x) for name, x in start._asdict().items() if name not in SETTINGS}
        for start in starts
    ]
    networks = [
        start._replace(g_pair=0 * start.g_pair)._replace(**weights)
        for start, weights in zip(starts, module.weights, strict=True)
    ]
    step = training_step(
        lambda *batch: verification_loss(networks, *batch, rescaling=1),  # type: ignore[misc]
        Optimizer(module, _SETTINGS),
        tf.distribute.get_strategy(),
        xla=False,
    )
    graphs = GraphCache(step, _signature)
    pools = {}
    for count in sorted({*_COUNTS}):
        drawn = [domain.tasks(count, _TASKS // len(domains), rng) for domain in domains]
        pools[count] = [*map(np.concat, zip(*drawn, strict=True))]
    for number in range(_SETTINGS.last_step):
        count = _COUNTS[number % len(_COUNTS)]
        rows = rng.integers(len(pools[count][0]), size=_BATCH * 5 // max(count, 5))
        batch = [part[rows] for part in pools[count]] + [noise_for(rows.shape, count, rng)]
        scalars = np.array([number, learning_rate(_SETTINGS, number)], np.float32)
        graphs[count](*map(tf.constant, (scalars, *batch)))
    return [Relational(*map(np.asarray, network)) for network in networks]


def _signature(count: int | None) -> list[tf.TensorSpec]:
    to_query, among = (tf.TensorSpec([None, rows, count, 2]) for rows in (2, count))
    truth, usual = tf.TensorSpec([None, 2], tf.bool), tf.TensorSpec([None, 2])
    batch = to_query, among, truth, usual, tf.TensorSpec([None, None, 2])
    return [tf.TensorSpec([2]), *batch]
