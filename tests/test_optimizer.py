import numpy as np
import pytest

from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.arrays import unit
from dynfew.base.layers import ConvNorm
from dynfew.base.runtime import tf
from dynfew.settings import PretrainSettings, TrainSettings
from dynfew.training.optimizer import Optimizer, learning_rate
from tests.helpers import same_weights


@pytest.mark.parametrize("name", ["adam", "momentum", "nesterov"])
def test_the_optimisers_match_keras(name):
    ours, theirs = load_backbone("conv4", width=0.05), load_backbone("conv4", width=0.05)
    optimizer = Optimizer(ours, TrainSettings(optimizer=name))
    optimizers = tf.keras.optimizers
    reference = (
        optimizers.Adam(0.01, epsilon=1e-8)
        if name == "adam"
        else optimizers.SGD(0.01, 0.9, name == "nesterov")
    )
    for step in range(3):
        optimizer.apply(
            [tf.sin(v + step) for v in optimizer.targets()], tf.constant(float(step)), 0.01
        )
        reference.apply_gradients([(tf.sin(v + step), v) for v in theirs.trainable_variables])
    same_weights(ours.get_weights(), theirs.get_weights(), 1e-5)


def test_kes_schedule_halves_every_10_epochs_of_100_tasks():
    rates = [
        learning_rate(TrainSettings(schedule="halving"), step) for step in (0, 999, 1000, 11_999)
    ]
    assert rates == [1e-3, 1e-3, 5e-4, 1e-3 / 2**11]


def test_weight_decay_follows_its_definitions():
    for name, expected in (
        ("adam", 1 - 0.1 * 0.5),
        ("momentum", 1 - 0.1 * 0.5),
        ("nesterov", 0.905),
    ):
        module = load_backbone("conv4", width=0.05)
        optimizer = Optimizer(module, TrainSettings(optimizer=name, weight_decay=0.5))
        before = module.get_weights()
        optimizer.apply([tf.zeros_like(v) for v in optimizer.targets()], tf.constant(0.0), 0.1)
        decayed = {k: w * (expected if w.ndim > 1 else 1) for k, w in before.items()}
        same_weights(module.get_weights(), decayed, 1e-6)


def muon_step(kernel_gradient):
    """The weights before and after. All other gradients are ones."""
    layer = ConvNorm(8, 4, np.random.default_rng(0))
    optimizer, before = Optimizer(layer, PretrainSettings(optimizer="muon")), layer.get_weights()
    gradients = [
        kernel_gradient if v.shape.rank == 4 else tf.ones_like(v) for v in optimizer.targets()
    ]
    optimizer.apply(gradients, tf.constant(0.0), 0.01)
    return before, layer.get_weights()


def test_muon_turns_a_kernel_by_its_rate_and_as_far_in_weak_directions_as_in_strong():
    directions, _ = np.linalg.qr(np.random.default_rng(1).normal(size=(72, 4)))
    gradient = (directions * [20, 5, 2, 1]).reshape(3, 3, 8, 4).astype(np.float32)
    before, after = muon_step(gradient)
    old, new = (weights["conv/kernel"].ravel() for weights in (before, after))
    assert np.linalg.norm(new) == pytest.approx(np.linalg.norm(old), 1e-5)
    assert np.linalg.norm(unit(new) - unit(old)) == pytest.approx(0.01, 0.02)
    descent = np.sum((old - new).reshape(72, 4) * directions, 0)
    assert descent.min() > descent.max() / 2 > 0
    np.testing.assert_allclose(after["norm/offset"], -0.01 * 1.9, 1e-5)


def test_muon_leaves_a_kernel_without_a_gradient_alone():
    before, after = muon_step(tf.zeros([3, 3, 8, 4]))
    np.testing.assert_allclose(after["conv/kernel"], before["conv/kernel"], 1e-5)
