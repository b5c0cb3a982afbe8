"""The head's training step and bi-attention, against the plain ways to write them.

usage: python -m experiments.training_speed [head_speed] [attention_speed]
"""

import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.runtime import tf
from dynfew.base.storage import Json
from dynfew.model.papers.comparators import BiAttention
from dynfew.model.papers.encoders import Relational
from dynfew.model.papers.head import PaperHead
from dynfew.settings import Architecture, TrainSettings
from dynfew.training.episodic import EpisodicJob
from dynfew.training.examples import Examples
from dynfew.training.losses import episode_loss
from dynfew.training.network import Network
from experiments import common
from experiments.literal import algorithm_1, bi_attention_with_copies
from experiments.timing import in_new_process, peak_megabytes, seconds

_BATCH, _SIZE = 128, 2048
_SETTINGS = TrainSettings(
    freeze_backbone=True,
    comparator="mlp",
    residual=False,
    ways=1,
    shots=tuple(range(1, 21)),
    optimizer="momentum",
)


class _Literal(Relational):
    """One order of each pair, as the paper has it: half the pairs that dynfew computes."""

    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        if examples.shape[1] == 1:  # The paper has no such case.
            return super().__call__(examples, mask)
        return algorithm_1(self, examples, both_orders=False)


class _PaddedJob(EpisodicJob):
    def loss(self, *batch: tf.Tensor) -> tf.Tensor:
        support, query, target, _, count = batch
        used = tf.sequence_mask(count[:, None], support.shape[2], tf.float32)
        head = self._network.head
        assert isinstance(head, PaperHead)
        return episode_loss(head(support, query, True, used=used), target, _SETTINGS)


def _job(kind: type[EpisodicJob] = EpisodicJob, literal: bool = False) -> EpisodicJob:
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6000, _SIZE)).astype(np.float32)
    table = Examples.stacked([*map(str, range(200))], [30] * 200, rows)
    head = PaperHead((1, 1, _SIZE), _SETTINGS.architecture)
    if literal:
        head.encoder = _Literal(_SIZE, _SETTINGS.architecture, rng)
    network = Network(load_backbone("conv4"), _SETTINGS)
    network.head = head
    return kind(network, table, table, _SETTINGS, tf.distribute.get_strategy())


def _inputs(count: int) -> list[tf.Tensor]:
    support = tf.random.normal([_BATCH, 1, count, _SIZE])
    query = tf.random.normal([_BATCH, 1, _SIZE])
    target, noise = tf.range(_BATCH)[:, None] % 2 - 1, tf.zeros([_BATCH, 1, 1, 2])
    return [tf.constant(0.0), tf.constant(1e-4), support, query, target, noise]


def _mean_step(calls: Sequence[Any]) -> float:
    return seconds(lambda: [call() for call in calls], 3) / len(calls)


def head_speed() -> Json:
    job, literal, padded = _job(), _job(literal=True), _job(_PaddedJob)
    traces = []
    for count in _SETTINGS.shots:
        start = time.perf_counter()
        job.graphs[count](*_inputs(count))
        traces.append(time.perf_counter() - start)
    figures: Json = {"first_step": float(np.median(traces))}
    for count in (5, 20):
        for name, each in (("factored", job), ("literal", literal)):
            step = functools.partial(each.graphs[count], *_inputs(count))
            figures[f"{name}_{count}"] = seconds(step, 15 if each is job or count == 5 else 3)

    inputs = {count: _inputs(count) for count in _SETTINGS.shots}
    masked = tf.function(padded.untraced_step, autograph=False)
    figures["mixed"] = _mean_step([functools.partial(job.graphs[n], *inputs[n]) for n in inputs])
    figures["padded"] = _mean_step(
        [functools.partial(masked, *inputs[20], tf.fill([_BATCH], n)) for n in inputs]
    )
    figures["eager"] = _mean_step(
        [functools.partial(job.untraced_step, *inputs[n]) for n in inputs]
    )
    figures["pytorch"] = common.run_peer("head", _BATCH, _SIZE, _SETTINGS.hidden)["seconds"]

    scalars, batches = inputs[1][:2], list(job.batches(0, 60))
    direct = [functools.partial(job.graphs[int(b[0])], *scalars, *b[1:]) for b in batches]
    figures["in_memory"] = _mean_step(direct)
    figures["from_batcher"] = (
        seconds(lambda: [job.step(scalars[0], scalars[1], b) for b in job.batches(0, 60)], 3) / 60
    )
    return figures


def _attention(copies: bool) -> Json:
    rng = np.random.default_rng(0)
    net = BiAttention((1, 1, _SIZE), Architecture(residual=False), rng)
    queries, classes = tf.random.normal([300, _SIZE]), tf.random.normal([20, _SIZE])

    @tf.function(autograph=False)
    def score(queries: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
        if copies:
            return bi_attention_with_copies(net, queries, classes)
        return net(queries[None], net.keys(classes)[None], False)

    score(queries[:1], classes[:1])
    before = peak_megabytes()
    return {
        "seconds": seconds(lambda: score(queries, classes)),
        "megabytes": peak_megabytes() - before,
    }


def attention_speed() -> Json:
    return {"shared": in_new_process(_attention, False), "copies": in_new_process(_attention, True)}


if __name__ == "__main__":
    common.main({"head_speed": head_speed, "attention_speed": attention_speed})
