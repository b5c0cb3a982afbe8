"""dynfew among scikit-learn and Keras."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dynfew
from tests.cpp_runtime import serving
from tests.helpers import clusters, encode, picture, run_python

PAGE = (Path(__file__).parent.parent / "docs/python.md").read_text("utf-8")


@parametrize_with_checks([dynfew.FewShotClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_estimator_works_in_a_pipeline_and_knows_strangers():
    rows, owners = clusters([4, 8, 12] * 3, size=64, noise=0.7)
    pipeline = make_pipeline(StandardScaler(), dynfew.FewShotClassifier())
    assert cross_val_score(pipeline, rows, owners.astype(str), cv=4).mean() > 0.9
    fitted = dynfew.FewShotClassifier().fit(rows, owners)
    members, strangers = (clusters([9] * 9, 64, 0.7, seed, draw=1)[0] for seed in (0, 1))
    assert fitted.known(members).mean() > 0.85 and fitted.known(strangers).mean() < 0.1


def test_the_estimator_does_not_import_tensorflow():
    code = "import sys, dynfew; dynfew.FewShotClassifier().fit([[1, 0], [0, 1]], [0, 1]); "
    assert run_python(code + "print('tensorflow' in sys.modules)").stdout == "False\n"


def test_embed_gives_what_the_estimator_takes_and_a_gallery_refuses(model, photos, gallery):
    files = dynfew.list_images(photos)
    fitted = dynfew.FewShotClassifier().fit(
        dynfew.embed(files, model), [f.parent.name for f in files]
    )
    assert fitted.predict(dynfew.embed([picture(2, 90), picture(3, 90)], model)).tolist() == [
        "café x",
        "d",
    ]
    with pytest.raises(dynfew.DynfewError, match="FewShotClassifier"):
        gallery.enroll(np.random.default_rng(0).random((5, 384)), "rows")


def test_the_documented_keras_model_trains_all_its_weights(tmp_path):
    [example] = [
        code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "keras" in code
    ]
    rows, labels = clusters([3, 6, 9, 12] * 2, noise=0.5)
    keras.utils.set_random_seed(0)
    exec(example, names := {"rows": rows * 5, "labels": labels})
    model, graphs, batch = names["model"], names["graphs"], names["batcher"].batch(999)
    assert len(model.trainable_variables) == 5 + 7 and len(graphs) == 3
    assert np.mean(np.argmax(model(batch.support, batch.query), 2) == batch.target) > 0.8
    keras.utils.set_random_seed(0)
    untrained = type(model)()
    untrained(batch.support, batch.query)
    moved = [
        not np.array_equal(a, b)
        for a, b in zip(model.get_weights(), untrained.get_weights(), strict=True)
    ]
    assert sum(moved) >= len(moved) - 1  # A softmax cannot see the last bias.


def keras_model(seed):
    keras.utils.set_random_seed(seed)
    support, query = keras.Input((None, None, 8)), keras.Input((None, 8))
    classes = dynfew.RelationalEncoder(hidden=4)(keras.layers.Masking()(support))
    return keras.Model([support, query], dynfew.BiAttention()(query, classes))


SUPPORT, QUERY = (np.random.default_rng(0).normal(size=s) for s in ((1, 3, 4, 8), (1, 2, 8)))


def test_a_layer_that_was_saved_before_paired_tokens_stays_as_written():
    saved = dynfew.BiAttention().get_config()
    assert not dynfew.BiAttention.from_config(saved).as_written
    del saved["as_written"]
    assert dynfew.BiAttention.from_config(saved).as_written


def test_a_keras_model_serves_as_a_backbone_and_travels_with_its_gallery(tmp_path, photos):
    (scaling := keras.layers.Normalization()).adapt(np.array([picture(0, 0, (16, 16))], "f"))
    layers = keras.Input((16, 16, 3)), scaling, keras.layers.Conv2D(24, 4, 4, activation="relu")
    (model := keras.Sequential(layers)).save(file := tmp_path / "mine.keras")
    pixels = np.array([picture(1, 0, (16, 16))])
    np.testing.assert_allclose(
        dynfew.embed(pixels, backbone=model), np.mean(model(pixels.astype("f")), (1, 2)), atol=1e-4
    )
    dynfew.Gallery(tmp_path / "g").enroll(photos, backbone=str(file))
    file.unlink()
    export = dynfew.Gallery(tmp_path / "g").export(tmp_path / "export", shots=[2])
    with serving(export) as session:
        assert session("serving_default", images=[encode(picture(2, 90))])["ok"] == [True]
    keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Lambda(lambda x: x)]).save(file)
    with pytest.raises(dynfew.DynfewError, match="could not load"):
        dynfew.embed(pixels, backbone=str(file))


def test_the_layers_follow_kerass_seed_and_masks():
    first, again, other = (keras_model(seed)([SUPPORT, QUERY]).numpy() for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()
    padded = np.pad(SUPPORT, [(0, 0), (0, 1), (0, 2), (0, 0)])
    logits = keras_model(1)([padded, QUERY]).numpy()
    np.testing.assert_allclose(logits[..., :3], first, atol=1e-4)
    assert (logits[..., 3] < -1e6).all()


@pytest.mark.parametrize("imports", ["dynfew, keras", "keras, dynfew", "dynfew, tensorflow, keras"])
def test_a_saved_keras_model_loads_after_a_plain_import(tmp_path, imports):
    (model := keras_model(1)).save(tmp_path / "model.keras")
    code = f"import {imports}, sys, numpy as np; model = keras.models.load_model(sys.argv[1]); "
    ones = "[np.ones((1, 1, 2, 8)), np.ones((1, 1, 8))]"
    done = run_python(f"{code}print(model({ones}).numpy().item())", tmp_path / "model.keras")
    expected = model([np.ones((1, 1, 2, 8)), np.ones((1, 1, 8))]).numpy().item()
    assert float(done.stdout or "nan") == pytest.approx(expected, abs=1e-4), done.stderr


def test_another_keras_backend_does_no_harm(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    code = "import os; from dynfew.base.runtime import tf; import keras; "
    done = run_python(code + "print(keras.backend.backend(), os.environ['KERAS_BACKEND'])")
    assert done.stdout == "tensorflow torch\n"


def test_pips_cusolver_is_loaded_before_tensorflow_looks_for_it(tmp_path, monkeypatch):
    (folder := tmp_path / "nvidia/cusolver/lib").mkdir(parents=True)
    library = next(Path(np.__file__).parent.glob("fft/_pocketfft*.so"))  # Any library will do.
    (folder / "libcusolver.so.11").write_bytes(library.read_bytes())
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    code = "from dynfew.base.runtime import describe_devices; "
    done = run_python(code + "print(describe_devices(), open('/proc/self/maps').read())")
    assert str(folder) in done.stdout
    assert ("no GPU can be used" in done.stderr) == done.stdout.startswith("CPU")
