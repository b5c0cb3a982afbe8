"""What a release stored must open for ever. Never write the files under stored/ again."""

import contextlib
import json
import re
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import dynfew
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base import storage
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store import schema
from dynfew.images import reading
from dynfew.labelling.review import marks
from dynfew.model.opening import open_model
from tests.helpers import picture, run_python, same_weights
from tests.test_durability import KILLED_IN_THE_TRANSACTION


@pytest.fixture(params=["1", "2", "3"])
def stored(request, tmp_path):
    return shutil.copytree(
        Path(__file__).parent / "stored" / request.param, tmp_path / request.param
    )


def assert_answers(gallery, stored, name):
    """Labels stay. Earlier formats are calibrated anew, and so give other probabilities."""
    expected = json.loads((stored / "answers.json").read_text())[name]
    answers = gallery.predict(stored / "queries", exact=True)
    for answer, (label, _, known_probability) in zip(answers, expected, strict=True):
        # A stranger's label is arbitrary, but it must stay a stranger.
        assert answer.label == label if known_probability > 0.5 else answer.known_probability < 0.5
    if int(stored.name) >= 4:
        found = [[answer.probability, answer.known_probability] for answer in answers]
        np.testing.assert_allclose(found, [figures for _, *figures in expected], atol=2e-3)


def test_a_gallery_answers_as_it_did_and_takes_new_classes(stored):
    gallery = dynfew.Gallery(stored / "gallery.sqlite")
    assert gallery.classes() == {"a": 3, "b": 3, "c": 3, "d": 3}
    assert_answers(gallery, stored, "gallery")
    assert gallery.enroll(picture(9, 0), "e").added == 1
    gallery.undo()
    assert_answers(gallery, stored, "gallery")
    assert reading.decode(gallery.picture(gallery.examples("a")[0].id)).size == (8, 8)


def test_a_gallery_that_cannot_be_written_still_answers(stored, monkeypatch):
    path, connect = stored / "gallery.sqlite", sqlite3.connect
    before = path.read_bytes()

    def read_only(name, *arguments, **options):
        name = f"file:{name}?mode=ro" if name == path else f"file:{name}"
        return connect(name, *arguments, **options, uri=True)

    monkeypatch.setattr(sqlite3, "connect", read_only)
    assert_answers(dynfew.Gallery(path), stored, "gallery")
    assert path.read_bytes() == before


@pytest.mark.parametrize("stored", ["1", "2"], indirect=True)
def test_a_kill_or_a_full_disk_during_migration_leaves_the_old_file(stored, monkeypatch):
    path, connect = stored / "gallery.sqlite", sqlite3.connect
    before = path.read_bytes()
    assert run_python(KILLED_IN_THE_TRANSACTION, path).returncode == -9
    assert dynfew.Gallery(path).classes()["a"] == 3 and path.read_bytes() == before

    def without_room(*arguments, **options):
        (connection := connect(*arguments, **options)).execute("PRAGMA max_page_count = 1")
        return connection

    monkeypatch.setattr(sqlite3, "connect", without_room)
    with pytest.raises(dynfew.DynfewError, match=r"unchanged.*full"):
        dynfew.Gallery(path).relabel("a", "b")
    assert path.read_bytes() == before


@pytest.mark.parametrize("stored", ["1"], indirect=True)
def test_thumbnails_alone_cannot_change_backbone_or_gain_patches(stored, backbone):
    gallery = dynfew.Gallery(stored / "gallery.sqlite")
    with pytest.raises(dynfew.DynfewError, match=r"keeps its backbone.*only thumbnails"):
        gallery.enroll(backbone=backbone)
    assert gallery.predict(stored / "queries")[0].heat_map is None
    assert gallery.enroll(stored / "images").unchanged == 12
    assert gallery.predict(stored / "queries")[0].heat_map is not None
    assert gallery.enroll(backbone=backbone).after.accuracy > 0.5


def test_a_model_answers_as_it_did(stored):
    gallery = dynfew.Gallery(stored / "new.gallery")
    gallery.enroll(stored / "images", model=stored / "run")
    assert_answers(gallery, stored, "model")
    pretrained = load_backbone(str(stored / "backbone")).fingerprint()
    assert open_model(stored / "run", None).fingerprint == pretrained


