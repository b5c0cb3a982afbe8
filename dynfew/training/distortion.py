"""Augmentation for Hilliard's network. It changes similarities, and so needs no new images.

Classes are made narrower and wider, some examples become near copies of another, and some strangers
move far away. Without that, the network would know its training domains by their distances, take a
copy for a tight class, and have no answer for a photo of something else entirely.
"""

import numpy as np

from dynfew.base.runtime import tf

# Each pair below is for the vectors' distance, and then for the patches'.
# All distances of a task are multiplied by exp(spread · noise).
_SPREAD = np.array([0.7, 0.4], np.float32)
# With one distinct example, the vectors' plain distance is all that there is to go by.
_LONE_SPREAD = np.array([0.2, 0.6], np.float32)
# A copy lies this share of a classmate's distance from its original, as a slight crop does.
_LEAST_COPY, _MOST_COPY = np.log(np.array([[0.04, 0.03], [0.4, 0.3]], np.float32))
# Its distance to a query differs from the original's by about this share.
_JITTER = np.array([0.08, 0.03], np.float32)
# The share of tasks that get copies. By its vector alone a copy cannot be told from a tight class,
# so that network must see mostly copies among its classes of two, or it would refuse their members.
_COPIES, _COPIES_OF_TWO_VECTORS = 0.15, 0.8
# The share of tasks whose strangers move away, and the logarithm of the largest factor.
_FAR, _FARTHEST = 0.15, np.array([3.5, 1.2], np.float32)


def noise_for(tasks: tuple[int, ...], count: int, rng: np.random.Generator) -> np.ndarray:
    """[*tasks, count + 5, 2]. It comes with the batch, and so follows from seed and step."""
    return rng.normal(size=(*tasks, count + 5, 2)).astype(np.float32)


def as_in_a_gallery(noise: tf.Tensor) -> tf.Tensor:
    """Whether each task [B] is told its domain's usual distance, as a gallery's are. Half are."""
    return noise[:, 3, 0] > 0


def distorted(
    to_query: tf.Tensor,
    among: tf.Tensor,
    is_member: tf.Tensor,
    noise: tf.Tensor,
    rescaling: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Changes similarities [B, Q, n, S] and [B, n, n, S]. `rescaling` [B, 1] scales the spreads."""
    count, size = among.shape[2:]
    choice, closeness = (_uniform(noise[:, row]) for row in (0, 1))
    rate = _COPIES_OF_TWO_VECTORS if (count, size) == (2, 1) else _COPIES
    # The first example, and in some tasks the next few, which become its copies.
    copies = tf.where(choice[:, :1] < rate, 1 + choice[:, 1:] * (count - 1), 0.0)
    is_first = (tf.range(count, dtype=tf.float32) <= copies)[..., None]

    to_query, among = 1 - to_query, 1 - among
    is_far = (_uniform(noise[:, 3, 1:]) < _FAR) & ~is_member
    # Squared, because most unrelated photos lie only a little beyond the usual distance.
    farther = tf.exp(_uniform(noise[:, 4, :1]) ** 2 * _FARTHEST)[:, None, None, :size]
    to_query = tf.where(is_far[..., None, None], to_query * farther, to_query)
    jitter = tf.exp(noise[:, 5 : 5 + count] * _JITTER)[:, None, :, :size]
    to_query = tf.where(is_first[:, None], to_query[:, :, :1] * jitter, to_query)
    share = tf.exp(_LEAST_COPY + closeness * (_MOST_COPY - _LEAST_COPY))
    between_copies = among[:, :1, -1:] * share[:, None, None, :size]
    among = tf.where(is_first[:, :, None], among[:, :1], among)
    among = tf.where(is_first[:, None], among[:, :, :1], among)
    among = tf.where(is_first[:, :, None] & is_first[:, None], between_copies, among)

    spread = rescaling * tf.where(tf.reduce_all(is_first, 1), _LONE_SPREAD, _SPREAD)
    scale = tf.exp(spread * noise[:, 2])[:, None, None, :size]
    return 1 - to_query * scale, 1 - among * scale


def _uniform(normal: tf.Tensor) -> tf.Tensor:
    return (1 + tf.math.erf(normal * 0.5**0.5)) / 2
