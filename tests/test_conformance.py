"""Every encoder with every comparator, through the same checks."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest

from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.runtime import tf
from dynfew.model.model import Model
from dynfew.model.papers.head import COMPARATORS, ENCODERS
from dynfew.settings import TrainSettings
from dynfew.training.network import Network
from tests.cpp_runtime import running
from tests.helpers import shake

ALL = [*itertools.product(ENCODERS, COMPARATORS, [False]), ("relational", "bi_attention", True)]
SIZE = 16
SUPPORT = np.random.default_rng(0).normal(size=(2, 3, 4, SIZE)).astype(np.float32)
QUERY = np.random.default_rng(1).normal(size=(2, 5, SIZE)).astype(np.float32)

every_head = pytest.mark.parametrize("kind", ALL, ids=lambda kind: "-".join(map(str, kind)))


@functools.cache
def network(kind):
    backbone = load_backbone("conv4", width=1 / 16)
    settings = TrainSettings(encoder=kind[0], comparator=kind[1], as_written=kind[2], hidden=8)
    return shake(Network(backbone, settings))


def logits(head, support=SUPPORT, query=QUERY):
    return head(tf.convert_to_tensor(support), tf.convert_to_tensor(query), training=False)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_the_flags_offer_exactly_what_is_tested():
    choices = {
        field.name: set(field.metadata["choices"]) for field in dataclasses.fields(TrainSettings)
    }
    assert (choices["encoder"], choices["comparator"]) == (set(ENCODERS), set(COMPARATORS))


@every_head
def test_example_order_changes_nothing_and_example_content_does(kind):
    head = network(kind).head
    close(logits(head, SUPPORT[:, :, [2, 0, 3, 1]]), logits(head))
    assert np.abs(logits(head, SUPPORT[:, :, :1]) - logits(head)).max() > 2e-3


@every_head
def test_a_row_scores_the_same_alone_and_in_a_batch(kind):
    head = network(kind).head
    close(logits(head, SUPPORT[1:, 2:], QUERY[1:, 3:4])[0, 0, 0], logits(head)[1, 3, 2])


@every_head
def test_padding_changes_nothing(kind):
    head, counts = network(kind).head, [1, 3, 4]
    used = tf.sequence_mask([counts], 4, tf.float32)
    together = head(tf.constant(SUPPORT[:1]), tf.constant(QUERY[:1]), False, used=used)
    for row, count in enumerate(counts):
        close(together[..., row], logits(head, SUPPORT[:1, :, :count], QUERY[:1])[..., row])


@every_head
def test_xla_agrees(kind):
    head = network(kind).head
    compiled = tf.function(functools.partial(logits, head), jit_compile=True, autograph=False)
    close(compiled(SUPPORT, QUERY), logits(head))


@every_head
def test_a_stored_network_agrees(kind):
    stored = network(kind).model(network(kind).get_weights(), Model(network(kind).backbone.spec))
    restored = Model.load(stored.to_bytes())
    np.testing.assert_array_equal(logits(restored.paper_head()), logits(network(kind).head))


def test_a_saved_model_agrees_in_the_cpp_runtime(tmp_path):
    """One SavedModel holds them all, with every size unknown as in an export's `shot_any`."""
    root = tf.Module()
    inputs = [
        tf.TensorSpec([None] * 3 + [SIZE], name="support"),
        tf.TensorSpec([None, None, SIZE], name="query"),
    ]
    root.weights = [network(kind).head.variables for kind in ALL]

    @tf.function(input_signature=inputs, autograph=False)
    def score(support, query):
        return {"logits": tf.stack([logits(network(kind).head, support, query) for kind in ALL])}

    tf.saved_model.save(root, str(tmp_path), score)
    with running(tmp_path) as session:
        found = session("serving_default", support=SUPPORT, query=QUERY)["logits"]
    close(found, [logits(network(kind).head) for kind in ALL])
