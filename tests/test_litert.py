"""The export for devices, run as the docs show it."""

import re
from pathlib import Path

import numpy as np
import pytest

import dynfew
from tests.conftest import CLASSES
from tests.helpers import picture, run_python

PAGE = (Path(__file__).parent.parent / "docs/serving.md").read_text("utf-8")
[EXAMPLE] = [
    code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "litert" in code
]
# Everything else that is installed cannot be imported.
ALONE = """
import importlib.metadata, os, sys
os.chdir(sys.argv[1])
needed = {"ai_edge_litert", "numpy", "PIL"}
installed = {*importlib.metadata.packages_distributions(), "dynfew"} - needed
sys.modules |= dict.fromkeys(installed - sys.stdlib_module_names - sys.modules.keys())
"""


def assert_litert_agrees(gallery, file, tolerance):
    """With `predict`, which is in 8 bits where the file is. The decision is also float32's."""
    picture(3, 90).save(photo := file.with_name("photo.jpg"))
    done = run_python(ALONE + EXAMPLE.replace("BILINEAR", "BICUBIC"), file.parent)
    assert done.returncode == 0, done.stderr
    [expected], [exact] = gallery.predict(photo), gallery.predict(photo, exact=True)
    verdict, label, confidence = done.stdout.split()
    assert (verdict, label) == (expected.verdict, expected.label) == (exact.verdict, exact.label)
    assert float(confidence) == pytest.approx(expected.confidence, abs=tolerance)


def test_a_trained_gallery_runs_with_litert_numpy_and_pillow_alone(enrolled, tmp_path, cli):
    file = tmp_path / "birds.tflite"
    assert (
        cli("export", f"--gallery={enrolled.path}", "--format=litert", f"--output={file}").out
        == f"{file}\n"
    )
    assert_litert_agrees(enrolled, file, 1e-3)


@pytest.fixture(scope="module")
def exported(enrolled, tmp_path_factory):
    return enrolled.export(tmp_path_factory.mktemp("litert"), format="litert")


def test_the_compiled_model_runs_it(enrolled, exported):
    from ai_edge_litert.compiled_model import CompiledModel

    model, pixels = CompiledModel.from_file(str(exported)), np.asarray(picture(3, 90, (20, 20)))
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(pixels[None].view(np.int8))
    model.run_by_index(0, inputs, outputs)
    expected = dict(enrolled.predict(pixels, exact=True)[0].top)
    assert outputs[0].read(5, np.float32) == pytest.approx(
        [expected[x] for x in sorted(CLASSES)], abs=1e-3
    )


def test_mediapipes_classifier_reads_its_labels(enrolled, exported):
    mediapipe = pytest.importorskip("mediapipe")
    pixels, tasks = np.asarray(picture(2, 90, (20, 20))), mediapipe.tasks
    with tasks.vision.ImageClassifier.create_from_model_path(str(exported)) as classifier:
        result = classifier.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, pixels))
    [expected] = enrolled.predict(pixels, exact=True)
    label, verdict, *_ = (head.categories[0] for head in result.classifications)
    assert (label.category_name, verdict.category_name) == (expected.label, expected.verdict)
    assert label.score == pytest.approx(expected.probability, abs=1e-3)


def test_an_inspection_exports_too_and_no_other_file_is_overwritten(tmp_path, photos, backbone):
    gallery = dynfew.Gallery(tmp_path / "birds.gallery")
    gallery.enroll(photos / "d", backbone=backbone, inspection=True)
    assert_litert_agrees(gallery, file := gallery.export(tmp_path, format="litert"), 1e-3)
    file.write_text("my notes")
    with pytest.raises(dynfew.DynfewError, match="not a LiteRT file"):
        gallery.export(file, format="litert")
    with pytest.raises(dynfew.DynfewError, match="--unlabelled does not go with"):
        gallery.export(tmp_path, format="litert", unlabelled=tmp_path)
