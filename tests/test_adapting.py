"""`train --gallery`, and what a gallery makes of the photos that a model was trained on."""

import shutil

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dynfew
from dynfew import DynfewError
from dynfew.backbones.runners import lite
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights import catalogue
from dynfew.base import storage
from dynfew.base.arrays import unit
from dynfew.base.runtime import tf
from dynfew.model.model import Model
from dynfew.model.opening import MODEL_FILE, open_model
from dynfew.model.tuning import shipped
from dynfew.sources.folders import read_classes
from dynfew.training.adapting import AdaptingJob
from dynfew.training.pixels import digests
from tests.helpers import picture, write_classes
from tests.test_backbones import vit_weights


@pytest.fixture(scope="module")
def faint(tmp_path_factory):
    """Classes that differ by the direction of fine stripes, on patterns that differ far more."""
    root, (down, across) = tmp_path_factory.mktemp("faint"), np.indices((32, 32))
    for kind in range(3):
        (root / str(kind)).mkdir()
        for number in range(16):
            pattern = np.asarray(picture(100 * kind + number, 0, (32, 32))) / 2 + 50
            stripes = [down, across, down + across][kind] % 2 * 20
            image = Image.fromarray((pattern + stripes[..., None]).astype(np.uint8))
            image.save(root / str(kind) / f"{number}.png")
    return root


@pytest.fixture
def vit(tmp_path, monkeypatch):
    """The name of a small ViT that counts as pretrained, and is found in the cache."""
    spec = BackboneSpec("SigLIP2", 32, source="hf://some/vit", source_hash="published")
    storage.save(catalogue.prepared_path(spec.source, None), vars(spec), vit_weights(spec.kind))
    return spec.source


def test_adapters_learn_are_stored_alone_and_leave_the_held_out_examples_to_judge(
    tmp_path, faint, vit, cli, monkeypatch
):
    gallery, run = dynfew.Gallery(tmp_path / "g"), tmp_path / "run"
    gallery.enroll(faint, backbone=vit, exact=True)
    # A random ViT need not generalise from 36 images, so a gain is added to the last validation.
    gains, validate = iter([0, 1]), AdaptingJob.validate
    monkeypatch.setattr(
        AdaptingJob, "validate", lambda job: {"accuracy": validate(job)["accuracy"] + next(gains)}
    )
    flags = "--steps=51", "--augment=none", "--learning_rate=0.003"
    done = cli("train", f"--gallery={gallery.path}", f"--workdir={run}", *flags)
    assert "kept the training" in done.out and "this takes about" in done.err
    *_, last = EventAccumulator(str(run / "summaries")).Reload().Tensors("train/loss")
    assert tf.make_ndarray(last.tensor_proto) < 0.9 * np.log(3)
    model = open_model(run, None)
    assert all(name.startswith("adapters/") for name in model.backbone_weights)
    assert len(model.photos) == 3 * 12

    revision, dry = gallery.revision(), gallery.enroll(model=run, dry_run=True)
    assert gallery.revision() == revision and dry.before and dry.after
    real = gallery.enroll(model=run)
    assert real.before == dry.before and abs(real.after.accuracy - dry.after.accuracy) < 0.1
    assert (gallery.evaluate()["members"], real.after.strangers_accepted) == (3 * 4, None)
    fast, exact = (dynfew.embed(faint / "0", run, exact=x) for x in (False, True))
    assert lite.converted(model.spec, model.backbone) and (fast != exact).any()
    assert np.vecdot(unit(fast), unit(exact)).min() > 0.99
    assert np.vecdot(unit(exact), unit(dynfew.embed(faint / "0", backbone=vit))).max() < 0.99
    gallery.enroll(model="none")
    assert gallery.evaluate()["members"] == 3 * 16


