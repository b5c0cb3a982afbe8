"""Inspections: what keeps one an inspection, its products and defects, and real parts."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from dynfew import DynfewError, Gallery
from dynfew.sources.folders import read_classes
from dynfew.sources.inspection import parts_in
from tests.helpers import picture, write_classes

SPOT = 42, 6, 74, 38


def part(kind, variant, flaw=None):
    image = Image.blend(*(picture(1 + kind, x, (80, 80)) for x in (90, 200 + variant)), 0.5)
    if flaw:
        ImageDraw.Draw(image).rectangle(SPOT, flaw)
    return image


def parts(kind, variants=range(8), flaw=None):
    return [part(kind, variant, flaw) for variant in variants]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, model):
    gallery = Gallery(tmp_path_factory.mktemp("inspection") / "g")
    gallery.enroll(parts(0), "good", model=model)
    return gallery


@pytest.fixture
def line(fitted, tmp_path):
    return Gallery(shutil.copy(fitted.path, tmp_path / "line.gallery"))


def test_a_refused_part_is_never_called_good_and_only_its_heat_is_hot(fitted, tmp_path):
    answers = fitted.predict(
        [*parts(0, range(20, 30)), *parts(0, [30], "black")], report=tmp_path / "r.html"
    )
    *good, bad = answers
    assert sum((x.verdict, x.label) == ("good", "good") for x in good) >= 8
    assert (bad.verdict, bad.label, bad.product, bad.known) == (
        "defective",
        "defective",
        "good",
        False,
    )
    assert bad.probability > 0.9 and bad.confidence > 0.9
    assert np.median([x.heat_map.max() for x in good]) < 0.7 < 0.95 < bad.heat_map.max()
    left, top, right, bottom = np.multiply(bad.spot, 80)
    assert (
        left < 66
        and right > 50
        and top < 30
        and bottom > 14
        and (right - left) * (bottom - top) < 2000
    )
    assert "11 photos: " in (tmp_path / "r.html").read_text()


def test_a_new_class_stops_until_the_user_says_what_it_is(line, tmp_path):
    before = line.path.read_bytes()
    with pytest.raises(DynfewError, match=r"--inspection.*--defects.*--noinspection"):
        line.enroll(parts(1), "nut")
    with pytest.raises(DynfewError, match="--defects"):
        line.relabel("good", "burnt", [line.examples("good")[0].id])
    assert line.path.read_bytes() == before
    line.enroll(parts(1), "nut", inspection=False, fit=False)
    assert line.summary().kind == "classifier"
    line.undo()
    assert line.summary().kind == "inspection"
    line.relabel("good", "bolt")
    with pytest.raises(DynfewError, match="nothing was changed"):
        line.enroll(parts(0, [9], "black"), "bad")


def test_classes_that_come_one_at_a_time_end_as_a_classifier(tmp_path, model):
    gallery = Gallery(tmp_path / "g")
    for kind, label in enumerate(("golden_retriever", "bad")):
        gallery.enroll(parts(kind), label, model=model, fit=False)
    assert gallery.summary().kind == "classifier"
    with pytest.raises(DynfewError, match="only an inspection"):
        gallery.enroll(defects=parts(0, [9], "black"))


def test_a_classifier_may_have_one_class(tmp_path, model):
    gallery = Gallery(tmp_path / "g")
    gallery.enroll([picture(0, n) for n in range(5)], "good", model=model, inspection=False)
    member, stranger = gallery.predict([picture(0, 90), picture(1, 90)])
    assert (member.known, stranger.verdict, stranger.label) == (True, "none", "good")


def test_each_product_is_inspected_as_it_would_be_alone(line):
    queries = [*parts(0, range(20, 24)), *parts(0, [30], "black")]
    alone = line.predict(queries)
    line.enroll(parts(1), "nut", inspection=True)
    together = line.predict([*queries, *parts(1, [20]), *parts(1, [30], "white")], "nut")
    assert [x.known_probability for x in together[:5]] == pytest.approx(
        [x.known_probability for x in alone], abs=0.02
    )
    assert [(x.product, x.label) for x in together[-2:]] == [("nut", "nut"), ("nut", "defective")]
    assert [x.match_probability > 0.5 for x in together] == [False] * 5 + [True, False]
    with pytest.raises(DynfewError, match="nothing was changed"):
        line.enroll(parts(2), "washer")


@pytest.fixture
def mvtec(tmp_path):
    (mask := Image.new("L", (80, 80))).paste(255, SPOT)
    files = {f"train/good/{n}.png": x for n, x in enumerate(parts(0))}
    files |= {f"test/good/{n}.png": x for n, x in enumerate(parts(0, range(20, 26)))}
    for n, (kind, flaw) in enumerate([("hole", "black"), ("paint", "white")] * 3):
        files |= {
            f"test/{kind}/{n}.png": part(0, 30 + n, flaw),
            f"ground_truth/{kind}/{n}_mask.png": mask,
        }
    for name, image in files.items():
        (tmp_path / "set/bolt" / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / "set/bolt" / name)
    return tmp_path / "set"


def test_defects_name_their_kind_and_unseen_kinds_are_still_caught(line, mvtec, tmp_path, cli):
    done = cli("enroll", f"--gallery={line.path}", f"--defects={mvtec}/bolt/test/hole")
    assert "3 added to the defects" in done.out
    assert (line.classes(), line.defects()) == ({"good": 8}, {"hole": 3})
    assert line.examples("hole")[0].box == pytest.approx(np.divide(SPOT, 80))
    answers = line.predict([part(0, 50, "black"), part(0, 51, "white"), part(0, 52)])
    assert [(x.label, x.verdict) for x in answers[:2]] == [
        ("hole", "defective"),
        ("defective",) * 2,
    ]
    assert answers[2].known and answers[0].nearest[0].label == "hole"
    assert line.sort(mvtec / "bolt/test/hole", tmp_path / "sorted") == {"_defects/hole": 3}
    table = line.export(tmp_path / "t.csv", format="csv")
    (merged := Gallery(tmp_path / "merged")).enroll(line.path)
    assert (merged.defects(), merged.summary().kind) == ({"hole": 3}, "inspection")
    assert line.enroll(table, sync=True).unchanged == 11
    for wrong in ({"images": part(0, 60), "label": "hole"}, {"inspection": False}):
        with pytest.raises(DynfewError, match="defect"):
            line.enroll(**wrong)
    line.undo()
    assert line.defects() == {} and line.redo() and line.remove("hole") == 3


def test_mvtecs_layout_is_enrolled_and_evaluated(mvtec, tmp_path, model, cli):
    (gallery := Gallery(tmp_path / "g")).enroll(mvtec / "bolt", model=model)
    assert gallery.classes() == {"good": 8}
    words = f"--gallery={gallery.path}", f"--data={mvtec}", f"--report={tmp_path}/r.html"
    audit = json.loads(cli("evaluate", *words, "--format=json").out)
    figures = audit["products"]["good"]
    assert (figures["good"], figures["defects"], audit["members"], audit["strangers"]) == (6,) * 4
    assert (figures["auroc"], figures["defects_passed"], figures["heat_on_defect"]) == (1, 0, 1)
    assert "By product" in cli("evaluate", *words).out and gallery.evaluate()["members"] == 8
    assert gallery.enroll(defects=mvtec / "bolt/test", fit=False).defects == 6


def test_defects_are_taken_from_the_test_parts_of_a_whole_set(line, mvtec):
    shutil.copytree(mvtec / "bolt", mvtec / "nut")
    line.enroll(defects=mvtec, fit=False)
    assert (line.classes(), line.defects()) == ({"good": 8}, {"hole": 3, "paint": 3})


def test_evaluate_leaves_out_other_products_and_reports_refused_good_parts(line, mvtec, tmp_path):
    line.relabel("good", "bolt")
    part(0, 70, "black").save(mvtec / "bolt/test/good/9.png")
    (mvtec / "nut/test/good").mkdir(parents=True)
    part(1, 0).save(mvtec / "nut/test/good/0.png")
    audit = line.evaluate(mvtec, report=tmp_path / "r.html")
    assert (audit["members"], audit["strangers"]) == (7, 6)
    assert "<th>defective</th>" in (tmp_path / "r.html").read_text()
    assert "are defects" in audit["budget"]["summary"][0]


def test_copies_of_a_held_out_photo_count_once(fitted, tmp_path):
    (tmp_path / "good").mkdir()
    for number in range(4):
        part(0, 20 + number // 3).save(tmp_path / f"good/{number}.png")
    assert fitted.evaluate(tmp_path)["members"] == 2


def test_good_parts_may_lie_in_subfolders(tmp_path):
    expected = {
        "good/monday": None,
        "golden_stain": "golden_stain",
        "enrolment_rejects": "enrolment_rejects",
        "golden_delicious/rot": "rot",
        "not_good": "not_good",
        "bolt": None,
        "normal/test/dent": "dent",
        "bolt/test/ok": None,
        "bolt/june/test/ok": None,
    }
    for folder in expected:
        (tmp_path / folder).mkdir(parents=True)
        part(0, 0).save(tmp_path / folder / "0.png")
    found = parts_in(tmp_path, ["bolt", "normal"], {"good_folder": "OK"})
    assert {x.file.parent.relative_to(tmp_path).as_posix(): x.defect for x in found} == expected


def test_one_name_is_never_both_a_product_and_a_defect(tmp_path, model):
    for kind, flaw in (("sound", None), ("faulty", "black")):
        (tmp_path / kind / "bolt").mkdir(parents=True)
        part(0, 0, flaw).save(tmp_path / kind / "bolt/0.png")
    with pytest.raises(DynfewError, match="both good parts and defects"):
        Gallery(tmp_path / "g").enroll(
            tmp_path / "sound", defects=tmp_path / "faulty", model=model, inspection=True
        )


def test_a_table_turns_a_product_into_a_defect(line, tmp_path):
    line.enroll(parts(0, range(2), "black"), "slip", inspection=True, fit=False)
    text = (table := line.export(tmp_path / "t.csv", format="csv")).read_text("utf-8")
    table.write_text(text.replace("slip,good", "slip,defect"), "utf-8")
    with pytest.raises(DynfewError, match="no kind of defect"):
        line.enroll(table, sync=True)
    table.write_text(text.replace("slip,good", "burnt,defect"), "utf-8")
    line.enroll(table, sync=True, fit=False)
    assert (line.classes(), line.defects()) == ({"good": 8}, {"burnt": 2})


def test_an_undone_first_enrolment_takes_its_flags_along(tmp_path, model):
    gallery = Gallery(tmp_path / "g")
    gallery.enroll(parts(0), "bolt", model=model, inspection=True, max_error=0.3, fit=False)
    gallery.undo()
    gallery.enroll(parts(1, [0]), "wren", fit=False)
    gallery.enroll(parts(2, [0]), "robin", fit=False)
    assert (gallery.summary().kind, gallery.summary().max_error) == ("classifier", 0.05)


@pytest.mark.parametrize("was_product", [True, False])
def test_only_a_product_comes_back_as_a_product(line, was_product):
    line.enroll(parts(1, range(2)), "nut", inspection=was_product, fit=False)
    line.undo()
    line.enroll(max_error=0.02, fit=False)
    if not was_product:
        with pytest.raises(DynfewError, match="from a classifier"):
            line.redo(force=True)
        line.enroll(inspection=False, fit=False)
    line.redo(force=True)
    assert line.classes() == {"good": 8, "nut": 2}
    assert (line.summary().kind == "inspection") == was_product


def test_undone_products_bring_their_kind_back_after_another_change(tmp_path, model):
    gallery = Gallery(tmp_path / "g")
    products = write_classes(tmp_path / "products", {"bolt": 2, "nut": 2})
    gallery.enroll(products, model=model, inspection=True, fit=False)
    gallery.undo()
    gallery.enroll(max_error=0.02, fit=False)
    gallery.redo(force=True)
    assert (gallery.summary().kind, gallery.classes()) == ("inspection", {"bolt": 2, "nut": 2})


def test_classes_become_products_only_by_force(tmp_path, model, cli):
    word = f"--gallery={tmp_path / 'g'}"
    write_classes(tmp_path / "parts", {"bad": 2, "good": 2})
    assert (
        "--defects"
        in cli("enroll", word, "--inspection", tmp_path / "parts", f"--model={model}").err
    )
    assert "--inspection" in cli("enroll", word, tmp_path / "parts/bad", f"--model={model}").err
    refused = cli("enroll", word, "--inspection", tmp_path / "parts/good")
    assert refused.status == 1 and "'bad' would become products" in refused.err
    assert "of 'bad'" in cli("enroll", word, "--inspection", "--force").err
    said = cli("enroll", f"{word}2", tmp_path / "parts/good", f"--model={model}").err
    assert "is an inspection" in said and "--noinspection" in said


def test_galleries_of_different_kinds_do_not_merge(line, gallery, tmp_path):
    for into, other in ((line, gallery), (gallery, line)):
        table = other.export(tmp_path / f"{other.path.stem}.csv", format="csv")
        for source in (other.path, table):
            with pytest.raises(DynfewError, match="does not merge"):
                into.enroll(source)


def test_a_merge_speaks_only_for_its_own_products(line, tmp_path):
    (tmp_path / "nut").mkdir()
    part(1, 0).save(tmp_path / "nut/0.png")
    with pytest.raises(DynfewError, match="'nut' is new"):
        Gallery(tmp_path / "new").enroll([line.path, tmp_path / "nut"])


@pytest.mark.parametrize("inspection", [True, False])
def test_a_flags_kind_stays_while_there_is_no_class(line, gallery, tmp_path, model, inspection):
    new = Gallery(tmp_path / "new")
    new.enroll(strangers=parts(1, [0]), inspection=inspection, model=model, fit=False)
    with pytest.raises(DynfewError, match="does not merge"):
        new.enroll((gallery if inspection else line).path)


def test_classes_that_come_back_do_not_overrule_a_later_flag(tmp_path, model):
    (gallery := Gallery(tmp_path / "g")).enroll(parts(0, [0]), "bolt", model=model, fit=False)
    gallery.enroll(parts(1, [0]), "nut", fit=False)
    gallery.undo()
    gallery.enroll(inspection=True, force=True, fit=False)
    gallery.remove("bolt")
    with pytest.raises(DynfewError, match="from a classifier"):
        gallery.redo(force=True)


def test_no_way_round_makes_faulty_parts_good(line):
    with pytest.raises(DynfewError, match="--defects"):
        line.relabel("good", "defective")
    line.enroll(defects=parts(0, [9], "black"), label="hole", fit=False)
    with pytest.raises(DynfewError, match="no kind of defect"):
        line.relabel("hole", "Good")
    line.undo()
    line.enroll(parts(1), "nut", inspection=False, fit=False)
    with pytest.raises(DynfewError, match="from an inspection"):
        line.redo(force=True)


@pytest.mark.parametrize("role", ["strangers", "defects"])
def test_a_counter_example_or_a_defect_is_refused_however_good_it_looks(line, role):
    passed = next(x for x in parts(0, range(20, 30)) if line.predict(x)[0].known)
    line.enroll(**{role: passed})
    assert line.predict(passed)[0].verdict == "defective"


def test_a_defects_box_counts_at_once_stays_and_goes_with_its_role(line, tmp_path):
    part(0, 30, "black").save(tmp_path / "a.png")
    line.enroll(defects=tmp_path / "a.png", label="hole")
    (tmp_path / "t.csv").write_text("path,label,x1,y1,x2,y2\na.png,hole,42,6,74,38")
    before = line.summary().state
    line.enroll(defects=tmp_path / "t.csv", fit=False)
    line.enroll(defects=tmp_path / "a.png", label="hole", fit=False)
    [defect] = line.examples("hole")
    assert line.summary().state != before and defect.box == pytest.approx(np.divide(SPOT, 80))
    assert [change.state for change in line.history(2)] == [before, line.summary().state]
    assert line.undo().description == "changed the box of 1 defect(s)"
    assert line.summary().state == before and line.undo() and line.redo() and line.redo()
    assert line.examples("hole") == [defect]
    folders = line.export(tmp_path / "out", format="folders")
    assert line.enroll(defects=folders / "_defects", fit=False).unchanged == 1
    line.relabel("hole", "good")
    assert not any(example.box for example in line.examples("good"))


def test_a_product_in_mvtecs_layout_has_its_folders_name(mvtec, tmp_path, model):
    (gallery := Gallery(tmp_path / "g")).enroll(mvtec, model=model, inspection=True, fit=False)
    assert gallery.classes() == {"bolt": 8}


def test_products_that_come_one_by_one_never_share_a_class_unasked(mvtec, tmp_path, model):
    for number, image in enumerate(parts(1, range(3))):
        (mvtec / "nut/train/good").mkdir(parents=True, exist_ok=True)
        image.save(mvtec / f"nut/train/good/{number}.png")
    gallery, both = Gallery(tmp_path / "g"), [mvtec / "bolt/train/good", mvtec / "nut"]
    with pytest.raises(DynfewError, match="bolt, nut would share"):
        gallery.enroll(both, model=model)
    gallery.enroll(both[0], model=model, fit=False)
    with pytest.raises(DynfewError, match="bolt, nut would share"):
        gallery.enroll(both[1])
    gallery.enroll(both[1] / "train", "good", fit=False)
    assert gallery.classes() == {"good": 11}
    gallery.undo()
    gallery.enroll(both, inspection=True, fit=False)
    assert gallery.enroll(both, sync=True, fit=False).unchanged == 11
    assert gallery.classes() == {"good": 8, "nut": 3}
    (mvtec / "bolt").rename(mvtec / "bolt 2")
    part(0, 9).save(mvtec / "bolt 2/train/good/9.png")
    gallery.enroll(mvtec / "bolt 2", inspection=True, fit=False)
    assert gallery.classes() == {"good": 9, "nut": 3}
    for name in ("bolt 2", "nut"):
        Gallery(tmp_path / name).enroll(mvtec / name, model=model, fit=False)
    merged = Gallery(tmp_path / "merged")
    merged.enroll([tmp_path / "bolt 2", tmp_path / "nut"], inspection=True, fit=False)
    assert merged.classes() == {"bolt 2": 9, "nut": 3}


def test_a_classifier_that_loses_classes_stays_one(tmp_path, model):
    for name, kept in (("a", "wren"), ("b", "robin")):
        gallery = Gallery(tmp_path / name)
        for number, label in enumerate(labels := ("wren", "robin", "tit")):
            gallery.enroll(parts(number, [0]), label, model=model, fit=False)
        for label in {*labels} - {kept}:
            gallery.remove(label)
        (merged := Gallery(tmp_path / f"from {name}")).enroll(gallery.path, fit=False)
        assert gallery.summary().kind == merged.summary().kind == "classifier"
    gallery.remove("robin")
    gallery.enroll(parts(0, [0]), "good", fit=False)
    assert gallery.summary().kind == "classifier"


def test_parts_may_turn_freely_on_request(line):
    turned = [image.rotate(90 * (1 + n % 3)) for n, image in enumerate(parts(0, range(20, 29)))]
    assert sum(answer.known for answer in line.predict(turned)) <= 2
    line.enroll(rotation=True)
    assert sum(answer.known for answer in line.predict(turned)) >= 7


def test_good_folder_is_never_ignored_in_silence(tmp_path, model, caplog):
    photos, gallery = tmp_path / "photos", Gallery(tmp_path / "g")
    for kind, name in enumerate(["ok", "bent"]):
        (photos / name).mkdir(parents=True)
        for variant in range(4):
            part(kind, variant).save(photos / name / f"{variant}.png")
    for call in (
        lambda **layout: gallery.enroll(photos, model=model, **layout),
        lambda **layout: gallery.predict(photos, **layout),
        lambda **layout: read_classes(photos, layout),
    ):
        caplog.clear()
        call()
        assert "--good_folder" not in caplog.text
        call(good_folder="ok")
        assert "--good_folder does nothing" in caplog.text
