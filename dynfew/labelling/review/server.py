"""Serves the page to one person on this machine."""

import base64
import contextlib
import logging
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flask
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

import dynfew
from dynfew.base.storage import python_parser
from dynfew.labelling.review import saving
from dynfew.labelling.review.findings import Json
from dynfew.labelling.review.session import Session, Step
from dynfew.labelling.review.state import Looking, State

_HOST = "127.0.0.1"
_MOST_UPLOAD_BYTES = 100_000_000
_SMALL, _LARGE, _HUGE = 192, 512, 1200
_ROLES = "class", "defect", "stranger", "bad", "back"
_OLD_ADDRESS = "This address is from an earlier run. Open the one that `dynfew review` printed."
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; script-src 'self'; "
    "style-src 'self'; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@contextlib.contextmanager
def serving(
    gallery: dynfew.Gallery, photos: Sequence[Any], port: int = 0, backbone: str | None = None
) -> Iterator[str]:
    """Gives the page's address, with the token that every request needs."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # Its log would hold the token.
    with (
        socket.create_server((_HOST, port)) as listener,
        contextlib.closing(
            Session(gallery, saving.without_saved(gallery.path, photos), backbone)
        ) as session,
    ):
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        with python_parser:
            app = _app(session, port, token)
        server = make_server(_HOST, port, app, True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{_HOST}:{port}/?token={token}"
        finally:
            server.shutdown()


def _app(session: Session, port: int, token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder="page", template_folder="page")
    app.config["MAX_CONTENT_LENGTH"] = _MOST_UPLOAD_BYTES
    hosts, gallery = {f"{_HOST}:{port}", f"localhost:{port}"}, session.gallery
    state_for = State(session)

    @app.before_request
    def guard() -> None:
        """Host stops a name that another site has pointed here, and Origin that site's forms."""
        request = flask.request
        is_ours = request.host in hosts and request.origin in (None, f"http://{request.host}")
        if not (
            is_ours
            and secrets.compare_digest(request.args.get("token", "").encode(), token.encode())
        ):
            flask.abort(403, _OLD_ADDRESS)

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        is_image = response.mimetype == "image/jpeg"
        response.headers["Cache-Control"] = "private, max-age=600" if is_image else "no-store"
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(dynfew.DynfewError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> tuple[Json | str, int]:
        if not isinstance(error, HTTPException):
            return {"error": str(error)}, 400
        text = str(error.description)
        return (text if flask.request.path == "/" else {"error": text}), error.code or 500

    @app.get("/")
    def page() -> str:
        return flask.render_template("index.html", token=token)

    @app.get("/state")
    def state() -> Json:
        given = flask.request.args
        grid = (given["label"], given["verdict"]) if "verdict" in given else None
        return state_for(Looking(_page(), grid, given.get("examples"), given.get("most", 0, int)))

    @app.get("/photo/<int:index>")
    def photo(index: int) -> flask.Response:
        return _jpeg(session.photos[index] if index < len(session.photos) else flask.abort(404))

    @app.get("/example/<int(max=9000000000000000000):number>")
    def example(number: int) -> flask.Response:
        return _jpeg(gallery.picture(number))

    def photos(name: str) -> list[int]:
        found = _listed(name, int)
        return found if all(0 <= x < len(session.photos) for x in found) else flask.abort(404)

    def with_photos(step: Step) -> Json:
        shown = {x: [*map(state_for.photo, getattr(step, x))] for x in ("photos", "others")}
        return {
            "description": step.description,
            "grid": step.grid,
            "is_skip": bool(step.skipped),
            **shown,
        }

    def role() -> str:
        return found if (found := _field("role", str)) in _ROLES else flask.abort(400)

    actions: dict[str, Callable[[], Json]] = {
        "start": lambda: session.start(
            _field("inspection", bool | None),
            _listed("names", str),
            _field("read_names", bool),
        ),
        "label": lambda: session.label(
            _page(),
            photos("photos"),
            _field("label", str),
            role(),
            photos("others"),
            _field("grid", list | None),
        ),
        "teach": lambda: session.teach(
            _page(), flask.request.get_data(), *(flask.request.args[x] for x in ("label", "role"))
        ),
        "move": lambda: session.move(
            _page(),
            _field("label", str),
            _field("to", str),
            None if _field("ids", list | None) is None else _listed("ids", int),
            role(),
        ),
        "delete": lambda: session.delete(_field("label", str | None), _listed("ids", int)),
        "confirm": lambda: session.confirm(_page(), _field("example", int), _field("label", str)),
        "budget": lambda: session.set_budget(_page(), _field("max_error", float | int)),
        "skip": lambda: session.skip(_page(), photos("photos")),
        "undo": lambda: with_photos(session.undo(_page(), _field("older", int | None))),
        "redo": lambda: with_photos(session.redo(_page())),
        "save": lambda: saving.save(state_for, _field("format", str), {*photos("out")}),
    }
    for name, action in actions.items():
        app.add_url_rule(f"/{name}", name, action, methods=["POST"])

    @app.post("/ask")
    def ask() -> Json:
        [answer] = gallery.predict(data := flask.request.get_data())
        if answer.error:
            raise dynfew.DynfewError(f"cannot read that file: {answer.error}")
        maps = {"photo": None} | ({} if answer.heat_map is None else {"heat": answer.heat_map})
        shown = {name: _inline(dynfew.thumbnail(data, _LARGE, each)) for name, each in maps.items()}
        nearest = [each._asdict() | {"path": None} for each in answer.nearest]
        return answer.as_dict() | shown | {"nearest": nearest}

    return app


def _field(name: str, kind: Any) -> Any:
    body = flask.request.get_json()
    value = body.get(name) if isinstance(body, dict) else ...
    return value if isinstance(value, kind) else flask.abort(400)


def _listed(name: str, kind: type) -> list[Any]:
    values = _field(name, list)
    return values if all(type(value) is kind for value in values) else flask.abort(400)


def _page() -> str:
    """Each time that the page is loaded, it takes a name of its own."""
    return flask.request.args.get("page", "")


def _jpeg(image: Any) -> flask.Response:
    side = min(max(flask.request.args.get("side", _SMALL, int), 1), _HUGE)
    return flask.Response(dynfew.thumbnail(image, side), mimetype="image/jpeg")


def _inline(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
