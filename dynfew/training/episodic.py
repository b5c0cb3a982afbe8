"""Episodic training: one step graph for each example count, on shared weights."""

import collections
import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.base import storage
from dynfew.base.arrays import outer_sizes
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays
from dynfew.features import Features
from dynfew.model.graph_cache import LARGEST_STATIC_COUNT, GraphCache
from dynfew.model.learner import FitInputs
from dynfew.model.migrations import upgraded_checkpoint
from dynfew.model.model import Model
from dynfew.model.papers.head import PaperHead
from dynfew.model.relational import MOST_EXAMPLES, Verifier
from dynfew.model.tuning import is_general, shipped
from dynfew.settings import FROM_SCRATCH, TrainSettings
from dynfew.training import adaptation, augment, distribution, loop
from dynfew.training.adapters import TRAINED_BACKBONE_RATE, Adapted
from dynfew.training.batcher import Batcher
from dynfew.training.distortion import noise_for
from dynfew.training.evaluation import episodes
from dynfew.training.examples import Examples
from dynfew.training.feed import Drawn
from dynfew.training.losses import episode_loss, prototype_loss, verification_loss
from dynfew.training.network import Network, SimilarityHead

_STEPS_A_BLOCK = 50
_VALIDATION_QUERIES = 12_000
_GALLERY_EPISODES = 24
# A model is for one domain, whose own distances should count for more than a stranger's would.
_RESCALING = 0.5


