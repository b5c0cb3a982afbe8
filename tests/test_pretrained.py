"""Pretrained backbones. These tests download weights, and skip where the hub is out of reach."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from PIL import Image

from dynfew import DynfewError, Gallery, suggest
from dynfew.backbones.embedder import Embedder
from dynfew.backbones.networks import presets
from dynfew.backbones.runners import lite
from dynfew.backbones.runners.interpreters import Interpreters
from dynfew.backbones.weights import catalogue, download, pretrained
from dynfew.backbones.weights.registry import load_backbone, restore_backbone
from dynfew.base.arrays import unit
from dynfew.base.disk import cache_dir
from dynfew.features import Features
from dynfew.gallery.inspection_audit import is_on
from dynfew.gallery.prediction import Predictor
from dynfew.model.opening import open_model
from dynfew.model.versions import originals
from dynfew.serving.jobs.scoring import Portable, Scoring
from dynfew.sources.folders import read_classes
from dynfew.sources.masks import marked
from experiments.measures import auroc
from tests.cpp_runtime import serving
from tests.helpers import encode, picture, run_python, write_classes
from tests.test_litert import assert_litert_agrees

FILES = [encode(picture(kind, 90, (300, 200)), "JPEG") for kind in range(3)]


@functools.cache
def downloaded(repository, name):
    try:
        return huggingface_hub.hf_hub_download(repository, name)
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"cannot download {repository}: {error}")


@pytest.fixture(autouse=True)
def hub():
    downloaded("facebook/dinov2-small", "config.json")


def features(backbone, exact=True):
    return unit(
        np.array(
            [item.features.vector for item in Embedder(backbone, exact=exact)(FILES, cached=False)]
        )
    )


def assert_export_agrees(gallery, base):
    with serving(gallery.export(base, shots=[1])) as session:
        served = session("serving_default", images=FILES)
    for row, answer in enumerate(gallery.predict(FILES, exact=True)):
        assert served["label"][row].decode() == answer.label
        assert served["top_probabilities"][row] == pytest.approx(
            [c.probability for c in answer.top], abs=0.02
        )
        assert served["known_probability"][row] == pytest.approx(answer.known_probability, abs=0.02)


@pytest.mark.parametrize(("name", "size"), [("dinov2_small", 384), ("resnet50", 2048)])
def test_the_lean_pass_matches_keras_hub_and_then_needs_it_no_more(name, size, monkeypatch):
    model, spec = presets.from_keras_hub(pretrained._pinned(catalogue.RECORDS[name]), None)
    reference = features(presets.KerasBackbone(dataclasses.replace(spec, kind="preset"), model))
    monkeypatch.setattr(presets, "from_keras_hub", lambda *_: (model, spec))
    fingerprint = load_backbone(name).fingerprint()
    monkeypatch.setattr(presets, "from_keras_hub", None)
    backbone = load_backbone(name)
    assert (backbone.fingerprint(), backbone.feature_size) == (fingerprint, size)
    assert backbone.spec == dataclasses.replace(spec, source=backbone.spec.source, projection=name)
    assert not isinstance(backbone, presets.KerasBackbone)
    assert (features(backbone) * reference).sum(1).min() > 0.9999
    assert (features(backbone, exact=False) * reference).sum(1).min() > 0.99
    backbone.unfreeze()
    monkeypatch.setattr(pretrained, "load_pretrained", None)
    assert (
        restore_backbone(vars(backbone.spec), backbone.stored_weights()).fingerprint()
        == backbone.fingerprint()
    )


def test_a_local_folder_is_the_same_backbone(tmp_path):
    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        shutil.copy(downloaded("facebook/dinov2-small", name), tmp_path / name)
    assert load_backbone(str(tmp_path)).spec.projection == "dinov2_small"
    assert load_backbone(str(tmp_path)).fingerprint() == load_backbone("dinov2_small").fingerprint()
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_std": [0.5] * 3}))
    assert presets._preprocessing(str(tmp_path))[1] == pytest.approx([2 / 255] * 3)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"do_normalize": False}))
    assert presets._preprocessing(str(tmp_path))[1:] == ((1 / 255,) * 3, (0,) * 3)


def test_a_failed_download_says_what_to_do(monkeypatch, tmp_path):
    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    with pytest.raises(DynfewError, match=r"(?s)no route.*copy its download cache"):
        load_backbone("hf://timm/resnet34.a1_in1k")
    monkeypatch.setenv("DYNFEW_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub.utils, "http_stream_backoff", unreachable)
    with pytest.raises(DynfewError, match=rf"(?s)no route.*copy \w+\.npz .* to {tmp_path}"):
        load_backbone("dinov2_small")


def test_siglip_matches_its_reference_implementation():
    """The figures are from Transformers' `SiglipVisionModel`, for these pixels."""
    pixels = np.asarray(picture(0, 0, (224, 224)))[None]
    [vector] = load_backbone("siglip2_base")(pixels, False).vector.numpy()
    assert vector[::96] == pytest.approx(
        [0.0361, -0.2972, -0.1037, -0.1063, -0.767, -0.6317, 0.3926, 0.0933], abs=2e-3
    )


