"""Each equation against a plain NumPy reading of the paper."""

import itertools

import numpy as np
import pytest

from dynfew.base.runtime import tf
from dynfew.model.papers import baselines, hilliard, ke
from dynfew.model.papers.head import ENCODERS
from dynfew.settings import Architecture, TrainSettings
from dynfew.training.losses import episode_loss
from experiments.literal import algorithm_1, bi_attention_with_copies
from tests.helpers import shake

PAPER = Architecture(residual=False, hidden=12)


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def build(kind, size):
    module = shake(kind(size, PAPER, np.random.default_rng(0)))
    return module, module.get_weights()


def compare(comparator, queries, classes):
    return comparator(
        tf.constant(queries[None]), comparator.keys(tf.constant(classes))[None], False
    )[0]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("count", [1, 2, 5, 35])
def test_hilliard_eq_1(count):
    encoder, w = build(ENCODERS["relational"], 6)

    def g(a, b):
        first = np.vstack([w["left/kernel"], w["right/kernel"]])
        return (
            relu(np.concatenate([a, b]) @ first + w["left/bias"]) @ w["out/kernel"] + w["out/bias"]
        )

    examples = random(count, 6)
    pairs = list(itertools.permutations(examples, 2)) or [(examples[0], examples[0])]
    for length in (count, None):
        traced = tf.function(
            encoder,
            input_signature=[tf.TensorSpec([1, length, 6]), tf.TensorSpec([1, length])],
            autograph=False,
        )
        close(traced(examples[None], tf.ones([1, count]))[0], np.mean([g(*p) for p in pairs], 0))


@pytest.mark.parametrize("length", [4, None])
def test_factored_pairs_match_algorithm_1_in_values_and_gradients(length):
    encoder, _ = build(ENCODERS["relational"], 6)
    examples = tf.constant(random(3, 4, 6))
    factored = tf.function(
        lambda x: encoder(x, tf.ones([3, 4])),
        input_signature=[tf.TensorSpec([3, length, 6])],
        autograph=False,
    )
    results = []
    for function in (factored, lambda x: algorithm_1(encoder, x)):
        with tf.GradientTape() as tape:
            tape.watch(examples)
            value = function(examples)
            loss = tf.reduce_sum(tf.sin(value))
        results.append([value, *tape.gradient(loss, [examples, *encoder.trainable_variables])])
    for found, expected in zip(*results, strict=True):
        close(found, expected)


@pytest.mark.parametrize(("name", "reduce"), [("sum", np.sum), ("mean", np.mean)])
def test_ke_eq_1_and_the_mean(name, reduce):
    encoder, examples = ENCODERS[name](6, PAPER, None), random(2, 3, 6)
    close(encoder(examples, tf.ones([2, 3])), reduce(examples, 1))


@pytest.mark.parametrize("shape", [(1, 1, 48), (2, 2, 64), (1, 1, 512), (1, 1, 2048)])
def test_paired_tokens_go_through_kes_equations_and_start_as_a_correlation(shape):
    attention = ke.PairedBiAttention(shape, PAPER, np.random.default_rng(0))
    # Each place of a map attends to all places, so it is a correlation only where they are alike.
    classes, noise = (np.tile(random(6, *x, shape[2]), np.prod(shape[:2])) for x in ((), (1,)))
    queries = classes + noise[:, 0]
    logits = compare(attention, queries, 5 * classes).numpy()
    correlations = np.corrcoef(queries, classes)[:6, 6:]
    assert np.corrcoef(logits.ravel(), correlations.ravel())[0, 1] > 0.95
    close(compare(attention, queries, classes), logits)
    queries, classes = random(6, np.prod(shape)), random(5, np.prod(shape))
    literal = bi_attention_with_copies(shake(attention), tf.constant(queries), tf.constant(classes))
    np.testing.assert_allclose(compare(attention, queries, classes), literal, atol=0.01)


def test_hilliard_eq_2():
    mlp, w = build(hilliard.Mlp, (1, 1, 6))

    def f(query, embedding):
        first = np.vstack([w["from_query/kernel"], w["from_class/kernel"]])
        hidden = relu(np.concatenate([query, embedding]) @ first + w["from_query/bias"])
        hidden = relu(hidden @ w["middle/kernel"] + w["middle/bias"])
        return softmax(hidden @ w["out/kernel"] + w["out/bias"])[1]

    queries, classes = random(3, 6), random(2, 6)
    close(tf.sigmoid(compare(mlp, queries, classes)), [[f(q, c) for c in classes] for q in queries])


