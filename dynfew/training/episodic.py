"""Episodic training: one step graph for each example count, on shared weights."""

from collections.abc import Iterable, Sequence

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays
from dynfew.features import Features
from dynfew.model.graph_cache import GraphCache
from dynfew.model.learner import FitInputs
from dynfew.model.migrations import upgraded_checkpoint
from dynfew.model.papers.head import PaperHead
from dynfew.model.relational import MOST_EXAMPLES
from dynfew.model.tuning import ridge_for, shipped
from dynfew.settings import TrainSettings
from dynfew.training import adaptation, distribution, loop
from dynfew.training.batcher import Batcher
from dynfew.training.distortion import noise_for
from dynfew.training.evaluation import episodes
from dynfew.training.examples import Examples
from dynfew.training.losses import episode_loss, prototype_loss, verification_loss
from dynfew.training.network import Network, SimilarityHead

_VALIDATION_QUERIES = 12_000
_GALLERY_EPISODES = 24
_MOST_VALIDATION_IMAGES = 60  # of a class, when they must be embedded anew each time
# A model is for one domain, whose own distances should count for more than a stranger's would.
_RESCALING = 0.5


class EpisodicJob(loop.Job):
    """Trains the head on frozen features, or else the whole network on rows of pixels."""

    def __init__(
        self,
        network: Network,
        training: Examples,
        validation: Examples,
        settings: TrainSettings,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self._network, self._validation, self._options = network, validation, settings
        self._end_to_end, head = not settings.frozen, network.head
        super().__init__(network if self._end_to_end else head, settings, strategy)
        one_way = settings.ways == 1
        self.batcher = Batcher(
            training,
            settings.shots,
            settings.ways,
            settings.queries or (1 if one_way else 3),
            distribution.global_batch(strategy, settings.batch_size, 128 if one_way else 1),
            settings.seed,
            settings.augmentation if self._end_to_end else "none",
        )
        self.graphs = GraphCache(self.untraced_step, self._signature)
        if self._end_to_end:
            self._embedder = Embedder(network.backbone, exact=True)
        if isinstance(head, PaperHead):
            self._paper_scorer = episodes.paper_scorer(head)
            if settings.frozen:
                head.standardise_like(tf.constant(training.rows[training.sample().indices()]))
        elif settings.frozen:  # So that step 0 is a fair rival to later steps.
            head.assign(adaptation.in_domain(head.snapshot(), validation))

    def whiten_domain(self) -> None:
        head, is_tuned = self._network.head, self._network.backbone.spec.projection is not None
        assert isinstance(head, SimilarityHead)
        verifier = head.snapshot()
        similarity = adaptation.whitened(verifier.similarity, self.batcher.examples, is_tuned)
        head.assign(
            adaptation.in_domain(verifier._replace(similarity=similarity), self._validation)
        )

    def loss(self, *batch: tf.Tensor) -> tf.Tensor:
        head, (support, query, target, noise, *patches) = self._network.head, batch
        if self._end_to_end:
            examples, queries = self._embed_together(support, query)
        elif patches:
            examples, queries = map(Features, (support, query), patches)
        else:
            examples, queries = map(Features.of_vectors, (support, query))
        if isinstance(head, PaperHead):
            logits = head(examples.vector, queries.vector, True, self.dtype)
            return episode_loss(logits, target, self._options)
        loss = 0.0
        if self._end_to_end and self._options.ways > 1:
            loss = prototype_loss(examples.vector, queries.vector, target, tf.exp(head.log_scale))
            if not self._options.one_way_loss:  # The networks still learn, but the backbone not.
                examples, queries = tf.nest.map_structure(tf.stop_gradient, (examples, queries))
        return loss + self._yes_no_loss(head, examples, queries, target, noise)

    def batches(self, start: int, stop: int) -> Iterable[Sequence[tf.Tensor]]:
        patches = self.batcher.examples.patches

        def draw(step: int) -> Sequence[object]:
            batch = self.batcher.batch(step)
            rng = np.random.default_rng([self.settings.seed, step, 2])
            drawn = [*batch, noise_for(batch.support.shape[:2], MOST_EXAMPLES, rng)]
            _, *rows, _ = self.batcher.indices(step)
            return drawn if patches is None else [*drawn, *(patches[each] for each in rows)]

        types = [spec.dtype.as_numpy_dtype for spec in self._signature(None)[2:]]
        return loop.by_step(draw, [np.int64, *types], start, stop)

    def step(self, number: tf.Tensor, rate: tf.Tensor, batch: Sequence[tf.Tensor]) -> tf.Tensor:
        shots, *tensors = batch
        return self.graphs[int(shots)](number, rate, *tensors)

    def restore(self, weights: Arrays) -> None:
        fresh, spec = self.state.get_weights(), self._network.backbone.spec
        super().restore(upgraded_checkpoint(weights, fresh, spec))

    def validate(self) -> float:
        """The mean of the accuracies that the loss asks for, over all counts, on fixed episodes."""
        examples, options, head = self._validation_features(), self._options, self._network.head
        shots = self._validation_shots()
        ways = min(options.ways, int((examples.counts > shots[-1]).sum()))

        def accuracy(scorer: episodes.Scorer, ways: int, queries: int) -> float:
            some = shots[:: -(-len(shots) // 5)]
            count = max(2, queries // (5 * max(2, ways) * len(some)))
            found = [episodes.accuracies(scorer, examples, ways, n, 5, count, 0) for n in some]
            return float(np.mean(found))

        if isinstance(head, PaperHead):
            asked = {ways, 1} if options.one_way_loss else {ways}
            found = [accuracy(self._paper_scorer, n, _VALIDATION_QUERIES) for n in sorted(asked)]
            return float(np.mean(found))
        inputs = FitInputs(
            head.snapshot(), shipped().priors, ridge_for(self._network.backbone.spec)
        )
        # Matching patches is costly, so there are fewer queries.
        found = [accuracy(episodes.verifier_scorer(inputs.verifier), 1, _VALIDATION_QUERIES // 2)]
        if ways > 1:
            drawn = episodes.unequal_episodes(examples, ways, shots, 5, _GALLERY_EPISODES, 0)
            found.append(float(np.mean([episode.accuracy(inputs) for episode in drawn])))
        return float(np.mean(found))

    def result(self) -> bytes:
        labels = (tuple(each.labels) for each in (self.batcher.examples, self._validation))
        return self._network.model(*labels).to_bytes()

    def _signature(self, count: int | None) -> list[tf.TensorSpec]:
        """The step's number and rate, and then a batch."""

        def support_and_query(table: np.ndarray) -> list[tf.TensorSpec]:
            shapes = [None, None, count], [None, None]
            return [tf.TensorSpec([*outer, *table.shape[1:]], table.dtype) for outer in shapes]

        rows, patches = self.batcher.examples.rows, self.batcher.examples.patches
        target, noise = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, None, None, 2])
        specs = [tf.TensorSpec([]), tf.TensorSpec([]), *support_and_query(rows), target, noise]
        return specs if patches is None else specs + support_and_query(patches)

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
            *(tf.reshape(x[:, :, :count], [-1, count, *x.shape[3:]]) for x in support)
        )
        is_member = for_each_class(target) == tf.tile(tf.range(ways), [tasks])[:, None]
        similarity, *networks = head()
        support, query = map(similarity.prepared, (support, Features(*map(for_each_class, query))))
        similarities = similarity(query, support), similarity(support, support)
        usual, noise = networks[-1].usual[None], tf.reshape(noise, [tasks * ways, -1, 2])
        return verification_loss(networks, *similarities, is_member, usual, noise, _RESCALING)

    def _embed_together(self, support: tf.Tensor, query: tf.Tensor) -> list[Features]:
        """One pass, so that batch norm treats examples and queries alike."""
        flat = [tf.reshape(x, [-1, *x.shape[-3:]]) for x in (support, query)]
        features = self._network.backbone(tf.concat(flat, 0), True, self.dtype)
        split = tf.shape(flat[0])[0]

        def shaped_like(pixels: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
            shape = tf.concat([tf.shape(pixels)[:-3], rows.shape[1:]], 0)
            return tf.ensure_shape(tf.reshape(rows, shape), [*pixels.shape[:-3], *rows.shape[1:]])

        return [
            Features(*(shaped_like(pixels, part[rows]) for part in features))
            for pixels, rows in ((support, slice(split)), (query, slice(split, None)))
        ]

    def _validation_features(self) -> Examples:
        if not self._end_to_end:
            return self._validation
        some = self._validation.at_most(_MOST_VALIDATION_IMAGES)
        features = self._embedder.of_table(some.rows, some.indices())
        return Examples.stacked(some.labels, some.counts.tolist(), *features[:2])

    def _validation_shots(self) -> list[int]:
        """The training counts, lowered to what two validation classes can fill."""
        most = int(np.sort(self._validation.counts)[-2]) - 1
        most = min(most, _MOST_VALIDATION_IMAGES - 1) if self._end_to_end else most
        return sorted({min(count, most) for count in self._options.shots})
