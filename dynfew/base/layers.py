"""The few layers that dynfew's own networks are made of.

Variables are float32 and are cast to the dtype of the input, which is all that mixed precision
in bfloat16 needs.
"""

from collections.abc import Mapping

import numpy as np

from dynfew.base import targets
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays


class Module(tf.Module):
    """A tf.Module whose weights are named by attribute path. Those names are a stored format."""

    def named_variables(self) -> dict[str, tf.Variable]:
        found = self._flatten(predicate=lambda v: isinstance(v, tf.Variable), with_path=True)
        return {"/".join(map(str, path)): variable for path, variable in found}

    def get_weights(self) -> Arrays:
        return {name: variable.numpy() for name, variable in self.named_variables().items()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, variable in self.named_variables().items():
            variable.assign(weights[name])


def parameter(value: np.typing.ArrayLike) -> tf.Variable:
    """A trainable float32 variable."""
    return tf.Variable(np.asarray(value, np.float32))


def statistic(value: np.typing.ArrayLike) -> tf.Variable:
    """A variable outside the optimiser, to which every replica writes the same value."""
    return tf.Variable(
        np.asarray(value, np.float32),
        trainable=False,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
    )


class Dense(Module):
    """[..., inputs] to [..., outputs]. `gain` is 2 before a ReLU, and 0 to start at zero."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        rng: np.random.Generator,
        gain: float = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.kernel = parameter(rng.normal(0, np.sqrt(gain / inputs), (inputs, outputs)))
        self.bias = parameter(np.zeros(outputs)) if bias else None

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        inputs, outputs = self.kernel.shape
        # One plain matrix product is much faster than a batched one.
        y = tf.matmul(tf.reshape(x, [-1, inputs]), tf.cast(self.kernel, x.dtype))
        if self.bias is not None:
            y = tf.nn.bias_add(y, tf.cast(self.bias, x.dtype))
        y = tf.reshape(y, tf.concat([tf.shape(x)[:-1], [outputs]], 0))
        y.set_shape([*x.shape[:-1], outputs])
        return y


class Conv(Module):
    """A same-size convolution without bias: [B, H, W, inputs] to [B, H, W, outputs]."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator, size: int = 3) -> None:
        super().__init__()
        # Batch norm follows, so a small start costs nothing and makes early steps count for more.
        bound = 1 / np.sqrt(size * size * inputs)
        self.kernel = parameter(rng.uniform(-bound, bound, (size, size, inputs, outputs)))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.conv2d(x, tf.cast(self.kernel, x.dtype), 1, "SAME")


class BatchNorm(Module):
    """Batch norm over [B, H, W, C], synchronised across replicas.

    Outside training it uses only its moving statistics, so rows never affect one another.
    """

    _EPSILON = 1e-4
    _MOMENTUM = 0.9

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = parameter(np.ones(channels))
        self.offset = parameter(np.zeros(channels))
        self.mean = statistic(np.zeros(channels))
        self.variance = statistic(np.ones(channels))

    def __call__(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        if not training:
            return self._normalise(x, self.mean, self.variance)
        replicas = tf.distribute.get_replica_context()
        # XLA does better with the plain formula than with the op that is made for it.
        if replicas.num_replicas_in_sync == 1 and targets.current.get() != "xla":
            y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
                x, self.scale, self.offset, epsilon=self._EPSILON
            )
        else:
            full = tf.cast(x, tf.float32)
            mean, square = (tf.reduce_mean(power, [0, 1, 2]) for power in (full, full * full))
            if replicas.num_replicas_in_sync > 1:
                mean, square = replicas.all_reduce("MEAN", [mean, square])
            variance = tf.maximum(square - mean * mean, 0)
            y = tf.cast(self._normalise(full, mean, variance), x.dtype)
        for moving, value in ((self.mean, mean), (self.variance, variance)):
            moving.assign(self._MOMENTUM * moving + (1 - self._MOMENTUM) * value)
        return y

    def _normalise(self, x: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        gain = self.scale * tf.math.rsqrt(variance + self._EPSILON)
        return x * tf.cast(gain, x.dtype) + tf.cast(self.offset - mean * gain, x.dtype)


class ConvNorm(Module):
    """A convolution, then batch norm."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator, size: int = 3) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, rng, size)
        self.norm = BatchNorm(outputs)

    def __call__(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        return self.norm(self.conv(x), training)


def halve(x: tf.Tensor) -> tf.Tensor:
    """2×2 max pooling that keeps an odd last row and column."""
    if targets.current.get() != "xla":
        return tf.nn.max_pool2d(x, 2, 2, "SAME")
    # XLA cannot fuse that op's gradient with its neighbours, which costs a ResNet-12 a seventh.
    _, height, width, channels = x.shape
    x = tf.pad(x, [[0, 0], [0, height % 2], [0, width % 2], [0, 0]], constant_values=x.dtype.min)
    x = tf.reshape(x, [-1, (height + 1) // 2, 2, (width + 1) // 2, 2, channels])
    return tf.maximum(*tf.unstack(tf.maximum(*tf.unstack(x, axis=4)), axis=2))
