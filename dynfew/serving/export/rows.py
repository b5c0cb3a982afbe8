"""Checks a request's rows, which the server does not, and blanks those that cannot be used."""

from collections.abc import Callable, Sequence
from typing import Any

from dynfew.base.runtime import tf
from dynfew.features import Features

Outputs = dict[str, tf.Tensor]
# Below this, `arrays.unit` cannot give a vector a direction.
_LEAST_RANGE = 1e-6


def traced(function: Callable[..., Any], *inputs: Any) -> Any:
    return tf.function(function, input_signature=inputs, autograph=False)


def signature(function: Callable[..., Outputs], *specs: tf.TensorSpec) -> Any:
    """The `function` behind `checked`."""
    return traced(lambda *inputs: function(*checked(inputs, specs)), *specs)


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


def of_photos(features: Features, used: tf.Tensor | None = None) -> Features:
    """Refuses features that no photo gives: one such example would make any query a member.

    They come back with zeros wherever the mask `used` is false, since padding may hold anything.
    """
    used = tf.ones_like(features.vector[..., 0], tf.bool) if used is None else used
    message = (
        "features must be finite and not all equal: `embed` gives zeros for a photo that it "
        "cannot read, so leave out its rows that are not `ok`"
    )

    def sound(values: tf.Tensor) -> tf.Tensor:
        values = tf.where(_spread(used, values), values, 0.0)
        inner = [*range(used.shape.rank, values.shape.rank)]
        is_finite = tf.math.is_finite(tf.reduce_sum(tf.square(values), inner))
        varies = tf.reduce_max(values, inner) - tf.reduce_min(values, inner) > _LEAST_RANGE
        return require(~used | (is_finite & varies), message, values)[0]

    patches = sound(features.patches) if features.has_patches else features.patches
    return Features(sound(features.vector), patches)


def blank_unless(ok: tf.Tensor, outputs: Outputs) -> Outputs:
    """An unusable row holds zeros and empty strings, never a plausible answer."""
    return {"ok": ok} | {
        name: tf.where(_spread(ok, value), value, tf.zeros_like(value))
        for name, value in outputs.items()
    }


def _spread(mask: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return mask[(..., *[None] * (values.shape.rank - mask.shape.rank))]
