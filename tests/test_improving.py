"""Comparing two galleries, the learning curve, and the loop of docs/improving.md."""

import base64
import contextlib
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dynfew
from dynfew import DynfewError, Gallery
from dynfew.gallery import curve
from dynfew.gallery.audit import Answer
from dynfew.gallery.audit import Tested as Answered
from dynfew.gallery.comparison import compare
from dynfew.images.reading import digest
from dynfew.labelling.review.session import Session
from dynfew.settings import Targets
from tests.conftest import CLASSES
from tests.helpers import encode, picture, write_classes
from tests.test_serve import ask, eventually, served

PAGE = Path(__file__).parent.parent / "docs/improving.md"


def compared(pairs):
    """From counts by "own other" outcomes: R and W are sure, r and w are not; right and wrong."""
    outcomes = [key.split() for key, count in pairs.items() for _ in range(count)]

    def answer(number, mark):
        verdict = "sure" if mark.isupper() else "unsure"
        return Answer({"label": "r"}, mark.lower(), 1, True, verdict, 1, Path(str(number)))

    sides = (
        Answered([answer(n, x[side]) for n, x in enumerate(outcomes)], [], {}) for side in (0, 1)
    )
    return compare(*sides, "old", Targets())


@pytest.mark.parametrize(
    ("pairs", "fault"),
    [
        ({"R R": 100}, None),
        ({"R R": 100, "w r": 4}, None),
        ({"R R": 100, "w r": 5}, "names fewer"),
        ({"R R": 100, "w r": 12, "r w": 8}, None),
        ({"R R": 100, "W w": 15}, "beyond the budget"),
        ({"R R": 500, "W w": 15}, None),
        ({"R r": 10, "W w": 10}, "beyond the budget"),
        ({"R R": 100, "r R": 20}, "fewer of its answers are sure"),
        ({"R R": 100, "r R": 20, "w W": 20}, None),
        ({"R R": 100, "r R": 20, "r w": 20}, None),
        ({"r r": 9}, None),
    ],
)
def test_only_a_clear_loss_is_worse(pairs, fault):
    found = compared(pairs)
    assert found["is_worse"] == bool(fault) and (fault or "not clearly") in found["summary"][-1]
    json.dumps(found, allow_nan=False)


def test_the_interval_is_paired():
    """Wald's for paired shares. Unpaired, it would be over twice as wide."""
    found = compared({"R R": 1000, "w w": 800, "R w": 130, "w R": 70})["accuracy"]
    assert (found["this"], found["other"]) == pytest.approx((0.565, 0.535))
    half = 1.96 * np.sqrt(200 - 60**2 / 2000) / 2000
    assert found["interval"] == pytest.approx([0.03 - half, 0.03 + half], abs=1e-3)


@pytest.fixture
def held(tmp_path):
    return write_classes(tmp_path / "held", dict.fromkeys([*CLASSES, "odd"], 8), first_variant=200)


def test_a_lost_class_fails_the_command_and_shows_in_the_report(gallery, enrolled, held, cli):
    gallery.relabel("d", "<b>")
    words = f"--gallery={gallery.path}", f"--against={enrolled.path}", f"--data={held}"
    done = cli("evaluate", *words, "--format=json", f"--report={held.parent}/r.html")
    found = json.loads(done.out)["against"]
    assert (done.status, found["members"], found["strangers"]) == (1, 40, 8)
    assert found["accuracy"]["other"] == enrolled.evaluate(held)["accuracy"]
    assert found["accuracy"]["this"] == pytest.approx(found["accuracy"]["other"] - 0.2)
    first = {(x["label"], x["predicted"], x["other_predicted"]) for x in found["changed"][:8]}
    assert first == {("d", "<b>", "d")} and "clearly worse" in done.err
    page = (held.parent / "r.html").read_text("utf-8")
    shown = page[page.index("Changed answers") :].partition("</section>")[0]
    assert shown.count("<img") == len(found["changed"]) and "gallery: &lt;b&gt;" in shown
    assert not enrolled.evaluate(held, against=gallery.path)["against"]["is_worse"]


def test_what_either_gallery_has_seen_is_left_out(gallery, enrolled, held, training_data):
    gallery.enroll(held / "d/200.png", "d", strangers=held / "odd/200.png")
    gallery.enroll(unlabelled=held / "e/200.png")
    shutil.copytree(training_data / "kind 0", held / "trained on")
    for one, other in ((gallery, enrolled), (enrolled, gallery)):
        found = one.evaluate(held, against=other.path)
        for figures in (found, found["against"]):
            assert (figures["members"], figures["strangers"]) == (38, 7)


