"""Pretrained backbones. These tests download weights, and skip where the hub is out of reach."""

import functools
import json
import shutil

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from dynfew import DynfewError, Gallery
from dynfew.backbones import presets
from dynfew.backbones.embedder import Embedder
from dynfew.backbones.registry import load_backbone, restore_backbone, store_backbone
from dynfew.data.folders import read_classes
from dynfew.metric.groups import unit
from tests.cpp_runtime import serving
from tests.helpers import encode, picture

FILES = [encode(picture(kind, 90, (300, 200)), "JPEG") for kind in range(3)]


@functools.cache
def downloaded(repository, name):
    try:
        return huggingface_hub.hf_hub_download(repository, name)
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"cannot download {repository}: {error}")


@pytest.fixture(autouse=True)
def hub():
    downloaded("facebook/dinov2-small", "config.json")


def features(backbone, exact=True):
    return unit(
        np.array([item.features for item in Embedder(backbone, exact=exact)(FILES, cached=False)])
    )


def assert_export_agrees(gallery, base):
    with serving(gallery.export(base, shots=[1])) as session:
        served = session("serving_default", images=FILES)
    for row, answer in enumerate(gallery.predict(FILES, exact=True)):
        assert served["label"][row].decode() == answer.label
        assert served["top_probabilities"][row] == pytest.approx(
            [c.probability for c in answer.top], abs=0.02
        )
        assert served["known_probability"][row] == pytest.approx(answer.known_probability, abs=0.02)


@pytest.mark.parametrize(("name", "size"), [("dinov2_small", 384), ("resnet50", 2048)])
def test_the_lean_pass_matches_keras_hub_and_then_needs_it_no_more(name, size, monkeypatch):
    model, spec = presets._from_keras_hub(presets.NAMED[name], None)
    reference = features(presets.KerasBackbone(spec, model))
    monkeypatch.setattr(presets, "_from_keras_hub", lambda *_: (model, spec))
    fingerprint = load_backbone(name).fingerprint()
    monkeypatch.setattr(presets, "_from_keras_hub", None)
    backbone = load_backbone(name)
    assert (backbone.fingerprint(), backbone.feature_size) == (fingerprint, size)
    assert not isinstance(backbone, presets.KerasBackbone)
    assert (features(backbone) * reference).sum(1).min() > 0.9999
    assert (features(backbone, exact=False) * reference).sum(1).min() > 0.99
    backbone.unfreeze()
    monkeypatch.setattr(presets, "load_preset", None)
    assert restore_backbone(*store_backbone(backbone)).fingerprint() == backbone.fingerprint()


def test_a_local_folder_is_the_same_backbone(tmp_path):
    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        shutil.copy(downloaded("facebook/dinov2-small", name), tmp_path / name)
    assert load_backbone(str(tmp_path)).fingerprint() == load_backbone("dinov2_small").fingerprint()
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_std": [0.5] * 3}))
    assert presets._preprocessing(str(tmp_path))[1] == pytest.approx([2 / 255] * 3)


def test_a_failed_download_says_what_to_do(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    with pytest.raises(DynfewError, match=r"(?s)no route.*give its folder as --backbone"):
        load_backbone("hf://timm/resnet34.a1_in1k")


def test_another_preset_runs_through_keras_hub_and_exports(tmp_path, photos):
    gallery = Gallery(tmp_path / "g")
    gallery.enroll([photos / "10", photos / "d"], backbone="hf://timm/resnet18.a1_in1k")
    assert_export_agrees(gallery, tmp_path / "export")


def test_a_default_gallery_of_birds_names_rejects_and_exports(real_data, tmp_path):
    birds = list(read_classes(real_data / "cub200").items())[1::24]
    gallery, members = Gallery(tmp_path / "g"), dict(birds[:6])
    rows = [f"{path},{label}" for n, label in enumerate(members, 1) for path in members[label][:n]]
    (tmp_path / "birds.csv").write_text("\n".join(["path,label", *rows]))
    gallery.enroll(tmp_path / "birds.csv")
    answers = [(label, a) for label, paths in members.items() for a in gallery.predict(paths[-4:])]
    assert np.mean([a.label == label and a.known for label, a in answers]) > 0.8
    assert np.mean([a.known for _, paths in birds[6:] for a in gallery.predict(paths[:4])]) < 0.4
    assert_export_agrees(gallery, tmp_path / "export")