@pytest.mark.parametrize(("size", "tokens"), [(1280, 10), (384, 8)])
def test_ke_eq_3_to_6(size, tokens):
    attention, w = build(ke.BiAttention, (1, 1, size))

    def f(query, embedding):
        q, c = (
            (x @ w["to_tokens/kernel"] + w["to_tokens/bias"] if size == 384 else x).reshape(
                tokens, 128
            )
            for x in (query, embedding)
        )
        heads = []
        for w_q, w_c in zip(
            *(np.split(w[f"{n}/kernel"], 8, 1) for n in ("w_q", "w_c")), strict=True
        ):
            heads.append(softmax((q @ w_q) @ (c @ w_c).T / np.sqrt(16)) @ (c @ w_c))
        h = np.hstack(heads) @ w["w_o/kernel"]
        squashed = 1 / (1 + np.exp(-(h @ w["w_1/kernel"] + w["w_1/bias"])))
        return (squashed.T @ w["w_2/kernel"] + w["w_2/bias"]).item()

    queries, classes = random(3, size), random(2, size)
    expected = [[f(q, c) for c in classes] for q in queries]
    close(compare(attention, queries, classes), expected)
    close(bi_attention_with_copies(attention, tf.constant(queries), tf.constant(classes)), expected)


def test_cosine_and_euclidean():
    queries, classes = random(3, 6), random(2, 6)
    lengths = np.outer(*(np.linalg.norm(x, axis=1) for x in (queries, classes)))
    similarities = {
        baselines.Cosine: queries @ classes.T / lengths,
        baselines.Euclidean: 1 - np.square(queries[:, None] - classes).mean(2) / 2,
    }
    for kind, similarity in similarities.items():
        comparator, w = build(kind, (1, 1, 6))
        close(compare(comparator, queries, classes), 10 * (w["gain"] * similarity - w["threshold"]))


def test_relation_net_convolves_the_stacked_maps():
    net, w = build(baselines.RelationNet, (4, 4, 3))

    def block(x, kernel, norm):
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1)
        )
        x = np.einsum("hwcij,ijco->hwo", windows, kernel)
        x = (x - w[f"{norm}/mean"]) / np.sqrt(w[f"{norm}/variance"] + 1e-4) * w[f"{norm}/scale"]
        return relu(x + w[f"{norm}/offset"]).reshape(len(x) // 2, 2, -1, 2, 64).max((1, 3))

    query, embedding = random(4, 4, 3), random(1, 4, 4, 3)[0]
    kernel = np.concatenate([w["from_query/kernel"], w["from_class/kernel"]], 2)
    x = block(
        block(np.dstack([query, embedding]), kernel, "norm"), w["block/conv/kernel"], "block/norm"
    )
    expected = (
        relu(x.ravel() @ w["dense/kernel"] + w["dense/bias"]) @ w["out/kernel"] + w["out/bias"]
    )
    close(compare(net, query.reshape(1, -1), embedding.reshape(1, -1))[0], expected)


def test_ke_eq_7_and_8_and_the_yes_no_loss():
    logits, target = random(1, 4, 3), np.array([[0, 2, 1, 1]])
    member, yes = np.eye(3, dtype=bool)[target], 1 / (1 + np.exp(-logits))
    across = -np.log(softmax(logits)[member]).mean()
    yes_no = -(np.log(yes[member]).mean() + np.log(1 - yes[~member]).mean()) / 2
    close(episode_loss(logits, target, TrainSettings(one_way_loss=False)), across)
    close(episode_loss(logits, target, TrainSettings()), across + yes_no)


def test_the_product_starts_as_a_correlation_of_best_matches():
    product = ke.BiProduct((1, 1, 1024), PAPER, np.random.default_rng(0))

    def f(query, embedding):
        q, c = (((x - x.mean()) / x.std()).reshape(8, 8, 16) for x in (query, embedding))
        scores = np.einsum("shw,thw->sht", q, c)
        matched = (softmax(scores / 4) * scores).sum((1, 2)) / 128
        return 16 * np.mean(1 / (1 + np.exp(-2 * matched))) - 8

    queries = random(3, 1024)
    classes = 5 * queries[:2] + random(2, 1024) + 3
    found = compare(product, queries, classes)
    close(found, [[f(q, c) for c in classes] for q in queries])
    assert np.argmax(found[:2], 1).tolist() == [0, 1]