def test_a_backbone_that_training_does_not_improve_stays(tmp_path, faint, backbone):
    (gallery := dynfew.Gallery(tmp_path / "g")).enroll(faint, backbone=backbone)
    history = dynfew.train(gallery=gallery, workdir=tmp_path / "run", steps=2, learning_rate=0)
    model = open_model(tmp_path / "run", None)
    assert model.fingerprint == open_model(None, backbone).fingerprint
    assert "as it was" in str(history)


def test_training_is_refused_where_it_cannot_pay(tmp_path, gallery):
    with pytest.raises(DynfewError, match=r"below about 10.*--steps=100"):
        dynfew.train(gallery=gallery, workdir=tmp_path / "run")
    with pytest.raises(DynfewError, match="--comparator does not go with --gallery"):
        dynfew.train(gallery=gallery, workdir=tmp_path / "run", comparator="mlp")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("trained", ["model", "backbone"])
def test_training_photos_serve_for_no_figure(tmp_path, training_data, model, backbone, trained):
    gallery, used = dynfew.Gallery(tmp_path / "g"), {"model": model, "backbone": backbone}
    kinds = [training_data / f"kind {number}" for number in range(4)]
    gallery.enroll(kinds, **{trained: used[trained]})
    assert "trained on these examples" in gallery.doubt()
    assert "sure" not in {answer.verdict for answer in gallery.predict(kinds)}
    with pytest.raises(DynfewError, match="trained on"):
        gallery.evaluate()
    with pytest.raises(DynfewError, match="none of the photos"):
        gallery.evaluate(training_data)
    sizes = {folder.name: 2 for folder in kinds}
    gallery.enroll(write_classes(tmp_path / "fresh", sizes, first_kind=100, first_variant=50))
    assert gallery.evaluate()["members"] == 8


def test_other_photos_of_a_models_classes_do_not_stand_in_for_strangers(tmp_path, model):
    def strangers(name):
        sizes = {f"{name} {n}": 3 for n in range(3)}
        gallery = dynfew.Gallery(tmp_path / f"{name}.gallery")
        gallery.enroll(write_classes(tmp_path / name, sizes, first_variant=50), model=model)
        return gallery.evaluate()["strangers"]

    assert (strangers("kind"), strangers("new")) == (0, 9)


def test_taking_a_model_off_a_pretrained_backbone_frees_its_photos(tmp_path, faint, vit):
    gallery, run = dynfew.Gallery(tmp_path / "g"), tmp_path / "run"
    gallery.enroll(faint, backbone=vit)
    photos = frozenset(digests(read_classes(faint)))
    run.mkdir()
    (run / MODEL_FILE).write_bytes(Model(open_model(None, vit).spec, photos=photos).to_bytes())
    gallery.enroll(model=run)
    assert "trained on these examples" in gallery.doubt()
    gallery.enroll(model="none")
    assert gallery.evaluate()["members"] == 3 * 16


def test_episodes_leave_out_training_photos_or_say_that_they_are_not_held_out(
    tmp_path, training_data, model, caplog
):
    sizes, protocol = {f"kind {n}": 4 for n in range(5)}, {"ways": [3], "shots": [2], "episodes": 9}
    fresh = write_classes(tmp_path / "fresh", sizes, first_kind=100, first_variant=50)
    mixed = shutil.copytree(
        training_data, shutil.copytree(fresh, tmp_path / "m"), dirs_exist_ok=True
    )
    assert dynfew.evaluate(mixed, model, **protocol) == dynfew.evaluate(fresh, model, **protocol)
    assert "left out 142 photo(s)" in caplog.text and "not held out" not in caplog.text
    dynfew.evaluate(training_data, model, **protocol)
    assert "not held out" in caplog.text


def test_a_trained_head_keeps_the_guard_against_unrelated_photos():
    record = catalogue.RECORDS["siglip2_base"]
    spec = BackboneSpec(record.kind, 224, source_hash=record.source_hash, projection=record.name)
    model = Model(spec, head_weights={"log_scale": np.ones(())}, trained_on=("a",))
    assert model.tuning.background is shipped(record.name).background
    assert model.tuning.background.mean.size
