"""Runs a function over a few rows at a time inside a graph, so that memory stays flat."""

from collections.abc import Callable
from typing import Any

from dynfew.base import targets
from dynfew.base.runtime import tf

# A few pieces of known size need no loop, which LiteRT could not run.
_MOST_UNROLLED = 8
# Pieces that suit a CPU's cache would leave a GPU idle.
_LARGER_ON_A_GPU = 64


def in_pieces(function: Callable[[Any], Any], rows: Any, size: int | tf.Tensor) -> Any:
    """`rows` and the result are tensors, or nests of them, with one first dimension.

    A `size` of 1 is kept exactly, for a function that takes a single row.
    """
    if targets.current.get() == "gpu" and not (isinstance(size, int) and size == 1):
        size *= _LARGER_ON_A_GPU
    first = tf.nest.flatten(rows)[0]
    if isinstance(size, int) and first.shape[0] and first.shape[0] <= _MOST_UNROLLED * size:
        starts = range(0, first.shape[0], size)
        results = [
            function(tf.nest.map_structure(lambda x, at=at: x[at : at + size], rows))
            for at in starts
        ]
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *results)
    count = tf.shape(first)[0]
    # Few ops can take no rows, so an empty batch gets one row, which is cut off again.
    rows = tf.nest.map_structure(
        lambda x: tf.cond(count > 0, lambda: x, lambda: tf.zeros([1, *_inner(x)], x.dtype)), rows
    )
    rows_spec = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), rows)
    traced = tf.function(function, autograph=False).get_concrete_function(rows_spec)
    outputs = tf.nest.flatten(traced.structured_outputs)
    pieces = (tf.maximum(count, 1) + size - 1) // size

    def step(
        index: tf.Tensor, done: list[tf.TensorArray]
    ) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        some = tf.nest.map_structure(lambda x: x[index * size : (index + 1) * size], rows)
        results = tf.nest.flatten(traced(some))
        return index + 1, [each.write(index, x) for each, x in zip(done, results, strict=True)]

    empty = [
        tf.TensorArray(x.dtype, pieces, infer_shape=False, element_shape=[None, *x.shape[1:]])
        for x in outputs
    ]
    _, done = tf.while_loop(lambda i, _: i < pieces, step, (0, empty), parallel_iterations=1)
    joined = [
        tf.ensure_shape(each.concat()[:count], [None, *x.shape[1:]])
        for each, x in zip(done, outputs, strict=True)
    ]
    return tf.nest.pack_sequence_as(traced.structured_outputs, joined)


def _inner(x: tf.Tensor) -> list[Any]:
    return [size or tf.shape(x)[axis] for axis, size in enumerate(x.shape) if axis]
