"""Which part keeps Ke et al.'s head from learning, one change at a time.

usage: python -m experiments.diagnosis

It runs on the frozen maps of the weaker miniImageNet backbone, and never sees a test class.
"""

import dataclasses
import math

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.layers import Dense, parameter
from dynfew.base.runtime import tf
from dynfew.base.storage import Json
from dynfew.model.papers.comparators import BiAttention, BiProduct, Shape
from dynfew.model.papers.head import PaperHead
from dynfew.settings import Architecture, TrainSettings
from dynfew.training.batcher import Batcher
from dynfew.training.distribution import training_step
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.evaluation.episodes import accuracies, paper_scorer
from dynfew.training.examples import Examples, load_features
from dynfew.training.losses import episode_loss
from dynfew.training.optimizer import Optimizer, learning_rate
from experiments import common, ke
from experiments.runs import outcome


@dataclasses.dataclass(frozen=True)
class Change:
    """The first three make `BiProduct`."""

    product: bool = False
    standardised: bool = False
    identity: bool = False
    adam: bool = False
    tags: bool = False
    shuffled: bool = False
    projected: bool = False
    pooled: bool = False
    d_z: int = BiAttention.D_Z


CHANGES = {
    "As written": Change(),
    "d_z = 1": Change(d_z=1),
    "d_z = 128": Change(d_z=128),
    "Projected to 8 tokens": Change(projected=True),
    "Pooled, then projected (bi-pooled)": Change(pooled=True),
    "Adam": Change(adam=True),
    "Adam, standardised": Change(standardised=True, adam=True),
    "Adam, standardised, channels shuffled, position tags": Change(
        standardised=True, adam=True, shuffled=True, tags=True
    ),
    "Adam, standardised, channels shuffled, product": Change(True, True, adam=True, shuffled=True),
    "Product": Change(product=True),
    "Standardised, identity": Change(standardised=True, identity=True),
    "Product, identity": Change(product=True, identity=True),
    "Product, standardised": Change(product=True, standardised=True),
    "Product, standardised, identity (bi-product)": Change(True, True, True),
    "Bi-product, channels shuffled": Change(True, True, True, shuffled=True),
}


class _Changed(BiProduct):
    def __init__(self, shape: Shape, architecture: Architecture, change: Change) -> None:
        self._change, self.D_Z, rng = change, change.d_z, np.random.default_rng(0)
        # A shape that does not cut into tokens gets a projection.
        super().__init__((1, 1, 1) if change.projected else shape, architecture, rng)
        if change.projected:
            self.to_tokens = Dense(math.prod(shape), self.tokens * self.WIDTH, rng)
        self.tags = parameter(rng.normal(size=(self.tokens, self.WIDTH))) if change.tags else 0.0

    def _start(self) -> None:
        if self._change.identity:
            super()._start()

    def _reading(self, asked: tf.Tensor, readout: tf.Tensor) -> tf.Tensor:
        return super()._reading(asked, readout) if self._change.product else readout

    def _tokenise(self, x: tf.Tensor) -> tf.Tensor:
        tokens = (BiProduct if self._change.standardised else BiAttention)._tokenise(self, x)
        tagged = tf.reshape(tokens, [-1, self.tokens, self.WIDTH]) + self.tags
        return tf.reshape(tagged, [-1, self.WIDTH])


def _accuracies(head: PaperHead, tables: list[Examples], shots: int) -> Json:
    """On training classes, then on validation classes."""
    scorer = paper_scorer(head)
    found = (accuracies(scorer, table, 5, shots, 5, 600, 0) for table in tables)
    return dict(zip(("seen", "new"), map(mean_and_interval, found), strict=True))


def _pooled(shape: Shape, tables: list[Examples]) -> tuple[Shape, list[Examples]]:
    return (1, 1, shape[2]), [
        dataclasses.replace(each, rows=each.rows.reshape(len(each.rows), -1, shape[2]).mean(1))
        for each in tables
    ]


def _trained(change: Change, shots: int, shape: Shape, tables: list[Examples]) -> Json:
    shape, tables = _pooled(shape, tables) if change.pooled else (shape, tables)
    settings = TrainSettings(**common.flagfile("ke_end_to_end"))
    settings = dataclasses.replace(settings, optimizer="adam") if change.adam else settings
    head = PaperHead(shape, settings.architecture)
    head.comparator = _Changed(shape, settings.architecture, change)
    step = tf.function(
        training_step(
            lambda support, query, to: episode_loss(head(support, query, True), to, settings),
            Optimizer(head, settings),
            tf.distribute.get_strategy(),
            xla=False,
        ),
        autograph=False,
    )
    batcher, rng = Batcher(tables[0], [shots], 5, 5), np.random.default_rng(0)
    for number in range(min(settings.last_step, ke.FROZEN_STEPS)):
        _, support, query, target = batcher.batch(number)
        if change.shuffled:
            order = np.arange(head.size).reshape(-1, shape[2])[:, rng.permutation(shape[2])].ravel()
            support, query = support[..., order], query[..., order]
        rate = learning_rate(settings, number)
        step(np.float32(number), np.float32(rate), support, query, target)
    return _accuracies(head, tables, shots)


def ke_diagnosis() -> Json:
    pretraining = ke.pretraining("miniimagenet", "ke_miniimagenet_sgd")
    outcome(pretraining)
    backbone = load_backbone(str(pretraining.workdir), feature_map=True)
    shape, embedder = backbone.feature_shape, Embedder(backbone)
    splits = ke.frozen_splits("miniimagenet")
    tables = [load_features(splits[x], embedder, patches=False) for x in ("train", "validation")]
    rows = {
        label: [_trained(change, shots, shape, tables) for shots in ke.SHOTS]
        for label, change in CHANGES.items()
    }
    shape, pooled = _pooled(shape, tables)
    nearest = PaperHead(shape, Architecture(encoder="mean", comparator="euclidean", residual=False))
    rows["ProtoNet, untrained"] = [_accuracies(nearest, pooled, shots) for shots in ke.SHOTS]
    return {"rows": rows}


if __name__ == "__main__":
    common.main({"ke_diagnosis": ke_diagnosis})