def test_the_text_tower_matches_its_reference_and_names_birds_without_photos(real_data, tmp_path):
    """The figures are from Transformers' `SiglipTextModel`, for these captions."""
    expected = [
        [-0.0017, 0.0028, 0.0027, -0.0346, -0.0096, 0.0031],
        [0.0005, -0.0269, -0.0077, -0.038, -0.0155, 0.0043],
    ]
    found = open_model(None, None).text_vectors(["Blue_Jay", "柴犬"])
    np.testing.assert_allclose(found[:, ::128], expected, atol=2e-4)
    birds, gallery = [*read_classes(real_data / "cub200").items()][10::60], Gallery(tmp_path / "g")
    for label, _ in birds:
        gallery.enroll(label=label, names=True)
    code = "import sys, dynfew; answers = dynfew.Gallery(sys.argv[1]).predict(sys.argv[2:]); "
    code += "print(*(a.label for a in answers), *{a.verdict for a in answers}, "
    code += "'tensorflow' in sys.modules)"
    done = run_python(code, gallery.path, *(paths[0] for _, paths in birds))
    assert done.stdout.split() == [*dict(birds), "unsure", "False"]


def test_bursts_accept_as_much_as_their_first_frames_and_get_one_suggestion(real_data, tmp_path):
    classes = [*read_classes(real_data / "caltech101").values()][15:18]
    for (label, paths), number, frame in itertools.product(enumerate(classes), range(3), range(3)):
        image = Image.open(paths[number])
        box = 5 * frame, 2 * frame, image.width - 10 + 5 * frame, image.height - 4 + 2 * frame
        (tmp_path / f"bursts/{label}").mkdir(parents=True, exist_ok=True)
        image.crop(box).save(tmp_path / f"bursts/{label}/{number}-{frame}.jpg")
    (gallery := Gallery(tmp_path / "g")).enroll(tmp_path / "bursts")
    assert sum(a.known for a in gallery.predict([p for paths in classes for p in paths[3:8]])) >= 13
    chosen = [each.path[:-6] for each in suggest(tmp_path / "bursts", 12)]
    assert len(chosen) == len({*chosen}) == 9


