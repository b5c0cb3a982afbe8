from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dynfew import DynfewError
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.runtime import tf
from dynfew.model.graph_cache import GraphCache
from dynfew.model.papers.head import PaperHead
from dynfew.model.relational import Relational
from dynfew.settings import Architecture, TrainSettings
from dynfew.training.episodic import EpisodicJob
from dynfew.training.network import Network
from tests.helpers import feature_table, shake


def counting_cache():
    head, traces = shake(PaperHead((1, 1, 8), Architecture(hidden=8))), []

    def score(support, query):
        traces.append(support.shape[2])
        return head(support, query, training=False)

    specs = lambda n: [tf.TensorSpec([None, None, n, 8]), tf.TensorSpec([None, None, 8])]  # noqa: E731
    return head, GraphCache(score, specs), traces


def test_only_a_new_count_causes_a_trace():
    head, cache, traces = counting_cache()
    for size, count in enumerate([1, 5, 1, 32, 5, 33, 70, np.int64(5)], 1):
        support = tf.random.normal([size, 9 - size, count, 8])
        query = tf.random.normal([size, size + 1, 8])
        np.testing.assert_allclose(
            cache[count](support, query), head(support, query, False), atol=1e-3
        )
    assert traces == [1, 5, 32, None]
    with pytest.raises(DynfewError, match="at least one example"):
        cache[0]


def test_threads_share_one_trace_for_each_count():
    _, cache, traces = counting_cache()
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(
                lambda n: cache[n](tf.ones([1, 1, n, 8]), tf.ones([1, 1, 8])).numpy().item(),
                [2, 3] * 8,
            )
        )
    assert sorted(traces) == [2, 3]
    assert results == results[:2] * 8


def trained(steps, **settings):
    """The job, and its head's weights before and after."""
    settings = TrainSettings(
        freeze_backbone=True, ways=4, learning_rate=0.01, schedule="constant", **settings
    )
    network = Network(load_backbone("conv4", width=1 / 16), settings)
    table = feature_table([3, 6, 6, 9, 40, 41], size=16, patches=(4, 3))
    job = EpisodicJob(network, table, table, settings, tf.distribute.get_strategy())
    before = network.head.get_weights()
    assert len([*job.steps(0, steps)]) == steps
    still = {name for name, x in network.head.get_weights().items() if (x == before[name]).all()}
    return job, still


@pytest.mark.parametrize("comparator", ["mlp", "bi_attention"])
def test_every_weight_of_a_papers_head_moves(comparator):
    job, still = trained(4, shots=[2], comparator=comparator, residual=False, hidden=8)
    assert still == {"centre", "spread"} and len(job.graphs) == 1


def test_both_of_the_default_networks_move_and_nothing_else_does():
    job, still = trained(4, shots=[2])
    moved = job.state.trained.get_weights().keys() - still
    learnt = [name for name in Relational._fields if name not in ("usual", "is_measured")]
    assert moved == {f"verifier/by_{x}/{name}" for x in ("vectors", "patches") for name in learnt}


def test_training_traces_once_for_each_count_though_the_ways_vary():
    job, _ = trained(16, shots=[1, 8, 35, 36])
    assert len({job.draw(step)[1].shape[1] for step in range(16)}) == 3
    assert len(job.graphs) == 3
