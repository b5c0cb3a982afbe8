"""Suggesting and sorting."""

import json
import os
import shutil

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import dynfew
from dynfew.labelling import picking
from dynfew.labelling.copying import Copier
from dynfew.model.classifier import Answers
from dynfew.sources.labels import folder_names, labels_of_folders
from tests.conftest import CLASSES
from tests.helpers import picture, run_python, write_classes


@pytest.fixture(scope="module")
def pile(tmp_path_factory):
    sizes = dict.fromkeys([*CLASSES, "new"], 10)
    return write_classes(tmp_path_factory.mktemp("pile"), sizes, first_variant=100)


def kinds(suggestions):
    return [os.path.basename(os.path.dirname(each.path)) for each in suggestions]


def test_first_suggestions_cover_the_classes(pile, backbone, cli):
    found = dynfew.suggest([pile, pile / "d"], 6, backbone=backbone)
    assert len({*kinds(found)}) >= 5 and all(each.index < 60 for each in found)
    done = cli("suggest", f"--backbone={backbone}", "--count=6", "--format=jsonl", pile)
    assert [*map(json.loads, done.out.splitlines())] == [
        {"path": s.path, "reason": s.reason} for s in found
    ]


def test_a_gallery_is_offered_a_class_that_it_lacks_and_nothing_that_it_has(enrolled, pile, photos):
    found = enrolled.suggest([pile, photos], 6)
    assert kinds(found)[0] == "new"
    assert all(each.path.startswith(str(pile)) and each.label in (*CLASSES, None) for each in found)
    assert enrolled.suggest(photos) == []


def test_a_new_class_is_claimed_only_of_refused_photos_and_a_weak_class_gets_a_photo():
    owners = np.repeat(np.arange(6), 10)
    shares = np.eye(3)[owners % 3] * 0.97 + 0.01
    shares[owners % 3 == 2] = 0.5, 0.05, 0.45  # The third class is taken for the first,
    shares[25] = 0.3, 0.05, 0.65  # in all photos but one.
    known = owners != 4

    def answer(rows):
        low = np.where(known[rows], 0.4, 0.1)  # As in any gallery of few examples.
        return Answers(shares[rows], known[rows], low, *[None] * 4)

    rows = np.eye(6)[owners] + np.random.default_rng(0).normal(0, 0.01, (60, 6))
    picks = picking.for_a_gallery(rows, 10, "abc", answer)
    assert {owners[x.row] for x in picks if "new class" in x.reason} == {4}
    assert [x[:2] for x in picks if "missed" in x.reason] == [
        (25, "likely c, a class that is often missed")
    ]


def test_a_pile_is_no_example_and_can_be_labelled_or_removed(gallery, pile):
    assert gallery.enroll(unlabelled=pile).unlabelled == gallery.summary().unlabelled == 60
    assert gallery.classes() == CLASSES and gallery.evaluate()["members"] == 34
    assert gallery.enroll(pile / "new", fit=False).added == 10
    assert gallery.summary().unlabelled == 50
    gallery.undo()
    assert (gallery.remove(unlabelled=True), gallery.classes()) == (60, CLASSES)


def test_sort_copies_without_harm_and_enrol_reads_it_back(gallery, pile, tmp_path):
    gallery.relabel("d", "../<d>")
    gallery.enroll(accept_rate=0.8)
    source, output = shutil.copytree(pile, tmp_path / "pile"), tmp_path / "pile/sorted"
    (output / "e").mkdir(parents=True)
    picture(4, 7).save(output / "e/100.png")
    before = {file: file.read_bytes() for file in source.rglob("*.png")}
    counts = gallery.sort(source, output)
    assert sum(counts.values()) == 60 and counts["_unknown"] and counts["%2E%2E/%3Cd%3E"] > 3
    assert gallery.sort(source, output) == counts and len([*output.rglob("*.png")]) == 61
    assert all(file.read_bytes() == data for file, data in before.items())
    labels = gallery.classes().keys()
    added = gallery.enroll(output, fit=False).added
    assert added == 61 - counts["_unknown"] - counts.get("_unsure", 0)
    assert gallery.classes().keys() == labels


def test_sorted_folders_give_back_labels_that_nest_or_look_escaped(gallery, pile, tmp_path, model):
    for old, new in {"2": "bird", "10": "bird/wren/young", "d": "a:b", "e": "a%3Ab"}.items():
        gallery.relabel(old, new)
    labels = {answer.label for answer in gallery.predict(pile) if answer.known}
    gallery.sort(pile, tmp_path / "sorted", min_probability=0)
    (new := dynfew.Gallery(tmp_path / "new")).enroll(tmp_path / "sorted", model=model)
    assert new.classes().keys() == labels == gallery.classes().keys()
    assert gallery.enroll(new.path).conflicts == [] == gallery.enroll(tmp_path / "sorted").conflicts


