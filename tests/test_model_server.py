"""The examples in docs/serving.md against a real `tensorflow_model_server`, where there is one."""

import json
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests import serving_examples
from tests.helpers import picture

pytestmark = pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on PATH"
)


@pytest.fixture
def ports(gallery, tmp_path):
    """Of a server on the gallery's exports: (gRPC, REST)."""
    gallery.export(tmp_path / "base")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        grpc, rest = a.getsockname()[1], b.getsockname()[1]
    command = ["tensorflow_model_server", f"--port={grpc}", f"--rest_api_port={rest}"]
    command += ["--model_name=dynfew", f"--model_base_path={tmp_path / 'base'}"]
    with subprocess.Popen(command) as server:
        yield grpc, rest
        server.kill()


def wait_for_version(rest, version):
    command = ["curl", "-s", f"localhost:{rest}/v1/models/dynfew/versions/{version}"]
    deadline = time.monotonic() + 120
    while b'"AVAILABLE"' not in subprocess.run(command, capture_output=True).stdout:
        assert time.monotonic() < deadline
        time.sleep(0.5)


def test_a_server_answers_and_picks_up_a_new_class(ports, gallery, tmp_path):
    grpc, rest = ports

    def curl(example):
        script = serving_examples.CURL[example].replace(":8501", f":{rest}")
        return json.loads(subprocess.check_output(["sh", "-c", script], cwd=tmp_path))

    serving_examples.write_photos(tmp_path)
    wait_for_version(rest, 1)
    [expected] = gallery.predict(tmp_path / "photo.jpg", "café x", exact=True)
    [found] = curl("classify")["predictions"]
    assert found["label"] == expected.label
    assert found["probability"] == pytest.approx(expected.probability, abs=0.02)
    [found] = curl("verify")["predictions"]
    assert found["match_probability"] == pytest.approx(expected.match_probability, abs=0.02)
    client = [sys.executable, "-c", serving_examples.GRPC.replace(":8500", f":{grpc}")]
    assert subprocess.check_output(client, cwd=tmp_path, text=True).startswith(expected.label)

    gallery.enroll([picture(9, 0), picture(9, 1)], "newcomer")
    gallery.export(tmp_path / "base")
    wait_for_version(rest, 2)
    picture(9, 90).save(tmp_path / "photo.jpg", quality=95)
    assert curl("classify")["predictions"][0]["label"] == "newcomer"
