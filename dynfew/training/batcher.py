"""Classes of unequal size to batches that are tagged with their shot count."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dynfew.errors import DynfewError
from dynfew.training.examples import Examples

STRANGER = -1


class Batch(NamedTuple):
    """T tasks of N classes with n examples each, and Q queries a task."""

    shots: int  # n, which picks the graph
    support: np.ndarray  # [T, N, n, ...]
    query: np.ndarray  # [T, Q, ...]
    target: np.ndarray  # [T, Q]: the query's class within its task, or STRANGER


def require_classes(counts: np.ndarray, shots: int, ways: int) -> None:
    """A class serves at `shots` if it has that many images and one more to ask about."""
    if len(counts) < max(2, ways):
        raise DynfewError(
            f"{ways}-way tasks need at least {max(2, ways)} classes, and there are {len(counts)}"
        )
    if (able := int((counts > shots).sum())) < ways:
        most = np.sort(counts)[-ways] - 1
        advice = f": use at most {most} shot(s)" if most else ""
        raise DynfewError(
            f"{ways}-way tasks of {shots} shot(s) need {ways} class(es) with at least "
            f"{shots + 1} images, and there are {able}{advice}"
        )


@dataclasses.dataclass(frozen=True)
class Batcher:
    """The batch at each step depends only on the seed and the step, so a run can resume.

    A task has up to `ways` classes and `queries` queries for each. With one way, every second
    query is a stranger from another class. A class with too few images left repeats its queries.
    """

    examples: Examples
    shots: Sequence[int]
    ways: int
    queries: int
    tasks: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        require_classes(self.examples.counts, max(self.shots), min(self.ways, 2))

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        labels: Sequence[Hashable],
        *,
        shots: Sequence[int],
        ways: int,
        queries: int,
        tasks: int = 1,
        seed: int = 0,
    ) -> "Batcher":
        """From any `rows` [N, ...], and a label for each."""
        if len(rows) != len(labels):
            raise DynfewError(f"there are {len(rows)} rows, but {len(labels)} labels")
        names, owners, counts = np.unique(
            np.asarray(labels), return_inverse=True, return_counts=True
        )
        ordered = np.asarray(rows)[np.argsort(owners, kind="stable")]
        examples = Examples.stacked([*map(str, names)], counts.tolist(), ordered)
        return cls(examples, shots, ways, queries, tasks, seed)

    def indices(self, step: int) -> Batch:
        """A batch that holds row numbers in place of rows."""
        rng = np.random.default_rng([self.seed, step])
        starts, counts = self.examples.starts, self.examples.counts
        shots = int(rng.choice(self.shots))
        able = np.flatnonzero(counts > shots)
        ways = min(self.ways, len(able))
        classes = able[_distinct(rng, np.full(self.tasks, len(able)), ways)].ravel()

        drawn = starts[classes, None] + _distinct(rng, counts[classes], shots + self.queries)
        spare = shots + np.arange(self.queries) % (counts[classes, None] - shots)
        query = np.take_along_axis(drawn, spare, 1).reshape(self.tasks, -1)
        target = np.tile(np.repeat(np.arange(ways, dtype=np.int32), self.queries), (self.tasks, 1))
        if self.ways == 1:
            others = (classes[:, None] + rng.integers(1, len(counts), query.shape)) % len(counts)
            strange = (np.indices(query.shape).sum(0) + step) % 2 == 1
            query = np.where(strange, starts[others] + rng.integers(counts[others]), query)
            target[strange] = STRANGER
        return Batch(shots, drawn[:, :shots].reshape(self.tasks, ways, shots), query, target)

    def batch(self, step: int) -> Batch:
        shots, support, query, target = self.indices(step)
        return Batch(shots, self.examples.rows[support], self.examples.rows[query], target)


def _distinct(rng: np.random.Generator, sizes: np.ndarray, count: int) -> np.ndarray:
    """[len(sizes), count]: each row starts with distinct numbers below its size, shuffled.

    Floyd's algorithm on all rows at once, so the cost does not grow with the sizes.
    """
    tops = np.maximum(sizes, count)[:, None] - count + np.arange(count)
    picks = rng.integers(tops + 1)
    for column in range(1, count):
        taken = (picks[:, :column] == picks[:, column, None]).any(1)
        picks[taken, column] = tops[taken, column]
    order = np.argsort(rng.random(picks.shape) + (picks >= sizes[:, None]), 1)
    return np.take_along_axis(picks, order, 1)
