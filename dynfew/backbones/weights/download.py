"""Fetches one tower of a safetensors checkpoint, and resumes where an earlier try ended."""

import hashlib
import json
import math
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import IO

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


def tower(record: Record, prefix: str, expected: str | None) -> Arrays:
    """The tensors under `prefix`, which must have the `expected` hash."""
    import huggingface_hub as hub

    whole = hub.try_to_load_from_cache(record.repository, _FILE, revision=record.revision)
    if isinstance(whole, str):
        with open(whole, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            tensors = _read(file, _entries(json.loads(file.read(length)), prefix), 8 + length)
    elif hub.constants.HF_HUB_OFFLINE:
        raise ConnectionError("HF_HUB_OFFLINE is set")
    else:
        tensors = fetch(hub.hf_hub_url(record.repository, _FILE, revision=record.revision), prefix)
    if hash_weights(tensors.values()) != expected:
        raise ValueError(
            "the weights that came are not the published ones: try again, or another mirror"
        )
    return tensors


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
            file.writelines(
                progress(
                    pieces, "downloading (MB)", math.ceil((end - start) / _PIECE), done // _PIECE
                )
            )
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
    if start >= end:
        return
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-{end - 1}"})
    with urllib.request.urlopen(request, timeout=_PATIENCE_SECONDS) as reply:
        at = start if reply.status == 206 else 0
        while at < end:
            if not (piece := reply.read(min(_PIECE, (start if at < start else end) - at))):
                raise ConnectionError("the download broke off: the same command goes on with it")
            if at >= start:
                yield piece
            at += len(piece)
