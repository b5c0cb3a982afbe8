"""Training through StableHLO and JAX must give what TensorFlow gives."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from absl import flags
from absl.testing import flagsaver

from dynfew import Dataset, DynfewError, storage
from dynfew.data.named import read_splits
from dynfew.model.network import open_network
from dynfew.settings import PretrainSettings, TrainSettings
from experiments.runs import Run, outcome
from experiments.stablehlo.lower import lower
from tests.helpers import write_classes

NAMES = ["backbone", "frozen", "end_to_end"]


def work_in(folder):
    flags.FLAGS.mark_as_parsed()
    return flagsaver.flagsaver(runs=str(folder))


def distance(some, others):
    return np.linalg.norm([np.linalg.norm(value - others[key]) for key, value in some.items()])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("stablehlo")


@pytest.fixture(scope="module")
def runs(root):
    data = write_classes(root / "caltech101", {f"kind{index}": 12 for index in range(20)})
    splits = read_splits(Dataset("caltech101", data_dir=data))
    del splits["all"]
    shared = {"steps": 20, "validate_every": 10, "optimizer": "momentum", "learning_rate": 0.01}
    small = PretrainSettings(backbone="conv4", width=0.25, image_size=20, **shared)
    backbone = Run("backbone", "caltech101", {"train": splits["train"]}, small)
    head = TrainSettings(residual=False, one_way_loss=False, ways=5, shots=(1, 2), **shared)
    # At 0.01 this run is chaotic: a millionth's change to the start moves accuracy by 5 points.
    whole = dataclasses.replace(
        head, freeze_backbone=False, comparator="relation_net", shots=(2,), learning_rate=0.001
    )
    return {
        "backbone": backbone,
        "frozen": Run("frozen", "caltech101", splits, head, backbone),
        "end_to_end": Run("end_to_end", "caltech101", splits, whole, backbone),
    }


@pytest.fixture(scope="module")
def outcomes(root, runs):
    with work_in(root / "jax"):
        for run in runs.values():
            lower(run)
    command = ["-m", "experiments.stablehlo.train", f"--data_root={root}", f"--runs={root}/jax"]
    subprocess.run([sys.executable, *command], check=True, cwd=Path(__file__).parent.parent)
    with work_in(root / "jax"):
        lowered = {name: outcome(run) for name, run in runs.items()}
    with work_in(root / "tensorflow"):
        # Training magnifies any difference in the start, so both sides' heads get one backbone.
        start = dataclasses.replace(runs["backbone"], name="../jax/backbone")
        native = {
            name: outcome(dataclasses.replace(run, after=run.after and start))
            for name, run in runs.items()
        }
    return {"jax": lowered, "tensorflow": native}


@pytest.mark.parametrize("name", NAMES)
def test_both_reach_the_same_weights_and_figures(name, root, outcomes):
    lowered, native = outcomes["jax"][name], outcomes["tensorflow"][name]
    assert "lowered" in lowered and "lowered" not in native
    np.testing.assert_allclose(lowered["validation"], native["validation"], atol=2e-3)
    assert lowered.get("test", {}).keys() == native.get("test", {}).keys()
    for shots, figures in native.get("test", {}).items():
        np.testing.assert_allclose(lowered["test"][shots], figures, atol=2e-3)

    file = "backbone.npz" if name == "backbone" else "model.npz"
    meta, weights = storage.unpack(root / "jax" / name / file)
    native_meta, native_weights = storage.unpack(root / "tensorflow" / name / file)
    assert (meta, weights.keys()) == (native_meta, native_weights.keys())
    _, first = storage.unpack(root / "jax" / name / "plan.npz")
    first = storage.under("backbone", first) if name == "backbone" else first
    first = {key: value for key, value in first.items() if key in native_weights}
    # Rounding flips a few ReLUs, so the difference is judged by how far training has gone.
    assert distance(native_weights, weights) < 0.02 * distance(first, native_weights)
    # Batch norm's statistics move furthest, and could hide a wrong gradient.
    kernels = {key: value for key, value in first.items() if key.endswith("kernel")}
    reached = {key: native_weights[key] for key in kernels}
    assert distance(reached, weights) < 0.02 * distance(kernels, reached)


@pytest.mark.parametrize("name", NAMES)
def test_programs_have_no_mhlo_operation(name, root, outcomes):
    plan, _ = storage.unpack(root / "jax" / name / "plan.npz")
    for program in plan["programs"].values():
        assert not re.findall(r'= "?mhlo\.\w+', program["text"])


def test_a_finished_run_keeps_its_figures_and_time(root, runs, outcomes):
    with work_in(root / "tensorflow"):
        again = outcome(runs["backbone"])
    assert again == outcomes["tensorflow"]["backbone"] and again["seconds"] > 0


def test_dynfew_opens_the_model(root, runs, outcomes):
    network = open_network(root / "jax/end_to_end", None)
    assert network.trained_on == tuple(runs["end_to_end"].splits["train"])


def test_an_outcome_of_other_settings_is_refused(root, runs, outcomes):
    longer = dataclasses.replace(runs["backbone"].settings, steps=7)
    after = dataclasses.replace(runs["backbone"], settings=longer)
    with work_in(root / "jax"), pytest.raises(DynfewError, match="other settings"):
        outcome(dataclasses.replace(runs["frozen"], after=after))
