from pathlib import Path

import numpy as np
import pytest

import dynfew
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base import storage
from dynfew.settings import PretrainSettings
from dynfew.training import pretraining
from dynfew.training.examples import Examples
from dynfew.training.shuffler import Shuffler
from tests.helpers import same_weights

SMALL = {"backbone": "conv4", "width": 0.1, "steps": 6, "validate_every": 2}


def test_a_pretrained_backbone_beats_a_random_one(backbone):
    history = storage.unpack(Path(backbone, "checkpoint.npz"))[0]["validation"]
    assert history[-1][1] > max(0.5, history[0][1])


@pytest.mark.parametrize("name", ["mnist_cnn", "resnet12"])
def test_pretraining_leaves_a_backbone(tmp_path, training_data, name):
    early = {"early_size": 16, "mixed_precision": True} if name == "resnet12" else {"invert": True}
    dynfew.pretrain(
        training_data, tmp_path, backbone=name, width=1 / 16, image_size=32, steps=5, **early
    )
    assert load_backbone(str(tmp_path)).feature_size == {"mnist_cnn": 256, "resnet12": 32}[name]
    assert (
        load_backbone(str(tmp_path), feature_map=True).feature_shape
        == {"mnist_cnn": (1, 1, 256), "resnet12": (2, 2, 32)}[name]
    )


def test_a_finished_backbone_is_trained_further_and_stays_as_it_was(tmp_path, training_data):
    first, options = tmp_path / "first", {"early_size": 16, "steps": 2}
    dynfew.pretrain(training_data, first, width=1 / 16, image_size=24, **options)
    before = load_backbone(str(first)).get_weights()
    dynfew.pretrain(training_data, tmp_path / "still", backbone=str(first), steps=0)
    same_weights(load_backbone(str(tmp_path / "still")).get_weights(), before)
    dynfew.pretrain(training_data, tmp_path / "second", backbone=str(first), **options)
    assert storage.unpack(tmp_path / "second/checkpoint.npz")[0]["step"] == 2
    with pytest.raises(dynfew.DynfewError, match="new work directory"):
        dynfew.pretrain(training_data, first, backbone=str(first), **options)
    same_weights(load_backbone(str(first)).get_weights(), before)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"backbone": "siglip2_base"}, "or a `pretrain` directory"),
        ({"backbone": "conv4", "early_size": 16}, "drop --early_size"),
    ],
)
def test_a_backbone_that_cannot_be_pretrained_so_is_refused(tmp_path, training_data, wrong, cause):
    with pytest.raises(dynfew.DynfewError, match=cause):
        dynfew.pretrain(training_data, tmp_path / "run", **wrong)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("early", "expected"),
    [(None, {64: 100}), (32, {32: 59, 40: 19, 48: 10, 56: 8, 64: 4}), (60, {60: 84, 64: 16})],
)
def test_images_grow_late_and_end_at_the_backbones_size(early, expected):
    examples = Examples.stacked(["a"], [2], np.zeros((2, 64, 64, 3), np.uint8))
    shuffler = Shuffler(examples, np.arange(2), 1, PretrainSettings(early_size=early, steps=100))
    sizes = [shuffler.draw(step)[0] for step in range(100)]
    assert sizes == [size for size, count in expected.items() for _ in range(count)]


@pytest.mark.parametrize("given", [{}, {"optimizer": "muon"}], ids=["default", "0.3's default"])
def test_a_run_resumes_with_the_optimiser_it_began_with(
    tmp_path, training_data, monkeypatch, given
):
    dynfew.pretrain(training_data, tmp_path / "whole", **SMALL, **given)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        scores = iter([0.1, 0.2, 0.3])
        patch.setattr(pretraining.PretrainJob, "validate", lambda _: {"accuracy": next(scores)})
        dynfew.pretrain(training_data, tmp_path / "cut", **SMALL, **given)
    assert storage.unpack(tmp_path / "cut/checkpoint.npz")[0]["step"] == 2
    with pytest.raises(dynfew.DynfewError, match="not adam"):
        dynfew.pretrain(training_data, tmp_path / "cut", **SMALL, optimizer="adam")
    dynfew.pretrain(training_data, tmp_path / "cut", **SMALL)
    same_weights(*(storage.unpack(tmp_path / x / "checkpoint.npz")[1] for x in ("whole", "cut")))
