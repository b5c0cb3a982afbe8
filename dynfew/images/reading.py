"""The one image reader, shared by training, enrolment and prediction."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import os
import stat
import threading
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from dynfew.errors import log, some
from dynfew.images import decoding
from dynfew.images.decoding import UnreadableImageError as UnreadableImageError
from dynfew.images.levels import to_8_bits

ImageLike = str | os.PathLike[str] | bytes | np.ndarray | Image.Image
Box = tuple[float, float, float, float]

MAX_FILE_BYTES = 500_000_000
PICTURE_SIDE = 448
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".avif"),
}
# Most are TIFF inside, and would be read as their small preview.
RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".dng", ".erf", ".iiq", ".nef", ".nrw", ".orf", ".pef"),
    *(".raf", ".rw2", ".sr2", ".srw"),
}
# JPEG's blocks would be large beside the details of an image this small.
_LOSSLESS_PIXELS = 160 * 160
_cutting = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Region:
    """Part of a photo as it is shown upright. Wherever a path is wanted, it is the photo's.

    The `box` is left, top, right and bottom: in pixels or, if all are below 2, as shares.
    """

    file: Path
    box: Box

    def __fspath__(self) -> str:
        return str(self.file)

    def cut_from(self, image: Image.Image, longest_side: int) -> Image.Image:
        """The `image` may have been reduced from a photo with this longest side."""
        size = np.array(image.size * 2)
        scale = size if max(self.box) < 2 else max(image.size) / longest_side
        corners = np.multiply(self.box, scale).round().clip(0, size)
        left, top, right, bottom = corners.tolist()
        if right <= left or bottom <= top:
            raise UnreadableImageError(f"the box {self.box} holds none of its {image.size} pixels")
        return image.crop((left, top, right, bottom))


File = Path | Region


def is_image(path: Path) -> bool:
    """Whether a file is meant as an image, by its suffix or else by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    if path.is_file() and path.suffix.lower() != ".thm":  # That is a film's thumbnail.
        with contextlib.suppress(OSError, UnreadableImageError), path.open("rb") as file:
            start = file.read(16)
            return bool(
                decoding.format_of(start) and decoding.opened(start + file.read(MAX_FILE_BYTES))
            )
    return False


def encoded(image: ImageLike) -> bytes:
    """The bytes of an image file. Arrays, PIL images and regions are encoded without loss."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, Region):
        with _cutting:
            whole, side = _decoded_once(encoded(image.file))
        return _plain(image.cut_from(whole, side))
    if isinstance(image, np.ndarray | Image.Image):
        return _plain(_in_memory(_from_array(image) if isinstance(image, np.ndarray) else image))
    try:
        status = os.stat(image)
        if not stat.S_ISREG(status.st_mode):  # Reading a pipe could wait for ever.
            raise UnreadableImageError("not a regular file")
        if os.path.splitext(image)[1].lower() in RAW_SUFFIXES:
            raise UnreadableImageError("a RAW file: export it as JPEG or TIFF")
        if status.st_size > MAX_FILE_BYTES:
            raise UnreadableImageError(f"above the limit of {MAX_FILE_BYTES // 10**6} MB a file")
        with open(image, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise UnreadableImageError(error.strerror) from error


@functools.lru_cache(1)
def _decoded_once(data: bytes) -> tuple[Image.Image, int]:
    """A photo and its longest side, kept for its next box."""
    return decode(data), max(decoding.opened(data).size)


def note_stacks(images: Iterable[object]) -> None:
    """Warns of TIFF files of several pages."""
    stacks = []
    for image in images:
        path = os.fspath(image) if isinstance(image, str | os.PathLike) else ""
        if path.lower().endswith((".tif", ".tiff")):
            with (
                contextlib.suppress(Exception),
                Image.open(path) as file,
            ):  # Reading reports it.
                if (pages := getattr(file, "n_frames", 1)) > 1:
                    stacks.append(f"{path} (page 1 of {pages})")
    if stacks:
        log.warning(f"only the first page of {len(stacks)} TIFF file(s) is read: {some(stacks, 3)}")


def digest(data: bytes) -> str:
    """Identifies an image by its content."""
    return hashlib.sha256(data).hexdigest()[:32]


def has_digest(file: ImageLike, expected: str) -> bool:
    """Whether a photo is still there, and unchanged."""
    try:
        return digest(encoded(file)) == expected
    except UnreadableImageError:
        return False


def decode(data: bytes, at_least: int | None = None) -> Image.Image:
    """An upright RGB image. With `at_least`, it may be reduced, down to that many pixels a side."""
    return decoding.read(data, at_least, Image.Image.copy)


def pixels(image: Image.Image, size: int, resample: str) -> np.ndarray:
    """The whole image as uint8 [size, size, 3]: squeezed, so that nothing is cropped away."""
    return np.asarray(image.resize((size, size), Image.Resampling[resample.upper()]))


def picture(image: Image.Image) -> bytes:
    """What a gallery keeps of a photo: enough to embed it again, and no metadata."""
    scale = min(1, PICTURE_SIDE / min(image.size), 2 * PICTURE_SIDE / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    small = image.resize((width, height), reducing_gap=3)
    if small.width * small.height > _LOSSLESS_PIXELS:
        return jpeg(small, quality=90)
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(small)).save(buffer, "PNG")
    return buffer.getvalue()


def jpeg(image: Image.Image, quality: int) -> bytes:
    """The pixels alone: no comment or other metadata is carried over."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, comment=b"")
    return buffer.getvalue()


def _plain(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PPM")
    return buffer.getvalue()


def _in_memory(image: Image.Image) -> Image.Image:
    if image.width * image.height > decoding.MAX_PIXELS:
        raise UnreadableImageError(f"above the limit of {decoding.MAX_PIXELS // 10**6} megapixels")
    try:
        image.load()
    except Exception as error:
        raise UnreadableImageError(f"truncated or damaged ({error})") from error
    return decoding.upright_rgb(image)


def _from_array(array: np.ndarray) -> Image.Image:
    """Takes [H, W] or [H, W, 1 to 4], as uint8, uint16, bool or floats from 0 to 1."""
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise UnreadableImageError(f"an array must be [H, W] or [H, W, 1 to 4], not {array.shape}")
    if array.dtype == np.uint16:
        colours, alpha = np.split(
            np.atleast_3d(array), [1 if array.ndim == 2 or array.shape[2] < 3 else 3], 2
        )
        array = np.dstack([to_8_bits(colours), (alpha >> 8).astype(np.uint8)])
    elif array.dtype.kind in "fb" and ((array >= 0) & (array <= 1)).all():
        array = np.round(array * 255.0).astype(np.uint8)
    elif array.dtype != np.uint8:
        raise UnreadableImageError(
            f"the range of these {array.dtype} pixels is unknown: give uint8, or floats from 0 to 1"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
