"""Hilliard's network on similarities: its equations, and what the shipped weights do."""

import itertools

import numpy as np
import pytest

from dynfew.backbones.weights.catalogue import RECORDS
from dynfew.base.arrays import unit
from dynfew.base.runtime import tf
from dynfew.features import Features
from dynfew.model.domain import Measured
from dynfew.model.relational import representatives
from dynfew.model.tuning import GENERAL, ShotTuning, shipped
from dynfew.training.distortion import distorted, noise_for
from tests.helpers import with_patches

VERIFIER = shipped().verifier((9, 15))


def logit(network, to_query, among):
    """For one query that is equally far from all examples: distances as shares of the usual one."""
    count = len(among)
    to_query = np.tile(1 - network.usual * to_query, (count, 1))
    among = 1 - np.array(among)[..., None] * network.usual
    return float(network(to_query[None], among[None], np.ones((1, count)))[0])


@pytest.mark.parametrize("count", [1, 2, 5])
def test_it_is_f_of_the_mean_of_g_over_pairs(count):
    w, rng = VERIFIER.by_patches.in_domain(np.array([0.3, 0.6]), True), np.random.default_rng(count)
    to_query, among = rng.uniform(0.5, 0.9, (count, 2)), rng.uniform(0.5, 0.9, (count, count, 2))

    def g(i, j):
        seen = np.concat([to_query[i], to_query[j], [1, 1] if i == j else among[i, j]])
        x = np.log((1 - seen) / np.tile(w.usual, 3) + 0.01)
        hidden = x @ np.vstack([w.g_first, w.g_second, w.g_pair]) + w.g_measured + w.g_bias
        return np.maximum(np.maximum(hidden, 0) @ w.g_out + w.g_out_bias, 0)

    mean = np.mean([g(*pair) for pair in [*itertools.permutations(range(count), 2)] or [(0, 0)]], 0)
    expected = (
        np.maximum(mean @ w.f_mean + w.f_count / count + w.f_bias, 0) @ w.f_out + w.f_out_bias
    )
    assert w(to_query[None], among[None], np.ones((1, count)))[0] == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("count", [1, 4, 16, 30])
def test_order_padding_and_other_queries_change_nothing(count):
    images, _ = with_patches([count + 3])
    support, query = images.take(slice(count)), images.take(slice(count, None))
    expected = VERIFIER(support.take(None), np.ones((1, count), np.float32), query.take(None))[0]
    rows = np.concat([np.arange(count)[::-1], np.full(20, -1)])
    padded, used = images.take(rows).take(None), np.float32([rows >= 0])
    for row in range(3):
        found = VERIFIER(padded, used, Features(*(x[None, None] for x in query.take(row))))
        assert found.item() == pytest.approx(expected[row], abs=1e-3)


def test_a_measured_domain_gives_the_cosine_about_its_photos_mean():
    vectors, similarity = unit(np.random.default_rng(0).normal(3, 1, (22, 32))), VERIFIER.similarity
    photos, pair = Features.of_vectors(vectors[2:]), Features.of_vectors(vectors[None, :2])
    domain = Measured.of(similarity, photos, None)
    [(a, b)], centred = domain.scales(similarity, pair, pair), unit(vectors - vectors[2:].mean(0))
    found = domain.rescaled(1 - vectors[:1] @ vectors[1], a, b)
    assert found == pytest.approx((1 - centred[0] @ centred[1]) * 21 / 20)


@pytest.mark.parametrize("shared", [0, 2, 8])
def test_with_photos_it_does_not_matter_how_narrow_a_domain_is(shared):
    rng = np.random.default_rng(0)
    vectors = shared + rng.normal(size=(40, 1, 256)) + 0.6 * rng.normal(size=(40, 3, 256))
    unrelated = rng.normal(size=(20, 1, 256))
    photos = VERIFIER.similarity.prepared(Features.of_vectors(vectors[20:, 0]))
    domain = Measured.of(VERIFIER.similarity, photos, ShotTuning.load().calibration)
    query = np.concat([vectors[:20, 1:2], np.roll(vectors[:20, 2:], 1, 0), unrelated], 1)
    task = Features.of_vectors(vectors[:20, :1]), np.ones((20, 1)), Features.of_vectors(query)
    members, strangers, others = (VERIFIER(*task, domain) > 0).mean(0)
    assert members == 1 and strangers <= 0.1 and others <= (0 if shared else 0.1)


def test_a_longer_vector_means_a_narrower_domain_unless_a_caller_rescaled_it():
    guess = ShotTuning.load().guess
    images = Features.of_vectors(np.array([[11.5], [13], [1]]))
    wide, narrow, rescaled = guess.scales(None, images, images)[:, 0]
    assert narrow < rescaled == guess.usual[0] < wide


def test_a_large_class_is_seen_at_even_steps_from_its_nearest_example():
    cosines = np.linspace(0, 1, 64, dtype=np.float32)[None].repeat(2, 0)
    chosen, used = representatives(cosines, np.float32([[1] * 64, [1] * 3 + [0] * 61]))
    assert chosen[0].tolist() == [*range(63, 0, -4)] and chosen[1, :3].tolist() == [2, 1, 0]
    assert used.sum(1).tolist() == [16, 3]


@pytest.mark.parametrize("name", [GENERAL, *RECORDS])
class TestTheShippedNetworks:
    def test_the_pairs_say_how_narrow_a_class_is(self, name):
        for network in shipped(name).by_vectors, shipped(name).by_patches:
            narrow, wide = (logit(network, 0.75, np.full((4, 4), apart)) for apart in (0.4, 0.8))
            assert narrow < 0 < wide

    def test_a_near_copy_does_no_harm(self, name):
        for network in shipped(name).by_vectors, shipped(name).by_patches:
            assert logit(network, 0.5, [[0]]) > 0 and logit(network, 0.5, np.full((2, 2), 0.06)) > 0

    def test_a_copy_of_an_example_is_a_member_and_a_far_image_never(self, name):
        for network, count, apart in itertools.product(
            (shipped(name).by_vectors, shipped(name).by_patches), (1, 2, 5, 16), (0.05, 0.3, 0.7)
        ):
            among = np.full((count, count), apart)
            assert logit(network, 0.7 * apart, among) > 0
            for told in (network, network.in_domain(network.usual, is_measured=True)):
                assert logit(told, 1.6, among) < 0 and logit(told, 5, among) < -3


def test_a_distortion_makes_copies_and_keeps_the_other_examples():
    rng = np.random.default_rng(0)
    among = np.float32(rng.uniform(0.5, 0.6, (1, 4, 4, 2)).repeat(2000, 0))
    to_query, noise = among[:, :1] - 0.1, noise_for((2000,), 4, rng)
    _, found = distorted(
        *map(tf.constant, (to_query, among, np.ones((2000, 1), bool), noise)), tf.zeros([2000, 1])
    )
    copies = (found.numpy()[:, 0, 1:] > 0.8).all(-1).sum(1)
    assert np.bincount(copies) / 2000 == pytest.approx([0.85, 0.05, 0.05, 0.05], abs=0.02)
    pairs = ~np.eye(4, dtype=bool)
    np.testing.assert_allclose(
        found.numpy()[copies == 0][:, pairs], among[copies == 0][:, pairs], atol=1e-6
    )
    np.testing.assert_allclose(
        found.numpy()[copies == 1][:, 1, 2], among[copies == 1][:, 0, 2], atol=1e-6
    )
