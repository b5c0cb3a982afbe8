"""Labels and photos leave a gallery: as a table, folders or a copy, or into another one."""

import csv
import os

import numpy as np
import pytest

from dynfew import DynfewError, Gallery
from dynfew.backbones.embedder import Embedder
from tests.conftest import CLASSES
from tests.helpers import picture, write_classes
from tests.test_gallery import shares

ODD = "=a/b:\x1b[31m"


@pytest.fixture
def varied(tmp_path, model):
    """With photos that are there, gone, in memory, cut from a box, and strangers."""
    root = write_classes(tmp_path / "secret", {"a": 3, "a b": 2})
    picture(0, 2).save(
        root / "a/2.png", "JPEG"
    )  # Unlike a small PNG, it is stored as another file.
    (gallery := Gallery(tmp_path / "varied.gallery")).enroll(root, model=model)
    gallery.enroll([picture(7, 0), picture(7, 1, (300, 200))], ODD, strangers=picture(8, 0))
    (root / "boxes.csv").write_text("path,label,x1,y1,x2,y2\na/1.png,a/part,10,4,38,30")
    gallery.enroll(root / "boxes.csv")
    (root / "a/2.png").unlink()
    return gallery


def contents(gallery):
    return [gallery.examples(label) for label in gallery.classes()], gallery.history()


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("format", ["csv", "folders"])
def test_enrolling_an_export_back_changes_nothing(varied, tmp_path, format, sync):
    before = contents(varied)
    done = varied.enroll(varied.export(tmp_path / "out", format=format), sync=sync)
    assert (done.added, done.conflicts, done.unreadable) == (0, [], []) and done.unchanged >= 8
    assert contents(varied) == before


def test_the_table_is_stable_and_stays_text(varied, tmp_path, cli):
    cli("export", f"--gallery={varied.path}", "--format=csv", f"--output={tmp_path}/t.csv")
    text = (tmp_path / "t.csv").read_text("utf-8-sig")
    rows = [*csv.DictReader(text.splitlines())]
    assert [row["label"] for row in rows] == [
        *["'=a/b:\\x1b[31m"] * 2,
        *"aaa",
        "a b",
        "a b",
        "a/part",
        "",
    ]
    assert [rows[7][key] for key in ("path", "xmin", "source")] == [
        "secret/a/1.png",
        "10",
        "secret/boxes.csv",
    ]
    assert rows[8]["role"] == "strangers"
    varied.relabel("a", "z")
    varied.relabel("z", "a")
    assert varied.export(tmp_path / "t.csv", format="csv").read_text("utf-8-sig") == text
    (tmp_path / "t.csv").write_text(text.replace("a/0.png,a,", "a/0.png,a b,"), "utf-8")
    assert varied.enroll(tmp_path / "t.csv", sync=True).relabelled == 1
    with pytest.raises(DynfewError, match="not written by dynfew"):
        varied.export(tmp_path / "secret/boxes.csv", format="csv")
    assert (
        "\x1b"
        not in cli(
            "predict",
            f"--gallery={varied.path}",
            "--format=csv",
            varied.export(tmp_path / "f", format="folders"),
        ).out
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a/0.png,a,", "a/0.png,a b,"),
        ("a/0.png,a,ordinary", "a/0.png,a,strangers"),
        ("a/0.png,a,ordinary", "a/0.png,a,defect"),
        ("ordinary,10,4,", "ordinary,12,4,"),
        ("a/0.png,a,ordinary,,,,", "a/0.png,a,ordinary,1,1,9,9"),
        (",check\n", ",check\nsecret/new.png,a,,,,,,,,,\n"),
        (",check\n", ",check\n,a,,,,,,,,Typed,\n"),
        (",check\n", ",check,notes\n,a,,,,,,,,,,Typed\n"),
        ("a/1.png,c,", "a/1.png,a,"),
    ],
    ids=["label", "role", "defect", "box", "new box", "row", "description", "column", "back"],
)
def test_a_table_is_not_exported_over_the_users_edits(varied, tmp_path, old, new):
    table = varied.export(tmp_path / "t.csv", format="csv")
    varied.relabel("a b", "c")
    varied.relabel("a", "c", [varied.examples("a")[1].id])
    varied.relabel("a/part", "d")
    text = varied.export(table, format="csv").read_text("utf-8-sig")
    table.write_text(edited := text.replace(old, new), "utf-8")
    with pytest.raises(DynfewError, match=r"may be an edit|column of yours"):
        varied.export(table, format="csv")
    assert table.read_text("utf-8") == edited


def test_a_table_without_edits_is_replaced_after_any_change(varied, tmp_path):
    table = varied.export(tmp_path / "t.csv", format="csv")
    varied.relabel("a", "a b", [varied.examples("a")[0].id])
    varied.remove("a")
    assert ",a," not in varied.export(table, format="csv").read_text("utf-8")


