"""What runs differently on a GPU. All other tests compare exact values, and so hide it."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import dynfew
from dynfew.gallery.scoring import Scorer
from tests.helpers import TINY, as_flags, command_line, picture, write_classes

needs_gpu = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no GPU")
QUERIES = [b"broken", *(picture(kind, 90 + n) for kind in range(7) for n in range(3))]


def on_the_gpu(*command):
    visible = {name: x for name, x in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    done = subprocess.run(command, env=visible, capture_output=True, text=True)
    if "device: CPU" in done.stderr:
        pytest.skip("TensorFlow cannot use the GPU")
    assert not done.returncode, done.stderr
    return done


@pytest.mark.parametrize("inspection", [False, True])
def test_the_one_graph_answers_as_numpy_does(tmp_path, model, photos, inspection):
    gallery = dynfew.Gallery(tmp_path / "g")
    gallery.enroll(photos / "d" if inspection else photos, model=model, inspection=inspection)
    expected = gallery.predict(QUERIES, "d")
    runner = gallery._predictor().scorer().embedder.runner()
    runner.on_gpu, runner.batch = True, 16
    found = gallery.predict(QUERIES, "d")
    assert Scorer._graph.attrname in vars(gallery._predictor().scorer())
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.error, ours.label, ours.verdict) == (
            theirs.error,
            theirs.label,
            theirs.verdict,
        )
        assert ours.match_probability == pytest.approx(theirs.match_probability, abs=1e-3)
        assert [x.id for x in ours.nearest] == [x.id for x in theirs.nearest]
    np.testing.assert_allclose(found[1].heat_map, expected[1].heat_map, atol=0.02)


@needs_gpu
@pytest.mark.parametrize(
    ("command", "settings"),
    [
        (
            "pretrain",
            {"backbone": "resnet12", "width": 0.25, "image_size": 20, "optimizer": "muon"},
        ),
        ("train", TINY | {"shots": 2}),
        ("train", TINY | {"shots": 2, "comparator": "bi_attention", "resident_gigabytes": 0}),
    ],
    ids=["pretrain", "default head", "streamed bi-attention"],
)
def test_a_long_run_is_compiled_in_bfloat16_and_learns(tmp_path, training_data, command, settings):
    places = f"--data={training_data}", f"--workdir={tmp_path}/run", "--steps=1500"
    done = on_the_gpu(*command_line(command, *places, *as_flags(settings), "--validate_every=500"))
    assert "in bfloat16, compiled by XLA" in done.stderr
    unseen = write_classes(tmp_path / "unseen", dict.fromkeys("abcdefgh", 8), first_kind=300)
    trained = {"backbone" if command == "pretrain" else "model": str(tmp_path / "run")}
    [result] = dynfew.evaluate(unseen, **trained, ways=5, shots=3, episodes=50)
    assert result.accuracy > 0.8


@needs_gpu
def test_a_gallery_answers_and_exports_on_the_gpu(tmp_path, gallery, photos):
    code = """import sys, dynfew
gallery = dynfew.Gallery(sys.argv[1])
print(*(answer.label for answer in gallery.predict(sys.argv[2])), sep="\\n")
gallery.export(sys.argv[3], shots=[2])"""
    done = on_the_gpu(sys.executable, "-c", code, gallery.path, photos, tmp_path / "export")
    assert done.stdout.splitlines() == [answer.label for answer in gallery.predict(photos)]
