"""`dynfew serve`, on loopback."""

import base64
import contextlib
import gzip
import http.client
import json
import queue
import signal
import socket
import subprocess
import threading
import time
import tracemalloc
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from werkzeug.exceptions import RequestEntityTooLarge

import dynfew
from dynfew import DynfewError
from dynfew.base import machine
from dynfew.serving.http import app, keeping, live, server, wire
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


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def served(gallery=None, **options):
    ready, stop = queue.Queue(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(
            (gallery or dynfew).serve, port=0, on_ready=ready.put, stop=stop, **options
        )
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
    assert second.keys() == {*first, "error"} and not any(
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


def test_status_and_metadata(address):
    assert ask(address, "/v1/models/dynfew")[1]["model_version_status"][0]["state"] == "AVAILABLE"
    signatures = ask(address, "/v1/models/dynfew/versions/1/metadata")[1]["metadata"][
        "signature_def"
    ]
    outputs = signatures["signature_def"]["serving_default"]["outputs"]
    assert [each["size"] for each in outputs["top_labels"]["tensor_shape"]["dim"]] == ["-1", "5"]
    assert outputs.keys() == ask(address, body=PHOTO)[1]["predictions"][0].keys()


def test_the_metrics_start_at_zero_and_follow_the_classes(gallery):
    def metrics():
        lines = ask(address, "/monitoring/prometheus/metrics")[1].splitlines()
        pairs = (x.removeprefix("dynfew_").rsplit(" ", 1) for x in lines if x.startswith("dynfew"))
        return {name: float(value) for name, value in pairs if "_created" not in name}

    with served(gallery) as address:
        before = metrics()
        assert before.pop("version") == 1 and not any(before.values())
        [row, _] = ask(address, body={"instances": [ROW, ""]})[1]["predictions"]
        ask(address, body=b"{")
        after = metrics()
        assert after.keys() - before.keys() == {"version"}
        assert after['labels_total{label="café x"}'] == after["confidence_count"] == 1
        assert after["confidence_sum"] == pytest.approx(row["confidence"])
        gallery.remove("café x")
        eventually(lambda: 'labels_total{label="café x"}' not in metrics())
        for label in gallery.classes():
            gallery.remove(label)
        eventually(lambda: ask(address, body=PHOTO)[0] == 503)
        gallery.enroll(PHOTO, "again")
        eventually(lambda: ask(address, body=PHOTO)[0] == 200)
        assert ask(address, body=PHOTO)[1]["predictions"][0]["label"] == "again"


def test_what_tf_serving_takes_is_taken(address):
    expected = ask(address, body={"inputs": [ROW]})[1]
    padded = base64.b64encode(PHOTO + b"\0" * ((1 - len(PHOTO)) % 3)).decode()
    assert padded.endswith("==")
    for inputs in ([{"b64": padded[:-2]}], {"other": [1], "images": [ROW]}):
        assert ask(address, body={"inputs": inputs, "more": 1})[1] == expected
    packed, zipped = gzip.compress(json.dumps({"inputs": [ROW]}).encode()), "Content-Encoding"
    assert ask(address, body=packed, **{zipped: "gzip"})[1] == expected
    assert ask(address, body={"inputs": []})[1] == {"outputs": {x: [] for x in expected["outputs"]}}
    for status, body, encoding in (
        (400, packed[:-9], "gzip"),
        (413, gzip.compress(bytes(app.MOST_BYTES + 1), 1), "gzip"),
        (415, packed, "br"),
    ):
        found, reply, _ = ask(address, body=body, **{zipped: encoding})
        assert found == status and "gzip" in reply["error"]


def test_a_row_that_is_not_ok_says_why(address):
    pixels = {"b64": base64.b64encode(picture(2, 90).tobytes()).decode()}
    rows = [ROW["b64"], f"data:image/png;base64,{ROW['b64']}", "photos/a.jpg", pixels, ROW]
    for name in ("serving_default", "embed"):
        *bad, good = ask(address, body={"instances": rows, "signature_name": name})[1][
            "predictions"
        ]
        assert all('{"b64"' in row["error"] for row in bad) and "error" not in good
    assert [*map(bool, ask(address, body={"inputs": rows})[1]["outputs"]["error"])] == [1] * 4 + [0]


@pytest.mark.parametrize("start", ['{"instances": [', '{"inputs": [', '{"inputs": {"images": ['])
def test_a_million_rows_are_refused_without_being_built(start):
    body = (start + "{}," * 10**6 + "{}]" + "}" * start.count("{")).encode()
    tracemalloc.start()
    try:
        with pytest.raises(RequestEntityTooLarge):
            wire.read_request(body, lambda _: {"images": wire.Tensor(object)})
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("count", "stalled", "crowded"), [(1, 0.1, 99), (12, 99, 0.1)])
def test_stalled_connections_are_closed(enrolled, monkeypatch, count, stalled, crowded):
    monkeypatch.setattr(server, "_MOST_CONNECTIONS", 10)
    monkeypatch.setattr(server, "_STALLED_SECONDS", stalled)
    monkeypatch.setattr(server, "_CROWDED_SECONDS", crowded)
    with served(enrolled) as address, contextlib.ExitStack() as stack:
        place = "127.0.0.1", int(address.rpartition(":")[2])
        links = [stack.enter_context(socket.create_connection(place, 30)) for _ in range(count)]
        for link in links:
            link.sendall(b"POST / HTTP/1.1\r\n")
        assert links[0].recv(1) == b"" and ask(address, body=PHOTO)[0] == 200


def kept(gallery, folder, images, **options):
    """The answers, and the bytes of the photos that are kept, by their folder."""
    rows = [{"b64": base64.b64encode(image).decode()} for image in images]
    with served(gallery, keep=folder, **options) as address:
        answers = ask(address, body={"instances": rows})[1]["predictions"]
    files = {x: {y.read_bytes() for y in folder.glob(f"{x}/*")} for x in ("unsure", "random")}
    return answers, files


def test_unsure_photos_and_a_random_share_of_all_are_kept_once_as_a_pile(enrolled, tmp_path):
    images = [encode(picture(kind, 200 + n)) for kind in (2, 9) for n in range(20)]
    for _ in range(2):
        answers, files = kept(enrolled, tmp_path / "k", [*images, *images, b"x"], keep_share=0.3)
    sure = {x for x, row in zip(images, answers, strict=False) if row["verdict"] == "sure"}
    assert files["unsure"] == {*images} - sure - files["random"] and files["unsure"]
    assert 5 < len(files["random"]) < 20 and files["random"] & sure and files["random"] - sure
    rows = [*map(json.loads, (tmp_path / "k/answers.jsonl").read_text().splitlines())]
    assert sorted(tmp_path / "k" / x["path"] for x in rows) == dynfew.list_images(tmp_path / "k")
    for row in rows:
        answer = answers[images.index((tmp_path / "k" / row["path"]).read_bytes())]
        assert (row["label"], row["state"]) == (answer["label"], enrolled.summary().state)
    assert enrolled.suggest(tmp_path / "k", 2) and (tmp_path / "k").stat().st_mode & 0o77 == 0


def test_keeping_has_a_limit_and_never_fails_or_holds_a_request(
    enrolled, tmp_path, monkeypatch, caplog
):
    images = [encode(picture(9, n)) for n in range(20)]
    for _ in range(2):
        _, files = kept(enrolled, tmp_path / "a", images, keep_share=1, keep_megabytes=0.02)
        assert 0 < len(files["random"]) < 20 and "too full" in caplog.text
        assert sum(x.stat().st_size for x in (tmp_path / "a").rglob("*.*")) <= 20_000
    release = threading.Event()

    def stuck(*_):
        release.wait(60)
        raise OSError(28, "No space left")

    monkeypatch.setattr(keeping.disk, "replacing", stuck)
    with served(enrolled, keep=tmp_path / "b", keep_share=1) as address:
        assert [ask(address, body=image)[0] for image in images[:3]] == [200] * 3
        assert "No space left" not in caplog.text
        release.set()
    assert caplog.text.count("No space left") == 1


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
        *((400, PREDICT, {"inputs": {"images": x}}) for x in (None, 7, "a", [None], [[ROW]])),
        (400, PREDICT, {"instances": [{"images": ROW, "other": 1}]}),
        (400, PREDICT, {"inputs": {"images": [ROW], "label": ["d "]}, "signature_name": "verify"}),
        (400, PREDICT, {"inputs": {"images": [], "label": ["d"]}, "signature_name": "verify"}),
        pytest.param(400, PREDICT, b'{"inputs": ' + b"[" * 10**5, id="deep"),
        (413, PREDICT, {"instances": [""] * 257}),
    ],
)
def test_a_bad_request_gets_its_error(address, status, path, body):
    found, reply, _ = ask(address, path, body)
    assert (found, [*reply]) == (status, ["error"])


def test_a_bad_form_gets_its_error(address):
    part = b'--b\r\nContent-Disposition: form-data; name="a"%s\r\n\r\nx\r\n'
    file, kind = part % b'; filename="a"', {"Content-Type": "multipart/form-data; boundary=b"}
    forms = file + b"--b--", file, b"", file + part % b"" + b"--b--", file * 257 + b"--b--"
    assert [ask(address, body=x, **kind)[0] for x in forms] == [200, 400, 400, 400, 413]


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
    original, release = live._classify, threading.Event()
    monkeypatch.setattr(live, "_classify", lambda *x, **y: release.wait() and original(*x, **y))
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
    ) as process:
        link = http.client.HTTPConnection(process.stdout.readline().strip().removeprefix("http://"))
        link.request("POST", PREDICT, PHOTO[:100], {"Content-Length": str(len(PHOTO))})
        time.sleep(0.5)
        process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        link.send(PHOTO[100:])
        assert (link.getresponse().status, process.wait(30), process.stderr.read()) == (200, 0, "")


def test_a_container_gets_only_its_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for text, expected in (("max 100000", 64), ("250000 100000", 3)):
        (tmp_path / "cpu.max").write_text(text)
        assert machine.cores() == expected
