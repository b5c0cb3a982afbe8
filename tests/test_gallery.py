import itertools
import re
import shutil
import sqlite3

import numpy as np
import pytest
from PIL import Image

import dynfew
from dynfew import DynfewError, Gallery
from dynfew.backbones.embedder import Embedder
from dynfew.gallery.store.tables import transaction
from dynfew.training.evaluation.episodes import unequal_episodes
from dynfew.training.examples import Examples
from tests import image_forms
from tests.conftest import CLASSES
from tests.helpers import TINY, encode, picture, write_classes

FRESH = [picture(kind, 90) for kind in range(len(CLASSES))]


def shares(gallery, images=FRESH, **options):
    return np.array(
        [
            [p.known_probability, *dict(sorted(p.top)).values()]
            for p in gallery.predict(images, **options)
        ]
    )


def test_classes_of_any_size_come_back_by_name(enrolled):
    assert enrolled.classes() == CLASSES
    assert [answer.label for answer in enrolled.predict(FRESH)] == list(CLASSES)
    matches = [answer.match_probability > 0.5 for answer in enrolled.predict(FRESH, "10")]
    assert matches == [label == "10" for label in CLASSES]


def test_strangers_are_flagged(gallery):
    for kind, label in enumerate(CLASSES):  # The accept rate needs some to hold out of each class.
        gallery.enroll([picture(kind, 30 + i) for i in range(6)], label)
    gallery.enroll(accept_rate=0.85)
    members = gallery.predict([picture(kind, 100 + i) for kind in range(5) for i in range(40)])
    strangers = gallery.predict([picture(50 + kind, 0) for kind in range(200)])
    assert np.mean([a.known for a in members]) > 0.8 > 0.4 > np.mean([a.known for a in strangers])


def test_with_one_class_not_everything_is_known(tmp_path, photos, model):
    gallery = Gallery(tmp_path / "one.gallery")
    gallery.enroll(photos / "d", model=model)
    assert gallery.predict(FRESH[3])[0].known
    assert (
        np.mean([a.known for a in gallery.predict([picture(50 + k, 0) for k in range(30)])]) < 0.5
    )


def test_every_kind_of_image_gives_the_same_answer(enrolled, tmp_path):
    FRESH[0].save(file := tmp_path / "q.png")
    answers = shares(
        enrolled, [file, str(file), file.read_bytes(), np.asarray(FRESH[0]), FRESH[0], tmp_path]
    )
    np.testing.assert_allclose(answers, answers[[0] * 6], atol=1e-5)
    assert len(enrolled.predict(np.array(FRESH))) == len(FRESH)


def test_each_form_of_a_photo_gives_its_twins_answer(gallery, monkeypatch):
    # At the edge of a blank's reach an answer jumps, however little the pixels differ.
    monkeypatch.setattr("dynfew.model.exclusions._BLANK_REACH", 0)
    gallery.enroll(FRESH[0], "2")
    files, twins = zip(
        *(image_forms.servable_forms() | image_forms.other_forms()).values(), strict=True
    )
    np.testing.assert_allclose(shares(gallery, files), shares(gallery, twins), atol=0.06)


def test_a_query_scores_the_same_alone_reordered_and_among_noise(enrolled):
    noise = list(np.random.default_rng(0).integers(0, 256, (20, 9, 9, 3), np.uint8))
    alone = np.concatenate([shares(enrolled, image) for image in FRESH])
    np.testing.assert_allclose(shares(enrolled, noise + FRESH[::-1])[:19:-1], alone, atol=1e-4)


def test_a_query_costs_one_backbone_pass(enrolled, monkeypatch):
    passes, original = [], Embedder.of_pixels
    monkeypatch.setattr(
        Embedder, "of_pixels", lambda self, x: passes.append(len(x)) or original(self, x)
    )
    enrolled.predict(FRESH)
    assert sum(passes) == len(FRESH)


def test_enrolling_again_changes_nothing(gallery, photos, model):
    before = gallery.path.read_bytes()
    for options in ({}, {"model": model}, {"sync": True}):
        done = gallery.enroll(photos, **options)
        assert (done.added, done.unchanged) == (0, sum(CLASSES.values()))
    assert gallery.path.read_bytes() == before


def test_the_same_image_under_two_labels_is_reported(gallery, photos):
    done = gallery.enroll([photos / "d/0.png", FRESH[0]], "new")
    assert done.added == 1
    assert len(done.conflicts) == 1 and "'d'" in done.conflicts[0] and "'new'" in done.conflicts[0]
    assert gallery.classes() == CLASSES | {"new": 1}


