"""`dynfew serve`, on loopback."""

import base64
import contextlib
import http.client
import json
import queue
import signal
import subprocess
import threading
import time
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest

from dynfew import DynfewError
from dynfew.base import machine
from dynfew.serving.http import app, live
from tests import serving_examples
from tests.helpers import command_line, encode, picture

PREDICT = "/v1/models/dynfew:predict"
PHOTO = encode(picture(2, 90))
ROW = {"b64": base64.b64encode(PHOTO).decode()}


def ask(address, path=PREDICT, body=None, **headers):
    """The status, the body and the headers."""
    with contextlib.closing(http.client.HTTPConnection(address.removeprefix("http://"))) as link:
        data = json.dumps(body) if isinstance(body, dict | list) else body
        link.request("GET" if body is None else "POST", path, data, headers)
        reply = link.getresponse()
        text = reply.read().decode()
        return reply.status, json.loads(text) if text.startswith("{") else text, reply.headers


@contextlib.contextmanager
def served(gallery, **options):
    ready, stop = queue.Queue(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(gallery.serve, port=0, on_ready=ready.put, stop=stop, **options)
        try:
            yield ready.get(timeout=60)
        finally:
            stop.set()
            done.result()


@pytest.fixture(scope="module")
def address(enrolled):
    with served(enrolled) as address:
        yield address


def test_rows_columns_and_uploads_give_what_predict_does(address, enrolled, tmp_path):
    [expected] = enrolled.predict(PHOTO)
    _, by_row, _ = ask(address, body={"instances": [ROW, {"images": {"b64": ""}}]})
    first, second = by_row["predictions"]
    assert (first["label"], first["verdict"], first["ok"]) == (
        expected.label,
        expected.verdict,
        True,
    )
    assert first["confidence"] == pytest.approx(expected.confidence, abs=1e-5)
    assert first["top_labels"] == [each.label for each in expected.top]
    assert second.keys() == first.keys() and not any(
        second[x] for x in ("ok", "label", "known", "confidence")
    )
    for inputs in ([ROW], {"images": [ROW]}):
        assert ask(address, body={"inputs": inputs})[1]["outputs"] == {
            k: [v] for k, v in first.items()
        }
    for format in ("PNG", "TIFF"):
        assert ask(address, body=encode(picture(2, 90), format))[1] == {"predictions": [first]}
    (tmp_path / "a.png").write_bytes(PHOTO)
    (tmp_path / "b.png").touch()
    fields = [f"-F{name}=@{tmp_path}/{name}.png" for name in "aba"]
    form = subprocess.check_output(["curl", "-s", *fields, address + PREDICT])
    # The last digit of a float may depend on the batch, so the same batch is asked as rows.
    _, as_rows, _ = ask(address, body={"instances": [ROW, {"images": {"b64": ""}}, ROW]})
    assert json.loads(form) == as_rows
    assert [row["label"] for row in as_rows["predictions"]] == [first["label"], "", first["label"]]


def test_the_docs_requests_for_tf_serving_work_here(address, enrolled, tmp_path):
    serving_examples.write_photos(tmp_path)
    found = {}
    for name in ("classify", "verify", "embed"):
        script = serving_examples.CURL[name].replace("localhost:8501", address)
        script = unicodedata.normalize("NFD", script)
        [found[name]] = json.loads(subprocess.check_output(["sh", "-c", script], cwd=tmp_path))[
            "predictions"
        ]
    [expected] = enrolled.predict(tmp_path / "photo.jpg", "café x")
    assert found["classify"]["label"] == "café x" and len(found["embed"]["features"]) == 64
    assert found["verify"]["match_probability"] == pytest.approx(
        expected.match_probability, abs=1e-5
    )


def test_status_metadata_and_metrics(address):
    assert ask(address, "/v1/models/dynfew")[1]["model_version_status"][0]["state"] == "AVAILABLE"
    signatures = ask(address, "/v1/models/dynfew/versions/1/metadata")[1]["metadata"][
        "signature_def"
    ]
    outputs = signatures["signature_def"]["serving_default"]["outputs"]
    assert [each["size"] for each in outputs["top_labels"]["tensor_shape"]["dim"]] == ["-1", "5"]
    assert outputs.keys() == ask(address, body=PHOTO)[1]["predictions"][0].keys()
    assert (
        'dynfew_requests_total{status="200"}' in ask(address, "/monitoring/prometheus/metrics")[1]
    )


@pytest.mark.parametrize(
    ("status", "path", "body"),
    [
        (404, "/v1/models/other:predict", {"instances": [ROW]}),
        (404, "/v1/models/dynfew/versions/7:predict", {"instances": [ROW]}),
        (400, PREDICT, b"{"),
        (400, PREDICT, [ROW]),
        (400, PREDICT, {"instances": []}),
        (400, PREDICT, {"instances": [7]}),
        (400, PREDICT, {"instances": [{"b64": "?"}]}),
        (400, PREDICT, {"instances": [ROW], "signature_name": "shot_2"}),
        (400, PREDICT, {"instances": [ROW], "signature_name": "verify"}),
        (400, PREDICT, {"inputs": {"images": [ROW], "label": ["x"]}, "signature_name": "verify"}),
        (400, PREDICT, {"instances": [ROW], "signature_name": "\ud800"}),
        (413, PREDICT, {"instances": [""] * 257}),
    ],
)
def test_a_bad_request_gets_its_error(address, status, path, body):
    found, reply, _ = ask(address, path, body)
    assert (found, [*reply]) == (status, ["error"])


def test_an_oversized_request_is_refused_before_its_body(address):
    assert ask(address, body=b"", **{"Content-Length": str(app.MOST_BYTES + 1)})[0] == 413


def test_only_this_machine_is_answered_without_a_token(address, enrolled):
    assert ask(address, body=PHOTO, Host="rebound.example")[0] == 403
    assert ask(address, body=PHOTO, Origin="http://other.example")[0] == 403
    with pytest.raises(DynfewError, match="DYNFEW_TOKEN"):
        enrolled.serve("0.0.0.0")
    with pytest.raises(DynfewError, match="ASCII"):
        enrolled.serve(port=0, token="café")
    with served(enrolled, token="secret\n") as guarded:
        tries = ({}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer secret"})
        assert [ask(guarded, body=PHOTO, **each)[0] for each in tries] == [401, 401, 200]


def test_overload_is_refused_while_the_rest_wait(enrolled, monkeypatch):
    original, release = live.Version.serving_default, threading.Event()
    monkeypatch.setattr(
        live.Version, "serving_default", lambda *x, **y: release.wait() and original(*x, **y)
    )
    with served(enrolled) as address, ThreadPoolExecutor(20) as pool:
        replies = [pool.submit(ask, address, body=PHOTO) for _ in range(20)]
        deadline = time.monotonic() + 30
        while sum(each.done() for each in replies) < 4 and time.monotonic() < deadline:
            time.sleep(0.01)
        release.set()
        assert sorted(each.result()[0] for each in replies) == [200] * 16 + [503] * 4


def test_a_changed_gallery_is_taken_up_without_a_failed_request(gallery):
    new, seen = encode(picture(9, 90)), {}
    with served(gallery) as address, ThreadPoolExecutor(1) as pool:
        changes = pool.submit(lambda: [gallery.enroll(picture(9, n), "new") for n in range(5)])
        deadline = time.monotonic() + 60
        while not (changes.done() and gallery._predictor().state in seen):
            status, reply, headers = ask(address, body=new)
            assert status == 200 and time.monotonic() < deadline
            assert seen.setdefault(headers["X-Dynfew-State"], reply) == reply
        gallery.path.unlink()
        time.sleep(0.6)
        assert ask(address, body=new)[1]["predictions"][0]["label"] == "new" and len(seen) > 1


def test_sigterm_lets_a_request_finish(enrolled):
    command = command_line("serve", f"--gallery={enrolled.path}", "--port=0")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        link = http.client.HTTPConnection(server.stdout.readline().strip().removeprefix("http://"))
        link.request("POST", PREDICT, PHOTO[:100], {"Content-Length": str(len(PHOTO))})
        time.sleep(0.5)
        server.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        link.send(PHOTO[100:])
        assert (link.getresponse().status, server.wait(30), server.stderr.read()) == (200, 0, "")


def test_a_container_gets_only_its_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for text, expected in (("max 100000", 64), ("250000 100000", 3)):
        (tmp_path / "cpu.max").write_text(text)
        assert machine.cores() == expected