@pytest.mark.parametrize("stored", ["1", "2"], indirect=True)
def test_a_model_keeps_its_whitening_and_attention(stored):
    old = storage.under("head", storage.unpack(stored / "run/model.npz")[1])
    whitening, attention = open_model(stored / "run", None).fit_inputs.verifier.similarity
    same_weights(whitening._asdict(), storage.under("domain", old))
    np.testing.assert_allclose(
        attention.projection - np.eye(7), old.get("attention/projection", 0), atol=1e-6
    )


def test_a_checkpoint_resumes(stored, monkeypatch):
    monkeypatch.chdir(stored)
    before, _ = storage.unpack(stored / "run/checkpoint.npz")
    settings = {"comparator": "mlp", "hidden": 4, "shots": [1], "validate_every": 2, "steps": 4}
    history = dynfew.train("images", "run", backbone="backbone", **settings)
    assert (before["step"], history.step) == (2, 4)
    assert history.validation[:-1] == [tuple(pair) for pair in before["validation"]]


@pytest.mark.parametrize("stored", ["4"], indirect=True)
def test_format_4_opens_whole(stored, monkeypatch):
    gallery = dynfew.Gallery(stored / "gallery.sqlite")
    assert_answers(gallery, stored, "gallery")
    assert gallery.predict(stored / "queries", output=stored / "answers.csv").rows == 3
    assert gallery.redo().description == "added 1 to 'undone'"
    found = marks.Marks(gallery.path, gallery.classes())
    assert (found.kind(), found.planned()) == ("classifier", ["new"])
    model = open_model(stored / "model", None)
    assert len(model.photos) == 12 and model.photos == load_backbone(f"{stored}/backbone").photos
    assert storage.unpack(stored / "model/domain.npz")[0]["backbone"] == model.fingerprint
    test_a_checkpoint_resumes(stored, monkeypatch)


@pytest.mark.parametrize("stored", ["3"], indirect=True)
def test_a_threshold_from_held_out_photos_stays(stored):
    with contextlib.closing(sqlite3.connect(stored / "gallery.sqlite")) as database, database:
        value = "0.75 c7507fdf437b0b45d796792345c1f7e3"  # With the state as release 0.3 hashes it.
        database.execute("INSERT OR REPLACE INTO settings VALUES ('threshold', ?)", (value,))
    assert dynfew.Gallery(stored / "gallery.sqlite").summary().threshold == 0.75


@pytest.mark.parametrize("stored", ["3"], indirect=True)
def test_an_old_inspection_stays_one_as_its_history_is_taken_back(stored):
    with contextlib.closing(sqlite3.connect(stored / "inspection.sqlite")) as database, database:
        choice = json.dumps({"chosen_kind": ["", "inspection"]})
        database.execute("UPDATE changes SET settings = ? WHERE id = 1", (choice,))
    gallery = dynfew.Gallery(stored / "inspection.sqlite")
    steps = len(gallery.history())
    for move in [gallery.undo] * steps + [gallery.redo] * steps:
        move()
        assert gallery.summary().kind == ("inspection" if gallery.classes() else "classifier")


@pytest.mark.parametrize("stored", ["2", "3"], indirect=True)
def test_a_stored_history_can_be_taken_back(stored):
    gallery = dynfew.Gallery(stored / "gallery.sqlite")
    assert (gallery.summary().model, gallery.summary().unlabelled) == ("run", 3)
    assert gallery.undo().description == "dropped 1 from 'a'"
    assert "accept rate from 0.95 to 0.9" in gallery.undo().description
    assert (gallery.classes()["a"], gallery.summary().model) == (4, None)
    assert gallery.predict(gallery.picture(gallery.examples("b")[0].id))[0].label == "b"
    gallery.redo()
    gallery.redo()
    assert (gallery.classes()["a"], gallery.summary().model) == (3, "run")
    assert_answers(gallery, stored, "gallery")


