"""Plain classification, to give a backbone its first features (Ke et al., section 3.2)."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.backbones.weights.registry import BACKBONE_FILE, load_backbone, store_backbone
from dynfew.base import storage
from dynfew.base.layers import Dense, Module
from dynfew.base.runtime import describe_devices, tf
from dynfew.errors import DynfewError, log
from dynfew.settings import FROM_SCRATCH, PretrainSettings
from dynfew.sources.folders import ImageSet
from dynfew.training import distribution, loop
from dynfew.training.examples import load_pixels
from dynfew.training.shuffler import Shuffler
from dynfew.training.workdir import Workdir

_MOST_HELD_OUT = 1000


class PretrainJob(loop.Job):
    """Validates on a twentieth of the images, so that every class is trained on."""

    def __init__(
        self, classes: ImageSet, settings: PretrainSettings, strategy: tf.distribute.Strategy
    ) -> None:
        batch_size = distribution.global_batch(strategy, settings.batch_size, 64)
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
        if settings.early_size and model.backbone.spec.kind != "resnet12":
            raise DynfewError(f"{settings.backbone} takes one image size: drop --early_size")
        super().__init__(model, settings, strategy)
        examples = load_pixels(classes, model.backbone.spec.image_size)
        held_out = np.clip(len(examples.rows) // 20, 1, _MOST_HELD_OUT)
        self._held_out, training = np.split(rng.permutation(len(examples.rows)), [held_out])
        self._shuffler = Shuffler(examples, training, batch_size, settings)
        self._embedder = Embedder(model.backbone, exact=True)
        self._step = tf.function(self.untraced_step, autograph=False)

    def loss(self, *batch: tf.Tensor) -> tf.Tensor:
        pixels, labels = batch
        logits = self._model.classifier(self._model.backbone(pixels, True, self.dtype).vector)
        smoothed = 0.9 * tf.one_hot(labels, logits.shape[1]) + 0.1 / logits.shape[1]
        return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(smoothed, logits))

    def batches(self, start: int, stop: int) -> Iterable[Sequence[tf.Tensor]]:
        return loop.by_step(self._shuffler.batch, (np.uint8, np.int32), start, stop)

    def step(self, number: tf.Tensor, rate: tf.Tensor, batch: Sequence[tf.Tensor]) -> tf.Tensor:
        return self._step(number, rate, *batch)

    def validate(self) -> float:
        pixels, labels = self._shuffler.labelled(self._held_out)
        logits = self._model.classifier(tf.constant(self._embedder.of_table(pixels).vector))
        return float(np.mean(np.argmax(logits, 1) == labels))

    def result(self) -> bytes:
        return storage.pack(*store_backbone(self._model.backbone))


@distribution.explaining_failures()
def pretrain(classes: ImageSet, path: Path, settings: PretrainSettings) -> loop.History:
    """Leaves in `path` the backbone that classifies held-out images best."""
    if len(classes) < 2:
        raise DynfewError(f"pretraining needs at least 2 classes, and there is {len(classes)}")
    if (
        settings.backbone not in FROM_SCRATCH
        and not Path(settings.backbone, BACKBONE_FILE).exists()
    ):
        raise DynfewError(
            f"backbone must be one of {', '.join(FROM_SCRATCH)} or a `pretrain` directory, "
            f"not {settings.backbone!r}"
        )
    strategy = distribution.choose_strategy(settings.distribute)
    log.info(f"device: {describe_devices()}")
    workdir = Workdir(path, BACKBONE_FILE, settings, classes, distribution.is_chief(strategy))
    job = PretrainJob(classes, settings, strategy)
    with workdir.claimed():
        return loop.Run(job, workdir).descend()
