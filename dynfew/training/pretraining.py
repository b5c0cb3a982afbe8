"""Plain classification, to give a backbone its first features (Ke et al., section 3.2)."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from dynfew import storage
from dynfew.backbones.embedder import Embedder
from dynfew.backbones.registry import BACKBONE_FILE, load_backbone, store_backbone
from dynfew.data.augment import augment
from dynfew.data.batcher import by_step
from dynfew.data.examples import load_pixels
from dynfew.data.folders import ImageSet
from dynfew.errors import DynfewError
from dynfew.layers import Dense, Module
from dynfew.runtime import tf
from dynfew.settings import PretrainSettings
from dynfew.training import distribution, loop
from dynfew.training.workdir import Workdir

_EARLY_SHARE = 0.8
_MOST_HELD_OUT = 1000


class PretrainJob(loop.Job):
    """Validates on a twentieth of the images, so that every class is trained on."""

    def __init__(
        self, classes: ImageSet, settings: PretrainSettings, strategy: tf.distribute.Strategy
    ) -> None:
        self._options = settings
        self._batch_size = distribution.global_batch(strategy, settings.batch_size, 64)
        rng = np.random.default_rng(settings.seed)
        self._model = model = Module()
        with strategy.scope():
            model.backbone = load_backbone(
                settings.backbone,
                image_size=settings.image_size,
                width=settings.width,
                seed=settings.seed,
            )
            model.classifier = Dense(model.backbone.feature_size, len(classes), rng, gain=0.1)
        super().__init__(model, settings, strategy)
        examples = load_pixels(classes, model.backbone.spec.image_size)
        self._rows = examples.rows
        self._labels = np.repeat(np.arange(len(examples.counts), dtype=np.int32), examples.counts)
        held_out = np.clip(len(self._rows) // 20, 1, _MOST_HELD_OUT)
        self._held_out, self._training = np.split(rng.permutation(len(self._rows)), [held_out])
        self._embedder = Embedder(model.backbone, exact=True)
        self._step = tf.function(self.untraced_step, autograph=False)

    def loss(self, *batch: tf.Tensor) -> tf.Tensor:
        pixels, labels = batch
        logits = self._model.classifier(self._model.backbone(pixels, True, self.dtype))
        smoothed = 0.9 * tf.one_hot(labels, logits.shape[1]) + 0.1 / logits.shape[1]
        return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(smoothed, logits))

    def batches(self, start: int, stop: int) -> Iterable[Sequence[tf.Tensor]]:
        return by_step(self._draw, (np.uint8, np.int32), start, stop)

    def step(self, number: tf.Tensor, rate: tf.Tensor, batch: Sequence[tf.Tensor]) -> tf.Tensor:
        return self._step(number, rate, *batch)

    def validate(self) -> float:
        features = self._embedder.of_pixels(self._pixels(self._held_out))
        predicted = np.argmax(self._model.classifier(tf.constant(features)), 1)
        return float(np.mean(predicted == self._labels[self._held_out]))

    def result(self) -> bytes:
        return storage.pack(*store_backbone(self._model.backbone))

    def _pixels(self, indices: np.ndarray) -> np.ndarray:
        return 255 - self._rows[indices] if self._options.invert else self._rows[indices]

    def _draw(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        options = self._options
        epoch, position = divmod(step, max(1, len(self._training) // self._batch_size))
        order = np.random.default_rng([options.seed, epoch]).permutation(self._training)
        indices = order.take(position * self._batch_size + np.arange(self._batch_size), mode="wrap")
        size = options.early_size if step < _EARLY_SHARE * options.last_step else None
        rng = np.random.default_rng([options.seed, step, 1])
        pixels = augment(options.augmentation, self._pixels(indices), rng, size)
        return pixels, self._labels[indices]


@distribution.explaining_failures()
def pretrain(classes: ImageSet, path: Path, settings: PretrainSettings) -> loop.History:
    """Leaves in `path` the backbone that classifies held-out images best."""
    if len(classes) < 2:
        raise DynfewError(f"pretraining needs at least 2 classes, and there is {len(classes)}")
    if settings.early_size and settings.backbone != "resnet12":
        raise DynfewError(f"{settings.backbone} takes one image size: drop --early_size")
    strategy = distribution.choose_strategy(settings.distribute)
    workdir = Workdir(path, BACKBONE_FILE, settings, classes, distribution.is_chief(strategy))
    return loop.run(PretrainJob(classes, settings, strategy), workdir)
