"""Every recipe under experiments/flags, for a few steps on small made-up images."""

from pathlib import Path

import pytest

from dynfew.base import storage
from tests.helpers import write_classes

FLAGFILES = sorted((Path(__file__).parent.parent / "experiments/flags").glob("*.flags"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("data"), dict.fromkeys("abcdefg", 6))


@pytest.mark.parametrize("flagfile", FLAGFILES, ids=lambda path: path.stem)
def test_a_recipe_trains(flagfile, cli, data, backbone, tmp_path):
    lines = flagfile.read_text("utf-8").splitlines()
    recipe = tmp_path / "recipe.flags"
    recipe.write_text("\n".join(x for x in lines if not x.startswith(("--dataset", "--split"))))
    if flagfile.stem.endswith("pretrain"):
        words = ["pretrain", "--width=0.05", "--batch_size=4"]
    else:
        words = ["train", f"--backbone={backbone}", "--shots=2"]
    words[1:1] = [f"--flagfile={recipe}", f"--data={data}", f"--workdir={tmp_path}", "--steps=2"]
    done = cli(*words)
    assert done.status == 0, done.err
    progress, weights = storage.unpack(tmp_path / "checkpoint.npz")
    assert progress["step"] == 2
    trains_backbone = any(name.startswith("trained/backbone") for name in weights)
    assert trains_backbone == (words[0] == "pretrain" or "--nofreeze_backbone" in lines)
