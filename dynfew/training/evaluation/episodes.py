"""Accuracy over sampled episodes, on features."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dynfew.errors import DynfewError
from dynfew.model.classifier import Answers
from dynfew.model.domain import Domain
from dynfew.model.fitting import fit, learner_of
from dynfew.model.learner import FitInputs
from dynfew.model.relational import Verifier
from dynfew.training.batcher import STRANGER, Batcher, require_classes
from dynfew.training.examples import Examples

if TYPE_CHECKING:
    from dynfew.model.papers.head import PaperHead

# Logits [T, Q, N] of a table's rows `query` [T, Q] against the classes `support` [T, N, n].
Scorer = Callable[[Examples, np.ndarray, np.ndarray], np.ndarray]

_COMPARISONS = 4_000  # pairs of query and class scored at once


@dataclasses.dataclass(frozen=True)
class Episode:
    """Classes of any sizes and their queries, as row numbers in `table`."""

    table: Examples
    support: np.ndarray  # [N]
    owners: np.ndarray  # [N]
    query: np.ndarray  # [Q]
    target: np.ndarray  # [Q]

    def answers(self, inputs: FitInputs) -> Answers:
        """What a gallery of the examples says of the queries."""
        learner = learner_of(self.table.features(self.support), self.owners, inputs)
        return fit(learner)(self.table.features(self.query))

    def scores(self, inputs: FitInputs) -> np.ndarray:
        """That gallery's [Q, C], before any calibration."""
        # Aligning would take most of the time, to find versions that a random draw seldom has.
        inputs = dataclasses.replace(inputs, aligns=False)
        head = learner_of(self.table.features(self.support), self.owners, inputs).head()
        return head.scores(head.describe(self.table.features(self.query)))[:, : self.owners[-1] + 1]

    def accuracy(self, inputs: FitInputs) -> float:
        return float(np.mean(self.scores(inputs).argmax(1) == self.target))

    def paper_accuracy(self, scorer: Scorer) -> float:
        """Of a head that scores each class alone, in the graph for its count."""
        classes = np.split(self.support, np.flatnonzero(np.diff(self.owners)) + 1)
        logits = [scorer(self.table, rows[None, None], self.query[None])[0] for rows in classes]
        return float(np.mean(np.concat(logits, 1).argmax(1) == self.target))


def unequal_episodes(
    examples: Examples,
    ways: int,
    shots: Sequence[int],
    queries: int,
    episodes: int,
    seed: int,
    strangers: int = 0,
) -> Iterator[Episode]:
    """Each class draws its count from those of `shots` that leave it a query.

    `strangers` more queries come from classes outside the episode.
    """
    if ways < 2:
        raise DynfewError("episodes with unequal shots need at least 2 ways")
    require_classes(examples.counts, min(shots), ways)
    rng = np.random.default_rng(seed)
    starts, counts = examples.starts, examples.counts
    for _ in range(episodes):
        classes = rng.choice(np.flatnonzero(counts > min(shots)), ways, replace=False)
        support, query = [], []
        for index in classes:
            rows = starts[index] + rng.permutation(counts[index])
            count = rng.choice([n for n in shots if n < len(rows)])
            support.append(rows[:count])
            query.append(np.resize(rows[count:], queries))
        outside = rng.choice(np.setdiff1d(np.arange(len(counts)), classes), strangers)
        query.append(starts[outside] + rng.integers(counts[outside]))
        yield Episode(
            examples,
            np.concatenate(support),
            np.repeat(np.arange(ways), [len(rows) for rows in support]),
            np.concatenate(query),
            np.concatenate([np.repeat(np.arange(ways), queries), np.full(strangers, STRANGER)]),
        )


def accuracies(
    scorer: Scorer,
    examples: Examples,
    ways: int,
    shots: int,
    queries: int,
    episodes: int,
    seed: int,
) -> np.ndarray:
    """For each episode of equal classes. One way adds as many strangers, and above 0 is yes."""
    require_classes(examples.counts, shots, ways)
    queries *= 2 if ways == 1 else 1
    _, support, query, target = Batcher(examples, [shots], ways, queries, episodes, seed).indices(0)
    most = _COMPARISONS // max(1, examples.rows.shape[1] // 2048)  # Whole maps take more memory.
    size = max(1, most // (ways * max(ways * queries, shots * min(shots, 32) // 4)))
    starts = range(0, episodes, size)
    logits = np.concat([scorer(examples, support[at:][:size], query[at:][:size]) for at in starts])
    answer = np.where(logits[..., 0] > 0, 0, STRANGER) if ways == 1 else logits.argmax(-1)
    return np.asarray((answer == target).mean(1))


def verifier_scorer(verifier: Verifier, domain: Domain | None = None) -> Scorer:
    """For one way. It is what an export's `patch_shot_<n>` computes."""

    def logits(examples: Examples, support: np.ndarray, query: np.ndarray) -> np.ndarray:
        # A few tasks at a time, so that their patches' matches stay in a CPU's cache.
        size = max(1, 512 // (query.shape[1] * min(support.shape[2], 16)))
        tasks = zip(
            *(np.split(x, range(size, len(x), size)) for x in (support[:, 0], query)), strict=True
        )
        found = [
            verifier(examples.features(s), np.ones(s.shape, "f"), examples.features(q), domain)
            for s, q in tasks
        ]
        return np.concat(found)[..., None]

    return logits


def paper_scorer(head: "PaperHead") -> Scorer:
    """It keeps a graph for each count, and follows the head's weights as they change."""
    from dynfew.base.runtime import tf
    from dynfew.model.graph_cache import GraphCache

    def logits(table: tf.Tensor, support: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return head(tf.gather(table, support), tf.gather(table, query), training=False)

    def inputs(count: int | None) -> list[tf.TensorSpec]:
        rows = (tf.TensorSpec([None, None, *inner], tf.int64) for inner in ([count], []))
        return [tf.TensorSpec([None, head.size]), *rows]

    graphs, held = GraphCache(logits, inputs), list[Any]()

    def score(examples: Examples, support: np.ndarray, query: np.ndarray) -> np.ndarray:
        if not held or held[0] is not examples.rows:  # The table goes to the device only once.
            held[:] = examples.rows, tf.identity(examples.rows)
        return graphs[support.shape[2]](held[1], tf.constant(support), tf.constant(query)).numpy()

    return score
