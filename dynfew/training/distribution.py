"""Chooses a tf.distribute strategy, and spreads one step over its replicas."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator

from dynfew.base.runtime import tf
from dynfew.errors import DynfewError
from dynfew.training.optimizer import Optimizer


def choose_strategy(name: str) -> tf.distribute.Strategy:
    """Call this before any other TensorFlow work: workers must meet first."""
    if name == "multi_worker" or (name == "auto" and os.environ.get("TF_CONFIG")):
        if not os.environ.get("TF_CONFIG"):
            raise DynfewError("multi_worker needs the TF_CONFIG environment variable")
        return _multi_worker()
    if name == "mirrored" or len(tf.config.list_logical_devices("GPU")) > 1:
        return _mirrored()
    return tf.distribute.get_strategy()


# One of each for the process: a second strategy would reuse the first one's collective keys.
@functools.cache
def _multi_worker() -> tf.distribute.Strategy:
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, TypeError) as error:
        raise DynfewError(f"TF_CONFIG does not describe a cluster: {error}") from error


@functools.cache
def _mirrored() -> tf.distribute.Strategy:
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy([device.name for device in devices])


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    """A lost worker or a full device is no fault in the program, and needs no traceback."""
    try:
        yield
    except tf.errors.UnavailableError as error:
        raise DynfewError("another worker was lost: restart all of them to resume") from error
    except tf.errors.ResourceExhaustedError as error:
        raise DynfewError(
            "a step does not fit in memory, or the disk is full: free some space, or lower "
            "--ways, --shots, --batch_size or --image_size"
        ) from error


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return strategy.cluster_resolver is None or bool(strategy.extended.should_checkpoint)


def global_batch(strategy: tf.distribute.Strategy, asked: int | None, usual: int) -> int:
    """A batch size that the replicas can share equally."""
    replicas = int(strategy.num_replicas_in_sync)
    if asked is not None and asked % replicas:
        raise DynfewError(f"a batch size of {asked} cannot be shared by {replicas} replicas")
    return asked or -(-usual // replicas) * replicas


def require_same_step(strategy: tf.distribute.Strategy, step: int) -> None:
    """Workers that resumed from different checkpoints would drift apart in silence."""
    if strategy.cluster_resolver is not None:
        gathered = tf.function(lambda: strategy.gather(tf.constant([step]), 0), autograph=False)
        steps = gathered().numpy()
        if (steps != step).any():
            raise DynfewError("the workers see different checkpoints: share the work directory")


def training_step(
    loss: Callable[..., tf.Tensor],
    optimizer: Optimizer,
    strategy: tf.distribute.Strategy,
    xla: bool,
) -> Callable[..., tf.Tensor]:
    """A function of (step, learning rate, *global batch) to trace. It returns the mean loss.

    Every worker draws the same global batch, so all take the same graph at each step, and each
    replica keeps its own rows.
    """
    variables = optimizer.targets()
    replicas = strategy.num_replicas_in_sync

    def gradients(*batch: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            value = loss(*batch)
        return [value, *tape.gradient(value, variables, unconnected_gradients="zero")]

    def on_replica(*batch: tf.Tensor) -> list[tf.Tensor]:
        compute = tf.function(gradients, jit_compile=True, autograph=False) if xla else gradients
        if replicas == 1:
            return compute(*batch)
        context = tf.distribute.get_replica_context()
        share = tf.shape(batch[0])[0] // replicas
        rows = share * tf.cast(context.replica_id_in_sync_group, tf.int32) + tf.range(share)
        return compute(*(tf.gather(tensor, rows) for tensor in batch))

    def step(number: tf.Tensor, rate: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        run = tf.autograph.experimental.do_not_convert(on_replica)
        value, *local = strategy.run(run, batch)
        pairs = list(zip(local, variables, strict=True))
        with strategy.scope():  # Outside it, an update reaches only the first replica.
            optimizer.apply(strategy.extended.batch_reduce_to("MEAN", pairs), number, rate)
        return strategy.reduce("MEAN", value, None)

    return step
