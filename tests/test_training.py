import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dynfew
from dynfew import DynfewError
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base import storage
from dynfew.model.bi_attention import directions
from dynfew.model.opening import open_model
from dynfew.model.tuning import shipped
from dynfew.sources.folders import read_classes
from dynfew.training.examples import load_features
from dynfew.training.train import hold_out
from tests.helpers import (
    TINY,
    as_flags,
    command_line,
    picture,
    same_weights,
    wait_for,
    write_classes,
)


def hidden_classes(root, kinds):
    """Only red shows the class. A random backbone tells plain `picture`s apart as it is."""
    for kind in kinds:
        (root / str(kind)).mkdir(parents=True)
        for variant in range(8):
            _, green, blue = picture(1000 + 8 * kind + variant, 0).split()
            red = picture(kind, 200 + variant).getchannel("R")
            Image.merge("RGB", (red, green, blue)).save(root / f"{kind}/{variant}.png")
    return root


def test_training_improves_unseen_classes_and_writes_summaries(tmp_path):
    data = hidden_classes(tmp_path / "data", range(100))
    unseen, model = hidden_classes(tmp_path / "unseen", range(100, 130)), tmp_path / "model"
    dynfew.train(data, tmp_path / "untrained", **TINY, steps=0)
    dynfew.train(data, model, **TINY, steps=400, learning_rate=3e-3, augment="none")
    [before], [after] = (
        dynfew.evaluate(unseen, m, ways=1, shots=3) for m in (tmp_path / "untrained", model)
    )
    assert 1 - after.accuracy < 0.6 * (1 - before.accuracy) and after.accuracy > 0.9
    by_count = {"train/loss_shot_1", "train/loss_shot_3", "validation/accuracy_shot_3"}
    assert {"train/loss", "validation/accuracy", "settings", *by_count} <= set(
        EventAccumulator(str(model / "summaries")).Reload().Tags()["tensors"]
    )


def test_the_same_command_after_a_kill_ends_with_the_same_weights(tmp_path, training_data, caplog):
    settings = TINY | {"shots": (2,), "steps": 100, "validate_every": 50}
    command = command_line(
        "train", f"--data={training_data}", f"--workdir={tmp_path}/killed", *as_flags(settings)
    )
    with subprocess.Popen(command) as process:
        wait_for(tmp_path / "killed/checkpoint.npz", process)
        process.kill()
    assert storage.unpack(tmp_path / "killed/checkpoint.npz")[0]["step"] < 100
    open_model(tmp_path / "killed", None)
    resumed = dynfew.train(training_data, tmp_path / "killed", **settings)
    open_model(tmp_path / "killed", None)
    assert caplog.text.count("has not finished") == 1
    assert resumed == dynfew.train(training_data, tmp_path / "whole", **settings)
    for name in ("checkpoint.npz", "model.npz"):
        same_weights(*(storage.unpack(tmp_path / run / name)[1] for run in ("killed", "whole")))


def test_step_0_is_kept_if_training_only_harms(tmp_path, training_data, backbone):
    settings = TINY | {"backbone": backbone, "shots": 2, "ways": 1, "learning_rate": 30}
    history = dynfew.train(training_data, tmp_path, **settings, steps=4, validate_every=2)
    assert history.best[0] == 0 and len(history.validation) == 4
    model = open_model(tmp_path, None)
    np.testing.assert_array_equal(
        model.fit_inputs.verifier.by_patches.f_out, shipped().by_patches.f_out
    )
    assert model.fingerprint == load_backbone(backbone).fingerprint()


def test_another_runs_directory_is_refused_and_left_alone(model, training_data, photos):
    before = {path: path.read_bytes() for path in model.glob("*.*")}
    settings = TINY | {"steps": 100, "learning_rate": 3e-3, "augment": "none"}
    with pytest.raises(DynfewError, match="seed=0, not 1"):
        dynfew.train(training_data, model, **settings, seed=1)
    with pytest.raises(DynfewError, match="other images"):
        dynfew.train(photos, model, **settings)
    assert {path: path.read_bytes() for path in model.glob("*.*")} == before
    assert json.loads(before[model / "settings.json"])["version"] == 3


def test_a_second_run_in_one_directory_is_refused(tmp_path, training_data, monkeypatch):
    def start_another(_):
        with pytest.raises(DynfewError, match="another run is using"):
            dynfew.train(training_data, tmp_path, **TINY, steps=0)
        return {"accuracy": 0.5}

    monkeypatch.setattr("dynfew.training.episodic.EpisodicJob.validate", start_another)
    assert dynfew.train(training_data, tmp_path, **TINY, steps=0).validation == [(0, 0.5)]


