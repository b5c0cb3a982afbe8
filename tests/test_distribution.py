import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dynfew
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base import storage
from dynfew.base.arrays import unit
from dynfew.settings import TrainSettings
from dynfew.training.distribution import choose_strategy
from dynfew.training.episodic import EpisodicJob
from dynfew.training.examples import Examples
from dynfew.training.network import Network
from tests.helpers import TINY, feature_table, picture, same_weights

FEATURES = feature_table([5] * 8, size=16, patches=(4, 3))
PIXELS = Examples.stacked(
    [*"abcd"], [5] * 4, np.array([picture(i // 5, i, (28, 28)) for i in range(20)])
)


def after_two_steps(table, distribute="auto", **options):
    settings = TrainSettings(
        freeze_backbone=table is not PIXELS,
        shots=[2],
        batch_size=4,
        optimizer="momentum",
        learning_rate=0.01,
        schedule="constant",
        **options,
    )
    strategy = choose_strategy(distribute)
    with strategy.scope():
        backbone = load_backbone("conv4", width=1 / 16)
        network = Network(backbone, settings)
    job = EpisodicJob(network, table, table, settings, strategy)
    losses = [float(loss) for _, loss in job.steps(0, 2)]
    return network.get_weights() | {"losses": np.array(losses)}, network


@pytest.mark.parametrize(
    ("table", "ways"),
    [(FEATURES, 1), (FEATURES, 3), (PIXELS, 3)],
    ids=["1-way", "3-way", "batch norm"],
)
def test_two_replicas_take_the_step_that_one_would(table, ways):
    two, network = after_two_steps(table, "mirrored", ways=ways)
    same_weights(two, after_two_steps(table, ways=ways)[0], 5e-3 if table is PIXELS else 1e-5)
    for variable in network.variables:
        first, second = variable.values
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"xla": True}, 1e-4),
        ({"xla": True, "distribute": "mirrored"}, 1e-4),
        ({"mixed_precision": True}, 0.03),
    ],
)
@pytest.mark.parametrize("residual", [True, False])
def test_xla_and_mixed_precision_take_about_the_same_step(options, tolerance, residual):
    # The default head always computes in float32, so only its backbone can lose precision.
    is_backbone = residual and "mixed_precision" in options
    found, expected = (
        after_two_steps(PIXELS if is_backbone else FEATURES, ways=3, residual=residual, **each)[0]
        for each in (options, {})
    )
    if not is_backbone:
        return same_weights(found, expected, tolerance)
    start = storage.prefixed("backbone", load_backbone("conv4", width=1 / 16).get_weights())
    steps = [
        np.concat([(x[n] - start[n]).ravel() for n in start if "kernel" in n])
        for x in (found, expected)
    ]
    assert 0.9 < unit(steps[0]) @ unit(steps[1]) < 1


def test_pretraining_runs_on_two_replicas(tmp_path, training_data):
    options = {"backbone": "conv4", "width": 0.1, "steps": 3, "distribute": "mirrored", "xla": True}
    with pytest.raises(dynfew.DynfewError, match="shared by 2 replicas"):
        dynfew.pretrain(training_data, tmp_path, **options, batch_size=5)
    assert dynfew.pretrain(training_data, tmp_path, **options).step == 3


def test_multi_worker_needs_a_cluster(tmp_path, training_data, monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    with pytest.raises(dynfew.DynfewError, match="TF_CONFIG"):
        dynfew.train(training_data, tmp_path, **TINY, distribute="multi_worker")


def test_two_workers_resume_after_a_kill_and_end_with_equal_weights(tmp_path, training_data):
    # Workers listen on every interface, so they get a network that has only loopback.
    isolated = ["unshare", "--net", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("cannot make a network namespace")
    command = [*isolated, sys.executable, "-m", "tests.two_workers", training_data, tmp_path]
    done = subprocess.run(
        command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, text=True, check=True
    )
    reports = sorted((line.split() for line in done.stdout.splitlines()), key=lambda r: r[2])
    (start, stop, _, weights), chief = reports
    assert 0 < int(start) < int(stop) == 40
    assert chief == [start, stop, "4", weights]
    assert len(list((tmp_path / "summaries").iterdir())) == 2  # the chief's two starts
