"""Serves the page to one person on this machine."""

import base64
import contextlib
import logging
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal

import flask
import msgspec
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
_OLD_ADDRESS = "This address is from an earlier run. Open the one that `dynfew review` printed."
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; script-src 'self'; "
    "style-src 'self'; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Body(msgspec.Struct):
    """All that the page sends. Each action reads some of it."""

    label: str = ""
    to: str = ""
    role: Literal["class", "defect", "stranger", "bad", "back"] = "class"
    photos: tuple[_Number, ...] = ()
    others: tuple[_Number, ...] = ()
    grid: tuple[str, str] | None = None
    ids: tuple[_Number, ...] | None = None
    example: _Number = 0
    older: _Number | None = None
    inspection: bool | None = None
    names: tuple[str, ...] = ()
    read_names: bool = False
    max_error: float = 0
    format: str = ""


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
    @app.errorhandler(msgspec.DecodeError)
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

    def with_photos(step: Step) -> Json:
        shown = {x: [*map(state_for.photo, getattr(step, x))] for x in ("photos", "others")}
        return {
            "description": step.description,
            "grid": step.grid,
            "is_skip": bool(step.skipped),
            **shown,
        }

    actions: dict[str, Callable[[str, _Body], Json]] = {
        "start": lambda _, x: session.start(x.inspection, x.names, x.read_names),
        "label": lambda page, x: session.label(page, x.photos, x.label, x.role, x.others, x.grid),
        "move": lambda page, x: session.move(page, x.label, x.to, x.ids, x.role),
        "delete": lambda _, x: session.delete(x.label or None, x.ids or ()),
        "confirm": lambda page, x: session.confirm(page, x.example, x.label),
        "budget": lambda page, x: session.set_budget(page, x.max_error),
        "skip": lambda page, x: session.skip(page, x.photos),
        "undo": lambda page, x: with_photos(session.undo(page, x.older)),
        "redo": lambda page, _: with_photos(session.redo(page)),
        "save": lambda _, x: saving.save(state_for, x.format, {*x.others}),
    }

    @app.post(f"/<any({', '.join(actions)}):name>")
    def act(name: str) -> Json:
        body = msgspec.json.decode(flask.request.get_data(), type=_Body)
        if any(index >= len(session.photos) for index in (*body.photos, *body.others)):
            flask.abort(404)
        return actions[name](_page(), body)

    @app.post("/teach")
    def teach() -> Json:
        request = flask.request
        return session.teach(
            _page(), request.get_data(), request.args["label"], request.args["role"]
        )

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


def _page() -> str:
    """Each time that the page is loaded, it takes a name of its own."""
    return flask.request.args.get("page", "")


def _jpeg(image: Any) -> flask.Response:
    side = min(max(flask.request.args.get("side", _SMALL, int), 1), _HUGE)
    return flask.Response(dynfew.thumbnail(image, side), mimetype="image/jpeg")


def _inline(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
