"""The routes."""

import contextlib
import json
import secrets
import threading
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import flask
import prometheus_client as prometheus
from werkzeug.exceptions import HTTPException
from werkzeug.formparser import parse_form_data

from dynfew.base.storage import Json
from dynfew.errors import DynfewError
from dynfew.images.decoding import format_of
from dynfew.serving.http import wire
from dynfew.serving.http.live import LiveGallery, Version

NAME = "dynfew"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
MOST_BYTES, MOST_IMAGES = 64_000_000, 256
# Beyond this many requests or images in work, another request is refused and not kept waiting.
MOST_REQUESTS, _MOST_WAITING_IMAGES = 16, 512


class _Load:
    def __init__(self) -> None:
        self.sizes: list[int] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def taking(self, images: int) -> Iterator[None]:
        with self._lock:
            if len(self.sizes) >= MOST_REQUESTS or sum(self.sizes) + images > _MOST_WAITING_IMAGES:
                flask.abort(503, "the server is busy: try again")
            self.sizes.append(images)
        try:
            yield
        finally:
            with self._lock:
                self.sizes.remove(images)


def make_app(gallery: LiveGallery, token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    load = _Load()
    registry = prometheus.CollectorRegistry()
    app.json.ensure_ascii = False  # type: ignore[attr-defined]
    requests = prometheus.Counter(
        "dynfew_requests", "By HTTP status.", ["status"], registry=registry
    )
    verdicts = prometheus.Counter(
        "dynfew_verdicts", "Images, by verdict.", ["verdict"], registry=registry
    )
    seconds = prometheus.Histogram(
        "dynfew_predict_seconds", "Of answered requests.", registry=registry
    )
    prometheus.Gauge("dynfew_version", "Of the gallery.", registry=registry).set_function(
        lambda: gallery.current.number
    )
    prometheus.ProcessCollector(registry=registry)

    @app.before_request
    def admit() -> None:
        """Without a token, the host's name stops a site that has pointed its own name here."""
        flask.g.version, request = gallery.current, flask.request
        if token:
            given = request.headers.get("Authorization", "")
            if not secrets.compare_digest(given.encode(), f"Bearer {token}".encode()):
                flask.abort(401, "send the header `Authorization: Bearer TOKEN`")
        elif urlsplit(f"//{request.host}").hostname not in LOOPBACK or request.origin:
            flask.abort(403, "without a token, only programs on this machine are answered")

    @app.after_request
    def stamp(response: flask.Response) -> flask.Response:
        requests.labels(response.status_code).inc()
        if response.status_code not in (401, 403):
            response.headers["X-Dynfew-State"] = flask.g.version.predictor.state
            response.headers["X-Dynfew-Version"] = flask.g.version.number
        if response.status_code == 503:
            response.headers["Retry-After"] = 1
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(DynfewError)
    def explain(error: Exception) -> tuple[Json, int]:
        if isinstance(error, HTTPException):
            return {"error": error.description}, error.code or 500
        # The message may quote the request, and JSON can spell what UTF-8 cannot.
        return {"error": str(error).encode(errors="backslashreplace").decode()}, 400

    def version(model: str, number: int | None) -> Version:
        if model != NAME or number not in (None, flask.g.version.number):
            which = f"Latest({model})" if number is None else f"Specific({model}, {number})"
            flask.abort(404, f"Servable not found for request: {which}")
        return flask.g.version

    @app.get("/v1/models/<model>")
    @app.get("/v1/models/<model>/versions/<int:number>")
    def status(model: str, number: int | None = None) -> Json:
        state = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return {"model_version_status": [{"version": str(version(model, number).number), **state}]}

    @app.get("/v1/models/<model>/metadata")
    @app.get("/v1/models/<model>/versions/<int:number>/metadata")
    def metadata(model: str, number: int | None = None) -> Json:
        served = version(model, number)
        empty = {"images": [b""], "label": [served.predictor.labels[0].encode()]}
        signatures = {
            name: wire.signature(name, getattr(served, name)(*map(empty.get, inputs)))
            for name, inputs in wire.INPUTS.items()
        }
        spec = {"name": NAME, "signature_name": "", "version": str(served.number)}
        return {"model_spec": spec, "metadata": {"signature_def": {"signature_def": signatures}}}

    @app.post("/v1/models/<model>:predict")
    @app.post("/v1/models/<model>/versions/<int:number>:predict")
    def predict(model: str, number: int | None = None) -> Json:
        served, start = version(model, number), time.perf_counter()
        name, inputs, by_row = _read(flask.request)
        if (count := len(inputs["images"])) > MOST_IMAGES:
            flask.abort(413, f"a request may have at most {MOST_IMAGES} images")
        with load.taking(count):
            outputs = getattr(served, name)(**inputs)
        for verdict in outputs.get("verdict", ()):
            verdicts.labels(verdict or "unreadable").inc()
        seconds.observe(time.perf_counter() - start)
        return wire.reply(outputs, by_row)

    @app.get("/monitoring/prometheus/metrics")
    def metrics() -> flask.Response:
        return flask.Response(
            prometheus.generate_latest(registry), content_type=prometheus.CONTENT_TYPE_LATEST
        )

    return app


def _read(request: flask.Request) -> tuple[str, dict[str, list[bytes]], bool]:
    """The signature, its inputs, and whether to reply by row. `curl -d` calls its JSON a form."""
    if request.mimetype == "multipart/form-data":
        # `request.files` would group them by field, and lose their order.
        parsed: Any = parse_form_data(request.environ, cls=list)  # type: ignore[arg-type]
        _, fields, files = parsed
        if fields or not files:
            raise DynfewError("a form must have files, and nothing else")
        return "serving_default", {"images": [file.read() for _, file in files]}, True
    data = request.get_data()
    is_binary = request.mimetype.startswith(("image/", "application/octet-stream"))
    if format_of(data[:16]) or (is_binary and not data.lstrip().startswith(b"{")):
        return "serving_default", {"images": [data]}, True
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DynfewError(f"JSON Parse error, and it is no photo either: {error}") from error
    return *wire.read_request(body), "instances" in body
