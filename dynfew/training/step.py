"""One training step: the forward pass, the gradients and the optimiser."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dynfew.base.layers import BatchNorm, Module
from dynfew.base.runtime import describe_devices, fast_dtype, has_gpu, tf
from dynfew.base.targets import tracing_for
from dynfew.errors import log
from dynfew.settings import RunSettings
from dynfew.training import distribution
from dynfew.training.optimizer import Optimizer

# From this many steps for each graph on, XLA saves more time than its compilation takes.
_WORTH_COMPILING = 1000


class Mode(NamedTuple):
    """How a step computes."""

    dtype: tf.DType
    xla: bool

    @classmethod
    def of(cls, settings: RunSettings, graphs: int, trained: Module, replicas: int) -> "Mode":
        """For a run of so many `graphs`. It decides what the flags leave open, and says so."""
        pays = has_gpu() and settings.last_step >= _WORTH_COMPILING * graphs
        halves = settings.mixed_precision
        halves = pays and fast_dtype() == tf.bfloat16 if halves is None else halves
        xla = pays if settings.xla is None else settings.xla
        if xla and replicas > 1 and any(isinstance(x, BatchNorm) for x in trained.submodules):
            log.warning("training without XLA, in which replicas cannot share batch statistics")
            xla = False
        mode = cls(tf.bfloat16 if halves else tf.float32, xla)
        compiled = ", compiled by XLA" if xla else ""
        log.info(f"device: {describe_devices()}, in {mode.dtype.name}{compiled}")
        return mode


def training_step(
    loss: Callable[..., tf.Tensor],
    optimizer: Optimizer,
    strategy: tf.distribute.Strategy,
    xla: bool,
    tables: Sequence[tf.Tensor] = (),
) -> Callable[..., tf.Tensor]:
    """A function of ([step, learning rate], *this worker's batch) to trace. It gives the mean loss.

    `loss` takes any `tables` whole, and then its replica's part of the batch.
    With `xla`, one device runs it as one program. Several exchange gradients between two.
    """
    variables = optimizer.targets()

    def compiled(function: Callable[..., object]) -> Callable[..., tf.Tensor]:
        return tf.function(function, jit_compile=True, autograph=False) if xla else function

    def gradients(*batch: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape, tracing_for("xla" if xla else "any"):
            value = loss(*batch)
        return [value, *tape.gradient(value, variables, unconnected_gradients="zero")]

    def update(progress: tf.Tensor, value: tf.Tensor, *found: tf.Tensor) -> tf.Tensor:
        optimizer.apply(found, progress[0], progress[1])
        return value

    if strategy.num_replicas_in_sync == 1:
        step = compiled(lambda progress, *batch: update(progress, *gradients(*batch)))
    else:

        def step(progress: tf.Tensor, *inputs: tf.Tensor) -> tf.Tensor:
            whole, batch = inputs[: len(tables)], inputs[len(tables) :]
            local = compiled(gradients)(*whole, *map(distribution.replica_share, batch))
            shared = tf.distribute.get_replica_context().all_reduce("MEAN", local)
            return compiled(update)(progress, *shared)

    run = tf.autograph.experimental.do_not_convert(step)
    return lambda progress, *batch: strategy.experimental_local_results(
        strategy.run(run, (progress, *tables, *batch))
    )[0]
