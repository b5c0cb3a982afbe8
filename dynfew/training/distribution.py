"""Chooses a tf.distribute strategy, and shares a batch among its replicas."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator

import numpy as np

from dynfew.base.runtime import tf
from dynfew.errors import DynfewError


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
            "--ways, --shots, --batch_size, --image_size or --resident_gigabytes"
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


def worker_share(strategy: tf.distribute.Strategy) -> Callable[[np.ndarray], np.ndarray]:
    """From a global batch [B, ...], it takes the rows of this worker's replicas."""
    ids = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    own, replicas = (
        [*map(int, strategy.experimental_local_results(ids))],
        strategy.num_replicas_in_sync,
    )
    return lambda x: x[own[0] * len(x) // replicas : (own[-1] + 1) * len(x) // replicas]


def replica_share(batch: tf.Tensor) -> tf.Tensor:
    """In a step: from a worker's share [B, ...], the rows of this replica."""
    context = tf.distribute.get_replica_context()
    count = len(context.strategy.extended.worker_devices)
    size, own = tf.shape(batch)[0] // count, context.replica_id_in_sync_group % count
    return tf.gather(batch, size * tf.cast(own, tf.int32) + tf.range(size))


def on_each_device(strategy: tf.distribute.Strategy, array: np.ndarray) -> tf.Tensor:
    """A copy for each of this worker's replicas. `strategy.run` gives each its own."""

    def copy(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
        devices = strategy.extended.worker_devices if context.num_replicas_in_sync > 1 else [None]
        with tf.device(devices[context.replica_id_in_sync_group % len(devices)]):
            return tf.identity(array)

    return strategy.experimental_distribute_values_from_function(copy)
