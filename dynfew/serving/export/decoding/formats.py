"""Image formats inside a graph.

Each first reads its header, and says whether it can decode the file to the same pixels as Pillow.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from dynfew.base.runtime import tf
from dynfew.images import levels
from dynfew.images.decoding import JPEG_ENDINGS, MAX_PHONE_PIXELS, MAX_PIXELS, WITHIN_SCANS
from dynfew.serving.export.decoding.binary import MOST_SEGMENTS, File, among, every, int64

# TensorFlow's JPEG decoder has this limit, and the longer a side, the wider the resize kernel.
LONGEST_SIDE = 65_500


class Header(NamedTuple):
    usable: tf.Tensor
    width: tf.Tensor
    height: tf.Tensor
    exif: tf.Tensor  # an offset, or 0
    decode: Callable[[], tf.Tensor]  # to uint8 [H, W, 3 or 4], or to no rows if the file is cut off


def jpeg(file: File) -> Header:
    start_of_scan = 0xFFDA

    def visit(at: tf.Tensor, frame: tf.Tensor, exif: tf.Tensor) -> tuple[tf.Tensor, ...]:
        marker = file.number(at, 2, big=True)
        is_frame = every(marker >= 0xFFC0, marker <= 0xFFCF, ~among(marker, 0xFFC4, 0xFFC8, 0xFFCC))
        is_exif = (marker == 0xFFE1) & (file.part(at + 4, 6) == b"Exif\0\0")
        # Decoders step over fill bytes, stray bytes and the markers that have no length.
        has_length = every(marker >= 0xFFC0, marker < 0xFFFF, (marker < 0xFFD0) | (marker > 0xFFD9))
        return (
            at + tf.where(has_length, 2 + file.number(at + 2, 2, big=True), 1),
            tf.where(is_frame & (frame == 0), at, frame),
            tf.where(is_exif & (exif == 0), at + 4, exif),
        )

    scan, frame, exif = tf.while_loop(
        lambda at, *_: (at < file.size) & (file.number(at, 2, big=True) != start_of_scan),
        visit,
        (int64(2), int64(0), int64(0)),
        maximum_iterations=MOST_SEGMENTS,
    )
    height, width = file.number(frame + 5, 2, big=True), file.number(frame + 7, 2, big=True)
    is_sound = every(
        file.number(scan, 2, big=True) == start_of_scan,
        among(file.number(frame + 1), 0xC0, 0xC1, 0xC2),  # baseline or progressive
        file.number(frame + 4) == 8,
        among(file.number(frame + 9), 1, 3, 4),
        scan + 2 + file.number(scan + 2, 2, big=True) < file.size,
        width * height <= MAX_PHONE_PIXELS,
        tf.minimum(width, height) > 0,
        tf.maximum(width, height) <= LONGEST_SIDE,
    )
    markers = scan + tf.where(file.bytes[tf.minimum(scan, file.size) :] == 0xFF)[:, 0]
    within = tf.reduce_any(file.read(markers + 1)[:, None] == [*WITHIN_SCANS], 1)
    end = tf.reduce_min(tf.concat([markers[~within], [file.size]], 0))
    is_large = width * height > MAX_PIXELS

    def ended(ending: bytes) -> tf.Tensor:
        text = file.part(0, end) + ending
        at = functools.partial(tf.io.decode_jpeg, text, 3, dct_method="INTEGER_ACCURATE")
        return tf.cond(is_large, lambda: at(ratio=8), at)

    def if_whole() -> tf.Tensor:
        """A file without its end marker is whole if its pixels do not depend on how it is ended."""
        image, other = map(ended, JPEG_ENDINGS)
        return tf.cond(tf.reduce_all(image == other), lambda: image, lambda: image[:0])

    def decode() -> tf.Tensor:
        return tf.cond(file.number(end + 1) == 0xD9, lambda: ended(b"\xff\xd9"), if_whole)

    reduction = tf.where(is_large, int64(8), 1)
    return Header(is_sound, width // reduction, height // reduction, exif, decode)


def png(file: File) -> Header:
    exif, key, end = file.chunks([b"eXIf", b"tRNS", b"IEND"], png=True)
    depth, colour = file.number(24), file.number(25)
    usable = every(
        file.part(12, 4) == b"IHDR",
        among(depth, 1, 2, 4, 8, 16),
        among(colour, 0, 2, 3, 4, 6),
        end > 0,
        # The decoders disagree on a transparent colour that is not 8 bits deep.
        (key == 0) | (colour == 3) | (depth == 8),
    )

    def decode_as(dtype: tf.DType) -> tf.Tensor:
        # With 4 channels, TensorFlow misreads 1-bit grey; with fewer, it drops transparency.
        return tf.cond(
            (key > 0) | (colour >= 4),
            lambda: tf.io.decode_png(file.text, 4, dtype),
            lambda: tf.io.decode_png(file.text, 3, dtype),
        )

    def deep() -> tf.Tensor:
        pixels = decode_as(tf.uint16)
        distinct = pixels[..., : tf.where(colour == 0, 1, 3)]
        alpha = tf.cast(pixels[..., 3:] // 256, tf.uint8)
        return tf.concat([_to_8_bits(pixels[..., :3], distinct), alpha], 2)

    def decode() -> tf.Tensor:
        # Of grey with alpha, Pillow can only read the high bytes.
        return tf.cond((depth == 16) & (colour != 4), deep, lambda: decode_as(tf.uint8))

    return Header(usable, file.number(16, 4, big=True), file.number(20, 4, big=True), exif, decode)


def _to_8_bits(pixels: tf.Tensor, distinct: tf.Tensor) -> tf.Tensor:
    """As `images.levels.to_8_bits`, with levels from the `distinct` channels."""
    some = tf.reshape(distinct, [-1])[:: 1 + tf.size(distinct) // levels.SAMPLE]
    some = tf.sort(tf.cast(some, tf.float32))
    low, high = some[tf.size(some) // levels.OUTLIERS], some[-1 - tf.size(some) // levels.OUTLIERS]
    whites = tf.constant([2.0**bits - 1 for bits in range(8, 17, 2)])
    white = tf.reduce_min(tf.where(whites >= high, whites, whites[-1]))
    is_flat = (high > low) & ((high - low) * 255 < levels.LEAST_SPAN * white)
    black, white = tf.where(is_flat, low, 0), tf.where(is_flat, high, white)
    return tf.saturate_cast(
        (tf.cast(pixels, tf.float32) - black) * (255 / (white - black)) + 0.5, tf.uint8
    )


def webp(file: File) -> Header:
    exif, lossy, lossless, animation = file.chunks([b"EXIF", b"VP8 ", b"VP8L", b"ANIM"], png=False)
    packed = file.number(lossless + 1, 4)
    size = tf.where(
        lossy > 0,
        file.number(lossy + tf.constant([6, 8], tf.int64), 2) % 2**14,
        tf.stack([packed, packed // 2**14]) % 2**14 + 1,
    )
    usable = every(
        file.part(8, 4) == b"WEBP",
        file.number(4, 4) + 8 <= file.size,
        tf.where(
            lossy > 0, file.part(lossy + 3, 3) == b"\x9d\x01\x2a", file.number(lossless) == 0x2F
        ),
        animation == 0,
    )
    return Header(
        usable,
        size[0],
        size[1],
        exif,
        lambda: tf.io.decode_image(file.text, expand_animations=False),
    )


def gif(file: File) -> Header:
    """TensorFlow paints transparency black and unpacks every frame, so it is given new files:
    the first frame alone, with white and then black in place of the transparent colour."""

    def palette_size(flags: tf.Tensor) -> tf.Tensor:
        return flags // 128 * 3 * 2 ** (flags % 8 + 1)

    def after_blocks(at: tf.Tensor) -> tf.Tensor:
        [at] = tf.while_loop(
            lambda at: file.number(at) > 0, lambda at: [at + 1 + file.number(at)], [at]
        )
        return at + 1

    def extension(at: tf.Tensor, clear: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        declares = (file.number(at + 1) == 0xF9) & (file.number(at + 3) % 2 == 1)
        return after_blocks(at + 2), tf.where(declares, file.number(at + 6), clear)

    shared_size = palette_size(file.number(10))
    frame, clear = tf.while_loop(
        lambda at, _: file.number(at) == 0x21,
        extension,
        (13 + shared_size, int64(-1)),
        maximum_iterations=MOST_SEGMENTS,
    )
    own_size = palette_size(file.number(frame + 9))
    data = frame + 10 + own_size
    end = after_blocks(data + 1)
    usable = every(
        file.number(frame) == 0x2C,
        file.number(frame + 1, 4) == 0,
        file.part(frame + 5, 4) == file.part(6, 4),  # The frame fills the picture.
        shared_size + own_size > 0,
        end <= file.size,
    )

    def palette(at: int | tf.Tensor, size: tf.Tensor, colour: bytes) -> tf.Tensor:
        painted = (
            file.part(at, 3 * clear) + colour + file.part(at + 3 * clear + 3, size - 3 * clear - 3)
        )
        return tf.where((clear >= 0) & (3 * clear < size), painted, file.part(at, size))

    def over(colour: bytes) -> tf.Tensor:
        parts = [file.part(0, 13), palette(13, shared_size, colour), file.part(frame, 10)]
        parts += [palette(frame + 10, own_size, colour), file.part(data, end - data), b";"]
        return tf.io.decode_gif(tf.strings.join(parts))[0]

    def decode() -> tf.Tensor:
        white, black = over(b"\xff" * 3), over(bytes(3))
        return tf.concat([white, tf.cast(white[..., :1] == black[..., :1], tf.uint8) * 255], 2)

    return Header(usable, file.number(6, 2), file.number(8, 2), int64(0), decode)


def bmp(file: File) -> Header:
    """Unpacked here, because TensorFlow's decoder ignores the palette."""
    start, header, width = file.number(10, 4), file.number(14, 4), file.number(18, 4)
    bits, compression = file.number(28, 2), file.number(30, 4)
    stored_height = file.number(22, 4)
    top_down = stored_height >= 2**31
    height = tf.where(top_down, 2**32 - stored_height, stored_height)
    stride = (width * bits + 31) // 32 * 4
    usual_masks = tf.reduce_all(
        file.number([54, 58, 62], 4) == tf.constant([0xFF0000, 0xFF00, 0xFF], tf.int64)
    )
    has_alpha = every(compression == 3, header >= 56, file.number(66, 4) == 0xFF000000)
    usable = every(
        among(header, 40, 52, 56, 108, 124),
        among(bits, 1, 4, 8, 24, 32),
        (compression == 0) | every(compression == 3, bits == 32, usual_masks),
        start >= 14 + header,
        start + stride * height <= file.size,
    )

    def decode() -> tf.Tensor:
        rows = tf.reshape(file.bytes[start : start + stride * height], [height, stride])

        def direct() -> tf.Tensor:
            pixels = tf.reshape(rows[:, : width * bits // 8], [height, width, -1])
            return tf.gather(pixels, tf.constant([2, 1, 0, 3])[: 3 + int64(has_alpha)], axis=2)

        def indexed() -> tf.Tensor:
            # For each value of a byte, the colours of the pixels packed into it.
            index = (
                tf.range(256, dtype=tf.int64)[:, None]
                // 2 ** tf.range(8 - bits, -1, -bits)
                % 2**bits
            )
            colours = file.read(
                14 + header + 4 * index[..., None] + tf.constant([2, 1, 0], tf.int64)
            )
            pixels = tf.gather(tf.cast(colours, tf.uint8), tf.cast(rows, tf.int32))
            return tf.reshape(pixels, [height, -1, 3])[:, :width]

        image = tf.cond(bits > 8, direct, indexed)
        return tf.cond(top_down, lambda: image, lambda: tf.reverse(image, [0]))

    return Header(usable, width, height, int64(0), decode)


BY_MAGIC: dict[bytes, Callable[[File], Header]] = {
    b"\xff\xd8\xff": jpeg,
    b"\x89PNG\r\n\x1a\n": png,
    b"RIFF": webp,
    b"GIF8": gif,
    b"BM": bmp,
}