def test_what_cannot_be_compared_or_halved_stops(enrolled, held, photos, model, tmp_path):
    (line := Gallery(tmp_path / "line")).enroll(photos / "d", "good", model=model)
    for gallery, options, message in (
        (enrolled, {"against": enrolled.path}, "--data"),
        (enrolled, {"against": tmp_path / "none", "data": held}, "no gallery"),
        (enrolled, {"against": "", "data": held}, "is empty"),
        (enrolled, {"against": line.path, "data": held}, "cannot be compared"),
        (enrolled, {"against": enrolled.path, "data": photos}, "new to"),
        (enrolled, {"against": enrolled.path, "data": held, "set_threshold": True}, "--against"),
        (enrolled, {"curve": True, "data": held / "odd"}, "of the gallery's classes"),
        (line, {"curve": True}, "for a classifier"),
    ):
        with pytest.raises(DynfewError, match=message):
            gallery.evaluate(**options)
    found = line.evaluate(held, against=line.path, good_folder="d")["against"]
    assert (found["members"], found["changed"], found["is_worse"]) == (8, [], False)


def test_the_curve_ends_at_the_gallery_itself(enrolled, held):
    found = enrolled.evaluate(held, curve=True, report=held.parent / "r.html")
    first, *_, last = found["curve"]["points"]
    assert (first["examples"], first["automatic"], last["examples"]) == (1, 0, 7)
    expected = found["accuracy"], found["budget"]["automatic"]
    assert (last["accuracy"], last["automatic"]) == pytest.approx(expected)
    assert (held.parent / "r.html").read_text("utf-8").count("<circle") == 12


def test_no_fit_of_the_curve_is_asked_about_its_own_photos(enrolled):
    learner = enrolled._predictor().contents().learner
    asked = []
    for rows, test in curve._splits(learner, None):
        own = learner.given.vector[learner.originals[rows]]
        assert not (own[:, None] == test.photos.vector).all(2).any()
        assert {*learner.owners[curve._halved(learner.owners, rows, 5, 0)]} == {*range(5)}
        asked += [*test.truth]
    assert len(asked) == sum(count for count in CLASSES.values() if count > 1)


def test_the_advice_names_a_look_alike_and_the_smallest_classes(gallery, held):
    for variant in range(300, 308):
        picture(2, variant).save(held / f"odd/{variant}.png")
    found = gallery.evaluate(held, curve=True)["curve"]
    assert found["remedies"][0] == "strangers" and "turn away odd" in found["summary"][0]
    assert {*found["needs_photos"]} == {"2", "10"}
    assert not {"names", "train"} & {*found["remedies"]}


def test_the_page_goes_round_the_loop(enrolled, backbone, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    shutil.copy(enrolled.path, "birds.gallery")
    Gallery("birds.gallery").remove("e")  # Its photos come as a new class.
    kinds = [*CLASSES, None]
    truth = {encode(picture(k, n)): x for k, x in enumerate(kinds) for n in range(200, 230)}
    blank = encode(Image.new("RGB", (9, 9)))
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", PAGE.read_text("utf-8")))
    lines = script.replace("\\\n", "").replace("&&", "\n").splitlines()

    def answers(photos):
        rows = [{"b64": base64.b64encode(photo).decode()} for photo in photos]
        return [x["label"] for x in ask(address, body={"instances": rows})[1]["predictions"]]

    with contextlib.ExitStack() as stack:
        for program, *words in (shlex.split(line, comments=True) for line in lines):
            flags = dict(word[2:].split("=") for word in words if "=" in word)
            if program != "dynfew":
                {"cp": shutil.copy, "mv": shutil.move}[program](*words)
            elif words[0] == "serve":
                gallery = Gallery(flags.pop("gallery"))
                address = stack.enter_context(served(gallery, **flags, keep_share=0.4))
                for start in range(0, len(truth), 30):
                    assert "e" not in answers([*truth][start : start + 30])
                answers([blank])  # Photos are kept in order.
                eventually(lambda: any(Path("kept").glob(f"*/{digest(blank)}.*")))
            elif words[0] == "review":
                pile = dynfew.list_images(words[-1])
                session = Session(Gallery(flags["gallery"]), pile, backbone)
                labels = [truth.get(file.read_bytes()) for file in session.photos]
                for label in (x for x in kinds if x in labels):
                    own = [index for index, each in enumerate(labels) if each == label]
                    session.label("", own, label or "", "class" if label else "stranger", ())
                session.close()
            else:
                done = cli(*words)
                assert done.status == 0, done.err
        eventually(lambda: answers([encode(picture(4, 90))]) == ["e"])
    strangers = Gallery("test.gallery").summary().strangers
    assert f"and {strangers} stranger(s) new to both" in done.out and strangers
    assert re.search(r"accuracy: .* interval \+", done.out) and Path("previous.gallery").exists()
