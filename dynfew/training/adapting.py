"""Adapts a backbone to the very classes that it will be asked about."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.backbones.weights.registry import restore_backbone
from dynfew.base import storage
from dynfew.base.arrays import class_means, products, softmax, unit
from dynfew.base.layers import Module, parameter
from dynfew.base.runtime import fast_dtype, tf
from dynfew.base.storage import Arrays
from dynfew.errors import log
from dynfew.features import Features
from dynfew.model.graph_cache import GraphCache
from dynfew.model.model import Model
from dynfew.model.opening import MODEL_FILE
from dynfew.settings import RunSettings
from dynfew.sources.folders import ImageSet
from dynfew.training import augment, distribution, loop
from dynfew.training.adapters import TRAINED_BACKBONE_RATE, Adapted, trainable
from dynfew.training.batcher import Batcher
from dynfew.training.evaluation.episodes import Episode
from dynfew.training.examples import Examples
from dynfew.training.feed import Drawn
from dynfew.training.network import FIRST_SCALE
from dynfew.training.pixels import pixels_for
from dynfew.training.workdir import Workdir

_IMAGES_A_STEP, _MOST_WAYS = 36, 12
_MOST_SUPPORT = 30  # of a class, for validation
_LEAST_GAIN = 1e-4  # A tie must keep the backbone as it was.
_TEMPERATURES = np.geomspace(1, 100, 41)[:, None, None]


class Adaptation(loop.History):
    """Its `validation` is the probability of the right class, on average over held-out examples."""

    def __str__(self) -> str:
        if not self.validation:
            return super().__str__()
        before, after = self.validation[0][1], self.validation[-1][1]
        outcome = "kept the training" if self.best[0] else "kept the backbone as it was"
        return f"{outcome}: held-out examples give their class {after:.1%}, from {before:.1%}"


class AdaptingJob(loop.Job):
    """A softmax over cosines to a vector for each class, which starts at the class's mean.

    Both tables have the same classes, of which `held_out` may lack some.
    """

    graph_name, validates_first_step = "shot", False

    def __init__(
        self,
        start: Model,
        training: Examples,
        held_out: Examples,
        photos: frozenset[str],
        settings: RunSettings,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self._start, self._held_out, self._photos = start, held_out, photos
        self._model = model = Module()
        with strategy.scope():  # A copy, because the gallery goes on using its own.
            copy = restore_backbone(dataclasses.asdict(start.spec), start.backbone_weights)
            model.backbone = trainable(copy, settings.seed)
            model.classes = parameter(np.zeros((len(training.labels), copy.feature_size)))
        self._is_adapted = isinstance(model.backbone, Adapted)
        rate = 1 if self._is_adapted else TRAINED_BACKBONE_RATE
        super().__init__(model, training, 1, settings, strategy, rate)
        ways = min(_MOST_WAYS, int((training.counts > 1).sum()))
        tasks = distribution.global_batch(strategy, settings.batch_size, 1)
        self.batcher = Batcher(
            training, [1], ways, _IMAGES_A_STEP // ways - 1, tasks, settings.seed
        )
        self.graphs = GraphCache(self.untraced_step(self.loss), self.signature)
        self._embedder, self._owners = Embedder.in_training(model.backbone), training.owners()
        self._first = model.backbone.get_weights()

    def minutes(self) -> float:
        """That the steps and two validations will take, by the time of a few images."""
        table = self.batcher.examples
        self._embedder.of_pixels(pixels := table.rows[np.arange(8) % len(table.rows)])
        start = time.perf_counter()
        self._embedder.of_pixels(pixels)
        # In forward passes. Adapters take half of one, and as much again for their gradients.
        images = (1 if self._is_adapted else 3) * _IMAGES_A_STEP * self.settings.last_step
        images += 2 * (table.at_most(_MOST_SUPPORT).counts.sum() + len(self._held_out.rows))
        return (time.perf_counter() - start) / len(pixels) * images / 60

    def draw(self, step: int) -> Drawn:
        """All of a task's images are treated alike."""
        shots, support, query, _ = self.batcher.indices(step)
        rows = np.concat([support[..., 0], query], 1)
        rng = np.random.default_rng([self.settings.seed, step, 1])
        noise = augment.noise_for(rows.shape, bool(self.settings.mirror), rng)
        return shots, rows, (self._owners[rows], noise)

    def graph(self, key: int) -> Callable[..., tf.Tensor]:
        return self.graphs[key]

    def signature(self, count: int | None) -> list[tf.TensorSpec]:
        others = tf.TensorSpec([None, None], tf.int64), tf.TensorSpec([None, None, augment.DRAWS])
        return [tf.TensorSpec([2]), *self.feed.specs([None, None]), *others]

    def loss(self, *batch: tf.Tensor) -> tf.Tensor:
        pixels, labels, noise = (tf.reshape(x, [-1, *x.shape[2:]]) for x in batch)
        images = augment.augment(self.settings.augmentation, pixels, noise)
        if self._is_adapted:
            vectors = self._model.backbone.sparse_vector(images, self.mode.dtype)
        else:
            vectors = self._model.backbone(images, False, self.mode.dtype).vector
        logits = FIRST_SCALE * products(unit(vectors), unit(self._model.classes))
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))

    def validate(self) -> dict[str, float]:
        """By a gallery of the training examples.

        A few dozen held-out answers hold too few mistakes to compare, so probabilities stand in for
        them, at the temperature that suits them best.
        """
        some, held_out = self.batcher.examples.at_most(_MOST_SUPPORT), self._held_out
        own, asked = (self._embedder.of_table(x.rows, x.indices()) for x in (some, held_out))
        if is_untrained := not self._model.classes.numpy().any():
            self._model.classes.assign(unit(class_means(unit(own.vector), some.owners())))
        target = np.array([*map(some.labels.index, held_out.labels)])[held_out.owners()]
        table = Examples.stacked([""], [0], *Features.concatenate([own, asked])[:2])
        support, query = np.split(np.arange(len(table.rows)), [len(own.vector)])
        episode = Episode(table, support, some.owners(), query, target)
        scores = episode.scores(self._start.fit_inputs)
        chances = softmax(_TEMPERATURES * scores)[:, np.arange(len(target)), target]
        best = chances[np.log(chances + 1e-12).sum(1).argmax()]
        found = best.mean().item() - (0 if is_untrained else _LEAST_GAIN)
        return {"accuracy": found, "right": np.mean(scores.argmax(1) == target).item()}

    def result(self, weights: Arrays) -> bytes:
        trained = storage.under("backbone", weights)
        if all(np.array_equal(x, self._first[name]) for name, x in trained.items()):
            return self._start.to_bytes()
        labels = (*dict.fromkeys([*self._start.trained_on, *self.batcher.examples.labels]),)
        spec, stored = self._model.backbone.stored(trained)
        photos = self._start.photos | self._photos
        return Model(spec, stored, trained_on=labels, photos=photos).to_bytes()


@distribution.explaining_failures()
def adapt(
    start: Model,
    classes: ImageSet,
    held_out: ImageSet,
    photos: frozenset[str],
    path: Path,
    settings: RunSettings,
) -> Adaptation:
    """Leaves in `path` the trained backbone if `held_out` examples gain by it, and else `start`.

    `photos` are the digests of the examples in `classes`.
    """
    if settings.mixed_precision is None:
        settings = dataclasses.replace(settings, mixed_precision=fast_dtype() == tf.bfloat16)
    strategy = distribution.choose_strategy(settings.distribute)
    everything = {label: [*images, *held_out.get(label, ())] for label, images in classes.items()}
    workdir = Workdir(path, MODEL_FILE, settings, everything, distribution.is_chief(strategy))
    training, asked = (
        pixels_for(x, start.spec, settings.resident_gigabytes) for x in (classes, held_out)
    )
    job = AdaptingJob(start, training, asked, photos, settings, strategy)
    minutes = max(1, round(job.minutes()))
    log.info(f"this takes about {minutes} minute(s) in all, and the same command resumes")
    with workdir.claimed():
        return Adaptation(**vars(loop.Run(job, workdir).descend()))
