"""The head's training step and bi-attention, against the plain ways to write them.

usage: python -m experiments.training_speed [head_speed] [attention_speed]
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.runtime import tf
from dynfew.base.storage import Json
from dynfew.model.papers.head import PaperHead
from dynfew.model.papers.hilliard import Relational
from dynfew.model.papers.ke import BiAttention
from dynfew.settings import DEFAULT_BACKBONE, Architecture, TrainSettings
from dynfew.training.episodic import EpisodicJob
from dynfew.training.examples import Examples
from dynfew.training.network import Network
from experiments import common
from experiments.literal import algorithm_1, bi_attention_with_copies
from experiments.timing import in_new_process, peak_megabytes, seconds

_BATCH, _SIZE = 128, 2048
_COUNTS = tuple(range(1, 21))
_HILLIARDS = TrainSettings(
    freeze_backbone=True, comparator="mlp", ways=1, shots=_COUNTS, optimizer="momentum"
)
_DEFAULT = TrainSettings(freeze_backbone=True, shots=_COUNTS)


class _Literal(Relational):
    """One order of each pair, as the paper has it: half the pairs that dynfew computes."""

    def __call__(self, examples: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        if examples.shape[1] == 1:  # The paper has no such case.
            return super().__call__(examples, mask)
        return algorithm_1(self, examples, both_orders=False)


def _job(settings: TrainSettings, literal: bool = False) -> EpisodicJob:
    """On random features: ResNet-50's vectors for a paper's head, and else SigLIP 2's features."""
    rng, network = np.random.default_rng(0), Network(load_backbone("conv4"), settings)
    if settings.residual:
        network = Network(load_backbone(DEFAULT_BACKBONE), settings)
        patches = rng.integers(-127, 127, (6000, *network.backbone.patch_shape), np.int8)
        tables = [rng.normal(size=(6000, network.backbone.feature_size)).astype("f"), patches]
    else:
        network.head, tables = (
            PaperHead((1, 1, _SIZE), settings.architecture),
            [rng.normal(size=(6000, _SIZE)).astype("f")],
        )
        if literal:
            network.head.encoder = _Literal(_SIZE, settings.architecture, rng)
    table = Examples.stacked([*map(str, range(200))], [30] * 200, *tables)
    return EpisodicJob(network, table, table, settings, tf.distribute.get_strategy())


def _calls(job: EpisodicJob, graph: Callable[[int], Any]) -> dict[int, Callable[[], object]]:
    """A step at each count, on a batch that is ready."""
    batches = dict(job.feed.batches(job.draw, lambda _: 1e-4, 0, 400))
    return {count: lambda n=count: graph(n)(*batches[n]) for count in _COUNTS}  # type: ignore[misc]


def _mean_step(calls: dict[int, Callable[[], object]]) -> float:
    return seconds(lambda: [call() for call in calls.values()], 3) / len(calls)


def head_speed() -> Json:
    """A batch that is padded to 20 costs at least what the graph for 20 does, before any mask."""
    job, literal, default = _job(_HILLIARDS), _job(_HILLIARDS, literal=True), _job(_DEFAULT)
    steps, as_written, own = (_calls(each, each.graph) for each in (job, literal, default))
    traces = []
    for call in steps.values():
        start = time.perf_counter()
        call()
        traces.append(time.perf_counter() - start)
    eager = job.untraced_step(job.loss)
    return {
        "first_step": float(np.median(traces)),
        **{f"factored_{count}": seconds(steps[count], 15) for count in (5, 20)},
        **{f"literal_{count}": seconds(as_written[count], 5) for count in (5, 20)},
        "mixed": _mean_step(steps),
        "eager": _mean_step(_calls(job, lambda _: eager)),
        "pytorch": common.run_peer("head", _BATCH, _SIZE, _HILLIARDS.hidden)["seconds"],
        "default_mixed": _mean_step(own),
        "default_20": seconds(own[20]),
    }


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