def test_adding_a_class_and_removing_it_restores_the_scores(gallery):
    before = shares(gallery)
    gallery.enroll([picture(9, variant) for variant in range(3)], "x'); DROP TABLE examples;--")
    assert gallery.predict(picture(9, 90))[0].label == "x'); DROP TABLE examples;--"
    assert gallery.remove("x'); DROP TABLE examples;--") == 3
    np.testing.assert_array_equal(shares(gallery), before)


def test_removing_examples_is_all_or_nothing(gallery):
    own, other = gallery.examples("d")[0].id, gallery.examples("e")[0].id
    with pytest.raises(DynfewError, match=f"no example with the id {other}"):
        gallery.remove("d", [own, other])
    assert gallery.remove("d", []) == 0
    assert gallery.classes() == CLASSES
    gallery.remove("d", [own])
    assert gallery.classes() == CLASSES | {"d": 5}


def test_a_gallery_outlives_its_images_its_model_and_the_cache(
    tmp_path, photos, model, enrolled, monkeypatch
):
    inputs = tmp_path / "inputs"
    monkeypatch.setenv("DYNFEW_CACHE", str(inputs / "cache"))
    copies = shutil.copytree(photos, inputs / "photos"), shutil.copytree(model, inputs / "model")
    Gallery(tmp_path / "g").enroll(copies[0], model=copies[1])
    shutil.rmtree(inputs)
    np.testing.assert_allclose(shares(Gallery(tmp_path / "g")), shares(enrolled), atol=1e-3)
    assert [path.name for path in tmp_path.iterdir()] == ["g"]


def test_a_model_is_adopted_and_taken_off_again(tmp_path, photos, backbone, training_data, cli):
    gallery = Gallery(tmp_path / "g")
    gallery.enroll(photos, backbone=backbone)
    # Members are answered near 0 or 1 by any model. Strangers show the difference.
    asked = [*FRESH, *(picture(50 + kind, 0) for kind in range(8))]
    untrained = shares(gallery, asked)
    settings = TINY | {"backbone": backbone}
    assert dynfew.train(training_data, tmp_path / "head", **settings, steps=20).best[0] > 0
    done = cli("enroll", f"--gallery={gallery.path}", f"--model={tmp_path}/head")
    assert re.search(r"accuracy: [\d.]+% before, [\d.]+% after\n.*strangers accepted: ", done.out)
    adopted = shares(gallery, asked)
    assert np.abs(adopted - untrained).max() > 1e-3 and gallery.summary().model == "head"
    gallery.enroll(photos, backbone=backbone)
    np.testing.assert_array_equal(shares(gallery, asked), adopted)
    gallery.enroll(model="none")
    np.testing.assert_array_equal(shares(gallery, asked), untrained)
    assert gallery.undo().description == "model from head to none"
    np.testing.assert_array_equal(shares(gallery, asked), adopted)


@pytest.mark.parametrize("photos_remain", [True, False])
def test_a_switch_of_backbone_equals_a_new_gallery(
    tmp_path, photos, model, backbone, photos_remain
):
    source, gallery = shutil.copytree(photos, tmp_path / "source"), Gallery(tmp_path / "g")
    gallery.enroll(source, model=model)
    before = shares(gallery)
    if not photos_remain:
        shutil.rmtree(source / "e")
        picture(70, 0).save(source / "d/0.png")
    assert gallery.enroll(backbone=backbone).after.accuracy > 0.8
    (new := Gallery(tmp_path / "new")).enroll(photos, backbone=backbone)
    np.testing.assert_allclose(shares(gallery), shares(new), atol=1e-3)
    gallery.undo()
    np.testing.assert_array_equal(shares(gallery), before)


def test_answers_come_with_their_nearest_examples_and_a_heat_map(enrolled, photos):
    [answer] = enrolled.stream(photos / "d/2.png", top_k=2)
    first = answer.nearest[0]
    assert (first.path, first.similarity) == (str(photos / "d/2.png"), pytest.approx(1, abs=1e-3))
    assert [each.label for each in answer.nearest[:2]] == ["d", "d"]
    assert {each.label for each in answer.nearest} == {each.label for each in answer.top}
    assert answer.heat_map.shape == (2, 2) and (answer.heat_map.min(), answer.heat_map.max()) == (
        0,
        1,
    )


