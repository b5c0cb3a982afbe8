"""What a release stored must open for ever. Never write the files under stored/ again."""

import json
import shutil
from pathlib import Path

import pytest

import dynfew
from dynfew import storage
from dynfew.backbones.registry import load_backbone
from dynfew.model.network import open_network
from tests.helpers import picture


@pytest.fixture(params=["1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored" / request.param, tmp_path / "stored")


def assert_answers(gallery, stored, name):
    expected = json.loads((stored / "answers.json").read_text())[name]
    for answer, (label, probability, known) in zip(
        gallery.predict(stored / "queries", exact=True), expected, strict=True
    ):
        assert answer.label == label
        assert (answer.probability, answer.known_probability) == pytest.approx(
            (probability, known), abs=2e-3
        )


def test_a_gallery_answers_as_it_did_and_takes_new_classes(stored):
    gallery = dynfew.Gallery(stored / "gallery.sqlite")
    assert gallery.classes() == {"a": 3, "b": 3, "c": 3, "d": 3}
    assert_answers(gallery, stored, "gallery")
    assert gallery.enroll(picture(9, 0), "e").added == 1


def test_a_model_answers_as_it_did(stored):
    gallery = dynfew.Gallery(stored / "new.gallery")
    gallery.enroll(stored / "images", model=stored / "run")
    assert_answers(gallery, stored, "model")
    pretrained = load_backbone(str(stored / "backbone")).fingerprint()
    assert open_network(stored / "run", None).backbone.fingerprint() == pretrained


def test_a_checkpoint_resumes(stored, monkeypatch):
    monkeypatch.chdir(stored)
    before, _ = storage.unpack(stored / "run/checkpoint.npz")
    settings = {"comparator": "mlp", "hidden": 4, "shots": [1], "validate_every": 2, "steps": 4}
    history = dynfew.train("images", "run", backbone="backbone", **settings)
    assert (before["step"], history.step) == (2, 4)
    assert history.validation[:-1] == [tuple(pair) for pair in before["validation"]]
