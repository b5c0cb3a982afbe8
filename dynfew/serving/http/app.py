"""The routes."""

import contextlib
import gzip
import io
import secrets
import threading
import time
import zlib
from collections.abc import Iterator
from urllib.parse import urlsplit

import flask
import numpy as np
from prometheus_client import CONTENT_TYPE_LATEST
from werkzeug.exceptions import HTTPException
from werkzeug.sansio import multipart

from dynfew.base.storage import Json
from dynfew.errors import DynfewError
from dynfew.images.decoding import format_of
from dynfew.serving.http import wire
from dynfew.serving.http.keeping import Keeper
from dynfew.serving.http.live import Live, Version
from dynfew.serving.http.metrics import Metrics

NAME = "dynfew"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
MOST_BYTES = 64_000_000
# Beyond this many requests or images in work, another request is refused and not kept waiting.
MOST_REQUESTS, _MOST_WAITING_IMAGES = 16, 512


class _Load:
    def __init__(self) -> None:
        self.sizes: list[int] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def taking(self, images: int) -> Iterator[None]:
        if images > _MOST_WAITING_IMAGES:
            flask.abort(413, f"with its examples, a request may have {_MOST_WAITING_IMAGES} images")
        with self._lock:
            if len(self.sizes) >= MOST_REQUESTS or sum(self.sizes) + images > _MOST_WAITING_IMAGES:
                flask.abort(503, "the server is busy: try again")
            self.sizes.append(images)
        try:
            yield
        finally:
            with self._lock:
                self.sizes.remove(images)


def make_app(live: Live, token: str, keeper: Keeper | None) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.json.ensure_ascii = False  # type: ignore[attr-defined]
    load, metrics = _Load(), Metrics()

    @app.before_request
    def admit() -> None:
        """Without a token, the host's name stops a site that has pointed its own name here."""
        flask.g.version, request = live.current, flask.request
        if token:
            given = request.headers.get("Authorization", "")
            if not secrets.compare_digest(given.encode(), f"Bearer {token}".encode()):
                flask.abort(401, "send the header `Authorization: Bearer TOKEN`")
        elif urlsplit(f"//{request.host}").hostname not in LOOPBACK or request.origin:
            flask.abort(403, "without a token, only programs on this machine are answered")

    @app.after_request
    def stamp(response: flask.Response) -> flask.Response:
        metrics.requests.labels(response.status_code).inc()
        if response.status_code not in (401, 403) and not live.is_empty:
            if predictor := flask.g.version.predictor:
                response.headers["X-Dynfew-State"] = predictor.state
            response.headers["X-Dynfew-Version"] = flask.g.version.number
        if response.status_code == 503:
            response.headers["Retry-After"] = 1
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(DynfewError)
    def explain(error: Exception) -> tuple[Json, int]:
        if isinstance(error, HTTPException):
            return {"error": error.description}, error.code or 500
        return {"error": str(error)}, 400

    def version(model: str, number: int | None) -> Version:
        if model != NAME or number not in (None, flask.g.version.number):
            which = f"Latest({model})" if number is None else f"Specific({model}, {number})"
            flask.abort(404, f"Servable not found for request: {which}")
        if live.is_empty:
            flask.abort(503, "the gallery has no classes")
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
        graphs = served.graphs
        signatures = {
            name: wire.signature(name, *graphs.tensors(name)) for name in graphs.signatures
        }
        spec = {"name": NAME, "signature_name": "", "version": str(served.number)}
        return {"model_spec": spec, "metadata": {"signature_def": {"signature_def": signatures}}}

    @app.post("/v1/models/<model>:predict")
    @app.post("/v1/models/<model>/versions/<int:number>:predict")
    def predict(model: str, number: int | None = None) -> Json:
        served, start = version(model, number), time.perf_counter()
        asked = _read(flask.request, served)
        with load.taking(max(asked.rows, sum(x.size for x in asked.images.values()))):
            outputs = served.answer(asked)
        if "verdict" in outputs and served.predictor:
            metrics.count(outputs)
            if keeper:
                keeper.offer(asked.inputs["images"].tolist(), outputs, served.predictor.state)
        metrics.seconds.observe(time.perf_counter() - start)
        return wire.reply(outputs, asked.is_by_row)

    @app.get("/monitoring/prometheus/metrics")
    def monitoring() -> flask.Response:
        number, _, predictor = flask.g.version
        labels = predictor.labels if predictor and not live.is_empty else ()
        metrics.follow(number, labels, predictor.classifier.verdicts if predictor else ())
        return flask.Response(metrics.text(), content_type=CONTENT_TYPE_LATEST)

    return app


def _read(request: flask.Request, served: Version) -> wire.Request:
    """`curl -d` calls its JSON a form, so the body's type says little."""
    data = _unpacked(request)
    is_binary = request.mimetype.startswith(("image/", "application/octet-stream"))
    if request.mimetype == "multipart/form-data":
        images = _files_in(data, request.mimetype_params.get("boundary", ""))
    elif format_of(data[:16]) or (is_binary and not data.lstrip().startswith(b"{")):
        images = [data]
    else:
        return wire.read_request(data, served.inputs)
    if not served.predictor:
        raise DynfewError("a model has no classes: send JSON, with the examples of one")
    return wire.Request("serving_default", {"images": np.array(images, object)})


def _unpacked(request: flask.Request) -> bytes:
    if (encoding := (request.content_encoding or "identity").lower()) == "identity":
        return request.get_data()
    if encoding != "gzip":
        flask.abort(415, "the only Content-Encoding is gzip")
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(request.get_data())).read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DynfewError(f"the body is not gzip: {error}") from error
    if len(data) > MOST_BYTES:
        flask.abort(413, f"unpacked from gzip, a request may have at most {MOST_BYTES} bytes")
    return data


def _files_in(form: bytes, boundary: str) -> list[bytes]:
    """In their order, which `request.files` loses as it groups them by field."""
    parts, files = multipart.MultipartDecoder(boundary.encode()), list[bytes]()
    parts.receive_data(form)
    parts.receive_data(None)
    try:
        while not isinstance(event := parts.next_event(), multipart.Epilogue | multipart.Field):
            if isinstance(event, multipart.File):
                files.append(b"")
            elif isinstance(event, multipart.Data):
                files[-1] += event.data
            if len(files) > wire.MOST_ROWS:
                raise wire.too_many_rows()
    except ValueError as error:
        raise DynfewError(f"the form is malformed: {error}") from error
    if isinstance(event, multipart.Field) or not files:
        raise DynfewError("a form must have files, and nothing else")
    return files