def test_sort_keeps_dates_takes_companions_and_counts_the_rest(enrolled, tmp_path, caplog):
    (pile := tmp_path / "pile").mkdir()
    picture(3, 90).save(pile / "a.jpg")
    picture(3, 91).save(pile / "clip.THM", "JPEG")
    for name in ("a.jpg.xmp", "a.MOV", "a.png.xmp", "clip.mov"):
        (pile / name).write_text(name)
    os.utime(pile / "a.jpg", (1_500_000_000,) * 2)
    write_classes(tmp_path / "out", {"d": 0})
    (tmp_path / "out/d/a.jpg").write_text("another")
    assert enrolled.sort(pile, tmp_path / "out", min_probability=0) == {"d": 1}
    assert {*os.listdir(tmp_path / "out/d")} == {"a.jpg", "a-2.jpg", "a-2.jpg.xmp", "a-2.MOV"}
    assert os.path.getmtime(tmp_path / "out/d/a-2.jpg") == 1_500_000_000
    assert "3 other file(s) were not copied" in caplog.text


@pytest.mark.parametrize("with_sidecars", ["ab", "a", "b"])
def test_a_sidecar_never_lands_beside_another_photo(enrolled, tmp_path, with_sidecars):
    photos = {"a": tmp_path / "pile/a/1.jpg", "b": tmp_path / "pile/b/1.jpeg"}
    for variant, (name, file) in enumerate(photos.items(), 90):
        file.parent.mkdir(parents=True)
        picture(3, variant).save(file)
        if name in with_sidecars:
            file.with_suffix(".xmp").write_text(name)
    for _ in range(2):
        enrolled.sort(tmp_path / "pile", tmp_path / "out", min_probability=0)
    sidecars = {x.stem: x.read_text() for x in tmp_path.glob("out/d/*.xmp")}
    assert sidecars == {{"a": "1", "b": "1-2"}[name]: name for name in with_sidecars}
    assert {x.name for x in tmp_path.glob("out/d/*g")} == {"1.jpg", "1-2.jpeg"}


def test_sorting_again_keeps_a_correction(enrolled, photos, tmp_path):
    assert enrolled.sort(photos / "d/0.png", tmp_path, min_probability=0) == {"d": 1}
    (tmp_path / "d").rename(tmp_path / "e")
    assert enrolled.sort(photos / "d/0.png", tmp_path, min_probability=0) == {"e": 1}
    assert os.listdir(tmp_path) == ["e"]
    (tmp_path / "e").rename(tmp_path / "backup")
    assert enrolled.sort(photos / "d/0.png", tmp_path, min_probability=0) == {"d": 1}


def test_a_file_that_cannot_be_written_is_named_and_the_rest_go_on(enrolled, photos, tmp_path, cli):
    (tmp_path / "d").touch()
    done = cli(
        "sort", f"--gallery={enrolled.path}", f"--output={tmp_path}", photos / "d", photos / "e"
    )
    assert done.status == 1 and "cannot copy" in done.err and len(os.listdir(tmp_path / "e")) == 5


def test_files_of_one_name_are_each_looked_for_once(tmp_path, monkeypatch):
    looks = []
    monkeypatch.setattr(os.path, "lexists", lambda x: looks.append(x) or os.path.exists(x))
    for _ in range(2):
        copier = Copier()
        for number in range(200):
            copier.put(str(number).encode(), tmp_path / "a.jpg")
    assert len(os.listdir(tmp_path)) == 200 and len(looks) == 400


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="elsewhere a hidden file stays")
def test_a_kill_while_copying_leaves_no_file(tmp_path):
    code = """import os, pathlib, sys; from dynfew.labelling.copying import Copier
os.link = lambda *_, **__: os.kill(os.getpid(), 9)
Copier().put(b"photo", pathlib.Path(sys.argv[1], "a.jpg"))"""
    assert run_python(code, tmp_path).returncode == -9 and not os.listdir(tmp_path)


@hypothesis.given(st.sets(st.text("aA/\\.: _%2E\0é", min_size=1, max_size=6) | st.just("nul")))
@hypothesis.example({"Brain", "brain", "BRAIN", "other~2"})
def test_folder_names_are_safe_and_distinct(labels):
    names = folder_names(labels).values()
    assert labels_of_folders(names) == {name: x for x, name in folder_names(labels).items()}
    assert len({name.casefold() for name in names}) == len(labels)
    for part in (part for name in names for part in name.split("/")):
        assert part[0] not in "._ " and part[-1] not in ". " and part != "nul"
        assert not {*part} & {*"\\:\0"}