def test_the_accept_rate_is_stored(gallery, photos):
    members = [picture(kind, 100 + i) for kind in range(5) for i in range(10)]
    usual = sum(a.known for a in gallery.predict(members))
    gallery.enroll(photos, accept_rate=0.5)
    gallery.enroll(encode(FRESH[0]), "2")
    assert sum(a.known for a in gallery.predict(members)) < usual - 10


def test_cross_validation_finds_a_mislabelled_example(gallery):
    gallery.enroll(FRESH[3], "café x")
    audit = gallery.evaluate()
    suspects = [(each["label"], each["predicted"], each["path"]) for each in audit["suspects"]]
    assert suspects == [("café x", "d", None)]
    assert {"label": "café x", "predicted": "d", "count": 1} in audit["confusions"]
    assert audit["classes"]["2"] == {"examples": 1, "tested": 0, "accuracy": None}


def test_held_out_figures_match_predict(enrolled, tmp_path, photos):
    write_classes(tmp_path, dict.fromkeys([*CLASSES, "stranger"], 4), first_variant=200)
    answers = {label: enrolled.predict(tmp_path / label) for label in [*CLASSES, "stranger"]}
    shutil.copy(photos / "d/0.png", tmp_path / "d/enrolled.png")
    audit = enrolled.evaluate(tmp_path)
    assert (audit["members"], audit["strangers"]) == (20, 4)
    assert audit["strangers_accepted"] == np.mean([a.known for a in answers.pop("stranger")])
    assert audit["accuracy"] == np.mean(
        [a.label == label for label in CLASSES for a in answers[label]]
    )
    assert audit["members_accepted"] == np.mean(
        [a.known for each in answers.values() for a in each]
    )


def test_other_files_are_refused_and_left_alone(tmp_path, gallery, photos):
    (tmp_path / "notes").write_text("my notes " * 50)
    for path, statement in (
        (tmp_path / "other", "CREATE TABLE t (x)"),
        (gallery.path, "PRAGMA user_version = 99"),
    ):
        connection = sqlite3.connect(path, isolation_level=None)
        connection.execute(statement)
        connection.close()
    for name, message in (
        ("notes", "not a database"),
        ("other", "not a dynfew"),
        ("my.gallery", "upgrade"),
    ):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(DynfewError, match=message):
            Gallery(tmp_path / name).enroll(photos)
        assert (tmp_path / name).read_bytes() == before


def test_the_accept_rate_changes_without_photos(gallery, tmp_path):
    gallery.enroll(accept_rate=0.5)
    assert gallery.evaluate()["accept_rate"] == 0.5
    with pytest.raises(dynfew.DynfewError, match="no images"):
        gallery.enroll(accept_rate=0.6, sync=True)
    with pytest.raises(dynfew.DynfewError, match="no gallery"):
        dynfew.Gallery(tmp_path / "none").enroll(accept_rate=0.6)


def test_a_csv_of_queries_is_answered_row_by_row(enrolled, photos, tmp_path):
    labels = ["e", "10", "e", "d"]
    (tmp_path / "q.csv").write_text("\n".join(["path", *(f"{photos}/{x}/0.png" for x in labels)]))
    assert [answer.label for answer in enrolled.predict(tmp_path / "q.csv")] == labels


def test_a_report_outlives_a_class_that_is_removed_meanwhile(gallery, tmp_path):
    answers = gallery.stream(picture(3, 90), report=tmp_path / "page.html")
    gallery.remove("d")
    assert [answer.label for answer in answers] == ["d"]
    assert re.search(
        "<p>d <small>[^<]*</small></p></div>", (tmp_path / "page.html").read_text("utf-8")
    )


def test_a_report_names_no_enrolled_file_and_overwrites_only_a_report(gallery, photos, tmp_path):
    gallery.enroll(FRESH[3], "e")
    page = tmp_path / "page.html"
    for write in (
        lambda: gallery.predict(FRESH, report=page),
        lambda: gallery.evaluate(report=page),
    ):
        write()
        assert photos.name not in page.read_text() and "<figcaption>id " in page.read_text()
    assert page.read_text().index("Wrong class: 3<") < page.read_text().index("Confusion matrix")
    page.write_text("<p>My own page")
    with pytest.raises(DynfewError, match="not written by dynfew"):
        gallery.predict(FRESH, report=page)
    assert page.read_text() == "<p>My own page"


def test_evaluate_names_each_wrong_file(enrolled, tmp_path, cli):
    write_classes(tmp_path / "held", {"2": 2, "d": 2}, first_variant=200)
    words = f"--gallery={enrolled.path}", f"--data={tmp_path}/held", f"--report={tmp_path}/r.html"
    for text in cli("evaluate", *words).out, (tmp_path / "r.html").read_text():
        assert "d/200.png" in text and "d/201.png" in text
    errors = enrolled.evaluate(data=tmp_path / "held")["errors"]
    assert [(each["label"], each["predicted"]) for each in errors] == [("d", "10")] * 2


