"""The feature cache: one small file for each image, backbone and precision."""

import contextlib
import struct
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from dynfew.base import disk
from dynfew.features import Features
from dynfew.images.miniature import SIDE

# Raise this when decoding, resizing or a forward pass changes its results.
_VERSION = 3
_HEADER = struct.Struct("<3I")  # a checksum of the rest, the vector's size, the patches' number


class FeatureCache:
    """Entries appear by rename and carry a checksum, and any failure is a miss.

    So kills, concurrent runs, a full disk and deletion at any moment are all harmless.
    """

    def __init__(self, name: str) -> None:
        self.name, self._folder = name, _root() / f"v{_VERSION}-{name}"

    def get(self, digest: str) -> bytes:
        """An entry for `unpacked`, which is empty on a miss."""
        with contextlib.suppress(OSError, struct.error):
            entry = _path(self._folder, digest).read_bytes()
            if _HEADER.unpack_from(entry)[0] == zlib.crc32(entry[4:]):
                return entry
        return b""

    def put(self, digest: str, features: Features) -> None:
        """Of one image, made `compact`."""
        vector, patches, miniature = features
        rest = _HEADER.pack(0, len(vector), len(patches))[4:]
        rest += vector.astype("<f4").tobytes() + miniature.tobytes() + patches.tobytes()
        with (
            contextlib.suppress(OSError),
            disk.replacing(_path(self._folder, digest), durable=False) as file,
        ):
            file.write(struct.pack("<I", zlib.crc32(rest)) + rest)


def unpacked(entry: bytes) -> Features:
    _, size, count = _HEADER.unpack_from(entry)
    rest = np.frombuffer(entry, np.uint8, offset=_HEADER.size + 4 * size)
    miniature, patches = np.split(rest, [SIDE * SIDE * 3])
    grids = patches.view(np.int8).reshape(count, -1), miniature.reshape(SIDE, SIDE, 3)
    return Features(np.frombuffer(entry, "<f4", size, _HEADER.size), *grids)


def forget(digests: Collection[str]) -> None:
    """Deletes these images' features, whichever backbone or release made them."""
    for folder in _root().glob("*/"):
        for digest in digests:
            _path(folder, digest).unlink(missing_ok=True)


def _root() -> Path:
    return disk.cache_dir() / "features"


def _path(folder: Path, digest: str) -> Path:
    return folder / digest[:2] / digest[2:]
