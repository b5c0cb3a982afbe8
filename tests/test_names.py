"""Classes from their names, on a made-up text tower. The real one is in test_pretrained.py."""

import dataclasses
import logging

import numpy as np
import pytest

import dynfew
from dynfew import DynfewError, Gallery
from dynfew.backbones.weights import catalogue
from dynfew.base.arrays import class_means, unit
from dynfew.model.classes.names import caption
from dynfew.model.classifier import SURE
from dynfew.model.fitting import fit, learner_of
from dynfew.model.model import Model
from tests.conftest import CLASSES
from tests.helpers import picture
from tests.test_classifier import INPUTS, SIZE, draw


def recalls(kind, photos=9):
    """[9] by class, of 1-shot galleries. `kind` [9] is 1 for a good name and 0 for a code."""
    found = []
    for seed in range(10):
        (examples, owners), (queries, truth) = (
            draw([n] * 9, noise=1.8, seed=seed, draw=n) for n in (1, 30)
        )
        many, theirs = draw([200] * 9, noise=1.8, seed=seed, draw=2)
        noise = unit(np.random.default_rng(seed).normal(size=(10, SIZE)))
        means = class_means(many.vector, theirs)
        # As SigLIP's do, the names lie close together and far from all images.
        good, codes = 0.3 * (means - means.mean(0)) + 0.01 * noise[:9], 0.03 * noise[:9]
        names = (
            None
            if kind is None
            else np.float32(unit(noise[9] + np.where(np.c_[kind], good, codes)))
        )
        learner = learner_of(
            examples.take(slice(photos)), owners[:photos], dataclasses.replace(INPUTS, names=names)
        )
        answers = fit(learner)(queries)
        assert not (answers.verdict == SURE)[answers.probabilities.argmax(1) >= photos].any()
        found.append((answers.probabilities.argmax(1) == truth).reshape(9, -1).mean(1))
    return np.mean(found, 0)


def test_good_names_help_and_codes_do_no_harm_even_among_them():
    alone = recalls(None).mean()
    assert recalls([1] * 9).mean() > alone + 0.1
    assert recalls([0] * 9).mean() > alone - 0.01
    mixed = recalls([1] * 6 + [0] * 3)
    assert mixed[:6].mean() > alone + 0.05 and mixed[6:].mean() > alone - 0.03


def test_classes_without_photos_are_answers_but_never_sure():
    found = recalls([1] * 9, photos=6)
    assert min(found[:6].mean(), found[6:].mean()) > 0.6


@pytest.mark.parametrize(
    ("label", "words"),
    [("012.Blue_Jay", "Blue Jay"), ("RiverLake", "River Lake"), ("3.5 mm jack", "3.5 mm jack")],
)
def test_a_label_becomes_a_caption(label, words):
    assert caption(label) == f"a photo of {words}."


@pytest.fixture
def tower(monkeypatch, model):
    """The text "kind 3" means that kind of picture. Gives the texts that it was asked for."""
    asked = []

    def vectors(self, texts):
        asked.extend(texts)
        kinds = [int(text.split()[-1]) if text.startswith("kind") else 99 for text in texts]
        return unit(dynfew.embed([picture(kind, 91) for kind in kinds], model))

    record = catalogue.RECORDS["siglip2_base"]
    monkeypatch.setattr(catalogue, "with_text_tower", lambda spec: record)
    monkeypatch.setattr(Model, "text_vectors", vectors)
    return asked


def test_a_gallery_starts_from_names_and_then_takes_photos(tmp_path, model, tower, cli):
    gallery, queries = Gallery(tmp_path / "g"), [picture(kind, 90) for kind in range(3)]
    done = cli(
        "enroll", f"--gallery={gallery.path}", f"--model={model}", "--names", "--label=kind 0"
    )
    assert done.status == 0 and "1 class described" in done.out
    gallery.enroll(label="b", description="kind 1")
    gallery.enroll(label="c", description="kind 2")
    assert gallery.classes() == {"b": 0, "c": 0, "kind 0": 0} and gallery.examples("b") == []
    answers = gallery.predict(queries, report=tmp_path / "page.html")
    assert [(a.label, a.verdict) for a in answers] == [(x, "unsure") for x in ("kind 0", "b", "c")]
    assert len(gallery.suggest([picture(k, v) for k in range(3) for v in range(4)], 3)) == 3
    for kind, label in ((2, "c"), (1, "b")):
        gallery.enroll([picture(kind, variant) for variant in range(3)], label)
        assert [answer.label for answer in gallery.predict(queries)] == ["kind 0", "b", "c"]
    assert gallery.summary().kind == "classifier" and gallery.evaluate()["members"] == 6
    assert tower == ["kind 0", "kind 1", "kind 2"]


