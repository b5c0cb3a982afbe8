"""Runs the routes on Waitress, until it is told to stop."""

import contextlib
import logging
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from dynfew.base.machine import one_blas_thread
from dynfew.base.storage import python_parser
from dynfew.errors import DynfewError
from dynfew.serving.http.app import LOOPBACK, MOST_BYTES, MOST_REQUESTS, make_app
from dynfew.serving.http.keeping import Keeper
from dynfew.serving.http.live import Live

_SHORTEST_TOKEN = 16
_DRAIN_SECONDS = 25
# How long a connection may be silent: in the middle of a request, and when no more fit.
_STALLED_SECONDS, _CROWDED_SECONDS = 20, 2
_MOST_CONNECTIONS = 500


def serve(
    start: Callable[[], Live],
    host: str,
    port: int,
    token: str,
    on_ready: Callable[[str], object] | None,
    stop: threading.Event,
    keeper: Keeper | None,
) -> None:
    if host not in LOOPBACK and len(token) < _SHORTEST_TOKEN:
        raise DynfewError(
            f"other machines can reach {host}: set DYNFEW_TOKEN to a secret of at least "
            f"{_SHORTEST_TOKEN} characters, which they must then send"
        )
    if not (token.isascii() and token.isprintable()):
        raise DynfewError("the token may have only printable ASCII characters")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with (
        socket.create_server((host, port), family=family) as listener,
        contextlib.closing(start()) as live,
        contextlib.closing(keeper) if keeper else contextlib.nullcontext(),
        one_blas_thread(),
    ):
        with python_parser:
            app = make_app(live, token, keeper)
        channels: dict[int, Any] = {}
        server: Any = create_server(
            app,
            channels,
            sockets=[listener],
            threads=2 * MOST_REQUESTS,  # The spare ones refuse what is too much.
            max_request_body_size=MOST_BYTES,
            connection_limit=_MOST_CONNECTIONS,
            ident="dynfew",
        )
        with contextlib.ExitStack() as undo:
            for number in (
                (signal.SIGTERM, signal.SIGINT)
                if threading.current_thread() is threading.main_thread()
                else ()
            ):
                undo.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
            if on_ready:
                on_ready(
                    f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
                )
            while not stop.is_set():
                wasyncore.loop(0.2, use_poll=True, map=channels, count=1)
                _close_silent(server)
            _drain(server, channels)


def _close_silent(server: Any) -> None:
    """Waitress waits two minutes, which suits only connections that are between requests."""
    is_crowded = server.in_connection_overflow
    limit = time.time() - (_CROWDED_SECONDS if is_crowded else _STALLED_SECONDS)
    for channel in server.active_channels.values():
        is_in_the_way = (is_crowded or channel.request) and not channel.requests
        if is_in_the_way and channel.last_activity < limit:
            channel.will_close = True


def _drain(server: Any, channels: dict[int, Any]) -> None:
    """Takes no new connection, and finishes the requests that have begun."""
    wasyncore.dispatcher.close(server)
    deadline = time.monotonic() + _DRAIN_SECONDS
    while time.monotonic() < deadline:
        wasyncore.loop(0.05, use_poll=True, map=channels, count=1)
        if not any(
            x.request or x.requests or x.total_outbufs_len for x in server.active_channels.values()
        ):
            break
    server.task_dispatcher.shutdown()
    wasyncore.close_all(channels)
