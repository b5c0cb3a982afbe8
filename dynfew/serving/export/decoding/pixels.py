"""Encoded files to pixels inside a graph, step for step as `images.decoding` does it."""

import functools
from collections.abc import Callable

from dynfew.base.runtime import tf
from dynfew.images.decoding import FEW, LIGHT, MAX_PIXELS
from dynfew.serving.export.decoding.binary import File, among, every
from dynfew.serving.export.decoding.formats import BY_MAGIC, LONGEST_SIDE, Header


def decode(files: tf.Tensor, size: int, resample: str) -> tuple[tf.Tensor, tf.Tensor]:
    """Files [B] to uint8 pixels [B, size, size, 3], and `ok` [B]. An unusable file is black."""

    def refuse() -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros([size, size, 3], tf.uint8), tf.constant(False)

    def read(text: tf.Tensor, read_header: Callable[[File], Header]) -> tuple[tf.Tensor, ...]:
        file = File(text)
        header = read_header(file)
        sides = tf.stack([header.width, header.height])
        within_limits = tf.reduce_all((sides > 0) & (sides <= LONGEST_SIDE))
        usable = every(header.usable, within_limits, tf.reduce_prod(sides) <= MAX_PIXELS)
        image = tf.cond(usable, lambda: _unless_it_fails(header.decode), _no_image)

        def accept() -> tuple[tf.Tensor, tf.Tensor]:
            return finish(image, file.orientation(header.exif)), tf.constant(True)

        return tuple(tf.cond(tf.size(image) > 0, accept, refuse))

    @tf.function(
        input_signature=[tf.TensorSpec([None, None, None], tf.uint8), tf.TensorSpec([], tf.int64)],
        autograph=False,
    )
    def finish(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
        return _resize(_upright(_on_background(image), orientation), size, resample)

    def one(text: tf.Tensor) -> tuple[tf.Tensor, ...]:
        matches = [tf.strings.substr(text, 0, len(magic)) == magic for magic in BY_MAGIC]
        branches = [functools.partial(read, text, reader) for reader in BY_MAGIC.values()]
        index = tf.argmax(tf.cast([*matches, True], tf.int32), output_type=tf.int32)
        return tuple(tf.switch_case(index, [*branches, refuse]))

    outputs = tf.TensorSpec([size, size, 3], tf.uint8), tf.TensorSpec([], tf.bool)
    # Few at a time: a large photo takes hundreds of megabytes until it is resized.
    pixels, ok = tf.map_fn(one, files, fn_output_signature=outputs, parallel_iterations=2)
    return pixels, ok


def _unless_it_fails(decoder: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Its image, or an empty one. Only tf.data lets a graph go on after an error."""
    blank = tf.data.Dataset.from_tensors(_no_image())
    attempt = blank.map(lambda _: decoder()).ignore_errors()
    return attempt.concatenate(blank).take(1).get_single_element()


def _no_image() -> tf.Tensor:
    return tf.zeros([0, 0, 3], tf.uint8)


def _on_background(image: tf.Tensor) -> tf.Tensor:
    def composite() -> tf.Tensor:
        visible = image[..., 3] >= 128
        dark = tf.math.count_nonzero(visible & (tf.reduce_min(image[..., :3], 2) < LIGHT))
        background = tf.cast(FEW * dark >= tf.math.count_nonzero(visible), tf.uint16) * 255
        colour, alpha = tf.cast(image[..., :3], tf.uint16), tf.cast(image[..., 3:], tf.uint16)
        return tf.cast((colour * alpha + background * (255 - alpha) + 127) // 255, tf.uint8)

    return tf.ensure_shape(
        tf.cond(tf.shape(image)[2] == 4, composite, lambda: image), [None, None, 3]
    )


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    flips = tf.stack([among(orientation, 3, 4, 6, 7), among(orientation, 2, 3, 7, 8)])
    flipped = tf.reverse(image, tf.where(flips)[:, 0])
    return tf.cond(orientation >= 5, lambda: tf.transpose(flipped, [1, 0, 2]), lambda: flipped)


def _resize(image: tf.Tensor, size: int, resample: str) -> tf.Tensor:
    """As Pillow does: across, then down, rounding to bytes after each pass."""
    for _ in range(2):
        image = tf.transpose(image, [1, 0, 2])
        resized = tf.image.resize(image, [size, tf.shape(image)[1]], resample, antialias=True)
        image = tf.saturate_cast(resized + 0.5, tf.uint8)
    return tf.ensure_shape(image, [size, size, 3])