@pytest.mark.parametrize("scores", [[0.5, 0.9], [0.9, 0.5]])
def test_a_rerun_repairs_a_lost_model_or_refuses(tmp_path, training_data, monkeypatch, scores):
    validate = iter(scores).__next__
    monkeypatch.setattr(
        "dynfew.training.episodic.EpisodicJob.validate", lambda _: {"accuracy": validate()}
    )
    settings, file = TINY | {"shots": 1, "steps": 1}, tmp_path / "model.npz"
    dynfew.train(training_data, tmp_path, **settings)
    whole = file.read_bytes()
    for spoil in (lambda: file.write_bytes(whole[:-100]), file.unlink):
        spoil()
        if scores[1] > scores[0]:
            dynfew.train(training_data, tmp_path, **settings)
            same_weights(storage.unpack(file)[1], storage.unpack(whole)[1])
        else:
            with pytest.raises(DynfewError, match=r"held step 0.*holds step 1"):
                dynfew.train(training_data, tmp_path, **settings)


def test_a_finished_model_is_never_started_again(model, training_data, tmp_path):
    run, data = (shutil.copytree(each, tmp_path / each.name) for each in (model, training_data))
    settings = TINY | {"steps": 100, "learning_rate": 3e-3, "augment": "none"}
    (run / "checkpoint.npz").unlink()
    with pytest.raises(DynfewError, match="finished run without its checkpoint"):
        dynfew.train(data, run, **settings)
    photo = data / "kind 0/0.png"
    photo.write_bytes(photo.read_bytes()[::-1])  # The same name and size.
    with pytest.raises(DynfewError, match="other images"):
        dynfew.train(data, run, **settings)
    assert (run / "model.npz").read_bytes() == (model / "model.npz").read_bytes()


def test_a_loss_that_turns_nan_stops_the_run_and_spoils_nothing(tmp_path, training_data):
    with pytest.raises(DynfewError, match=r"NaN.*learning_rate"):
        dynfew.train(
            training_data,
            tmp_path,
            **TINY | {"shots": 1},
            steps=50,
            learning_rate=1e30,
            residual=False,
            comparator="mlp",
        )
    assert all(np.isfinite(w).all() for w in storage.unpack(tmp_path / "model.npz")[1].values())


def test_classes_that_cannot_serve_are_named(tmp_path, photos, caplog):
    dynfew.train(photos, tmp_path, **TINY, steps=0)
    assert "too few images to train on (under 2) in: 2" in caplog.text


def test_validation_classes_are_held_out_and_the_largest_train():
    classes = {str(size): [None] * size for size in range(1, 41)}
    training, validation = hold_out(classes, seed=0)
    assert len(validation) == 6 and not set(training) & set(validation)
    assert training | validation == classes and {"1", "39", "40"} <= set(training)


def test_a_gallery_uses_what_training_learnt(tmp_path, training_data, backbone, photos):
    history = dynfew.train(
        training_data, tmp_path / "run", **TINY | {"backbone": backbone}, steps=20
    )
    assert history.best[0] > 0
    model, gallery = open_model(tmp_path / "run", None), dynfew.Gallery(tmp_path / "g")
    gallery.enroll(photos, model=tmp_path / "run")
    head, (similarity, _, network) = gallery._predictor().classifier.head, model.fit_inputs.verifier
    assert (head.network.g_out == network.g_out).all()
    assert (network.g_out != shipped().by_patches.g_out).any()

    def unevenness(rows):
        values = np.linalg.svdvals(rows.reshape(-1, rows.shape[-1]))
        return values[0] / values.mean() - 1

    patches = load_features(read_classes(training_data), model.embedder()).patches
    whitened = head.landmarks.similarity.attention.projected(patches)
    assert unevenness(whitened) < 0.8 * unevenness(directions(patches))
    assert similarity.whitening.gains.any()


def test_naming_a_comparator_chooses_that_head(tmp_path, training_data):
    dynfew.train(training_data, tmp_path, **TINY, comparator="cosine", steps=0)
    assert type(open_model(tmp_path, None).paper_head().comparator).__name__ == "Cosine"
    with pytest.raises(DynfewError, match="shots takes numbers"):
        dynfew.evaluate(training_data, shots="1,2")
    with pytest.raises(DynfewError, match="drop --residual"):
        dynfew.train(training_data, tmp_path / "other", **TINY, residual=True, encoder="sum")


def test_a_run_goes_on_with_more_steps_and_starts_another(tmp_path, photos):
    settings = {name: value for name, value in TINY.items() if name != "shots"}
    data = write_classes(tmp_path / "data", dict.fromkeys("abcdef", 3))
    dynfew.train(data, first := tmp_path / "first", **settings, steps=2)
    assert json.loads((first / "settings.json").read_text())["shots"] == [1, 2]
    history = dynfew.train(data, first, **settings, steps=4)
    assert [step for step, _ in history.validation] == [0, 1, 2, 4]
    with pytest.raises(DynfewError, match="steps=4, not 3"):
        dynfew.train(data, first, **settings, steps=3)
    dynfew.train(photos, tmp_path / "second", backbone=str(first), steps=0, freeze_backbone=False)
    before, after = (open_model(tmp_path / name, None) for name in ("first", "second"))
    same_weights(after.backbone_weights, before.backbone_weights)
    same_weights(after.head_weights, before.head_weights)
    assert len(before.photos) == 18 and before.photos < after.photos
