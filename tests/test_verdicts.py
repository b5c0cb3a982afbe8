"""Verdicts, the error budget, counter-examples and near copies."""

import dataclasses
import itertools
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.stats import beta
from sklearn.datasets import load_digits

import dynfew
from dynfew import DynfewError
from dynfew.base.arrays import unit
from dynfew.features import Features
from dynfew.model.calibration.budget import Stream
from dynfew.model.classes.background import Background
from dynfew.model.classifier import SURE
from dynfew.model.fitting import fit, learner_of
from dynfew.settings import Targets
from experiments.measures import auroc
from tests.conftest import CLASSES
from tests.helpers import encode, picture, write_classes
from tests.test_classifier import INPUTS, draw, fitted

OTHERS = [picture(60, variant) for variant in range(3)]


def sure_and_wrong(targets, shots=6, noise=1.7):
    """In a stream with the targets' share of strangers, over ten galleries."""
    found = []
    for seed in range(10):
        examples, owners = draw([shots] * 16, noise=noise, seed=seed)
        queries, truth = draw([40] * 16, noise=noise, seed=seed, draw=1)
        learner = learner_of(examples.take(owners < 10), owners[owners < 10], INPUTS)
        answers = fit(learner, targets=targets)(queries)
        weights = np.where(
            truth < 10, (1 - targets.stranger_share) / 400, targets.stranger_share / 240
        )
        is_sure, is_wrong = answers.verdict == SURE, answers.probabilities.argmax(1) != truth
        assert ((answers.verdict > 0) == answers.known).all()
        found.append([weights @ is_sure, weights @ (is_sure & is_wrong)])
    sure, wrong = np.mean(found, 0)
    return sure, wrong / max(sure, 1e-9)


@pytest.mark.parametrize(("max_error", "share"), [(0.05, 0.1), (0.02, 0.1), (0.05, 0.4)])
def test_sure_answers_keep_to_the_budget(max_error, share):
    sure, error = sure_and_wrong(Targets(max_error=max_error, stranger_share=share), shots=10)
    assert error <= max_error and sure > 0.1


def test_a_larger_budget_and_more_evidence_each_make_more_sure():
    usual = sure_and_wrong(Targets())[0]
    assert sure_and_wrong(Targets(), shots=1)[0] + 0.2 < usual
    assert usual + 0.05 < sure_and_wrong(Targets(max_error=0.15))[0]


