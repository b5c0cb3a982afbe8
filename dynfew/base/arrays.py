"""Lets one definition of a score run in NumPy, and be traced by TensorFlow."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dynfew.features import Array


def namespace(x: Array) -> Any:
    """NumPy for an array. For a tensor, TensorFlow's functions under NumPy's names."""
    return np if isinstance(x, np.ndarray) else _tensorflow()


@functools.cache
def _tensorflow() -> types.SimpleNamespace:
    from dynfew.base.runtime import tf

    same = """argmax concat exp eye float32 float64 int32 linalg maximum minimum reshape shape sort
        sqrt stack tanh uint8 where zeros_like"""
    return types.SimpleNamespace(
        **{name: getattr(tf, name) for name in same.split()},
        arange=tf.range,
        argsort=tf.argsort,
        astype=tf.cast,
        bincount=tf.math.bincount,
        log=tf.math.log,
        max=tf.reduce_max,
        mean=tf.reduce_mean,
        sum=tf.reduce_sum,
        take=tf.gather,
        top_k=tf.math.top_k,
    )


def unit(x: Array) -> Array:
    """Scales [..., d] to length 1."""
    xp = namespace(x)
    return x / xp.sqrt(xp.maximum(xp.sum(x * x, -1, keepdims=True), 1e-12))


def products(a: Array, b: Array) -> Array:
    """Every row of `a` [..., A, d] with every row of `b` [..., B, d]: [..., A, B]."""
    return a @ namespace(b).linalg.matrix_transpose(b)


def dense(x: Array, matrix: Array) -> Array:
    """[..., d] times [d, k], as one plain matrix product: that is much faster than a batch."""
    xp = namespace(x)
    rows = xp.reshape(x, [-1, x.shape[-1]]) @ matrix
    return xp.reshape(rows, [*outer_sizes(x, 1), matrix.shape[1]])


def outer_sizes(x: Array, inner: int) -> list[Array]:
    """The sizes of all but the last `inner` dimensions: numbers where they are known."""
    sizes = enumerate(x.shape[: len(x.shape) - inner])
    return [namespace(x).shape(x)[axis] if size is None else size for axis, size in sizes]


def pick(x: Array, indices: Array) -> Array:
    """From each row of [B, n, ...], the entries at its own `indices` [B, K]: [B, K, ...]."""
    if isinstance(x, np.ndarray):
        return x[np.arange(len(x))[:, None], indices]
    return namespace(x).take(x, indices, batch_dims=1)


def best_first(x: Array, count: int) -> Array:
    """The places [B, count] of the largest values in each row of [B, n]. Ties keep their order."""
    if isinstance(x, np.ndarray):
        return np.argsort(-x, kind="stable")[:, :count]
    return namespace(x).top_k(x, count).indices


def lookup(texts: Sequence[str], indices: Array) -> Array:
    """The texts at `indices` [...]."""
    return namespace(indices).take(np.array(texts, object), indices)


def in_pieces(function: Callable[[Any], Array], rows: Any, size: Array) -> Array:
    """`function(rows)`, computed `size` rows at a time. Both may be tuples of arrays."""
    if isinstance(rows, np.ndarray):
        return np.concat([function(rows[at : at + size]) for at in range(0, len(rows), size)])
    if isinstance(rows, tuple) and isinstance(rows[0], np.ndarray):
        starts = range(0, len(rows[0]), size)
        results = (function(tuple(x[at : at + size] for x in rows)) for at in starts)
        return tuple(map(np.concat, zip(*results, strict=True)))
    from dynfew.base import pieces

    return pieces.in_pieces(function, rows, size)


def sigmoid(x: Array) -> Array:
    return (1 + namespace(x).tanh(x / 2)) / 2


def softmax(x: Array) -> Array:
    """Over the last dimension."""
    xp = namespace(x)
    powers = xp.exp(x - xp.max(x, -1, keepdims=True))
    return powers / xp.sum(powers, -1, keepdims=True)


def class_means(rows: Array, owners: Array) -> Array:
    """[N, d] to [C, d]. In NumPy, the rows must come class after class."""
    if not isinstance(rows, np.ndarray):
        from dynfew.base.runtime import tf

        return tf.math.unsorted_segment_mean(rows, owners, tf.reduce_max(owners) + 1)
    counts = np.bincount(owners)
    return np.add.reduceat(rows, np.cumsum(counts) - counts) / counts[:, None].astype(rows.dtype)


def ranks(owners: np.ndarray) -> np.ndarray:
    """Each example's place within its class, from 0."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)
