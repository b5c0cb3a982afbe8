"""The fast path: a backbone that was converted once to LiteRT, in 8 bits."""

import contextlib
import dataclasses
import itertools
import subprocess
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from dynfew.backbones.spec import BackboneSpec
from dynfew.base import disk, machine, storage
from dynfew.base.progress import progress
from dynfew.base.storage import Arrays
from dynfew.errors import log

if TYPE_CHECKING:
    from dynfew.backbones.networks.base import Backbone

# Raise this when a forward pass or the conversion changes.
_EDITION = 3
_VIT_KINDS = ("SigLIP2", "DINOV2Backbone")
# The converter cannot be interrupted and never sees its parent die. So this small program starts
# it, and ends it when its own input closes, which the system does when that parent is killed.
# That input begins with so many bytes for the converter.
_GUARD = """
import os, subprocess, sys, tempfile, threading
with tempfile.TemporaryDirectory(prefix="dynfew-", ignore_cleanup_errors=True) as folder:
    with open(stored := os.path.join(folder, "backbone"), "wb") as file:
        file.write(sys.stdin.buffer.read(int(sys.argv[1])))
    child = subprocess.Popen([*sys.argv[2:], stored], env=os.environ | {"TMPDIR": folder})
    threading.Thread(target=lambda: (os.read(0, 1), child.kill()), daemon=True).start()
    child.wait()
"""
_converting = threading.Lock()
_failed: set[Path] = set()


def suits_8_bits(spec: BackboneSpec) -> bool:
    return spec.kind in _VIT_KINDS and spec.source_hash is not None


def converted(spec: BackboneSpec, load: Callable[[], "Backbone"]) -> bytes | None:
    """From the cache. A file that is missing or damaged is made again, unless that has failed."""
    name = f"{spec.fingerprint(str(spec.source_hash))}-{_EDITION}.tflite"
    path = disk.cache_dir() / "backbones" / name
    with _converting:
        if (model := _read_checked(path)) is None and path not in _failed:
            cause = _convert(spec, load().stored_weights() if spec.adapters else {}, path)
            if (model := _read_checked(path)) is None:
                _failed.add(path)
                log.warning(
                    f"could not convert the backbone into {path.parent}, so it will be slower: "
                    f"{cause}"
                )
    return model


def write_checked(path: Path, model: bytes) -> None:
    """With a checksum at the end, where LiteRT ignores it. Damaged weights would load and run."""
    with disk.replacing(path) as file:
        file.write(model + zlib.crc32(model).to_bytes(4))


def _read_checked(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        data = path.read_bytes()
        if len(data) > 4 and zlib.crc32(memoryview(data)[:-4]).to_bytes(4) == data[-4:]:
            return data
    return None


def _convert(spec: BackboneSpec, adapters: Arrays, path: Path) -> str:
    """In a process of its own, which takes the converter's gigabytes with it. Gives any error."""
    log.info("converting the backbone for the fast path, once: up to a minute, and 3 GB of memory")
    converter = sys.executable, "-P", "-m", "dynfew.backbones.runners.conversion"
    stored = storage.pack(dataclasses.asdict(spec), adapters)
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [sys.executable, "-I", "-c", _GUARD, str(len(stored)), *converter, str(path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=machine.child_environment(),
            start_new_session=True,  # A kill of our whole group must leave the guard to clean up.
        ) as guard,
    ):
        assert guard.stdin
        with contextlib.suppress(BrokenPipeError):  # Then `errors` has the cause.
            guard.stdin.write(stored)
            guard.stdin.flush()
        seconds = itertools.takewhile(lambda _: guard.poll() is None, itertools.count())
        for _ in progress(seconds, "converting (seconds)", None):
            with contextlib.suppress(subprocess.TimeoutExpired):
                guard.wait(1)
        errors.seek(0)
        lines = errors.read().decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else "the converter was killed, perhaps for lack of memory"
