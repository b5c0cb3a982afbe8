"""Adam, SGD and Muon, with state that is stored by name."""

import math
from collections.abc import Callable, Sequence

from dynfew.base.layers import Module
from dynfew.base.runtime import tf
from dynfew.settings import RunSettings

_MOMENTUM = 0.9
_SECOND_MOMENT = 0.999
# Jordan et al.'s polynomial. Applied a few times, it takes every singular value near to 1.
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 4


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

    def __init__(self, trained: Module, settings: RunSettings, backbone_rate: float = 1.0) -> None:
        """The variables under `backbone` take that share of the learning rate."""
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
        self._shares = [(n, backbone_rate if n.startswith("backbone/") else 1.0) for n in variables]

    def apply(self, gradients: Sequence[tf.Tensor], step: tf.Tensor, rate: tf.Tensor) -> None:
        """Updates this replica's copy. `step` counts from 0."""
        update = {"adam": self._adam, "muon": self._muon}.get(self._settings.optimizer, self._sgd)
        for (name, share), *pair in zip(self._shares, self.targets(), gradients, strict=True):
            update(*pair, step, share * rate, *self.moments[name])  # type: ignore[operator]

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
            use_nesterov=self._settings.optimizer != "momentum",
        )

    def _muon(
        self,
        variable: tf.Variable,
        gradient: tf.Tensor,
        step: tf.Tensor,
        rate: tf.Tensor,
        velocity: tf.Variable,
    ) -> None:
        """Muon (Jordan et al. 2024) for the kernels of convolutions, and SGD for the rest.

        Batch norm follows each kernel, so only its direction matters. It keeps its length, which
        makes `rate` the angle of a step, and needs no weight decay.
        """
        if variable.shape.rank != 4:
            return self._sgd(variable, gradient, step, rate, velocity)
        velocity.assign(_MOMENTUM * velocity + gradient)
        change = tf.reshape(gradient + _MOMENTUM * velocity, [-1, variable.shape[-1]])
        change = tf.reshape(_orthogonalised(change), variable.shape)
        moved = tf.math.l2_normalize(variable) - rate * change
        variable.assign(tf.norm(variable) * tf.math.l2_normalize(moved))


def _orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """[m, n] with its singular values evened out, so that weak directions are learnt too.

    The result has length 1, or is zero.
    """
    (a, b, c), x = _NEWTON_SCHULZ, tf.math.l2_normalize(matrix)
    for _ in range(_ITERATIONS):
        gram = tf.matmul(x, x, transpose_a=True)
        x = a * x + x @ (b * gram + c * gram @ gram)
    return tf.math.l2_normalize(x)