def test_no_edit_of_an_exported_table_is_passed_over(varied, tmp_path, caplog):
    table = varied.export(tmp_path / "t.csv", format="csv")
    text = table.read_text("utf-8-sig")
    for old, new, message in (
        (",strangers,", ",stranger,", "the role on line"),
        ("a/0.png,a,ordinary,,,,", "a/0.png,a,ordinary,1,1,9,9", "the box on line"),
    ):
        table.write_text(text.replace(old, new), "utf-8")
        with pytest.raises(DynfewError, match=message):
            varied.enroll(table, sync=True)
    picture(0, 9).save(new := tmp_path / "secret/new.png")
    rows = [row for row in text.splitlines() if "a b/0.png" not in row]
    table.write_text("\n".join([*rows, f"{new},a"]), "utf-8")
    done = varied.enroll(table, sync=True)
    assert (done.added, done.removed) == (1, 0) and "1 example(s) are not in" in caplog.text
    assert "secret/new.png,a," in varied.export(table, format="csv").read_text("utf-8")


def test_folders_hold_the_originals_and_give_a_new_gallery_the_same_labels(varied, tmp_path, model):
    out = varied.export(tmp_path / "out", format="folders")
    assert (out / "a/0.png").read_bytes() == (tmp_path / "secret/a/0.png").read_bytes()
    (new := Gallery(tmp_path / "new")).enroll(out, model=model)
    assert new.classes() == varied.classes() and len([*out.glob("_unknown/*")]) == 1
    with pytest.raises(DynfewError, match="not empty"):
        varied.export(out, format="folders")


def test_a_merge_embeds_nothing_reports_conflicts_and_is_undone(gallery, varied, monkeypatch):
    monkeypatch.setattr(Embedder, "of_pixels", None)
    done = gallery.enroll(varied.path)
    # The first photos of `a` and `a b` are those of two classes that the gallery has.
    assert (done.added, done.strangers, len(done.conflicts)) == (5, 1, 3)
    assert gallery.classes() == CLASSES | {"a": 2, ODD: 2, "a/part": 1}
    assert gallery.examples("a/part")[0][2:] == varied.examples("a/part")[0][2:]
    assert gallery.enroll(gallery.path).added == 0
    gallery.undo()
    assert (gallery.classes(), gallery.summary().strangers) == (CLASSES, 0)


def test_a_merge_makes_a_gallery_or_embeds_for_another_backbone(varied, tmp_path, backbone):
    same, other = Gallery(tmp_path / "same"), Gallery(tmp_path / "other")
    same.enroll(varied.path)
    np.testing.assert_array_equal(shares(same), shares(varied))
    assert other.enroll(varied.path, backbone=backbone).unreadable == []
    assert other.classes() == varied.classes() and other.enroll(varied.path).added == 0


@pytest.mark.parametrize("format", ["gallery", "csv"])
def test_a_merge_is_an_inspection_only_if_its_source_was_meant_as_one(tmp_path, model, format):
    root = write_classes(tmp_path / "photos", {"a": 3, "b": 3, "c": 3})
    for name, meant in (("lone", None), ("products", True)):
        source, target = Gallery(tmp_path / name), Gallery(tmp_path / f"from-{name}")
        source.enroll([root / "a", root / "b"][: 1 + bool(meant)], model=model, inspection=meant)
        target.enroll(source.export(tmp_path / f"{name}.{format}", format=format), model=model)
        assert target.summary().kind == ("inspection" if meant else "classifier")
    (lone := Gallery(tmp_path / "from-lone")).enroll(root / "c")
    assert lone.summary().kind == "classifier"
    with pytest.raises(DynfewError, match="--noinspection"):
        Gallery(tmp_path / "from-products").enroll(root / "c")


def test_a_copy_to_hand_on_answers_alike_and_names_no_folder(varied, tmp_path):
    (tmp_path / "secret/a/1.png").rename(tmp_path / "secret/a b/moved.png")
    varied.enroll(tmp_path / "secret/a b", sync=True)
    copy = varied.export(tmp_path / "out/copy.gallery", format="gallery")
    assert b"secret" in varied.path.read_bytes() and os.listdir(copy.parent) == [copy.name]
    assert b"secret" not in copy.read_bytes() and tmp_path.name.encode() not in copy.read_bytes()
    np.testing.assert_array_equal(shares(Gallery(copy)), shares(varied))


def test_a_notebook_shows_pictures_and_labels_as_text(gallery):
    gallery.relabel("d", "<b>d")
    [answer] = gallery.predict(picture(3, 90))
    for page in (answer._repr_html_(), gallery._repr_html_()):
        assert "<img src=" in page and "&lt;b&gt;d" in page and "<b>" not in page
    assert "image" not in answer.as_dict()
