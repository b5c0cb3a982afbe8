"""One picture saved in the many ways that people have it."""

import struct
import zlib

import numpy as np
from PIL import Image, PngImagePlugin

from tests.helpers import encode, picture

CLEAN = picture(3, 50, (61, 47))
GREY = CLEAN.convert("L")
BITS = GREY.point(lambda value: 255 * (value > 128)).convert("1")
PALETTE = CLEAN.quantize(64)
# The stored picture that each EXIF orientation turns back into the clean one.
_TURN = Image.Transpose
STORED = {
    1: CLEAN,
    2: CLEAN.transpose(_TURN.FLIP_LEFT_RIGHT),
    3: CLEAN.transpose(_TURN.ROTATE_180),
    4: CLEAN.transpose(_TURN.FLIP_TOP_BOTTOM),
    5: CLEAN.transpose(_TURN.TRANSPOSE),
    6: CLEAN.transpose(_TURN.ROTATE_90),
    7: CLEAN.transpose(_TURN.TRANSVERSE),
    8: CLEAN.transpose(_TURN.ROTATE_270),
}


def exif(orientation, order="<"):
    head = b"II" if order == "<" else b"MM"
    entries = struct.pack(f"{order}HHII", 0x0100, 4, 1, 61) + struct.pack(
        f"{order}HHIHH", 0x0112, 3, 1, orientation, 0
    )
    return b"Exif\0\0" + head + struct.pack(f"{order}HIH", 42, 8, 2) + entries + bytes(4)


def raw_png(width, height, depth, colour, rows=b""):
    def chunk(tag, data):
        return struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def _bmp_with_alpha(rgba):
    """A version 4 header, with the rows from the top down."""
    height, width, _ = rgba.shape
    header = struct.pack(
        "<IiiHHI20x4I", 108, width, -height, 1, 32, 3, 0xFF0000, 0xFF00, 0xFF, 0xFF000000
    )
    body = header.ljust(108, b"\0") + rgba[..., [2, 1, 0, 3]].tobytes()
    return b"BM" + struct.pack("<I4xI", 14 + len(body), 122) + body


def _whitened(image, clear):
    return Image.fromarray(np.where(clear[..., None], 255, np.asarray(image.convert("RGB"))))


