"""The HTTP server."""

import functools
import os
import threading
from collections.abc import Callable, Sequence

from dynfew.api.networks import PathLike, domain_images
from dynfew.base.disk import local
from dynfew.errors import DynfewError
from dynfew.settings import DEFAULT_SHOTS
from dynfew.sources.inputs import Images


def serve(
    model: PathLike | None = None,
    *,
    gallery: PathLike | None = None,
    backbone: str | None = None,
    unlabelled: Images | None = None,
    shots: Sequence[int] = DEFAULT_SHOTS,
    host: str = "127.0.0.1",
    port: int = 8501,
    token: str | None = None,
    keep: PathLike | None = None,
    keep_share: float = 0.02,
    keep_megabytes: float = 2000,
    on_ready: Callable[[str], object] | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Answers TF Serving's REST API for what `export` would write, until SIGTERM, Ctrl-C or `stop`.

    `token` is by default $DYNFEW_TOKEN, and `on_ready` is told the server's address. The folder
    `keep` gets the photos of which a gallery was not sure, and a random `keep_share` of all.
    """
    from dynfew.serving.http import live, server
    from dynfew.serving.http.keeping import Keeper

    if sum(map(bool, (model, gallery, backbone))) != 1:
        raise DynfewError("give either --model or --gallery or --backbone")
    if keep == "":  # As a path, it would be the current folder.
        raise DynfewError("keep is empty, as when a script's variable is not set")
    if keep and not gallery:
        raise DynfewError("only a gallery has verdicts, by which to keep photos")
    images = domain_images(unlabelled)
    start: Callable[[], live.Live] = functools.partial(
        live.FixedModel, model, backbone, images, shots
    )
    if gallery:
        start = functools.partial(live.LiveGallery, local(gallery), images, shots)
    # A secret that was saved by `echo` ends in a line break, which no header can hold.
    token = (token or os.environ.get("DYNFEW_TOKEN") or "").strip()
    keeper = None if keep is None else Keeper(local(keep), keep_share, keep_megabytes)
    server.serve(start, host, port, token, on_ready, stop or threading.Event(), keeper)