@pytest.mark.parametrize("stored", ["3"], indirect=True)
def test_an_undone_enrolment_and_its_box_come_back(stored):
    gallery = dynfew.Gallery(stored / "gallery.sqlite")
    assert gallery.redo().description == "added 1 to 'boxed'"
    assert [example.box for example in gallery.examples("boxed")] == [(2, 2, 6, 8)]


@pytest.mark.parametrize("stored", ["3"], indirect=True)
def test_products_defects_strangers_and_descriptions_stay(stored):
    gallery = dynfew.Gallery(stored / "inspection.sqlite")
    summary = gallery.summary()
    assert (gallery.classes(), gallery.defects()) == ({"bolt": 3, "nut": 3}, {"burnt": 1})
    assert (summary.kind, summary.max_error, summary.strangers) == ("inspection", 0.02, 1)
    examples = gallery.examples("nut")[0], *gallery.examples(strangers=True)
    nut, stranger = gallery.predict([gallery.picture(each.id) for each in examples])
    assert (nut.known, nut.label, stranger.known) == (True, "nut", False)
    assert dynfew.Gallery(stored / "names.sqlite").descriptions()["BT"] == "a blue tit"
    assert Predictor(stored / "names.sqlite").labels == ("BT", "wren")


@pytest.mark.parametrize("stored", ["3"], indirect=True)
def test_the_review_pages_marks_stay_and_another_states_job_starts_anew(stored, caplog):
    found = marks.Marks(stored / "gallery.sqlite", ["a", "b"])
    assert found.keys == ["b", "", "a", "new"]
    assert found.all == {
        (marks.PLANNED, "", "new"),
        (marks.BAD, "/photos/pile/0.png", ""),
        (marks.NOT, "/photos/pile/1.png", "a"),
        (marks.RIGHT, "2", "a"),
    }
    header = "path,verdict,label,confidence,probability,known,known_probability"
    (output := stored / "answers.csv").write_text(
        f"{header},xmin,ymin,xmax,ymax,error,state\nold.png,sure,a,1,1,True,1,,,,,,0\n"
    )
    written = dynfew.Gallery(stored / "gallery.sqlite").predict(stored / "queries", output=output)
    assert written == (3, 0, 0) and "old.png" not in output.read_text()
    assert "starting anew" in caplog.text


@pytest.mark.parametrize("stored", ["1", "2"], indirect=True)
def test_an_old_classifier_that_loses_classes_stays_one(stored):
    gallery = dynfew.Gallery(stored / "gallery.sqlite")
    for label in [*gallery.classes()][1:]:
        gallery.remove(label)
    assert (len(gallery.classes()), gallery.summary().kind) == (1, "classifier")


@pytest.mark.parametrize("stored", ["2"], indirect=True)
def test_an_upgrade_gives_no_id_a_second_time(stored):
    path = stored / "gallery.sqlite"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("UPDATE sqlite_sequence SET seq = 500 WHERE name = 'examples'")
    (gallery := dynfew.Gallery(path)).enroll(picture(9, 0), "e", fit=False)
    assert gallery.examples("e")[0].id == 501


@pytest.mark.parametrize("stored", ["1", "2"], indirect=True)
def test_a_killed_reader_of_an_old_gallery_leaves_no_copy(stored, tmp_path, monkeypatch):
    for name in ("TMPDIR", "SQLITE_TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path / "temporary"))
    (tmp_path / "temporary").mkdir()
    code = "import os, sys, dynfew; print(dynfew.Gallery(sys.argv[1]).classes()['a'], flush=True); "
    done = run_python(code + "os.kill(os.getpid(), 15)", stored / "gallery.sqlite")
    assert (done.stdout, done.returncode) == ("3\n", -15)
    assert not any((tmp_path / "temporary").iterdir())


def test_no_statement_needs_a_newer_sqlite_than_3_34():
    newer = re.compile(r"DROP COLUMN|\bRETURNING\b|\bSTRICT\b|MATERIALIZED|->>|(RIGHT|FULL) JOIN")
    sources = [*Path(schema.__file__).parent.glob("*.py")]
    assert len(sources) > 5 and not [
        file.name for file in sources if newer.search(file.read_text())
    ]
