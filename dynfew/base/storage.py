"""Versioned archives of named arrays."""

import io
import json
import threading
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dynfew.base.disk import replacing
from dynfew.errors import DynfewError

Arrays = dict[str, np.ndarray]
Json = dict[str, Any]
T = TypeVar("T")

ARCHIVE_VERSION = 4
# Before Python 3.11.8, two threads in `ast.parse` fail at random with a SystemError (CPython's
# gh-106905). NumPy calls it for each array that it reads, and Flask for each route that it adds.
python_parser = threading.Lock()


class DamagedError(DynfewError):
    """An archive cannot be read."""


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


def packed_digests(digests: Iterable[str]) -> np.ndarray:
    """Images' digests as uint8 [N, 16]."""
    return np.frombuffer(bytes.fromhex("".join(sorted(digests))), np.uint8).reshape(-1, 16)


def unpacked_digests(packed: np.ndarray | None) -> frozenset[str]:
    """Formats before 4 have none."""
    return frozenset(row.tobytes().hex() for row in (() if packed is None else packed))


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
