"""Adam and SGD on TensorFlow's fused kernels, with state that is stored by name."""

import math
from collections.abc import Callable

from dynfew.layers import Module
from dynfew.runtime import tf
from dynfew.settings import RunSettings

_MOMENTUM = 0.9
_SECOND_MOMENT = 0.999


def learning_rate(settings: RunSettings, step: int) -> float:
    if settings.schedule == "halving":
        return float(settings.learning_rate * 0.5 ** (step // 1000))
    if settings.schedule == "cosine":
        warmed = min(1, (step + 1) / (0.02 * settings.last_step))
        cooled = (1 + math.cos(math.pi * step / settings.last_step)) / 2
        return settings.learning_rate * warmed * cooled
    return settings.learning_rate


class Optimizer(Module):
    """All state exists from the start, so that every traced step shares it."""

    def __init__(self, trained: Module, settings: RunSettings) -> None:
        super().__init__()
        variables = {k: v for k, v in trained.named_variables().items() if v.trainable}
        self._settings = settings
        # In a closure, or the module would count them among its own state.
        self.targets: Callable[[], list[tf.Variable]] = lambda: list(variables.values())
        moments = 2 if settings.optimizer == "adam" else 1
        self.moments = {
            name: [tf.Variable(tf.zeros(v.shape), trainable=False) for _ in range(moments)]
            for name, v in variables.items()
        }
        self._names = tuple(variables)

    def apply(self, gradients: list[tf.Tensor], step: tf.Tensor, rate: tf.Tensor) -> None:
        """Updates every replica's copy. `step` counts from 0."""
        update = self._adam if self._settings.optimizer == "adam" else self._sgd
        extended = tf.distribute.get_strategy().extended
        for name, variable, gradient in zip(self._names, self.targets(), gradients, strict=True):
            extended.update(variable, update, (gradient, step, rate, *self.moments[name]))

    def _decay(self, variable: tf.Variable) -> float:
        return self._settings.weight_decay if variable.shape.rank > 1 else 0

    def _adam(
        self,
        variable: tf.Variable,
        gradient: tf.Tensor,
        step: tf.Tensor,
        rate: tf.Tensor,
        first: tf.Variable,
        second: tf.Variable,
    ) -> None:
        if decay := self._decay(variable):  # Decoupled, as in AdamW.
            variable.assign(variable * (1 - rate * decay))
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=first.handle,
            v=second.handle,
            beta1_power=_MOMENTUM ** (step + 1),
            beta2_power=_SECOND_MOMENT ** (step + 1),
            lr=rate,
            beta1=_MOMENTUM,
            beta2=_SECOND_MOMENT,
            epsilon=1e-8,
            grad=gradient,
        )

    def _sgd(
        self,
        variable: tf.Variable,
        gradient: tf.Tensor,
        step: tf.Tensor,
        rate: tf.Tensor,
        velocity: tf.Variable,
    ) -> None:
        if decay := self._decay(variable):
            gradient += decay * variable
        tf.raw_ops.ResourceApplyMomentum(
            var=variable.handle,
            accum=velocity.handle,
            lr=rate,
            grad=gradient,
            momentum=_MOMENTUM,
            use_nesterov=self._settings.optimizer == "nesterov",
        )