def test_only_enrolment_runs_the_tower(gallery, tower, caplog):
    before = gallery.predict(picture(3, 90))
    gallery.enroll(names=True)
    assert sorted(tower) == sorted(CLASSES) and gallery.summary().names
    with caplog.at_level(logging.INFO, "dynfew"):
        gallery.relabel("d", "kind 3")
    assert Gallery(gallery.path).predict(picture(3, 90))[0].label == "kind 3"
    assert len(tower) == 5 and "from the next enrolment" in caplog.text
    gallery.enroll(names=True)
    assert tower[5:] == ["kind 3"]
    gallery.undo()
    assert gallery.undo().description == "names on"
    assert gallery.predict(picture(3, 90)) == before


def test_a_description_is_undone_merged_and_removed_without_a_trace(gallery, tower):
    gallery.enroll(label="secret label", description="kind secret 9")
    assert gallery.predict(picture(9, 90))[0].label == "secret label"
    assert "description of 'secret label'" in gallery.undo().description
    assert gallery.classes() == CLASSES
    gallery.redo()
    assert gallery.descriptions() == {"secret label": "kind secret 9"}
    gallery.relabel("secret label", "d")
    assert gallery.classes() == CLASSES
    gallery.undo()
    gallery.remove("secret label")
    assert gallery.classes() == CLASSES and b"secret" not in gallery.path.read_bytes()


def test_a_renamed_name_means_its_new_word(gallery, tower):
    gallery.enroll(label="kind 8", names=True)
    gallery.relabel("kind 8", "kind 9")
    gallery.enroll(names=True)
    assert gallery.predict(picture(9, 90))[0].label == "kind 9" == tower[-1]


def test_a_synced_table_keeps_each_description_with_its_class(gallery, tower, tmp_path):
    gallery.enroll(label="d", description="kind 3")
    table = gallery.export(tmp_path / "t.csv", format="csv")
    text = table.read_text("utf-8-sig").replace("kind 3", "kind 4")
    table.write_text(text.replace(",d,", ",e,", 1), "utf-8")
    assert gallery.enroll(table, sync=True).relabelled == 1
    assert gallery.descriptions() == {"d": "kind 4"}
    table.write_text(text.replace(",d,", ",10,"), "utf-8")
    gallery.enroll(table, sync=True, force=True)
    assert "d" not in gallery.classes()


def test_names_are_refused_where_there_is_no_tower(gallery):
    before = gallery.path.read_bytes()
    for options in ({"names": True}, {"label": "d", "description": "a dog"}):
        with pytest.raises(DynfewError, match="--backbone=siglip2_base"):
            gallery.enroll(**options)
    with pytest.raises(DynfewError, match="--label"):
        gallery.enroll(description="a dog")
    assert gallery.path.read_bytes() == before


@pytest.mark.parametrize(
    ("labels", "flags", "is_mentioned"),
    [(["cat", "dog"], [], True), (["17", "B4"], [], False), (["cat", "dog"], ["--nonames"], False)],
)
def test_enroll_mentions_names_where_they_may_help(
    tmp_path, model, tower, cli, labels, flags, is_mentioned
):
    for kind, label in enumerate(labels):
        (tmp_path / "photos" / label).mkdir(parents=True)
        picture(kind, 0).save(tmp_path / "photos" / label / "0.png")
    done = cli("enroll", f"--gallery={tmp_path}/g", f"--model={model}", tmp_path / "photos", *flags)
    assert ("--names may help" in done.err and "1.1 GB" in done.err) == is_mentioned and not tower
