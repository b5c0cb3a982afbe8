"""How exports reach a server."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

import dynfew
from dynfew.backbones.weights.registry import load_backbone
from dynfew.model.model import Model
from dynfew.model.opening import open_model
from dynfew.serving.export import checks, saved_model
from dynfew.serving.export.signatures import Servable
from tests.cpp_runtime import meta_graph, serving
from tests.helpers import encode, picture

REPOSITORY = Path(__file__).parent.parent / "saved_models"


def test_versions_published_at_once_take_the_next_numbers(tmp_path):
    for name in ("2", "9", "notes", *(f".partial-{index}" for index in range(8))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "saved_model.pb").write_text(name)
    with ThreadPoolExecutor(8) as pool:
        published = list(pool.map(saved_model._publish, sorted(tmp_path.glob(".partial-*"))))
    assert sorted(int(path.name) for path in published) == list(range(10, 18))
    assert len({(path / "saved_model.pb").read_text() for path in published}) == 8


def test_an_export_that_disagrees_is_never_visible_to_a_server(model, tmp_path, monkeypatch):
    def check(servable, *signatures_and_requests):
        # All is written by now, so this is what a kill would leave.
        assert [path.name.isdigit() for path in tmp_path.iterdir()] == [False]
        servable.backbone.blocks[-1].norm.offset.assign_add([1.0] * 16)
        checks.check(servable, *signatures_and_requests)

    monkeypatch.setattr(saved_model, "check", check)
    with pytest.raises(dynfew.DynfewError, match="disagrees with the live model"):
        dynfew.export(model, tmp_path, shots=[2])
    assert not any(tmp_path.iterdir())


def test_each_count_is_a_graph_of_its_own_over_weights_that_are_stored_once(tmp_path):
    servable = Servable(Model.of(load_backbone("conv4")))
    path = saved_model.export(servable, tmp_path, [2, 5, 20])
    weights = sum(variable.numpy().nbytes for variable in servable.variables)
    assert sum(file.stat().st_size for file in path.glob("variables/*")) < 1.05 * weights
    for count in (2, 5):
        # g_θ's hidden layer has a row for each pair, and no loop or shared function hides it.
        outputs = (x for op in servable.graphs[count].graph.get_operations() for x in op.outputs)
        assert any(x.shape.rank == 5 and x.shape[2:] == [count, count, 48] for x in outputs)
    assert "patch_shot_20" in meta_graph(path).signature_def


def test_a_new_class_is_in_the_next_version_and_saved_model_cli_runs_it(gallery, tmp_path):
    (tmp_path / "base/1").mkdir(parents=True)
    gallery.enroll([picture(9, 0), picture(9, 1)], "newcomer")
    path = gallery.export(tmp_path / "base", shots=[2])
    assert path.name == "2"
    assert "newcomer" in json.loads((path / saved_model.DESCRIPTION_FILE).read_text())["labels"]
    with serving(path) as session:
        assert session("serving_default", images=[encode(picture(9, 90))])["label"] == [b"newcomer"]

    def saved_model_cli(verb, *words):
        tool = [sys.executable, "-m", "tensorflow.python.tools.saved_model_cli", verb]
        command = [
            *tool,
            f"--dir={path}",
            "--tag_set=serve",
            "--signature_def=serving_default",
            *words,
        ]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "outputs['top_labels']" in saved_model_cli("show")
    escaped = "".join(f"\\x{byte:02x}" for byte in encode(picture(9, 90)))
    assert "[b'newcomer']" in saved_model_cli("run", f"--input_exprs=images=[b'{escaped}']")


def test_the_model_repository_is_ready_to_serve():
    config = text_format.Parse(
        (REPOSITORY / "models.config").read_text(), model_server_config_pb2.ModelServerConfig()
    )
    [served] = config.model_config_list.config
    assert (served.name, served.base_path) == ("dynfew", "/models/dynfew")
    lines = (REPOSITORY / "compose.yaml").read_text().splitlines()
    compose = "\n".join(line for line in lines if not line.strip().startswith("#"))
    assert re.search(r"image: tensorflow/serving:2\.21\.\d+\n", compose)
    assert re.findall(r'"(.*):\d+:\d+"', compose) == ["127.0.0.1"] * 2
    assert "--enable_batching" not in compose and "config_file_poll_wait_seconds=" in compose
    assert (REPOSITORY / "dynfew").is_dir()  # One missing base path stops the poll for all.
    assert all(
        (REPOSITORY / name).is_file() for name in re.findall(r"_file=/models/(\S+)", compose)
    )


def test_a_base_path_keeps_its_kind_and_no_export_names_a_local_folder(model, gallery, tmp_path):
    shutil.copytree(Path(__file__).parent / "stored/1/export", tmp_path / "base/1")
    with pytest.raises(dynfew.DynfewError, match="serves a gallery"):
        dynfew.export(model, tmp_path / "base")
    assert [path.name for path in (tmp_path / "base").iterdir()] == ["1"]
    backbone = load_backbone("conv4", width=0.1)
    backbone.spec = dataclasses.replace(backbone.spec, source="/home/someone/presets/mine")
    assert saved_model._describe(Servable(Model.of(backbone)), [])["backbone"] == "mine"


def test_the_domain_needs_different_photos_and_export_says_when_it_has_none(
    backbone, photos, tmp_path, caplog
):
    [file] = photos.glob("2/*")
    for unlabelled, message in (([file] * 20 + [b"text"], "1 different photo"), ("", "empty")):
        with pytest.raises(dynfew.DynfewError, match=message):
            dynfew.export(backbone=backbone, output=tmp_path, unlabelled=unlabelled)
    assert not any(tmp_path.iterdir()) and "--unlabelled" not in caplog.text
    assert saved_model._describe(Servable(open_model(None, backbone)), [])["domain"] is None
    assert "--unlabelled" in caplog.text