def test_weights_that_are_not_the_published_ones_are_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("DYNFEW_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(download, "fetch", lambda *_: {"a": np.ones(3)})
    with pytest.raises(DynfewError, match="not the published ones"):
        load_backbone("siglip2_base")


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("DYNFEW_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(DynfewError, match=r"pip install '\.\[backbones\]'"):
        load_backbone("resnet50")
    assert load_backbone("dinov2_small").spec.projection == "dinov2_small"


def test_another_preset_runs_through_keras_hub_and_exports(tmp_path, photos, capsys):
    """MobileNet has grouped convolutions, which Keras would leave to XLA."""
    downloaded(name := "timm/mobilenetv3_small_050.lamb_in1k", "config.json")
    gallery = Gallery(tmp_path / "g")
    gallery.enroll([photos / "10", photos / "d"], backbone=f"hf://{name}")
    assert not capsys.readouterr().out
    assert_export_agrees(gallery, tmp_path / "export")


def test_a_default_gallery_of_birds_names_rejects_and_exports(real_data, tmp_path):
    birds = list(read_classes(real_data / "cub200").items())[1::24]
    gallery, members = Gallery(tmp_path / "g"), dict(birds[:6])
    rows = [f"{path},{label}" for n, label in enumerate(members, 1) for path in members[label][:n]]
    (tmp_path / "birds.csv").write_text("\n".join(["path,label", *rows]))
    gallery.enroll(tmp_path / "birds.csv")
    assert gallery.summary().backbone == "siglip2_base"
    answers = [(label, a) for label, paths in members.items() for a in gallery.predict(paths[-4:])]
    assert np.mean([a.label == label and a.known for label, a in answers]) > 0.8
    strangers = [a.known_probability for _, paths in birds[6:] for a in gallery.predict(paths[:4])]
    assert auroc(np.array([a.known_probability for _, a in answers]), np.array(strangers)) > 0.85
    noise = np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype=np.uint8)
    assert not any(a.known for a in gallery.predict([noise, noise * 0, noise * 0 + 255]))
    code = "import sys, dynfew; print(dynfew.Gallery(sys.argv[1]).predict(sys.argv[2])[0].label, "
    done = run_python(code + "'tensorflow' in sys.modules)", gallery.path, answers[0][1].path)
    assert (done.stdout, done.stderr) == (f"{answers[0][1].label} False\n", "")
    assert_export_agrees(gallery, tmp_path / "export")


def test_real_defects_are_found_with_the_heat_on_them_and_moved_parts_pass(real_data, tmp_path):
    root, gallery = real_data / "inspection/fryum", Gallery(tmp_path / "g")
    gallery.enroll(sorted(root.glob("enrol/*"))[:8], "fryum", inspection=True)
    burnt = sorted(root.glob("bad/burnt*"))[:3]
    for file, answer in zip(burnt, gallery.predict(burnt), strict=True):
        assert answer.verdict == "defective"
        assert is_on(answer.heat_map, marked(next(root.glob(f"masks/{file.stem}.*"))))
    moved = [np.roll(Image.open(file), 18, 1) for file in sorted(root.glob("good/*"))[:5]]
    assert sum(answer.known for answer in gallery.predict(moved)) >= 4
    with pytest.raises(DynfewError, match="nothing was changed"):
        gallery.enroll(real_data / "inspection/cookie/enrol", "cookie")


def test_copies_of_a_photo_merge_and_distinct_good_parts_do_not(real_data):
    parts = sorted((real_data / "inspection/cookie/enrol").iterdir())[:6]
    first = Image.open(parts[0])
    copies = [encode(first, "JPEG", quality=85), encode(first.resize((400, 400)))]
    embedded = Embedder(load_backbone("siglip2_base"))([*parts, *copies], cached=True)
    found = originals(Features.stack([e.features for e in embedded]), np.zeros(8, int))
    # The second file is the first cookie again, unmoved. The sixth is the fifth, turned around.
    cookies = np.array([0, 0, 1, 2, 3, 3, 0, 0])
    assert ((found[:, None] == found) == (cookies[:, None] == cookies)).all()


def test_a_vit_gallery_exports_to_litert_in_8_bits(tmp_path, photos):
    gallery = Gallery(tmp_path / "g")
    gallery.enroll([photos / "10", photos / "d", photos / "e"], backbone="dinov2_small")
    file = gallery.export(tmp_path / "birds.tflite", format="litert")
    assert file.stat().st_size < 25_000_000
    assert_litert_agrees(gallery, file, 0.05)


IN_THREADS_AND_A_FORK = """
import os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import dynfew
path, photos = sys.argv[1:]
dynfew.Gallery(path).enroll(f"{photos}/d", backbone="dinov2_small", fit=False)
dynfew.Gallery(path).enroll(f"{photos}/e")
gallery = dynfew.Gallery(path)
with ThreadPoolExecutor(4) as pool:
    print({answer.label for [answer] in pool.map(gallery.predict, [f"{photos}/e/0.png"] * 4)})
if not os.fork():
    signal.alarm(60)
    os._exit(gallery.predict(f"{photos}/d/0.png")[0].label != "d")
print(os.wait()[1], "tensorflow" in sys.modules, file=sys.stderr)
"""


def test_enrolling_needs_no_tensorflow_and_threads_and_forks_may_predict(
    tmp_path, photos, monkeypatch
):
    open_model(None, "dinov2_small").embedder().runner()
    # A driver's tool alone, without the libraries that TensorFlow needs, must change nothing.
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    done = run_python(IN_THREADS_AND_A_FORK, tmp_path / "g", photos)
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("{'e'}\n", "0 False")


def test_a_clusters_worker_needs_neither_tensorflow_nor_a_cache(tmp_path, monkeypatch):
    root = write_classes(tmp_path / "photos", {"a": 2, "b": 2})
    (gallery := Gallery(tmp_path / "g")).enroll(root, backbone="dinov2_small")
    predictor = Predictor(gallery.path)
    job = Portable.of(Scoring(predictor.classifier, None, "state"), predictor, exact=False)
    (tmp_path / "job").write_bytes(pickle.dumps(job))
    monkeypatch.setenv("DYNFEW_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = "import pickle, sys; from dynfew.sources.listing import Photo; "
    code += "[row] = pickle.load(open(sys.argv[1], 'rb'))([Photo(sys.argv[2])]); "
    code += "print(row['label'], 'tensorflow' in sys.modules)"
    assert run_python(code, tmp_path / "job", root / "b/0.png").stdout == "b False\n"


def test_several_interpreters_give_what_one_does():
    opened = open_model(None, "dinov2_small")
    model = lite.converted(opened.spec, opened.backbone)
    pixels = np.array([picture(kind, 0, (224, 224)) for kind in range(8)])
    alone, shared = Interpreters(model, cores=1)(pixels), Interpreters(model, cores=2)
    assert shared.batch == len(pixels)
    for count in (3, 8):  # Two threads share each image, and then each takes its own.
        np.testing.assert_allclose(shared(pixels[:count]).vector, alone.vector[:count], atol=1e-4)


def test_a_converted_backbone_that_is_damaged_inside_is_made_again():
    model = open_model(None, "dinov2_small")
    spec, whole = model.spec, lite.converted(model.spec, model.backbone)
    [file] = cache_dir().glob(f"backbones/{spec.fingerprint(spec.source_hash)}-?.tflite")
    file.write_bytes(whole[:9_000_000] + bytes(100) + whole[9_000_100:])
    pixels = np.asarray(picture(0, 0, (224, 224)))[None]
    again = lite.converted(spec, model.backbone)
    before, after = (Interpreters(x)(pixels).vector for x in (whole, again))
    np.testing.assert_array_equal(before, after)
    assert file.read_bytes()[9_000_000:9_000_100] != bytes(100)


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it finds processes in /proc")
def test_a_kill_during_a_conversion_leaves_no_converter_and_no_file(tmp_path, tmp_path_factory):
    def running(folder):
        """Whether any process has its temporary files there."""
        for file in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"TMPDIR={folder}".encode() in file.read_bytes():
                    return True
        return False

    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    open_model(None, "dinov2_small")
    cache = tmp_path_factory.mktemp("cache")
    (cache / "backbones").mkdir()
    shutil.copy(
        catalogue.prepared_path(catalogue.RECORDS["dinov2_small"].source, None), cache / "backbones"
    )
    code = "import dynfew; dynfew.embed(b'', backbone='dinov2_small')"
    environment = os.environ | {"TMPDIR": str(tmp_path), "DYNFEW_CACHE": str(cache)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as process:
        wait_until(lambda: any(tmp_path.glob("*/tmp*")))
        assert running(tmp_path)
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: not running(tmp_path) and not any(tmp_path.iterdir()))
    assert [file.suffix for file in (cache / "backbones").iterdir()] == [".npz"]
