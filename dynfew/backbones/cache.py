"""The feature cache: one small file for each image, backbone and precision."""

import contextlib
import zlib
from pathlib import Path

import numpy as np

from dynfew import storage

# Raise this when decoding, resizing or a forward pass changes its results.
_VERSION = 1


class FeatureCache:
    """Entries appear by rename and carry a checksum, and any failure is a miss.

    So kills, concurrent runs, a full disk and deletion at any moment are all harmless.
    """

    def __init__(self, fingerprint: str, precision: str) -> None:
        self._folder = storage.cache_dir() / "features" / f"v{_VERSION}-{fingerprint}-{precision}"

    def get(self, digest: str) -> np.ndarray | None:
        """Features [d], if they are there."""
        try:
            entry = self._path(digest).read_bytes()
        except OSError:
            return None
        data = entry[4:]
        return np.frombuffer(data, "<f4") if data and entry[:4] == _checksum(data) else None

    def put(self, digest: str, features: np.ndarray) -> None:
        data = features.astype("<f4").tobytes()
        with (
            contextlib.suppress(OSError),
            storage.replacing(self._path(digest), durable=False) as f,
        ):
            f.write(_checksum(data) + data)

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest[2:]


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