class EpisodicJob(loop.Job):
    """Trains the head on frozen features, or else the whole network on rows of pixels.

    `history` is a model that lists the classes and photos that the result will have seen.
    """

    graph_name = "shot"

    def __init__(
        self,
        network: Network,
        training: Examples,
        validation: Examples,
        settings: TrainSettings,
        strategy: tf.distribute.Strategy,
        history: Model | None = None,
    ) -> None:
        self._network, self._validation, self._options = network, validation, settings
        self._end_to_end, head = not settings.frozen, network.head
        self._history = history or Model(network.backbone.spec)
        if max(settings.shots) > LARGEST_STATIC_COUNT and settings.xla is None:
            settings = dataclasses.replace(settings, xla=False)  # It needs every size to be known.
        # The few classes of a task would skew the statistics that batch norm has learnt.
        is_new = settings.backbone in FROM_SCRATCH or isinstance(network.backbone, Adapted)
        self._is_training = is_new or settings.as_written
        rate = 1.0 if is_new else TRAINED_BACKBONE_RATE
        rate = rate if settings.backbone_rate is None else settings.backbone_rate
        trained = network if self._end_to_end else head
        super().__init__(trained, training, len(settings.shots), settings, strategy, rate)
        one_way = settings.ways == 1
        self.batcher = Batcher(
            training,
            settings.shots,
            settings.ways,
            settings.queries or (1 if one_way else 3),
            distribution.global_batch(strategy, settings.batch_size, 128 if one_way else 1),
            settings.seed,
        )
        self._blocks = functools.lru_cache(2)(self._block)
        self.graphs = GraphCache(self.untraced_step(self.loss), self.signature)
        if self._end_to_end:
            self._embedder = Embedder.in_training(network.backbone)
        if isinstance(head, PaperHead):
            self._paper_scorer = episodes.paper_scorer(head)
            if settings.frozen:
                head.standardise_like(tf.constant(training.rows[training.sample().indices()]))
        elif settings.frozen:
            head.assign(adaptation.in_domain(head.snapshot(), validation))

    def whiten_domain(self) -> None:
        head, is_tuned = self._network.head, self._network.backbone.spec.projection is not None
        assert isinstance(head, SimilarityHead)
        verifier = head.snapshot()
        found = adaptation.whitened(verifier.similarity, self.batcher.examples, is_tuned)
        candidates = [verifier._replace(similarity=similarity) for similarity in found]
        if len(candidates) > 1:
            candidates.sort(key=lambda each: -self._gallery_accuracy(each, self._validation))
        head.assign(adaptation.in_domain(candidates[0], self._validation))

    def draw(self, step: int) -> Drawn:
        return self._blocks(step // _STEPS_A_BLOCK)[step % _STEPS_A_BLOCK]

    def _block(self, number: int) -> list[Drawn]:
        """Many steps' tasks take Python hardly longer to draw than one step's."""
        rng, batches = np.random.default_rng([self.settings.seed, number]), {}
        counts = rng.choice(self._options.shots, _STEPS_A_BLOCK).tolist()
        for count, steps in collections.Counter(counts).items():
            parts = self._tasks(count, steps * self.batcher.tasks, rng)
            batches[count] = zip(*(np.split(part, steps) for part in parts), strict=True)
        return [
            (count, rows, others) for count in counts for rows, *others in [next(batches[count])]
        ]

    def _tasks(self, count: int, tasks: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Row numbers [T, N, n + q] of each class's examples and queries, and the other inputs."""
        batcher, settings = (
            dataclasses.replace(self.batcher, shots=[count], tasks=tasks),
            self._options,
        )
        _, support, query, target = batcher.indices(int(rng.integers(2**62)))
        rows = np.concat([support, query.reshape(*support.shape[:2], -1)], 2)
        distortion = noise_for(rows.shape[:2], MOST_EXAMPLES if settings.residual else 0, rng)
        drawn = [rows, target.astype(np.int64), distortion]
        if not self._end_to_end:
            return drawn
        noise = augment.noise_for(rows.shape, bool(settings.mirror), rng)
        if settings.augmentation == "drawings":  # A turned character is as good as a new one.
            starts = batcher.examples.starts
            symmetries = rng.integers(8 if settings.mirror else 4, size=(tasks, len(starts)))
            owners = np.searchsorted(starts, rows, "right") - 1
            noise = augment.turned(noise, symmetries[np.arange(tasks)[:, None, None], owners])
        return [*drawn, noise]

    def graph(self, key: int) -> Callable[..., tf.Tensor]:
        return self.graphs[key]

    def loss(self, *batch: tf.Tensor) -> tf.Tensor:
        head, count = self._network.head, self.batcher.queries
        if self._end_to_end:
            pixels, target, noise, augmentation = batch
            vector, patches = self._embedded(pixels, augmentation)
        else:
            *tables, target, noise = batch
            vector, patches = tables if len(tables) > 1 else Features.of_vectors(*tables)[:2]
        examples = Features(vector[:, :, :-count], patches[:, :, :-count])
        flat = [tf.shape(target)[0], tf.shape(target)[1]]
        queries = Features(
            *(tf.reshape(x[:, :, -count:], [*flat, *x.shape[3:]]) for x in (vector, patches))
        )
        if isinstance(head, PaperHead):
            logits = head(examples.vector, queries.vector, True, self.mode.dtype)
            return episode_loss(logits, target, self._options)
        loss = 0.0
        if self._end_to_end and self._options.ways > 1:
            loss = prototype_loss(examples.vector, queries.vector, target, tf.exp(head.log_scale))
            if not self._options.one_way_loss:  # The networks still learn, but the backbone not.
                examples, queries = tf.nest.map_structure(tf.stop_gradient, (examples, queries))
        return loss + self._yes_no_loss(head, examples, queries, target, noise)

    def restore(self, weights: Arrays) -> None:
        fresh, spec = self.state.get_weights(), self._network.backbone.spec
        super().restore(upgraded_checkpoint(weights, fresh, spec))

    def validate(self) -> dict[str, float]:
        """The mean of the accuracies that the loss asks for, over all counts, on fixed episodes."""
        examples, options, head = self._validation_features(), self._options, self._network.head
        shots = self._validation_shots()
        ways = min(options.ways, int((examples.counts > shots[-1]).sum()))

        def by_count(scorer: episodes.Scorer, ways: int, queries: int) -> list[float]:
            count = max(2, queries // (5 * max(2, ways) * len(shots)))
            return [
                episodes.accuracies(scorer, examples, ways, n, 5, count, 0).mean() for n in shots
            ]

        if isinstance(head, PaperHead):
            asked = sorted({ways, 1} if options.one_way_loss else {ways})
            each = np.mean([by_count(self._paper_scorer, n, _VALIDATION_QUERIES) for n in asked], 0)
            found = [each.mean()]
        else:
            verifier = head.snapshot()
            scorer = episodes.verifier_scorer(verifier, adaptation.measured(verifier, examples))
            # Matching patches is costly, so there are fewer queries.
            each = by_count(scorer, 1, _VALIDATION_QUERIES // 4)
            found = [np.mean(each)]
            if ways > 1:
                found.append(self._gallery_accuracy(verifier, examples))
        parts = {f"accuracy_shot_{n}": float(x) for n, x in zip(shots, each, strict=True)}
        return {"accuracy": float(np.mean(found))} | parts

    def result(self, weights: Arrays) -> bytes:
        if not self._end_to_end:
            frozen = storage.prefixed("backbone", self._network.backbone.stored_weights())
            weights = frozen | storage.prefixed("head", weights)
        return self._network.model(weights, self._history).to_bytes()

    def signature(self, count: int | None) -> list[tf.TensorSpec]:
        """The step's number and rate, and then what `draw` gives."""
        rows = [None, None, count and count + self.batcher.queries]
        specs = [tf.TensorSpec([None, None], tf.int64), tf.TensorSpec([None, None, None, 2])]
        specs += [tf.TensorSpec([*rows, augment.DRAWS])] if self._end_to_end else []
        return [tf.TensorSpec([2]), *self.feed.specs(rows), *specs]

    def _gallery_accuracy(self, verifier: Verifier, examples: Examples) -> float:
        shots = self._validation_shots()
        ways = min(max(2, self._options.ways), int((examples.counts > shots[-1]).sum()))
        inputs = FitInputs(verifier, shipped().priors, is_general(self._network.backbone.spec))
        drawn = episodes.unequal_episodes(examples, ways, shots, 5, _GALLERY_EPISODES, 0)
        return float(np.mean([episode.accuracy(inputs) for episode in drawn]))

    def _yes_no_loss(
        self,
        head: SimilarityHead,
        support: Features,
        query: Features,
        target: tf.Tensor,
        noise: tf.Tensor,
    ) -> tf.Tensor:
        """Each class [T, N, n] meets its own queries, and as many of the class before it."""
        count = min(support.vector.shape[2] or MOST_EXAMPLES, MOST_EXAMPLES)
        tasks, ways = tf.unstack(tf.shape(support.vector)[:2])

        def for_each_class(x: tf.Tensor) -> tf.Tensor:
            """[T, N · q, ...] to [T · N, 2q, ...]. One way has its strangers already."""
            x = tf.reshape(x, [tasks, ways, -1, *x.shape[2:]])
            x = x if self._options.ways == 1 else tf.concat([x, tf.roll(x, 1, 1)], 2)
            return tf.reshape(x, [tasks * ways, -1, *x.shape[3:]])

        support = Features(
            *(tf.reshape(x[:, :, :count], [-1, count, *x.shape[3:]]) for x in support[:2])
        )
        is_member = for_each_class(target) == tf.cast(
            tf.tile(tf.range(ways), [tasks])[:, None], tf.int64
        )
        similarity, *networks = head()
        support, query = map(
            similarity.prepared, (support, Features(*map(for_each_class, query[:2])))
        )
        similarities = similarity(query, support), similarity(support, support)
        usual, noise = networks[-1].usual[None], tf.reshape(noise, [tasks * ways, -1, 2])
        return verification_loss(networks, *similarities, is_member, usual, noise, _RESCALING)

    def _embedded(self, pixels: tf.Tensor, noise: tf.Tensor) -> list[tf.Tensor]:
        """Vectors and patches [T, N, n + q, ...], in one pass: batch norm treats all rows alike."""
        flat = (tf.reshape(x, [-1, *x.shape[3:]]) for x in (pixels, noise))
        images = augment.augment(self.settings.augmentation, *flat)
        features = self._network.backbone(images, self._is_training, self.mode.dtype)
        return [tf.reshape(x, [*outer_sizes(pixels, 3), *x.shape[1:]]) for x in features[:2]]

    def _validation_features(self) -> Examples:
        if not self._end_to_end:
            return self._validation
        some = self._validation
        features = self._embedder.of_table(some.rows, some.indices(), bool(self._options.residual))
        return Examples.stacked(some.labels, some.counts.tolist(), *features[:2])

    def _validation_shots(self) -> list[int]:
        """The training counts, lowered to what two validation classes can fill."""
        most = int(np.sort(self._validation.counts)[-2]) - 1
        return sorted({min(count, most) for count in self._options.shots})
