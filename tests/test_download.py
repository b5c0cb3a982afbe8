"""Weights from a mirror that only serves files."""

import contextlib
import dataclasses
import http.server
import threading
import types

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.numpy

from dynfew.backbones.weights import catalogue, download
from tests.helpers import same_weights

TENSORS = {"text_model.big": np.ones(9000, "f4"), "vision_model.a": np.arange(1e6, dtype="f4")}
DATA = safetensors.numpy.save(TENSORS)


@pytest.fixture
def mirror(monkeypatch):
    """Its `troubles` say what goes wrong with each request in turn: a status, or a break."""
    mirror = types.SimpleNamespace(has_ranges=True, troubles=[], sent=0, tokens=set())

    class Files(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            trouble = mirror.troubles.pop(0) if mirror.troubles else None
            mirror.tokens.add(self.headers["Authorization"])
            if isinstance(trouble, int):
                return self.send_error(trouble)
            part, asked = DATA, mirror.has_ranges and self.headers["Range"]
            if asked:
                start, end = map(int, asked.removeprefix("bytes=").split("-"))
                part = DATA[start : end + 1]
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", len(part))
            self.end_headers()
            part = part[: {"early": 9, "late": 2_200_000}.get(trouble)]
            mirror.sent += len(part)
            with contextlib.suppress(ConnectionError):
                self.wfile.write(part)

    monkeypatch.setenv("HF_TOKEN", "secret")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with http.server.HTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror.url = f"http://127.0.0.1:{server.server_port}/file"
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_, **__: mirror.url)
        yield mirror
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_one_tower_comes_with_the_token_despite_a_busy_server_and_a_break(mirror, has_ranges):
    mirror.has_ranges, mirror.troubles = has_ranges, [429, None, None, "late"]
    same_weights(download.fetch(mirror.url, "vision_model."), {"a": TENSORS["vision_model.a"]})
    assert mirror.tokens == {"Bearer secret"} and not mirror.troubles


def test_a_download_that_keeps_breaking_goes_on_next_time(mirror):
    mirror.troubles = [None, None, "late", *["early"] * 4]
    with pytest.raises(ConnectionError, match="broke off"):
        download.fetch(mirror.url, "vision_model.")
    same_weights(download.fetch(mirror.url, "vision_model."), {"a": TENSORS["vision_model.a"]})
    assert mirror.sent < 4_200_000


def test_the_tokenizer_needs_no_more_of_a_mirror(mirror):
    record = dataclasses.replace(catalogue.RECORDS["siglip2_base"], revision="0" * 40)
    assert download.small_file(record, "tokenizer.model") == DATA
