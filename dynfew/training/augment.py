"""Random changes to training images, in the graph and for a whole batch.

The randomness is an input. It comes with the batch, and so follows from seed and step.
"""

import numpy as np

from dynfew.base.runtime import tf

DRAWS = 8  # random numbers for an image
_QUARTER_TURNS = np.array(
    [np.linalg.matrix_power([[0, -1], [1, 0]], turns) for turns in range(4)], np.float32
)


def noise_for(shape: tuple[int, ...], mirror: bool, rng: np.random.Generator) -> np.ndarray:
    """[*shape, 8], uniform from −1 to 1. An image is mirrored if the last one is negative."""
    noise = 2 * rng.random((*shape, DRAWS), np.float32) - 1
    noise[..., -1] += 0 if mirror else 1
    return noise


def augment(kind: str, pixels: tf.Tensor, noise: tf.Tensor, size: int | None = None) -> tf.Tensor:
    """uint8 [B, S, S, 3] and `noise_for` them, to float32 [B, size, size, 3] from 0 to 255."""
    images, side = tf.cast(pixels, tf.float32), pixels.shape[1]
    if kind == "photos":
        return _photos(images, noise, size or side)
    images = _drawings(images, noise) if kind == "drawings" else images
    if size in (None, side):
        return images
    whole = tf.ones_like(noise[:, :2])
    return tf.clip_by_value(_resampled(images, 0 * whole, whole, size), 0, 255)


def turned(noise: np.ndarray, symmetries: np.ndarray) -> np.ndarray:
    """Gives each drawing [...] one of the square's symmetries: 0 to 3 turn, and 4 to 7 mirror."""
    noise[..., -2], noise[..., -1] = symmetries % 4, np.where(symmetries < 4, 1, -1)
    return noise


def _photos(images: tf.Tensor, noise: tf.Tensor, size: int) -> tf.Tensor:
    """A crop of 65% of each side or more, any mirror, and a change of contrast and brightness."""
    spans = 0.825 + 0.175 * noise[:, :2]
    starts = (1 - spans) * (1 + noise[:, 2:4]) / 2
    # A mirror reads the columns from the crop's far end.
    backwards = tf.cast(noise[:, -1:] < 0, tf.float32) * [0.0, 1.0]
    crops = _resampled(images, starts + backwards * spans, spans * (1 - 2 * backwards), size)
    contrast, brightness = (noise[:, draw, None, None, None] for draw in (4, 5))
    return tf.clip_by_value((crops - 128) * (1 + contrast / 4) + 128 + 25 * brightness, 0, 255)


def _resampled(images: tf.Tensor, starts: tf.Tensor, spans: tf.Tensor, size: int) -> tf.Tensor:
    """Bicubic crops, given down and across as shares [B, 2] of a side.

    As two matrix products, which XLA can compile and a GPU does at once.
    """
    side = images.shape[1]
    steps = (np.arange(size, dtype=np.float32) + 0.5) / size
    places = side * (starts[..., None] + spans[..., None] * steps) - 0.5
    # When it shrinks, the filter widens, or fine detail would alias.
    width = tf.maximum(tf.abs(spans) * (side / size), 1)[..., None, None]
    x = tf.abs(places[..., None] - np.arange(side, dtype=np.float32)) / width
    near, far = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2  # Keys 1981
    weights = tf.where(x < 1, near, tf.where(x < 2, far, 0.0))
    down, across = tf.unstack(weights / tf.reduce_sum(weights, -1, keepdims=True), axis=1)
    return tf.einsum("bxw,bywc->byxc", across, tf.einsum("byh,bhwc->bywc", down, images))


def _drawings(images: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    """A slight rotation, shear, zoom and shift, filled with the colour of a corner.

    Only noise that was `turned` has quarter turns.
    """
    side, centre = images.shape[1], (images.shape[1] - 1) / 2
    turns = tf.gather(_QUARTER_TURNS, tf.cast(noise[:, -2], tf.int32))
    mirror = 1 - tf.cast(noise[:, -1, None, None] < 0, tf.float32) * [0.0, 2.0]
    matrix = (tf.eye(2) + 0.12 * tf.reshape(noise[:, :4], [-1, 2, 2])) @ (turns * mirror)
    grid = np.indices((side, side), np.float32).reshape(2, -1) - centre
    places = matrix @ grid + centre + 0.06 * side * noise[:, 4:6, None]
    # Bilinear, in an image with a border of one pixel, on which all that lies outside falls.
    fill = images[:, :1, :1]
    framed = tf.reshape(tf.pad(images - fill, [[0, 0], [1, 2], [1, 2], [0, 0]]), [-1, 3])
    places = tf.clip_by_value(places + 1, 0, side + 1)
    (down, across), (y, x) = (
        tf.unstack(p, axis=1) for p in (places % 1, tf.cast(places, tf.int32))
    )
    corner = (tf.range(tf.shape(images)[0])[:, None] * (side + 3) + y) * (side + 3) + x
    mixed = sum(
        tf.gather(framed, corner + dy * (side + 3) + dx) * (wy * wx)[..., None]
        for dy, wy in enumerate((1 - down, down))
        for dx, wx in enumerate((1 - across, across))
    )
    return tf.reshape(mixed, [-1, side, side, 3]) + fill