def test_a_stream_weighs_strangers_by_their_share():
    confidence = np.repeat([0.9, 0.9, 0.1, 0.9, 0], [70, 2, 28, 5, 5])
    is_stranger = np.arange(110) >= 100
    is_wrong = is_stranger | (np.arange(110) // 2 == 35)
    stream = Stream.of(confidence, is_wrong, is_stranger, 0.2)
    assert stream.automatic(0.5) == pytest.approx(0.8 * 0.72 + 0.2 * 0.5)
    assert stream.error(0.5) == pytest.approx((0.8 * 0.02 + 0.1) / stream.automatic(0.5))
    assert stream.error(0.95) is None and stream.more_for_a_proof(0.5, 0.1, len(confidence)) is None


def test_without_strangers_the_bound_is_clopper_and_pearsons():
    def stream(count, wrong):
        return Stream.of(np.ones(count), np.arange(count) < wrong, np.zeros(count, bool), 0)

    assert stream(80, 2).upper_bound(1) == pytest.approx(beta.ppf(0.95, 3, 78), rel=0.03)
    # No error in 59 answers is the shortest proof of 5%.
    assert 29 <= stream(30, 0).more_for_a_proof(1, 0.05, 30) <= 37
    assert stream(100, 0).more_for_a_proof(1, 0.05, 100) == 0


def test_the_lowest_threshold_leaves_room_for_one_more_mistake():
    confidence = np.linspace(1, 0.01, 100)
    stream = Stream.of(confidence, np.isin(range(100), [45, 50, 70]), np.zeros(100, bool), 0)
    assert stream.lowest_threshold(0.05, 0.01) == confidence[99]
    assert stream.lowest_threshold(0.03, 0.01) == confidence[44]
    assert stream.lowest_threshold(0.01, 0.01) is None


def test_counter_examples_turn_their_kind_away_and_cost_no_accuracy():
    found, kept = [], []
    for seed in range(6):
        examples, owners = draw([5] * 6 + [3], noise=2, seed=seed)
        queries, truth = draw([30] * 7, noise=2, seed=seed, draw=1)
        own, counters = examples.take(owners < 6), examples.take(owners == 6)
        for given in (None, counters):
            answers = fitted(own, owners[owners < 6], counter_examples=given)(queries)
            known = answers.known_probability
            right = answers.probabilities.argmax(1)[:180] == truth[:180]
            found.append([auroc(known[:180], known[180:]), right.mean()])
        assert answers.probabilities.shape == (210, 6)
        as_a_class = fitted(examples, owners)(queries)
        is_kept = as_a_class.known & (as_a_class.probabilities.argmax(1) < 6)
        kept.append([[x[:180].mean(), x[180:].mean()] for x in (answers.known, is_kept)])
    without, given = np.mean(found[::2], 0), np.mean(found[1::2], 0)
    assert given[0] > without[0] + 0.08 and given[1] > without[1] - 0.01
    (members, theirs), (_, theirs_of_a_class) = np.mean(kept, 0)
    assert members > 0.9 and theirs <= theirs_of_a_class + 0.02


def test_frames_of_a_burst_share_a_fold():
    (singles, owners), rng = draw([4] * 5, patches=True), np.random.default_rng(0)
    frames = Features(
        unit(singles.vector.repeat(3, 0) + rng.normal(0, 0.025, (60, 64))).astype(np.float32),
        singles.patches.repeat(3, 0)[:, ::-1].copy(),
    )
    frames.patches[::3], frames.patches[1::3] = singles.patches, np.roll(singles.patches, 1, 1)
    learner = learner_of(frames, owners.repeat(3), INPUTS)
    assert learner.photos.tolist() == np.arange(20).repeat(3).tolist()
    assert len(learner.members().rows) == 20
    fresh, _ = draw([30] * 5, patches=True, draw=1)
    assert fit(learner)(fresh).known.mean() > 0.85


def test_a_large_narrow_class_is_not_taken_for_a_burst():
    small, large = (learner_of(*draw([n] * 3, True, noise=0.15), INPUTS) for n in (3, 12))
    assert (len(small.owners), len(large.owners)) == (3, 36)


def test_the_background_turns_away_what_no_example_is_related_to_but_yields_to_varied_classes():
    (examples, owners), (members, _) = draw([1, 1], True), draw([30, 30], True, draw=1)
    unrelated, background = draw([60], True, seed=3)[0], Background(np.zeros((1, 64), "f4"), 1.05)
    lax, strict = (
        fitted(examples, owners, 1 - 1e-9, background=x) for x in (Background.none(), background)
    )
    assert lax(unrelated).known.mean() > 0.9 and strict(unrelated).known.mean() < 0.1
    assert strict(members).known.mean() > 0.9
    varied = fitted(*draw([8, 8], True), background=background._replace(floor=3))
    assert varied(members).known.mean() > 0.85


def test_the_aims_are_stored_and_undone(gallery):
    queries = [picture(kind, 100 + i) for kind in range(8) for i in range(6)]

    def sure():
        return sum(answer.verdict == "sure" for answer in gallery.predict(queries))

    before = sure()
    gallery.enroll(max_error=0.001, stranger_share=0.5)
    summary = gallery.summary()
    assert (summary.max_error, summary.stranger_share) == (0.001, 0.5) and sure() < before - 5
    assert gallery.undo().description.startswith("max error from 0.05 to 0.001")
    assert sure() == before
    for wrong in ({"max_error": 2}, {"max_error": float("nan")}, {"stranger_share": 1}):
        with pytest.raises(DynfewError, match="between 0 and 1"):
            gallery.enroll(**wrong)


@pytest.fixture
def held_out(tmp_path):
    sizes = dict.fromkeys([*CLASSES, "x", "y"], 20)
    return write_classes(tmp_path / "held", sizes, first_variant=100)


def test_evaluate_counts_wrong_classes_and_strangers_together(enrolled, held_out, cli):
    answers = {label.name: enrolled.predict(label) for label in held_out.iterdir()}
    sure, wrong = (
        sum(
            (0.9 / 100 if label in CLASSES else 0.1 / 40)
            * (a.verdict == "sure" and counts(a, label))
            for label, some in answers.items()
            for a in some
        )
        for counts in (lambda a, label: True, lambda a, label: a.label != label)
    )
    audit = enrolled.evaluate(held_out)
    budget = audit["budget"]
    assert (budget["automatic"], budget["error"]) == pytest.approx((sure, wrong / sure))
    assert budget["upper_bound"] > budget["error"] and budget["strangers_are_real"]
    assert audit["coverage"][0]["error"] > 0.1 * audit["strangers_accepted"] > 0
    text = cli("evaluate", f"--gallery={enrolled.path}", f"--data={held_out}").out
    assert (
        text.startswith(f"sure: {budget['automatic']:.1%} of photos")
        and "the budget of 5.0%" in text
    )
    done = cli("evaluate", f"--gallery={enrolled.path}", "--format=json")
    assert "no real strangers" in json.loads(done.out)["budget"]["summary"][-1]


def test_a_copy_of_an_example_is_not_held_out(enrolled, photos, held_out):
    for number, file in enumerate(photos.glob("d/*")):
        Image.open(file).save(held_out / f"d/copy{number}.jpg", quality=100, subsampling=0)
    assert enrolled.evaluate(held_out)["members"] == 100


def test_a_fixed_cameras_frames_are_no_copies(tmp_path, model):
    rng = np.random.default_rng(0)
    for part, kind, number in itertools.product(("own", "held"), range(2), range(4)):
        frame = (np.asarray(picture(kind, 90)) + rng.normal(0, 3, (32, 40, 3))).clip(0, 255)
        (tmp_path / f"{part}/{kind}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame.astype(np.uint8)).save(tmp_path / f"{part}/{kind}/{number}.png")
    (gallery := dynfew.Gallery(tmp_path / "g")).enroll(tmp_path / "own", model=model)
    assert gallery.evaluate(tmp_path / "held")["members"] == 8


def test_with_only_strangers_held_out_the_examples_stand_in_for_members(enrolled, held_out):
    strangers = next(folder for folder in held_out.iterdir() if folder.name not in CLASSES)
    audit = enrolled.evaluate(strangers)
    assert audit["members"] == 0 and audit["budget"]["stranger_share"] == 0.1
    assert audit["budget"]["automatic"] > 0.3 and audit["budget"]["error"] < 0.2


def test_held_out_photos_set_the_threshold_until_the_gallery_changes(gallery, held_out, caplog):
    with pytest.raises(DynfewError, match="held-out"):
        gallery.evaluate(set_threshold=True)
    own = gallery.evaluate(held_out)["budget"]["threshold"]
    budget = gallery.evaluate(held_out, set_threshold=True)["budget"]
    assert budget["holds"] and budget["threshold"] == gallery.summary().threshold != own
    gallery.relabel("d", "a first label")
    assert gallery.summary().threshold == budget["threshold"] and "ends" not in caplog.text
    gallery.enroll(picture(0, 7), "2")
    assert gallery.summary().threshold is None and "ends the threshold" in caplog.text
    gallery.undo(), gallery.undo()
    assert gallery.summary().threshold == budget["threshold"]
    assert "from held-out photos" in gallery.undo().description
    gallery.enroll(max_error=0.001)
    with pytest.raises(DynfewError, match=r"unchanged.*at least 1000"):
        gallery.evaluate(held_out, set_threshold=True)


def test_counter_examples_are_no_class_and_can_be_listed_undone_and_removed(gallery, cli):
    alike = [picture(3, 95), *OTHERS]
    assert gallery.predict(alike[0])[0].known
    done = gallery.enroll(strangers=alike)
    assert (done.added, done.strangers, gallery.summary().strangers) == (0, 4, 4)
    assert gallery.classes() == CLASSES and gallery.evaluate()["members"] == 34
    for answer in gallery.predict(alike):
        assert answer.verdict == "none" and {each.label for each in answer.top} == {*CLASSES}
    assert "in the counter-examples" in gallery.enroll(OTHERS[0], "d").conflicts[0]
    assert gallery.enroll(picture(7, 0), " strangers").added == 1 == gallery.remove("strangers")
    words = f"--gallery={gallery.path}", "--strangers"
    first, *_ = json.loads(cli("list", *words, "--format=json").out)["examples"]
    assert cli("relabel", *words, "--to=d", first["id"]).out == "1 relabelled\n"
    assert gallery.relabel(None, "new", strangers=True) == 3 and not gallery.summary().strangers
    assert gallery.classes() == CLASSES | {"d": 7, "new": 3}
    gallery.undo(), gallery.undo()
    assert cli("remove", *words, first["id"]).out == "1 removed\n"
    assert gallery.undo(force=True).description == "added 3 to the counter-examples"
    gallery.redo()
    assert (gallery.remove(strangers=True), gallery.classes()) == (3, CLASSES)
    with pytest.raises(DynfewError, match="no counter-examples"):
        gallery.examples(strangers=True)


def test_a_counter_example_with_an_examples_pixels_is_none(gallery, photos):
    copies = [encode(Image.open(file), "BMP") for file in sorted(photos.glob("d/*"))[:3]]
    assert gallery.enroll(strangers=copies).strangers == 3
    assert {answer.verdict for answer in gallery.predict(copies)} == {"none"}


def test_no_slip_makes_counter_examples_of_whole_classes(gallery, photos):
    with pytest.raises(DynfewError, match="path is empty"):
        gallery.enroll(strangers="")
    with pytest.raises(DynfewError, match=r"whole class.*'d'.*--force"):
        gallery.enroll(photos, strangers=photos / "d", sync=True)
    assert gallery.classes() == CLASSES


def test_a_folder_of_counter_examples_among_the_classes_never_becomes_one(tmp_path, photos, model):
    root = write_classes(shutil.copytree(photos, tmp_path / "photos"), {"other": 3}, 60)
    gallery = dynfew.Gallery(tmp_path / "g")
    done = gallery.enroll(root, strangers=root / "other", model=model)
    assert (done.strangers, done.conflicts) == (3, [])
    (root / "other/0.png").rename(root / "e/moved.png")
    (root / "other/1.png").unlink()
    assert gallery.enroll(root, sync=True).relabelled == 1
    assert (gallery.classes(), gallery.summary().strangers) == (CLASSES | {"e": 6}, 2)


def test_every_output_has_the_verdict(enrolled, held_out, tmp_path, cli):
    answers = enrolled.predict(held_out, report=tmp_path / "page.html")
    verdicts = [answer.verdict for answer in answers]
    assert {*verdicts} == {"sure", "unsure", "none"}
    assert all(0 <= each.confidence <= each.probability for each in answers)
    words = f"--gallery={enrolled.path}", held_out
    assert [row.split()[0] for row in cli("predict", *words).out.splitlines()[1:]] == verdicts
    rows = cli("predict", *words, "--format=csv").out.splitlines()[1:]
    assert [row.split(",")[-2] for row in rows] == verdicts
    assert (tmp_path / "page.html").read_text().count('class="sure"') == verdicts.count("sure")
    counts = enrolled.sort(held_out, tmp_path / "sorted")
    assert (counts["_unsure"], counts["_unknown"]) == tuple(map(verdicts.count, ("unsure", "none")))
    assert "_unsure" not in enrolled.sort(held_out, tmp_path / "all", min_probability=0)
    (held_out / "d").rename(held_out / "was d")
    enrolled.evaluate(held_out, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert 'class="error">Sure: d' in page and 'class="sure"' not in page


def test_the_estimator_gives_verdicts():
    (examples, owners), (queries, truth) = draw([8] * 6, noise=1), draw([20] * 6, noise=1, draw=1)
    usual, strict = (
        dynfew.FewShotClassifier(**dataclasses.asdict(targets)).fit(examples.vector, owners)
        for targets in (Targets(), Targets(max_error=1e-4))
    )
    is_sure = usual.verdict(queries.vector) == "sure"
    assert is_sure.mean() > 0.7 and (usual.predict(queries.vector) == truth)[is_sure].all()
    assert np.mean(strict.verdict(queries.vector) == "sure") < 0.3
    assert usual.confidence(queries.vector)[is_sure].min() > 0.7


def test_one_photo_a_class_is_never_sure_until_held_out_photos_say_so(
    tmp_path, model, held_out, cli, caplog
):
    root = write_classes(tmp_path / "one", dict.fromkeys(CLASSES, 1), first_variant=90)
    words = (f"--gallery={tmp_path / 'g'}",)
    with caplog.at_level("INFO", "dynfew"):
        for command in (("enroll", f"--model={model}", root), ("predict", held_out)):
            caplog.clear()
            done = cli(command[0], *words, *command[1:])
            assert (caplog.text + done.err).count("none can be held out: add photos") >= 1
    assert "\nsure" not in done.out
    (gallery := dynfew.Gallery(tmp_path / "g")).evaluate(held_out, set_threshold=True)
    assert gallery.doubt() is None and "\nsure" in cli("predict", *words, held_out).out


def test_a_class_that_is_like_the_counter_examples_is_not_sure():
    (examples, owners), (queries, truth) = draw([12] * 4, noise=1), draw([20] * 4, noise=1, draw=1)
    counters = draw([12] * 4, noise=1, draw=2)[0].take(slice(8))
    learner = learner_of(examples, owners, dataclasses.replace(INPUTS, counter_examples=counters))
    classifier = fit(learner, ["plum", "b", "c", "d"])
    is_sure = classifier(queries).verdict == SURE
    assert not is_sure[truth == 0].any() and is_sure[truth > 0].mean() > 0.7
    assert "plum" in classifier.doubt and "counter-examples" in classifier.doubt


def test_the_budget_holds_on_real_digits_with_few_examples_and_with_many():
    """scikit-learn's handwritten digits, of which three are strangers."""
    pixels, digits = load_digits(return_X_y=True)
    features, rng = Features.of_vectors(np.float32(pixels)), np.random.default_rng(0)
    for most, least_sure in ((3, 0), (10, 0.25), (30, 0.5)):
        found = []
        for _ in range(12):
            classes = rng.permutation(10)[digits]
            rows = [rng.permutation(np.flatnonzero(classes == n)) for n in range(7)]
            own = np.concat([each[: rng.integers(1, most + 1)] for each in rows])
            fresh = np.delete(np.arange(len(digits)), own)
            answers = fitted(features.take(own), classes[own])(features.take(fresh))
            is_wrong = answers.probabilities.argmax(1) != classes[fresh]
            stream = Stream.of(answers.verdict == SURE, is_wrong, classes[fresh] >= 7, 0.1)
            found.append([stream.automatic(1), stream.automatic(1) * (stream.error(1) or 0)])
        sure, wrong = np.mean(found, 0)
        assert wrong <= 0.05 * sure and sure >= least_sure