def test_an_example_keeps_its_box_and_a_new_backbone_cuts_it_again(tmp_path, model, backbone):
    sheet = Image.new("RGB", (1400, 700))
    for kind in range(2):
        sheet.paste(picture(kind, 0, (700, 700)), (700 * kind, 0))
    sheet.save(tmp_path / "sheet.png")
    rows = "path,label,x1,y1,x2,y2\nsheet.png,a,0,0,700,700\nsheet.png,b,700,0,1400,700"
    (tmp_path / "boxes.csv").write_text(rows)
    switched, direct = Gallery(tmp_path / "switched"), Gallery(tmp_path / "direct")
    switched.enroll(tmp_path / "boxes.csv", model=model)
    assert [example.box for example in switched.examples("b")] == [(700, 0, 1400, 700)]
    switched.enroll(backbone=backbone)
    direct.enroll(tmp_path / "boxes.csv", backbone=backbone)
    np.testing.assert_allclose(shares(switched), shares(direct), atol=1e-5)


@pytest.mark.parametrize("form", [np.array, lambda x: [*np.array(x)], iter, min, np.min])
def test_ids_may_be_numpys_or_come_alone(gallery, form):
    first, second = (example.id for example in gallery.examples("d")[:2])
    assert gallery.picture(np.int64(first)) == gallery.picture(first)
    assert gallery.remove("d", form([first])) == 1 == gallery.relabel("d", "e", form([second]))
    assert gallery.classes() == CLASSES | {"d": 4, "e": 6}


def test_numpys_floats_are_taken_and_a_list_of_labels_is_refused(gallery):
    gallery.enroll(max_error=np.float32(0.25), fit=False)
    assert gallery.summary().max_error == 0.25
    with pytest.raises(DynfewError, match="2 images, and 3 labels"):
        gallery.enroll(FRESH[:2], ["a", "b", "c"])


def test_galleries_that_are_made_and_dropped_share_one_backbone(enrolled):
    def embedder():
        (gallery := Gallery(enrolled.path)).predict(FRESH[0])
        return gallery._model.embedder(False)

    assert embedder() is embedder()


def test_the_kind_and_the_roles_are_stored(gallery):
    def stored():
        with transaction(gallery.path) as store:
            roles = dict(store.run("SELECT label, role FROM classes WHERE label != ''"))
        return gallery.summary().kind, roles

    ordinary = dict.fromkeys(CLASSES, "ordinary")
    assert stored() == ("classifier", ordinary)
    for label in CLASSES.keys() - {"d"}:
        gallery.relabel(label, "d")
    assert stored() == ("classifier", ordinary)
    gallery.enroll(inspection=True, force=True, fit=False)
    assert stored() == ("inspection", ordinary | {"d": "good"})  # The emptied ones keep theirs.
    gallery.undo()
    assert stored() == ("classifier", ordinary)


@pytest.mark.parametrize("unequal", [False, True])
def test_evaluate_gives_what_galleries_of_its_episodes_get(backbone, tmp_path, unequal):
    root = tmp_path / "noisy"
    for kind, variant in itertools.product(range(4), range(6)):
        (root / str(kind)).mkdir(parents=True, exist_ok=True)
        blend = Image.blend(picture(kind, variant), picture(50 + 6 * kind + variant, 0), 0.6)
        blend.save(root / f"{kind}/{variant}.png")
    settings = {"ways": 3, "shots": (1, 3) if unequal else (2,), "queries": 3, "episodes": 4}
    [result] = dynfew.evaluate(root, backbone=backbone, unequal=unequal, **settings)

    files, right = np.array(sorted(root.glob("*/*"))), []
    table = Examples.stacked([*"0123"], [6] * 4, files)
    for number, episode in enumerate(unequal_episodes(table, *settings.values(), seed=0)):
        gallery = Gallery(tmp_path / f"{number}.gallery")
        for owner in range(3):
            chosen = files[episode.support[episode.owners == owner]]
            gallery.enroll([*chosen], str(owner), backbone=backbone, fit=False)
        answers = gallery.predict([*files[episode.query]])
        right.append([int(answer.label) for answer in answers] == episode.target)
    assert 0.4 < result.accuracy == pytest.approx(np.mean(right)) and result.accuracy < 0.95