def servable_forms():
    """name: (file, its clean twin)."""
    rgb, grey = np.asarray(CLEAN), np.asarray(GREY)
    alpha = np.tile(np.linspace(0, 255, CLEAN.width).astype(np.uint8), (CLEAN.height, 1))
    rgba, share = np.dstack([rgb, alpha]), alpha[..., None] / 255
    over_white = Image.fromarray(np.uint8(rgb * share + 255 * (1 - share) + 0.5))
    grey_over_white = Image.fromarray(np.uint8(grey * share[..., 0] + 255 - alpha + 0.5))
    keyed, left = rgb.copy(), alpha < 100
    keyed[left] = (9, 0, 7)
    indexed = Image.fromarray(np.where(left, 63, np.asarray(PALETTE)).astype(np.uint8))
    indexed.putpalette(PALETTE.getpalette())
    cut_out = _whitened(indexed, np.asarray(indexed) == 63)
    deep = b"".join(b"\0" + (row.astype(">u2") * 257).astype(">u2").tobytes() for row in rgb)
    fine = {"quality": 98, "subsampling": 0}
    forms = {
        "jpeg": (encode(CLEAN, "JPEG", **fine), CLEAN),
        "jpeg subsampled": (encode(CLEAN, "JPEG", quality=95), CLEAN),
        "jpeg progressive": (encode(CLEAN, "JPEG", progressive=True, **fine), CLEAN),
        "jpeg cmyk": (encode(CLEAN.convert("CMYK"), "JPEG", **fine), CLEAN),
        "jpeg grey": (encode(GREY, "JPEG", **fine), GREY),
        "jpeg big-endian exif": (encode(STORED[6], "JPEG", exif=exif(6, ">"), **fine), CLEAN),
        "jpeg broken exif": (
            encode(CLEAN, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f", **fine),
            CLEAN,
        ),
        "jpeg with a trailer": (encode(CLEAN, "JPEG", **fine) + b"a video follows", CLEAN),
        "png": (encode(CLEAN), CLEAN),
        "png turned": (encode(STORED[8], exif=exif(8)), CLEAN),
        "png grey": (encode(GREY), GREY),
        "png 1-bit": (encode(BITS), BITS),
        "png palette": (encode(PALETTE), PALETTE),
        "png 4-bit palette": (encode(CLEAN.quantize(16), bits=4), CLEAN.quantize(16)),
        "png 16-bit grey": (encode(Image.fromarray(grey.astype(np.uint16) * 257)), GREY),
        "png 16-bit colour": (raw_png(*CLEAN.size, 16, 2, deep), CLEAN),
        "png alpha": (encode(Image.fromarray(rgba)), over_white),
        "png grey alpha": (encode(Image.fromarray(np.dstack([grey, alpha]))), grey_over_white),
        "png clear palette": (encode(indexed, transparency=63), cut_out),
        "png colour key": (
            encode(Image.fromarray(keyed), transparency=(9, 0, 7)),
            _whitened(CLEAN, left),
        ),
        "png grey key": (
            encode(Image.fromarray(np.where(left, 0, grey)), transparency=0),
            _whitened(GREY, left | (grey == 0)),
        ),
        "webp": (encode(CLEAN, "WEBP", quality=100), CLEAN),
        "webp lossless": (encode(CLEAN, "WEBP", lossless=True), CLEAN),
        "webp alpha": (encode(Image.fromarray(rgba), "WEBP", lossless=True), over_white),
        "webp lossy alpha": (encode(Image.fromarray(rgba), "WEBP", quality=100), over_white),
        "webp turned": (encode(STORED[6], "WEBP", lossless=True, exif=exif(6)), CLEAN),
        "gif": (encode(PALETTE, "GIF"), PALETTE),
        "gif clear": (encode(indexed, "GIF", transparency=63), cut_out),
        "gif animated": (encode(PALETTE, "GIF", save_all=True, append_images=[indexed]), PALETTE),
        "bmp": (encode(CLEAN, "BMP"), CLEAN),
        "bmp 32-bit": (encode(CLEAN.convert("RGBA"), "BMP"), CLEAN),
        "bmp alpha": (_bmp_with_alpha(rgba), over_white),
        "bmp palette": (encode(PALETTE, "BMP"), PALETTE),
        "bmp grey": (encode(GREY, "BMP"), GREY),
        "bmp 1-bit": (encode(BITS, "BMP"), BITS),
    }
    whole, shape = forms["jpeg"][0], grey > 128
    forms["jpeg without its end"] = whole[:-2], CLEAN
    forms["jpeg with a trailer for its end"] = (
        whole[:-2] + np.random.default_rng(0).bytes(9000),
        CLEAN,
    )
    for bits in (10, 12, 14):
        levels = np.round(rgb * ((2**bits - 1) / 255)).astype(">u2")
        rows = b"".join(b"\0" + row.tobytes() for row in levels)
        forms[f"png {bits}-bit colour"] = raw_png(*CLEAN.size, 16, 2, rows), CLEAN
    sensor = grey.astype(np.uint16) * 4
    forms["png 10-bit grey"] = (
        encode(Image.fromarray(sensor)),
        Image.fromarray(np.uint8(sensor * (255 / 1023) + 0.5)),
    )
    forms["png narrow range"] = encode(Image.fromarray(shape * np.uint16(90) + 30_000)), BITS
    icon = Image.fromarray(np.uint8(shape))
    icon.putpalette([9, 9, 9, 255, 255, 255])
    for kind in ("png", "gif"):
        forms[f"{kind} white on clear"] = encode(icon, kind, transparency=0), BITS
    (notes := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "<a/>" * 400_000, zip=True)
    forms["png with much metadata"] = encode(CLEAN, pnginfo=notes), CLEAN
    for number, stored in STORED.items():
        forms[f"jpeg exif {number}"] = encode(stored, "JPEG", exif=exif(number), **fine), CLEAN
    return forms


def other_forms():
    """Read by the library, and refused by an export."""
    deep = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
    return {
        "tiff": (encode(CLEAN, "TIFF", compression="tiff_lzw"), CLEAN),
        "tiff turned": (encode(STORED[6], "TIFF", tiffinfo={0x0112: 6}), CLEAN),
        "tiff 16-bit": (encode(deep, "TIFF"), GREY),
        "tiff float": (encode(GREY.convert("F"), "TIFF"), GREY),
        "tiff 32-bit": (encode(GREY.convert("I"), "TIFF"), GREY),
        "tiff signed": (
            encode(Image.fromarray(np.asarray(BITS) * np.float32(5) - 3), "TIFF"),
            BITS,
        ),
        "ppm": (encode(CLEAN, "PPM"), CLEAN),
        "pgm 16-bit": (encode(deep, "PPM"), GREY),
        "heic": (encode(CLEAN, "HEIF", quality=95, chroma=444), CLEAN),
        "heic turned": (encode(STORED[6], "HEIF", quality=95, chroma=444, exif=exif(6)), CLEAN),
        "avif": (encode(CLEAN, "AVIF", quality=98, subsampling="4:4:4"), CLEAN),
        "avif turned": (
            encode(STORED[6], "AVIF", quality=98, subsampling="4:4:4", exif=exif(6)),
            CLEAN,
        ),
        "webp animated": (
            encode(CLEAN, "WEBP", lossless=True, save_all=True, append_images=[STORED[3]]),
            CLEAN,
        ),
    }


def unusable_files():
    forms = servable_forms()
    files = {"empty": b"", "text": b"not an image", "too large": raw_png(10_000, 9_000, 1, 0)}
    files["far too large"] = raw_png(2**31 - 1, 2**31 - 1, 8, 2)
    files["raw preview"] = encode(CLEAN, "TIFF", tiffinfo={254: 1})
    for name in ("jpeg", "png", "webp", "gif", "bmp"):
        data = forms[name][0]
        files[f"{name} magic only"] = data[:12]
        files[f"{name} cut short"] = data[: len(data) * 2 // 3]
    return files
