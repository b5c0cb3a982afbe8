"""Files that survive a kill: atomic writes, versioned archives, and the cache folder."""

import contextlib
import io
import json
import os
import re
import threading
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from dynfew.errors import DynfewError, log

Arrays = dict[str, np.ndarray]
Json = dict[str, Any]
T = TypeVar("T")

ARCHIVE_VERSION = 3
_OPEN_FILES = "/proc/self/fd"
UNFINISHED_FILE = "unfinished"  # in a work directory, until the last step
# Before Python 3.11.8, two threads in `ast.parse` fail at random with a SystemError (CPython's
# gh-106905). NumPy calls it for each array that it reads, and Flask for each route that it adds.
python_parser = threading.Lock()


class DamagedError(DynfewError):
    """An archive cannot be read."""


def cache_dir() -> Path:
    """Where dynfew keeps what it can always make again."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DYNFEW_CACHE") or base / "dynfew")


def local(name: str | os.PathLike[str]) -> Path:
    """A place to write to. As a path, `s3://bucket/x` would be a folder called `s3:`."""
    if re.match(r"\w{2,}:[/\\]", os.fspath(name)):
        raise DynfewError(f"{name} is an address, and dynfew writes only to disks: give a path")
    return Path(name)


@contextlib.contextmanager
def replacing(
    path: Path, *, durable: bool = True, dated_as: Path | None = None
) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once it is whole.

    Where the system allows it, the file has no name until then, so that a kill leaves nothing.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, unnamed = path.with_name(f".{uuid.uuid4().hex}.partial"), None
    with contextlib.suppress(AttributeError, OSError):
        os.stat(_OPEN_FILES)
        unnamed = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    try:
        with open(partial if unnamed is None else unnamed, "wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            if unnamed is not None:
                # Only with a `src_dir_fd`, here unused, does Python let `link` follow the symlink.
                os.link(f"{_OPEN_FILES}/{unnamed}", partial, src_dir_fd=unnamed)
        if dated_as:
            status = dated_as.stat()
            os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def pack(meta: Json, arrays: Mapping[str, np.ndarray]) -> bytes:
    """An .npz archive of named arrays, with `meta` and the format version as JSON."""
    header = json.dumps({"version": ARCHIVE_VERSION, **meta}).encode()
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, meta=np.frombuffer(header, np.uint8), **arrays)
    return buffer.getvalue()


def unpack(source: Path | bytes, *, arrays: bool = True) -> tuple[Json, Arrays]:
    """Reads what `pack` wrote, or only its `meta`."""
    name = "the stored archive" if isinstance(source, bytes) else source
    try:
        opened = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        with opened as file, python_parser:
            archive = np.load(file, allow_pickle=False)
            found = {key: archive[key] for key in archive if arrays or key == "meta"}
        meta = json.loads(found.pop("meta").tobytes())
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise DamagedError(f"{name} is damaged or was not written by dynfew") from error
    check_version(meta.pop("version"), ARCHIVE_VERSION, name)
    return meta, found


def save(path: Path, meta: Json, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes an archive to `path` atomically."""
    with replacing(path) as file:
        file.write(pack(meta, arrays))


def check_version(found: int, supported: int, name: object) -> None:
    """Refuses a format from a later release."""
    if found > supported:
        raise DynfewError(
            f"{name} has format version {found}, and this dynfew reads up to {supported}: "
            "upgrade dynfew"
        )


def warn_if_unfinished(workdir: Path) -> None:
    if (workdir / UNFINISHED_FILE).exists():
        log.warning(f"training in {workdir} has not finished: these are its best weights so far")


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Puts arrays under `prefix/`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}


def flattened(parts: Any) -> dict[str, Any]:
    """The arrays of nested named tuples, each under the path of its field names."""
    found: dict[str, Any] = {}
    for name, part in parts._asdict().items():
        found |= prefixed(name, flattened(part)) if isinstance(part, tuple) else {name: part}
    return found


def unflattened(kind: type[T], arrays: Mapping[str, Any]) -> T:
    """The inverse of `flattened`, for a named tuple of this `kind`."""
    fields = kind.__annotations__.items()
    return kind(
        *(arrays[n] if n in arrays else unflattened(t, under(n, arrays)) for n, t in fields)
    )
