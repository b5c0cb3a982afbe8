"""Checks a request's rows, which the server does not, and blanks those that cannot be used."""

from collections.abc import Callable, Sequence
from typing import Any

from dynfew.base.runtime import tf

Outputs = dict[str, tf.Tensor]


def traced(function: Callable[..., Any], *inputs: Any) -> Any:
    return tf.function(function, input_signature=inputs, autograph=False)


def require(condition: tf.Tensor, message: str, *values: tf.Tensor) -> list[tf.Tensor]:
    """Passes `values` on, or fails the request as an invalid argument."""
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=[message])]
    ):
        return [tf.identity(value) for value in values]


def checked(values: Sequence[tf.Tensor], specs: Sequence[tf.TensorSpec]) -> list[tf.Tensor]:
    """Each input has its shape. All have as many rows, and those with examples as many of them."""
    values = [tf.ensure_shape(x, spec.shape) for x, spec in zip(values, specs, strict=True)]
    sizes = tf.stack([tf.shape(value)[0] for value in values])
    values = require(sizes == sizes[0], "all inputs must have the same number of rows", *values)
    wide = [x for x, spec in zip(values, specs, strict=True) if spec.name.startswith("support")]
    if len(wide) < 2:
        return values
    sizes = tf.stack([tf.shape(value)[1] for value in wide])
    return require(sizes == sizes[0], "all support inputs must have as many examples", *values)


def in_use(count: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    """Counts [B] to a mask [B, m] over `support`."""
    in_range = (count >= 1) & (count <= tf.shape(support)[1])
    [count] = require(in_range, "count must be from 1 to the number of examples sent", count)
    return tf.sequence_mask(count, tf.shape(support)[1])


def finite(values: tf.Tensor, used: tf.Tensor | None = None) -> tf.Tensor:
    """With zeros wherever the mask `used` is false, since padding may hold anything."""
    if used is not None:
        values = tf.where(_spread(used, values), values, 0.0)
    sound = tf.math.is_finite(tf.reduce_sum(tf.square(values), -1))
    return require(sound, "features must be finite", values)[0]


def blank_unless(ok: tf.Tensor, outputs: Outputs) -> Outputs:
    """An unusable row holds zeros and empty strings, never a plausible answer."""
    return {"ok": ok} | {
        name: tf.where(_spread(ok, value), value, tf.zeros_like(value))
        for name, value in outputs.items()
    }


def _spread(mask: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return mask[(..., *[None] * (values.shape.rank - mask.shape.rank))]
