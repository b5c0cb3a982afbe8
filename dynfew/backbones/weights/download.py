"""Fetches one tower of a safetensors checkpoint, and resumes where an earlier try ended.

The hub's client sends the requests, with the user's token, proxies and retries. `hf_hub_download`
would fetch both towers, and needs headers that a mirror which only serves files does not send.
"""

import contextlib
import hashlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np

from dynfew.backbones.spec import hash_weights
from dynfew.backbones.weights.catalogue import Record
from dynfew.base import disk
from dynfew.base.progress import progress
from dynfew.base.storage import Arrays, Json

_FILE = "model.safetensors"
_PIECE = 1 << 20
_PATIENCE_SECONDS = 300
_BUSY = 408, 429, 500, 502, 503, 504  # statuses that are worth another try
_MOST_BREAKS = 5


def tower(record: Record, prefix: str, expected: str | None) -> Arrays:
    """The tensors under `prefix`, which must have the `expected` hash."""
    import huggingface_hub as hub

    whole = hub.try_to_load_from_cache(record.repository, _FILE, revision=record.revision)
    if isinstance(whole, str):
        with open(whole, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            tensors = _read(file, _entries(json.loads(file.read(length)), prefix), 8 + length)
    else:
        tensors = fetch(hub.hf_hub_url(record.repository, _FILE, revision=record.revision), prefix)
    if hash_weights(tensors.values()) != expected:
        raise ValueError(
            "the weights that came are not the published ones: try again, or another mirror"
        )
    return tensors


def small_file(record: Record, name: str) -> bytes:
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(record.repository, name, revision=record.revision)
    if isinstance(cached, str):
        return Path(cached).read_bytes()
    with _reply(hub.hf_hub_url(record.repository, name, revision=record.revision)) as reply:
        return reply.read()


def fetch(url: str, prefix: str) -> Arrays:
    """It needs only a server of files. One that cannot send a part of a file takes longer."""
    length = int.from_bytes(b"".join(_pieces(url, 0, 8)), "little")
    entries = _entries(json.loads(b"".join(_pieces(url, 8, 8 + length))), prefix)
    start, end = (
        f(x for entry in entries.values() for x in entry["data_offsets"]) for f in (min, max)
    )
    name = hashlib.sha256(f"{url} {prefix}".encode()).hexdigest()[:32]
    (folder := disk.cache_dir() / "downloads").mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / f"{name}.lock"):
        with Path(folder, name).open("a+b") as file:
            done = file.tell()
            pieces = _pieces(url, 8 + length + start + done, 8 + length + end)
            total = math.ceil((end - start) / _PIECE)
            file.writelines(progress(pieces, "downloading (MB)", total, done // _PIECE))
            tensors = _read(file, entries, -start)
        Path(folder, name).unlink()  # Even if its hash is wrong, so that the next try starts anew.
    return tensors


def _entries(header: Json, prefix: str) -> Json:
    """In the file's order."""
    tensors = {name: entry for name, entry in header.items() if name != "__metadata__"}
    own = {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
    return dict(sorted(own.items(), key=lambda item: item[1]["data_offsets"]))


def _read(file: IO[bytes], entries: Json, origin: int) -> Arrays:
    tensors = {}
    for name, entry in entries.items():
        start, end = entry["data_offsets"]
        file.seek(origin + start)
        tensors[name] = np.frombuffer(file.read(end - start), "<f4").reshape(entry["shape"])
    return tensors


def _pieces(url: str, start: int, end: int) -> Iterator[bytes]:
    """After a break, it asks again for the rest."""
    cause = None
    for _ in range(_MOST_BREAKS):
        if start >= end:
            return
        with _reply(url, Range=f"bytes={start}-{end - 1}") as reply:
            at = start if reply.status_code == 206 else 0
            try:
                for piece in reply.iter_bytes(_PIECE):
                    if wanted := piece[start - at : end - at]:
                        yield wanted
                    at, start = at + len(piece), start + len(wanted)
                    if start >= end:
                        return
            except Exception as error:  # The hub's HTTP library differs between its releases.
                cause = error
    raise ConnectionError("the download broke off: the same command goes on with it") from cause


@contextlib.contextmanager
def _reply(url: str, **headers: str) -> Iterator[Any]:
    import huggingface_hub.utils as hub

    headers |= hub.build_hf_headers(headers={"Accept-Encoding": "identity"})  # type: ignore[attr-defined]
    with hub.http_stream_backoff(  # type: ignore[attr-defined]
        "GET", url, headers=headers, timeout=_PATIENCE_SECONDS, retry_on_status_codes=_BUSY
    ) as reply:
        yield reply.raise_for_status()
