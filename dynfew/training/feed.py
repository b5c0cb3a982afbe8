"""Gets a batch's rows to the device."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dynfew.base.runtime import tf
from dynfew.base.streams import chunks
from dynfew.training import distribution
from dynfew.training.examples import Examples

# Each batch is decoded on all cores. A few at once cover the wait for a batch's slowest image.
_BATCHES_AT_ONCE = 3
_STEPS_AT_ONCE = 50
# What picks a step's graph, the numbers [B, ...] of its rows, and its other inputs [B, ...].
# Whole numbers are int64, because TensorFlow keeps int32 on the host.
Drawn = tuple[int, np.ndarray, Sequence[np.ndarray]]


class Feed:
    """A set of up to `gigabytes` stays on each device, and a step gets row numbers.

    A larger one streams through tf.data, and a step gets the rows. Either way, every worker draws
    the same global batch, and reads only its own part.
    """

    def __init__(self, examples: Examples, gigabytes: float, strategy: tf.distribute.Strategy):
        self._tables = [x for x in (examples.rows, examples.patches) if x is not None]
        self._own = distribution.worker_share(strategy)
        self.is_resident = sum(table.nbytes for table in self._tables) <= gigabytes * 1e9
        held = self._tables if self.is_resident else []
        self.resident = [distribution.on_each_device(strategy, table) for table in held]

    def specs(self, shape: Sequence[int | None]) -> list[tf.TensorSpec]:
        """A step's first inputs, for row numbers of this shape."""
        if self.is_resident:
            return [tf.TensorSpec(shape, tf.int64)]
        return [tf.TensorSpec([*shape, *table.shape[1:]], table.dtype) for table in self._tables]

    def rows(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """In a step: from the `resident` tables and a batch, to a batch that has its rows."""
        tables, batch = inputs[: len(self.resident)], inputs[len(self.resident) :]
        return [*(tf.gather(x, batch[0]) for x in tables), *batch[1:]] if tables else [*batch]

    def batches(
        self, draw: Callable[[int], Drawn], rate: Callable[[int], float], start: int, stop: int
    ) -> Iterator[tuple[int, Sequence[tf.Tensor]]]:
        """For each step: what picks its graph, and [step, learning rate] with its batch."""

        def part(step: int) -> tuple[int, list[np.ndarray]]:
            key, numbers, others = draw(int(step))
            numbers, *others = map(self._own, (numbers, *others))
            rows = [numbers] if self.is_resident else [table[numbers] for table in self._tables]
            return key, [np.array([step, rate(int(step))], np.float32), *rows, *others]

        if self.is_resident or start >= stop:
            blocks = chunks(map(part, range(start, stop)), _STEPS_AT_ONCE)
            return itertools.chain.from_iterable(map(_on_the_device, blocks))
        types = [tf.int64, *(tf.as_dtype(array.dtype) for array in part(start)[1])]
        stream = tf.data.Dataset.range(start, stop).map(
            lambda step: (*tf.numpy_function(lambda s: tf.nest.flatten(part(s)), [step], types),),
            num_parallel_calls=_BATCHES_AT_ONCE,
        )
        return ((int(key), batch) for key, *batch in stream.prefetch(_BATCHES_AT_ONCE))


def _on_the_device(
    block: list[tuple[int, list[np.ndarray]]],
) -> list[tuple[int, Sequence[tf.Tensor]]]:
    """A copy to a GPU waits until all earlier steps are done, so many steps' inputs go at once."""
    batches = {}
    for key in {key for key, _ in block}:
        columns = zip(*(inputs for own, inputs in block if own == key), strict=True)
        batches[key] = zip(*(tf.unstack(tf.constant(np.stack(x))) for x in columns), strict=True)
    return [(key, next(batches[key])) for key, _ in block]
