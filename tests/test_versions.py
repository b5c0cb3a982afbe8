"""Versions of one photo, and colour: what a gallery reads from its images' miniatures."""

import dataclasses
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from dynfew import DynfewError, Gallery
from dynfew.base.runtime import tf
from dynfew.features import Features
from dynfew.images.miniature import miniature
from dynfew.model.calibration.scaling import PlattScaling
from dynfew.model.fitting import fit, learner_of
from dynfew.model.inspection.learner import InspectionLearner
from dynfew.model.versions import originals
from experiments.measures import auroc
from tests.test_classifier import INPUTS, draw, fitted

CHANGES = (
    lambda x: ImageOps.mirror(x.rotate(12, Image.Resampling.BICUBIC)),
    lambda x: ImageEnhance.Brightness(x.rotate(-17, Image.Resampling.BICUBIC)).enhance(0.7),
    lambda x: x.crop((15, 4, 105, 94)).resize(x.size),
    lambda x: x.rotate(90),
)


def scene(seed):
    coarse = np.random.default_rng([5, seed]).integers(256, size=(14, 14, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((112, 112), Image.Resampling.BICUBIC)


def seen(images):
    """With vectors that say nothing of them."""
    vectors = np.random.default_rng(0).normal(size=(len(images), 64)).astype(np.float32)
    return Features.of_vectors(vectors)._replace(miniature=miniature(np.array(images)))


@pytest.mark.parametrize("size", [20, 56, 100])
def test_a_miniature_is_the_same_in_numpy_and_a_graph_and_keeps_the_layout(size):
    pixels = np.zeros((2, size, size, 3), np.uint8)
    pixels[1, : size // 2, size // 2 :, 0] = 201
    expected = np.zeros((2, 28, 28, 3), np.uint8)
    expected[1, :14, 14:, 0] = 201
    np.testing.assert_array_equal(miniature(pixels), expected)
    np.testing.assert_array_equal(tf.function(miniature, autograph=False)(pixels), expected)


@pytest.mark.parametrize("photos", [1, 4])
def test_mirrored_turned_relit_and_cropped_versions_are_one_photo(photos):
    images = [x for n in range(2 * photos) for x in (scene(n), *(f(scene(n)) for f in CHANGES))]
    found = originals(seen(images), np.repeat([0, 1], 5 * photos))
    assert (found // 5).tolist() == np.arange(2 * photos).repeat(5).tolist()
    assert len({*found}) == 2 * photos


@pytest.mark.parametrize("count", [3, 12])
def test_frames_of_a_fixed_camera_that_differ_stay_apart(count):
    frames = [scene(0) for _ in range(2 * count)]
    for number, frame in enumerate(frames):
        left, top = 12 + 17 * (number % 5), 12 + 17 * (number // 5)
        ImageDraw.Draw(frame).ellipse((left, top, left + 16, top + 16), "white")
    assert len({*originals(seen(frames), np.repeat([0, 1], count))}) == 2 * count


def test_versions_are_never_held_out(tmp_path, model):
    for number, (folder, change) in enumerate(zip("aaab", CHANGES, strict=True)):
        for kind in range(2):
            (tmp_path / f"{folder}/{kind}").mkdir(parents=True, exist_ok=True)
            change(scene(kind)).save(tmp_path / f"{folder}/{kind}/{number}.png")
            scene(kind).save(tmp_path / f"a/{kind}/plain.png")
    scene(9).save(tmp_path / "b/0/new.png")
    (gallery := Gallery(tmp_path / "g")).enroll(tmp_path / "a", model=model)
    with pytest.raises(DynfewError, match="nothing to cross-validate"):
        gallery.evaluate()
    assert gallery.evaluate(tmp_path / "b")["members"] == 1


def test_roboflows_names_declare_versions(tmp_path, photos, model):
    for label in "de":
        (tmp_path / "set" / label).mkdir(parents=True)
        for n in range(4):
            name = f"set/{label}/{n // 2}_png.rf.{n:032x}.png"
            shutil.copy(photos / label / f"{n}.png", tmp_path / name)
    (gallery := Gallery(tmp_path / "g")).enroll(tmp_path / "set", model=model)
    assert gallery.evaluate()["members"] == 4


def test_what_a_model_was_trained_on_is_never_held_out_in_any_version():
    features, owners = draw([6] * 4, noise=1)
    rows = np.r_[0, 0:24]
    is_first = np.arange(25) == 0
    some, every = (
        learner_of(features.take(rows), owners[rows], dataclasses.replace(INPUTS, trained_on=x))
        for x in (is_first, np.ones(25, bool))
    )
    held = some.members()
    assert {*held.rows} == {*range(1, 24)} and 0 not in some.strangers(held, 200).rows
    assert "trained on these" in fit(every).doubt and fit(every)(features).verdict.max() == 1


def test_classes_that_were_trained_on_do_not_stand_in_for_strangers():
    features, owners = draw([24] * 4, noise=0.3)

    def separation(**training):
        learner = learner_of(features, owners, dataclasses.replace(INPUTS, **training))
        members = learner.members()
        return auroc(members.best, learner.strangers(members, 200).best)

    assert separation() == 1
    assert separation(trained_on=np.arange(96) % 2 == 0) == pytest.approx(0.82, abs=0.02)
    assert separation(knows_classes=True) == pytest.approx(0.82, abs=0.02)


def test_a_few_held_out_members_leave_far_strangers_unlikely():
    features, owners = draw([3] * 4, noise=0.3)
    inputs = dataclasses.replace(INPUTS, trained_on=np.arange(12) > 2)
    known = fit(learner_of(features, owners, inputs)).calibration.known
    assert known(np.float32(-1)) < 0.05 and known(np.float32(2)) > 0.9


def test_scores_that_point_the_wrong_way_leave_the_odds_even():
    scaling = PlattScaling.fit(np.linspace(0, 1, 200), np.array([1.4, 1.5, 1.5]))
    assert scaling.slope > 0 and scaling(np.array([0.0, 1.5])) == pytest.approx(0.5, abs=0.01)


def dyed(dyes, seed, light=(1, 1, 1)):
    """Miniatures of varied scenes, one in each of the `dyes`."""
    grey = np.array([scene(seed + n).convert("L") for n in range(len(dyes))])[..., None] / 255
    return miniature(((0.4 + 0.6 * grey) * np.array(dyes)[:, None, None] * light).clip(0, 255))


DYES = np.array([(200, 40, 40), (40, 170, 60), (50, 60, 200)])


def test_colour_names_classes_only_as_far_as_the_examples_show_that_it_matters():
    owners, truth = np.repeat(range(3), 4), np.repeat(range(3), 10)

    def accuracy(noise, own, asked):
        examples = draw([4] * 3, noise=noise)[0]._replace(miniature=dyed(DYES[own], 0))
        queries = draw([10] * 3, noise=noise, draw=1)[0]
        queries = queries._replace(miniature=dyed(DYES[asked], 50, (0.85, 0.8, 0.72)))
        return np.mean(fitted(examples, owners)(queries).probabilities.argmax(1) == truth)

    assert accuracy(9, owners, truth) == 1
    assert accuracy(9, 0 * owners, 0 * truth) < 0.7
    assert accuracy(0.8, np.arange(12) % 3, np.arange(30) % 3) == 1


def test_a_part_of_the_wrong_colour_is_refused_unless_good_parts_have_it():
    def parts(dyes, seed, *light):
        features = draw([len(dyes)], True, noise=0.7, draw=seed)[0]
        return Features(features.vector, features.patches.repeat(5, 1), dyed(dyes, seed, *light))

    red, any_colour = (
        fit(InspectionLearner(parts(DYES[x], 0), np.zeros(9, int), INPUTS))
        for x in ([0] * 9, [0, 1, 2] * 3)
    )
    green, relit = parts(DYES[[1] * 20], 40), parts(DYES[[0] * 20], 40, (0.85, 0.8, 0.74))
    assert not red(green).known.any() and any_colour(green).known.mean() > 0.8
    assert red(relit).known.mean() > 0.8
