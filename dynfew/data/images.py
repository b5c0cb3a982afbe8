"""The one image reader, shared by training, enrolment and prediction."""

import hashlib
import io
import os
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from dynfew.errors import DynfewError

pillow_heif.register_heif_opener()

ImageLike = str | os.PathLike[str] | bytes | np.ndarray | Image.Image

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 500_000_000
PICTURE_SIDE = 448
# JPEG's blocks would be large beside the details of an image this small.
_LOSSLESS_PIXELS = 160 * 160
FORMAT_NAMES = "JPEG, PNG, WebP, GIF, BMP, TIFF, PPM, HEIC or AVIF"
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF")
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".avif"),
}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"above the limit of {MAX_PIXELS // 10**6} megapixels"


class UnreadableImageError(DynfewError):
    """One image cannot be used. Work on many images names it and goes on."""


def is_image(path: Path) -> bool:
    """Whether a file is meant as an image, by its suffix or else by its first bytes."""
    if path.suffix.lower() in _SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        Image.open(path, formats=_FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def encoded(image: ImageLike) -> bytes:
    """The bytes of an image file. Arrays and PIL images are encoded without loss."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, np.ndarray | Image.Image):
        buffer = io.BytesIO()
        _upright_rgb(_from_array(image) if isinstance(image, np.ndarray) else image).save(
            buffer, "PPM"
        )
        return buffer.getvalue()
    try:
        if os.path.getsize(image) > MAX_FILE_BYTES:
            raise UnreadableImageError(f"above the limit of {MAX_FILE_BYTES // 10**6} MB a file")
        return Path(image).read_bytes()
    except OSError as error:
        raise UnreadableImageError(error.strerror) from error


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
    """An upright RGB image, over white where it was transparent.

    With `at_least`, a JPEG may be decoded at a fraction of its size, down to that many pixels
    a side.
    """
    if not data:
        raise UnreadableImageError("the file is empty")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"not a {FORMAT_NAMES} image") from error
    except Exception as error:  # Pillow's plug-ins raise many kinds.
        raise UnreadableImageError(f"truncated or damaged ({error})") from error
    return _upright_rgb(image, at_least)


def pixels(image: Image.Image, size: int, resample: str) -> np.ndarray:
    """The whole image as uint8 [size, size, 3]: squeezed, so that nothing is cropped away."""
    return np.asarray(image.resize((size, size), Image.Resampling[resample.upper()]))


def picture(image: Image.Image) -> bytes:
    """What a gallery keeps of a photo: enough to embed it again, and no metadata."""
    small = _reduced(image, min(PICTURE_SIDE / min(image.size), 2 * PICTURE_SIDE / max(image.size)))
    if small.width * small.height > _LOSSLESS_PIXELS:
        return jpeg(small, quality=90)
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(small)).save(buffer, "PNG")
    return buffer.getvalue()


def thumbnail(data: bytes, side: int) -> bytes:
    """An image file as a JPEG that fits a square."""
    image = decode(data, side)
    return jpeg(_reduced(image, side / max(image.size)), quality=85)


def _reduced(image: Image.Image, scale: float) -> Image.Image:
    size = [max(1, round(side * min(1, scale))) for side in image.size]
    return image.resize((size[0], size[1]), reducing_gap=3)


def jpeg(image: Image.Image, quality: int) -> bytes:
    """The pixels alone: no comment or other metadata is carried over."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, comment=b"")
    return buffer.getvalue()


def _from_array(array: np.ndarray) -> Image.Image:
    """Takes [H, W] or [H, W, 1 to 4], as uint8, uint16, bool or floats from 0 to 1."""
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise UnreadableImageError(f"an array must be [H, W] or [H, W, 1 to 4], not {array.shape}")
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    elif array.dtype.kind in "fb" and ((array >= 0) & (array <= 1)).all():
        array = np.round(array * 255.0).astype(np.uint8)
    elif array.dtype != np.uint8:
        raise UnreadableImageError(
            f"the range of these {array.dtype} pixels is unknown: give uint8, or floats from 0 to 1"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _upright_rgb(image: Image.Image, at_least: int | None = None) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(f"{image.width}×{image.height} is {_TOO_LARGE}")
    try:
        if at_least and image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
        image.load()
    except Exception as error:
        raise UnreadableImageError(f"truncated or damaged ({error})") from error
    turn = _UPRIGHT.get(_orientation(image))
    # Pillow holds 16-bit PNG and PPM files as 32-bit integers too.
    if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")):
        image = _from_array(np.asarray(image))
    elif image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        wide = np.asarray(image)
        grey = np.where(wide == image.info.get("transparency", -1), 255, wide >> 8)
        image = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    """From EXIF alone, as browsers and the export read it: `getexif` would also consult XMP."""
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        return int(exif.get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken metadata does not spoil good pixels.
        return 1
